//! Decides which threads the program's work waits on.
//!
//! Every runtime has threads that sleep nearly all the time: progress threads, watchdogs, loggers
//! and idle pools. If their sleep counted, it would hide what holds the program up.

use model::profile::Layer;

use crate::stack_times::{StackTable, ThreadState, TimeSums};

/// A thread that wakes fewer times than this has no loop.
const FEW_WAKES: u64 = 10;
/// A thread takes part in the traffic if it did at least this share of what the busiest one did.
const SOME_TRAFFIC: f64 = 0.02;

/// What one thread did in one phase. Times are nanoseconds.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ThreadUse {
    pub is_first_in_process: bool,
    pub wakes: u64,
    /// Its posts, polled completions and other calls that move the program's traffic along.
    pub rdma_work: u64,
    /// All of its time, except where it had nothing to do.
    pub all: f64,
    /// Running its own work, or reading files.
    pub working: f64,
    /// Ready to run, without a CPU.
    pub ready: f64,
    pub on_timer: f64,
    /// In communication calls that the program made, but for `on_events`.
    pub in_calls: f64,
    /// Asleep until a completion or a connection event comes.
    pub on_events: f64,
    /// In the middleware's layer.
    pub in_middleware: f64,
    /// In a loop that a middleware runs by itself.
    pub in_middlewares_own: f64,
    /// In a thread that an OpenMP runtime started.
    pub in_openmp_worker: f64,
    /// Whether it was ever seen in a communication call, in either phase.
    pub has_made_calls: bool,
}

impl ThreadUse {
    pub fn of(sums: &TimeSums, phase: usize, table: &StackTable) -> Self {
        let mut used = Self::default();
        for (&stack, ns) in &sums.by_stack {
            let (entry, ns) = (table.entry(stack), ns[phase] as f64);
            match entry.state {
                ThreadState::Idle => continue,
                ThreadState::Working | ThreadState::AsleepOnFile => used.working += ns,
                ThreadState::Ready => used.ready += ns,
                ThreadState::AsleepOnTimer => used.on_timer += ns,
                ThreadState::AsleepOnEvent => used.on_events += ns,
                ThreadState::EnteringSleep | ThreadState::Asleep => {}
            }
            used.all += ns;
            used.in_middleware += if entry.layer == Layer::Middleware { ns } else { 0.0 };
            used.in_middlewares_own += if entry.is_middlewares_own { ns } else { 0.0 };
            used.in_openmp_worker += if entry.is_openmp_workers { ns } else { 0.0 };
            used.has_made_calls |= entry.is_in_call;
            if entry.is_in_call && entry.state != ThreadState::AsleepOnEvent {
                used.in_calls += ns;
            }
        }
        used
    }

    /// Its time with something to do. A thread that only wakes and sleeps may also wait for a CPU,
    /// so that wait counts only in proportion to real work.
    fn busy(&self) -> f64 {
        self.working + self.ready.min(self.working * 20.0)
    }

    fn loops_on_timer(&self) -> bool {
        self.on_timer >= 0.6 * self.all
    }
}

/// How a thread's time counts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Counted {
    /// The work waits on it, so all of its time counts.
    Wholly,
    /// It works beside the threads that communicate, and its sleep is only a lack of work.
    WhileBusy,
    /// It is a helper, so only its work on a CPU counts.
    WhileWorking,
    /// It is a middleware's progress thread, which polls whether or not anyone waits for it. Only
    /// work for messages counts.
    WhileMovingData,
    /// It is an OpenMP worker. The thread that communicates runs the same loops and waits for it at
    /// their ends, so that one stands for the whole team.
    Never,
}

