//! Words what the retests of one rail have confirmed, for people and for scripts.

use model::Finding;
use model::cluster::ClusterFault;

use super::isolation::FaultIsolation;
use super::pairs::PairTest;
use super::rail::ClusterRail;
use super::rail_nodes::RailNodes;
use super::switch_findings::switch_fault;

/// A finding, with what it is about if it names a node, a pair or a switch.
pub(super) struct Verdict {
    pub finding: Finding,
    pub fault: Option<ClusterFault>,
    /// The indexes of the fault's nodes.
    pub nodes: Vec<usize>,
}

impl From<Finding> for Verdict {
    fn from(finding: Finding) -> Self {
        Self { finding, fault: None, nodes: Vec::new() }
    }
}

pub(super) fn verdicts(
    on_rail: &RailNodes<'_>,
    rail: &ClusterRail,
    retests: &[PairTest],
    found: &FaultIsolation,
) -> Vec<Verdict> {
    let common_failure = found.common_failure.map(|index| &on_rail.tests[index]);
    let first = [
        retests.iter().find_map(|it| on_rail.wrong_data(it)),
        common_failure.and_then(|it| on_rail.no_pair_works(it, rail.label().is_some())),
    ];
    let mut all: Vec<Verdict> = first.into_iter().flatten().map(Verdict::from).collect();
    for fault in &found.switch_faults {
        let finding = on_rail.bad_switch(fault);
        let fault = Some(switch_fault(rail.switches.names(&fault.groups), rail.label()));
        all.push(Verdict { fault, ..finding.into() });
    }
    for it in &found.faults {
        let finding = on_rail.confirmed(it);
        let fault = Some(on_rail.facts.fault(it.follows, &it.nodes, rail.label(), &finding.cause));
        all.push(Verdict { finding, fault, nodes: it.nodes.clone() });
    }
    all.extend(found.shared_link.iter().map(|it| on_rail.shared_link(it).into()));
    all
}
