use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::*;

fn step<'a>(steps: &'a Value, role: &str, name: &str) -> &'a Value {
    let found = steps.as_array().unwrap().iter().find(|s| s["role"] == role && s["name"] == name);
    &found.unwrap_or_else(|| panic!("no {name} on the {role}"))["ns"]
}

#[test]
fn check_runs_with_no_host_and_no_key() {
    let mut command = rdmalens("check");
    command.env_remove("RDMALENS_KEY").env("HOME", "/nonexistent");
    let text = run(command);
    assert_eq!(text.status, Some(0), "{text:#?}");
    assert!(text.stdout.contains("no wire was crossed"), "{}", text.stdout);
    assert!(text.stdout.lines().all(|line| line.chars().count() <= 100 && !line.contains('\x1b')));

    let report = run(rdmalens("check --json")).report();
    if !std::path::Path::new("/sys/class/infiniband").exists() {
        assert_eq!((&report["via"], causes(&report)[0]), (&"tcp".into(), "no-rdma-device"));
        assert_eq!(report["findings"][0]["severity"], "warning");
        assert!(text.stdout.starts_with("No RDMA was measured. TCP works within "));
        assert!(text.stdout.contains("\n\nWarning: This run uses TCP"));
        run(rdmalens("connect --via cm --json")).failure("no-rdma-device");
        run(rdmalens("connect --type ud --json")).failure("no-rdma-device");
    }
}

#[test]
fn every_connection_is_timed_at_both_ends() {
    let server = Server::start("");
    for flags in ["", "--wait", "--burst 1", "--threads 3 --listeners 5", "--burst 5000"] {
        let report = run(server.client(&format!("connect --count 150 {flags}"))).report();
        let connect = &report["connect"];
        assert_eq!((&connect["established"], &connect["failed"]), (&150.into(), &0.into()));
        assert_eq!((&report["partial"], causes(&report)), (&false.into(), vec![]));
        assert!(connect["per_second"].as_f64() > connect["full_per_second"].as_f64());
        for role in ["client", "server"] {
            for name in ["handshake", "first-message", "disconnect", "close-socket"] {
                assert_eq!(
                    step(&connect["steps"], role, name)["count"],
                    150,
                    "{flags} {role} {name}"
                );
                assert_eq!(step(&connect["alone"]["steps"], role, name)["count"], 50);
            }
        }
    }
}

#[test]
fn connections_are_held_for_longer_than_the_timeout() {
    let (server, start) = (Server::start(""), Instant::now());
    run(server.client("connect --count 3 --hold 2s --timeout 1s")).report();
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[test]
fn ipv6() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        // This machine has no IPv6. The lab tests still cover it.
        return;
    }
    let server = Server::from(rdmalens("serve --bind ::1 --port 0"));
    assert_eq!(server.host, "::1");
    server.assert_serves();
}

#[test]
fn a_low_soft_limit_on_files_is_raised() {
    run(limited("-Sn 64", "connect --via tcp --count 200 --json")).report();
}
