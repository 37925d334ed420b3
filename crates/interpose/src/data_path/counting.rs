//! Counts posts and polls. Reading the clock twice costs more than a post or a poll, so all of them
//! are counted and only a few are timed.

use core::sync::atomic::Ordering::Relaxed;

use crate::counters::{HookedCall, RequestKind, SPIN_POLLS, ThreadCounters};
use crate::rdma::*;
use crate::system::now_ns;
use crate::this_thread::{self, shared};

/// One call in this many is timed. It is a prime, so that it does not keep step with a program's
/// batches.
const TIME_EVERY: u64 = 127;
/// A thread's first calls are all timed. Otherwise a program that makes few would have no times.
const TIME_FIRST: u64 = 64;
/// A run of empty polls is timed once in this many.
const SPIN_EVERY: u64 = 1024;
/// A loop that takes longer than this for each poll also does other work.
const LONGEST_SPIN_NS: u64 = 5000;

/// Makes the call. Returns its result, and its time if it was this call's turn to be timed.
#[inline(always)]
pub fn measured<T>(counters: &ThreadCounters, real: impl FnOnce() -> T) -> (T, Option<u64>) {
    let left = counters.countdown.get();
    if left > 0 {
        counters.countdown.set(left - 1);
        return (real(), None);
    }
    let start = now_ns();
    let result = real();
    (result, Some(now_ns() - start))
}

/// Counts a call. Returns how many calls its time stands for, which is 0 if it was not timed.
#[inline(always)]
fn note(counters: &ThreadCounters, call: HookedCall, ns: Option<u64>) -> u64 {
    let timing = &counters.timings[call as usize];
    timing.calls.add(1);
    let Some(ns) = ns else { return 0 };
    let weight = if timing.calls.get() == timing.timed.get() + 1 { 1 } else { TIME_EVERY };
    timing.timed.add(1);
    timing.weight.add(weight);
    timing.ns.add(ns * weight);
    counters.countdown.set(if timing.calls.get() < TIME_FIRST { 0 } else { TIME_EVERY - 1 });
    weight
}

#[inline(always)]
pub fn plain<T>(call: HookedCall, real: impl FnOnce() -> T) -> T {
    let counters = this_thread::counters();
    let (result, ns) = measured(counters, real);
    note(counters, call, ns);
    result
}

#[cold]
fn end_start_up() {
    let _ = shared().first_post_ns.0.compare_exchange(0, now_ns(), Relaxed, Relaxed);
}

#[inline(always)]
pub fn posted(counters: &ThreadCounters, call: HookedCall, ns: Option<u64>) {
    if counters.timings[call as usize].calls.get() == 0 {
        end_start_up();
    }
    let weight = note(counters, call, ns);
    counters.spin_left.set(0);
    if weight > 0 {
        let signalled =
            if shared().signals_all.get() == 1 { &counters.requests } else { &counters.signalled };
        counters
            .in_flight_sum
            .add(weight * signalled.get().saturating_sub(counters.send_completions.get()));
        counters.in_flight_weight.add(weight);
    }
}

/// Counts a poll as the first of `calls` if it found nothing, and as the second otherwise.
#[inline(always)]
pub fn polled(counters: &ThreadCounters, calls: [HookedCall; 2], is_useful: bool, ns: Option<u64>) {
    let call = calls[usize::from(is_useful)];
    let before = counters.timings[call as usize].calls.get();
    note(counters, call, ns);
    if is_useful {
        counters.spin_left.set(0);
        if before == 0 {
            end_start_up();
        }
    } else if counters.spin_left.get() > 0 || before % SPIN_EVERY == SPIN_EVERY - 1 {
        time_spin(counters);
    }
}

/// Times a run of empty polls together with the program's loop around them, which the time of a
/// single poll leaves out.
#[inline(never)]
fn time_spin(counters: &ThreadCounters) {
    match counters.spin_left.get() {
        0 => {
            counters.countdown.set(counters.countdown.get().max(SPIN_POLLS));
            counters.spin_start_ns.set(now_ns());
            counters.spin_left.set(SPIN_POLLS);
        }
        1 => {
            match now_ns().saturating_sub(counters.spin_start_ns.get()) {
                ns if ns < LONGEST_SPIN_NS * SPIN_POLLS => {
                    counters.tight_spins.add(1);
                    counters.tight_spin_ns.add(ns);
                }
                _ => counters.loose_spins.add(1),
            }
            counters.spin_left.set(0);
        }
        left => counters.spin_left.set(left - 1),
    }
}

