//! Synthetic clusters, with noise, whose faults are known.

use model::Cause;
use model::cluster::{Follows, Reading};

use super::*;

type Flaw = fn(Ends, &[Ends], &mut Reading);

struct Simulated {
    random: fastrand::Rng,
    /// The deviation of a figure's logarithm.
    noise: f64,
    /// Takes a pair, and all that run with it.
    flaw: Flaw,
    runs: usize,
}

impl Simulated {
    /// One time in fifty, a noisy machine stalls.
    fn slowdown(&mut self) -> f64 {
        let normal = (0..12).map(|_| self.random.f64()).sum::<f64>() - 6.0;
        let stall = if self.noise > 0.1 && self.random.f64() < 0.02 { 10.0 } else { 1.0 };
        (normal * self.noise).exp() * stall
    }
}

impl Bench for Simulated {
    fn run(&mut self, pairs: &[Ends]) -> Option<Vec<Reading>> {
        self.runs += 1;
        let mut read = |ends| {
            let mut reading = Reading {
                round_trip_ns: Some((3000.0 * self.slowdown()) as u64),
                bits_per_second: Some(1e11 / self.slowdown()),
                reverse_bits_per_second: Some(1e11 / self.slowdown()),
                ..Reading::default()
            };
            (self.flaw)(ends, pairs, &mut reading);
            reading
        };
        Some(pairs.iter().map(|&ends| read(ends)).collect())
    }

    fn is_up(&self, _: usize) -> bool {
        true
    }

    fn is_one_machine(&self, _: Ends) -> bool {
        false
    }
}

/// `nodes` is a power of two, so that XOR pairs them off.
fn inquiry(
    nodes: usize,
    rounds: usize,
    noise: f64,
    seed: u64,
    expected: &Expected,
    flaw: Flaw,
) -> (Inquiry, usize) {
    let (mut bench, mut sweep) =
        (Simulated { random: fastrand::Rng::with_seed(seed), noise, flaw, runs: 0 }, Vec::new());
    for round in 1..=rounds {
        let pairs: Vec<Ends> =
            (0..nodes).map(|it| [it, it ^ round]).filter(|[a, b]| a < b).collect();
        let readings = bench.run(&pairs).unwrap();
        sweep.extend(pairs.into_iter().zip(readings).map(|(ends, reading)| Swept {
            ends,
            round: round as u32,
            reading,
        }));
    }
    (inquire(nodes, &sweep, expected, &mut bench), bench.runs - rounds)
}

fn accused(nodes: usize, rounds: usize, flaw: Flaw) -> Vec<(Follows, Vec<usize>)> {
    let (found, _) = inquiry(nodes, rounds, 0.01, 1, &Expected::default(), flaw);
    let mut all: Vec<_> = found.verdicts.into_iter().map(|it| (it.follows, it.nodes)).collect();
    all.sort();
    all
}

/// Of data that leaves `node`.
fn slow_from(node: usize, factor: f64, ends: Ends, reading: &mut Reading) {
    let figures = [&mut reading.bits_per_second, &mut reading.reverse_bits_per_second];
    for (_, figure) in ends.into_iter().zip(figures).filter(|(end, _)| *end == node) {
        *figure = figure.map(|it| it / factor);
    }
}

fn slow_at(node: usize, factor: f64, ends: Ends, reading: &mut Reading) {
    ends.into_iter()
        .filter(|_| ends.contains(&node))
        .for_each(|end| slow_from(end, factor, ends, reading));
}

#[test]
fn the_fault_is_pinned_on_what_it_follows() {
    for (nodes, rounds) in [(4, 3), (32, 31), (32, 3), (32, 1)] {
        let of = |flaw| accused(nodes, rounds, flaw);
        assert_eq!(of(|_, _, _| {}), []);
        assert_eq!(of(|ends, _, it| slow_at(2, 1.25, ends, it)), [(Follows::Node, vec![2])]);
        assert_eq!(of(|ends, _, it| slow_from(1, 2.0, ends, it)), [(Follows::Sending, vec![1])]);
        let into_two: Flaw = |ends, _, it| {
            slow_from(if ends.contains(&2) { ends[0] + ends[1] - 2 } else { 99 }, 2.0, ends, it)
        };
        assert_eq!(of(into_two), [(Follows::Receiving, vec![2])]);
        let late: Flaw = |ends, _, it| {
            it.round_trip_ns = if ends[0] + ends[1] == 1 { Some(9000) } else { it.round_trip_ns }
        };
        assert_eq!(of(late), [(Follows::Pair, vec![0, 1])]);
        let broken: Flaw = |ends, _, it| {
            if ends.contains(&3) {
                *it = Reading::failed(Cause::PEER_UNREACHABLE, "no answer");
            }
        };
        assert_eq!(of(broken), [(Follows::Node, vec![3])]);
    }
    let several: Flaw =
        |ends, _, it| [4, 5, 20].into_iter().for_each(|node| slow_at(node, 2.0, ends, it));
    assert_eq!(accused(32, 31, several), [4, 5, 20].map(|node| (Follows::Node, vec![node])));
}

