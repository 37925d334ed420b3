//! Puts together the bad pairs that cross one switch's uplinks.
//!
//! If one uplink of several is slow, only the pairs that are routed over it are bad. Each is first
//! confirmed as a pair.

use itertools::Itertools;
use model::cluster::Follows;

use super::isolation::{ConfirmedFault, FaultSearch, SwitchExtent, SwitchFault};
use super::metric::Metric;
use super::pairs::NodePair;
use super::retest::Retest;
use super::switch_map::Crossing;
use super::switch_search::MOSTLY_BAD;

/// Bad pairs are put down to switches only if at least this share of them is.
const NEARLY_ALL: f64 = 0.9;
/// With fewer leaves, any two of them are crossed by most pairs, and so would explain anything.
const LEAST_LEAVES_FOR_TWO: usize = 6;

fn pair_of(fault: &ConfirmedFault) -> Option<NodePair> {
    (fault.follows == Follows::Pair).then(|| [fault.nodes[0], fault.nodes[1]])
}

impl FaultSearch<'_> {
    /// Replaces the faults of pairs by one of a switch, if nearly all of them cross its uplinks.
    pub(super) fn merge_bad_pairs(&mut self) {
        let all = self.found.faults.iter().filter_map(pair_of).count();
        if all < 2 || self.switches.is_empty() {
            return;
        }
        let by_crossing = self.tests_by_crossing();
        let tests_of =
            |group: usize| by_crossing.get(&Crossing::UplinksOf(group)).map_or(&[][..], |it| it);
        let of_links = self.found.faults.iter().filter(|it| it.retest.may_blame_link());
        let (mut rest, mut shared) = (of_links.filter_map(pair_of).collect_vec(), Vec::new());
        for _ in 0..if self.switches.leaves < LEAST_LEAVES_FOR_TWO { 1 } else { 2 } {
            let crosses = |group: usize, pair: NodePair| {
                self.switches.crosses(Crossing::UplinksOf(group), pair)
            };
            let count = |&group: &usize| rest.iter().filter(|&&it| crosses(group, it)).count();
            let Some(best) =
                (0..self.switches.groups.len()).max_by_key(count).filter(|it| count(it) >= 2)
            else {
                break;
            };
            let pairs = rest.extract_if(.., |it| crosses(best, *it)).collect_vec();
            let fits = |group: usize| Some((group, self.extent(group, &pairs, tests_of(group))?));
            let mut groups =
                self.switches.shared_by(&pairs).into_iter().filter_map(fits).collect_vec();
            // Of the switches that all these pairs cross, the one that also has many good pairs is sound.
            let share = |group: usize| {
                self.count_outliers(tests_of(group)) as f64 / tests_of(group).len().max(1) as f64
            };
            let most = groups.iter().map(|it| share(it.0)).fold(0.0, f64::max);
            groups.retain(|it| share(it.0) > MOSTLY_BAD * most);
            shared.extend((!groups.is_empty()).then_some((groups, pairs)));
        }
        if (shared.iter().map(|it| it.1.len()).sum::<usize>() as f64) < NEARLY_ALL * all as f64 {
            return;
        }
        for (groups, pairs) in shared {
            let ((first, extent), mut retest) = (groups[0], Retest::default());
            let is_merged =
                |it: &mut ConfirmedFault| pair_of(it).is_some_and(|it| pairs.contains(&it));
            for ConfirmedFault { retest: own, .. } in self.found.faults.extract_if(.., is_merged) {
                let is_outwards = self.switches.groups[first].nodes.contains(&own.tries[0].0[0]);
                retest.absorb(if is_outwards { own } else { own.mirrored() });
            }
            let tests = tests_of(first);
            // The limit on retests may have left more pairs that are routed the same way.
            let open = self.found.not_retested.extract_if(.., |it| tests.binary_search(it).is_ok());
            self.found.explained.extend(open);
            self.found.switch_faults.push(SwitchFault {
                groups: groups.iter().map(|it| it.0).collect(),
                extent,
                retest,
                within: Vec::new(),
                outliers: self.count_outliers(tests),
                crossing_pairs: tests.len(),
            });
        }
    }

    /// What `pairs` say about the group's uplinks, which `tests` cross. If one node is in them all,
    /// it may be that node's own routes or firewall, so more must speak for the switch.
    fn extent(&self, group: usize, pairs: &[NodePair], tests: &[usize]) -> Option<SwitchExtent> {
        let Some(node) = pairs[0].into_iter().find(|node| pairs.iter().all(|it| it.contains(node)))
        else {
            return Some(SwitchExtent::SomeUplinks);
        };
        let is_mostly_bad =
            |tests: &[usize]| self.count_outliers(tests) as f64 >= MOSTLY_BAD * tests.len() as f64;
        if !self.switches.groups[group].nodes.contains(&node) {
            return is_mostly_bad(tests).then_some(SwitchExtent::SomeUplinks);
        }
        let own = tests
            .iter()
            .copied()
            .filter(|&it| self.outliers.tests[it].pair.contains(&node))
            .collect_vec();
        let is_slow = self
            .found
            .faults
            .iter()
            .all(|it| !it.nodes.contains(&node) || it.retest.bad != [Metric::Failure]);
        (is_slow && is_mostly_bad(&own)).then_some(SwitchExtent::UplinkOfNode(node))
    }
}
