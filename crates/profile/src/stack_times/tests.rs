//! The stacks are synthetic: no mlx5 adapter has been profiled.

use model::profile::{Part, Time};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{SampleScope, Span, StackTimes, TimeKind};
use crate::layers::LayerMap;
use crate::trim;

/// Frames from the leaf, as `function:module`. A module with a dot, or `app`, is in user space.
fn attributed(map: LayerMap, time: Time, scope: SampleScope, stack: &str) -> Vec<String> {
    let mut times = StackTimes::new(map);
    let frame = |text: &str| {
        let (function, module) = text.rsplit_once(':').unwrap_or((text, "kernel"));
        times.frame(module, function, !module.contains('.') && module != "app")
    };
    let stack: Vec<_> = stack.split(' ').map(frame).collect();
    match time {
        Time::Cpu => times.sample(scope, &stack, Span::steady(None, 1)),
        _ => times.add_stack(TimeKind::of(time), &stack, Span::steady(None, 1)),
    }
    let layers = times.finish().layers.into_iter();
    layers.map(|it| format!("{} {}: {}", it.name, it.reasons[0].time, it.reasons[0].name)).collect()
}

fn placed(time: Time, stack: &str) -> Vec<String> {
    attributed(LayerMap::default(), time, SampleScope::ProgramAlone, stack)
}

const IOCTL: &str = "ib_uverbs_ioctl:ib_uverbs do_syscall_64 entry_SYSCALL_64 ioctl:libc.so.6 0x9a10:libibverbs.so.1 main:app";

#[test]
fn the_nearest_rdma_frame_names_the_layer_and_the_leaf_the_reason() {
    let cases = [
        (
            "pthread_spin_lock:libc.so.6 0x4c0:libmlx5.so.1.22 ucp_put_nbx:libucp.so.0 main:app"
                .into(),
            "provider cpu: locks",
        ),
        ("0x1:libc.so.6 main:app".into(), "application cpu: its own code"),
        (
            format!(
                "gup_pte_range pin_user_pages_fast ib_umem_get:ib_uverbs mlx5_ib_reg_user_mr:mlx5_ib {IOCTL}"
            ),
            "uverbs cpu: pinning pages",
        ),
        (format!("memcpy_orig create_qp:mlx5_ib create_qp:ib_core {IOCTL}"), "driver cpu: copying"),
        (
            "entry_SYSCALL_64 ioctl:libc.so.6 0x9a10:libibverbs.so.1 main:app".into(),
            "libibverbs cpu: system call entry",
        ),
        (
            "mlx5e_xmit:mlx5_core __dev_queue_xmit tcp_sendmsg send:libc.so.6 main:app".into(),
            "network cpu: sending packets",
        ),
        (
            "mlx5_cqwq_next:mlx5_core mlx5e_napi_poll:mlx5_core net_rx_action main:app".into(),
            "network cpu: its own code",
        ),
        (
            "mlx5_ib_post_send nvme_rdma_queue_rq submit_bio main:app".into(),
            "driver cpu: its own code",
        ),
        ("vfs_read read:libc.so.6 main:app".into(), "other-kernel cpu: its own code"),
        (":unknown read:libc.so.6 main:app".into(), "unknown cpu: not known"),
    ];
    for (stack, wanted) in cases {
        assert_eq!(placed(Time::Cpu, &stack), [wanted], "{stack}");
    }
}

#[test]
fn the_middleware_has_its_reasons_even_when_it_is_stripped() {
    let progress = "0x1:libuct_ib.so.0 ucp_worker_progress:libucp.so.0 MPI_Wait:libmpi.so.40 bootstrap_sample:app";
    let cases = [
        ("", "middleware cpu: bare progress"),
        ("pthread_spin_lock:libc.so.6 0x2:libmlx5.so.1", "provider cpu: bare progress"),
        ("ucp_rndv_receive:libucp.so.0", "middleware cpu: its own code"),
        ("ucp_tag_exp_search_all:libucp.so.0", "middleware cpu: matching"),
        (
            "memcpy:libc.so.6 ucp_dt_iov_gather:libucp.so.0 ucp_dt_pack:libucp.so.0",
            "middleware cpu: copying",
        ),
        (
            "memcpy:libc.so.6 opal_generic_simple_pack:libopen-pal.so.40",
            "middleware cpu: packing datatypes",
        ),
        (
            "0x3:libmpich.so.12 0x4:libmpich.so.12 0x5:libmpich.so.12 ucp_dt_pack:libucp.so.0",
            "middleware cpu: packing datatypes",
        ),
        ("0x3:libmpich.so.12 ucp_eager_only_handler:libucp.so.0", "middleware cpu: its own code"),
        ("0x4:mca_op_avx.so", "middleware cpu: reducing"),
        (
            "0x5:libucs.so.0 ofi_mr_cache_search:libfabric.so.1",
            "middleware cpu: registration and its cache",
        ),
        ("tcp_sendmsg send:libc.so.6", "middleware cpu: TCP sockets"),
        ("interpose::data_path::poll_cq::ours:rdmalens-calls.so", "profiler cpu: counting calls"),
    ];
    for (inner, wanted) in cases {
        assert_eq!(placed(Time::Cpu, format!("{inner} {progress}").trim()), [wanted], "{inner}");
    }
    let unmapping = "zap_pte_range syscall:libc.so.6 ucm_event_dispatch:libucm.so.0 main:app";
    assert_eq!(placed(Time::Cpu, unmapping), ["other-kernel cpu: its own code"]);
}

