//! Reads what the preloaded library has counted.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use interpose::counters::{
    CALL_NAMES, Count, DeviceName, HookedCall, SPIN_POLLS, SendQueue, SharedCounters,
    ThreadCounters,
};
use itertools::Itertools;
use model::QpType;
use model::profile::{CallTime, Calls, FailedCompletions, PostedOperation, SizeClass, Traffic};

use super::now_ns;
use super::stalls::{ProcessCounts, QueueCounts};

/// What one reading of the clock adds to a time.
fn clock_cost_ns() -> u64 {
    let mut costs: Vec<u64> = (0..201).map(|_| now_ns()).map(|start| now_ns() - start).collect();
    costs.sort_unstable();
    costs[costs.len() / 2]
}

fn name_in(letters: &[AtomicU8]) -> Option<String> {
    let bytes = letters.iter().map(|letter| letter.load(Relaxed)).take_while(|&letter| letter != 0);
    String::from_utf8(bytes.collect()).ok().filter(|name| !name.is_empty())
}

/// The counts of some of a program's threads.
pub(super) struct CountedThreads<'a> {
    shared: &'a SharedCounters,
    threads: Vec<&'a ThreadCounters>,
}

impl<'a> CountedThreads<'a> {
    pub fn of(shared: &'a SharedCounters, is_own: impl Fn(i32) -> bool) -> Self {
        let taken = &shared.threads[..shared.room().min(shared.threads_taken.get() as usize)];
        Self { shared, threads: taken.iter().filter(|it| is_own(it.pid.get() as i32)).collect() }
    }

    /// For each thread's id, how many of its calls moved the program's traffic along. Those that
    /// only set up, or found nothing, are left out.
    pub fn rdma_work(&self) -> Vec<(i32, u64)> {
        use HookedCall::{Poll, PostSend, StartPoll, WrComplete};
        let work = |it: &ThreadCounters| {
            let calls = [PostSend, WrComplete, Poll, StartPoll]
                .map(|call| &it.timings[call as usize].calls);
            calls
                .into_iter()
                .chain([&it.remade_regions, &it.remade_queue_pairs])
                .map(Count::get)
                .sum()
        };
        self.threads.iter().map(|it| (it.tid.get() as i32, work(it))).collect()
    }

    /// Each process's send queues. It also clears the marks of the empty polls.
    pub fn send_queues(&self) -> Vec<ProcessCounts> {
        // Threads that share their counters lose counts, and a lost completion looks like a stall.
        let are_exact = self.shared.threads_taken.get() as usize <= self.shared.room();
        let by_process =
            self.threads.iter().copied().filter(|_| are_exact).into_group_map_by(|it| it.pid.get());
        let of_process =
            |(pid, threads)| Self { shared: self.shared, threads }.queues_of_process(pid);
        by_process.into_iter().map(of_process).collect()
    }

    fn queues_of_process(&self, pid: u64) -> ProcessCounts {
        let all = || self.threads.iter().copied();
        let asleep = all().filter(|it| it.inside.get() == HookedCall::GetCqEvent as u64 + 1);
        let channels = asleep.map(|it| it.first_argument.get()).collect_vec();
        let armed = all().flat_map(|it| &it.armed).map(Count::get).collect_vec();
        let found_empty =
            all().flat_map(|it| &it.found_empty).map(|cq| cq.0.swap(0, Relaxed)).collect_vec();
        let is_waited_for = |it: &&SendQueue| {
            found_empty.contains(&it.cq.get())
                || (armed.contains(&it.cq.get()) && channels.contains(&it.channel.get()))
        };
        // If some completions do not name their queue pair, all of the process's count as one.
        let has_unnamed =
            all().map(|it| it.send_queue(None)).any(|it| it.completed.get() | it.failed.get() != 0);
        let each = all().flat_map(|it| it.send_queues.iter().enumerate());
        let by_place = each
            .map(|(place, queue)| (if has_unnamed { 0 } else { place }, queue))
            .into_group_map();
        let counts = |(place, alike): (usize, Vec<&SendQueue>)| {
            let sum = |of: fn(&SendQueue) -> &Count| {
                alike.iter().fold(0, |sum: u64, it| sum.wrapping_add(of(it).get()))
            };
            // Completions are read first, so that they never seem to outnumber the requests.
            let (completed, failed, signalled) =
                (sum(|it| &it.completed), sum(|it| &it.failed), sum(|it| &it.signalled));
            let posted_to = alike.iter().copied().filter(|it| it.identity.get() != 0).collect_vec();
            // With several queue pairs in one count, it is not known which of them is stalled.
            let is_one = posted_to.iter().all(|it| it.is_shared.get() == 0)
                && posted_to.iter().map(|it| it.identity.get()).all_equal();
            let only = Some(*posted_to.first()?).filter(|_| is_one);
            let device = |queue: &SendQueue| {
                let is_its = |it: &&DeviceName| {
                    (it.pid.get(), it.context.get()) == (pid, queue.context.get())
                };
                name_in(&self.shared.devices.iter().find(is_its)?.name)
            };
            let (device, qpn) = (only.and_then(device), only.map(|it| it.qpn.get() as u32));
            let (resets, is_waited_for) =
                (sum(|it| &it.resets), posted_to.iter().any(is_waited_for));
            Some((
                place,
                QueueCounts { device, qpn, signalled, completed, failed, resets, is_waited_for },
            ))
        };
        let queues: BTreeMap<usize, QueueCounts> =
            by_place.into_iter().filter_map(counts).collect();
        let largest_bits =
            (0..33).rev().find(|&bits| self.sum(|it| &it.by_size[bits]) > 0).unwrap_or(0);
        let signalled: u64 = queues.values().map(|it| it.signalled).fold(1, u64::saturating_add);
        let bytes = self.bytes(0..33, 0..5);
        ProcessCounts {
            pid: pid as i32,
            bytes_for_completion: (bytes / signalled).max(1 << largest_bits),
            queues,
        }
    }

