//! Which pairs of the pattern stand out, and in which order to retest them.
//!
//! A test is identified by its index in the list of the pattern's tests.

use std::collections::{BTreeMap, BTreeSet};

use super::limits::RailLimits;
use super::metric::Metric;
use super::pairs::{PairRunner, PairTest};
use super::thresholds::Thresholds;

/// A node is "always bad" if at least this share of its pairs are outliers.
const ALWAYS_BAD: f64 = 0.9;
/// At most this many nodes that are always bad are retested ahead of the worst pairs.
const MOST_NODES_FIRST: usize = 16;

/// How one node did in the pattern.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct OutlierCount {
    pub outliers: usize,
    pub pairs: usize,
}

impl OutlierCount {
    pub fn share(self) -> f64 {
        self.outliers as f64 / self.pairs.max(1) as f64
    }
}

pub(super) struct Outliers<'a> {
    pub tests: &'a [PairTest],
    pub limits: &'a RailLimits,
    pub thresholds: Thresholds,
    /// For each test, whether its figures can be compared with the others'. That holds for pairs
    /// that crossed a wire, or for all pairs if none did.
    pub is_comparable: Vec<bool>,
    /// For each test. This field and the next two are filled in by [`Self::mark`].
    pub is_outlier: Vec<bool>,
    pub worst_first: Vec<usize>,
    pub by_node: Vec<OutlierCount>,
}

impl<'a> Outliers<'a> {
    /// Works out the thresholds, and marks no test yet.
    pub fn new(
        nodes: usize,
        tests: &'a [PairTest],
        limits: &'a RailLimits,
        runner: &dyn PairRunner,
    ) -> Self {
        let mut is_comparable: Vec<bool> =
            tests.iter().map(|it| !runner.is_one_machine(it.pair)).collect();
        if !is_comparable.contains(&true) {
            is_comparable.fill(true);
        }
        let readings = tests.iter().zip(&is_comparable).filter(|it| *it.1).map(|it| &it.0.reading);
        let thresholds = Thresholds::new(&readings.collect::<Vec<_>>(), limits);
        let (is_outlier, worst_first) = (vec![false; tests.len()], Vec::new());
        let by_node = vec![OutlierCount::default(); nodes];
        Self { tests, limits, thresholds, is_comparable, is_outlier, worst_first, by_node }
    }

    /// Marks the tests that stand out under the current thresholds, and counts them by node.
    pub fn mark(&mut self, runner: &dyn PairRunner) {
        let mut ranked = Vec::new();
        for index in 0..self.tests.len() {
            let distance = self.bad_metrics(index).map(|it| it.1).reduce(f64::max);
            self.is_outlier[index] = distance.is_some();
            ranked.extend(distance.map(|it| (index, it)));
        }
        // A test with a partner that has died says nothing about the other node.
        self.count_by_node(&self.tests.iter().map(|it| runner.are_up(it.pair)).collect::<Vec<_>>());
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.worst_first = ranked.into_iter().map(|it| it.0).collect();
    }

    /// Like [`Self::mark`], under other thresholds.
    pub fn mark_by(&mut self, thresholds: Thresholds, runner: &dyn PairRunner) {
        self.thresholds = thresholds;
        self.mark(runner);
    }

    /// Counts each node's outliers anew, among the tests for which `counts` is true.
    pub fn count_by_node(&mut self, counts: &[bool]) {
        self.by_node.fill(OutlierCount::default());
        for (index, test) in self.tests.iter().enumerate().filter(|it| counts[it.0]) {
            for node in test.pair {
                self.by_node[node].outliers += usize::from(self.is_outlier[index]);
                self.by_node[node].pairs += 1;
            }
        }
    }

    /// The metrics in which a test stands out, each with its [`Thresholds::distance`].
    pub fn bad_metrics(&self, index: usize) -> impl Iterator<Item = (Metric, f64)> {
        let reading = &self.tests[index].reading;
        let applies =
            move |&it: &Metric| self.is_comparable[index] || self.limits.misses_given(it, reading);
        let metrics = Metric::FIGURES.into_iter().filter(applies).chain([Metric::Failure]);
        metrics.filter_map(move |it| Some((it, self.thresholds.distance(it, reading)?)))
    }

    /// One test for each node that is always bad, to be retested before all others.
    ///
    /// The worst pairs of a large cluster may only have collided on an uplink. They would be
    /// cleared one after another, and the retests would end before a slightly slow node had its
    /// turn. The node's mildest outlier is chosen, because it is the least likely to be a collision.
    pub fn of_always_bad_nodes(&self) -> Vec<usize> {
        let is_always_bad = |it: OutlierCount| it.pairs > 1 && it.share() >= ALWAYS_BAD;
        let mut mildest = BTreeMap::new();
        for (rank, &index) in self.worst_first.iter().enumerate() {
            let nodes = self.tests[index].pair.into_iter();
            mildest
                .extend(nodes.filter(|&it| is_always_bad(self.by_node[it])).map(|it| (it, rank)));
        }
        let ranks: BTreeSet<usize> = mildest.into_values().collect();
        ranks.into_iter().take(MOST_NODES_FIRST).map(|rank| self.worst_first[rank]).collect()
    }

    /// The tests that can serve as controls, in the order in which they ran.
    pub fn healthy(&self) -> impl Iterator<Item = &'a PairTest> {
        let is_healthy = |index: usize| !self.is_outlier[index] && self.is_comparable[index];
        self.tests.iter().enumerate().filter(move |it| is_healthy(it.0)).map(|it| it.1)
    }

    /// The nodes with which this node had a test that did not stand out.
    pub fn good_partners(&self, node: usize) -> BTreeSet<usize> {
        let good = self.tests.iter().zip(&self.is_outlier).filter(|it| !*it.1).map(|it| it.0.pair);
        good.filter(|pair| pair.contains(&node)).flatten().filter(|&it| it != node).collect()
    }
}
