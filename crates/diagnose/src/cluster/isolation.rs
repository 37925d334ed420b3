//! Decides which retests to run on a rail, and what each fault belongs to.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use model::cluster::{Follows, Reading};

use super::limits::RailLimits;
use super::metric::Metric;
use super::outliers::{OutlierCount, Outliers};
use super::pairs::{NodePair, PairRunner, PairTest};
use super::retest::{Retest, Retester};
use super::shared_link::{self, SharedLink};
use super::switch_map::{Crossing, SwitchMap};

/// At most this many outliers are retested on a rail, which bounds the time that retests take.
const MOST_RETESTED: usize = 64;
/// Once this many slow pairs in a row have been cleared, the milder ones are assumed to be healthy
/// too. A pair that missed a limit that the user gave is still retested.
const MOST_CLEARED_IN_A_ROW: usize = 8;
/// A node is retested with other partners if at least this share of its pairs are outliers. It is
/// below one half, because a node that is bad only as the server is bad in about half of its pairs.
const OFTEN_BAD: f64 = 0.33;
const MOST_PARTNERS: usize = 3;
const MOST_CONTROLS: usize = 4;

/// A fault that retests have confirmed.
pub(super) struct ConfirmedFault {
    pub follows: Follows,
    /// One node, the two of a pair, or none if the whole rail is slow.
    pub nodes: Vec<usize>,
    /// If there is one node, it stands as the client in every try here, whatever its real role was.
    pub retest: Retest,
    /// How the node did in the pattern, if there is one node.
    pub in_pattern: OutlierCount,
}

/// How much of a switch is bad.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum SwitchExtent {
    /// Some of the pairs that cross its uplinks.
    SomeUplinks,
    /// The pairs of this one node that cross its uplinks. Routes go by destination, so one uplink
    /// carries all that the other leaves send to a node.
    UplinkOfNode(usize),
    /// All pairs that cross its uplinks.
    Uplinks,
    /// Those, and the pairs within it.
    Whole,
}

/// A fault that retests have traced to a switch.
pub(super) struct SwitchFault {
    /// Indexes into the map's groups. There are several if the pairs cannot tell them apart, and
    /// none if every way between leaves is bad.
    pub groups: Vec<usize>,
    pub extent: SwitchExtent,
    /// In each try, the client is beneath the switch and the server is not.
    pub retest: Retest,
    /// What pairs within the switch measured alone.
    pub within: Vec<Reading>,
    /// How many of the pattern's pairs cross its uplinks, and how many of those stood out.
    pub crossing_pairs: usize,
    pub outliers: usize,
}

impl SwitchFault {
    /// Whether it makes this pair bad, whatever the pair's nodes are like.
    fn affects(&self, switches: &SwitchMap, pair: NodePair) -> bool {
        match (self.extent, self.groups.first()) {
            (SwitchExtent::SomeUplinks | SwitchExtent::UplinkOfNode(_), _) => false,
            (_, None) => switches.crosses(Crossing::BetweenLeaves, pair),
            // A node that the topology lacks is not beneath this switch either.
            (extent, Some(&group)) => {
                let [a, b] = pair.map(|it| switches.groups[group].nodes.contains(&it));
                a != b || (a && extent == SwitchExtent::Whole)
            }
        }
    }
}

/// What the retests on one rail showed. A test is given as its index among the pattern's tests.
#[derive(Default)]
pub struct FaultIsolation {
    /// If every pair failed, a test that can stand for them all. Nothing is retested then.
    pub(super) common_failure: Option<usize>,
    pub(super) faults: Vec<ConfirmedFault>,
    pub(super) switch_faults: Vec<SwitchFault>,
    /// The outliers that a confirmed fault or a lost node accounts for.
    pub(super) explained: BTreeSet<usize>,
    /// The outliers that were healthy when retested.
    pub(super) cleared: Vec<usize>,
    /// The outliers that stayed slow, while the controls varied too much to confirm a fault.
    pub(super) uncertain: Vec<usize>,
    pub(super) not_retested: Vec<usize>,
    /// Whether the retests ended because so many outliers in a row were cleared. Otherwise any that
    /// remain were left because of an interrupt or the limit on retests.
    pub(super) assumes_rest_healthy: bool,
    pub(super) shared_link: Option<SharedLink>,
    /// How many of the [`unexplained`](Self::unexplained) outliers missed a limit in the pattern.
    pub(super) past_limit: usize,
}

