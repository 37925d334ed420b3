//! Counts posts and polls. Reading the clock twice costs more than a post or a poll, so all of them
//! are counted and only a few are timed.

use core::sync::atomic::Ordering::Relaxed;

use crate::counters::{
    COMPLETION_QUEUES, Count, HookedCall, RequestKind, SPIN_POLLS, SendQueue, ThreadCounters,
};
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
        note_in_flight(counters, weight);
    }
}

#[inline(never)]
fn note_in_flight(counters: &ThreadCounters, weight: u64) {
    let signalled = counters.of_send_queues(|it| &it.signalled);
    let in_flight = signalled.saturating_sub(counters.of_send_queues(|it| &it.completed));
    counters.in_flight_sum.add(weight * in_flight);
    counters.in_flight_weight.add(weight);
}

/// Puts a completion queue into one of a thread's hash tables.
#[inline(always)]
pub fn remember<T>(table: &[Count; COMPLETION_QUEUES], cq: *mut T) {
    let hash = (cq as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - COMPLETION_QUEUES.ilog2());
    table[hash as usize].set(cq as u64);
}

/// The counts for a queue pair that is about to be posted to. `qp` must be a live queue pair.
#[inline(always)]
pub unsafe fn send_queue(counters: &ThreadCounters, qp: *mut ibv_qp) -> &SendQueue {
    // SAFETY: as above.
    let qpn = unsafe { (*qp).qp_num };
    // A new queue pair may get the address of a destroyed one, so the number is compared too.
    let identity = qp as u64 ^ u64::from(qpn) << 40;
    let queue = counters.send_queue(Some(qpn));
    if queue.identity.get() != identity {
        // SAFETY: as above.
        unsafe { describe(queue, qp, identity) };
    }
    queue
}

#[cold]
unsafe fn describe(queue: &SendQueue, qp: *mut ibv_qp, identity: u64) {
    const ALL_HAVE_SQ_SIG_ALL: u64 = 0b10;
    // SAFETY: the queue pair is live.
    let (qpn, context, cq) = unsafe { ((*qp).qp_num, (*qp).context, (*qp).send_cq) };
    let signals_all = shared().signalling.get() == ALL_HAVE_SQ_SIG_ALL;
    let is_busy = queue.signalled.get() > queue.completed.get() + queue.failed.get();
    queue.is_shared.set((is_busy && queue.identity.get() != 0).into());
    // SAFETY: a queue pair keeps its completion queues alive.
    queue.channel.set(if cq.is_null() { 0 } else { unsafe { (*cq).channel as u64 } });
    queue.identity.set(identity);
    queue.qpn.set(qpn.into());
    queue.context.set(context as u64);
    queue.cq.set(cq as u64);
    queue.implied_flags.set(if signals_all { IBV_SEND_SIGNALED.into() } else { 0 });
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
pub fn request(
    counters: &ThreadCounters,
    queue: &SendQueue,
    operation: RequestKind,
    flags: u32,
    step: u64,
) {
    counters.by_operation[operation as usize].add(step);
    let flags = flags | queue.implied_flags.get() as u32;
    if flags & IBV_SEND_SIGNALED != 0 {
        queue.signalled.add(step);
    }
}

/// Counts the data of the request that the last `ibv_wr_*` call began.
#[inline(always)]
pub fn payload_of_last(counters: &ThreadCounters, bytes: u32, is_inline: bool) {
    payload(counters, counters.operation.get() as usize, bytes, is_inline, 1);
}

#[inline(always)]
fn payload(counters: &ThreadCounters, operation: usize, bytes: u32, is_inline: bool, step: u64) {
    let operation = operation.min(RequestKind::Other as usize);
    let bits = (u32::BITS - bytes.leading_zeros()) as usize;
    counters.by_size[bits].add(step);
    counters.bytes_by_size[bits][operation].add(step.wrapping_mul(bytes.into()));
    if is_inline {
        counters.inlined.add(step);
    }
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
pub unsafe fn requests(
    counters: &ThreadCounters,
    queue: &SendQueue,
    mut next: *mut ibv_send_wr,
    step: u64,
) {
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
        request(counters, queue, operation, wr.send_flags, step);
        // The other kinds need not have a list at all.
        if !matches!(operation, RequestKind::Other) && wr.num_sge as usize <= MOST_PIECES {
            // SAFETY: as above.
            let bytes = unsafe { gathered(wr.sg_list, wr.num_sge as usize) };
            payload(
                counters,
                operation as usize,
                bytes,
                wr.send_flags & IBV_SEND_INLINE != 0,
                step,
            );
        }
        next = wr.next;
    }
}

/// Counts a completion. `qpn` is its queue pair, if that is known.
#[inline(always)]
pub fn completion(
    counters: &ThreadCounters,
    status: u32,
    opcode: impl FnOnce() -> u32,
    qpn: impl FnOnce() -> Option<u32>,
    vendor_err: impl FnOnce() -> u32,
) {
    if status != IBV_WC_SUCCESS {
        failed_completion(counters, status, qpn(), vendor_err());
    } else if opcode() & IBV_WC_RECV == 0 {
        counters.send_queue(qpn()).completed.add(1);
    }
}

#[cold]
fn failed_completion(counters: &ThreadCounters, status: u32, qpn: Option<u32>, vendor_err: u32) {
    counters.send_queue(qpn).failed.add(1);
    let Some(failure) = counters.failures.get(status as usize) else { return };
    if failure.count.get() == 0 {
        failure.vendor_err.set(vendor_err.into());
        failure.qpn.set(qpn.unwrap_or(0).into());
    }
    failure.count.add(1);
}

/// Counts the completion at which `cq` stands. It must be an extended queue in the middle of a
/// poll.
#[inline(always)]
pub unsafe fn current_completion(counters: &ThreadCounters, cq: *mut ibv_cq_ex) {
    // SAFETY: the queue is in a poll, and the opcode and the vendor error may always be read. A
    // provider sets `read_qp_num` only if the program asked for the number.
    let (status, read_opcode, read_qp_num, read_vendor_err) =
        unsafe { ((*cq).status, (*cq).read_opcode, (*cq).read_qp_num, (*cq).read_vendor_err) };
    let read = |reader: Option<unsafe extern "C" fn(*mut ibv_cq_ex) -> u32>| {
        // SAFETY: as above.
        reader.map(|reader| unsafe { reader(cq) })
    };
    let (opcode, vendor_err) =
        (|| read(read_opcode).unwrap_or(0), || read(read_vendor_err).unwrap_or(0));
    completion(counters, status, opcode, || read(read_qp_num), vendor_err);
}
