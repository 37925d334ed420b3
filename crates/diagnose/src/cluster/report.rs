//! Turns what the coordinator collected into the findings and the report of a cluster run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use model::cluster::{
    ClusterFault, ClusterNode, ClusterResult, ClusterSwitch, Follows, NodeState, Pair, SoakResult,
};
use model::text::counted;
use model::{Cause, Fault, Finding, QpType, Report, Role, Severity, Test, Via, hostlist};

use super::facts::{ClusterFacts, NodeFacts};
use super::isolation::FaultIsolation;
use super::limits::{self, RailLimits};
use super::pairs::{NodePair, PairTest, may_be_of_link};
use super::rail::ClusterRail;
use super::rail_nodes::RailNodes;
use super::setup::Setups;
use super::soak::RailSoak;
use super::soak_counts::Pass;
use super::switch_findings::{leaves_gone, switch_fault};
use super::verdicts::{Verdict, verdicts};
use super::{dropouts, health, port_findings};
use crate::fallback::tcp_fallback;
use crate::run::explain_fault;

/// Everything that was run on one rail.
pub struct RailTests {
    /// The pairs of the pattern, in the order in which they ran.
    pub pattern: Vec<PairTest>,
    /// The pairs of the pattern that were not run, because one of their nodes kept failing.
    pub skipped: Vec<NodePair>,
    /// The retests and their controls, in the order in which they ran.
    pub retests: Vec<PairTest>,
    /// Whether an interrupt ended the pattern or the retests.
    pub is_cut_short: bool,
}

/// Builds the report of a cluster run while the run goes on.
///
/// Each step is given the facts as they are at that time. So a finding about one rail does not
/// show counters that rose on a later rail.
pub struct ClusterReportBuilder {
    /// The coordinator fills in the rounds, the remark and the wire-up time. The builder adds the
    /// nodes, the pairs and the faults.
    pub result: ClusterResult,
    findings: Vec<Finding>,
    setups: Setups,
    is_tcp_fallback: bool,
    is_on_efa: bool,
    /// The nodes that have a fault of their own. A bad pair puts neither of its nodes here.
    bad_nodes: BTreeSet<usize>,
    /// The bad nodes whose fault is more than a limit of their `rdmalens serve`, or a GPU in use.
    to_drain: BTreeSet<usize>,
    /// Each rail's pairs, until measuring ends.
    pairs: Vec<RailPairs>,
    /// With `--repeat`: the pass that is running, and the sums of each rail by its label.
    soak: Option<(Pass, BTreeMap<Option<String>, RailSoak>)>,
}

struct RailPairs {
    rail: Option<String>,
    pairs: Vec<Pair>,
    retests: Vec<Pair>,
}

impl ClusterReportBuilder {
    /// Call this once all nodes have joined. `result` says what is going to be run.
    pub fn new(result: ClusterResult, facts: &ClusterFacts) -> Self {
        Self {
            result,
            findings: Vec::new(),
            setups: Setups::new(facts),
            is_tcp_fallback: false,
            is_on_efa: false,
            bad_nodes: BTreeSet::new(),
            to_drain: BTreeSet::new(),
            pairs: Vec::new(),
            soak: None,
        }
    }

    /// Fails the run because no node has RDMA and TCP is measured instead. `reason` is one node's.
    pub fn add_tcp_fallback(&mut self, reason: &str) {
        self.findings
            .push(tcp_fallback(&format!("no node has an active RDMA port: {reason}"), true));
        self.is_tcp_fallback = true;
    }

    /// Fails the run because these nodes cannot do what the flags ask for.
    pub fn add_refusal(&mut self, reason: String) {
        self.findings.push(Finding::new("cluster.refused", Cause::UNSUPPORTED, reason));
    }

    /// Reports the nodes and ports that are left out, so that nobody takes them for healthy.
    /// `rails` are going to be measured, and `spares` are not.
    pub fn add_plan(
        &mut self,
        facts: &ClusterFacts,
        rounds: &[Vec<NodePair>],
        rails: &[ClusterRail],
        spares: &[ClusterRail],
    ) {
        let mut is_used = vec![false; facts.nodes.len()];
        rounds.iter().flatten().flatten().for_each(|&node| is_used[node] = true);
        let unused = facts.list((0..is_used.len()).filter(|&node| !is_used[node]));
        if !unused.is_empty() {
            let summary =
                format!("The pattern has no pair with {unused}, so nothing is known there");
            let finding = Finding::warning("cluster.unused-nodes", Cause::UNCONFIRMED, summary);
            let step = "Name more sources, or give each more targets with --distribute.";
            self.findings.push(finding.next(step));
        }
        self.is_on_efa = rails.iter().all(|rail| rail.is_efa);
        self.findings.extend(port_findings::notes(facts, rails, spares));
    }

