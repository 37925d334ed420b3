//! Traces bad pairs to a switch that they share, when the topology is known.
//!
//! If all of a switch's uplinks are slow, nearly every pair that crosses them stands out. That is
//! looked for first, before its nodes could be blamed one by one. If only one uplink is slow, only
//! the pairs that are routed over it stand out, which `switch_merge` deals with.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use model::cluster::Reading;

use super::isolation::{FaultSearch, SwitchExtent, SwitchFault};
use super::metric::Metric;
use super::pairs::NodePair;
use super::switch_map::Crossing;

/// A switch is retested if at least this share of the pairs that cross its uplinks stand out.
pub(super) const MOSTLY_BAD: f64 = 0.75;
const MOST_SWITCHES_RETESTED: usize = 16;
/// A retest of a switch takes this many pairs in turn.
const MOST_PAIRS: usize = 4;

impl<'a> FaultSearch<'a> {
    /// The tests that cross each set of uplinks, apart from those that a fault explains.
    pub(super) fn tests_by_crossing(&self) -> BTreeMap<Crossing, Vec<usize>> {
        let mut all = BTreeMap::<Crossing, Vec<usize>>::new();
        for (index, test) in self.outliers.tests.iter().enumerate() {
            if self.outliers.is_comparable[index] && self.are_usable(test.pair) {
                self.switches
                    .crossed_by(test.pair)
                    .for_each(|it| all.entry(it).or_default().push(index));
            }
        }
        all
    }

    pub(super) fn count_outliers(&self, tests: &[usize]) -> usize {
        tests.iter().filter(|&&it| self.outliers.is_outlier[it]).count()
    }

