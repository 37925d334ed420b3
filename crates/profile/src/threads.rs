//! The time that each thread spends off the CPU, from its context switches.

use std::ops::Range;

use foldhash::HashMap;
use model::profile::{Reason, Time};

use crate::stack_times::{ByPhase, FrameId, StackId, StackTimes, TimeKind, plus};

/// Says how much of a span of CLOCK_MONOTONIC belongs to the steady run. It must not exceed the span.
pub type SteadyTime = Box<dyn Fn(Range<u64>) -> u64 + Send>;

/// Divides spans of time between start-up and the steady run. By default there is no start-up.
#[derive(Default)]
pub(crate) struct PhaseSplitter(pub Option<SteadyTime>);

impl PhaseSplitter {
    pub fn split(&self, span: Range<u64>) -> ByPhase {
        let all = span.end.saturating_sub(span.start);
        let steady =
            self.0.as_ref().map_or(all, |steady_ns| steady_ns(span.start..span.start + all));
        [all - steady, steady]
    }
}

/// A thread is idle if the busiest thread ran or woke this many times as often.
const IDLE_SHARE: u64 = 50;
/// An idle thread may still wake for a timer: this many times, or once every `SHORTEST_TIMER_NS`.
const FEW_WAKES: u64 = 10;
const SHORTEST_TIMER_NS: u64 = 10_000_000;
/// Ended threads are judged in batches of this size, which bounds memory.
const MOST_ENDED: usize = 4096;
/// Less unsampled time than this gets no row in the profile.
const BRIEF_NS: u64 = 20_000_000;

#[derive(Default)]
struct Thread {
    /// The stack with which the thread is about to leave the CPU.
    leaving: Vec<FrameId>,
    /// While it is off the CPU: since when, in which stack, and whether it was preempted.
    asleep: Option<(u64, StackId, bool)>,
    /// Its waits, which are held back until we know whether the thread is idle.
    sleeps: HashMap<StackId, ByPhase>,
    /// How many times it was sampled, and how many times it woke.
    samples: ByPhase,
    wakes: ByPhase,
    on_cpu_since: Option<u64>,
    /// Its time on a CPU according to its context switches, and according to its samples.
    ran_ns: ByPhase,
    sampled_ns: ByPhase,
}

impl Thread {
    /// The time that it ran and no sample covers, up to `most`. A sampling period may begin in one
    /// phase and end in the next, so the amount is taken from the sum of both phases.
    fn unsampled_ns(&self, most: u64) -> ByPhase {
        let all = total(self.ran_ns).saturating_sub(total(self.sampled_ns)).min(most);
        let steady = self.ran_ns[1].saturating_sub(self.sampled_ns[1]).min(all);
        [all - steady, steady]
    }

    fn stop_running(&mut self, at: u64, phases: &PhaseSplitter) {
        let Some(since) = self.on_cpu_since.take() else { return };
        self.ran_ns = plus(self.ran_ns, phases.split(since..at));
    }
}

fn total(ns: impl IntoIterator<Item = u64>) -> u64 {
    ns.into_iter().fold(0, u64::saturating_add)
}

/// Follows every thread's sleeps, and adds those of the threads that are not idle to the profile.
///
/// Libraries keep helper threads that sleep from start to end. If their sleep counted, it would
/// hide the waits that hold the program up.
#[derive(Default)]
pub(crate) struct ThreadTimes {
    pub phases: PhaseSplitter,
    running: HashMap<i32, Thread>,
    ended: Vec<Thread>,
    /// How many threads had their waits left out.
    pub idle: u64,
    /// Whether time in the kernel is sampled too. Only then can unsampled time be worked out.
    pub is_all_sampled: bool,
    /// The most time that one thread can run without a sample. It starts a sampling period of its
    /// own on each CPU, and may finish none of them.
    pub most_unsampled_ns: u64,
    unsampled_ns: ByPhase,
    /// The time that samples count beyond what their threads ran. The kernel hands an unfinished
    /// period on to the next thread, whose sample then covers both threads.
    oversampled_ns: u64,
}

impl ThreadTimes {
    pub fn sampled(&mut self, tid: i32, ns: ByPhase) {
        let thread = self.running.entry(tid).or_default();
        thread.samples[usize::from(ns[1] > 0)] += 1;
        thread.sampled_ns = plus(thread.sampled_ns, ns);
    }

    /// Notes the stack with which a thread is about to leave its CPU. [`Self::left`] follows.
    pub fn leaving(&mut self, tid: i32, stack: &[FrameId]) {
        stack.clone_into(&mut self.running.entry(tid).or_default().leaving);
    }

    pub fn left(&mut self, tid: i32, at: u64, was_preempted: bool, times: &mut StackTimes) {
        let thread = self.running.entry(tid).or_default();
        thread.stop_running(at, &self.phases);
        let kind =
            TimeKind { time: Time::Wait, reason: was_preempted.then_some(Reason::Cpu.name()) };
        thread.asleep = Some((at, times.stack(kind, &thread.leaving), was_preempted));
        thread.leaving.clear();
    }

    pub fn resumed(&mut self, tid: i32, at: u64, times: &mut StackTimes) {
        let thread = self.running.entry(tid).or_default();
        thread.on_cpu_since = Some(at);
        let Some((since, stack, was_preempted)) = thread.asleep.take() else { return };
        let ns = self.phases.split(since..at);
        if was_preempted {
            return times.add(stack, ns);
        }
        self.slept(tid, stack, ns, true);
    }

