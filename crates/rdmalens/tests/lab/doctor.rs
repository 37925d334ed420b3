//! Tests of `doctor`. Each breaks the machine's set-up in one way.

use lab::Lab;
use serde_json::Value;

use crate::harness::*;

fn doctor(lab: &Lab, command: &str) -> lab::GuestOutput {
    lab.node(1).run(&format!("{command} --json"))
}

/// Hides `what` from one command, in a mount namespace as a container would.
fn without(what: &str) -> String {
    format!("unshare -m sh -c '{what} && exec rdmalens doctor --json' #")
}

fn problems(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.filter(|it| it["severity"] != "info").map(|it| it["cause"].as_str().unwrap()).collect()
}

#[test]
fn a_sound_pair_has_no_problem_and_both_messages_arrive() {
    two_guests(|lab| {
        let _server = serve(lab);
        let report = report(lab, "doctor node2");
        assert_eq!(problems(&report), [""; 0]);
        assert_eq!(
            report["doctor"]["trials"],
            serde_json::json!([{ "bytes": 8, "ok": true }, { "bytes": 16384, "ok": true }])
        );
        for machine in report["doctor"]["machines"].as_array().unwrap() {
            assert_eq!(machine["ports"][0]["management_queue"], "RTS");
            assert_eq!(machine["devices"][0]["access"], "usable");
        }
        assert!(report.get("latency").is_none());
    });
}

#[test]
fn missing_files_providers_and_rights() {
    two_guests(|lab| {
        failure(doctor(lab, &without("mount -t tmpfs none /dev/infiniband")), "device-access");
        let no_provider =
            "for it in /etc/libibverbs.d /usr/lib/*/libibverbs; do mount -t tmpfs none $it; done";
        let report = failure(doctor(lab, &without(no_provider)), "software-missing");
        assert_eq!(report["findings"][0]["summary"], "libibverbs has no provider for rxe0");
        let no_library = "mount --bind /dev/null $(realpath /usr/lib/*/libibverbs.so.1)";
        let report = failure(doctor(lab, &without(no_library)), "software-missing");
        assert_eq!(report["findings"][0]["summary"], "libibverbs.so.1 cannot be loaded");
        let forbidden = format!(
            "trap 'chmod 666 /dev/infiniband/uverbs*' EXIT; chmod 600 /dev/infiniband/uverbs*; {AS_NOBODY} rdmalens doctor"
        );
        failure(doctor(lab, &forbidden), "device-access");
    });
}

#[test]
fn low_limits_are_this_shells_and_only_warnings() {
    two_guests(|lab| {
        let report = doctor(lab, &format!("ulimit -S -l 64 -n 100; {AS_NOBODY} rdmalens doctor"))
            .success()
            .json();
        assert_eq!(problems(&report), ["memlock-limit", "open-file-limit"]);
        assert!(
            report["findings"][0]["summary"]
                .as_str()
                .unwrap()
                .starts_with("This shell may lock only 64 KiB")
        );
        assert!(causes(&report).contains(&"profiling-limited"));
    });
}

#[test]
fn a_link_that_is_down_and_the_dead_queue_pair_that_it_leaves() {
    two_guests(|lab| {
        lab.node(1).run("ip link set eth0 down").success();
        failure(doctor(lab, "rdmalens doctor"), "link-down");
        lab.node(1)
            .run("ip link set eth0 up; until rdma link | grep -q ACTIVE; do sleep 0.2; done")
            .success();
        failure(doctor(lab, "rdmalens doctor"), "management-queue-dead");
        let _server = serve(lab);
        failure(doctor(lab, "rdmalens check node2 --timeout 2s"), "management-queue-dead");
    });
}

#[test]
fn a_port_with_no_address_and_one_whose_route_leads_elsewhere() {
    two_guests(|lab| {
        let elsewhere = "trap 'ip route del 192.0.2.0/25' EXIT; ip route add 192.0.2.0/25 dev eth1; rdmalens doctor";
        assert!(causes(&doctor(lab, elsewhere).success().json()).contains(&"wrong-route"));
        lab.node(1).run("ip address flush dev eth0 scope global").success();
        assert_eq!(problems(&report(lab, "doctor")), ["gid-unusable"]);
    });
}

#[test]
fn a_path_that_drops_large_packets() {
    two_guests(|lab| {
        let _server = serve(lab);
        // Drop long packets as a switch with a small MTU would, so that neither port knows of it.
        let drop_long = "tc qdisc add dev eth0 root handle 1: prio; tc qdisc add dev eth0 parent 1:3 netem loss 100%; \
                     tc filter add dev eth0 parent 1: protocol ip u32 match u16 0x1000 0x1000 at 2 flowid 1:3";
        lab.node(1).run(drop_long).success();
        let report = failure(doctor(lab, "rdmalens doctor node2 --timeout 5s"), "mtu-mismatch");
        assert_eq!(
            [&report["doctor"]["trials"][0]["ok"], &report["doctor"]["trials"][1]["ok"]],
            [true, false]
        );
        doctor(lab, "rdmalens doctor node2 --mtu 1024").success();
    });
}
