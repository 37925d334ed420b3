//! Which ports `cluster` runs on, and which nodes it finds at fault.

use std::collections::BTreeSet;

use crate::harness::{ScenarioRun, on};
use crate::rails::{
    change_model, each, remove_address, remove_device, remove_switch, take_down, withhold,
};

fn cluster(scenario: &str, before: &str, flags: &str) -> ScenarioRun {
    let test = "--test latency --count 20 --wait";
    on(
        scenario,
        &format!("{before}\nrdmalens cluster --hosts '127.0.0.[1-3]' {test} --json {flags}"),
    )
}

fn rails(run: &ScenarioRun) -> Vec<String> {
    let report = run.report();
    let names: BTreeSet<&str> = each(&report["cluster"]["pairs"], "/rail").into_iter().collect();
    names.into_iter().map(|name| name.trim_end_matches(":1").to_owned()).collect()
}

/// Returns each fault that the run found, in the form `node on rail: cause`.
fn faults(run: &ScenarioRun) -> Vec<String> {
    let list = &run.report()["cluster"]["accusations"];
    let (nodes, rails, causes) =
        (each(list, "/nodes/0"), each(list, "/rail"), each(list, "/cause"));
    (0..nodes.len()).map(|n| format!("{} on {}: {}", nodes[n], rails[n], causes[n])).collect()
}

#[test]
fn sound_nodes_are_measured_on_their_rails_only_and_none_is_at_fault() {
    let scenarios = [
        "healthy",
        "management-bond",
        "routed-roce",
        "spare-unplugged",
        "spare-unplugged --odd-node 1",
        "nvswitch-ports",
        "no-rdma-cm",
    ];
    for scenario in scenarios {
        let run = cluster(
            &format!("{scenario} --nodes 3 --rail-names x,y --other-names a,b,c,d"),
            "",
            "",
        );
        assert!(run.status == 0 && run.alarms().is_empty(), "{scenario}: {run}");
        assert_eq!(rails(&run), ["x", "y"], "{scenario}");
        assert_eq!(run.report()["cluster"]["qp_type"], "rc");
        assert!(!run.report()["cluster"]["nodes"][2]["cpus"].as_array().unwrap().is_empty());
    }
}

#[test]
fn a_dead_rail_is_a_fault_of_its_node_alone_though_a_spare_port_is_up_there() {
    for node in [1, 3] {
        let run = cluster(&format!("dead-rail --odd-node {node} --odd-rails 2"), "", "");
        assert_eq!(run.status, 1, "{run}");
        assert_eq!(faults(&run), [format!("127.0.0.{node} on mlx5_2:1: link-down")]);
        assert_eq!(run.report()["cluster"]["bad_nodes"], format!("127.0.0.{node}"));
    }
}

#[test]
fn a_rail_without_its_address_or_its_adapter_is_a_fault_of_its_node() {
    let run = cluster("routed-roce", &remove_address(2, "rail1"), "");
    assert_eq!(faults(&run), ["127.0.0.2 on mlx5_1:1: gid-unusable"], "{run}");
    for scenario in ["routed-roce", "healthy --rails 4"] {
        let run = cluster(scenario, &remove_device(1, 1), "");
        assert_eq!(faults(&run), ["127.0.0.1 on mlx5_1:1: link-down"], "{run}");
    }
}

#[test]
fn a_rail_that_is_down_on_every_node_fails_the_run_and_finds_no_bad_node() {
    let down = [1, 2, 3].map(|node| take_down(node, "mlx5_1")).join("; ");
    let run = cluster("healthy --rails 3", &down, "");
    assert_eq!((run.status, faults(&run)), (1, vec![]), "{run}");
    assert!(run.stdout.contains("--device '^mlx5_1:1'"), "{run}");
    let run = cluster("healthy --rails 3", &down, "--device '^mlx5_1:1'");
    assert_eq!((run.status, rails(&run)), (0, vec!["mlx5_0".into(), "mlx5_2".into()]), "{run}");
}

#[test]
fn a_list_may_name_a_port_that_is_no_rail() {
    let run = cluster("management-bond --nodes 3 --other-names bond", "", "--device bond,mlx5_3");
    assert_eq!((run.status, rails(&run)), (0, vec!["bond".into(), "mlx5_3".into()]), "{run}");
}

