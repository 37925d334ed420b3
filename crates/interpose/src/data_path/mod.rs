//! Hooks the posts and polls. They are inlined into the program, and reach the provider through
//! tables of function pointers, so we put our own functions into those tables.

mod counting;

use core::ffi::{c_int, c_void};
use core::mem::offset_of;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use counting::{measured, polled, posted};

use crate::counters::{HookedCall, RequestKind};
use crate::rdma::*;
use crate::{slow_calls, this_thread};

/// How many different functions of providers one hook can wrap. Calls to any more are not counted.
const VARIANTS: usize = 8;

/// Makes a module whose `patch` hooks one field of a table. Each distinct function that is found in
/// that field gets a wrapper of its own. So a call needs no lookup, and nothing is stored for each
/// queue.
macro_rules! hook {
    ($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?, |$real:ident| $body:expr) => {
        mod $name {
            use super::*;

            type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
            static REAL: [AtomicUsize; VARIANTS] = [const { AtomicUsize::new(0) }; VARIANTS];
            static OURS: [Function; VARIANTS] =
                [ours::<0>, ours::<1>, ours::<2>, ours::<3>, ours::<4>, ours::<5>, ours::<6>, ours::<7>];

            unsafe extern "C" fn ours<const VARIANT: usize>($($argument: $type),*) $(-> $result)? {
                // SAFETY: `patch` stored a function of this type before it handed this wrapper out,
                // and the body reads only what the provider is given or has returned.
                unsafe {
                    let real = core::mem::transmute::<usize, Function>(REAL[VARIANT].load(Relaxed));
                    let $real = || real($($argument),*);
                    $body
                }
            }

            #[inline]
            pub fn patch(field: &mut Option<Function>) {
                let Some(found) = field.map(|function| function as usize) else { return };
                if OURS.iter().any(|ours| *ours as usize == found) {
                    return;
                }
                let takes_it = |real: &AtomicUsize| real.compare_exchange(0, found, AcqRel, Acquire).unwrap_or_else(|held| held) ;
                if let Some((_, ours)) = REAL.iter().zip(OURS).find(|(real, _)| [0, found].contains(&takes_it(real))) {
                    *field = Some(ours);
                }
            }
        }
    };
}

/// Makes the hook for one of the `ibv_wr_*` calls that begin a request.
macro_rules! request {
    ($name:ident($($argument:ident: $type:ty),*), $operation:ident) => {
        hook!($name(qp: *mut ibv_qp_ex $(, $argument: $type)*), |real| {
            let counters = this_thread::counters();
            let queue = counting::send_queue(counters, qp.cast());
            counters.operation.set(RequestKind::$operation as u64);
            counting::request(counters, queue, RequestKind::$operation, (*qp).wr_flags, 1);
            real()
        });
    };
}

hook!(post_send(qp: *mut ibv_qp, first: *mut ibv_send_wr, bad: *mut *mut ibv_send_wr) -> c_int, |real| {
    let counters = this_thread::counters();
    // They are counted first: once a request is posted, another thread may see it complete and free
    // it.
    let queue = counting::send_queue(counters, qp);
    counting::requests(counters, queue, first, 1);
    let (status, ns) = measured(counters, real);
    if status != 0 && !bad.is_null() {
        counting::requests(counters, queue, *bad, 1u64.wrapping_neg());
    }
    posted(counters, HookedCall::PostSend, ns);
    status
});
hook!(post_recv(qp: *mut ibv_qp, first: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) -> c_int, |real| {
    counting::plain(HookedCall::PostRecv, real)
});
hook!(post_srq_recv(srq: *mut ibv_srq, first: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr) -> c_int, |real| {
    counting::plain(HookedCall::PostSrqRecv, real)
});
hook!(req_notify_cq(cq: *mut ibv_cq, only_solicited: c_int) -> c_int, |real| {
    if only_solicited == 0 {
        counting::remember(&this_thread::counters().armed, cq);
    }
    counting::plain(HookedCall::Notify, real)
});
hook!(poll_cq(cq: *mut ibv_cq, room: c_int, completions: *mut ibv_wc) -> c_int, |real| {
    let counters = this_thread::counters();
    let (count, ns) = measured(counters, real);
    let count_one = |wc: &ibv_wc| counting::completion(counters, wc.status, || wc.opcode, || Some(wc.qp_num), || wc.vendor_err);
    // The two usual cases need no loop.
    match count {
        ..0 => {}
        0 => counting::remember(&counters.found_empty, cq),
        1 => count_one(&*completions),
        _ => core::slice::from_raw_parts(completions, count as usize).iter().for_each(count_one),
    }
    polled(counters, [HookedCall::EmptyPoll, HookedCall::Poll], count > 0, ns);
    count
});

