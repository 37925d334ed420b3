//! Runs that fail. Each must exit with status 1 and name its cause.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;

use crate::harness::*;

/// A test that holds its connections open. It makes more of them than the first round does, so the
/// number of sockets shows when the main round has begun.
const HOLDING: &str = "connect --count 300 --hold 50s --timeout 2s";

fn against(listener: &TcpListener) -> std::process::Command {
    rdmalens(&format!(
        "connect 127.0.0.1 --port {} --timeout 1s --json",
        listener.local_addr().unwrap().port()
    ))
}

#[test]
fn no_server() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let command = against(&listener);
    drop(listener);
    let report = run(command).failure("no-listener");
    assert!(
        report["findings"][0]["next_steps"][0].as_str().unwrap().contains("rdmalens serve --port")
    );
    assert_eq!(report.get("connect"), None);
}

#[test]
fn a_name_that_cannot_exist() {
    // An empty label is refused by the resolver itself, so no query leaves this machine.
    run(rdmalens("connect a..b --json")).failure("unknown-host");
}

#[test]
fn another_program_on_the_port() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Running::start(against(&listener));
    let (mut stream, _) = listener.accept().unwrap();
    stream.write_all(b"SSH-2.0-\x1b[2J\r\n").unwrap();
    let report = client.finish().failure("protocol-error");
    assert!(report["findings"][0]["evidence"][0].as_str().unwrap().contains(r"SSH-2.0-\x1b"));

    run(against(&listener)).failure("protocol-error");
}

#[test]
fn a_wrong_key() {
    let server = Server::start("");
    let mut client = server.client("connect");
    client.env("RDMALENS_KEY", "another key");
    let finished = run(client);
    finished.failure("wrong-key");
    assert!(!format!("{finished:?}").contains("another key"));
    server.assert_serves();
}

#[test]
fn junk_and_idle_connections_do_not_keep_a_client_out() {
    let server = Server::start("");
    let connect = || TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    let _idle: Vec<_> = (0..300).map(|_| connect()).collect();
    for junk in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"RDMALENS\0", b"RDMALENS\0\x01", &[0xff; 100_000]]
    {
        let _ = connect().write_all(junk);
    }
    server.assert_serves();
}

#[test]
fn a_server_that_dies_stops_or_is_shut_down() {
    for signal in [Signal::KILL, Signal::STOP, Signal::TERM] {
        let server = Server::start("");
        let client = Running::start(server.client(HOLDING));
        server.process.wait_for_connections(300);
        server.process.signal(signal);
        let report = client.finish().failure("peer-lost");
        assert!(report["connect"]["per_second"].is_null());
        assert_eq!((&report["partial"], causes(&report).len()), (&true.into(), 1), "{report:#}");
    }
}

#[test]
fn a_client_that_dies_or_stops_leaves_nothing_behind() {
    let server = Server::start("");
    // Allow one more, because the server may not yet have made the descriptor that wakes it.
    let idle = server.process.open_files() + 1;
    for signal in [Signal::KILL, Signal::STOP] {
        let client = Running::start(server.client(HOLDING));
        server.process.wait_for_connections(300);
        client.signal(signal);
        eventually(|| server.process.open_files() <= idle);
        server.assert_serves();
    }
}

#[test]
fn ctrl_c_gives_what_was_measured() {
    let server = Server::start("");
    let client = Running::start(server.client(HOLDING));
    server.process.wait_for_connections(300);
    // Send the signal twice, as `timeout` does.
    client.signal(Signal::INT);
    client.signal(Signal::TERM);
    let report = client.finish().failure("interrupted");
    assert_eq!(report["partial"], true);
    assert_eq!(report["connect"]["alone"]["ns"]["count"], 50);
    assert!(
        report["connect"]["steps"].as_array().unwrap().iter().any(|step| step["role"] == "server")
    );
    server.assert_serves();
}

#[test]
fn too_few_files_at_either_end() {
    for files in 5..20 {
        run(limited(&format!("-n {files}"), "connect --via tcp --json")).failure("open-file-limit");
    }
    let server = Server::from(limited("-n 64", "serve --bind 127.0.0.1 --port 0"));
    let report = run(server.client("connect")).failure("open-file-limit");
    assert!(report["findings"][0]["summary"].as_str().unwrap().starts_with("The server"));
    assert_eq!((causes(&report).len(), &report["connect"]["per_second"]), (1, &().into()));
    server.assert_serves();
}
