//! The functions that libibverbs and librdmacm export. They are slow, so every call is timed.
//!
//! Each is exported as `name@VERSION`, with the real function's version and not as the default
//! version. Code that was linked with the real library asks for that version, and gets ours. A
//! probe by name alone, with `dlsym` or a weak symbol, does not see ours. So it cannot find a
//! function that we have and the real library lacks.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crate::counters::{Count, HookedCall};
use crate::loader::RealLibrary;
use crate::rdma::*;
use crate::this_thread::{self, shared};
use crate::{data_path, loader, symbols, system};

/// Each function takes at most six words and returns at most one, so this signature passes any on.
pub type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
type Arguments = [usize; 6];

/// One function that we stand in for. `real` is the real one's address, or 0 until it is found.
pub struct Export {
    pub name: &'static CStr,
    pub ours: Function,
    pub real: AtomicUsize,
    /// Whether the library has another function of this name, for older programs. Set with `real`.
    pub has_older_version: AtomicBool,
}

impl Export {
    pub fn library(&self) -> RealLibrary {
        if self.name.to_bytes().starts_with(b"rdma_") {
            RealLibrary::Cm
        } else {
            RealLibrary::Verbs
        }
    }
}

macro_rules! exports {
    ($($name:ident @ $version:literal: $call:expr $(, $after:ident)?;)+) => {
        #[allow(non_camel_case_types)]
        enum Index { $($name,)+ }

        static EXPORTS: [Export; [$(Index::$name),+].len()] = [$(Export {
            name: match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            },
            ours: $name,
            real: AtomicUsize::new(0),
            has_older_version: AtomicBool::new(false),
        }),+];

        $(
            #[cfg(preloaded)]
            core::arch::global_asm!(concat!(".symver rdmalens_", stringify!($name), ", ", stringify!($name), "@", $version));

            #[cfg_attr(preloaded, unsafe(export_name = concat!("rdmalens_", stringify!($name))))]
            pub unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
                // SAFETY: the program's own arguments go to the function that it called, and what
                // looks at them afterwards knows that function's signature.
                unsafe {
                    let real = core::mem::transmute::<usize, Option<Function>>(loader::real(&EXPORTS[Index::$name as usize]));
                    let Some(real) = real else { return absent(stringify!($name)) };
                    counted($call, || real(a, b, c, d, e, f), |_result| { $($after([a, b, c, d, e, f], _result))? })
                }
            }
        )+
    };
}

exports! {
    ibv_get_device_list @ "IBVERBS_1.1": Some(HookedCall::GetDeviceList);
    ibv_open_device @ "IBVERBS_1.1": Some(HookedCall::OpenDevice), opened;
    ibv_close_device @ "IBVERBS_1.1": Some(HookedCall::CloseDevice);
    ibv_alloc_pd @ "IBVERBS_1.1": Some(HookedCall::AllocPd), used_context;
    ibv_reg_mr @ "IBVERBS_1.1": Some(HookedCall::RegMr), registered;
    ibv_reg_mr_iova @ "IBVERBS_1.7": Some(HookedCall::RegMr), registered;
    ibv_reg_mr_iova2 @ "IBVERBS_1.8": Some(HookedCall::RegMr), registered;
    ibv_reg_dmabuf_mr @ "IBVERBS_1.12": Some(HookedCall::RegMr), registered;
    ibv_dereg_mr @ "IBVERBS_1.1": Some(HookedCall::DeregMr), deregistered;
    ibv_create_cq @ "IBVERBS_1.1": Some(HookedCall::CreateCq);
    ibv_destroy_cq @ "IBVERBS_1.1": Some(HookedCall::DestroyCq);
    ibv_get_cq_event @ "IBVERBS_1.1": Some(HookedCall::GetCqEvent);
    ibv_create_qp @ "IBVERBS_1.1": Some(HookedCall::CreateQp), created_queue_pair;
    ibv_modify_qp @ "IBVERBS_1.1": Some(HookedCall::ModifyQp), modified;
    ibv_destroy_qp @ "IBVERBS_1.1": Some(HookedCall::DestroyQp), destroyed_queue_pair;
    ibv_qp_to_qp_ex @ "IBVERBS_1.6": None, extended;
    ibv_create_srq @ "IBVERBS_1.1": Some(HookedCall::CreateSrq);
    ibv_create_ah @ "IBVERBS_1.1": Some(HookedCall::CreateAh);
    ibv_destroy_ah @ "IBVERBS_1.1": Some(HookedCall::DestroyAh);
    rdma_create_id @ "RDMACM_1.0": Some(HookedCall::CreateId);
    rdma_destroy_id @ "RDMACM_1.0": Some(HookedCall::DestroyId);
    rdma_resolve_addr @ "RDMACM_1.0": Some(HookedCall::ResolveAddr);
    rdma_resolve_route @ "RDMACM_1.0": Some(HookedCall::ResolveRoute);
    rdma_connect @ "RDMACM_1.0": Some(HookedCall::Connect);
    rdma_accept @ "RDMACM_1.0": Some(HookedCall::Accept);
    rdma_disconnect @ "RDMACM_1.0": Some(HookedCall::Disconnect);
    rdma_get_cm_event @ "RDMACM_1.0": Some(HookedCall::GetCmEvent);
}

