//! `programs/planted.c` has one deliberate bottleneck in each run, and `profile` must name that one
//! first.

use std::process::Command;

use lab::Lab;
use serde_json::Value;

use crate::harness::*;
use crate::{profile, time};

/// Profiles the program. `start` is put before `rdmalens profile` on the command line.
fn planted(lab: &Lab, [ours, theirs]: [&str; 2], start: &str) -> Value {
    let (source, program) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/planted.c"),
        concat!(env!("CARGO_TARGET_TMPDIR"), "/planted"),
    );
    static BUILT: std::sync::Once = std::sync::Once::new();
    BUILT.call_once(|| {
        let flags =
            ["-O2", "-s", "-Wall", "-Wextra", "-Werror", source, "-o", program, "-libverbs"];
        assert!(Command::new("cc").args(flags).status().unwrap().success());
    });
    lab.add_program(program.as_ref()).unwrap();
    let _other_end = lab.node(2).spawn(&format!("planted {theirs}"));
    lab.node(2).wait_for_tcp_listener(18600);
    profile(
        lab,
        &format!("{start} rdmalens profile"),
        &format!("-- planted {ours} {}", lab.node(2).management_address()),
    )
}

#[track_caller]
fn comes_first(cause: &str, patterns: [&str; 2], start: &str) {
    two_guests(|lab| {
        let report = planted(lab, patterns, start);
        assert_eq!(report["findings"][0]["cause"], cause, "{:#}", report["findings"]);
        assert!(report["findings"][0]["share"].as_f64().unwrap() > 0.5, "{:#}", report["findings"]);
    });
}

#[test]
fn application_bound() {
    comes_first("application-bound", ["compute", "ready"], "");
}

#[test]
fn driver_bound() {
    comes_first("driver-bound", ["stream", "ready"], "");
}

#[test]
fn registration_churn() {
    comes_first("registration-churn", ["reregister", "ready"], "");
}

#[test]
fn queue_pair_churn() {
    comes_first("queue-pair-churn", ["remake", "ready"], "");
}

#[test]
fn empty_polling() {
    comes_first("empty-polling", ["spin", "slow"], "");
}

#[test]
fn waiting_for_peer() {
    comes_first("waiting-for-peer", ["doze", "slow"], "");
}

#[test]
fn receiver_not_ready() {
    comes_first("receiver-not-ready", ["send", "late"], "");
}

#[test]
fn packet_loss() {
    comes_first(
        "packet-loss",
        ["write", "ready"],
        "ping -c 1 192.0.2.2 >&2; tc qdisc add dev eth0 root netem loss 30%;",
    );
}

#[test]
fn the_newer_calls_are_counted_exactly_and_a_failure_is_explained() {
    two_guests(|lab| {
        let report = planted(lab, ["extended", "ready"], "");
        let calls = &report["profile"]["parts"][0]["calls"];
        let traffic = &calls["traffic"];
        let counts = [
            &traffic["requests"],
            &traffic["posts"],
            &traffic["signalled"],
            &calls["useful_polls"],
            &traffic["mtu_bytes"],
        ];
        assert_eq!(counts, [101, 51, 51, 51, 1024]);
        assert_eq!(report["findings"][0]["cause"], "remote-access");

        let _server = serve(lab);
        let command = traffic["benchmark"].as_str().unwrap().replace("HOST", "node2");
        assert!(
            command.contains("--op write --size 512 --depth 2 --batch 2 --signal-every 2"),
            "{command}"
        );
        lab.node(1).run(&format!("{command} --count 10")).success();
    });
}

#[test]
fn an_ordinary_user_gets_what_the_setting_allows_and_is_told_the_rest() {
    two_guests(|lab| {
        for level in [3, 2, 1] {
            let start = format!(
                "trap 'sysctl -q kernel.perf_event_paranoid=3' EXIT; sysctl -q kernel.perf_event_paranoid={level}; {AS_NOBODY}"
            );
            let report = planted(lab, ["doze", "slow"], &start);
            let part = &report["profile"]["parts"][0];
            assert!(
                part["missing"][0]
                    .as_str()
                    .unwrap()
                    .contains("sysctl kernel.perf_event_paranoid=0")
            );
            assert_eq!((part["sample_ns"] != 0, part["has_outside"] == true), (level < 3, false));
            assert_eq!(
                report["findings"][0]["cause"], "waiting-for-peer",
                "{level}: {:#}",
                report["findings"]
            );
            assert!(time(&part["layers"], "", &["wait"]) > 1e9);
        }
    });
}
