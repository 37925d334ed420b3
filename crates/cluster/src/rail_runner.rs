//! Runs the pairs of one rail: first the rounds of the pattern, then the retests.

use std::time::Instant;

use diagnose::cluster::{ClusterRail, NodePair, PairRunner, PairTest};
use itertools::Itertools;
use model::cluster::Reading;
use model::units;

use crate::pool::NodePool;
use crate::progress::RoundProgress;

/// A node whose pairs fail this many times in a row is left out of the remaining rounds, because
/// each failure may hold up its round for a whole timeout.
const MOST_FAILURES_IN_A_ROW: u32 = 3;

pub(crate) struct RailRunner<'a, 'b> {
    pub pool: &'a mut NodePool<'b>,
    pub progress: &'a mut RoundProgress<'b>,
    pub rail: &'a ClusterRail,
    /// For each node, a number that it shares only with the nodes on the same machine.
    pub machine_ids: &'a [usize],
    pub retests: Vec<PairTest>,
}

impl RailRunner<'_, '_> {
    /// Returns the tests that ran, and the pairs that were skipped because a node kept failing.
    /// After an interrupt, these are of the rounds that were finished.
    pub fn run_pattern(
        &mut self,
        rounds: &[Vec<NodePair>],
        is_synchronized: bool,
    ) -> (Vec<PairTest>, Vec<NodePair>) {
        let (mut tests, mut all_skipped) = (Vec::new(), Vec::new());
        let mut failures = vec![0; self.machine_ids.len()];
        for round in rounds {
            let (pairs, skipped): (Vec<NodePair>, Vec<NodePair>) = round
                .iter()
                .filter(|&&pair| self.are_up(pair))
                .partition(|pair| pair.iter().all(|&node| failures[node] < MOST_FAILURES_IN_A_ROW));
            let start = Instant::now();
            let Some(readings) = self.pool.run(&pairs, self.rail, is_synchronized) else { break };
            let failed = readings.iter().filter(|it| it.failure.is_some()).count();
            self.progress.finish_round(start.elapsed(), failed);
            let (round, ran, left_out) = (self.progress.done as u32, pairs.len(), skipped.len());
            log::debug!("round {round}: {ran} pairs ran, {failed} failed, {left_out} were skipped");
            all_skipped.extend(skipped);
            for (pair, reading) in pairs.into_iter().zip(readings) {
                // If a node was lost, the failure is not held against its partner.
                for node in pair.into_iter().filter(|_| self.are_up(pair)) {
                    failures[node] = if reading.failure.is_some() { failures[node] + 1 } else { 0 };
                }
                tests.push(PairTest { pair, round, reading });
            }
        }
        (tests, all_skipped)
    }
}

impl PairRunner for RailRunner<'_, '_> {
    fn run(&mut self, pairs: &[NodePair]) -> Option<Vec<Reading>> {
        if self.retests.is_empty() && !self.is_interrupted() {
            self.progress.begin_retests();
        }
        let readings = self.pool.run(pairs, self.rail, pairs.len() > 1)?;
        let round = self.retests.last().map_or(1, |it| it.round + 1);
        for (&pair, reading) in pairs.iter().zip(readings.clone()) {
            let [from, to] = pair.map(|node| &self.pool.facts.nodes[node].name);
            log::debug!("try {round}, {from} to {to}: {}", describe(&reading));
            self.retests.push(PairTest { pair, round, reading });
        }
        Some(readings)
    }

    fn is_interrupted(&self) -> bool {
        self.pool.is_interrupted()
    }

    fn is_up(&self, node: usize) -> bool {
        self.pool.is_up(node) && self.rail.has(node)
    }

    fn is_one_machine(&self, [from, to]: NodePair) -> bool {
        self.machine_ids[from] == self.machine_ids[to]
    }
}

/// The figures of a try, for `-v`.
fn describe(reading: &Reading) -> String {
    let parts = [
        reading.round_trip_ns.map(units::time),
        reading.bits_per_second.map(units::bit_rate),
        reading.reverse_bits_per_second.map(|it| units::bit_rate(it) + " back"),
        reading.connections_per_second.map(|it| units::rate(it) + " connections/s"),
        reading.failure.as_ref().map(|it| it.summary.clone()),
    ];
    parts.iter().flatten().join(", ")
}
