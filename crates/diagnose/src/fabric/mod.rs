//! Judges a fabric: which cable, switch or subnet manager is at fault.
//!
//! | What is judged | Module |
//! |---|---|
//! | Subnet managers, and links that none has made active | `managers` |
//! | GUIDs and LIDs that two nodes have | `duplicates` |
//! | Nodes that do not answer | `silent` |
//! | A link's rate and its error counters, as one finding | `links`, from `link_rates` and `link_errors` |
//! | Many bad links of one switch or host | `shared_faults` |
//! | Switches that lack uplinks | `uplinks` |
//! | Hosts whose rails are on the wrong leaves, or missing | `rails`, `missing_rails` |
//! | Why this machine cannot read its fabric | `access` |
//!
//! No source says how a fabric was meant to be built. So each part is compared with the parts
//! that are like it, and a part that has no like is taken to be as it was meant.

mod access;
mod duplicates;
mod hosts;
mod link_errors;
mod link_rates;
mod links;
mod located;
mod managers;
mod missing_rails;
mod names;
mod rails;
mod shared_faults;
mod silent;
mod subnets;
#[cfg(test)]
pub(crate) mod tests;
mod uplinks;

pub use access::cannot_read;
use hosts::Hosts;
use itertools::Itertools;
use located::Located;
use model::fabric::{FabricFault, FabricGraph, FabricResult};
use model::{Cause, Confidence, Finding, Report, Severity, units};
use subnets::Subnets;

/// The most findings of one rule. The rest share one, which keeps the page small.
const MOST_OF_A_RULE: usize = 200;

/// Makes the report of a fabric. It is `ok` unless a finding is an error.
pub fn report(mut fabric: FabricResult) -> Report {
    let found = judge(&FabricGraph::new(&fabric));
    let fault = |it: &Located| FabricFault {
        cause: it.finding.cause.clone(),
        severity: it.finding.severity,
        summary: it.finding.summary.clone(),
        switches: it.switches.clone(),
        links: it.links.clone(),
        missing_links: it.missing_links.clone(),
    };
    let is_fault = |it: &&Located| {
        it.finding.severity != Severity::Info && it.finding.cause != Cause::LOG_CUT_SHORT
    };
    fabric.faults = found.iter().filter(is_fault).map(fault).collect();
    let findings: Vec<Finding> = found.into_iter().map(|it| it.finding).collect();
    Report {
        ok: findings.iter().all(|it| it.severity != Severity::Error),
        partial: !fabric.gaps.is_empty(),
        findings,
        fabric: Some(fabric),
        ..Report::default()
    }
}

/// The findings, the most important first.
fn judge(graph: &FabricGraph<'_>) -> Vec<Located> {
    let subnets = Subnets::new(graph);
    let mut found = duplicates::guids(graph);
    // A subnet manager does not set up the second node with a GUID, or gives it the first one's LID.
    let has_duplicate_guid = !found.is_empty();
    found.extend(duplicates::lids(graph, &subnets));
    found.extend(managers::judge(graph, &subnets, has_duplicate_guid));
    found.extend(silent::judge(graph));
    found.extend(links::judge(graph, &subnets));
    // In part of a fabric, a link that is not listed may well be there.
    if graph.fabric.gaps.is_empty() {
        let hosts = Hosts::new(graph);
        found.extend(uplinks::judge(graph).into_iter().chain(rails::judge(graph, &hosts)));
        // The rails that seem to be missing may be on a switch that does not answer.
        if !silent::has_silent_switch(graph) {
            found.extend(missing_rails::judge(graph, &hosts));
        }
    } else {
        found.push(only_part(&graph.fabric.gaps).into());
    }
    let by_rule = found.into_iter().into_group_map_by(|it| it.finding.rule.clone());
    let mut found: Vec<Located> =
        by_rule.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).flat_map(|it| limited(it.1)).collect();
    found.sort_by_key(|it| rank(&it.finding));
    found
}

/// A bad link slows every job that crosses it, and a missing one only takes its share away. So
/// here, unlike on one host, a link that is down comes after those that are bad.
fn rank(it: &Finding) -> impl Ord + use<> {
    (
        it.severity,
        it.confidence == Confidence::Possible,
        it.cause == Cause::LINK_DOWN,
        it.cause.rank(),
    )
}

fn limited(mut of_one_rule: Vec<Located>) -> Vec<Located> {
    if of_one_rule.len() > MOST_OF_A_RULE + 1 {
        let rest = of_one_rule.split_off(MOST_OF_A_RULE);
        let count = units::grouped(rest.len() as u64);
        let mut merged = rest.into_iter().reduce(Located::with_places_of).expect("there are two");
        merged.finding.summary += &format!(". {count} like this are not listed one by one");
        of_one_rule.push(merged);
    }
    of_one_rule
}

fn only_part(gaps: &[String]) -> Finding {
    let summary = "The file is cut short, or holds only part of the fabric";
    Finding::warning("fabric.partial-file", Cause::LOG_CUT_SHORT, summary)
        .evidence_lines(gaps)
        .evidence("so missing uplinks and miscabled rails were not looked for")
        .next_command("Save all of it. As root", "ibnetdiscover > fabric.txt")
}
