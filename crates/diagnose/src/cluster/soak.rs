//! Adds up the passes of `--repeat`, and names what was bad in only some of them.
//!
//! Nothing here grows with the number of passes. There is a count for each pair of the pattern,
//! one finding for each node, pair or switch that was at fault, and one for each other rule.

use std::collections::BTreeMap;

use itertools::Itertools;
use model::cluster::{ClusterFault, Follows, IntermittentFault};
use model::text::counted;
use model::units::grouped;
use model::{Cause, Confidence, Finding, Rule, Severity};

use super::facts::ClusterFacts;
use super::isolation::FaultIsolation;
use super::pairs::{NodePair, PairTest};
use super::soak_counts::{BadTests, BadTestsOfPair, LEAST_SLOW_PASSES, Occurrences, Suspect};
use super::switch_findings::{links_of, look_at_switch};
use super::switch_map::SwitchMap;
use super::verdicts::Verdict;
use crate::evidence::{first_few, first_lines};

/// The most pairs that are listed as intermittent, of those that no node or switch explains.
const MOST_PAIRS: usize = 100;
const MOST_SLOW_LINES: usize = 3;
/// With fewer passes, the counts can name only a node that is bad in most of them.
const FEW_PASSES: u32 = 10;

/// One run of the whole pattern.
#[derive(Debug, Clone, Default)]
pub(super) struct Pass {
    /// Counted from 1.
    pub number: u32,
    /// In RFC 3339.
    pub started: String,
}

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
    label: Option<String>,
    switches: SwitchMap,
    passes: u32,
    /// The first verdict on each subject. The number tells apart those that one pass has on one subject.
    verdicts: BTreeMap<(Subject, usize), (Verdict, Occurrences)>,
    /// The tests that failed, and those that were slow, while a retest alone found nothing.
    failed: BadTests,
    slow: BadTests,
}

impl RailSoak {
    pub fn new(label: Option<String>, switches: SwitchMap) -> Self {
        Self { label, switches, ..Self::default() }
    }

    pub fn add(
        &mut self,
        pass: &Pass,
        facts: &ClusterFacts,
        tests: &[PairTest],
        found: &FaultIsolation,
        verdicts: Vec<Verdict>,
        is_cut_short: bool,
    ) {
        self.passes += 1;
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
            self.verdicts
                .entry(key)
                .or_insert((verdict, Occurrences::default()))
                .1
                .add(pass.number, &pass.started);
        }
        for (verdict, seen) in self.verdicts.values_mut().filter(|it| !it.1.is_in(pass.number)) {
            seen.unknown +=
                u32::from(is_cut_short || verdict.nodes.iter().any(|&it| !facts.nodes[it].is_up()));
        }
        let failed = found.unexplained().map(|it| &tests[it]).filter(|it| it.failure().is_some());
        self.failed.add_pass(
            (pass.number, &pass.started),
            tests,
            &failed.collect_vec(),
            &self.switches,
        );
        // A shared link explains why pairs were slow only in the pattern.
        let assumed = found.not_retested.iter().filter(|_| found.assumes_rest_healthy);
        let cleared = found.cleared.iter().chain(assumed).map(|&it| &tests[it]);
        let slow = cleared.filter(|it| it.failure().is_none() && found.shared_link.is_none());
        self.slow.add_pass(
            (pass.number, &pass.started),
            tests,
            &slow.collect_vec(),
            &self.switches,
        );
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

    fn share(&self, seen: &Occurrences) -> String {
        format!("{} of {} passes", grouped(seen.count.into()), grouped(self.passes.into()))
    }

    fn on_rail(&self) -> String {
        self.label.as_ref().map_or(String::new(), |it| format!(" on {it}"))
    }

    /// The verdict on a node or a switch that most of the bad tests have in common.
    fn intermittent(
        &self,
        facts: &ClusterFacts,
        bad_tests: &mut BadTests,
        suspect: Suspect,
    ) -> (Verdict, Occurrences) {
        let seen = bad_tests.passes_of(suspect);
        let own = bad_tests.take(suspect, &self.switches);
        let failure = own.iter().find_map(|it| it.1.failure.clone());
        let (on, share) = (self.on_rail(), self.share(&seen));
        let pairs: Vec<NodePair> = own.iter().map(|it| it.0).collect();
        let (finding, fault, nodes) = match suspect {
            Suspect::Node(node) => {
                let (name, verb) = (
                    &facts.nodes[node].name,
                    if failure.is_some() { "failed" } else { "was slow" },
                );
                let cause = failure.as_ref().map_or(Cause::SLOW_NODE, |it| it.cause.clone());
                let summary = format!("{name} {verb} now and then{on}, in {share}");
                let finding = Finding::new("cluster.intermittent-node", cause.clone(), summary)
                    .next_command("Look for a link that flaps or counts errors. On that node, during the next run", "rdmalens watch");
                (
                    finding,
                    facts.fault(Follows::Node, &[node], self.label.clone(), &cause),
                    vec![node],
                )
            }
            _ => {
                let groups = self.switches.shared_by(&pairs);
                let verb = if failure.is_some() { "failed" } else { "were slow" };
                let summary = format!(
                    "Pairs that cross {} {verb} now and then{on}, in {share}",
                    links_of(&self.switches, &groups)
                );
                let finding =
                    Finding::new("cluster.intermittent-switch", Cause::SLOW_SWITCH, summary)
                        .next(look_at_switch(&self.switches));
                let fault = facts.fault(Follows::Switch, &[], self.label.clone(), &finding.cause);
                (
                    finding,
                    ClusterFault { switches: self.switches.names(&groups), ..fault },
                    Vec::new(),
                )
            }
        };
        let tests = counted(own.iter().map(|it| u64::from(it.1.seen.count)).sum(), "test");
        let finding = finding
            .confidence(Confidence::Likely)
            .evidence(format!(
                "{tests} of {}, and no retest alone confirmed a fault",
                counted(own.len() as u64, "pair")
            ))
            .evidence(seen.times())
            .evidence_lines(failure.map(|it| it.summary));
        (Verdict { finding, fault: Some(fault), nodes }, seen)
    }

