//! Which ports `connect`, `latency`, `bandwidth` and `pingpong` take.

use crate::harness::on;
use crate::rails::{each, measured, take_down};

const LATENCY: &str = "rdmalens latency 127.0.0.2 --count 20 --json";

#[track_caller]
fn ports(scenario: &str, flags: &str) -> Vec<String> {
    let run = on(scenario, &format!("{LATENCY} {flags}"));
    assert!(run.status == 0 && run.alarms().is_empty(), "{scenario}: {run}");
    measured(&run.report()["latency"])
}

#[test]
fn a_rail_wins_over_the_bond_that_has_hosts_address() {
    for command in ["connect --count 5", "latency --count 20", "bandwidth --count 20"] {
        let scenario = "management-bond --rail-names z1,z2 --other-names a0";
        let run = on(scenario, &format!("rdmalens {command} 127.0.0.2 --json"));
        assert!(run.status == 0 && run.alarms().is_empty(), "{run}");
        let report = run.report();
        assert_eq!(each(&report["hosts"], "/device"), ["z1", "z1"]);
        assert_eq!(report["hosts"][0]["link_bits_per_second"], 400_000_000_000_u64);
        let reason = report["path"]["reason"].as_str().unwrap();
        assert!(reason.contains("one of 2 rails") && reason.contains("on a0"), "{reason}");
    }
}

#[test]
fn the_bond_never_stands_in_for_rails_that_are_all_down() {
    let down = [take_down(2, "mlx5_0"), take_down(2, "mlx5_1")].join("; ");
    let run = on("management-bond --rails 2", &format!("{down}; {LATENCY}"));
    assert_eq!(run.status, 1, "{run}");
    assert!(run.report().get("latency").is_none(), "{run}");
    assert!(run.stdout.contains("No rail of node2 is up"), "{run}");
}

#[test]
fn one_path_avoids_a_rail_that_is_down_or_slow() {
    assert_eq!(ports("dead-rail --nodes 2 --odd-rails 0", ""), ["mlx5_1 to mlx5_1"]);
    assert_eq!(
        ports("slow-rails --nodes 2 --odd-node 2 --odd-rails 0,1", ""),
        ["mlx5_2 to mlx5_2"]
    );
}

#[test]
fn routed_roce_needs_no_flags() {
    assert_eq!(ports("routed-roce --nodes 2", ""), ["mlx5_0 to mlx5_0"]);
    let all = ports("routed-roce --nodes 2 --rails 3", "--device all");
    assert_eq!(all, ["mlx5_0 to mlx5_0", "mlx5_1 to mlx5_1", "mlx5_2 to mlx5_2"]);
}

#[test]
fn all_and_exclusions_start_from_the_rails_and_a_named_port_is_always_used() {
    let bond = "management-bond --rail-names a,b,c --other-names bond";
    assert_eq!(ports(bond, "--device all"), ["a to a", "b to b", "c to c"]);
    assert_eq!(ports(bond, "--device '^a,c'"), ["b to b"]);
    assert_eq!(ports(bond, "--device c,bond"), ["c to c", "bond to bond"]);
    assert_eq!(ports(bond, "--device bond"), ["bond to bond"]);
    let nvswitch = "nvswitch-ports --nodes 2 --rail-names x,y --other-names a,b,c,d";
    assert_eq!(ports(nvswitch, ""), ["x to x"]);
    assert_eq!(ports(nvswitch, "--device all"), ["x to x", "y to y"]);
}

#[test]
fn a_list_with_a_wrong_name_or_nothing_left_is_refused() {
    for (list, why) in [("^c", "There is no c"), ("a,c", "There is no c"), ("^a,b", "every rail")] {
        let run = on("healthy --nodes 2 --rail-names a,b", &format!("{LATENCY} --device '{list}'"));
        assert!(run.status == 1 && run.stdout.contains(why), "{list}: {run}");
    }
}

