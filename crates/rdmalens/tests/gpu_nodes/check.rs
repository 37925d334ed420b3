//! `check` between two nodes, and what a fall back to TCP does to a run.

use crate::harness::{ScenarioRun, on};
use crate::rails::{
    change_model, each, measured, miscable, remove_address, remove_device, take_down, withhold,
};

/// Runs `check`, and returns the run and the first paragraph of its text.
fn check(scenario: &str, before: &str, flags: &str) -> (ScenarioRun, String) {
    let script = format!(
        "{before}
        status=0; rdmalens check 127.0.0.2 --save $FAKE_CONNECTX/result {flags} >&2 || status=$?
        cat $FAKE_CONNECTX/result; exit $status"
    );
    let run = on(scenario, &script);
    let headline = run.stderr.split("\n\n").next().unwrap().replace('\n', " ");
    (run, headline)
}

/// Returns the state of each rail. The adapters are threads, so a busy machine can make a rail look
/// slow in all three of its runs.
fn states(run: &ScenarioRun) -> Vec<String> {
    each(&run.report()["rails"], "/state").iter().map(|it| it.replace("slow", "ok")).collect()
}

fn causes(run: &ScenarioRun) -> Vec<String> {
    let alarms = run.alarms();
    let causes = alarms.iter().map(|it| it["cause"].as_str().unwrap().to_owned());
    causes.filter(|it| it != "below-line-rate").collect()
}

#[test]
fn eight_sound_rails_are_all_measured_and_the_bond_is_not() {
    let (run, headline) = check("management-bond", "", "");
    assert_eq!((states(&run), causes(&run)), (vec!["ok".to_owned(); 8], vec![]), "{run}");
    let report = run.report();
    let all: Vec<String> = (0..8).map(|n| format!("mlx5_{n} to mlx5_{n}")).collect();
    assert_eq!([measured(&report["latency"]), measured(&report["bandwidth"])], [all.clone(), all]);
    assert_eq!(report["other_connects"].as_array().unwrap().len(), 7);
    assert!(headline.contains("8 rails between node1 and node2"), "{headline}");
    assert_eq!(run.status == 0, run.alarms().is_empty(), "{run}");
}

#[test]
fn other_sound_nodes_raise_no_alarm() {
    for scenario in
        ["routed-roce", "spare-unplugged", "nvswitch-ports", "no-rdma-cm", "data-direct"]
    {
        let (run, _) = check(&format!("{scenario} --nodes 2 --rails 2"), "", "");
        assert_eq!(
            (states(&run), causes(&run)),
            (vec!["ok".to_owned(); 2], vec![]),
            "{scenario}: {run}"
        );
    }
}

#[test]
fn the_headline_names_a_rail_that_is_down_at_either_end() {
    for node in [1, 2] {
        let (run, headline) =
            check(&format!("dead-rail --nodes 2 --rail-names a,b --odd-node {node}"), "", "");
        assert_eq!((run.status, causes(&run)), (1, vec!["link-down".to_owned()]), "{run}");
        assert!(headline.contains(&format!("b:1 is down on node{node}")), "{headline}");
        assert_eq!(measured(&run.report()["bandwidth"]), ["a to a"]);
    }
}

#[test]
fn the_headline_names_a_rail_that_is_up_and_carries_nothing() {
    let (run, headline) =
        check("healthy --nodes 2 --rails 2", &miscable(2, "mlx5_0"), "--timeout 2s");
    assert_eq!((run.status, states(&run)), (1, vec!["failed".into(), "ok".into()]), "{run}");
    assert!(headline.contains("mlx5_0:1 failed [peer-unreachable]"), "{headline}");
}

#[test]
fn the_headline_names_a_rail_with_a_slow_link_or_pcie() {
    for (scenario, why) in
        [("slow-rails", "runs at 200 Gb/s on node2"), ("slow-uplink", "PCIe on node2")]
    {
        let (run, headline) =
            check(&format!("{scenario} --nodes 2 --rails 2 --odd-node 2 --odd-rails 1"), "", "");
        assert!(headline.contains("mlx5_1:1") && headline.contains(why), "{headline}");
        assert_eq!(states(&run), ["ok", "degraded"], "{run}");
    }
}

