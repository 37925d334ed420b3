//! Adds up the passes of `--repeat`, and names what was bad in only some of them.
//!
//! Nothing here grows with the number of passes. There is a count for each pair of the pattern,
//! one finding for each node, pair or switch that was at fault, and one for each other rule.

use std::collections::BTreeMap;

use itertools::Itertools;
use model::cluster::{ClusterFault, IntermittentFault};
use model::units::grouped;
use model::{Cause, Finding, Rule, Severity};

use super::facts::ClusterFacts;
use super::isolation::FaultIsolation;
use super::pairs::PairTest;
use super::rail::ClusterRail;
use super::soak_counts::{BadTests, Occurrences, Pass, Suspect};
use super::switch_map::SwitchMap;
use super::verdicts::Verdict;

/// What makes the verdicts of two passes the same one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    /// Its nodes, its switches and its cause.
    Fault(Vec<usize>, Vec<String>, String),
    Rule(Rule, Severity),
}

/// The passes of one rail.
#[derive(Default)]
pub(super) struct RailSoak {
    pub label: Option<String>,
    /// ` on mlx5_0:1`, or nothing if it is the only rail.
    pub on_rail: String,
    pub switches: SwitchMap,
    pub passes: u32,
    /// The first verdict on each subject. The number tells apart those that one pass has on one subject.
    verdicts: BTreeMap<(Subject, usize), (Verdict, Occurrences)>,
    /// The tests that failed, and those that were slow, while a retest alone found nothing.
    failed: BadTests,
    slow: BadTests,
}

impl RailSoak {
    pub fn new(rail: &ClusterRail) -> Self {
        let (label, on_rail) = (rail.label(), rail.on_label());
        Self { label, on_rail, switches: rail.switches.clone(), ..Self::default() }
    }

    pub fn add(
        &mut self,
        pass: &Pass,
        facts: &ClusterFacts,
        tests: &[PairTest],
        found: &FaultIsolation,
        mut verdicts: Vec<Verdict>,
        is_cut_short: bool,
    ) {
        self.passes += 1;
        // Wrong data has a finding of its own, so that no other fault of its nodes can hide it.
        let failures =
            found.unexplained().filter_map(|it| Some((&tests[it], tests[it].failure()?)));
        let (corrupt, failed): (Vec<_>, Vec<_>) =
            failures.partition(|it| it.1.cause == Cause::DATA_CORRUPT);
        if let Some((test, failure)) = corrupt.first() {
            let [from, to] = test.pair.map(|it| &facts.nodes[it].name);
            let summary =
                format!("Data arrived damaged{}, first between {from} and {to}", self.on_rail);
            let finding = Finding::new("cluster.soak-wrong-data", Cause::DATA_CORRUPT, summary);
            verdicts.push(finding.evidence(&failure.summary).into());
        }
        for verdict in verdicts {
            let subject = match &verdict.fault {
                Some(fault) => {
                    let nodes = verdict.nodes.iter().copied().sorted().collect();
                    Subject::Fault(nodes, fault.switches.clone(), fault.cause.to_string())
                }
                None => Subject::Rule(verdict.finding.rule.clone(), verdict.finding.severity),
            };
            let mut key = (subject, 0);
            while self.verdicts.get(&key).is_some_and(|it| it.1.is_in(pass.number)) {
                key.1 += 1;
            }
            self.verdicts.entry(key).or_insert((verdict, Occurrences::default())).1.add(pass);
        }
        for (verdict, seen) in self.verdicts.values_mut().filter(|it| !it.1.is_in(pass.number)) {
            seen.unknown +=
                u32::from(is_cut_short || verdict.nodes.iter().any(|&it| !facts.nodes[it].is_up()));
        }
        let failed = failed.into_iter().map(|it| it.0);
        self.failed.add_pass(pass, tests, &failed.collect_vec(), &self.switches);
        // A shared link explains why pairs were slow only in the pattern.
        let assumed = found.not_retested.iter().filter(|_| found.assumes_rest_healthy);
        let cleared = found.cleared.iter().chain(assumed).map(|&it| &tests[it]);
        let slow = cleared.filter(|it| it.failure().is_none() && found.shared_link.is_none());
        self.slow.add_pass(pass, tests, &slow.collect_vec(), &self.switches);
    }

    /// The verdicts of all passes. Those that came and went are also added to `intermittent`.
    pub fn finish(
        mut self,
        facts: &ClusterFacts,
        intermittent: &mut Vec<IntermittentFault>,
    ) -> Vec<Verdict> {
        let mut all = Vec::new();
        for (mut verdict, seen) in std::mem::take(&mut self.verdicts).into_values() {
            // What a confirmed fault did in its milder moments needs no second finding.
            if let Some(fault) = &verdict.fault {
                for suspect in self.suspects_in(fault, &verdict.nodes) {
                    self.failed.take(suspect, &self.switches);
                    self.slow.take(suspect, &self.switches);
                }
            }
            if seen.count + seen.unknown < self.passes {
                verdict.finding.summary += &format!(", in {}", self.share(&seen));
                verdict
                    .finding
                    .evidence
                    .push(format!("{}; the figures are of the first", seen.times()));
                intermittent.extend(verdict.fault.clone().map(|it| seen.of(it)));
            } else if seen.count > 1 {
                verdict
                    .finding
                    .evidence
                    .push(format!("it was so in each of {} passes", grouped(seen.count.into())));
            }
            all.push(verdict);
        }
        // Every pass has the same rounds. So pairs whose routes collide are slow in nearly all of
        // them, and a node that happens to be in several such pairs would seem to stand out.
        let mut collisions = self.slow.take_collisions(self.passes * 3 / 4, &self.switches);
        for is_failure in [true, false] {
            let mut bad_tests =
                std::mem::take(if is_failure { &mut self.failed } else { &mut self.slow });
            while let Some(suspect) =
                bad_tests.standing_out(&self.switches, facts.nodes.len(), is_failure)
            {
                let (verdict, seen) = self.intermittent(facts, &mut bad_tests, suspect);
                self.slow.take(suspect, &self.switches);
                intermittent.extend(verdict.fault.clone().map(|it| seen.of(it)));
                // Slowness that no retest has seen is too little to take a node out of service for.
                all.push(if is_failure {
                    verdict
                } else {
                    verdict.finding.severity(Severity::Warning).into()
                });
            }
            if !is_failure {
                bad_tests.put_back(std::mem::take(&mut collisions));
            }
            all.extend(self.scattered(facts, &bad_tests, intermittent).map(Verdict::from));
        }
        all
    }

    fn suspects_in(&self, fault: &ClusterFault, nodes: &[usize]) -> Vec<Suspect> {
        let groups = self.switches.groups.iter().enumerate();
        match *nodes {
            [node] => vec![Suspect::Node(node)],
            [a, b] => vec![Suspect::Pair([a, b])],
            _ => groups
                .filter(|it| fault.switches.contains(&it.1.name))
                .map(|it| Suspect::Uplinks(it.0))
                .collect(),
        }
    }
}
