//! Our servers listen no more widely than they must, and our advice opens nothing wider.

use std::net::{Ipv4Addr, TcpStream};

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;
use crate::sshd::{Sshd, free_port};

/// Of a process's TCP listeners, as /proc writes them.
fn addresses(process: u32) -> Vec<String> {
    let files = std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let own: Vec<_> = files.filter_map(|file| std::fs::read_link(file.path()).ok()).collect();
    let tables = ["tcp", "tcp6"].map(|it| std::fs::read_to_string(format!("/proc/net/{it}")));
    let address = |row: &str| {
        let fields: Vec<_> = row.split_whitespace().collect();
        (fields[3] == "0A" && own.contains(&format!("socket:[{}]", fields[9]).into()))
            .then(|| fields[1].split(':').next().unwrap().to_owned())
    };
    tables.iter().flatten().flat_map(|table| table.lines().skip(1)).filter_map(address).collect()
}

#[track_caller]
fn assert_loopback_only(processes: impl Fn() -> Vec<u32>, listeners: usize) {
    let loopback = format!("{:08X}", u32::from_ne_bytes(Ipv4Addr::LOCALHOST.octets()));
    let mut found = Vec::new();
    eventually(|| {
        found = processes().into_iter().flat_map(addresses).collect();
        found.len() >= listeners
    });
    assert!(found.iter().all(|address| *address == loopback), "{found:?}");
}

fn steps(report: &Value) -> String {
    report["findings"][0]["next_steps"].to_string()
}

#[test]
fn servers_that_ssh_starts_listen_where_ssh_came_in() {
    let Some(sshd) = Sshd::start() else { return };
    for command in [
        "cluster --hosts 127.0.0.1,an..alias --test latency --time 50s",
        "latency node..3 --from node..2 --time 50s --wait",
    ] {
        let client = Running::start(sshd.client(command));
        assert_loopback_only(|| sshd.processes().into_iter().map(|it| it.0).collect(), 2);
        drop(client);
        eventually(|| sshd.processes().is_empty());
    }
}

#[test]
fn ranks_on_one_host_listen_on_loopback() {
    let shared = tempfile::tempdir().unwrap();
    let rank = |number: &str| {
        let mut command = rdmalens("cluster --via tcp --shared");
        command.arg(shared.path()).env("RDMALENS_JOB", shared.path());
        command.envs([("PMI_RANK", number), ("PMI_SIZE", "3"), ("MPI_LOCALNRANKS", "3")]);
        Running::start(command)
    };
    // The third never comes, so rank 0 still listens for it, beside the two servers.
    let ranks = [rank("0"), rank("1")];
    assert_loopback_only(|| ranks.iter().map(Running::id).collect(), 3);
}

#[test]
fn the_log_says_when_a_connection_gives_way() {
    let mut server = Server::start("");
    let _idle: Vec<_> =
        (0..257).map(|_| TcpStream::connect(("127.0.0.1", server.port)).unwrap()).collect();
    server.process.wait_for_complaint("dropped to make room");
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
    let steps = steps(&client.finish().failure("peer-lost"));
    let flags =
        format!("--port {} --bind 127.0.0.1 --max-clients 3 --max-memory 1GiB", server.port);
    assert!(steps.contains(&format!("same key: rdmalens serve {flags}\"")), "{steps}");
}

#[test]
fn advice_opens_no_other_address_and_keeps_the_key() {
    let port = free_port();
    let report =
        run(rdmalens(&format!("connect 127.0.0.1 --port {port} --json"))).failure("no-listener");
    assert!(steps(&report).contains(&format!("rdmalens serve --port {port} --bind 127.0.0.1")));

    let server = Server::start("");
    let mut stranger = server.client("connect");
    stranger.env("RDMALENS_KEY", "another");
    assert!(!steps(&run(stranger).failure("wrong-key")).contains("--open"));
}

#[test]
fn advice_repeats_the_users_ssh_options_but_no_password() {
    let Some(sshd) = Sshd::start() else { return };
    sshd.rc("exit 9");
    let report = run(sshd.client("connect node..2")).failure("ssh-failed");
    assert!(steps(&report).contains(&format!(": {} node..2 rdmalens --version", sshd.ssh())));

    sshd.rc("chmod -x rdmalens");
    let mut client = sshd.client("connect node..2");
    client.env("RDMALENS_SSH", format!("PASSWORD=hunter2 {}", sshd.ssh()));
    assert!(!run(client).failure("not-installed").to_string().contains("hunter2"));
}