#[test]
fn a_rail_that_has_lost_its_address_or_its_adapter_fails_the_run() {
    let (run, headline) = check("routed-roce --nodes 2 --rails 2", &remove_address(2, "rail1"), "");
    assert!(run.status == 1 && headline.contains("mlx5_1:1 has no IP address on node2"), "{run}");
    let (run, headline) = check("routed-roce --nodes 2 --rails 2", &remove_device(2, 0), "");
    assert!(run.status == 1 && headline.contains("mlx5_0:1 has no partner on node2"), "{run}");
    for gpus in ["", "--gpus 2"] {
        let (run, headline) =
            check(&format!("healthy --nodes 2 --rails 2 {gpus}"), &remove_device(2, 0), "");
        assert!(run.status == 1 && headline.contains("mlx5_0:1 has no partner on node2"), "{run}");
    }
}

#[test]
fn a_rail_that_is_down_at_both_ends_fails_the_run_where_a_gpu_needs_it() {
    let down = [1, 2].map(|node| take_down(node, "mlx5_1")).join("; ");
    for (gpus, status) in [(2, 1), (0, 0)] {
        let (run, _) = check(&format!("healthy --nodes 2 --rails 2 --gpus {gpus}"), &down, "");
        assert_eq!((run.status, causes(&run)), (status, vec!["link-down".to_owned()]), "{run}");
    }
}

#[test]
fn a_container_with_one_device_and_a_replaced_adapter_are_sound() {
    let (run, _) = check("healthy --nodes 2 --rails 2", &withhold(1, 1), "--max-latency 1s");
    assert_eq!(causes(&run), [""; 0], "{run}");
    assert_eq!(
        each(&run.report()["rails"], "/name"),
        ["mlx5_0:1 to mlx5_0:1", "mlx5_0:1 to mlx5_1:1"]
    );
    let (run, _) = check("healthy --nodes 2 --rails 3", &change_model(1, 1), "");
    assert_eq!((states(&run), causes(&run)), (vec!["ok".to_owned(); 3], vec![]), "{run}");
}

#[test]
fn an_end_that_cannot_see_its_adapters_is_matched_to_the_others_rails() {
    let hide = "rm $FAKE_CONNECTX/../node2/sys/class/infiniband/*/device/vendor";
    for scenario in ["nvswitch-ports", "routed-roce"] {
        let (run, _) = check(&format!("{scenario} --nodes 2 --rails 2"), hide, "");
        assert_eq!(
            measured(&run.report()["latency"]),
            ["mlx5_0 to mlx5_0", "mlx5_1 to mlx5_1"],
            "{run}"
        );
        assert_eq!(causes(&run), [""; 0], "{run}");
    }
}

#[test]
fn tcp_never_passes_for_an_adapter_that_is_down() {
    let commands = ["check", "latency --count 5", "bandwidth --count 5", "connect --count 5"];
    for command in commands {
        let run = on("only-port-down", &format!("rdmalens {command} --json"));
        assert_eq!((run.status, &run.report()["ok"]), (1, &false.into()), "{command}: {run}");
        assert_eq!(run.report()["findings"][0]["cause"], "no-rdma-device");
    }
    let run =
        on("only-port-down --nodes 2 --odd-node 2", "rdmalens latency 127.0.0.2 --count 5 --json");
    assert_eq!(run.status, 1, "{run}");
    let asked =
        on("only-port-down", "rdmalens bandwidth --via tcp --count 50 --min-bandwidth 1kb/s");
    assert_eq!(asked.status, 0, "{asked}");
}

/// Returns a command that makes these nodes look as if they never had an adapter.
fn without_adapters(nodes: &str) -> String {
    format!(
        "for node in {nodes}; do root=$FAKE_CONNECTX/../node$node
            rm -r $root/sys/class/infiniband/* $root/sys/class/infiniband_verbs/uverbs* $root/sys/bus/pci/devices/*
        done"
    )
}

#[test]
fn with_no_adapter_tcp_passes_only_where_nothing_is_judged() {
    let run = |nodes, command: &str| {
        on(
            "healthy --rails 1 --nodes 2",
            &format!("{}; rdmalens {command} --json", without_adapters(nodes)),
        )
    };
    let plain = "latency 127.0.0.2 --count 5";
    assert_eq!(run("1 2", plain).status, 0);
    let cluster = "cluster --hosts '127.0.0.[1-2]' --test latency --count 5";
    for (nodes, command) in [
        ("1", plain),
        ("2", plain),
        ("1 2", &format!("{plain} --max-latency 1s")),
        ("1 2", cluster),
    ] {
        let run = run(nodes, command);
        assert_eq!((run.status, &run.report()["via"]), (1, &"tcp".into()), "{command}: {run}");
        assert_eq!(run.report()["findings"][0]["cause"], "no-rdma-device");
    }
    assert_eq!(run("1 2", &format!("{cluster} --via tcp")).status, 0);
}
