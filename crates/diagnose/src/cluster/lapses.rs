//! Counts the tests of a soak that were bad once and good when retested, and finds the node or the
//! switch that has more of them than chance would give it.

use std::collections::{BTreeMap, BTreeSet};

use model::Cause;
use model::cluster::{ClusterFault, IntermittentFault, PairFailure};

use super::pairs::{NodePair, PairTest};
use super::switch_map::{Crossing, SwitchMap};

/// The chance, over all nodes and switches together, of naming one for lapses that are spread evenly.
const FALSE_ALARM: f64 = 0.001;
/// A suspect must also have this many times the others' rate. In a long soak, any small difference
/// between healthy nodes would be beyond chance.
const LEAST_FACTOR: f64 = 4.0;
/// Slowness counts only if it shows in this many passes. One busy moment slows several pairs.
const LEAST_SLOW_PASSES: u32 = 3;

/// In how many passes something was seen, and when.
#[derive(Debug, Clone, Default)]
pub(super) struct Occurrences {
    pub count: u32,
    last_pass: u32,
    first: String,
    last: String,
}

impl Occurrences {
    /// A pass counts once, however often it is added.
    pub fn add(&mut self, pass: u32, started: &str) {
        if self.count == 0 {
            self.first = started.to_owned();
        }
        if pass != self.last_pass {
            (self.count, self.last_pass, self.last) = (self.count + 1, pass, started.to_owned());
        }
    }

    pub fn times(&self) -> String {
        match self.count {
            1 => format!("in the pass of {}", self.first),
            _ => format!("first in the pass of {}, and last in that of {}", self.first, self.last),
        }
    }

    pub fn of(&self, fault: ClusterFault) -> IntermittentFault {
        IntermittentFault {
            fault,
            passes: self.count,
            first: self.first.clone(),
            last: self.last.clone(),
        }
    }
}

/// What several bad tests may have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Suspect {
    Node(usize),
    Pair(NodePair),
    /// The uplinks of this group of the map.
    Uplinks(usize),
}

impl Suspect {
    /// The nodes of a pair, and the uplinks that it crosses.
    fn all_of(pair: NodePair, switches: &SwitchMap) -> impl Iterator<Item = Self> {
        let uplinks = switches.crossed_by(pair).filter_map(|it| match it {
            Crossing::UplinksOf(group) => Some(Self::Uplinks(group)),
            Crossing::BetweenLeaves => None,
        });
        pair.map(Self::Node).into_iter().chain(uplinks)
    }

