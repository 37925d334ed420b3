//! `connect`, `latency`, `bandwidth` and `check`.

use serde_json::Value;

use super::{SOURCE, on};
use crate::harness::*;

/// The two adapters have different limits, so each direction is a separate case.
const WAYS: [&str; 2] =
    ["--device strict0 --peer-device strict1", "--device strict1 --peer-device strict0"];
/// Enough messages to wrap around every queue many times.
const COUNT: u64 = 300;

fn attempt(device: &str, arguments: &str) -> Finished {
    let way = if arguments.contains("--device") { "" } else { WAYS[0] };
    let mut command = rdmalens(&format!("{arguments} {way} --json"));
    command.env("DAT_OVERRIDE", format!("{SOURCE}/dat.conf"));
    let mut ended = on(device, command);
    ended.stderr += &format!("({device}: {arguments})");
    ended
}

#[track_caller]
fn connects(device: &str, flags: &str) {
    let report = attempt(device, &format!("connect --count 20 --burst 7 {flags}")).report();
    assert_eq!(report["connect"]["established"], 20, "{flags}");
}

/// Runs a latency or bandwidth test, and returns the rows of its result.
#[track_caller]
fn transfers(device: &str, kind: &str, flags: &str) -> Vec<Value> {
    let report = attempt(device, &format!("{kind} --count {COUNT} --warmup 0 {flags}")).report();
    let rows = report[kind].as_array().unwrap().clone();
    assert!(!rows.is_empty());
    for row in &rows {
        let counted = row.get("messages").unwrap_or(&row["round_trip_ns"]["count"]);
        let lost = row["lost"].as_u64().unwrap_or(0);
        assert_eq!(counted.as_u64().unwrap() + lost, COUNT, "{kind} {flags}: {row:#}");
        assert_eq!(row["verified"], flags.contains("--verify"));
    }
    rows
}

#[track_caller]
fn refuses(device: &str, arguments: &str, message: &str) {
    let finding = attempt(device, arguments).failure("unsupported")["findings"][0].to_string();
    assert!(finding.contains(message), "{finding}");
}

const IB_OPERATIONS: [&str; 11] = [
    "--op send --size 0,8,188,189,5000",
    "--op send --imm",
    "--op write --size 8,2048,5000,8",
    "--op write --imm --size 0,5000",
    "--op read --size 0,8,5000",
    "--op fetch-add",
    "--op compare-swap",
    "--type uc --op send",
    "--type uc --op write",
    "--type ud --size 0,2048",
    "--op send --srq --qps 3",
];

#[test]
fn infiniband_connects() {
    for via in ["cm", "verbs"] {
        for shape in ["", "--type ud", "--threads 2 --wait"] {
            WAYS.iter()
                .for_each(|way| connects("infiniband", &format!("--via {via} {shape} {way}")));
        }
    }
}

#[test]
fn the_real_udapl_connects_on_both() {
    for device in ["infiniband", "iwarp"] {
        WAYS.iter().for_each(|way| connects(device, &format!("--via dapl {way}")));
    }
}

#[test]
fn infiniband_carries_every_operation() {
    for (index, operation) in IB_OPERATIONS.iter().enumerate() {
        for (kind, extra) in [("latency", ""), ("bandwidth", ""), ("bandwidth", "--verify")] {
            for (place, via) in ["cm", "verbs"].iter().enumerate() {
                let way = WAYS[(index + place) % 2];
                transfers("infiniband", kind, &format!("--via {via} {operation} {extra} {way}"));
            }
        }
    }
}

#[test]
fn iwarp_connects_and_carries_what_it_has() {
    for way in WAYS {
        connects("iwarp", way);
        connects("iwarp", &format!("--wait {way}"));
        for operation in ["--op send --size 8,49", "--op write --size 8,5000,8", "--op read"] {
            for extra in ["", "--verify", "--reverse"] {
                transfers("iwarp", "latency", &format!("{operation} {extra} {way}"));
            }
        }
        for operation in ["--op send --verify", "--op write", "--op write --verify", "--op read"] {
            for extra in ["--reverse", "--both"] {
                transfers("iwarp", "bandwidth", &format!("{operation} {extra} {way}"));
            }
        }
    }
}

