//! Traces bad pairs to a switch that they share, when the topology is known.
//!
//! If all of a switch's uplinks are slow, nearly every pair that crosses them stands out. That is
//! looked for first, before its nodes could be blamed one by one. If only one uplink is slow, only
//! the pairs that are routed over it stand out. Those are confirmed as pairs, and then put together.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use model::cluster::Follows;

use super::isolation::{ConfirmedFault, FaultSearch, SwitchExtent, SwitchFault};
use super::metric::Metric;
use super::outliers::Outliers;
use super::pairs::NodePair;
use super::retest::Retest;
use super::switch_map::Crossing;

/// A switch is retested if at least this share of the pairs that cross its uplinks stand out.
const MOSTLY_BAD: f64 = 0.75;
const MOST_SWITCHES_RETESTED: usize = 16;
/// A retest of a switch takes this many pairs in turn.
const MOST_PAIRS: usize = 4;
/// Bad pairs are put down to switches only if at least this share of them is.
const NEARLY_ALL: f64 = 0.9;
/// With fewer leaves, any two of them are crossed by most pairs, and so would explain anything.
const LEAST_LEAVES_FOR_TWO: usize = 6;

impl FaultSearch<'_> {
    /// The tests that cross each set of uplinks, apart from those that a fault explains.
    fn tests_by_crossing(&self) -> BTreeMap<Crossing, Vec<usize>> {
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

    fn count_outliers(&self, tests: &[usize]) -> usize {
        tests.iter().filter(|&&it| self.outliers.is_outlier[it]).count()
    }

    /// Retests the switches whose uplinks nearly all pairs cross badly.
    ///
    /// If most pairs cross slow uplinks, slow is what is usual, and none stands out. So the pairs
    /// within leaves set the standard here. It is given up again if no switch is at fault: in an
    /// oversubscribed fabric all other pairs would stand out, and would hide a slow node.
    pub(super) fn retest_switches(&mut self) {
        let Outliers { tests, is_comparable, thresholds: usual, limits, .. } = &self.outliers;
        let within = tests
            .iter()
            .zip(is_comparable)
            .filter(|it| *it.1 && self.switches.is_within_leaf(it.0.pair));
        let usual = *usual;
        let of_leaves =
            usual.with_bandwidth_of(&within.map(|it| &it.0.reading).collect_vec(), limits);
        of_leaves.inspect(|it| self.outliers.mark_by(*it, self.runner));
        if !self.switches.is_empty() && !self.outliers.worst_first.is_empty() {
            self.retest_suspects();
        }
        if of_leaves.is_some() && self.found.switch_faults.is_empty() {
            self.outliers.mark_by(usual, self.runner);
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
        if retest.bad.is_empty() || !pairs.iter().all(|&it| self.runner.are_up(it)) {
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
            let nodes =
                self.switches.groups[leaf].nodes.iter().copied().filter(|&it| self.is_usable(it));
            let inside = nodes.array_combinations().filter(|&it| !self.runner.is_one_machine(it));
            let inside = self.healthiest_apart(inside);
            let Some(&first) = inside.first() else { continue };
            let controls = self.controls(first);
            let within = self.retest(&inside, &metrics, &controls)?;
            if !within.bad.is_empty() && inside.iter().all(|&it| self.runner.are_up(it)) {
                let within = within.tries.into_iter().map(|it| it.1).collect();
                return Some(Some(SwitchFault {
                    groups: vec![leaf],
                    extent: SwitchExtent::Whole,
                    within,
                    ..fault
                }));
            }
            fault.within.extend(within.tries.into_iter().map(|it| it.1).last());
        }
        Some(Some(fault))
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

    /// Replaces the faults of pairs by one of a switch, if nearly all of them cross its uplinks.
    pub(super) fn merge_bad_pairs(&mut self) {
        let pair_of =
            |it: &ConfirmedFault| (it.follows == Follows::Pair).then(|| [it.nodes[0], it.nodes[1]]);
        let mut rest: Vec<NodePair> = self.found.faults.iter().filter_map(pair_of).collect();
        rest.retain(|&it| self.switches.crossed_by(it).next().is_some());
        let (all, mut shared) = (rest.len(), Vec::new());
        for _ in 0..if self.switches.leaves < LEAST_LEAVES_FOR_TWO { 1 } else { 2 } {
            let crossings = self.switches.crossings().filter(|&it| it != Crossing::BetweenLeaves);
            let count = |&crossing: &Crossing| {
                rest.iter().filter(|&&it| self.switches.crosses(crossing, it)).count()
            };
            let Some(best) = crossings.max_by_key(count).filter(|it| count(it) >= 2) else { break };
            shared.push((
                best,
                rest.extract_if(.., |it| self.switches.crosses(best, *it)).collect_vec(),
            ));
        }
        if shared.is_empty() || ((all - rest.len()) as f64) < NEARLY_ALL * all as f64 {
            return;
        }
        let by_crossing = self.tests_by_crossing();
        for (crossing, pairs) in shared {
            let mut retest = Retest::default();
            for fault in self
                .found
                .faults
                .extract_if(.., |it| pair_of(it).is_some_and(|it| pairs.contains(&it)))
            {
                let is_outwards = self.switches.outwards(crossing, fault.retest.tries[0].0)[0]
                    == fault.retest.tries[0].0[0];
                retest.absorb(if is_outwards { fault.retest } else { fault.retest.mirrored() });
            }
            let tests = by_crossing.get(&crossing).map_or(&[][..], |it| it);
            // The limit on retests may have left more pairs that are routed the same way.
            let open = self.found.not_retested.extract_if(.., |it| tests.binary_search(it).is_ok());
            self.found.explained.extend(open);
            self.found.switch_faults.push(SwitchFault {
                groups: self.switches.shared_by(&pairs),
                extent: SwitchExtent::SomeUplinks,
                retest,
                within: Vec::new(),
                outliers: self.count_outliers(tests),
                crossing_pairs: tests.len(),
            });
        }
    }
}
