//! Rails on the real kernel stack: through rdma_cm, routed, and with a link that is down.

use crate::harness::{failure, report, serve, two_guests};

#[test]
fn a_rail_on_a_subnet_of_its_own_needs_no_flags() {
    two_guests(|lab| {
        for node in lab.nodes() {
            let routed = "ip address flush dev eth0 scope global
            ip address add 10.1.$NODE.1/31 dev eth0
            ip route add 10.1.0.0/16 dev eth0
            until grep -qs ffff:0a01 /sys/class/infiniband/rxe0/ports/1/gids/[0-3]; do sleep 0.1; done";
            node.run(routed).success();
        }
        let _server = serve(lab);
        for flags in ["", "--device all"] {
            let report = report(lab, &format!("latency node2 --count 3 {flags}"));
            assert_eq!([&report["via"], &report["hosts"][1]["address"]], ["cm", "10.1.2.1"]);
        }
    });
}

#[test]
fn check_covers_both_rails_and_names_the_one_that_goes_down() {
    two_guests(|lab| {
        for node in lab.nodes() {
            node.run("rdma link add rxe1 type rxe netdev eth1").success();
        }
        let _server = serve(lab);
        let states =
            |report: &serde_json::Value| [0, 1].map(|n| report["rails"][n]["state"].clone());
        assert_eq!(states(&report(lab, "check node2")), ["ok", "ok"]);
        lab.node(2).run("ip link set eth0 down").success();
        let report = failure(lab.node(1).run("rdmalens check node2 --json"), "link-down");
        assert_eq!(states(&report), ["down", "ok"]);
        assert_eq!(report["bandwidth"][0]["device"], "rxe1:1");
    });
}
