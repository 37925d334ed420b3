use crate::harness::*;

const HOLDING: &str = "rdmalens connect node2 --count 120 --hold 100s --timeout 4s --json";

#[test]
fn a_device_or_gid_that_is_not_there() {
    two_guests(|lab| {
        let _server = serve(lab);
        for (flags, cause) in [
            ("--device mlx5_0", "no-rdma-device"),
            ("--peer-device rxe0:2", "no-rdma-device"),
            ("--gid-index 9", "gid-unusable"),
            ("--via verbs --gid-index 0 --peer-gid-index 1", "gid-unusable"),
            ("--pkey 0x8002", "unsupported"),
        ] {
            failure(lab.node(1).run(&format!("rdmalens connect node2 {flags} --json")), cause);
        }
    });
}

#[test]
fn an_unreachable_host() {
    two_guests(|lab| {
        // An unused address on the guests' own link.
        failure(
            lab.node(1).run("rdmalens connect 198.51.100.99 --timeout 2s --json"),
            "peer-unreachable",
        );
    });
}

#[test]
fn an_rdma_link_that_carries_nothing() {
    two_guests(|lab| {
        let _server = serve(lab);
        lab.node(2).run("tc qdisc add dev eth0 root netem loss 100%").success();
        for flags in ["--via cm", "--via verbs", "--type ud", "--via verbs --type ud", "--via tcp"]
        {
            let output =
                lab.node(1).run(&format!("rdmalens connect node2 --timeout 3s {flags} --json"));
            let report = failure(output, "peer-unreachable");
            assert!(
                report["connect"]["per_second"].is_null() && report["connect"]["alone"].is_null(),
                "{flags}"
            );
        }
        lab.node(2).run("tc qdisc del dev eth0 root").success();
        lab.node(1).run("ip neigh flush all").success();
        report(lab, "connect node2 --count 3");
    });
}

#[test]
fn lost_handshake_packets_are_reported_as_retries() {
    two_guests(|lab| {
        let _server = serve(lab);
        report(lab, "connect node2 --count 1");
        lab.node(1).run("tc qdisc add dev eth0 root netem loss 100%").success();
        let client =
            lab.node(1).spawn("rdmalens connect node2 --count 1 --timeout 60s --wait --json");
        let requested =
            "until rdma resource show cm_id | grep -q 'state CONNECT '; do sleep 0.1; done";
        lab.node(1).run(&format!("{requested}; tc qdisc del dev eth0 root")).success();
        let report = client.wait().success().json();
        assert!(report["connect"]["cm_retries"].as_u64() > Some(0), "{report:#}");
        assert_eq!(causes(&report), ["packet-loss"]);
    });
}

#[test]
fn a_lost_answer_to_a_disconnect_is_given_again() {
    two_guests(|lab| {
        let _server = serve(lab);
        let client = lab.node(1).spawn("rdmalens connect node2 --count 1 --hold 5s --wait --json");
        let counters = "/sys/class/infiniband/rxe0/ports/1";
        let script = format!(
            "dreps() {{ cat {counters}/cm_tx_msgs/drep; }}
        held() {{ rdma resource show cm_id | grep -q 'state CONNECT '; }}
        until held && sleep 1.5 && held; do sleep 0.1; done
        before=$(dreps); tc qdisc add dev eth0 root netem loss 100%
        until (( $(dreps) > before )); do sleep 0.1; done; tc qdisc del dev eth0 root"
        );
        lab.node(2).run(&script).success();
        assert_eq!(causes(&client.wait().success().json()), ["packet-loss"]);
    });
}

#[test]
fn a_low_limit_on_locked_memory_at_either_end() {
    two_guests(|lab| {
        let limited = |bytes| format!("prlimit --memlock={bytes} {AS_NOBODY} rdmalens");
        let server = serve(lab);
        for bytes in [0, 16384] {
            let report = failure(
                lab.node(1).run(&format!("{} connect node2 --json", limited(bytes))),
                "memlock-limit",
            );
            assert!(report["findings"][0]["summary"].as_str().unwrap().contains("node1"));
        }
        drop(server);
        let _server = serve_as(lab, &format!("{} serve", limited(16384)));
        let refused = failure(lab.node(1).run("rdmalens connect node2 --json"), "memlock-limit");
        assert!(refused["findings"][0]["summary"].as_str().unwrap().contains("node2"));
        report(lab, "connect node2 --count 10");
    });
}

#[test]
fn a_low_limit_on_files_is_never_taken_for_a_missing_device() {
    two_guests(|lab| {
        let _server = serve(lab);
        for files in [5, 7, 9, 10, 11, 14] {
            let command = format!(
                "prlimit --nofile={files} rdmalens connect node2 --count 8 --threads 4 --json"
            );
            failure(lab.node(1).run(&command), "open-file-limit");
        }
    });
}

#[test]
fn a_server_that_dies_or_stops() {
    two_guests(|lab| {
        for signal in ["KILL", "STOP"] {
            let server = serve(lab);
            let client = lab.node(1).spawn(HOLDING);
            wait_for_queue_pairs(lab, 1, 110);
            server.signal(signal);
            let report = failure(client.wait(), "peer-lost");
            assert_eq!(report["partial"], true);
        }
    });
}

#[test]
fn the_server_outlives_a_client_that_is_interrupted_or_killed() {
    two_guests(|lab| {
        let _server = serve(lab);
        for signal in ["INT", "KILL"] {
            let client = lab.node(1).spawn(HOLDING);
            wait_for_queue_pairs(lab, 2, 110);
            client.signal(signal);
            if signal == "INT" {
                let report = failure(client.wait(), "interrupted");
                assert_eq!(
                    (&report["partial"], causes(&report).len()),
                    (&true.into(), 1),
                    "{report:#}"
                );
                assert!(report["connect"]["established"].as_u64() > Some(0));
            }
            wait_until_clean(lab);
        }
        report(lab, "connect node2 --count 3");
    });
}

#[test]
fn a_connection_request_without_the_token_is_rejected() {
    two_guests(|lab| {
        let _server = serve(lab);
        let client = lab.node(1).spawn(HOLDING);
        wait_for_queue_pairs(lab, 2, 110);
        let listening =
            lab.node(2).run("rdma resource show cm_id | grep LISTEN | grep -o 'src-addr [^ ]*'");
        let port = listening.stdout.trim().rsplit(':').next().unwrap();
        let rping = lab.node(1).run(&format!("rping -c -C 1 -a 192.0.2.2 -p {port}"));
        assert!(rping.stderr.contains("REJECTED"), "{rping}");
        client.signal("INT");
        assert_eq!(causes(&client.wait().json()), ["interrupted", "stranger-refused"]);
    });
}

#[test]
fn a_device_that_the_user_may_not_open() {
    two_guests(|lab| {
        let check = format!("{AS_NOBODY} rdmalens check --via cm --json");
        let chmod = |mode| format!("chmod {mode} /dev/infiniband/uverbs*");
        let output =
            lab.node(1).run(&format!("{}; {check}; s=$?; {}; exit $s", chmod(600), chmod(666)));
        let report = failure(output, "device-access");
        assert_eq!(report["findings"][1]["cause"], "no-rdma-device");
        assert!(
            report["findings"][1]["summary"].as_str().unwrap().contains("may not read and write")
        );
    });
}