    fn is_in(self, pair: NodePair, switches: &SwitchMap) -> bool {
        match self {
            Self::Pair([a, b]) => pair == [a, b] || pair == [b, a],
            _ => Self::all_of(pair, switches).any(|it| it == self),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct PairLapses {
    pub seen: Occurrences,
    /// One of its failures, if it failed.
    pub failure: Option<PairFailure>,
}

#[derive(Debug, Default)]
pub(super) struct Lapses {
    by_pair: BTreeMap<NodePair, PairLapses>,
    passes: BTreeMap<Suspect, Occurrences>,
    /// How many tests each suspect was in, good and bad.
    tests: BTreeMap<Suspect, u64>,
    all_tests: u64,
}

impl Lapses {
    pub fn add_pass(
        &mut self,
        (pass, started): (u32, &str),
        all: &[PairTest],
        bad: &[&PairTest],
        switches: &SwitchMap,
    ) {
        self.all_tests += all.len() as u64;
        for suspect in all.iter().flat_map(|it| Suspect::all_of(it.pair, switches)) {
            *self.tests.entry(suspect).or_default() += 1;
        }
        for test in bad {
            let lapses = self.by_pair.entry(test.pair).or_default();
            lapses.seen.add(pass, started);
            // Wrong data matters more than any other failure.
            if lapses.failure.as_ref().is_none_or(|it| it.cause != Cause::DATA_CORRUPT) {
                lapses.failure = test.failure().cloned();
            }
            Suspect::all_of(test.pair, switches)
                .for_each(|it| self.passes.entry(it).or_default().add(pass, started));
        }
    }

    /// Forgets the pairs that were bad in more than `most` passes.
    pub fn forget_pairs_above(&mut self, most: u32) {
        self.by_pair.retain(|_, it| it.seen.count <= most);
    }

    pub fn passes_of(&self, suspect: Suspect) -> Occurrences {
        self.passes.get(&suspect).cloned().unwrap_or_default()
    }

    /// Removes the lapses of the pairs that the suspect is in, and returns them.
    pub fn take(&mut self, suspect: Suspect, switches: &SwitchMap) -> Vec<(NodePair, PairLapses)> {
        let all = std::mem::take(&mut self.by_pair).into_iter();
        let (own, rest): (Vec<_>, Vec<_>) = all.partition(|it| suspect.is_in(it.0, switches));
        self.by_pair = rest.into_iter().collect();
        own
    }

    /// Those with wrong data go before all.
    pub fn most_frequent_first(&self) -> Vec<(NodePair, &PairLapses)> {
        let mut all: Vec<_> = self.by_pair.iter().map(|(&pair, it)| (pair, it)).collect();
        let is_corrupt =
            |it: &PairLapses| it.failure.as_ref().is_some_and(|it| it.cause == Cause::DATA_CORRUPT);
        all.sort_by_key(|it| std::cmp::Reverse((is_corrupt(it.1), it.1.seen.count)));
        all
    }

    /// The node or switch that explains the lapses best, if it has too many for chance.
    pub fn standing_out(
        &self,
        switches: &SwitchMap,
        nodes: usize,
        is_failure: bool,
    ) -> Option<Suspect> {
        let mut by_suspect = BTreeMap::<Suspect, (f64, Vec<NodePair>)>::new();
        for (&pair, it) in &self.by_pair {
            for suspect in Suspect::all_of(pair, switches) {
                let (count, pairs) = by_suspect.entry(suspect).or_default();
                *count += f64::from(it.seen.count);
                pairs.push(pair);
            }
        }
        let all: f64 = self.by_pair.values().map(|it| f64::from(it.seen.count)).sum();
        let score = |(suspect, (count, pairs)): (Suspect, (f64, Vec<NodePair>))| {
            // One pair cannot tell its two nodes apart, and pairs with a node in common no switch.
            let in_all = pairs[0].iter().filter(|node| pairs.iter().all(|it| it.contains(node)));
            let is_told_apart = in_all.collect::<BTreeSet<_>>().len()
                == usize::from(matches!(suspect, Suspect::Node(_)));
            let tests = self.tests[&suspect] as f64;
            let (other_tests, others) = (self.all_tests as f64 - tests, all - count);
            // A healthy cluster has no failures at all, but it always has some slow tests.
            let expected = (others + f64::from(!is_failure)) / other_tests * tests;
            let chance =
                chance_of_at_least(count, expected) * (nodes + switches.groups.len()) as f64;
            let is_rare = chance < FALSE_ALARM && count >= LEAST_FACTOR * expected;
            let is_repeated = is_failure || self.passes_of(suspect).count >= LEAST_SLOW_PASSES;
            let likelihood = |count: f64, tests: f64| {
                if count > 0.0 { count * (count / tests).ln() } else { 0.0 }
            };
            (is_told_apart && other_tests > 0.0 && is_rare && is_repeated)
                .then(|| (suspect, likelihood(count, tests) + likelihood(others, other_tests)))
        };
        by_suspect.into_iter().filter_map(score).max_by(|a, b| a.1.total_cmp(&b.1)).map(|it| it.0)
    }
}

/// Chernoff's upper bound on the chance that a Poisson count with this mean reaches `count`.
fn chance_of_at_least(count: f64, mean: f64) -> f64 {
    if count <= mean { 1.0 } else { (count - mean + count * (mean / count).ln()).exp() }
}
