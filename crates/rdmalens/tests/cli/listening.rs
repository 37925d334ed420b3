//! Our servers must listen only on the addresses that they need, and our advice must not open more.

use std::net::TcpStream;

use rustix::process::Signal;

use crate::harness::*;
use crate::listeners::assert_loopback_only;

#[test]
fn ranks_on_one_host_listen_on_loopback() {
    let shared = tempfile::tempdir().unwrap();
    let rank = |number: &str| {
        let mut command = rdmalens("cluster --via tcp --shared");
        command.arg(shared.path()).env("RDMALENS_JOB", shared.path());
        command.envs([("PMI_RANK", number), ("PMI_SIZE", "3"), ("MPI_LOCALNRANKS", "3")]);
        Running::start(command)
    };
    // The third rank never starts. So there are three listeners: two servers, and rank 0 waiting
    // for that rank.
    let ranks = [rank("0"), rank("1")];
    assert_loopback_only(|| ranks.iter().map(Running::id).collect(), 3);
}

#[test]
fn the_log_says_when_a_connection_gives_way() {
    let mut server = Server::start("");
    let _idle: Vec<_> =
        (0..257).map(|_| TcpStream::connect(("127.0.0.1", server.port)).unwrap()).collect();
    server.process.wait_for_stderr("dropped to make room");
    server.assert_serves();
    server.process.signal(Signal::INT);
    let log = server.process.finish().stderr;
    assert!(log.contains("the server is shutting down") && !log.contains("signal"), "{log}");
}

#[test]
fn a_server_is_started_again_as_it_was() {
    let server = Server::start("--max-clients 3 --max-memory 1G");
    let client = Running::start(server.client("connect --count 150 --hold 50s"));
    server.process.wait_for_connections(150);
    server.process.signal(Signal::INT);
    let steps = first_steps(&client.finish().failure("peer-lost"));
    let flags =
        format!("--port {} --bind 127.0.0.1 --max-clients 3 --max-memory 1GiB", server.port);
    assert!(steps.contains(&format!("same key: rdmalens serve {flags}\"")), "{steps}");
}

#[test]
fn advice_opens_no_other_address_and_keeps_the_key() {
    let port = free_port();
    let report =
        run(rdmalens(&format!("connect 127.0.0.1 --port {port} --json"))).failure("no-listener");
    assert!(
        first_steps(&report).contains(&format!("rdmalens serve --port {port} --bind 127.0.0.1"))
    );

    let server = Server::start("");
    let mut other_client = server.client("connect");
    other_client.env("RDMALENS_KEY", "another");
    assert!(!first_steps(&run(other_client).failure("wrong-key")).contains("--open"));
}