#[test]
fn each_slow_link_is_named_with_its_node() {
    let run = cluster("slow-rails --nodes 3 --rails 3 --odd-node 2 --odd-rails 0,2", "", "");
    let alarms = format!("{:?}", run.alarms());
    assert!(["127.0.0.2", "mlx5_0", "mlx5_2"].iter().all(|name| alarms.contains(name)), "{run}");
}

#[test]
fn a_node_with_fewer_rails_is_at_fault_only_if_it_has_lost_one() {
    let run = cluster("healthy --rails 4", &remove_switch(2, 3), "");
    assert_eq!(faults(&run), ["127.0.0.2 on mlx5_3:1: link-down"], "{run}");
    let run = cluster("healthy --rails 3", &withhold(2, 1), "");
    assert!(run.status == 0 && run.alarms().is_empty(), "{run}");
    assert!(run.stdout.contains("fewer rails on 127.0.0.2"), "{run}");
    assert_eq!(run.report()["cluster"]["pairs"].as_array().unwrap().len(), 3 + 1 + 3);
    let run = cluster("healthy --rails 3", &change_model(2, 1), "");
    assert_eq!(
        (run.status, run.report()["cluster"]["pairs"].as_array().unwrap().len()),
        (0, 9),
        "{run}"
    );
}

#[test]
fn a_rail_that_is_down_on_most_nodes_is_never_dropped_in_silence() {
    let down = [2, 3].map(|node| take_down(node, "mlx5_1")).join("; ");
    let run = cluster("healthy --rails 2 --gpus 2", &down, "");
    assert_eq!(run.report()["cluster"]["bad_nodes"], "127.0.0.2,127.0.0.3", "{run}");
    // On a node with no GPU, a port that is down may be just a spare.
    let run = cluster("healthy --rails 2 --gpus 0", &down, "");
    assert_eq!((run.status, faults(&run)), (0, vec![]), "{run}");
    assert!(run.alarms()[0]["summary"].as_str().unwrap().starts_with("mlx5_1:1 is down"), "{run}");
}

#[test]
fn one_unusual_node_does_not_decide_the_rails() {
    let unusual = [change_model(1, 0), remove_device(1, 1)].join("; ");
    let run = cluster("slow-rails --nodes 3 --rails 2 --gpus 0 --odd-rails 1", &unusual, "");
    assert_eq!(rails(&run), ["mlx5_0", "mlx5_1"], "{run}");
}

#[test]
fn nodes_that_have_lost_adapters_do_not_set_the_standard() {
    let run =
        cluster("healthy --rails 3", &[remove_device(1, 0), remove_device(2, 2)].join("; "), "");
    assert_eq!(run.report()["cluster"]["bad_nodes"], "127.0.0.1,127.0.0.2", "{run}");
}

#[test]
fn a_node_is_held_to_the_others_where_all_its_rails_are_alike() {
    let no_addresses = [remove_address(1, "rail0"), remove_address(1, "rail1")].join("; ");
    let run = cluster("routed-roce --rails 2", &no_addresses, "");
    assert_eq!(run.report()["cluster"]["bad_nodes"], "127.0.0.1", "{run}");
    let run = cluster("slow-uplink --nodes 3 --rails 2 --odd-node 2 --odd-rails 0,1", "", "");
    assert!(run.stdout.contains("Every rail of 127.0.0.2 has a slower link"), "{run}");
}

#[test]
fn a_spare_port_hides_no_dead_rail_where_no_gpu_tells_them_apart() {
    let run = cluster("dead-rail --rails 2 --gpus 0", "", "");
    assert_eq!(faults(&run), ["127.0.0.3 on mlx5_1:1: link-down"], "{run}");
}

#[test]
fn a_port_on_a_subnet_of_its_own_is_a_rail_only_among_several_that_share_theirs() {
    let share =
        |rails| format!("sed -i '/^rail[{rails}] /s/ 31$/ 16/' $FAKE_CONNECTX/../node*/addresses");
    let run = cluster("routed-roce --rails 3 --gpus 0", &share("01"), "");
    assert_eq!(rails(&run), ["mlx5_0", "mlx5_1", "mlx5_2"], "{run}");
    let run = cluster("routed-roce --rails 2 --gpus 0", &share("0"), "-v");
    assert_eq!(run.report()["cluster"]["pairs"].as_array().unwrap().len(), 3, "{run}");
    assert!(run.stderr.contains("left out mlx5_1 port 1, because it is on a subnet"), "{run}");
}