impl FaultIsolation {
    pub(super) fn unexplained(&self) -> impl Iterator<Item = usize> {
        self.cleared.iter().chain(&self.uncertain).chain(&self.not_retested).copied()
    }
}

/// Retests what stands out among one rail's `tests`, as the [module's page](super) describes.
///
/// `names` has an entry for every node. `nodes_up` is how many were up when measuring began.
pub fn isolate_faults(
    names: &[Arc<str>],
    nodes_up: usize,
    tests: &[PairTest],
    limits: &RailLimits,
    switches: &SwitchMap,
    runner: &mut dyn PairRunner,
) -> FaultIsolation {
    let common_failure = common_failure(tests, nodes_up, runner);
    let found = FaultIsolation { common_failure, ..FaultIsolation::default() };
    if common_failure.is_some() {
        log::debug!("every pair failed, so none is retested");
        return found;
    }
    let outliers = Outliers::new(names.len(), tests, limits, runner);
    let mut search = FaultSearch { names, outliers, switches, runner, found };
    search.allow_for_longer_paths();
    search.check_whole_rail(&Metric::BANDWIDTHS);
    search.check_whole_rail(&[Metric::RoundTrip]);
    search.outliers.mark(search.runner);
    log::debug!("{} of {} pairs stand out", search.outliers.worst_first.len(), tests.len());
    search.retest_switches();
    search.retest_outliers();
    search.merge_bad_pairs();

    let healthy = search.healthy_tests();
    let FaultSearch { outliers, runner, mut found, .. } = search;
    if !limits.is_loaded {
        let unexplained = found.cleared.iter().chain(&found.not_retested).copied();
        found.shared_link = shared_link::find(&outliers, unexplained, &healthy, runner);
    }
    let is_past_limit = |&it: &usize| outliers.thresholds.misses_any_limit(&tests[it].reading);
    found.past_limit = found.unexplained().filter(is_past_limit).count();
    found
}

fn common_failure(tests: &[PairTest], nodes_up: usize, runner: &dyn PairRunner) -> Option<usize> {
    let all_failed = tests.iter().all(|it| it.failure().is_some()) && !runner.is_interrupted();
    // If one node is in every pair, as in many-to-one, the fault may be in that node alone.
    let is_in_every_pair = |node: &usize| tests.iter().all(|it| it.pair.contains(node));
    let has_hub = nodes_up > 2 && tests.first()?.pair.iter().any(is_in_every_pair);
    tests.iter().position(|it| runner.are_up(it.pair)).filter(|_| all_failed && !has_hub)
}

/// The state of the search on one rail. Methods that retest return `None` after an interrupt.
pub(super) struct FaultSearch<'a> {
    names: &'a [Arc<str>],
    pub outliers: Outliers<'a>,
    pub switches: &'a SwitchMap,
    pub runner: &'a mut dyn PairRunner,
    pub found: FaultIsolation,
}

impl<'a> FaultSearch<'a> {
    /// Whether the node is up and has no confirmed fault of its own.
    pub fn is_usable(&self, node: usize) -> bool {
        self.runner.is_up(node) && self.found.faults.iter().all(|it| it.nodes != [node])
    }

    /// Whether both nodes are usable, and no confirmed fault of a switch lies between them.
    pub fn are_usable(&self, pair: NodePair) -> bool {
        pair.iter().all(|&node| self.is_usable(node))
            && !self.found.switch_faults.iter().any(|it| it.affects(self.switches, pair))
    }

