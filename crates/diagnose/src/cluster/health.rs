//! Applies `doctor`'s rules to every node, and merges what they find.

use std::collections::BTreeSet;

use model::snapshot::{DoctorResult, EndSnapshot};
use model::{Cause, Finding, Role, Severity, hostlist};

use super::facts::NodeFacts;
use crate::doctor::judge_machines;
use model::grouping::group_in_order;

/// The most lines of evidence that a merged finding gets for the other nodes.
const MOST_LINES: usize = 8;

/// One warning for each rule that applies to any node. They are never errors, because the
/// measurements show whether something is really broken.
pub(super) fn warnings(nodes: &[NodeFacts]) -> Vec<Finding> {
    // Ports that are down or missing are judged by rail, which shows whether they are in use.
    let by_rail = [Cause::NO_RDMA_DEVICE, Cause::LINK_DOWN];
    let mut found = Vec::new();
    for (node, snapshot) in nodes.iter().filter_map(|it| Some((it, it.snapshot.clone()?))) {
        let machines = vec![EndSnapshot { role: Role::Server, snapshot }];
        for finding in judge_machines(&DoctorResult { machines, trials: Vec::new() }) {
            if finding.severity != Severity::Info && !by_rail.contains(&finding.cause) {
                found.push(((finding.rule.clone(), finding.cause.clone()), (&*node.name, finding)));
            }
        }
    }
    group_in_order(found).iter().map(|(_, of_one_rule)| merged(of_one_rule)).collect()
}

/// Takes the findings of one rule, each with its node's name. The first stands for them all, and
/// the others become its evidence. A line that is the same for several nodes is written once.
fn merged(of_one_rule: &[(&str, Finding)]) -> Finding {
    let mut versions =
        group_in_order(of_one_rule.iter().map(|(name, it)| (&it.summary, *name))).into_iter();
    let line =
        |(summary, names): (_, Vec<&str>)| format!("{}: {summary}", hostlist::compress(names));
    let mut lines = versions.by_ref().map(line);
    let summary = lines.next().unwrap_or_default();
    let mut finding = Finding { summary, ..of_one_rule[0].1.clone() };
    finding.evidence.extend(lines.take(MOST_LINES).map(|line| format!("also {line}")));
    let others: BTreeSet<&str> = versions.flat_map(|(_, names)| names).collect();
    if !others.is_empty() {
        finding.evidence.push(format!("more of the same kind on {}", hostlist::compress(others)));
    }
    finding.severity(Severity::Warning)
}
