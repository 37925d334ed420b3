//! Watches a program's counts for send queues that hold requests and complete none.

use std::collections::BTreeMap;

use model::profile::Stall;

/// A shorter pause is what one lost packet costs, at the usual timeouts.
const SHORTEST_NS: u64 = 1_000_000_000;
/// A large request gets this long for each byte before it is late, which is 10 MB/s.
const NS_FOR_BYTE: u64 = 100;
/// A part lists this many stalls at most.
const MOST_STALLS: usize = 64;

/// One send queue of a process, as all its threads have counted it up to now.
#[derive(Debug, Clone, Default)]
pub(super) struct QueueCounts {
    pub device: Option<String>,
    pub qpn: Option<u32>,
    pub signalled: u64,
    pub completed: u64,
    pub failed: u64,
    /// It changes whenever requests may have been discarded, as by destroying the queue pair.
    pub resets: u64,
    /// Whether the program has looked for its completions since the last counts, and found none.
    pub is_waited_for: bool,
}

/// One process's counts.
#[derive(Debug, Clone, Default)]
pub(super) struct ProcessCounts {
    pub pid: i32,
    /// The most bytes that may have to move before a completion comes.
    pub bytes_for_completion: u64,
    /// By their place in the threads' tables.
    pub queues: BTreeMap<usize, QueueCounts>,
}

#[derive(Default)]
struct WatchedQueue {
    before: QueueCounts,
    /// Signalled requests less completions, when nothing is in flight.
    baseline: i64,
    /// Since when requests have been in flight and none has completed.
    pause: Option<Stall>,
    shortest_ns: u64,
}

#[derive(Default)]
pub(super) struct StallWatch {
    queues: BTreeMap<(i32, usize), WatchedQueue>,
    stalls: Vec<(i32, Stall)>,
}

impl WatchedQueue {
    /// Ends the current pause, and returns it if it was a stall.
    fn end_pause(&mut self, recovered: bool) -> Option<Stall> {
        let pause = self.pause.take().filter(|it| it.end_ns - it.start_ns >= self.shortest_ns)?;
        Some(Stall { recovered, ..pause })
    }

    fn update(&mut self, counts: &QueueCounts, now_ns: u64) -> Option<Stall> {
        let has_completed = counts.completed != self.before.completed;
        let is_reset = counts.resets != self.before.resets;
        let has_moved = has_completed || is_reset || counts.failed != self.before.failed;
        let ended = if has_moved { self.end_pause(has_completed) } else { None };
        let difference =
            counts.signalled.wrapping_sub(counts.completed).wrapping_sub(counts.failed) as i64;
        // There can be completions of requests that we do not count, and of failed receives.
        self.baseline = if is_reset { difference } else { self.baseline.min(difference) };
        let requests = difference.abs_diff(self.baseline);
        match &mut self.pause {
            _ if requests == 0 => self.pause = None,
            // A program that does not look may have completions that it has not seen.
            Some(pause) if counts.is_waited_for => {
                (pause.end_ns, pause.requests) = (now_ns, requests)
            }
            Some(_) => {}
            None => {
                let (start_ns, end_ns, device) = (now_ns, now_ns, counts.device.clone());
                self.pause = Some(Stall {
                    start_ns,
                    end_ns,
                    recovered: false,
                    device,
                    qpn: counts.qpn,
                    requests,
                });
            }
        }
        self.before = counts.clone();
        ended
    }
}

impl StallWatch {
    /// `now_ns` is from the start of the recording.
    pub fn update(&mut self, processes: &[ProcessCounts], now_ns: u64) {
        for process in processes {
            for (&place, counts) in &process.queues {
                let queue = self.queues.entry((process.pid, place)).or_default();
                queue.shortest_ns =
                    process.bytes_for_completion.saturating_mul(NS_FOR_BYTE).max(SHORTEST_NS);
                let ended = queue.update(counts, now_ns);
                self.stalls.extend(ended.map(|stall| (process.pid, stall)));
            }
        }
        if self.stalls.len() > 16 * MOST_STALLS {
            self.stalls.sort_by_key(|(_, stall)| std::cmp::Reverse(stall.end_ns - stall.start_ns));
            self.stalls.truncate(8 * MOST_STALLS);
        }
    }

    /// Ends the watch. Returns the stalls in the order of time, each with its process.
    pub fn finish(mut self) -> Vec<(i32, Stall)> {
        let unended =
            self.queues.iter_mut().filter_map(|(key, it)| Some((key.0, it.end_pause(false)?)));
        self.stalls.extend(unended);
        self.stalls.sort_by_key(|(_, stall)| stall.start_ns);
        self.stalls
    }
}

/// The first stalls of the processes that `is_own` accepts.
pub(super) fn of_processes(all: &[(i32, Stall)], is_own: impl Fn(i32) -> bool) -> Vec<Stall> {
    all.iter().filter(|(pid, _)| is_own(*pid)).take(MOST_STALLS).map(|it| it.1.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step lasts a second: the counts of signalled requests, completions and resets, and
    /// whether the program waits. Returns each stall's seconds, and whether it recovered.
    fn stalls(bytes_for_completion: u64, steps: &[(u64, u64, u64, bool)]) -> Vec<(u64, u64, bool)> {
        let mut watch = StallWatch::default();
        for (&(signalled, completed, resets, is_waited_for), second) in steps.iter().zip(0..) {
            let queue = QueueCounts {
                signalled,
                completed,
                resets,
                is_waited_for,
                ..QueueCounts::default()
            };
            let process =
                ProcessCounts { pid: 1, bytes_for_completion, queues: [(0, queue)].into() };
            watch.update(&[process], second * SHORTEST_NS);
        }
        let stalls = watch.finish().into_iter();
        stalls
            .map(|(_, it)| (it.start_ns / SHORTEST_NS, it.end_ns / SHORTEST_NS, it.recovered))
            .collect()
    }

    #[test]
    fn requests_that_are_waited_for_and_do_not_complete_are_a_stall() {
        let steps = [
            (5, 1, 0, true),
            (9, 5, 0, true),
            (9, 5, 0, true),
            (9, 5, 0, true),
            (20, 16, 0, true),
            (20, 16, 0, true),
        ];
        assert_eq!(stalls(64, &steps), [(1, 3, true), (4, 5, false)]);
        assert_eq!(stalls(1 << 30, &steps), []);
    }

    #[test]
    fn a_program_that_does_not_look_or_has_nothing_in_flight_has_none() {
        let computing = [(1, 0, 0, true), (1, 0, 0, false), (1, 0, 0, false), (1, 1, 0, true)];
        let receiving = [(1, 1, 0, true); 4];
        let destroyed =
            [(4, 0, 0, true), (4, 0, 1, true), (4, 0, 1, true), (5, 1, 1, true), (5, 1, 1, true)];
        for steps in [&computing[..], &receiving, &destroyed] {
            assert_eq!(stalls(64, steps), [], "{steps:?}");
        }
    }
}
