//! Adds the time of threads that have ended to that of their program or rank.

use foldhash::HashMap;
use model::profile::{Layer, Time};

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
    /// The CPU time that those threads used only to wake and fall asleep again.
    pub idle_cpu_ns: u64,
    /// The CPU time that was left out of progress threads, and of OpenMP's workers.
    pub progress_cpu_ns: u64,
    pub openmp_cpu_ns: u64,
    /// The ids of the threads whose polling is left out.
    pub progress_threads: Vec<i32>,
    /// The time that counts of threads that the work does not wait on, outside the RDMA layers.
    pub beside_ns: u64,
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
        use ThreadState::{Asleep, AsleepOnFile, Ready, Working};
        let scale = how.sample_scale(&thread);
        let weigh = |time: Time, stack: Option<&StackEntry>, ns: ByPhase| {
            let state =
                stack.map_or(if time == Time::Cpu { Working } else { Asleep }, |it| it.state);
            let scale = scale.filter(|_| time == Time::Cpu).unwrap_or(1.0);
            [0, 1].map(|phase| match counted[phase] {
                Counted::Never => 0,
                Counted::WhileBusy if !matches!(state, Working | Ready | AsleepOnFile) => 0,
                Counted::WhileWorking if state != Working => 0,
                Counted::WhileMovingData
                    if time != Time::Cpu || stack.is_none_or(|it| !it.moves_data) =>
                {
                    0
                }
                _ => (ns[phase] as f64 * scale).round() as u64,
            })
        };
        let unsampled = if scale.is_some() { [0; 2] } else { how.unsampled_ns(&thread) };
        let is_followed = counted.map(|it| matches!(it, Counted::Wholly | Counted::WhileBusy));
        let unsampled = [0, 1].map(|phase| if is_followed[phase] { unsampled[phase] } else { 0 });
        self.unsampled_ns = plus(self.unsampled_ns, unsampled);
        if scale.is_none() && how.unsampled != Unsampled::InKernel {
            let surplus = total(thread.sampled_ns).saturating_sub(total(thread.ran_ns));
            self.oversampled_ns = self.oversampled_ns.saturating_add(surplus);
        }
        // If nothing was ever posted, all the time is in the first phase.
        let main = usize::from(thread.sums.by_stack.values().any(|ns| ns[1] > 0));
        let kept = thread.sums.by_stack.iter().map(|(&stack, &ns)| {
            let entry = how.table.entry(stack);
            (entry.layer, weigh(entry.kind.time, Some(entry), ns)[main])
        });
        let left_out_ns = thread.ran_ns[main].saturating_sub(total(kept.clone().map(|it| it.1)));
        match counted[main] {
            Counted::Wholly | Counted::WhileBusy => {}
            Counted::WhileWorking => self.idle_cpu_ns += left_out_ns,
            Counted::WhileMovingData => self.progress_cpu_ns += left_out_ns,
            Counted::Never => self.openmp_cpu_ns += left_out_ns,
        }
        if counted[main] != Counted::Wholly {
            let is_own = |layer: Layer| !layer.is_rdma() && layer < Layer::Unknown;
            self.beside_ns += total(kept.filter(|it| is_own(it.0)).map(|it| it.1));
        }
        self.progress_threads
            .extend((counted[main] == Counted::WhileMovingData).then_some(thread.tid));
        self.idle += u64::from(
            !is_followed[main]
                && counted[main] != Counted::Never
                && !thread.sums.by_stack.is_empty(),
        );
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