    /// Adds a sleep. `wakes` is false if it continues a sleep that has been counted.
    pub fn slept(&mut self, tid: i32, stack: StackId, ns: ByPhase, wakes: bool) {
        let thread = self.running.entry(tid).or_default();
        thread.wakes[usize::from(ns[1] > 0)] += u64::from(wakes);
        let sum = thread.sleeps.entry(stack).or_default();
        *sum = plus(*sum, ns);
    }

    /// Call it when records were lost, because a sleep that seems to go on may have ended among
    /// them.
    pub fn forget_sleeps(&mut self) {
        self.running
            .values_mut()
            .for_each(|thread| (thread.asleep, thread.on_cpu_since) = (None, None));
    }

    pub fn exited(&mut self, tid: i32, at: u64, times: &mut StackTimes) {
        let Some(mut thread) = self.running.remove(&tid) else { return };
        thread.stop_running(at, &self.phases);
        self.ended.push(thread);
        if self.ended.len() > MOST_ENDED {
            self.settle(times);
        }
    }

    pub fn finish(&mut self, at: u64, times: &mut StackTimes) {
        for tid in self.running.keys().copied().collect::<Vec<_>>() {
            self.running.entry(tid).or_default().stop_running(at, &self.phases);
            self.resumed(tid, at, times);
            self.ended.extend(self.running.remove(&tid));
        }
        self.settle(times);
        let all = total(self.unsampled_ns);
        let left = all.saturating_sub(self.oversampled_ns);
        let share = |ns| (u128::from(ns) * u128::from(left) / u128::from(all.max(1))) as u64;
        self.unsampled_ns = self.unsampled_ns.map(share);
        if self.is_all_sampled && left > BRIEF_NS {
            let kind = TimeKind { time: Time::Cpu, reason: Some("threads too brief to sample") };
            times.add_stack(kind, &[], self.unsampled_ns);
        }
    }

    /// Decides which of the ended threads were idle, and adds the waits of the others.
    fn settle(&mut self, times: &mut StackTimes) {
        let all = || self.running.values().chain(&self.ended);
        let most = |of: fn(&Thread) -> ByPhase| {
            [0, 1].map(|phase| all().map(|it| of(it)[phase]).max().unwrap_or(0))
        };
        let (samples, wakes) = (most(|it| it.samples), most(|it| it.wakes));
        for thread in self.ended.drain(..) {
            let unsampled = thread.unsampled_ns(self.most_unsampled_ns.max(BRIEF_NS));
            self.unsampled_ns = plus(self.unsampled_ns, unsampled);
            let surplus = total(thread.sampled_ns).saturating_sub(total(thread.ran_ns));
            self.oversampled_ns = self.oversampled_ns.saturating_add(surplus);
            let is_idle = [0, 1].map(|phase| {
                let asleep_ns = total(thread.sleeps.values().map(|ns| ns[phase]));
                let timer_wakes = FEW_WAKES.max(asleep_ns / SHORTEST_TIMER_NS);
                let runs_least = (thread.samples[phase] + 1) * IDLE_SHARE <= samples[phase];
                let wakes_least = thread.wakes[phase] * IDLE_SHARE <= wakes[phase]
                    && thread.samples[phase] * IDLE_SHARE <= samples[phase];
                // Idleness is relative. If no thread does more than this one, its sleep is kept.
                (runs_least && thread.wakes[phase] <= timer_wakes)
                    || (wakes_least && wakes[phase] > 0)
            });
            self.idle += u64::from(is_idle[1] && thread.wakes[1] > 0);
            for (stack, ns) in thread.sleeps {
                times.add(stack, [0, 1].map(|phase| if is_idle[phase] { 0 } else { ns[phase] }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_thread_that_is_spread_over_many_cpus_keeps_its_time() {
        for (cpus, has_exited, kept_ms) in [(256, true, 980), (256, false, 980), (2, true, 40)] {
            let mut times = StackTimes::default();
            let most_unsampled_ns = cpus * 20 * MS;
            let mut threads =
                ThreadTimes { is_all_sampled: true, most_unsampled_ns, ..ThreadTimes::default() };
            threads.resumed(1, 0, &mut times);
            threads.sampled(1, [0, 20 * MS]);
            if has_exited {
                threads.exited(1, 1000 * MS, &mut times);
            }
            threads.finish(1000 * MS, &mut times);
            assert_eq!(threads.unsampled_ns, [0, kept_ms * MS]);
        }
    }

    #[test]
    fn a_period_that_two_threads_share_is_counted_once() {
        let mut times = StackTimes::default();
        let mut threads = ThreadTimes { is_all_sampled: true, ..ThreadTimes::default() };
        for tid in 0..100 {
            threads.resumed(tid, tid as u64 * MS, &mut times);
            if tid % 2 == 1 {
                threads.sampled(tid, [0, 2 * MS]);
            }
            threads.exited(tid, (tid as u64 + 1) * MS, &mut times);
        }
        threads.finish(100 * MS, &mut times);
        assert_eq!(threads.unsampled_ns, [0, 0]);
    }
}