    /// The bytes in the requests of these sizes and kinds.
    fn bytes(&self, bits: Range<usize>, kinds: Range<usize>) -> u64 {
        let each = bits
            .cartesian_product(kinds)
            .map(|(bits, kind)| self.sum(|it| &it.bytes_by_size[bits][kind]));
        each.fold(0, u64::saturating_add)
    }

    fn requests(&self) -> u64 {
        (0..5).map(|kind| self.sum(|it| &it.by_operation[kind])).fold(0, u64::saturating_add)
    }

    /// Adds up the counts of all these threads. Returns `None` if the library saw no call.
    /// The spinning of the `progress_threads` is left out.
    pub fn calls(&self, progress_threads: &[i32]) -> Option<Calls> {
        let clock_ns = clock_cost_ns();
        let calls: Vec<CallTime> =
            (0..CALL_NAMES.len()).map(|call| self.call(call, clock_ns)).collect();
        let of = |kinds: [HookedCall; 2]| kinds.map(|kind| &calls[kind as usize]);
        let count = |kinds| of(kinds).iter().map(|call| call.count).sum::<u64>();
        let empty = [HookedCall::EmptyPoll, HookedCall::EmptyStartPoll];
        let waiting = self
            .threads
            .iter()
            .copied()
            .filter(|it| !progress_threads.contains(&(it.tid.get() as i32)));
        let waiting = Self { shared: self.shared, threads: waiting.collect() };
        let polls = empty.map(|call| waiting.call(call as usize, clock_ns));
        let in_polls_ns = polls.iter().filter_map(|call| call.ns).sum();
        let counted = Calls {
            empty_polls: count(empty),
            useful_polls: count([HookedCall::Poll, HookedCall::StartPoll]),
            spin_ns: waiting.spin_ns(polls[0].count + polls[1].count, in_polls_ns, clock_ns),
            registered_bytes: self.sum(|it| &it.registered_bytes),
            repeated_registrations: self.sum(|it| &it.repeated_registrations),
            remade_regions: self.sum(|it| &it.remade_regions),
            remade_queue_pairs: self.sum(|it| &it.remade_queue_pairs),
            failures: (0..24).filter_map(|status| self.failures(status)).collect(),
            traffic: self.traffic(count([HookedCall::PostSend, HookedCall::WrComplete])),
            calls: calls.iter().filter(|call| call.count > 0).cloned().collect(),
        };
        (!counted.calls.is_empty()).then_some(counted)
    }

    fn sum(&self, of: impl Fn(&ThreadCounters) -> &Count) -> u64 {
        self.threads.iter().copied().fold(0, |sum, thread| sum.saturating_add(of(thread).get()))
    }

