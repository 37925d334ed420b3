//! Soft-RoCE on four guests.

use std::time::Duration;

use lab::{Lab, LabOptions};

use crate::*;

fn cluster(lab: &Lab, flags: &str) -> Value {
    let command =
        format!("rdmalens cluster --hosts 'node[1-4]' --wait --timeout 20s --json {flags}");
    let output = lab.node(1).run_within(&command, Duration::from_secs(400));
    let report = output.json();
    assert_eq!(output.status == 0, report["ok"] == true, "{output}");
    report
}

/// This test checks several things after one boot, because four guests are slow to start.
#[test]
fn a_lossy_node_and_a_delayed_pair_are_named_on_soft_roce() {
    let Some(_machine) = alone() else { return };
    lab::on_own_guests(
        LabOptions { hosts: 4, path: vec![BINARY.into()], ..LabOptions::default() },
        |lab| {
            let servers: Vec<_> =
                lab.nodes().iter().map(|node| node.spawn("rdmalens serve")).collect();
            servers.iter().for_each(|server| _ = server.wait_for("rdmalens check"));

            let wired = cluster(
                lab,
                "--pattern all-to-all --test connect,bandwidth --size 4KiB --time 200ms --verify",
            );
            assert_healthy(&wired, 4);
            assert!(
                wired["via"] == "cm" && wired["cluster"]["wire_up_ns"].as_u64() > Some(0),
                "{wired:#}"
            );

            lab.node(3).run("tc qdisc add dev eth0 root netem loss 5%").success();
            let lossy = cluster(lab, "--test bandwidth --size 16KiB --depth 8");
            assert_eq!(lossy["cluster"]["bad_nodes"], "node3", "{:#}", lossy["findings"]);
            assert_eq!(faults(&lossy).len(), 1);
            assert!(
                lossy["findings"][0]["evidence"].to_string().contains("counters of node3"),
                "{:#}",
                lossy["findings"]
            );
            lab.node(3).run("tc qdisc del dev eth0 root").success();

            let delay = "tc qdisc add dev eth0 root handle 1: prio bands 4 && tc qdisc add dev eth0 parent 1:4 netem delay 40ms \
                 && tc filter add dev eth0 parent 1: protocol ip u32 match ip dst 192.0.2.4 flowid 1:4";
            lab.node(2).run(delay).success();
            let delayed = cluster(lab, "--test latency --time 300ms");
            assert_eq!(
                faults(&delayed),
                ["pair node2+node4 slow-pair"],
                "{:#}",
                delayed["findings"]
            );
            assert_eq!(delayed["cluster"]["bad_nodes"], "");
            lab.node(2).run("tc qdisc del dev eth0 root").success();

            // Add a second rail on the management link, on every node but node4.
            lab.nodes()[..3]
                .iter()
                .for_each(|node| _ = node.run("rdma link add rxe1 type rxe netdev eth1").success());
            let rails = cluster(lab, "--test latency --time 100ms");
            assert_eq!(faults(&rails), ["node node4 link-down"], "{:#}", rails["findings"]);
            let on = |rail: &str| {
                rails["cluster"]["pairs"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|it| it["rail"] == rail && it["ok"] == true)
                    .count()
            };
            assert_eq!([on("rxe0:1"), on("rxe1:1")], [6, 3]);
        },
    );
}