    /// The readings of the pairs that are within one leaf, or of those that are not.
    fn readings(&self, is_within: bool) -> Vec<&'a Reading> {
        let tests = self.outliers.tests.iter().zip(&self.outliers.is_comparable);
        tests
            .filter(|it| *it.1 && self.switches.is_within_leaf(it.0.pair) == is_within)
            .map(|it| &it.0.reading)
            .collect()
    }

    /// With a round within leaves, the usual round trip may be that through one switch. A sound
    /// path through five must not stand out against it.
    pub(super) fn allow_for_longer_paths(&mut self) {
        if !self.switches.is_empty() {
            self.outliers
                .thresholds
                .allow_round_trip_of(&self.readings(false), self.outliers.limits);
        }
    }

    /// Retests the switches whose uplinks nearly all pairs cross badly.
    ///
    /// If most pairs cross slow uplinks, slow is what is usual, and none stands out. So the pairs
    /// within leaves set the standard here, and for all later retests. If no switch is at fault, they
    /// do not choose the outliers: in an oversubscribed fabric those would hide a slow node.
    pub(super) fn retest_switches(&mut self) {
        let usual = self.outliers.thresholds;
        let of_leaves = usual.with_bandwidth_of(&self.readings(true), self.outliers.limits);
        of_leaves.inspect(|it| self.outliers.mark_by(*it, self.runner));
        if !self.switches.is_empty() && !self.outliers.worst_first.is_empty() {
            self.retest_suspects();
        }
        if let Some(of_leaves) = of_leaves.filter(|_| self.found.switch_faults.is_empty()) {
            self.outliers.mark_by(usual, self.runner);
            self.outliers.thresholds = of_leaves;
        }
    }

    /// `None` after an interrupt.
    fn retest_suspects(&mut self) -> Option<()> {
        let mut tried = BTreeSet::new();
        while tried.len() < MOST_SWITCHES_RETESTED {
            let all = self.tests_by_crossing();
            let suspects = all.iter().filter(|(crossing, tests)| {
                !tried.contains(*crossing)
                    && self.count_outliers(tests) as f64 >= MOSTLY_BAD * tests.len() as f64
            });
            // A good pair weighs more than a bad one, since a slow link spares none. Of equals, the
            // first is taken, which is the lowest switch.
            let score =
                |tests: &[usize]| 4 * self.count_outliers(tests) as i64 - 3 * tests.len() as i64;
            let Some((&crossing, tests)) = suspects.rev().max_by_key(|it| score(it.1)) else {
                break;
            };
            let alike: Vec<Crossing> =
                all.iter().filter(|it| it.1 == tests).map(|it| *it.0).collect();
            tried.extend(alike.iter().copied());
            if let Some(fault) = self.retest_crossing(crossing, tests, &alike)? {
                log::debug!("confirmed a fault at {:?}", self.switches.names(&fault.groups));
                self.found.switch_faults.push(fault);
                let is_open: Vec<bool> =
                    self.outliers.tests.iter().map(|it| self.are_usable(it.pair)).collect();
                self.outliers.count_by_node(&is_open);
            }
        }
        Some(())
    }

    /// `alike` are all the uplinks that exactly these tests cross, and that they cannot tell apart.
    fn retest_crossing(
        &mut self,
        crossing: Crossing,
        tests: &[usize],
        alike: &[Crossing],
    ) -> Option<Option<SwitchFault>> {
        let outwards =
            |&index: &usize| self.switches.outwards(crossing, self.outliers.tests[index].pair);
        let pairs = self.healthiest_apart(tests.iter().map(outwards));
        // If one node is in all of them, it may be the node.
        if pairs.len() < 2 {
            return Some(None);
        }
        let metrics: Vec<Metric> = Metric::FIGURES.into_iter().chain([Metric::Failure]).collect();
        let controls = self.controls(pairs[0]);
        let retest = self.retest(&pairs, &metrics, &controls)?;
        if !retest.may_blame_link() || !pairs.iter().all(|&it| self.runner.are_up(it)) {
            return Some(None);
        }
        let group =
            |it: &Crossing| if let Crossing::UplinksOf(group) = it { Some(*group) } else { None };
        let mut fault = SwitchFault {
            groups: alike.iter().filter_map(group).collect(),
            extent: SwitchExtent::Uplinks,
            retest,
            within: Vec::new(),
            outliers: self.count_outliers(tests),
            crossing_pairs: tests.len(),
        };
        for leaf in fault.groups.clone().into_iter().filter(|&it| it < self.switches.leaves) {
            let inside = self.pairs_within(leaf);
            let Some(&first) = inside.first() else { continue };
            let controls = self.controls(first);
            let within = self.retest(&inside, &metrics, &controls)?;
            if within.may_blame_link() && inside.iter().all(|&it| self.runner.are_up(it)) {
                let within = within.tries.into_iter().map(|it| it.1).collect();
                return Some(Some(SwitchFault {
                    groups: vec![leaf],
                    extent: SwitchExtent::Whole,
                    within,
                    ..fault
                }));
            }
            fault.within.extend(within.tries.into_iter().map(|it| it.1));
        }
        Some(Some(fault))
    }

    /// A few pairs of a leaf's healthiest nodes. If it has three, no one bad node is in them all.
    fn pairs_within(&self, leaf: usize) -> Vec<NodePair> {
        let nodes =
            self.switches.groups[leaf].nodes.iter().copied().filter(|&it| self.is_usable(it));
        let badness = |&node: &usize| (self.outliers.by_node[node].share() * 1e6) as u32;
        let pairs = match nodes.sorted_by_key(badness).collect_vec()[..] {
            [a, b, c, d, ..] => vec![[a, b], [c, d], [a, c], [b, c]],
            [a, b, c] => vec![[a, b], [b, c], [a, c]],
            [a, b] => vec![[a, b]],
            _ => Vec::new(),
        };
        pairs.into_iter().filter(|&it| !self.runner.is_one_machine(it)).collect()
    }

    /// A few of `pairs` that share no node, those of the healthiest nodes first. If the switch is
    /// sound and most of its nodes are bad, the good ones then clear it.
    fn healthiest_apart(&self, pairs: impl Iterator<Item = NodePair>) -> Vec<NodePair> {
        let badness = |pair: &NodePair| {
            (pair.iter().map(|&it| self.outliers.by_node[it].share()).sum::<f64>() * 1e6) as u32
        };
        let mut used = BTreeSet::new();
        let is_apart = |pair: &NodePair| {
            let is_new = pair.iter().all(|it| !used.contains(it));
            used.extend(pair.iter().copied().filter(|_| is_new));
            is_new
        };
        pairs.sorted_by_cached_key(badness).filter(is_apart).take(MOST_PAIRS).collect()
    }
}