#[test]
fn noise_accuses_nobody_and_does_not_hide_a_bad_node() {
    let software = Expected { is_software: true, ..Expected::default() };
    for seed in 0..1000 {
        for (nodes, noise, expected) in
            [(4, 0.4, &software), (32, 0.4, &software), (32, 0.08, &Expected::default())]
        {
            let (found, retests) = inquiry(nodes, nodes - 1, noise, seed, expected, |_, _, _| {});
            assert!(
                found.verdicts.is_empty() && found.sharing.is_empty() && retests < 200,
                "seed {seed}, {nodes} nodes: {retests}"
            );
        }
    }
    let is_found = |&seed: &u64| {
        let (found, _) =
            inquiry(4, 3, 0.3, seed, &software, |ends, _, it| slow_at(2, 10.0, ends, it));
        assert!(found.verdicts.iter().all(|it| it.nodes.contains(&2)), "seed {seed}");
        found.verdicts.iter().any(|it| it.nodes == [2])
    };
    assert!((0..200).filter(is_found).count() >= 195);
}

#[test]
fn equally_slow_nodes_do_not_pass_what_is_expected() {
    let expecting =
        |bits| Expected { bits_per_second: Some((bits, String::new())), ..Expected::default() };
    let follows = |bits, flaw| -> Vec<_> {
        inquiry(8, 7, 0.01, 1, &expecting(bits), flaw)
            .0
            .verdicts
            .iter()
            .map(|it| it.follows)
            .collect()
    };
    assert_eq!(follows(2e11, |_, _, _| {}), [Follows::All]);
    assert_eq!(follows(9e10, |_, _, _| {}), []);
    // Too little to stand out from the others, and still short of the limit.
    assert_eq!(follows(9.5e10, |ends, _, it| slow_at(2, 1.1, ends, it)), [Follows::Node]);
    assert_eq!(
        follows(2e11, |ends, _, it| slow_at(2, 3.0, ends, it)),
        [Follows::All, Follows::Node]
    );
}

#[test]
fn pairs_that_share_an_uplink_are_told_from_pairs_that_share_cpus() {
    let uplink: Flaw = |ends, all, it| {
        let crosses = |ends: &Ends| ends[0] / 4 != ends[1] / 4;
        if crosses(&ends) {
            slow_at(ends[0], all.iter().filter(|it| crosses(it)).count() as f64, ends, it);
        }
    };
    let (found, _) = inquiry(8, 7, 0.01, 1, &Expected::default(), uplink);
    assert!(found.verdicts.is_empty());
    assert!(
        found.sharing[0].pairs.len() == 4
            && found.sharing[0].together < 0.3 * found.sharing[0].alone
    );

    let cpus: Flaw = |ends, all, it| slow_at(ends[0], all.len() as f64, ends, it);
    let (found, _) = inquiry(8, 7, 0.2, 1, &Expected::default(), cpus);
    assert!(found.verdicts.is_empty() && found.sharing.is_empty());
}

#[test]
fn a_node_is_tried_in_the_role_in_which_it_was_bad() {
    let refuses: Flaw = |ends, _, it| {
        if ends[1] == 5 {
            *it = Reading::failed(Cause::PEER_UNREACHABLE, "no answer");
        }
    };
    assert_eq!(accused(8, 7, refuses), [(Follows::Node, vec![5])]);
    assert_eq!(
        accused(2, 1, |ends, _, it| slow_from(1, 10.0, ends, it)),
        [(Follows::Pair, vec![0, 1])]
    );
}

#[test]
fn an_uplink_neither_hides_a_bad_node_nor_convicts_those_behind_it() {
    let collisions_and_a_slow_node: Flaw = |ends, all, it| {
        if all.len() > 1 && (ends[0] + 3 * ends[1]) % 7 == 0 && !ends.contains(&9) {
            slow_at(ends[0], 3.0, ends, it);
        }
        slow_at(9, 1.6, ends, it);
    };
    assert_eq!(accused(32, 31, collisions_and_a_slow_node), [(Follows::Node, vec![9])]);
    let slow_uplink: Flaw = |ends, _, it| {
        slow_at(ends[0], if (ends[0] < 4) == (ends[1] < 4) { 1.0 } else { 2.0 }, ends, it)
    };
    let found = accused(32, 31, slow_uplink);
    assert!(
        !found.is_empty() && found.iter().all(|(follows, _)| *follows == Follows::Pair),
        "{found:?}"
    );
}

#[test]
fn a_pair_that_missed_the_users_limit_is_retested() {
    let crowded: Flaw = |ends, all, it| {
        if all.len() > 1 {
            slow_at(ends[0], 2.0, ends, it);
            it.round_trip_ns = Some(6000);
        }
    };
    let rate = Expected {
        bits_per_second: Some((9e10, String::new())),
        is_rate_given: true,
        ..Expected::default()
    };
    for expected in [rate, Expected { round_trip_ns: Some(4000), ..Expected::default() }] {
        let (found, _) = inquiry(8, 7, 0.01, 1, &expected, crowded);
        assert_eq!((found.acquitted.len(), found.untried.len()), (28, 0));
        let (found, _) = inquiry(16, 15, 0.01, 1, &expected, crowded);
        assert_eq!((found.acquitted.len(), found.untried.len()), (64, 56));
    }
}
