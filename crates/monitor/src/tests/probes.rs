use model::monitor::probe::{ProbeCounts, ProbeRound, RailProbe};
use model::{Fault, Observation, Role};

use super::node::*;

/// Takes `rounds` with each peer in turn. `lost` gives the probes of 20 that a peer loses on rail 0
/// in a round. Rail 1 loses none.
fn probe(
    node: &mut TestNode,
    peers: usize,
    rounds: u64,
    lost: impl Fn(usize, u64) -> u64,
) -> Vec<String> {
    let mut found = Vec::new();
    for round in 0..rounds {
        for peer in 0..peers {
            let counts = |lost| {
                RailProbe::Sent(ProbeCounts {
                    sent: 20,
                    lost,
                    median_ns: (lost < 20).then_some(4000),
                })
            };
            let rails = vec![(name(0), counts(lost(peer, round))), (name(1), counts(0))];
            node.rounds.push((format!("peer{peer}"), ProbeRound { rails, faults: Vec::new() }));
            found.extend(node.run(3));
        }
    }
    found
}

#[test]
fn loss_toward_one_peer_is_laid_to_it_and_condemns_nobody_here() {
    let mut node = TestNode::new();
    let found = probe(&mut node, 3, 5, |peer, _| if peer == 1 { 4 } else { 0 });
    assert_eq!(
        found,
        [
            "started [packet-loss] peer1 loses packets on the rail of hca0 port 1, and this node does not"
        ]
    );
}

#[test]
fn with_one_peer_neither_end_is_blamed() {
    let found = probe(&mut TestNode::new(), 1, 5, |_, _| 20);
    assert_eq!(found, ["started [packet-loss] Packets are lost between hca0 port 1 and peer0"]);
}

#[test]
fn loss_toward_every_peer_is_never_laid_to_the_one_that_showed_it_first() {
    let mut node = TestNode::new();
    let found = probe(&mut node, 3, 10, |_, round| if round < 5 { 0 } else { 4 });
    assert!(found.iter().all(|it| !it.contains("this node does not")), "{found:?}");
    assert_eq!(
        found.last().unwrap(),
        "started [packet-loss] hca0 port 1 loses packets toward every peer"
    );
    assert!(node.is_healthy());
}

#[test]
fn peers_that_all_fall_silent_do_not_condemn_this_node() {
    let mut node = TestNode::new();
    assert!(!probe(&mut node, 4, 6, |_, round| if round < 2 { 0 } else { 20 }).is_empty());
    assert!(node.is_healthy());
}

#[test]
fn a_stray_loss_or_one_bad_round_is_no_finding() {
    assert_eq!(probe(&mut TestNode::new(), 2, 40, |_, round| u64::from(round % 5 == 0)), [""; 0]);
    assert_eq!(
        probe(&mut TestNode::new(), 2, 20, |_, round| if round == 3 { 20 } else { 0 }),
        [""; 0]
    );
}

#[test]
fn probes_that_our_own_flap_lost_are_not_held_against_a_peer() {
    let mut node = TestNode::new();
    node.raise(0, "link_downed", 1);
    let found = probe(&mut node, 2, 4, |peer, _| if peer == 0 { 10 } else { 0 });
    assert_eq!(found, ["started [link-down] hca0 port 1 went down and came up again"]);
}

#[test]
fn a_peer_without_a_server_is_a_warning_from_the_second_round_that_stands_between_rounds() {
    let mut node = TestNode::new();
    let mut fail = || {
        let fault = Fault::Dial { address: "192.0.2.9:18520".into(), errno: 111 };
        let faults = vec![Observation { role: Role::Client, fault, count: 1 }];
        node.rounds.push(("peer0".into(), ProbeRound { rails: Vec::new(), faults }));
        node.run(2 * HOLD)
    };
    assert_eq!(
        [fail(), fail(), fail()],
        [vec![], vec!["started [no-listener] peer0 cannot be probed"], vec![]]
    );
}
