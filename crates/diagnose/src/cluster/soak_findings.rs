//! The findings of a soak about bad tests that no retest confirmed.

use model::cluster::{Follows, IntermittentFault};
use model::text::counted;
use model::units::grouped;
use model::{Cause, Confidence, Finding};

use super::facts::ClusterFacts;
use super::pairs::NodePair;
use super::soak::RailSoak;
use super::soak_counts::{BadTests, BadTestsOfPair, LEAST_SLOW_PASSES, Occurrences, Suspect};
use super::switch_findings::{links_of, look_at_switch, switch_fault};
use super::verdicts::Verdict;
use crate::evidence::{first_few, first_lines};

/// The most pairs that are listed as intermittent, of those that no node or switch explains.
const MOST_PAIRS: usize = 100;
const MOST_SLOW_LINES: usize = 3;
/// With fewer passes, the counts can name only a node that is bad in most of them.
const FEW_PASSES: u32 = 10;

impl RailSoak {
    pub fn share(&self, seen: &Occurrences) -> String {
        format!("{} of {} passes", grouped(seen.count.into()), grouped(self.passes.into()))
    }

    /// The verdict on a node or a switch that most of the bad tests have in common.
    pub fn intermittent(
        &self,
        facts: &ClusterFacts,
        bad_tests: &mut BadTests,
        suspect: Suspect,
    ) -> (Verdict, Occurrences) {
        let seen = bad_tests.passes_of(suspect);
        let own = bad_tests.take(suspect, &self.switches);
        let failure = own.iter().find_map(|it| it.1.failure.clone());
        let (on, share) = (&self.on_rail, self.share(&seen));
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
                let fault = switch_fault(self.switches.names(&groups), self.label.clone());
                (finding, fault, Vec::new())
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
            self.on_rail,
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
    pub fn scattered(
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
        let (count, on) = (counted(pairs.len() as u64, "pair"), &self.on_rail);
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
