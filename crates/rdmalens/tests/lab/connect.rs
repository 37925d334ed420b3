use serde_json::Value;

use crate::harness::*;

fn count(report: &Value, role: &str, name: &str) -> u64 {
    let steps = report["connect"]["steps"].as_array().unwrap();
    let found = steps.iter().find(|step| step["role"] == role && step["name"] == name);
    found.map_or(0, |step| step["ns"]["count"].as_u64().unwrap())
}

#[test]
fn check_alone_uses_rdma() {
    two_guests(|lab| {
        let report = report(lab, "check");
        assert_eq!((&report["via"], &report["path"]["same_machine"]), (&"cm".into(), &true.into()));
        for section in ["latency", "bandwidth"] {
            assert_eq!([&report[section][0]["via"], &report[section][1]["via"]], ["cm", "tcp"]);
        }
        assert!(
            report["findings"].as_array().unwrap().iter().all(|it| it["severity"] == "info"),
            "{:#}",
            report["findings"]
        );
    });
}

#[test]
fn host_may_be_on_either_network_and_either_family() {
    two_guests(|lab| {
        let _server = serve(lab);
        for (host, address, reason) in [
            ("node2", "192.0.2.2", "share a subnet"),
            ("192.0.2.2", "192.0.2.2", "route to HOST"),
            ("2001:db8::2", "2001:db8::2", "route to HOST"),
        ] {
            let report = report(lab, &format!("connect {host} --count 5"));
            let server = &report["hosts"][1];
            assert_eq!((&server["name"], &server["device"]), (&"node2".into(), &"rxe0".into()));
            assert_eq!((&server["address"], &server["mtu_bytes"]), (&address.into(), &4096.into()));
            assert!(server["gid"].as_str().unwrap().ends_with(address));
            assert!(server["libraries"]["librdmacm"].is_string());
            assert!(report["path"]["reason"].as_str().unwrap().contains(reason));
        }
        assert_eq!(report(lab, "check node2")["via"], "cm");
        assert_eq!(
            report(lab, "connect node2 --count 5 --via tcp")["hosts"][1]["address"],
            "192.0.2.2"
        );
    });
}

#[test]
fn every_step_is_timed_on_every_transport() {
    two_guests(|lab| {
        let _server = serve(lab);
        for via in ["cm", "verbs"] {
            for qp_type in ["rc", "ud"] {
                for mode in ["", "--wait --threads 2 --listeners 3"] {
                    let flags = format!("--via {via} --type {qp_type} {mode}");
                    let report =
                        report(lab, &format!("connect node2 --count 21 --burst 8 {flags}"));
                    assert_eq!(report["connect"]["established"], 21, "{flags}");
                    assert_eq!(causes(&report), [""; 0], "{flags}");

                    let mut each = vec![
                        "create-qp",
                        "qp-to-init",
                        "qp-to-rtr",
                        "qp-to-rts",
                        "handshake",
                        "destroy-qp",
                    ];
                    each.extend(if qp_type == "rc" {
                        ["qp-to-error", "disconnect"]
                    } else {
                        ["create-ah", "destroy-ah"]
                    });
                    for role in ["client", "server"] {
                        for name in &each {
                            assert_eq!(count(&report, role, name), 21, "{flags}: {role} {name}");
                        }
                        for name in [
                            "open-device",
                            "alloc-pd",
                            "create-cq",
                            "register-memory",
                            "close-device",
                            "first-message",
                        ] {
                            assert!(count(&report, role, name) > 1, "{flags}: {role} {name}");
                        }
                    }
                    for name in ["create-id", "resolve-address", "resolve-route", "destroy-id"] {
                        assert_eq!(
                            count(&report, "client", name),
                            if via == "cm" { 21 } else { 0 }
                        );
                    }
                }
            }
        }
        wait_until_clean(lab);
    });
}

#[test]
fn overrides_reach_the_queue_pairs() {
    two_guests(|lab| {
        let _server = serve(lab);
        for via in ["cm", "verbs"] {
            let flags = "--device rxe0:1 --gid-index 0 --mtu 512 --tclass 104 --pkey 0xffff";
            let report = report(lab, &format!("connect node2 --count 3 --via {via} {flags}"));
            for host in report["hosts"].as_array().unwrap() {
                assert_eq!(
                    [&host["gid_index"], &host["mtu_bytes"], &host["tclass"]],
                    [0, 512, 104],
                    "{via}"
                );
            }
        }
    });
}

#[test]
fn a_second_device_is_listed_as_unused_and_can_be_asked_for() {
    two_guests(|lab| {
        let add = "rdma link add rxe1 type rxe netdev eth1 && chmod a+rw /dev/infiniband/*";
        for node in lab.nodes() {
            node.run(add).success();
        }
        let server = serve(lab);
        let reports = ["node2", "192.0.2.2", "node2 --peer-device rxe0"]
            .map(|host| lab.node(1).run(&format!("rdmalens connect {host} --count 3 --json")));
        drop(server);
        for node in lab.nodes() {
            node.run("rdma link delete rxe1").success();
        }

        for (output, (used, unused)) in
            reports.into_iter().zip([("rxe1", "rxe0"), ("rxe0", "rxe1"), ("rxe0", "rxe1")])
        {
            let report = output.success().json();
            assert_eq!([&report["hosts"][0]["device"], &report["hosts"][1]["device"]], [used; 2]);
            assert_eq!(report["path"]["unused_ports"][1]["device"], unused);
        }
    });
}

#[test]
fn a_connection_costs_no_file_descriptor() {
    two_guests(|lab| {
        let _server = serve_as(lab, "prlimit --nofile=40 rdmalens serve");
        let client =
            lab.node(1).run("prlimit --nofile=40 rdmalens connect node2 --count 300 --wait --json");
        assert_eq!(client.success().json()["connect"]["established"], 300);
    });
}

#[test]
fn unequal_mtus_use_the_smaller_and_warn() {
    two_guests(|lab| {
        lab.node(2).run("ip link set eth0 mtu 1500").success();
        let _server = serve(lab);
        let report = report(lab, "connect node2 --count 3");
        assert_eq!(
            (causes(&report), &report["hosts"][0]["mtu_bytes"]),
            (vec!["mtu-mismatch"], &1024.into())
        );
    });
}
