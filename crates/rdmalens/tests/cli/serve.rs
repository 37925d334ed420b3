use std::os::unix::fs::PermissionsExt;

use crate::harness::*;
use crate::listeners::tcp_listeners;

#[test]
fn a_shared_home_folder_is_all_that_two_ends_need() {
    let home = tempfile::tempdir().unwrap();
    let at_home = |mut command: std::process::Command| {
        command.env_remove("RDMALENS_KEY").env_remove("XDG_CONFIG_HOME").env("HOME", home.path());
        command
    };
    let server = Server::from(at_home(rdmalens("serve --bind 127.0.0.1 --port 0")));
    let finished = run(at_home(server.client("check")));
    finished.report();

    let file = home.path().join(".config/rdmalens/key");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let key = std::fs::read_to_string(&file).unwrap();
    let mut pasted = server.client("connect --count 1");
    pasted.env("RDMALENS_KEY", &key);
    run(pasted).report();

    server.process.signal(rustix::process::Signal::INT);
    let log = server.process.finish();
    assert_eq!(log.status, Some(0));
    assert!(!format!("{}{finished:?}{log:?}", server.banner).contains(key.trim()));
}

#[test]
fn an_open_server_needs_no_key_and_the_client_says_so() {
    let server = Server::start("--open");
    let mut client = server.client("connect --count 1");
    client.env_remove("RDMALENS_KEY").env("HOME", "/nonexistent");
    assert_eq!(causes(&run(client).report()), ["open-server"]);
}

#[test]
fn once_serves_one_client_that_holds_the_key() {
    let server = Server::start("--once");
    let mut other_client = server.client("connect");
    other_client.env("RDMALENS_KEY", "another");
    run(other_client).failure("wrong-key");
    server.assert_serves();
    assert_eq!(server.process.finish().status, Some(0));
}

#[test]
fn a_taken_port_is_named() {
    let server = Server::start("");
    let second = run(rdmalens(&format!("serve --bind 127.0.0.1 --port {}", server.port)));
    assert_eq!(second.status, Some(1));
    assert!(second.stderr.contains("port-in-use"), "{}", second.stderr);
}

#[test]
fn each_limit_refuses_by_name() {
    for (limit, test) in [
        ("--max-connections 10", "--count 11"),
        ("--max-memory 1M", "--count 100"),
        ("--max-threads 2", "--threads 3"),
        ("--max-time 5s", "--hold 6s"),
    ] {
        let server = Server::start(limit);
        let report = run(server.client(&format!("connect {test}"))).failure("server-limit");
        let flag = limit.split(' ').next().unwrap();
        assert!(report["findings"][0]["next_steps"].to_string().contains(flag), "{report:#}");
        server.assert_serves();
    }
    let server = Server::start("--max-clients 1");
    let _holding = Running::start(server.client("connect --count 150 --hold 50s"));
    server.process.wait_for_connections(150);
    run(server.client("connect")).failure("server-limit");
}

#[test]
fn tests_that_share_or_wait_are_told_so() {
    let server = Server::start("--max-connections 160");
    let holding = Running::start(server.client("connect --count 150 --hold 3s"));
    server.process.wait_for_connections(150);
    let summary = |report: serde_json::Value| {
        assert_eq!(causes(&report), ["shared-server"]);
        findings(&report)[0]["summary"].as_str().unwrap().to_owned()
    };
    let beside = summary(run(server.client("connect --count 10")).report());
    assert!(beside.contains("with 1 other test"), "{beside}");
    assert!(summary(run(server.client("connect --count 11")).report()).contains("waited"));
    assert!(summary(holding.finish().report()).contains("with 1 other test"));
    assert_eq!(causes(&run(server.client("connect --count 1")).report()), [""; 0]);
}

#[test]
fn a_crowd_of_clients_some_killed_leaves_nothing_behind() {
    let server = Server::start("");
    server.assert_serves();
    let held = || (server.process.open_files(), server.process.status("Threads"));
    let (files, threads) = held();
    let memory_kib = server.process.status("RssAnon");

    let start = |flags: &str| Running::start(server.client(&format!("{flags} --wait")));
    let doomed: Vec<_> = (0..16).map(|_| start("connect --count 5 --hold 50s")).collect();
    let tests = ["connect --count 20", "bandwidth --count 50"];
    let clients: Vec<_> = tests.iter().cycle().take(34).map(|test| start(test)).collect();
    clients.into_iter().for_each(|client| assert_eq!(client.finish().report()["ok"], true));
    server.process.wait_for_connections(16 * 5);
    drop(doomed);

    eventually(|| held().0 <= files && held().1 <= threads);
    assert_eq!(server.process.thread_heaps(), 0);
    eventually(|| server.process.status("RssAnon") < memory_kib + 2048);
    server.assert_serves();
}

#[test]
fn a_third_node_gets_traffic_only_between_key_holders() {
    for (relay_flags, third_flags, third_key, refusal) in [
        ("", "", KEY, None),
        ("--open", "", KEY, Some("unsupported")),
        ("", "--open", KEY, Some("unsupported")),
        ("", "", "another", Some("wrong-key")),
    ] {
        let relay = Server::start(relay_flags);
        let mut third =
            rdmalens(&format!("serve --bind 127.0.0.2 --port {} {third_flags}", relay.port));
        third.env("RDMALENS_KEY", third_key);
        let third = Server::from(third);
        let finished = run(third.client("connect --count 7 --from 127.0.0.1"));
        match refusal {
            None => assert_eq!(finished.report()["connect"]["established"], 7),
            Some(cause) => _ = finished.failure(cause),
        }
        third.process.signal(rustix::process::Signal::INT);
        assert_eq!(third.process.finish().stderr.contains("7 connections"), refusal.is_none());
    }
}

#[test]
fn a_data_connection_without_the_token_is_refused() {
    use std::io::{Read, Write};

    let server = Server::start("");
    let client = Running::start(server.client("connect --count 150 --hold 4s"));
    server.process.wait_for_connections(150);
    let mut ports = tcp_listeners(server.process.id()).into_iter().map(|(_, port)| port);
    let data_port = ports.find(|&port| port != server.port);
    // Make more connections than the server has spare room for at one time.
    for _ in 0..300 {
        let mut other_client =
            std::net::TcpStream::connect(("127.0.0.1", data_port.unwrap())).unwrap();
        other_client.write_all(&[7; 16]).unwrap();
        assert_eq!(other_client.read(&mut [0; 16]).unwrap(), 0);
    }
    assert_eq!(causes(&client.finish().report()), ["stranger-refused"]);
}
