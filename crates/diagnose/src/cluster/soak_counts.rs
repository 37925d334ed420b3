//! Counts the tests of a soak that were bad once and good when retested, and finds the node or the
//! switch that has more of them than chance would give it.

use std::collections::BTreeMap;

use model::cluster::{ClusterFault, IntermittentFault, PairFailure};

use super::pairs::{NodePair, PairTest};
use super::switch_map::{Crossing, SwitchMap};

/// The chance, over all nodes and switches together, of naming one for bad tests that are spread evenly.
const FALSE_ALARM: f64 = 0.001;
/// A suspect must also have this many times the others' rate. In a long soak, any small difference
/// between healthy nodes would be beyond chance.
const LEAST_FACTOR: f64 = 4.0;
/// Slowness counts only if it shows in this many passes. One busy moment slows several pairs.
pub(super) const LEAST_SLOW_PASSES: u32 = 3;

/// One run of the whole pattern.
#[derive(Debug, Clone, Default)]
pub(super) struct Pass {
    /// Counted from 1.
    pub number: u32,
    /// In RFC 3339.
    pub started: String,
}

/// In how many passes something was seen, and when.
#[derive(Debug, Clone, Default)]
pub(super) struct Occurrences {
    pub count: u32,
    /// The other passes that could not have shown it, because they were cut short or lacked its nodes.
    pub unknown: u32,
    last_pass: u32,
    first: String,
    last: String,
}

impl Occurrences {
    /// A pass counts once, however often it is added.
    pub fn add(&mut self, pass: &Pass) {
        if self.count == 0 {
            self.first.clone_from(&pass.started);
        }
        if !self.is_in(pass.number) {
            (self.count, self.last_pass) = (self.count + 1, pass.number);
            self.last.clone_from(&pass.started);
        }
    }

    pub fn is_in(&self, pass: u32) -> bool {
        self.last_pass == pass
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
pub(super) struct BadTestsOfPair {
    pub seen: Occurrences,
    /// One of its failures, if it failed.
    pub failure: Option<PairFailure>,
}

#[derive(Debug, Default)]
pub(super) struct BadTests {
    by_pair: BTreeMap<NodePair, BadTestsOfPair>,
    passes: BTreeMap<Suspect, Occurrences>,
    /// How many tests each suspect was in, good and bad.
    tests: BTreeMap<Suspect, u64>,
    all_tests: u64,
}

impl BadTests {
    pub fn add_pass(
        &mut self,
        pass: &Pass,
        all: &[PairTest],
        bad: &[&PairTest],
        switches: &SwitchMap,
    ) {
        self.all_tests += all.len() as u64;
        for suspect in all.iter().flat_map(|it| Suspect::all_of(it.pair, switches)) {
            *self.tests.entry(suspect).or_default() += 1;
        }
        for test in bad {
            let bad_tests = self.by_pair.entry(test.pair).or_default();
            bad_tests.seen.add(pass);
            bad_tests.failure = test.failure().cloned();
            Suspect::all_of(test.pair, switches)
                .for_each(|it| self.passes.entry(it).or_default().add(pass));
        }
    }

    /// Removes the pairs that were bad in more than `most` passes, unless they are within one leaf.
    pub fn take_collisions(
        &mut self,
        most: u32,
        switches: &SwitchMap,
    ) -> Vec<(NodePair, BadTestsOfPair)> {
        self.take_if(|pair, it| it.seen.count > most && !switches.is_within_leaf(pair))
    }

    /// Adds pairs that were taken out.
    pub fn put_back(&mut self, pairs: Vec<(NodePair, BadTestsOfPair)>) {
        self.by_pair.extend(pairs);
    }

    fn take_if(
        &mut self,
        is_taken: impl Fn(NodePair, &BadTestsOfPair) -> bool,
    ) -> Vec<(NodePair, BadTestsOfPair)> {
        let (taken, rest): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.by_pair).into_iter().partition(|it| is_taken(it.0, &it.1));
        self.by_pair = rest.into_iter().collect();
        taken
    }

    pub fn passes_of(&self, suspect: Suspect) -> Occurrences {
        self.passes.get(&suspect).cloned().unwrap_or_default()
    }

    /// Removes the pairs that the suspect is in, and returns them.
    pub fn take(
        &mut self,
        suspect: Suspect,
        switches: &SwitchMap,
    ) -> Vec<(NodePair, BadTestsOfPair)> {
        self.take_if(|pair, _| suspect.is_in(pair, switches))
    }

    pub fn most_frequent_first(&self) -> Vec<(NodePair, &BadTestsOfPair)> {
        let mut all: Vec<_> = self.by_pair.iter().map(|(&pair, it)| (pair, it)).collect();
        all.sort_by_key(|it| std::cmp::Reverse(it.1.seen.count));
        all
    }

    /// The node or switch that explains the bad tests best, if it has too many for chance.
    pub fn standing_out(
        &self,
        switches: &SwitchMap,
        nodes: usize,
        is_failure: bool,
    ) -> Option<Suspect> {
        let mut by_suspect = BTreeMap::<Suspect, Vec<(u32, NodePair)>>::new();
        for (&pair, it) in &self.by_pair {
            Suspect::all_of(pair, switches).for_each(|suspect| {
                by_suspect.entry(suspect).or_default().push((it.seen.count, pair))
            });
        }
        let all: f64 = self.by_pair.values().map(|it| f64::from(it.seen.count)).sum();
        let score = |(suspect, mut pairs): (Suspect, Vec<(u32, NodePair)>)| {
            // Pairs with a node in common cannot tell it from its switch.
            let has_common_node =
                pairs[0].1.iter().any(|node| pairs.iter().all(|it| it.1.contains(node)));
            let is_repeated = is_failure || self.passes_of(suspect).count >= LEAST_SLOW_PASSES;
            if !is_repeated || (has_common_node && matches!(suspect, Suspect::Uplinks(_))) {
                return None;
            }
            // One pair that is often bad says nothing of either node, so it counts as the next one.
            pairs.sort_unstable_by(|a, b| b.cmp(a));
            let others = all - pairs.iter().map(|it| f64::from(it.0)).sum::<f64>();
            let count = f64::from(pairs.get(1)?.0)
                + pairs[1..].iter().map(|it| f64::from(it.0)).sum::<f64>();
            let share = self.tests[&suspect] as f64 / self.all_tests as f64;
            let surprise = surprise(count, others, share);
            let is_rare =
                (-surprise).exp() * ((nodes + switches.groups.len()) as f64) < FALSE_ALARM;
            (is_rare && count * (1.0 - share) >= LEAST_FACTOR * others * share)
                .then_some((suspect, surprise))
        };
        by_suspect.into_iter().filter_map(score).max_by(|a, b| a.1.total_cmp(&b.1)).map(|it| it.0)
    }
}

/// How unlikely it is that a suspect with this `share` of all tests has `count` bad ones by chance,
/// while the rest have `others`. By Chernoff's bound, the chance is below e to the minus this.
fn surprise(count: f64, others: f64, share: f64) -> f64 {
    let term = |part: f64, share: f64| {
        if part > 0.0 { part * (part / (count + others) / share).ln() } else { 0.0 }
    };
    term(count, share) + term(others, 1.0 - share)
}
