//! Simulated clusters with noise and with known faults.

use std::sync::Arc;

use model::Cause;
use model::cluster::{Follows, Reading};

use super::*;

/// Changes a pair's reading. It is also given all pairs that run at the same time.
pub(super) type Defect = fn(NodePair, &[NodePair], &mut Reading);

pub(super) struct Simulated {
    random: fastrand::Rng,
    /// The standard deviation of a figure's logarithm.
    noise: f64,
    defect: Defect,
    runs: usize,
}

impl Simulated {
    pub fn new(noise: f64, seed: u64, defect: Defect) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), noise, defect, runs: 0 }
    }

    /// In each round, a node's partner is the node XOR the round's number.
    pub fn pattern(
        &mut self,
        nodes: usize,
        rounds: impl IntoIterator<Item = usize>,
    ) -> Vec<PairTest> {
        let mut tests = Vec::new();
        for round in rounds {
            let pairs: Vec<NodePair> =
                (0..nodes).map(|it| [it, it ^ round]).filter(|[a, b]| a < b).collect();
            let readings = self.run(&pairs).unwrap();
            let test = |(pair, reading)| PairTest { pair, round: round as u32, reading };
            tests.extend(pairs.into_iter().zip(readings).map(test));
        }
        tests
    }

    /// One time in fifty, a noisy machine stalls.
    fn slowdown(&mut self) -> f64 {
        let normal = (0..12).map(|_| self.random.f64()).sum::<f64>() - 6.0;
        let stall = if self.noise > 0.1 && self.random.f64() < 0.02 { 10.0 } else { 1.0 };
        (normal * self.noise).exp() * stall
    }
}

impl PairRunner for Simulated {
    fn run(&mut self, pairs: &[NodePair]) -> Option<Vec<Reading>> {
        self.runs += 1;
        let mut read = |pair| {
            let mut reading = Reading {
                round_trip_ns: Some((3000.0 * self.slowdown()) as u64),
                bits_per_second: Some(1e11 / self.slowdown()),
                reverse_bits_per_second: Some(1e11 / self.slowdown()),
                ..Reading::default()
            };
            (self.defect)(pair, pairs, &mut reading);
            reading
        };
        Some(pairs.iter().map(|&pair| read(pair)).collect())
    }

    fn is_interrupted(&self) -> bool {
        false
    }

    fn is_up(&self, _: usize) -> bool {
        true
    }

    fn is_one_machine(&self, _: NodePair) -> bool {
        false
    }
}

/// Runs the pattern and the retests, and also returns how many retests ran. `nodes` must be a power
/// of two, so that XOR pairs them.
fn isolate(
    nodes: usize,
    rounds: usize,
    noise: f64,
    seed: u64,
    limits: &RailLimits,
    defect: Defect,
) -> (FaultIsolation, usize) {
    let mut runner = Simulated::new(noise, seed, defect);
    let (tests, names) = (runner.pattern(nodes, 1..=rounds), vec![Arc::from("node"); nodes]);
    let found = isolate_faults(&names, nodes, &tests, limits, &SwitchMap::default(), &mut runner);
    (found, runner.runs - rounds)
}

fn faults_in(nodes: usize, rounds: usize, defect: Defect) -> Vec<(Follows, Vec<usize>)> {
    let (found, _) = isolate(nodes, rounds, 0.01, 1, &RailLimits::default(), defect);
    let mut all: Vec<_> = found.faults.into_iter().map(|it| (it.follows, it.nodes)).collect();
    all.sort();
    all
}

fn expecting(bits: f64) -> RailLimits {
    RailLimits { bits_per_second: Some((bits, String::new())), ..RailLimits::default() }
}

/// Slows the data that leaves `node`.
pub(super) fn slow_from(node: usize, factor: f64, pair: NodePair, reading: &mut Reading) {
    let figures = [&mut reading.bits_per_second, &mut reading.reverse_bits_per_second];
    for (_, figure) in pair.into_iter().zip(figures).filter(|(end, _)| *end == node) {
        *figure = figure.map(|it| it / factor);
    }
}

pub(super) fn slow_at(node: usize, factor: f64, pair: NodePair, reading: &mut Reading) {
    pair.into_iter()
        .filter(|_| pair.contains(&node))
        .for_each(|end| slow_from(end, factor, pair, reading));
}

pub(super) fn fail_if(fails: bool, reading: &mut Reading) {
    if fails {
        *reading = Reading::failed(Cause::PEER_UNREACHABLE, "no answer");
    }
}

#[test]
fn the_fault_is_traced_to_what_it_follows() {
    for (nodes, rounds) in [(4, 3), (32, 31), (32, 3), (32, 1)] {
        let of = |defect| faults_in(nodes, rounds, defect);
        assert_eq!(of(|_, _, _| {}), []);
        assert_eq!(of(|pair, _, it| slow_at(2, 1.25, pair, it)), [(Follows::Node, vec![2])]);
        assert_eq!(of(|pair, _, it| slow_from(1, 2.0, pair, it)), [(Follows::Sending, vec![1])]);
        let into_two: Defect = |pair, _, it| {
            slow_from(if pair.contains(&2) { pair[0] + pair[1] - 2 } else { 99 }, 2.0, pair, it)
        };
        assert_eq!(of(into_two), [(Follows::Receiving, vec![2])]);
        let late: Defect = |pair, _, it| {
            it.round_trip_ns = if pair[0] + pair[1] == 1 { Some(9000) } else { it.round_trip_ns }
        };
        assert_eq!(of(late), [(Follows::Pair, vec![0, 1])]);
        assert_eq!(of(|pair, _, it| fail_if(pair.contains(&3), it)), [(Follows::Node, vec![3])]);
    }
    let several: Defect =
        |pair, _, it| [4, 5, 20].into_iter().for_each(|node| slow_at(node, 2.0, pair, it));
    assert_eq!(faults_in(32, 31, several), [4, 5, 20].map(|node| (Follows::Node, vec![node])));
}

