//! Adds up the passes of `--repeat`, and names what was bad in only some of them.
//!
//! Nothing here grows with the number of passes. There is a count for each pair of the pattern,
//! one finding for each node, pair or switch that was at fault, and one for each other rule.

use std::collections::BTreeMap;

use model::cluster::{ClusterFault, Follows, IntermittentFault};
use model::text::counted;
use model::units::grouped;
use model::{Cause, Confidence, Finding, Rule, Severity};

use super::facts::ClusterFacts;
use super::isolation::FaultIsolation;
use super::lapses::{Lapses, Occurrences, PairLapses, Suspect};
use super::pairs::{NodePair, PairTest};
use super::switch_findings::{links_of, look_at_switch};
use super::switch_map::SwitchMap;
use super::verdicts::Verdict;
use crate::evidence::first_lines;

/// The most pairs that are listed as intermittent, of those that no node or switch explains.
const MOST_PAIRS: usize = 100;

/// One run of the whole pattern.
#[derive(Debug, Clone, Default)]
pub(super) struct Pass {
    /// Counted from 1.
    pub number: u32,
    /// In RFC 3339.
    pub started: String,
}

/// What makes the verdicts of two passes the same one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Fault(Vec<usize>, Vec<String>, bool),
    Rule(Rule, Severity),
}

/// The passes of one rail.
#[derive(Default)]
pub(super) struct RailSoak {
    label: Option<String>,
    switches: SwitchMap,
    passes: u32,
    /// The first verdict on each subject.
    verdicts: BTreeMap<Subject, (Verdict, Occurrences)>,
    /// The tests that failed, and those that were slow, while a retest alone found nothing.
    failed: Lapses,
    slow: Lapses,
}

impl RailSoak {
    pub fn new(label: Option<String>, switches: SwitchMap) -> Self {
        Self { label, switches, ..Self::default() }
    }

    pub fn add(
        &mut self,
        pass: &Pass,
        tests: &[PairTest],
        found: &FaultIsolation,
        verdicts: Vec<Verdict>,
    ) {
        self.passes += 1;
        for verdict in verdicts {
            let subject = match &verdict.fault {
                Some(fault) => {
                    let mut nodes = verdict.nodes.clone();
                    nodes.sort_unstable();
                    Subject::Fault(nodes, fault.switches.clone(), fault.follows == Follows::Switch)
                }
                None => Subject::Rule(verdict.finding.rule.clone(), verdict.finding.severity),
            };
            self.verdicts
                .entry(subject)
                .or_insert((verdict, Occurrences::default()))
                .1
                .add(pass.number, &pass.started);
        }
        let (failed, slow): (Vec<_>, Vec<_>) =
            found.unexplained().map(|it| &tests[it]).partition(|it| it.failure().is_some());
        self.failed.add_pass((pass.number, &pass.started), tests, &failed, &self.switches);
        // A shared link explains why pairs were slow only in the pattern.
        let slow = if found.shared_link.is_some() { &[][..] } else { &slow };
        self.slow.add_pass((pass.number, &pass.started), tests, slow, &self.switches);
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
            if seen.count < self.passes {
                verdict.finding.summary += &format!(", in {}", self.share(&seen));
                verdict
                    .finding
                    .evidence
                    .push(format!("{}; the figures are of the first", seen.times()));
                intermittent.extend(verdict.fault.clone().map(|it| seen.of(it)));
            } else if self.passes > 1 {
                verdict
                    .finding
                    .evidence
                    .push(format!("it was so in each of {} passes", grouped(self.passes.into())));
            }
            all.push(verdict);
        }
        // Every pass has the same rounds. So pairs whose routes collide are slow in nearly all of
        // them, and a node that happens to be in several such pairs would seem to stand out.
        self.slow.forget_pairs_above(self.passes * 3 / 4);
        for is_failure in [true, false] {
            let mut lapses =
                std::mem::take(if is_failure { &mut self.failed } else { &mut self.slow });
            while let Some(suspect) =
                lapses.standing_out(&self.switches, facts.nodes.len(), is_failure)
            {
                let (verdict, seen) = self.now_and_then(facts, &mut lapses, suspect);
                self.slow.take(suspect, &self.switches);
                intermittent.extend(verdict.fault.clone().map(|it| seen.of(it)));
                // Slowness that no retest has seen is too little to take a node out of service for.
                all.push(if is_failure {
                    verdict
                } else {
                    verdict.finding.severity(Severity::Warning).into()
                });
            }
            all.extend(self.scattered(facts, &lapses, intermittent).map(Verdict::from));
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

    /// The verdict on a node or a switch that most of the lapses have in common.
    fn now_and_then(
        &self,
        facts: &ClusterFacts,
        lapses: &mut Lapses,
        suspect: Suspect,
    ) -> (Verdict, Occurrences) {
        let seen = lapses.passes_of(suspect);
        let own = lapses.take(suspect, &self.switches);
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
                "{tests} of {}, and none again when retested alone",
                counted(own.len() as u64, "pair")
            ))
            .evidence(seen.times())
            .evidence_lines(failure.map(|it| it.summary));
        (Verdict { finding, fault: Some(fault), nodes }, seen)
    }

    /// The lapses that no node or switch explains. Failures fail the run, since a soak is run to
    /// find them. Slow tests that are spread evenly are noise.
    fn scattered(
        &self,
        facts: &ClusterFacts,
        lapses: &Lapses,
        intermittent: &mut Vec<IntermittentFault>,
    ) -> Option<Finding> {
        let pairs = lapses.most_frequent_first();
        let line = |([a, b], it): &(NodePair, &PairLapses)| {
            format!(
                "{} to {}: {}; {}",
                facts.nodes[*a].name,
                facts.nodes[*b].name,
                self.share(&it.seen),
                it.seen.times()
            )
        };
        let (count, on) = (counted(pairs.len() as u64, "pair"), self.on_rail());
        let Some(failure) = &pairs.first()?.1.failure else {
            let summary =
                format!("{count} looked slow now and then{on}, and not when retested alone");
            let finding = Finding::info("cluster.scattered-slow", Cause::UNCONFIRMED, summary);
            return Some(finding.evidence("no node stands out among them"));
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
            _ => format!("{count} failed now and then{on}, and no one node stands out"),
        };
        let finding = Finding::new("cluster.intermittent-pairs", failure.cause.clone(), summary)
            .evidence_lines(first_lines(pairs.iter().map(line)))
            .evidence(&failure.summary)
            .next("Look in the nodes' and the switches' logs at those times. A longer --repeat may show what the failures share.");
        Some(finding)
    }
}
