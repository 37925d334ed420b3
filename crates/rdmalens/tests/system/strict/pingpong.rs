use std::time::Duration;

use dropins::pingpong::PingpongOptions;
use measure::transfer::pingpong::PingpongSettings;
use model::{QpType, Role};

use super::drop_in::{both_ends, is_on};

fn options(
    role: Role,
    qp_type: QpType,
    bytes: usize,
    wait: bool,
    tcp_port: u16,
) -> PingpongOptions {
    let (timeout, is_client) = (Duration::from_secs(5), role == Role::Client);
    let (mtu_bytes, receives, iterations, sl, check) = (1024, 5, 300, 0, true);
    PingpongOptions {
        host: is_client.then(|| "127.0.0.1".into()),
        tcp_port,
        device: Some(if is_client { "strict0" } else { "strict1" }.into()),
        device_port: None,
        gid_index: None,
        settings: PingpongSettings {
            role,
            qp_type,
            bytes,
            mtu_bytes,
            receives,
            iterations,
            sl,
            wait,
            check,
            timeout,
        },
        client_timeout: Some(timeout),
    }
}

fn play(qp_type: QpType, bytes: usize, wait: bool) -> String {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    both_ends("Waiting for a client", move |role, console| {
        let options = options(role, qp_type, bytes, wait, port);
        dropins::pingpong::run(&options, Default::default(), console)
    })
}

/// Both ports need the same P_Key table, because pingpong, like the stock program, uses the first
/// entry.
const DEVICE: &str = "infiniband alike-pkeys";

#[test]
fn it_runs_on_infiniband() {
    if is_on(&[DEVICE, &format!("{DEVICE} needs-grh")]) {
        for qp_type in [QpType::Rc, QpType::Uc, QpType::Ud] {
            for (bytes, wait) in [(1, false), (200, true), (2048, false)] {
                let said = play(qp_type, bytes, wait);
                assert!(said.matches("300 iters").count() == 2 && !said.contains("Err("), "{said}");
            }
        }
    }
}

#[test]
fn it_reports_an_asynchronous_error() {
    if is_on(&[&format!("{DEVICE} qp-fails")]) {
        let said = play(QpType::Rc, 1, false);
        assert!(said.contains("QP_FATAL") && !said.contains("usec/iter"), "{said}");
    }
}