/// Judges the threads of one program or rank together.
///
/// Threads are taken by how well they fit, until they cover the run: first those that communicate
/// or do much of the work, then such threads that mostly sleep on a timer, then each process's first
/// thread, and last all the others. A middleware's own thread sleeps when it has no work, so it is
/// among the last.
pub(super) fn judge(threads: &[ThreadUse]) -> Vec<Counted> {
    let most = |of: &dyn Fn(&ThreadUse) -> f64| threads.iter().map(of).fold(0.0, f64::max);
    let (longest, most_rdma_work) = (most(&|it| it.all), most(&|it| it.rdma_work as f64));
    let is_middlewares = |it: &ThreadUse| it.in_middlewares_own > 0.5 * it.all;
    let most_busy = most(&|it| if is_middlewares(it) { 0.0 } else { it.busy() });
    let has_middleware = most(&|it| it.in_middleware) > 0.0;
    let communicates = |it: &ThreadUse| {
        // A middleware's own threads post and poll too, and an ordinary user may not see whose they are.
        let is_programs = !has_middleware || it.in_calls + it.on_events > 0.0;
        let has_traffic = it.rdma_work > 0 && it.rdma_work as f64 >= SOME_TRAFFIC * most_rdma_work;
        // A thread that waits for connection events which never come is no part of the traffic.
        let on_events = if it.wakes >= FEW_WAKES { it.on_events } else { 0.0 };
        (has_traffic && is_programs) || it.in_calls + on_events > SOME_TRAFFIC * it.all
    };
    let works = |it: &ThreadUse| {
        it.busy() > 0.5 * it.all || (it.busy() >= 0.2 * most_busy && it.busy() > 0.15 * it.all)
    };
    let class = |it: &ThreadUse| match communicates(it) || works(it) {
        _ if is_middlewares(it) => 4,
        true if !it.loops_on_timer() => 0,
        false if it.on_events > 0.5 * it.all => 1,
        true => 2,
        false if it.is_first_in_process => 3,
        false => 4,
    };
    let classes: Vec<u8> = threads.iter().map(class).collect();
    let covered = |last: u8| -> f64 {
        threads.iter().zip(&classes).filter(|(_, class)| **class <= last).map(|it| it.0.all).sum()
    };
    let last = (0..4).find(|&last| covered(last) > 0.25 * longest).unwrap_or(4);
    let is_caller = |it: &ThreadUse| it.has_made_calls || it.rdma_work > 0;
    let has_caller =
        threads.iter().zip(&classes).any(|(it, &class)| class <= last.min(2) && is_caller(it));
    let counted = |(thread, &class): (&ThreadUse, &u8)| {
        let is_beside = has_caller && !is_caller(thread);
        match class <= last {
            _ if is_beside && thread.in_openmp_worker > 0.0 => Counted::Never,
            true if is_beside => Counted::WhileBusy,
            true => Counted::Wholly,
            false if last <= 2 && is_middlewares(thread) => Counted::WhileMovingData,
            false => Counted::WhileWorking,
        }
    };
    threads.iter().zip(&classes).map(counted).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asleep() -> ThreadUse {
        ThreadUse { all: 100.0, wakes: 1, ..ThreadUse::default() }
    }

    fn followed(threads: &[ThreadUse]) -> Vec<usize> {
        let judged = judge(threads).into_iter().enumerate();
        judged
            .filter(|(_, it)| matches!(it, Counted::Wholly | Counted::WhileBusy))
            .map(|(at, _)| at)
            .collect()
    }

    #[test]
    fn helpers_are_left_out_whatever_the_main_thread_does() {
        let first = ThreadUse { is_first_in_process: true, ..asleep() };
        let mains = [
            ThreadUse { working: 100.0, ..first },
            ThreadUse { working: 10.0, ready: 90.0, ..first },
            ThreadUse { on_events: 100.0, wakes: 20, ..first },
            ThreadUse { on_events: 100.0, ..first },
            ThreadUse { rdma_work: 5, ..first },
            ThreadUse { in_calls: 10.0, on_timer: 90.0, ..first },
            ThreadUse { on_timer: 100.0, ..first },
            first,
        ];
        let timer_loop = ThreadUse { on_timer: 85.0, working: 3.0, wakes: 50_000, ..asleep() };
        let timed_futex_loop = ThreadUse { working: 3.0, wakes: 50_000, ..asleep() };
        let brief = ThreadUse { all: 1.0, working: 1.0, ..asleep() };
        for main in mains {
            assert_eq!(
                followed(&[main, timer_loop, timed_futex_loop, asleep(), brief]),
                [0, 4],
                "{main:?}"
            );
        }
    }

    #[test]
    fn a_first_thread_that_only_watches_is_left_out() {
        let watching = ThreadUse { is_first_in_process: true, on_timer: 100.0, ..asleep() };
        let (computing, posting) =
            (ThreadUse { working: 30.0, ..asleep() }, ThreadUse { rdma_work: 900, ..asleep() });
        let for_events = ThreadUse { on_events: 100.0, ..asleep() };
        let heartbeat = ThreadUse { rdma_work: 100, on_timer: 99.0, ..asleep() };
        assert_eq!(followed(&[watching, computing, posting, for_events, heartbeat]), [1, 2]);
    }

    #[test]
    fn the_thread_that_communicates_leads_a_rank() {
        let main =
            ThreadUse { working: 100.0, in_middleware: 5.0, has_made_calls: true, ..asleep() };
        let others = [
            (
                ThreadUse { working: 100.0, in_middlewares_own: 100.0, ..asleep() },
                Counted::WhileMovingData,
            ),
            (ThreadUse { rdma_work: 50, ..asleep() }, Counted::WhileWorking),
            (ThreadUse { working: 30.0, in_openmp_worker: 100.0, ..asleep() }, Counted::Never),
            (ThreadUse { working: 30.0, ..asleep() }, Counted::WhileBusy),
        ];
        for (other, counted) in others {
            assert_eq!(judge(&[main, other]), [Counted::Wholly, counted]);
        }
        let (alone, worker) = (ThreadUse { working: 100.0, ..asleep() }, others[2].0);
        assert_eq!(judge(&[alone, worker]), [Counted::Wholly; 2]);
    }
}
