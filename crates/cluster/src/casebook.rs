//! What has been found out about the nodes, and the report that it makes.

use std::collections::BTreeSet;
use std::sync::Arc;

use diagnose::cluster::{Cast, Ends, Expected, Inquiry, OffRail, Setups, Swept};
use model::cluster::{ClusterFault, ClusterNode, ClusterResult, Follows, NodeState};
use model::readiness::Unready;
use model::text::counted;
use model::{Cause, Fault, Finding, Report, Role, Severity, Via, hostlist};

use super::fleet::Fleet;
use super::member::Member;
use super::plan::Plan;
use super::rails::{Attachment, Rail};

pub(super) struct Casebook {
    pub names: Vec<Arc<str>>,
    pub findings: Vec<Finding>,
    pub result: ClusterResult,
    /// No node has RDMA, and TCP is measured in its place.
    pub tcp_fallback: bool,
    setups: Setups,
    /// What `doctor` would say.
    health: Vec<Finding>,
    /// By their places.
    accused: BTreeSet<usize>,
}

impl Casebook {
    pub fn new(plan: &Plan, members: &[Member]) -> Self {
        let checkups: Vec<_> = members.iter().map(|it| (&*it.name, it.checkup.as_ref())).collect();
        let setups = Setups::new(&checkups);
        let health = diagnose::cluster::health(&checkups);
        let result = ClusterResult {
            pattern: plan.layout.pattern,
            tests: plan.titles(),
            remark: None,
            rounds: 0,
            rounds_done: 0,
            nodes: Vec::new(),
            bad_nodes: String::new(),
            faults: Vec::new(),
            groups: setups.groups.clone(),
            wire_up_ns: None,
            pairs: Vec::new(),
            retests: Vec::new(),
        };
        let names = members.iter().map(|it| Arc::from(&*it.name)).collect();
        Self {
            names,
            findings: Vec::new(),
            result,
            tcp_fallback: false,
            setups,
            health,
            accused: BTreeSet::new(),
        }
    }

    /// A retest's other failures only bear on its suspect.
    pub fn note_wrong_data(&mut self, retests: &[Swept]) {
        let corrupt = |it: &Swept| {
            let failure =
                it.reading.failure.as_ref().filter(|it| it.cause == Cause::DATA_CORRUPT)?;
            let [from, to] = it.ends.map(|node| &self.names[node]);
            Some(
                Finding::new(
                    "TODO",
                    Cause::DATA_CORRUPT,
                    format!("A retest of {from} to {to} brought wrong data"),
                )
                .evidence(&failure.summary),
            )
        };
        let found = retests.iter().find_map(corrupt);
        self.findings.extend(found);
    }

    /// The pattern may leave out nodes that were named, which must not pass for sound.
    pub fn note_unused(&mut self, pattern: &[Vec<Ends>]) {
        let mut is_used = vec![false; self.names.len()];
        pattern.iter().flatten().flatten().for_each(|&node| is_used[node] = true);
        let unused =
            hostlist::compress(self.names.iter().zip(is_used).filter(|it| !it.1).map(|it| &**it.0));
        if !unused.is_empty() {
            let finding = Finding::new(
                "TODO",
                Cause::UNCONFIRMED,
                format!("The pattern has no pair with {unused}, so nothing is known there"),
            );
            self.findings.push(
                finding
                    .severity(Severity::Warning)
                    .next("Name more sources, or give each more targets with --distribute."),
            );
        }
    }

    pub fn note_conditions(&mut self, plan: &Plan, expected: &Expected, crosses_wires: bool) {
        if plan.expect_rate.is_some() && expected.bits_per_second.is_none() {
            let why = if crosses_wires { "No port gives its rate." } else { "No wire is crossed." };
            let finding = Finding::new(
                "TODO",
                Cause::LIMIT_NOT_MET,
                "--expect-rate is a share of a rate that is not known",
            );
            self.findings.push(
                finding.evidence(why).next("Give it as a rate, such as --expect-rate 10Gb/s."),
            );
        }
    }

    /// Accuses the nodes whose port on a rail is unready or missing, unless that is all of them.
    pub fn note_attachments(&mut self, fleet: &Fleet<'_>, rail: &Rail, rails: &[Rail]) {
        let is_empty = |rail: &Rail| !(0..fleet.members.len()).any(|node| rail.has(node));
        let empty = rails.iter().filter(|it| is_empty(it)).filter_map(|it| it.port_name.clone());
        let to_leave_out: Vec<_> = fleet.job.excluded_ports.iter().cloned().chain(empty).collect();
        for reason in [Some(Unready::Down), Some(Unready::NoAddress), None] {
            let off_rail = |(node, attachment): (usize, &'_ Attachment)| match attachment {
                Attachment::Unready(why, port) if Some(*why) == reason => {
                    Some((node, Some(port.clone())))
                }
                Attachment::Missing if reason.is_none() => Some((node, None)),
                _ => None,
            };
            let mut nodes: Vec<_> =
                rail.attachments.iter().enumerate().filter_map(off_rail).collect();
            nodes.retain(|(node, _)| fleet.is_up(*node));
            if nodes.is_empty() {
                continue;
            }
            let told: Vec<_> = nodes
                .iter()
                .map(|(node, port)| OffRail { node: &self.names[*node], port: port.as_deref() })
                .collect();
            let to_leave_out = is_empty(rail).then_some(&to_leave_out[..]);
            let finding =
                diagnose::cluster::off_rail(rail.name.as_deref(), reason, &told, to_leave_out);
            for (node, _) in nodes.into_iter().filter(|_| !is_empty(rail)) {
                self.convict(Follows::Node, &[node], rail, &finding.cause);
            }
            self.findings.push(finding);
        }
    }