#[test]
fn noise_gives_no_false_alarm_and_does_not_hide_a_bad_node() {
    let software = RailLimits { is_software: true, ..RailLimits::default() };
    for seed in 0..1000 {
        for (nodes, noise, limits) in
            [(4, 0.4, &software), (32, 0.4, &software), (32, 0.08, &RailLimits::default())]
        {
            let (found, retests) = isolate(nodes, nodes - 1, noise, seed, limits, |_, _, _| {});
            let is_quiet = found.faults.is_empty() && found.shared_link.is_none();
            assert!(is_quiet && retests < 200, "seed {seed}, {nodes} nodes: {retests}");
        }
    }
    let is_found = |&seed: &u64| {
        let (found, _) =
            isolate(4, 3, 0.3, seed, &software, |pair, _, it| slow_at(2, 10.0, pair, it));
        assert!(found.faults.iter().all(|it| it.nodes.contains(&2)), "seed {seed}");
        found.faults.iter().any(|it| it.nodes == [2])
    };
    assert!((0..200).filter(is_found).count() >= 195);
}

#[test]
fn equally_slow_nodes_do_not_pass_what_is_expected() {
    let follows = |bits, defect| -> Vec<_> {
        let (found, _) = isolate(8, 7, 0.01, 1, &expecting(bits), defect);
        found.faults.iter().map(|it| it.follows).collect()
    };
    assert_eq!(follows(2e11, |_, _, _| {}), [Follows::All]);
    assert_eq!(follows(9e10, |_, _, _| {}), []);
    // Too little to stand out from the others, and still short of the limit.
    assert_eq!(follows(9.5e10, |pair, _, it| slow_at(2, 1.1, pair, it)), [Follows::Node]);
    assert_eq!(
        follows(2e11, |pair, _, it| slow_at(2, 3.0, pair, it)),
        [Follows::All, Follows::Node]
    );
}

#[test]
fn pairs_that_share_an_uplink_are_told_from_pairs_that_share_cpus() {
    let uplink: Defect = |pair, all, it| {
        let crosses = |pair: &NodePair| pair[0] / 4 != pair[1] / 4;
        if crosses(&pair) {
            slow_at(pair[0], all.iter().filter(|it| crosses(it)).count() as f64, pair, it);
        }
    };
    let (found, _) = isolate(8, 7, 0.01, 1, &RailLimits::default(), uplink);
    assert!(found.faults.is_empty());
    let shared = found.shared_link.unwrap();
    assert!(shared.pairs.len() == 4 && shared.together < 0.3 * shared.alone);

    let cpus: Defect = |pair, all, it| slow_at(pair[0], all.len() as f64, pair, it);
    let (found, _) = isolate(8, 7, 0.2, 1, &RailLimits::default(), cpus);
    assert!(found.faults.is_empty() && found.shared_link.is_none());
}

#[test]
fn a_node_is_retested_in_the_role_in_which_it_was_bad() {
    let refuses: Defect = |pair, _, it| fail_if(pair[1] == 5, it);
    assert_eq!(faults_in(8, 7, refuses), [(Follows::Node, vec![5])]);
    assert_eq!(
        faults_in(2, 1, |pair, _, it| slow_from(1, 10.0, pair, it)),
        [(Follows::Pair, vec![0, 1])]
    );
}

#[test]
fn an_uplink_neither_hides_a_bad_node_nor_makes_the_nodes_behind_it_look_bad() {
    let collisions_and_a_slow_node: Defect = |pair, all, it| {
        if all.len() > 1 && (pair[0] + 3 * pair[1]) % 7 == 0 && !pair.contains(&9) {
            slow_at(pair[0], 3.0, pair, it);
        }
        slow_at(9, 1.6, pair, it);
    };
    assert_eq!(faults_in(32, 31, collisions_and_a_slow_node), [(Follows::Node, vec![9])]);
    let slow_uplink: Defect = |pair, _, it| {
        slow_at(pair[0], if (pair[0] < 4) == (pair[1] < 4) { 1.0 } else { 2.0 }, pair, it)
    };
    let found = faults_in(32, 31, slow_uplink);
    let are_pairs = found.iter().all(|(follows, _)| *follows == Follows::Pair);
    assert!(!found.is_empty() && are_pairs, "{found:?}");
}

#[test]
fn a_pair_that_missed_the_users_limit_is_retested() {
    let crowded: Defect = |pair, all, it| {
        if all.len() > 1 {
            slow_at(pair[0], 2.0, pair, it);
            it.round_trip_ns = Some(6000);
        }
    };
    let rate = RailLimits { is_rate_given: true, ..expecting(9e10) };
    for limits in [rate, RailLimits { round_trip_ns: Some(4000), ..RailLimits::default() }] {
        let (found, _) = isolate(8, 7, 0.01, 1, &limits, crowded);
        assert_eq!((found.cleared.len(), found.not_retested.len()), (28, 0));
        let (found, _) = isolate(16, 15, 0.01, 1, &limits, crowded);
        assert_eq!((found.cleared.len(), found.not_retested.len()), (64, 56));
    }
}