#[test]
fn an_old_librdmacm_connects_and_refuses_what_it_cannot_set() {
    let infiniband = "infiniband rdma-core-22";
    for device in [infiniband, "iwarp rdma-core-22"] {
        connects(device, "--via cm");
        transfers(device, "bandwidth", "--via cm --op read --qps 2 --verify");
    }
    connects(infiniband, "--via cm --type ud");
    refuses(infiniband, "latency --via cm --type uc", "rdma-core 23");
    refuses(infiniband, "latency --via cm --mtu 256", "rdma-core 23");
    refuses(infiniband, "connect --via cm --count 3 --sl 3", "rdma-core 23");
}

#[test]
fn no_shape_of_pipeline_overfills_a_queue() {
    for device in ["infiniband", "iwarp"] {
        for shape in [
            "--depth 1",
            "--depth 64 --signal-every 64 --batch 1",
            "--depth 7 --batch 7 --signal-every 1",
            "--depth 252 --size 8",
            "--threads 2 --qps 5 --both",
            "--wait",
            "--rate 1G --size 64",
        ] {
            transfers(device, "bandwidth", shape);
        }
        transfers(device, "latency", "--wait --qps 3");
    }
}

#[test]
fn a_write_of_several_packets_is_not_watched_for() {
    let rows = transfers("infiniband", "latency", "--op write --size 2048,2049");
    assert_eq!([&rows[0]["immediate"], &rows[1]["immediate"]], [false, true]);
}

#[test]
fn infiniband_is_reached_by_grh_partition_and_router() {
    for (device, flags) in [
        ("infiniband needs-grh", "--via verbs"),
        ("infiniband needs-grh", "--via cm"),
        ("infiniband two-subnets", "--via cm"),
        ("infiniband", "--via verbs --pkey 0x8001"),
        ("infiniband", "--via verbs --gid-index 0"),
    ] {
        for qp_type in ["rc", "ud"] {
            connects(device, &format!("{flags} --type {qp_type}"));
            transfers(device, "latency", &format!("{flags} --type {qp_type}"));
        }
    }
}

#[test]
fn check_passes_on_both() {
    for device in ["infiniband", "iwarp"] {
        let report = attempt(device, "check").report();
        let parts = report["check"]["parts"].as_array().unwrap();
        assert!(parts.len() > 2 && parts.iter().all(|it| it["state"] == "done"), "{parts:#?}");
    }
}

#[test]
fn what_the_adapter_lacks_is_refused_before_it_is_tried() {
    refuses("infiniband", "latency --inline 189", "cannot send --inline 189");
    refuses("infiniband", "bandwidth --depth 1000 --size 8", "lower --depth");
    refuses("infiniband two-subnets", "latency --via verbs", "router's LID");
    refuses("infiniband efa", "latency", "EFA");
    for flags in ["--type ud", "--type uc", "--imm", "--op fetch-add", "--srq", "--via verbs"] {
        let message = if flags == "--via verbs" { "only through rdma_cm" } else { "has no" };
        refuses("iwarp", &format!("latency {flags}"), message);
    }
    refuses("iwarp", "connect --type ud", "iWARP");
    refuses("iwarp", "bandwidth --op send", "flow control");
}

#[test]
fn an_asynchronous_error_is_reported_whichever_thread_it_is_of() {
    for (device, flags, event) in [("qp-fails", "", "QP_FATAL"), ("srq-fails", "--srq", "SRQ_ERR")]
    {
        let arguments = format!("latency --threads 2 --count {COUNT} {flags}");
        let ended = attempt(&format!("infiniband {device}"), &arguments);
        assert!(ended.status == Some(1) && ended.stdout.contains(event), "{ended:#?}");
    }
}

#[test]
fn an_asynchronous_error_explains_a_connection_that_was_flushed() {
    for via in ["cm", "verbs"] {
        let ended = attempt("infiniband qp-fails", &format!("connect --count 20 --via {via}"));
        assert!(ended.status == Some(1) && ended.stdout.contains("QP_FATAL"), "{ended:#?}");
    }
}

#[test]
fn the_tcp_baseline_is_not_taken_for_rdma_that_failed() {
    let shown = on("infiniband qp-fails", rdmalens("check --device strict0")).stdout;
    assert!(shown.contains("RDMA latency, RDMA bandwidth: "), "{shown}");
    assert!(shown.contains("Round-trip latency: ") && shown.contains("Bandwidth: "), "{shown}");
}