    /// One pair that has most of the slow tests is no noise, and no collision, which takes two pairs.
    fn often_slow_pair(
        &self,
        facts: &ClusterFacts,
        pairs: &[(NodePair, &BadTestsOfPair)],
        intermittent: &mut Vec<IntermittentFault>,
    ) -> Option<Finding> {
        let (pair, BadTestsOfPair { seen, .. }) = pairs[0];
        let all: u64 = pairs.iter().map(|it| u64::from(it.1.seen.count)).sum();
        if seen.count < LEAST_SLOW_PASSES || 2 * u64::from(seen.count) <= all {
            return None;
        }
        intermittent.push(seen.of(facts.fault(
            Follows::Pair,
            &pair,
            self.label.clone(),
            &Cause::SLOW_PAIR,
        )));
        let [from, to] = pair.map(|it| &facts.nodes[it].name);
        let summary = format!(
            "{from} to {to} was slow{} in {}, and not when retested alone",
            self.on_rail(),
            self.share(seen)
        );
        let finding = Finding::warning("cluster.intermittent-slow-pair", Cause::SLOW_PAIR, summary)
            .confidence(Confidence::Possible);
        Some(finding.evidence(seen.times()).next_command(
            "Look for what comes and goes. On both nodes, during the next run",
            "rdmalens watch",
        ))
    }

    /// The bad tests that no node or switch explains. Failures fail the run, since a soak is run to
    /// find them. Slow tests that are spread evenly are noise.
    fn scattered(
        &self,
        facts: &ClusterFacts,
        bad_tests: &BadTests,
        intermittent: &mut Vec<IntermittentFault>,
    ) -> Option<Finding> {
        let pairs = bad_tests.most_frequent_first();
        let line = |([a, b], it): &(NodePair, &BadTestsOfPair)| {
            format!(
                "{} to {}: {}; {}",
                facts.nodes[*a].name,
                facts.nodes[*b].name,
                self.share(&it.seen),
                it.seen.times()
            )
        };
        let (count, on) = (counted(pairs.len() as u64, "pair"), self.on_rail());
        let is_in_all =
            |node: &usize| pairs.len() > 1 && pairs.iter().all(|it| it.0.contains(node));
        let common = pairs.first()?.0.into_iter().find(is_in_all).map(|it| &facts.nodes[it].name);
        let Some(failure) = &pairs[0].1.failure else {
            if let Some(finding) = self.often_slow_pair(facts, &pairs, intermittent) {
                return Some(finding);
            }
            let summary =
                format!("{count} looked slow now and then{on}, and not when retested alone");
            let finding = Finding::info("cluster.scattered-slow", Cause::UNCONFIRMED, summary);
            let finding =
                finding.evidence_lines(common.map(|it| format!("{it} is in all of them")));
            let finding =
                finding.evidence_lines(first_few(pairs.iter().map(line), MOST_SLOW_LINES));
            return Some(finding.next_if(
                self.passes < FEW_PASSES,
                "These are too few passes to tell a fault from noise. Soak for longer.",
            ));
        };
        for (pair, it) in pairs.iter().take(MOST_PAIRS) {
            let cause = it.failure.as_ref().map_or(Cause::UNCONFIRMED, |it| it.cause.clone());
            intermittent.push(it.seen.of(facts.fault(
                Follows::Pair,
                pair,
                self.label.clone(),
                &cause,
            )));
        }
        let summary = match &pairs[..] {
            [([a, b], it)] => format!(
                "{} and {} failed with each other{on} in {}",
                facts.nodes[*a].name,
                facts.nodes[*b].name,
                self.share(&it.seen)
            ),
            _ => match common {
                Some(name) => format!(
                    "{count} of {name} failed now and then{on}, too few to be sure that it is at fault"
                ),
                None => format!("{count} failed now and then{on}, and no one node stands out"),
            },
        };
        let finding = Finding::new("cluster.intermittent-pairs", failure.cause.clone(), summary)
            .evidence_lines(first_lines(pairs.iter().map(line)))
            .evidence(&failure.summary)
            .next("Look in the nodes' and the switches' logs at those times. A longer --repeat may show what the failures share.");
        Some(finding)
    }
}