    fn call(&self, call: usize, clock_ns: u64) -> CallTime {
        let (count, timed) =
            (self.sum(|it| &it.timings[call].calls), self.sum(|it| &it.timings[call].timed));
        let weight = self.sum(|it| &it.timings[call].weight);
        let net_ns =
            self.sum(|it| &it.timings[call].ns).saturating_sub(weight.saturating_mul(clock_ns));
        let ns = (weight > 0).then(|| (net_ns as f64 / weight as f64 * count as f64) as u64);
        CallTime { name: CALL_NAMES[call].to_owned(), count, timed, ns }
    }

    /// Estimates the time spent spinning. An empty poll in a tight loop costs a whole turn of the
    /// loop. In a loop that also does other work, it costs only the time of the call.
    fn spin_ns(&self, polls: u64, in_polls_ns: u64, clock_ns: u64) -> u64 {
        let (tight, loose) =
            (self.sum(|it| &it.tight_spins) as f64, self.sum(|it| &it.loose_spins) as f64);
        if tight == 0.0 {
            return in_polls_ns;
        }
        let turn_ns = (self.sum(|it| &it.tight_spin_ns) as f64 / tight - clock_ns as f64).max(0.0)
            / SPIN_POLLS as f64;
        ((tight * turn_ns * polls as f64 + loose * in_polls_ns as f64) / (tight + loose)) as u64
    }

    fn failures(&self, status: usize) -> Option<FailedCompletions> {
        let first = self
            .threads
            .iter()
            .copied()
            .map(|it| &it.failures[status])
            .find(|it| it.count.get() > 0)?;
        Some(FailedCompletions {
            status: status as u32,
            count: self.sum(|it| &it.failures[status].count),
            vendor_err: first.vendor_err.get() as u32,
            qpn: Some(first.qpn.get() as u32).filter(|&qpn| qpn != 0),
        })
    }

    fn traffic(&self, posts: u64) -> Option<Traffic> {
        let shared = self.shared;
        let requests = Some(self.requests()).filter(|&count| count > 0)?;
        let signals = |it: &ThreadCounters| it.of_send_queues(|queue| &queue.signalled);
        let signalled: u64 = self.threads.iter().copied().map(signals).sum();
        let polls_its_own = |it: &ThreadCounters| {
            let completed = it.of_send_queues(|queue| &queue.completed);
            signals(it) == 0 || (0.9..=1.0).contains(&(completed as f64 / signals(it) as f64))
        };
        let in_flight = self.sum(|it| &it.in_flight_sum) as f64
            / self.sum(|it| &it.in_flight_weight).max(1) as f64;
        let class = |bits: usize| {
            let count = self.sum(|it| &it.by_size[bits]);
            let mean_bytes = self.bytes(bits..bits + 1, 0..5).checked_div(count)?;
            Some(SizeClass { mean_bytes, count })
        };
        let by_operation = |of: &dyn Fn(usize) -> u64| {
            let each = PostedOperation::ALL.iter().map(|&it| (it.to_string(), of(it as usize)));
            each.filter(|(_, count)| *count > 0).collect()
        };
        let qp_types = [QpType::Rc, QpType::Uc, QpType::Ud];
        Some(Traffic {
            device: name_in(&shared.device),
            qp_type: qp_types.get(shared.qp_type.get().wrapping_sub(2) as usize).copied(),
            mtu_bytes: Some(shared.path_mtu_bytes.get() as u32).filter(|&bytes| bytes > 0),
            max_inline_bytes: shared.max_inline_bytes.get() as u32,
            posts,
            benchmark: None,
            requests,
            signalled,
            inlined: self.sum(|it| &it.inlined),
            operations: by_operation(&|kind| self.sum(|it| &it.by_operation[kind])),
            operation_bytes: by_operation(&|kind| self.bytes(0..33, kind..kind + 1)),
            sizes: (0..33).filter_map(class).collect(),
            outstanding: (signalled > 0 && self.threads.iter().copied().all(polls_its_own))
                .then(|| (in_flight * requests as f64 / signalled as f64).max(1.0)),
        })
    }
}

#[test]
fn the_library_and_the_model_agree_on_calls_and_operations() {
    use interpose::counters::RequestKind::*;

    for call in <model::profile::CountedCall as strum::VariantArray>::VARIANTS {
        assert!(CALL_NAMES.contains(&call.into()), "{call:?} is not counted");
    }
    let in_model =
        [Send, Write, Read, Atomic, Other].map(|it| PostedOperation::ALL[it as usize].name());
    assert_eq!(in_model, ["send", "write", "read", "atomic", "other"]);
}
