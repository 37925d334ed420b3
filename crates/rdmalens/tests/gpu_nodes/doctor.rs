//! What `doctor` says of each kind of node.

use std::collections::BTreeSet;

use model::snapshot::Snapshot;
use model::{Finding, Role, Severity};
use serde_json::Value;

use crate::harness::{ScenarioRun, on};

const NAMES: &str = "--rail-names ibp26s0,ibp60s0,rdma10,rdma2,hca";

/// Runs the script `change` in node 1's files, and then `doctor`. In the script, `$IB` is the
/// folder of RDMA devices.
fn doctor(scenario: &str, change: &str) -> ScenarioRun {
    let script =
        format!("cd $FAKE_CONNECTX; IB=sys/class/infiniband\n{change}\nrdmalens doctor --json");
    on(&format!("--nodes 1 {scenario}"), &script)
}

fn snapshot(run: &ScenarioRun) -> Value {
    run.report()["doctor"]["machines"][0].clone()
}

/// Returns each warning or error as its severity, its cause, and every device that it names.
fn alarms(run: &ScenarioRun) -> Vec<String> {
    let snapshot = snapshot(run);
    let devices = snapshot["devices"].as_array().unwrap();
    let describe = |finding: &Value| {
        let text = finding.to_string();
        let words: BTreeSet<&str> =
            text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let names = devices.iter().map(|device| device["name"].as_str().unwrap());
        let facts = ["severity", "cause"].map(|key| finding[key].as_str().unwrap());
        facts
            .into_iter()
            .chain(names.filter(|name| words.contains(name)))
            .collect::<Vec<_>>()
            .join(" ")
    };
    run.alarms().iter().map(describe).collect()
}

#[track_caller]
fn expect(scenario: &str, change: &str, expected: &[&str]) -> ScenarioRun {
    let run = doctor(scenario, change);
    assert_eq!(alarms(&run), expected, "{scenario}: {run}");
    assert_eq!(run.status, i32::from(expected.iter().any(|it| it.starts_with("error"))), "{run}");
    run
}

fn has_note(run: &ScenarioRun, cause: &str, words: &str) -> bool {
    let is_it =
        |it: &Value| it["cause"] == cause && it["summary"].as_str().unwrap().contains(words);
    run.report()["findings"].as_array().unwrap().iter().any(is_it)
}