    /// Reports the nodes whose port on `rail` is down, has no address or is missing.
    pub fn add_ports(&mut self, facts: &ClusterFacts, rail: &ClusterRail, all: &[ClusterRail]) {
        for (finding, nodes) in port_findings::nodes_off_rail(facts, rail, all) {
            for node in nodes {
                self.add_fault(
                    facts.fault(Follows::Node, &[node], rail.label(), &finding.cause),
                    &[node],
                );
            }
            self.findings.push(finding);
        }
    }

    /// Fails the run if the user asked for a share of a port rate that is not known. That is said
    /// once, however many rails it applies to.
    pub fn add_limits(&mut self, limits: &RailLimits, crosses_wires: bool) {
        let finding = limits::unknown_port_rate(crosses_wires);
        let is_unknown = limits.is_rate_given && limits.bits_per_second.is_none();
        if is_unknown && !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    /// Adds the figures of one rail, and the findings for what [`isolate_faults`] `found` there.
    ///
    /// [`isolate_faults`]: super::isolation::isolate_faults
    pub fn add_tests(
        &mut self,
        facts: &ClusterFacts,
        rail: &ClusterRail,
        limits: &RailLimits,
        RailTests { pattern, skipped, retests, is_cut_short }: RailTests,
        found: &FaultIsolation,
    ) {
        let (setups, on_rail, switches) = (&self.setups, rail.on_label(), &rail.switches);
        let nodes = RailNodes { facts, setups, on_rail, limits, switches, tests: &pattern };
        let mut verdicts = verdicts(&nodes, rail, &retests, found);
        // A soak judges the failed and the cleared pairs at its end, over all passes.
        verdicts.extend(nodes.unconfirmed(found, self.soak.is_none()).map(Verdict::from));
        verdicts.extend(nodes.missed_limits(found).map(Verdict::from));
        if found.common_failure.is_none() && found.switch_faults.is_empty() {
            verdicts.extend(self.skipped(facts, &skipped, &verdicts).map(Verdict::from));
        }
        match &mut self.soak {
            None => verdicts.into_iter().for_each(|it| self.add_verdict(it)),
            Some((pass, rails)) => {
                let new = || RailSoak::new(rail);
                rails.entry(rail.label()).or_insert_with(new).add(
                    pass,
                    facts,
                    &pattern,
                    found,
                    verdicts,
                    is_cut_short,
                );
            }
        }

        let label: Option<Arc<str>> = rail.label().map(Arc::from);
        let pair = |test: PairTest, is_at_fault: bool| Pair {
            from: facts.nodes[test.pair[0]].name.clone(),
            to: facts.nodes[test.pair[1]].name.clone(),
            ok: test.failure().is_none() && !is_at_fault,
            round: test.round,
            rail: label.clone(),
            reading: test.reading,
        };
        let are_all_slow = found.faults.iter().any(|it| it.follows == Follows::All);
        let of_pattern =
            |(index, test)| pair(test, are_all_slow || found.explained.contains(&index));
        let pairs = pattern.into_iter().enumerate().map(of_pattern).collect();
        let retests = retests.into_iter().map(|test| pair(test, false)).collect();
        self.keep_worst(RailPairs { rail: rail.label(), pairs, retests });
    }

    /// Of a soak's passes on one rail, the one with the most bad pairs is kept. Of equals it is the
    /// latest that is not cut short.
    fn keep_worst(&mut self, new: RailPairs) {
        let badness =
            |it: &RailPairs| (it.pairs.iter().filter(|it| !it.ok).count(), it.pairs.len());
        match self.pairs.iter_mut().find(|it| self.soak.is_some() && it.rail == new.rail) {
            Some(kept) if badness(kept) > badness(&new) => {}
            Some(kept) => *kept = new,
            None => self.pairs.push(new),
        }
    }

    /// Skipped pairs need no finding of their own if the node that kept failing has one.
    fn skipped(
        &self,
        facts: &ClusterFacts,
        skipped: &[NodePair],
        verdicts: &[Verdict],
    ) -> Option<Finding> {
        let is_healthy = |&node: &usize| {
            facts.nodes[node].is_up()
                && !self.bad_nodes.contains(&node)
                && verdicts.iter().all(|it| it.nodes != [node])
        };
        let count = skipped.iter().filter(|pair| pair.iter().all(is_healthy)).count();
        let pairs = counted(count as u64, "pair");
        let summary = format!("{pairs} had no test, since a node kept failing for a while");
        let finding = Finding::new("cluster.skipped-pairs", Cause::UNCONFIRMED, summary);
        // A soak tests them in its other passes.
        (count > 0 && self.soak.is_none()).then(|| finding.next("Run it again."))
    }

    /// Call this before each pass of `--repeat`. `started` is the time, in RFC 3339.
    pub fn begin_pass(&mut self, started: String) {
        let (pass, _) = self.soak.get_or_insert_default();
        *pass = Pass { number: pass.number + 1, started };
    }

    /// Call this after the last rail of the last pass. `duration_ns` is how long all passes took.
    pub fn end_measuring(&mut self, facts: &ClusterFacts, duration_ns: u64) {
        for RailPairs { pairs, retests, .. } in std::mem::take(&mut self.pairs) {
            self.result.pairs.extend(pairs);
            self.result.retests.extend(retests);
        }
        let Some((pass, rails)) = self.soak.take() else { return };
        let mut intermittent = Vec::new();
        for verdict in rails.into_values().flat_map(|it| it.finish(facts, &mut intermittent)) {
            self.add_verdict(verdict);
        }
        self.result.soak = Some(SoakResult { passes: pass.number, duration_ns, intermittent });
    }

    /// Lists each rail's leaves, and warns of the nodes that the topology lacks.
    pub fn add_switches(&mut self, facts: &ClusterFacts, rails: &[ClusterRail]) {
        let mut unknown = BTreeSet::new();
        for rail in rails {
            let switches = &rail.switches;
            self.result.switches.extend(switches.groups[..switches.leaves].iter().map(|leaf| {
                ClusterSwitch {
                    name: leaf.name.clone(),
                    rail: rail.label(),
                    nodes: leaf.nodes.iter().map(|&it| facts.nodes[it].name.to_string()).collect(),
                }
            }));
            let is_unknown = |&node: &usize| {
                facts.nodes[node].is_up() && rail.has(node) && switches.leaf_of(node).is_none()
            };
            unknown.extend((0..facts.nodes.len()).filter(is_unknown));
        }
        if !unknown.is_empty() {
            let summary =
                format!("The topology lacks {}, so no switch is known there", facts.list(unknown));
            let finding = Finding::warning("cluster.not-in-topology", Cause::UNCONFIRMED, summary);
            self.findings.push(finding.next("Give a topology that is up to date. A node is found by its host name, or by its port's GUID."));
        }
    }

    /// Call this after the last rail if the user gave `--max-latency`. It fails the run if any
    /// median round trip may leave out lost requests.
    pub fn require_known_round_trips(&mut self) {
        self.findings.extend(limits::unknown_round_trips(&self.result));
    }

    fn add_verdict(&mut self, Verdict { finding, fault, nodes }: Verdict) {
        self.findings.push(finding);
        fault.into_iter().for_each(|fault| self.add_fault(fault, &nodes));
    }

    fn add_fault(&mut self, fault: ClusterFault, nodes: &[usize]) {
        if let [node] = *nodes {
            self.bad_nodes.insert(node);
            let is_sound = [Cause::SERVER_LIMIT, Cause::GPU_BUSY].contains(&fault.cause);
            self.to_drain.extend((!is_sound).then_some(node));
        }
        self.result.faults.push(fault);
    }

    /// Puts the findings about the nodes in this state at the top.
    fn add_dropouts(&mut self, facts: &ClusterFacts, state: NodeState, what_happened: &str) {
        let nodes = facts.nodes.iter().enumerate().filter(|(_, it)| it.state() == state);
        let mut gone: Vec<(usize, Finding)> = nodes
            .filter_map(|(node, it)| Some((node, dropouts::why_not_up(it, &facts.job)?)))
            .collect();
        // If most nodes could not be reached, or the coordinator itself ran out of something, the
        // nodes are probably healthy. The user must not be told to take them out of service.
        let are_most_gone = 2 * gone.len() > facts.nodes.len();
        let of_leaves = self.take_whole_leaves(facts, &mut gone);
        let named: Vec<_> =
            gone.iter().map(|(node, why)| (&*facts.nodes[*node].name, why)).collect();
        self.findings
            .splice(..0, of_leaves.into_iter().chain(dropouts::merged(&named, what_happened)));
        for (node, why) in gone {
            self.add_fault(facts.fault(Follows::Node, &[node], None, &why.cause), &[node]);
            let is_ours = [Cause::OPEN_FILE_LIMIT, Cause::CALL_FAILED].contains(&why.cause);
            if state == NodeState::Absent && (are_most_gone || is_ours) {
                self.to_drain.remove(&node);
            }
        }
    }

    /// If every node of a leaf is among those `gone`, the leaf is blamed and they are taken out.
    fn take_whole_leaves(
        &mut self,
        facts: &ClusterFacts,
        gone: &mut Vec<(usize, Finding)>,
    ) -> Option<Finding> {
        let cut_off = gone.iter().filter(|it| may_be_of_link(&it.1.cause));
        let names: BTreeSet<&str> = cut_off.map(|it| &*facts.nodes[it.0].name).collect();
        let is_whole = |it: &&ClusterSwitch| {
            it.nodes.len() > 1 && it.nodes.iter().all(|node| names.contains(&**node))
        };
        let leaves: Vec<_> = self.result.switches.iter().filter(is_whole).collect();
        if !facts.nodes.iter().any(NodeFacts::is_up) {
            return None;
        }
        let behind: BTreeSet<&str> =
            leaves.iter().flat_map(|it| &it.nodes).map(String::as_str).collect();
        let taken: Vec<_> =
            gone.extract_if(.., |it| behind.contains(&*facts.nodes[it.0].name)).collect();
        let switches: Vec<String> = leaves.iter().map(|it| it.name.clone()).unique().collect();
        let finding =
            leaves_gone(&switches, &facts.list(taken.iter().map(|it| it.0)), &taken.first()?.1);
        self.bad_nodes.extend(taken.iter().map(|it| it.0));
        self.result.faults.push(switch_fault(switches, None));
        Some(finding)
    }

    /// Adds the findings about the run as a whole, and makes the report.
    pub fn finish(mut self, facts: ClusterFacts, is_interrupted: bool) -> Report {
        self.add_dropouts(&facts, NodeState::Lost, "died or hung during the run");
        // After an interrupt before the first round, an absent node may never have been tried.
        if !is_interrupted || self.result.rounds_done > 0 {
            self.add_dropouts(&facts, NodeState::Absent, "could not take part");
        }
        let Self { mut result, mut findings, setups, bad_nodes, to_drain, .. } = self;
        findings.extend(is_interrupted.then(|| explain_fault(Role::Client, Fault::Interrupted)));
        let has_error = |all: &[Finding]| all.iter().any(|it| it.severity == Severity::Error);
        if !has_error(&findings) && result.pairs.iter().all(|it| it.reading.failure.is_some()) {
            let summary = "No pair could be measured";
            findings.push(Finding::new("cluster.nothing-measured", Cause::NO_RDMA_PATH, summary));
        }
        // A run over sockets has no queue pairs, and trouble with RDMA does not matter to it.
        if facts.job.path.via.is_none_or(Via::is_rdma) {
            findings.extend(health::warnings(&facts.nodes));
            let is_on_efa = self.is_on_efa;
            result.qp_type = facts.job.tests.iter().find_map(|test| match test {
                Test::Connect(plan) => Some(plan.qp_type),
                Test::Transfer(plan) if plan.is_type_open && is_on_efa => Some(QpType::Srd),
                Test::Transfer(plan) => Some(plan.qp_type),
                Test::Register(_) | Test::Unknown => None,
            });
        }
        findings.sort_by_key(|finding| finding.severity);

        let hosts = to_drain.into_iter().map(|node| &*facts.nodes[node].host);
        result.bad_nodes = hostlist::compress(hosts.filter(|host| !host.is_empty()));
        result.groups = setups.groups;
        let are_all_slow = result.faults.iter().any(|it| it.follows == Follows::All);
        let node = |(node, it): (usize, NodeFacts)| ClusterNode {
            name: it.name.to_string(),
            ok: !are_all_slow && !bad_nodes.contains(&node),
            state: it.state(),
            counters: it.counters,
            cpus: it.placement.cpus,
            numa_nodes: it.placement.numa_nodes,
        };
        result.nodes = facts.nodes.into_iter().enumerate().map(node).collect();
        Report {
            ok: !has_error(&findings),
            partial: is_interrupted,
            via: facts.via.or(facts.job.path.via),
            tcp_fallback: self.is_tcp_fallback,
            findings,
            cluster: Some(result),
            ..Report::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_port_rate_is_reported_once_for_all_rails() {
        let facts = ClusterFacts { job: model::Job::default(), nodes: Vec::new(), via: None };
        let mut builder = ClusterReportBuilder::new(ClusterResult::default(), &facts);
        let limits = RailLimits { is_rate_given: true, ..RailLimits::default() };
        (0..3).for_each(|_| builder.add_limits(&limits, true));
        assert_eq!(builder.findings, [limits::unknown_port_rate(true)]);
    }
}