    fn healthy_tests(&self) -> Vec<&'a PairTest> {
        self.outliers.healthy().filter(|it| self.are_usable(it.pair)).collect()
    }

    pub fn retest(
        &mut self,
        pairs: &[NodePair],
        metrics: &[Metric],
        controls: &[NodePair],
    ) -> Option<Retest> {
        let (thresholds, is_loaded) = (&self.outliers.thresholds, self.outliers.limits.is_loaded);
        let retester = Retester { runner: self.runner, thresholds, is_loaded, controls };
        let retest = retester.retest(pairs, metrics)?;
        let outcome = match &retest.bad[..] {
            [] if retest.is_uncertain => "slow, but the controls vary too much".to_owned(),
            [] => format!("cleared by try {}", retest.tries.len()),
            bad => format!("bad in every try: {bad:?}"),
        };
        let names = pairs.iter().map(|it| it.map(|node| &*self.names[node]).join(" to "));
        log::debug!("retest of {}: {outcome}", names.format(", "));
        Some(retest)
    }

    fn confirm(&mut self, follows: Follows, nodes: &[usize], retest: Retest) {
        let in_pattern = nodes.first().map(|&it| self.outliers.by_node[it]).unwrap_or_default();
        let names = nodes.iter().map(|&node| &self.names[node]);
        log::debug!("confirmed a fault that follows '{follows}': {}", names.format(" and "));
        self.found.faults.push(ConfirmedFault { follows, nodes: nodes.into(), retest, in_pattern });
    }

    /// Nodes that are all equally slow have no outlier among them. So if even the best pair misses
    /// the limit on these metrics, that pair is retested.
    fn check_whole_rail(&mut self, metrics: &[Metric]) -> Option<()> {
        let Outliers { tests, thresholds, is_comparable, .. } = &self.outliers;
        let threshold = thresholds.of(metrics[0]).filter(|it| it.misses_limit(it.usual))?;
        let cost = |test: &PairTest| {
            metrics.iter().filter_map(|it| it.cost(&test.reading)).reduce(f64::min)
        };
        let usable =
            tests.iter().zip(is_comparable).filter(|it| *it.1 && self.are_usable(it.0.pair));
        let (_, best_pair) = usable
            .filter_map(|(test, _)| Some((cost(test)?, test.pair)))
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .filter(|(cost, _)| threshold.misses_limit(*cost))?;
        let retest = self.retest(&[best_pair], metrics, &[])?;
        let best_try = metrics.iter().filter_map(|&it| retest.best(it)).reduce(f64::min)?;
        if threshold.misses_limit(best_try) {
            self.outliers.thresholds.drop_limit(metrics[0]);
            self.confirm(Follows::All, &[], retest);
        }
        Some(())
    }

    fn retest_outliers(&mut self) {
        let (tests, worst_first) = (self.outliers.tests, self.outliers.worst_first.clone());
        let (mut retested, mut cleared_in_a_row, mut is_interrupted) = (0, 0, false);
        let first = self.outliers.of_always_bad_nodes();
        for &index in first.iter().chain(worst_first.iter().filter(|it| !first.contains(it))) {
            let test = &tests[index];
            if !self.are_usable(test.pair) {
                continue;
            }
            let is_assumed_healthy = cleared_in_a_row >= MOST_CLEARED_IN_A_ROW
                && !self.outliers.limits.misses_any_given(&test.reading);
            if is_interrupted || retested == MOST_RETESTED || is_assumed_healthy {
                self.found.not_retested.push(index);
                continue;
            }
            retested += 1;
            let known_faults = self.found.faults.len();
            is_interrupted = self.retest_outlier(index).is_none();
            self.found.not_retested.extend(is_interrupted.then_some(index));
            // Failed pairs and those in `first` come ahead of the slowest pairs. Clearing them says
            // nothing about the slow pairs that follow, so they are not counted.
            if self.found.faults.len() > known_faults {
                cleared_in_a_row = 0;
            } else if test.failure().is_none() && !first.contains(&index) {
                cleared_in_a_row += 1;
            }
        }
        self.found.assumes_rest_healthy = cleared_in_a_row >= MOST_CLEARED_IN_A_ROW;
        let of_bad_nodes: BTreeSet<usize> =
            worst_first.into_iter().filter(|&it| !self.are_usable(tests[it].pair)).collect();
        let FaultIsolation { cleared, uncertain, not_retested, explained, .. } = &mut self.found;
        for list in [cleared, uncertain, not_retested] {
            list.retain(|index| !of_bad_nodes.contains(index));
        }
        explained.extend(of_bad_nodes);
    }

    /// Retests each of the two nodes with other partners, if it was often bad. If that confirms no
    /// fault, retests the pair by itself.
    fn retest_outlier(&mut self, index: usize) -> Option<()> {
        let test = &self.outliers.tests[index];
        let pair @ [client, server] = test.pair;
        // Packet loss may break one try and only slow the next, so a failure and slow figures are
        // always looked for together.
        let mut metrics: Vec<Metric> = match test.failure() {
            Some(_) => Metric::FIGURES.into(),
            None => self.outliers.bad_metrics(index).map(|it| it.0).collect(),
        };
        metrics.push(Metric::Failure);
        // For a node, both directions are checked: "it receives well" must be measured.
        let mut of_node = metrics.clone();
        of_node.extend(metrics.iter().map(|it| it.mirrored()).filter(|it| !metrics.contains(it)));
        let controls = self.controls(pair);
        let mut sides = [[client, server], [server, client]]
            .map(|[node, other]| (self.outliers.by_node[node].share(), node, other));
        sides.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (bad_share, node, other) in sides {
            let partners = self.partners(node, other);
            if bad_share < OFTEN_BAD || partners.is_empty() {
                continue;
            }
            // The node keeps its role, because it may be bad only as a client or only as a server.
            let with = |partner| if node == client { [node, partner] } else { [partner, node] };
            let pairs: Vec<NodePair> = [other].into_iter().chain(partners).map(with).collect();
            let retest = self.retest(&pairs, &of_node, &controls)?;
            if !pairs.iter().all(|&it| self.runner.are_up(it)) {
                // A node died, so the retest proves nothing. If it was a partner, choose new ones.
                let can_go_on = self.runner.are_up(pair);
                return if can_go_on { self.retest_outlier(index) } else { Some(()) };
            }
            if !retest.bad.is_empty() {
                let retest = if node == client { retest } else { retest.mirrored() };
                self.confirm(self.direction(&retest), &[node], retest);
                return Some(());
            }
            // The first try was the original pair. If that was good, the pair is cleared too.
            if retest.tries.len() == 1 {
                self.found.cleared.push(index);
                return Some(());
            }
        }
        let retest = self.retest(&[pair], &metrics, &controls)?;
        match retest.bad[..] {
            _ if !self.runner.are_up(pair) => {}
            [] if retest.is_uncertain => self.found.uncertain.push(index),
            [] => self.found.cleared.push(index),
            _ => {
                self.found.explained.insert(index);
                self.confirm(Follows::Pair, &pair, retest);
            }
        }
        Some(())
    }

    /// A few healthy pairs, spread over the whole pattern. If possible, they share no node with `pair`.
    pub fn controls(&self, pair: NodePair) -> Vec<NodePair> {
        let healthy = self.healthy_tests().into_iter().map(|test| test.pair);
        let (overlapping, apart): (Vec<_>, Vec<_>) =
            healthy.partition(|it| it.iter().any(|node| pair.contains(node)));
        let chosen = if apart.is_empty() { overlapping } else { apart };
        chosen.iter().copied().step_by(chosen.len().div_ceil(MOST_CONTROLS).max(1)).collect()
    }

    /// The healthiest nodes to retest `node` with, besides its `original` partner. Nodes on other
    /// machines are preferred.
    fn partners(&self, node: usize, original: usize) -> Vec<usize> {
        let is_local = |partner| self.runner.is_one_machine([node, partner]);
        let mut partners: Vec<usize> = (0..self.names.len())
            .filter(|&it| it != node && it != original && self.are_usable([node, it]))
            .filter(|&it| is_local(original) || !is_local(it))
            .collect();
        partners
            .sort_by_key(|&it| (is_local(it), (self.outliers.by_node[it].share() * 1e6) as u32));
        // A partner with which the node did well goes first. If the two do well again, the node is
        // healthy, and the fault is in a link that its other pairs have in common.
        let good = self.outliers.good_partners(node);
        if let Some(position) = partners.iter().position(|it| good.contains(it)) {
            partners[..=position].rotate_right(1);
        }
        // A slow uplink can make a node slow with everyone on other leaves. So a partner on its own
        // leaf goes before all.
        let is_neighbour = |&it: &usize| self.switches.is_within_leaf([node, it]) && !is_local(it);
        if let Some(position) = partners.iter().position(is_neighbour) {
            partners[..=position].rotate_right(1);
        }
        partners.truncate(MOST_PARTNERS);
        partners
    }

    /// Whether a node is slow in only one direction. Only bandwidth can show that, because a round
    /// trip uses both.
    fn direction(&self, retest: &Retest) -> Follows {
        let is_only_bad = |slow: Metric| {
            let fast = slow.mirrored();
            // The other direction must be clearly faster. It is not enough that it was not confirmed.
            let gap = retest.best(slow).zip(retest.best(fast)).map(|(slow, fast)| slow - fast);
            let is_wide = gap > self.outliers.thresholds.of(slow).map(|it| it.least_gap);
            is_wide && retest.bad.contains(&slow) && !retest.bad.contains(&fast)
        };
        match Metric::BANDWIDTHS.map(is_only_bad) {
            [true, _] => Follows::Sending,
            [_, true] => Follows::Receiving,
            _ => Follows::Node,
        }
    }
}