hook!(create_qp_ex(context: *mut ibv_context, attributes: *mut ibv_qp_init_attr_ex) -> *mut ibv_qp, |real| {
    let arguments = [0, attributes as usize, 0, 0, 0, 0];
    slow_calls::counted(Some(HookedCall::CreateQp), real, |qp| slow_calls::created_queue_pair(arguments, qp as usize))
});
hook!(create_cq_ex(context: *mut ibv_context, attributes: *mut ibv_cq_init_attr_ex) -> *mut ibv_cq_ex, |real| {
    slow_calls::counted(Some(HookedCall::CreateCq), real, |cq| patch_completion_queue(cq))
});
hook!(start_poll(cq: *mut ibv_cq_ex, attributes: *mut ibv_poll_cq_attr) -> c_int, |real| {
    let counters = this_thread::counters();
    let (status, ns) = measured(counters, real);
    if status == 0 {
        counting::current_completion(counters, cq);
    } else {
        counting::remember(&counters.found_empty, cq);
    }
    polled(counters, [HookedCall::EmptyStartPoll, HookedCall::StartPoll], status == 0, ns);
    status
});
hook!(next_poll(cq: *mut ibv_cq_ex) -> c_int, |real| {
    let status = real();
    if status == 0 {
        counting::current_completion(this_thread::counters(), cq);
    }
    status
});

request!(wr_send(), Send);
request!(wr_send_imm(data: __be32), Send);
request!(wr_send_inv(key: u32), Send);
request!(wr_rdma_write(key: u32, address: u64), Write);
request!(wr_rdma_write_imm(key: u32, address: u64, data: __be32), Write);
request!(wr_rdma_read(key: u32, address: u64), Read);
request!(wr_atomic_cmp_swp(key: u32, address: u64, compare: u64, swap: u64), Atomic);
request!(wr_atomic_fetch_add(key: u32, address: u64, add: u64), Atomic);
hook!(wr_set_sge(qp: *mut ibv_qp_ex, key: u32, address: u64, bytes: u32), |real| {
    counting::payload_of_last(this_thread::counters(), bytes, false);
    real()
});
hook!(wr_set_sge_list(qp: *mut ibv_qp_ex, count: usize, list: *const ibv_sge), |real| {
    counting::payload_of_last(this_thread::counters(), counting::gathered(list, count), false);
    real()
});
hook!(wr_set_inline_data(qp: *mut ibv_qp_ex, data: *mut c_void, bytes: usize), |real| {
    counting::payload_of_last(this_thread::counters(), bytes as u32, true);
    real()
});
hook!(wr_set_inline_data_list(qp: *mut ibv_qp_ex, count: usize, list: *const ibv_data_buf), |real| {
    let bytes: usize = (0..count).map(|index| (*list.add(index)).length).sum();
    counting::payload_of_last(this_thread::counters(), bytes as u32, true);
    real()
});
hook!(wr_start(qp: *mut ibv_qp_ex), |real| {
    real();
    // mlx5 restores its own `wr_complete` whenever the queue pair changes state.
    wr_complete::patch(&mut (*qp).wr_complete);
});
hook!(wr_complete(qp: *mut ibv_qp_ex) -> c_int, |real| {
    let counters = this_thread::counters();
    let (status, ns) = measured(counters, real);
    posted(counters, HookedCall::WrComplete, ns);
    if status != 0 {
        slow_calls::discarding_requests(qp.cast());
    }
    status
});
hook!(wr_abort(qp: *mut ibv_qp_ex), |real| {
    slow_calls::discarding_requests(qp.cast());
    real()
});

/// Hooks the posts and polls of a device context. `context` must be null or open.
pub unsafe fn patch_context(context: *mut ibv_context) {
    const IS_EXTENDED: usize = usize::MAX;
    // SAFETY: an extended context is the last field of a `verbs_context`, whose `sz` says how much
    // of it exists. No reference is made to the whole structure.
    unsafe {
        let Some(plain) = context.as_mut() else { return };
        post_send::patch(&mut plain.ops.post_send);
        post_recv::patch(&mut plain.ops.post_recv);
        post_srq_recv::patch(&mut plain.ops.post_srq_recv);
        poll_cq::patch(&mut plain.ops.poll_cq);
        req_notify_cq::patch(&mut plain.ops.req_notify_cq);
        let whole =
            context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>();
        if plain.abi_compat as usize == IS_EXTENDED
            && (*whole).sz >= size_of::<verbs_context>() - offset_of!(verbs_context, create_cq_ex)
        {
            create_qp_ex::patch(&mut (*whole).create_qp_ex);
            create_cq_ex::patch(&mut (*whole).create_cq_ex);
        }
    }
}

/// Hooks the polls of `cq`, which must be null or an extended completion queue.
pub unsafe fn patch_completion_queue(cq: *mut ibv_cq_ex) {
    if !cq.is_null() {
        // SAFETY: every version of the structure has these fields.
        unsafe {
            start_poll::patch(&mut (*cq).start_poll);
            next_poll::patch(&mut (*cq).next_poll);
        }
    }
}

/// Hooks the `ibv_wr_*` calls of `qp`, which must be null or an extended queue pair.
pub unsafe fn patch_queue_pair(qp: *mut ibv_qp_ex) {
    macro_rules! patch {
        ($($field:ident),+) => {
            // SAFETY: every version of the structure has these fields.
            $($field::patch(unsafe { &mut (*qp).$field });)+
        };
    }
    if !qp.is_null() {
        patch!(wr_send, wr_send_imm, wr_send_inv, wr_rdma_write, wr_rdma_write_imm, wr_rdma_read);
        patch!(wr_atomic_cmp_swp, wr_atomic_fetch_add, wr_start, wr_complete, wr_abort);
        patch!(wr_set_sge, wr_set_sge_list, wr_set_inline_data, wr_set_inline_data_list);
    }
}