/// Counts one request if `step` is 1. If it is minus 1, takes back a request that the provider
/// refused.
#[inline(always)]
pub fn request(counters: &ThreadCounters, operation: RequestKind, flags: u32, step: u64) {
    counters.requests.add(step);
    counters.by_operation[operation as usize].add(step);
    counters.signalled.add(step * u64::from(flags & IBV_SEND_SIGNALED != 0));
}

#[inline(always)]
pub fn payload(counters: &ThreadCounters, bytes: u32, is_inline: bool, step: u64) {
    let bits = (u32::BITS - bytes.leading_zeros()) as usize;
    counters.by_size[bits].add(step);
    counters.bytes_by_size[bits].add(step.wrapping_mul(bytes.into()));
    counters.inlined.add(step * u64::from(is_inline));
}

/// The total length of a scatter-gather list. `list` must hold `count` entries.
#[inline(always)]
pub unsafe fn gathered(list: *const ibv_sge, count: usize) -> u32 {
    // SAFETY: as above.
    let length = |index| unsafe { (*list.add(index)).length };
    if count == 1 { length(0) } else { (0..count).map(length).fold(0, u32::wrapping_add) }
}

/// Counts a list of requests.
#[inline(always)]
pub unsafe fn requests(counters: &ThreadCounters, mut next: *mut ibv_send_wr, step: u64) {
    /// The provider would refuse a longer list without reading it, so it may not be safe to read.
    const MOST_PIECES: usize = 64;
    // SAFETY: the provider walks the same list.
    while let Some(wr) = unsafe { next.as_ref() } {
        let operation = match wr.opcode {
            IBV_WR_SEND | IBV_WR_SEND_WITH_IMM | IBV_WR_SEND_WITH_INV => RequestKind::Send,
            IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM => RequestKind::Write,
            IBV_WR_RDMA_READ => RequestKind::Read,
            IBV_WR_ATOMIC_CMP_AND_SWP | IBV_WR_ATOMIC_FETCH_AND_ADD => RequestKind::Atomic,
            _ => RequestKind::Other,
        };
        request(counters, operation, wr.send_flags, step);
        // The other kinds need not have a list at all.
        if !matches!(operation, RequestKind::Other) && wr.num_sge as usize <= MOST_PIECES {
            // SAFETY: as above.
            let bytes = unsafe { gathered(wr.sg_list, wr.num_sge as usize) };
            payload(counters, bytes, wr.send_flags & IBV_SEND_INLINE != 0, step);
        }
        next = wr.next;
    }
}

/// Counts a completion. `details` gives its vendor error and its queue pair.
#[inline(always)]
pub fn completion(
    counters: &ThreadCounters,
    status: u32,
    opcode: impl FnOnce() -> u32,
    details: impl FnOnce() -> (u32, u32),
) {
    if status == IBV_WC_SUCCESS {
        counters.send_completions.add((opcode() & IBV_WC_RECV == 0).into());
    } else if let Some(failure) = counters.failures.get(status as usize) {
        if failure.count.get() == 0 {
            let (vendor_err, qpn) = details();
            failure.vendor_err.set(vendor_err.into());
            failure.qpn.set(qpn.into());
        }
        failure.count.add(1);
    }
}

/// Counts the completion at which `cq` stands. It must be an extended queue in the middle of a
/// poll.
#[inline(always)]
pub unsafe fn current_completion(counters: &ThreadCounters, cq: *mut ibv_cq_ex) {
    // SAFETY: the queue is in a poll, and the opcode and the vendor error may always be read. The
    // queue pair's number is left out, because it may be read only if the program asked for it.
    let (status, read_opcode, read_vendor_err) =
        unsafe { ((*cq).status, (*cq).read_opcode, (*cq).read_vendor_err) };
    let read = |reader: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>| {
        // SAFETY: as above.
        reader.map_or(0, |reader| unsafe { reader(cq) })
    };
    completion(counters, status, || read(read_opcode), || (read(read_vendor_err), 0));
}