/// Fails a call to a function that the program was linked with, and that the loaded library lacks.
/// In libibverbs, all the functions that can be missing return a pointer.
fn absent(name: &str) -> usize {
    const ENOSYS: i32 = 38;
    system::set_errno(ENOSYS);
    if name.starts_with("rdma_") { usize::MAX } else { 0 }
}

/// The export with this name. It does not call the C library, for the reason that `symbols` gives.
///
/// # Safety
/// `name` is null or ends in NUL.
pub unsafe fn named(name: *const c_char) -> Option<&'static Export> {
    // SAFETY: it is terminated.
    let is_it =
        |it: &Export| unsafe { symbols::starts_with(name.cast(), it.name.to_bytes_with_nul()) };
    EXPORTS.iter().find(|export| !name.is_null() && is_it(export))
}

/// Times `real` as `call`, and then runs `after` on its result. If the same call is already
/// running, it only runs `real`: `ibv_reg_mr` calls `ibv_reg_mr_iova2`, and that is one
/// registration.
pub fn counted<T: Copy>(
    call: Option<HookedCall>,
    real: impl FnOnce() -> T,
    after: impl FnOnce(T),
) -> T {
    let counters = this_thread::counters();
    let outer = counters.inside.get();
    let mark = call.map_or(outer, |call| call as u64 + 1);
    if call.is_some() && outer == mark {
        return real();
    }
    counters.inside.set(mark);
    let start = system::now_ns();
    let result = real();
    if let Some(timing) = call.map(|call| &counters.timings[call as usize]) {
        timing.ns.add(system::now_ns() - start);
        timing.calls.add(1);
        timing.timed.add(1);
        timing.weight.add(1);
    }
    counters.inside.set(outer);
    after(result);
    result
}

/// Regions and queue pairs that this process has destroyed and not replaced.
static FREED_REGIONS: AtomicU64 = AtomicU64::new(0);
static FREED_QUEUE_PAIRS: AtomicU64 = AtomicU64::new(0);

fn count_if_remade(freed: &AtomicU64, remade: &Count) {
    remade.add(freed.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok().into());
}

unsafe fn opened(_: Arguments, context: usize) {
    // SAFETY: it is null or a context.
    unsafe { data_path::patch_context(context as _) }
}

/// Patches a context that we did not see being opened, such as one from `mlx5dv_open_device`.
unsafe fn used_context([context, ..]: Arguments, _: usize) {
    // SAFETY: the call has just used it.
    unsafe { data_path::patch_context(context as _) }
}

unsafe fn registered([_, start, bytes, ..]: Arguments, region: usize) {
    static SEEN: [AtomicUsize; 4096] = [const { AtomicUsize::new(0) }; 4096];
    if region == 0 {
        return;
    }
    let counters = this_thread::counters();
    let range = (start ^ bytes.rotate_left(40)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    counters.registered_bytes.add(bytes as u64);
    counters.repeated_registrations.add((SEEN[range >> 52].swap(range, Relaxed) == range).into());
    count_if_remade(&FREED_REGIONS, &counters.remade_regions);
}

unsafe fn deregistered(_: Arguments, _: usize) {
    FREED_REGIONS.fetch_add(1, Relaxed);
}

unsafe fn destroyed_queue_pair(_: Arguments, _: usize) {
    FREED_QUEUE_PAIRS.fetch_add(1, Relaxed);
}

/// It serves `ibv_create_qp_ex` too, whose attributes begin with the plain ones.
pub unsafe fn created_queue_pair([_, attributes, ..]: Arguments, queue_pair: usize) {
    // SAFETY: the call has filled in the one, and returned null or the other.
    let (Some(queue_pair), attributes) = (unsafe {
        ((queue_pair as *const ibv_qp).as_ref(), &*(attributes as *const ibv_qp_init_attr))
    }) else {
        return;
    };
    let shared = shared();
    count_if_remade(&FREED_QUEUE_PAIRS, &this_thread::counters().remade_queue_pairs);
    shared.max_inline_bytes.set(attributes.cap.max_inline_data.into());
    shared.qp_type.set(attributes.qp_type.into());
    shared.signals_all.set((attributes.sq_sig_all != 0).into());
    // SAFETY: a queue pair keeps its context and device alive.
    let name = unsafe { &(*(*queue_pair.context).device).name };
    shared.device.iter().zip(name).for_each(|(place, &letter)| place.store(letter as u8, Relaxed));
}

unsafe fn modified([_, attributes, mask, ..]: Arguments, status: usize) {
    if status as i32 == 0 && mask as u32 & IBV_QP_PATH_MTU != 0 {
        // SAFETY: the call has just read them.
        let code = unsafe { (*(attributes as *const ibv_qp_attr)).path_mtu };
        shared().path_mtu_bytes.set(128 << code.min(5));
    }
}

unsafe fn extended(_: Arguments, queue_pair: usize) {
    // SAFETY: it is null or an extended queue pair.
    unsafe { data_path::patch_queue_pair(queue_pair as _) }
}