    fn convict(&mut self, follows: Follows, nodes: &[usize], rail: &Rail, cause: &Cause) {
        self.accused.extend(nodes.iter().filter(|_| follows != Follows::Pair));
        let nodes = nodes.iter().map(|&node| self.names[node].to_string()).collect();
        self.result.faults.push(ClusterFault {
            follows,
            nodes,
            rail: rail.name.as_deref().map(String::from),
            cause: cause.clone(),
        });
    }

    pub fn accuse(
        &mut self,
        fleet: &Fleet<'_>,
        rail: &Rail,
        expected: &Expected,
        sweep: &[Swept],
        inquiry: &Inquiry,
        skipped: &[Ends],
    ) {
        let names: Vec<&str> = self.names.iter().map(|it| &**it).collect();
        let counters: Vec<_> = fleet.members.iter().map(|it| it.counters.clone()).collect();
        let cast = Cast {
            names: &names,
            counters: &counters,
            setups: &self.setups,
            rail: rail.name.as_deref(),
            expected,
            sweep,
            job: &fleet.job,
        };
        let told: Vec<Finding> = inquiry.verdicts.iter().map(|it| cast.verdict(it)).collect();
        let remarks = cast.remarks(inquiry);
        for (verdict, finding) in inquiry.verdicts.iter().zip(&told) {
            self.convict(verdict.follows, &verdict.nodes, rail, &finding.cause);
        }
        self.findings.extend(told.into_iter().chain(remarks));
        let is_sound = |node: &usize| fleet.is_up(*node) && !self.accused.contains(node);
        if let count @ 1.. = skipped.iter().filter(|ends| ends.iter().all(is_sound)).count() {
            let summary = format!(
                "{} had no test, since a node kept failing for a while",
                counted(count as u64, "pair")
            );
            self.findings
                .push(Finding::new("TODO", Cause::UNCONFIRMED, summary).next("Run it again."));
        }
    }

    pub fn finish(mut self, mut fleet: Fleet<'_>) -> Report {
        fleet.notice_losses();
        let partial = fleet.is_interrupted();
        for (state, what) in [
            (NodeState::Lost, "died or hung during the run"),
            (NodeState::Absent, "could not take part"),
        ] {
            let is_so = |member: &Member| {
                member.state == state
                    && !(partial && state == NodeState::Absent && self.result.rounds_done == 0)
            };
            let gone: Vec<usize> =
                (0..self.names.len()).filter(|&node| is_so(&fleet.members[node])).collect();
            let whys: Vec<Finding> =
                gone.iter().filter_map(|&node| fleet.members[node].why.clone()).collect();
            let told: Vec<_> = gone.iter().map(|&node| &*self.names[node]).zip(&whys).collect();
            self.findings.splice(..0, diagnose::cluster::absent(&told, what));
            gone.into_iter().zip(&whys).for_each(|(node, why)| {
                self.convict(Follows::Node, &[node], &Rail::default(), &why.cause)
            });
        }
        if partial {
            self.findings.push(diagnose::explain_fault(Role::Client, Fault::Interrupted));
        }
        let Self { mut findings, mut result, mut health, accused, tcp_fallback, .. } = self;
        if result.pairs.iter().all(|it| it.reading.failure.is_some())
            && findings.iter().all(|it| it.severity != Severity::Error)
        {
            findings.push(Finding::new("TODO", Cause::NO_RDMA_PATH, "No pair could be measured"));
        }
        // On sockets, what is amiss with RDMA is beside the point.
        health.retain(|_| fleet.job.path.via.is_none_or(Via::is_rdma));
        // Ports that are down have been judged, by what the other nodes have.
        health.retain(|it| ![Cause::NO_RDMA_DEVICE, Cause::LINK_DOWN].contains(&it.cause));
        findings.extend(health);
        findings.sort_by_key(|finding| finding.severity);
        let all_guilty = result.faults.iter().any(|it| it.follows == Follows::All);
        // Where most nodes were not reached, or we ran out of something, the fault is more likely here.
        let absent = fleet.members.iter().filter(|it| it.state == NodeState::Absent).count();
        let is_ours =
            |why: &Finding| [Cause::OPEN_FILE_LIMIT, Cause::CALL_FAILED].contains(&why.cause);
        let is_to_drain = |it: &&Member| {
            let is_doubtful =
                2 * absent > fleet.members.len() || it.why.as_ref().is_some_and(is_ours);
            !(it.host.is_empty() || (it.state == NodeState::Absent && is_doubtful))
        };
        // A server's own limit is no reason to take its node out of service.
        let is_faulty = |&&node: &&usize| {
            let is_its = |it: &&ClusterFault| {
                it.follows != Follows::Pair && it.nodes[..] == [&*fleet.members[node].name]
            };
            result.faults.iter().filter(is_its).any(|it| it.cause != Cause::SERVER_LIMIT)
        };
        let bad =
            accused.iter().filter(is_faulty).map(|&node| &fleet.members[node]).filter(is_to_drain);
        result.bad_nodes = hostlist::compress(bad.map(|it| &*it.host));
        let via = fleet.via.or(fleet.job.path.via);
        let node = |(place, it): (usize, Member)| ClusterNode {
            ok: !all_guilty && !accused.contains(&place),
            name: it.name,
            state: it.state,
            counters: it.counters,
            cpus: it.placement.cpus,
            numa_nodes: it.placement.numa_nodes,
        };
        result.nodes = fleet.members.into_iter().enumerate().map(node).collect();
        let ok = findings.iter().all(|finding| finding.severity != Severity::Error);
        Report {
            ok,
            partial,
            via,
            tcp_fallback,
            findings,
            cluster: Some(result),
            ..Report::default()
        }
    }
}