#[test]
fn a_dead_rail_fails_device_all_and_the_others_are_measured() {
    let run = on("dead-rail --nodes 2 --rails 3", &format!("{LATENCY} --device all"));
    assert_eq!(run.status, 1, "{run}");
    let report = run.report();
    assert_eq!(measured(&report["latency"]), ["mlx5_0 to mlx5_0", "mlx5_2 to mlx5_2"]);
    assert_eq!(each(&report["rails"], "/state"), ["ok", "down", "ok"]);
    assert!(run.stdout.contains("--device '^mlx5_1:1'"), "{run}");
    assert_eq!(ports("dead-rail --nodes 2 --rails 3", "--device '^mlx5_1:1'").len(), 2);
}

#[test]
fn connect_covers_a_list() {
    let run = on(
        "healthy --nodes 2 --rails 3",
        "rdmalens connect 127.0.0.2 --count 5 --device all --json",
    );
    assert_eq!(run.status, 0, "{run}");
    let report = run.report();
    assert_eq!(report["connect"]["device"], "mlx5_0:1");
    assert_eq!(each(&report["other_connects"], "/device"), ["mlx5_1:1", "mlx5_2:1"]);
}

#[test]
fn auto_takes_verbs_where_rdma_cm_cannot_be_opened_and_says_so() {
    let run = on("no-rdma-cm --nodes 2", LATENCY);
    assert_eq!((run.status, &run.report()["via"]), (0, &"verbs".into()), "{run}");
    assert!(run.stdout.contains("since rdma_cm cannot be opened"), "{run}");
    assert_eq!(on("no-rdma-cm --nodes 2", &format!("{LATENCY} --via cm")).status, 1);
}

#[test]
fn the_result_says_where_each_end_ran() {
    let run = on("healthy --nodes 2 --rails 1", &format!("{LATENCY} --cpu 0 --peer-cpu 0 --wait"));
    assert_eq!(run.status, 0, "{run}");
    for host in run.report()["hosts"].as_array().unwrap() {
        assert_eq!(host["cpus"], serde_json::json!([0]));
        assert_eq!(host["numa_nodes"].as_array().unwrap().len(), 1);
        assert_eq!(host["device_numa_node"], 0);
    }
}

#[test]
fn the_rate_is_the_net_devices_and_a_lower_ceiling_is_told() {
    let ceiling = |scenario, flags| {
        let run = on(scenario, &format!("rdmalens bandwidth 127.0.0.2 --count 20 --json {flags}"));
        assert_eq!(run.status, 0, "{run}");
        let host = &run.report()["hosts"][0];
        let gigabits = |name: &str| host[name].as_u64().map(|bits| bits / 1_000_000_000);
        let is_reported = run.stdout.contains("rate-ceiling");
        (
            gigabits("link_bits_per_second").unwrap(),
            gigabits("ceiling_bits_per_second"),
            is_reported,
        )
    };
    assert_eq!(ceiling("wrong-rate", ""), (400, None, false));
    assert_eq!(ceiling("management-bond", "--device mlx5_bond_0"), (200, Some(100), true));
    assert_eq!(ceiling("slow-uplink --nodes 2", "--device mlx5_3"), (400, Some(31), true));
}

#[test]
fn pingpong_takes_a_rail() {
    let script = "rdmalens pingpong -n 5 & sleep 0.5
        until rdmalens pingpong -n 5 127.0.0.1; do sleep 0.2; done; wait $!";
    let run = on("management-bond --nodes 1 --rail-names z1,z2 --other-names a0", script);
    assert_eq!(run.status, 0, "{run}");
    // This LID shows that the rail was used. The bond is Ethernet, and has no LID.
    assert_eq!(run.stdout.matches("local address:  LID 0x0101").count(), 2, "{run}");
}

#[test]
fn verbose_says_why_each_port_won_or_lost() {
    let scenario = "management-bond --rail-names z1,z2 --other-names a0";
    let shown = on(scenario, &format!("{LATENCY} -v")).stderr;
    let has = |words: [&str; 2]| shown.lines().any(|it| words.iter().all(|word| it.contains(word)));
    assert!(has(["a0", "not a rail"]) && has(["z1", "wins"]) && has(["z2", "loses"]), "{shown}");
    assert!(has(["chose verbs from z1", "MTU"]), "{shown}");
}
