//! The functions that libibverbs, librdmacm and libmlx5 export. They are slow, so every call is
//! timed.
//!
//! Each is exported as `name@VERSION`, with the real function's version and not as the default
//! version. Code that was linked with the real library asks for that version, and gets ours. A
//! probe by name alone, with `dlsym` or a weak symbol, does not see ours. So it cannot find a
//! function that we have and the real library lacks.

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::counters::HookedCall;
use crate::loader::{self, Export, Function};
use crate::slow_calls::{
    Arguments, counted, created_queue_pair, deregistered, destroyed_queue_pair,
    destroying_queue_pair, modified, registered, registered_by_attributes,
};
use crate::{data_path, symbols, system, this_thread};

/// Each line has the function, its version, what it counts as, and what runs after it and before it.
macro_rules! exports {
    ($($name:ident @ $version:literal: $call:expr $(, $after:ident $(, $before:ident)?)?;)+) => {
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
            pub unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize) -> usize {
                // SAFETY: the program's own arguments go to the function that it called, and what
                // looks at them afterwards knows that function's signature.
                unsafe {
                    let real = core::mem::transmute::<usize, Option<Function>>(loader::real(&EXPORTS[Index::$name as usize]));
                    let Some(real) = real else { return absent(stringify!($name)) };
                    this_thread::counters().first_argument.set(a as u64);
                    $($($before([a, b, c, d, e, f]);)?)?
                    counted($call, || real(a, b, c, d, e, f, g), |_result| { $($after([a, b, c, d, e, f], _result))? })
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
    ibv_reg_mr_ex @ "IBVERBS_1.15": Some(HookedCall::RegMr), registered_by_attributes;
    ibv_dereg_mr @ "IBVERBS_1.1": Some(HookedCall::DeregMr), deregistered;
    ibv_create_cq @ "IBVERBS_1.1": Some(HookedCall::CreateCq);
    ibv_destroy_cq @ "IBVERBS_1.1": Some(HookedCall::DestroyCq);
    ibv_get_cq_event @ "IBVERBS_1.1": Some(HookedCall::GetCqEvent);
    ibv_create_qp @ "IBVERBS_1.1": Some(HookedCall::CreateQp), created_queue_pair;
    ibv_modify_qp @ "IBVERBS_1.1": Some(HookedCall::ModifyQp), modified;
    ibv_destroy_qp @ "IBVERBS_1.1": Some(HookedCall::DestroyQp), destroyed_queue_pair, destroying_queue_pair;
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
    mlx5dv_open_device @ "MLX5_1.7": Some(HookedCall::DvOpenDevice), opened;
    mlx5dv_create_cq @ "MLX5_1.1": Some(HookedCall::DvCreateCq), created_extended_cq;
    mlx5dv_create_qp @ "MLX5_1.3": Some(HookedCall::DvCreateQp), created_queue_pair;
    mlx5dv_reg_dmabuf_mr @ "MLX5_1.25": Some(HookedCall::DvRegDmabufMr), registered;
    mlx5dv_create_mkey @ "MLX5_1.10": Some(HookedCall::DvCreateMkey);
    mlx5dv_destroy_mkey @ "MLX5_1.10": Some(HookedCall::DvDestroyMkey);
    mlx5dv_devx_umem_reg @ "MLX5_1.7": Some(HookedCall::DevxUmemReg);
    mlx5dv_devx_umem_reg_ex @ "MLX5_1.19": Some(HookedCall::DevxUmemReg);
    mlx5dv_devx_umem_dereg @ "MLX5_1.7": Some(HookedCall::DevxUmemDereg);
    mlx5dv_devx_obj_create @ "MLX5_1.7": Some(HookedCall::DevxObjCreate);
    mlx5dv_devx_obj_modify @ "MLX5_1.7": Some(HookedCall::DevxObjModify);
    mlx5dv_devx_obj_destroy @ "MLX5_1.7": Some(HookedCall::DevxObjDestroy);
    mlx5dv_devx_general_cmd @ "MLX5_1.7": Some(HookedCall::DevxGeneralCmd);
}

/// Fails a call to a function that the program was linked with, and that the loaded library lacks.
/// Outside librdmacm, a missing function returns a pointer, or needs an object from one that does.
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

unsafe fn opened(_: Arguments, context: usize) {
    // SAFETY: it is null or a context.
    unsafe { data_path::patch_context(context as _) }
}

/// Patches a context that we did not see being opened, such as one from `ibv_import_device`.
unsafe fn used_context([context, ..]: Arguments, _: usize) {
    // SAFETY: the call has just used it.
    unsafe { data_path::patch_context(context as _) }
}

unsafe fn created_extended_cq(_: Arguments, cq: usize) {
    // SAFETY: it is null or an extended completion queue.
    unsafe { data_path::patch_completion_queue(cq as _) }
}

unsafe fn extended(_: Arguments, queue_pair: usize) {
    // SAFETY: it is null or an extended queue pair.
    unsafe { data_path::patch_queue_pair(queue_pair as _) }
}
