//! Every exchange, with a peer whose messages hold fields that this release does not know.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::Mutex;

use fault_proxy::Alteration;

use crate::harness::*;

static CHANGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Starts a server behind a proxy that adds unknown fields. Returns it with the port on which the
/// proxy listens.
fn newer_server(address: &str, port: u16) -> (Server, u16) {
    let server = Server::start("");
    let (front, back) =
        (TcpListener::bind((address, port)).unwrap(), format!("127.0.0.1:{}", server.port));
    let port = front.local_addr().unwrap().port();
    let tell = |name: &str| _ = CHANGED.lock().unwrap().insert(name.to_owned());
    std::thread::spawn(move || {
        fault_proxy::run(&front, &back, KEY, Alteration::NewerFields, &tell)
    });
    (server, port)
}

#[test]
fn unknown_fields_are_ignored_in_every_exchange() {
    let (_first, port) = newer_server("127.0.0.1", 0);
    let _second = newer_server("127.0.0.2", port);
    let hosts = format!("--hosts 127.0.0.1:{port},127.0.0.2:{port} --via tcp --wait");
    for arguments in [
        format!("check 127.0.0.1 --port {port}"),
        format!("bandwidth 127.0.0.1 --port {port} --via udp --count 9 --both --wait"),
        format!("connect 127.0.0.2 --port {port} --via tcp --count 5 --from 127.0.0.1"),
        format!("cluster {hosts} --time 20ms --rate 500M"),
        format!("cluster {hosts} --pattern all-to-all --test connect"),
    ] {
        assert_eq!(run(rdmalens(&format!("{arguments} --json"))).report()["ok"], true);
    }
    let refused = format!("connect 127.0.0.1 --port {port} --via tcp --hold 2h --json");
    run(rdmalens(&refused)).failure("server-limit");

    let changed = CHANGED.lock().unwrap();
    let every = "hello welcome examine examined run admitted listening offer sent measured prepare \
                 prepared finish stop outcome relay relayed enlist order go done";
    let missed: Vec<_> = every.split(' ').filter(|name| !changed.contains(*name)).collect();
    assert_eq!(missed, [""; 0]);
}
