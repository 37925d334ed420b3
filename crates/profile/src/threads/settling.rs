//! Adds the time of threads that have ended to that of their program or rank.

use foldhash::HashMap;
use model::profile::Time;

use super::followed::{Counted, ThreadUse, judge};
use super::thread::Thread;
use crate::stack_times::{
    ByPhase, Span, StackEntry, StackTable, ThreadState, TimeKind, TimeSums, plus, total,
};

/// Less unsampled time than this gets no row in the profile.
const BRIEF_NS: u64 = 20_000_000;
/// A thread's samples stand for all of its time on a CPU if it has this many.
const ENOUGH_SAMPLES: u64 = 20;
/// A thread that runs this long each time it wakes does more than fall asleep again.
const LONG_RUN_NS: u64 = 1_000_000;

/// What to make of the time that a thread ran, according to its switches, and that no sample covers.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Unsampled {
    /// The switches do not show it.
    #[default]
    Ignored,
    /// Everything is sampled. A thread starts a sampling period of its own on each CPU, and may
    /// finish none of them, so up to this much can still be missed.
    Brief { most_ns: u64 },
    /// Only user space is sampled, so it was spent in the kernel.
    InKernel,
}

/// The final time of one program, or of one rank.
#[derive(Default)]
pub(crate) struct SettledThreads {
    pub sums: TimeSums,
    pub samples: u64,
    /// How many threads had their waits left out.
    pub idle: u64,
    /// The CPU time of those threads that was left out.
    pub idle_cpu_ns: u64,
    unsampled_ns: ByPhase,
    /// The time that samples count beyond what their threads ran. The kernel hands an unfinished
    /// period on to the next thread, whose sample then covers both threads.
    oversampled_ns: u64,
}

/// What [`SettledThreads::add`] needs to know about the recording.
pub(super) struct Settling<'a> {
    pub table: &'a StackTable,
    pub unsampled: Unsampled,
    /// Whether every switch was recorded, so that each thread's time on a CPU is exact.
    pub has_all_switches: bool,
    /// By thread id: its posts, completions and the like.
    pub rdma_work: &'a HashMap<i32, u64>,
}

impl Settling<'_> {
    /// A sampling period may begin in one phase and end in the next, so the amount is taken from
    /// the sum of both phases.
    fn unsampled_ns(&self, thread: &Thread) -> ByPhase {
        let most = match self.unsampled {
            Unsampled::Ignored => 0,
            Unsampled::Brief { most_ns } => most_ns.max(BRIEF_NS),
            Unsampled::InKernel => u64::MAX,
        };
        let all = total(thread.ran_ns).saturating_sub(total(thread.sampled_ns)).min(most);
        let steady = thread.ran_ns[1].saturating_sub(thread.sampled_ns[1]).min(all);
        [all - steady, steady]
    }

    /// The factor that makes a thread's samples add up to the time that it really ran.
    fn sample_scale(&self, thread: &Thread) -> Option<f64> {
        let is_all_sampled = matches!(self.unsampled, Unsampled::Brief { .. });
        let scale = total(thread.ran_ns) as f64 / total(thread.sampled_ns) as f64;
        let is_sound = is_all_sampled && self.has_all_switches && thread.samples >= ENOUGH_SAMPLES;
        (is_sound && (0.5..2.0).contains(&scale)).then_some(scale)
    }

    fn use_of(&self, thread: &Thread, phase: usize) -> ThreadUse {
        let sampled = ThreadUse::of(&thread.sums, phase, self.table);
        let (wakes, unsampled) = (thread.wakes[phase], self.unsampled_ns(thread)[phase] as f64);
        let runs_long = thread.ran_ns[phase] / (wakes + 1) >= LONG_RUN_NS;
        ThreadUse {
            is_first_in_process: thread.tid == thread.pid,
            wakes,
            rdma_work: self.rdma_work.get(&thread.tid).copied().unwrap_or(0),
            all: sampled.all + unsampled,
            working: sampled.working + if runs_long || wakes <= 1 { unsampled } else { 0.0 },
            ..sampled
        }
    }
}

impl SettledThreads {
    /// Judges the `ended` threads beside those that are still `running`, and adds what counts.
    pub(super) fn add(&mut self, ended: Vec<Thread>, running: &[&Thread], how: &Settling<'_>) {
        let judged = [0, 1].map(|phase| {
            let all = ended.iter().chain(running.iter().copied());
            judge(&Vec::from_iter(all.map(|thread| how.use_of(thread, phase))))
        });
        for (at, thread) in ended.into_iter().enumerate() {
            self.add_thread(thread, [judged[0][at], judged[1][at]], how);
        }
    }

    fn add_thread(&mut self, thread: Thread, counted: [Counted; 2], how: &Settling<'_>) {
        let scale = how.sample_scale(&thread);
        let weigh = |time: Time, stack: Option<&StackEntry>, ns: ByPhase| {
            let is_work =
                time == Time::Cpu && stack.is_none_or(|it| it.state == ThreadState::Working);
            let scale = scale.filter(|_| time == Time::Cpu).unwrap_or(1.0);
            [0, 1].map(|phase| match counted[phase] {
                Counted::Never => 0,
                Counted::WhileWorking if !is_work => 0,
                _ => (ns[phase] as f64 * scale).round() as u64,
            })
        };
        let unsampled = if scale.is_some() { [0; 2] } else { how.unsampled_ns(&thread) };
        let is_followed = counted.map(|it| it == Counted::Wholly);
        let unsampled = [0, 1].map(|phase| if is_followed[phase] { unsampled[phase] } else { 0 });
        self.unsampled_ns = plus(self.unsampled_ns, unsampled);
        if scale.is_none() && how.unsampled != Unsampled::InKernel {
            let surplus = total(thread.sampled_ns).saturating_sub(total(thread.ran_ns));
            self.oversampled_ns = self.oversampled_ns.saturating_add(surplus);
        }
        // If nothing was ever posted, all the time is in the first phase.
        let main = usize::from(thread.sums.by_stack.values().any(|ns| ns[1] > 0));
        if !is_followed[main] && !thread.sums.by_stack.is_empty() {
            let kept = thread.sums.by_stack.iter().map(|(&stack, &ns)| {
                let entry = how.table.entry(stack);
                weigh(entry.kind.time, Some(entry), ns)[main]
            });
            self.idle += 1;
            self.idle_cpu_ns += thread.ran_ns[main].saturating_sub(total(kept));
        }
        self.samples += thread.samples;
        self.sums.add_weighed(thread.sums, how.table, weigh);
    }

    /// Adds a row for the time that threads ran and no sample covers.
    pub(super) fn add_unsampled(&mut self, unsampled: Unsampled, table: &mut StackTable) {
        let all = total(self.unsampled_ns);
        let left = all.saturating_sub(self.oversampled_ns);
        let share = |ns| (u128::from(ns) * u128::from(left) / u128::from(all.max(1))) as u64;
        let reason = match unsampled {
            Unsampled::InKernel => "in the kernel, or too brief to sample",
            _ => "threads too brief to sample",
        };
        if left > BRIEF_NS {
            let stack = table.stack(TimeKind { time: Time::Cpu, reason: Some(reason) }, &[]);
            self.sums.add(stack, Span { start_ns: None, ns: self.unsampled_ns.map(share) }, table);
        }
    }
}
