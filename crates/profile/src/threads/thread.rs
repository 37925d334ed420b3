//! One thread's time: its samples, and the waits between its context switches.

use std::collections::VecDeque;

use model::profile::Time;

use super::preemptions::{PlacedWait, Preemptions};
use crate::stack_times::{
    ByPhase, FrameId, Span, StackId, StackTable, TimeKind, TimeSums, outermost_call, plus, total,
};

/// How many of its latest samples a thread remembers, to complete stacks that were cut off.
const RECENT_SAMPLES: usize = 8;
/// Waits are put in this many classes by their length, each four times as long as the one before.
const LENGTH_CLASSES: usize = 16;
/// How many waits of one class are held back until a stack is seen for one like them.
const MOST_HELD: usize = 256;

/// Why a thread is off its CPU.
#[derive(Clone, Copy)]
pub(super) struct Absence {
    pub since: u64,
    /// `None` if no stack was taken at this switch.
    pub stack: Option<StackId>,
    pub was_preempted: bool,
    /// Whether /proc was asked for the missing stack.
    pub was_looked_up: bool,
}

/// The sleeps of one class of length.
#[derive(Default)]
struct SimilarSleeps {
    last_stack: Option<StackId>,
    held: Vec<Span>,
}

#[derive(Default)]
pub(super) struct Thread {
    pub tid: i32,
    /// It is 0 if the source does not give it.
    pub pid: i32,
    /// The stack with which the thread is about to leave the CPU.
    pub leaving: Option<Vec<FrameId>>,
    pub absence: Option<Absence>,
    /// All of its time, which is held back until we know how the thread counts.
    pub sums: TimeSums,
    pub samples: u64,
    pub wakes: ByPhase,
    pub on_cpu_since: Option<u64>,
    /// Its time on a CPU according to its context switches, and according to its samples.
    pub ran_ns: ByPhase,
    pub sampled_ns: ByPhase,
    pub preemptions: Preemptions,
    recent_samples: VecDeque<StackId>,
    similar_sleeps: Vec<SimilarSleeps>,
}

impl Thread {
    pub fn new(tid: i32) -> Self {
        Self { tid, ..Self::default() }
    }

    pub fn add_sample(&mut self, stack: StackId, span: Span, table: &StackTable) {
        self.samples += 1;
        self.sampled_ns = plus(self.sampled_ns, span.ns);
        self.sums.add(stack, span, table);
        let entry = table.entry(stack);
        self.preemptions.sampled(stack, entry.is_in_call && !entry.is_in_mpi_init);
    }

    pub fn remember(&mut self, stack: StackId) {
        self.recent_samples.truncate(RECENT_SAMPLES - 1);
        self.recent_samples.push_front(stack);
    }

    /// The callers are taken from the latest sample that ran in the same outermost function. A
    /// library's function with a huge frame never has a whole stack, so it gets the latest call site.
    pub fn complete(&self, stack: &mut Vec<FrameId>, table: &StackTable) {
        let Some(&outermost) = stack.last() else { return };
        let mut recent = self.recent_samples.iter().map(|&sample| table.entry(sample));
        let of_same_function = recent.clone().find_map(|it| {
            Some(&it.frames[it.frames.iter().position(|&frame| frame == outermost)? + 1..])
        });
        let of_latest_call = || {
            // A sleep can last long after the latest sample, in quite another call.
            table.classes(stack).iter().all(|it| it.wait.is_none()).then_some(())?;
            let frames =
                &recent.find(|it| it.is_in_call && table.is_inside_library(outermost))?.frames;
            Some(&frames[outermost_call(&table.classes(frames))?..])
        };
        stack.extend(of_same_function.or_else(of_latest_call).unwrap_or_default());
    }

    pub fn add_ready_waits(
        &mut self,
        waits: impl IntoIterator<Item = PlacedWait>,
        table: &mut StackTable,
    ) {
        for (span, why, stack) in waits {
            let stack = match stack {
                Some(stack) => table.with_kind(stack, TimeKind::waiting(why)),
                None => table.stack(TimeKind::waiting(why), &[]),
            };
            self.sums.add(stack, span, table);
        }
    }

    /// Adds a sleep. One without a stack gets that of this thread's nearest sleep of a like length.
    pub fn add_sleep(&mut self, stack: Option<StackId>, span: Span, table: &mut StackTable) {
        let class = (total(span.ns) / 1000).max(1).ilog(4) as usize;
        self.similar_sleeps.resize_with(LENGTH_CLASSES, SimilarSleeps::default);
        let similar = &mut self.similar_sleeps[class.min(LENGTH_CLASSES - 1)];
        similar.last_stack = stack.or(similar.last_stack);
        similar.held.push(span);
        let is_full = similar.held.len() > MOST_HELD;
        let unknown = || is_full.then(|| table.stack(TimeKind::of(Time::Wait), &[]));
        if let Some(stack) = similar.last_stack.or_else(unknown) {
            similar.held.drain(..).for_each(|span| self.sums.add(stack, span, table));
        }
    }

    /// Adds the waits for which no stack ever came.
    pub fn add_held_waits(&mut self, table: &mut StackTable) {
        let ready = self.preemptions.rest();
        self.add_ready_waits(ready, table);
        for span in self.similar_sleeps.iter_mut().flat_map(|it| it.held.drain(..)) {
            self.sums.add(table.stack(TimeKind::of(Time::Wait), &[]), span, table);
        }
    }

    /// Counts all of its time so far as start-up.
    pub fn restart_steady_run(&mut self) {
        self.sums.restart_steady_run();
        let held = self.similar_sleeps.iter_mut().flat_map(|it| &mut it.held);
        let held = held.chain(self.preemptions.held_spans()).map(|it| &mut it.ns);
        for amount in held.chain([&mut self.wakes, &mut self.ran_ns, &mut self.sampled_ns]) {
            *amount = [total(*amount), 0];
        }
    }
}
