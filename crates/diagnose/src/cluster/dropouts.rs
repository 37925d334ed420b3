//! The findings about nodes that never joined the run, or that were lost during it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use model::serve_flags::DEFAULT_PORT;
use model::text::counted;
use model::{Cause, Confidence, Fault, Finding, Job, NextStep, Role, Severity, hostlist, units};

use super::facts::{Dropout, MissingRank, NodeFacts};
use crate::run::explain_fault_in;
use crate::run_context::RunContext;
use model::grouping::group_in_order;

/// The most addresses in a line, and the most versions of a step that differs from node to node.
const MOST_LISTED: usize = 4;

const WAYS_TO_MEET: &str = "Give all ranks a folder that they share with --shared DIR, or name rank 0's host with --coordinator HOST.";
const WAYS_FOR_PODS_TO_MEET: &str = "Check that the pod with index 0 runs, and that a headless Service with the name of the subdomain selects it and has publishNotReadyAddresses: true.";

/// Why a node is not up. `None` if it is.
pub(super) fn why_not_up(node: &NodeFacts, job: &Job) -> Option<Finding> {
    Some(match node.dropout.as_ref()? {
        Dropout::NotJoined(host, fault) => {
            let mut finding = of_fault(host, node.port, fault.clone());
            if let Fault::WrongKey { .. } = fault {
                // The usual advice is to take the server's key, which would lock out the other nodes.
                finding.next_steps = vec!["Give it the key that the others have: copy ~/.config/rdmalens/key there, or set RDMALENS_KEY.".into()];
            }
            finding
        }
        Dropout::NotStarted(login, seen) => {
            let (server, ssh_command) = (Some((&**login, node.port)), job.ssh_command.as_deref());
            let run = RunContext { server, ssh_command, ..RunContext::default() };
            explain_fault_in(&run, seen.role, seen.fault.clone())
        }
        Dropout::RankMissing(missing) => missing_rank(missing),
        Dropout::Lost(fault) => of_fault(&node.host, node.port, fault.clone()),
    })
}

/// Explains a fault with the rules for a run between two hosts, with the coordinator as the client.
fn of_fault(host: &str, port: u16, fault: Fault) -> Finding {
    let run = RunContext { server: Some((host, port)), ..RunContext::default() };
    explain_fault_in(&run, Role::Client, fault)
}

fn missing_rank(MissingRank { waited, unwritten_file, wrong_keys }: &MissingRank) -> Finding {
    if !wrong_keys.is_empty() {
        let from = wrong_keys.iter().take(MOST_LISTED).join(", ");
        let summary = format!("it never joined, and another key came from {from}");
        return Finding::new("cluster.rank-wrong-key", Cause::WRONG_KEY, summary)
            .confidence(Confidence::Likely)
            .next_command(
                "Without a shared home folder, set RDMALENS_KEY and have the launcher pass it on",
                "mpirun -x RDMALENS_KEY",
            )
            .next("Under torchrun, set it on every node. In Kubernetes, give it to every pod from one Secret.");
    }
    let summary =
        format!("it did not reach rank 0 in {}", units::round_time(units::nanos(*waited)));
    let unwritten = unwritten_file.iter();
    Finding::new("cluster.rank-missing", Cause::NODE_ABSENT, summary)
        .evidence_lines(
            unwritten.map(|(file, why)| format!("cannot write {}: {why}", file.display())),
        )
        .next("See what it printed, and whether the launcher started it.")
        .next(WAYS_TO_MEET)
}

/// What a rank reports after it has looked for rank 0 in vain.
///
/// `missing_file` is the file that should say where rank 0 is, if it does not exist. `hosts` are
/// those that the rank tried.
pub fn rank_zero_not_found(
    rank: u32,
    waited: Duration,
    missing_file: Option<&Path>,
    hosts: &BTreeSet<String>,
) -> Finding {
    let waited = units::round_time(units::nanos(waited));
    let summary = format!("Rank {rank} did not find rank 0 in {waited}");
    let tried = format!("no answer from {}", hosts.iter().join(", "));
    let finding = Finding::new("cluster.rank-zero-not-found", Cause::NODE_ABSENT, summary)
        .evidence_lines(missing_file.map(|it| format!("there is no {}", it.display())))
        .evidence_lines((!hosts.is_empty()).then_some(tried));
    let is_pod = hosts.iter().any(|host| host.contains(".svc."));
    finding
        .next(if is_pod { WAYS_FOR_PODS_TO_MEET } else { WAYS_TO_MEET })
        .next("If a firewall is in the way, open a port and give it with --port.")
}

/// What a rank reports when a fault, such as a wrong key, keeps it from joining rank 0.
pub fn rank_cannot_join(fault: Fault) -> Finding {
    of_fault("rank 0", DEFAULT_PORT, fault)
}

/// Merges the findings of single nodes into one for each rule. Each of `nodes` is a name and the
/// result of [`why_not_up`]. `what_happened` follows the names in the summary.
pub(super) fn merged(nodes: &[(&str, &Finding)], what_happened: &str) -> Vec<Finding> {
    let by_rule =
        group_in_order(nodes.iter().map(|&(name, why)| ((&why.rule, &why.cause), (name, why))));
    let merge = |(_, alike): (_, Vec<(&str, &Finding)>)| {
        let (name, first) = alike[0];
        let summary =
            format!("{} {what_happened}", hostlist::compress(alike.iter().map(|it| it.0)));
        let mut finding = Finding { summary, next_steps: merged_steps(&alike), ..first.clone() };
        finding.evidence.insert(0, format!("{name}: {}", first.summary));
        finding.severity(Severity::Error)
    };
    by_rule.into_iter().map(merge).collect()
}

/// Gives a step once if it is the same for every node. A step that differs, such as a command that
/// holds the node's address, is given for each of the first few nodes.
fn merged_steps(alike: &[(&str, &Finding)]) -> Vec<NextStep> {
    let mut steps = Vec::new();
    for position in 0..alike[0].1.next_steps.len() {
        let of_nodes = alike.iter().map(|(name, why)| Some((*name, why.next_steps.get(position)?)));
        let mut left: Vec<(&str, &NextStep)> = of_nodes.flatten().collect();
        for _ in 0..MOST_LISTED {
            let Some(mut step) = left.first().map(|it| it.1.clone()) else { break };
            let names = left.extract_if(.., |it| *it.1 == step).map(|it| it.0).collect_vec();
            if names.len() < alike.len() {
                step.text = format!("For {}: {}", hostlist::compress(names), step.text);
            }
            steps.push(step);
        }
        if !left.is_empty() {
            let others = counted(left.len() as u64, "other node");
            steps.push(format!("Do the same for the {others}, each with its own address.").into());
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_merged_by_rule_and_each_keeps_the_steps_that_are_its_own() {
        let why = |rule: &'static str, command: &str| {
            Finding::new(rule, Cause::NO_LISTENER, "refused")
                .next("Look")
                .next_command("Run", command)
        };
        let (a, b, other) = (why("test.one", "a"), why("test.one", "b"), why("test.other", "c"));
        let found = merged(&[("n1", &a), ("n2", &other), ("n3", &b), ("n4", &a)], "are gone");
        let lines = |it: &Finding| format!("{}; {}", it.summary, it.next_steps.iter().join("; "));
        assert_eq!(
            found.iter().map(lines).collect_vec(),
            [
                "n[1,3-4] are gone; Look; For n[1,4]: Run: a; For n3: Run: b",
                "n2 are gone; Look; Run: c"
            ]
        );
    }
}