#[test]
fn every_driver_and_provider_is_known() {
    let drivers = "mlx4_ib mlx5_ib ib_mthca efa bnxt_re irdma iw_cxgb4 hfi1 rdma_rxe siw";
    for stack in drivers.split(' ').map(|driver| format!("create_qp:{driver} {IOCTL}")) {
        assert_eq!(placed(Time::Cpu, &stack), ["driver cpu: its own code"]);
    }
    let providers = "libmlx4.so.1.0 libefa.so.1 libhfi1verbs-rdmav34.so libbnxt_re-rdmav34.so";
    for stack in providers.split(' ').map(|provider| format!("0x1:{provider} main:app")) {
        assert_eq!(placed(Time::Cpu, &stack), ["provider cpu: its own code"]);
    }
}

#[test]
fn a_wait_is_named_by_its_whole_stack() {
    let firmware = format!(
        "schedule wait_for_completion_timeout cmd_exec:mlx5_core mlx5_core_create_mkey:mlx5_core reg_create:mlx5_ib {IOCTL}"
    );
    assert_eq!(placed(Time::Wait, &firmware), ["driver wait: a firmware command"]);
    let event = "schedule ib_uverbs_event_read:ib_uverbs read:libc.so.6";
    let called_by = |call| placed(Time::Wait, &format!("{event} {call}:libibverbs.so.1"));
    assert_eq!(called_by("ibv_get_cq_event"), ["uverbs wait: a completion"]);
    assert_eq!(called_by("ibv_get_async_event"), [""; 0]);
}

#[test]
fn an_interrupt_is_not_charged_to_what_it_interrupted() {
    let interrupted = "common_interrupt asm_common_interrupt 0x4c0:libmlx5.so.1 main:app";
    let waits = "provider wait: interrupts on its CPU";
    let handled_by = |handler| placed(Time::Cpu, &format!("{handler} {interrupted}"));
    assert_eq!(handled_by("nvme_irq:nvme"), [waits]);
    assert_eq!(handled_by("mlx5_ib_cq_comp:mlx5_ib"), [waits, "driver outside: its own code"]);
    let of_machine =
        |stack| attributed(LayerMap::default(), Time::Cpu, SampleScope::Machine, stack);
    let in_worker = of_machine("cm_work_handler:ib_cm worker_thread kthread");
    assert_eq!(in_worker, ["connection-manager outside: its own code"]);
    assert_eq!(of_machine("mlx5e_napi_poll:mlx5_core asm_common_interrupt do_idle"), [""; 0]);
    assert_eq!(of_machine("mlx5_eq_comp_int:mlx5_core asm_common_interrupt do_idle"), [""; 0]);
    assert_eq!(of_machine("cma_alloc worker_thread kthread"), [""; 0]);
    assert_eq!(of_machine(&format!("create_qp:mlx5_ib {IOCTL}")), [""; 0]);
}

#[test]
fn a_users_lines_come_first() {
    let lines = "\u{feff}# ours\r\nmodule | middleware | libours.so* libmlx5*\r\n";
    let map = LayerMap::extended(&input::text(lines.as_bytes())).unwrap();
    let layers = attributed(map, Time::Cpu, SampleScope::Program, "0x1:libmlx5.so.1");
    assert_eq!(layers, ["middleware cpu: its own code"]);
}

fn sums(part: &Part) -> [u64; 4] {
    let of_layers = part.layers.iter().map(|it| it.cpu_ns + it.wait_ns + it.outside_ns);
    let of_reasons = part.layers.iter().flat_map(|it| &it.reasons).map(|it| it.ns);
    let in_timeline = part.timeline.iter().flat_map(|it| &it.tracks).flat_map(|it| &it.ns);
    [of_layers.sum(), of_reasons.sum(), part.stacks.iter().map(|it| it.ns).sum(), in_timeline.sum()]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_map_is_read_or_its_line_named(text in "((module|wait|x)? ?\\|? ?(core|\\PC{0,3}) ?\\|? ?\\PC{0,5}\n){0,3}") {
        prop_assert!(LayerMap::extended(&text).err().is_none_or(|flaw| flaw.starts_with("line ")));
    }

    #[test]
    fn layers_reasons_trimmed_stacks_and_the_timeline_each_add_up_to_all_the_time(
        samples in prop::collection::vec((prop::collection::vec(0..6usize, 0..5), 0..3usize, 1..1000u64, 0..1000u64), 0..30),
    ) {
        let mut times = StackTimes::new(LayerMap::default());
        let names = [("app", "main"), ("libmlx5.so.1", "poll"), ("kernel", "memcpy"), ("mlx5_core", "cmd_exec"), ("unknown", ""), ("kernel", "tcp_v4_rcv")];
        let frames: Vec<_> = names.iter().zip(0..).map(|((module, function), at)| times.frame(module, function, at > 1)).collect();
        for (stack, time, startup, steady) in &samples {
            let stack: Vec<_> = stack.iter().map(|&at| frames[at]).collect();
            times.add_stack(TimeKind::of(Time::ALL[*time]), &stack, Span { start_ns: Some(startup * steady * 1_000_000), ns: [*startup, *steady] });
        }
        let mut part = times.finish();
        trim(&mut part, 5);
        prop_assert_eq!(sums(&part), [samples.iter().map(|(_, _, a, b)| a + b).sum::<u64>(); 4]);
    }
}