/// The rows of the table of ports, with single spaces.
fn table(scenario: &str, change: &str) -> Vec<String> {
    let run = on(
        &format!("{scenario} --nodes 1"),
        &format!("cd $FAKE_CONNECTX\n{change}\nrdmalens doctor"),
    );
    assert!(run.stdout.lines().all(|line| line.chars().count() <= 100), "{run}");
    let rows = run.stdout.lines().skip_while(|line| !line.contains("slowest PCIe")).skip(1);
    let rows = rows.take_while(|line| !line.is_empty());
    rows.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn healthy_nodes_raise_no_alarm() {
    let healthy = [
        "healthy",
        "management-bond",
        "routed-roce",
        "spare-unplugged",
        "data-direct",
        "nvswitch-ports",
        "no-rdma-cm",
        "wrong-rate",
    ];
    for scenario in healthy {
        for options in ["--rails 1", &format!("{NAMES} --other-names a0,rdma3")] {
            expect(&format!("{scenario} {options}"), "", &[]);
        }
    }
}

#[test]
fn a_spare_port_with_no_address_is_no_alarm() {
    expect("spare-unplugged --nodes 2 --odd-node 2", "sed -i /ens2np0/d addresses", &[]);
}

#[test]
fn each_rail_that_is_down_is_named() {
    expect("rails-down", "", &["warning link-down mlx5_2", "warning link-down mlx5_5"]);
    expect(
        &format!("rails-down {NAMES} --odd-rails 0,2,3,4"),
        "",
        &["hca", "ibp26s0", "rdma10", "rdma2"]
            .map(|it| format!("warning link-down {it}"))
            .each_ref()
            .map(String::as_str),
    );
    expect("dead-rail", "", &["warning link-down mlx5_1"]);
}

#[test]
fn no_active_rail_is_an_error_even_if_another_port_is_up() {
    expect("only-port-down", "", &["error link-down mlx5_0"]);
    expect("dead-rail --rails 1", "", &["error link-down mlx5_0"]);
}

#[test]
fn without_gpus_a_dead_fabric_is_not_taken_for_a_spare_port() {
    let change =
        "for it in sys/bus/pci/devices/*; do if grep -q 0x10de $it/vendor; then rm $it; fi; done
        echo '1: DOWN' > $IB/mlx5_0/ports/1/state";
    expect("management-bond --rails 1", change, &["warning link-down mlx5_0"]);
}

#[test]
fn each_rail_that_is_narrower_or_slower_is_named() {
    let run =
        expect("slow-rails", "", &["warning link-degraded mlx5_4", "warning link-degraded mlx5_5"]);
    assert!(has_note(&run, "link-degraded", "200 Gb/s (2X NDR), and other rails at 400"), "{run}");
    expect(
        "slow-rails --rail-names a0,b0,c0 --odd-rails 0,1",
        "",
        &["warning link-degraded a0", "warning link-degraded b0"],
    );
}

#[test]
fn a_slow_uplink_names_the_rail_beneath_it() {
    let run = expect("slow-uplink", "", &["warning pcie-degraded mlx5_3"]);
    assert!(has_note(&run, "pcie-degraded", "uplink of the PCIe switch"), "{run}");
    expect("slow-uplink --rails 1", "", &["warning pcie-degraded mlx5_0"]);
    expect(&format!("slow-uplink {NAMES} --odd-rails 4"), "", &["warning pcie-degraded hca"]);
}

#[test]
fn acs_between_a_rail_and_its_gpu_is_a_warning() {
    expect("acs-on", "", &["warning gpu-direct mlx5_6"]);
    expect(&format!("acs-on {NAMES} --odd-rails 0,3"), "", &["warning gpu-direct ibp26s0 rdma2"]);
}

#[test]
fn data_direct_with_the_kernels_default_acs_is_a_warning() {
    let change = r"for it in sys/bus/pci/devices/*; do
        if grep -q 0x197c $it/device; then printf '\035' | dd of=$it/config bs=1 seek=262 conv=notrunc status=none; fi
        done";
    let run = expect("data-direct --rails 2", change, &["warning gpu-direct"]);
    assert!(has_note(&run, "gpu-direct", "Data Direct"), "{run}");
}

#[test]
fn a_counter_that_is_stuck_names_its_rail() {
    expect("saturated-counter", "", &["warning link-flapping mlx5_7"]);
    expect(
        &format!("saturated-counter {NAMES} --odd-rails 1,2"),
        "",
        &["warning link-flapping ibp60s0 rdma10"],
    );
}

#[test]
fn nvswitch_ports_are_not_judged() {
    let change =
        "echo '2: INIT' > $IB/mlx5_4/ports/1/state; echo '1: DOWN' > $IB/mlx5_5/ports/1/state
        echo 255 > $IB/mlx5_6/ports/1/counters/link_downed";
    expect("nvswitch-ports", change, &[]);
}

#[test]
fn a_bond_is_said_to_be_held_to_one_member() {
    let run = expect("management-bond --rails 1", "", &[]);
    assert!(
        has_note(
            &run,
            "rate-ceiling",
            "200 Gb/s, and one queue pair gets at most one member's 100"
        ),
        "{run}"
    );
}

#[test]
fn an_ethernet_port_has_its_net_devices_rate() {
    let run = expect("wrong-rate", "", &[]);
    assert_eq!(snapshot(&run)["machine"]["ports"][0]["bits_per_second"], 400_000_000_000_u64);
}

#[test]
fn devices_that_a_container_was_not_given_raise_no_alarm() {
    let run = expect("rails-down", "rm dev/infiniband/uverbs[25]", &[]);
    let unusable = |run: &ScenarioRun| -> Vec<String> {
        snapshot(run)["machine"]["unusable"].as_object().unwrap().keys().cloned().collect()
    };
    assert_eq!(unusable(&run), ["mlx5_2", "mlx5_5"]);
    let run =
        expect("routed-roce", "rm sys/class/net/rail[01]; sed -i '/rail[01]/d' addresses", &[]);
    assert_eq!(unusable(&run), ["mlx5_0", "mlx5_1"]);
    expect("wrong-rate", "rm sys/class/net/rail0", &["error gid-unusable mlx5_0"]);
}

#[test]
fn an_adapter_that_cannot_be_used_still_fails_a_run_over_tcp() {
    let status = |change: &str| {
        let script =
            format!("cd $FAKE_CONNECTX; {change}; rdmalens latency --size 8 --count 10 --json");
        let run = on("healthy --nodes 1 --rails 1", &script);
        assert_eq!(run.report()["tcp_fallback"], true, "{run}");
        run.status
    };
    assert_eq!(status("rm dev/infiniband/*"), 1);
    let no_driver = "rm -r $(realpath sys/class/infiniband/*) sys/class/infiniband/* sys/class/infiniband_verbs/uverbs*";
    assert_eq!(status(no_driver), 1);
    assert_eq!(status(&format!("{no_driver} sys/bus/pci/devices/*")), 0);
}

#[test]
fn the_table_shows_the_rails_first_and_in_order() {
    let rows = table("nvswitch-ports --rails 12 --other-names a0", "");
    assert_eq!(rows.len(), 16);
    for (number, row) in rows[..12].iter().enumerate() {
        assert!(
            row.starts_with(&format!("mlx5_{number} GPU rail InfiniBand 400 Gb/s 4X NDR")),
            "{row}"
        );
    }
    assert!(rows[12].starts_with("a0 NVSwitch"), "{rows:?}");
    assert!(
        table("management-bond --rails 1", "")[1].starts_with("mlx5_bond_0 other RoCE 200 Gb/s")
    );
}

/// The live reading goes through libibverbs, and the copy is read from its files alone.
#[test]
fn a_copy_of_a_nodes_files_gives_the_same_ports_and_alarms_as_the_live_node() {
    let scenarios =
        "management-bond rails-down slow-rails slow-uplink acs-on saturated-counter routed-roce";
    for scenario in scenarios.split(' ') {
        let copy = tempfile::tempdir().unwrap();
        let run = doctor(scenario, &format!("cp -a sys '{}'", copy.path().display()));
        let mut live: Snapshot = serde_json::from_value(snapshot(&run)).unwrap();
        let copied = inventory::snapshot_of_tree(copy.path()).unwrap();

        let findings = diagnose::judge_snapshot(&copied, Role::Client);
        let live_findings = diagnose::judge_snapshot(&live, Role::Client);
        assert!(findings.iter().all(|it| live_findings.contains(it)), "{scenario}: {findings:#?}");
        let is_alarm = |it: &&Finding| it.severity != Severity::Info;
        let mut alarms = live_findings.iter().filter(is_alarm);
        assert!(alarms.all(|it| findings.contains(it)), "{scenario}: {findings:#?}");

        // These values are in no file, so the copy cannot have them.
        for port in &mut live.machine.ports {
            (port.mtu_bytes, port.max_message_bytes, port.addresses) = (0, 0, Vec::new());
        }
        assert_eq!(copied.machine.ports, live.machine.ports, "{scenario}");
        assert_eq!(copied.gpus, live.gpus, "{scenario}");
    }
}
