use std::time::Duration;

use model::machine::{LinkKind, Port, PortName};
use model::monitor::probe::{ProbeCounts, ProbeRound, RailProbe};

use super::node::*;

/// One sample a minute of a node on which everything happens: retries and marks on every port, a
/// link that flaps, probes that are lost, and virtual functions with ever new names.
fn live_for_days(node: &mut TestNode, days: u64) {
    let announced = node.run_with(days * 1440, |node| {
        let minute = node.now.as_secs() / 60;
        for port in 0..8 {
            ["local_ack_timeout_err", "np_cnp_sent", "port_xmit_data"]
                .iter()
                .for_each(|it| node.raise(port, it, 99));
        }
        node.raise(2, "interface/carrier_down_count", u64::from(minute % 2 == 0));
        if minute % 60 == 0 {
            node.snapshot.machine.ports.truncate(STORAGE + 1);
            let name = PortName { device: format!("vf{minute}"), port: 1 };
            node.snapshot.machine.ports.push(Port::new(name, LinkKind::Roce, "init"));
        }
        let counts = ProbeCounts { sent: 20, lost: minute / 45 % 2 * 5, median_ns: Some(4000) };
        let round =
            ProbeRound { rails: vec![(name(0), RailProbe::Sent(counts))], faults: Vec::new() };
        node.rounds.push((format!("peer{}", minute % 4), round));
    });
    assert!(announced.len() as u64 > days, "nothing happened");
}

#[test]
fn memory_stays_flat_over_a_simulated_month() {
    let mut node = TestNode::new();
    node.interval = Duration::from_secs(60);
    let first_days = allocation_counter::measure(|| live_for_days(&mut node, 2)).bytes_current;
    let rest = allocation_counter::measure(|| live_for_days(&mut node, 29)).bytes_current;
    println!("{first_days} bytes more after two days, and {rest} more after the month");
    assert!(first_days < 1 << 20 && rest.abs() < 4096, "{first_days} and {rest}");
}
