//! Has the enlisted nodes run each rail's pairs, and retest the suspects.

use std::collections::HashMap;

use diagnose::cluster::{Inquiry, Swept};
use model::cluster::{Follows, NodeState, Pair};
use model::text::counted;
use model::{Cause, Fault, Finding, Machine, Report, Role, Via};
use protocol::Message;

use super::casebook::Casebook;
use super::fleet::Fleet;
use super::member::{self, Member};
use super::plan::Plan;
use super::sweep::{OnRail, Rounds, roughly};
use super::{port_findings, rails};

struct Coordinator<'a> {
    plan: &'a Plan,
    fleet: Fleet<'a>,
    say: &'a dyn Fn(&str),
    book: Casebook,
}

pub(super) fn run(
    plan: &Plan,
    members: Vec<Member>,
    interrupt: &model::Interrupt,
    say: &dyn Fn(&str),
) -> Report {
    let book = Casebook::new(plan, &members);
    let fleet = Fleet {
        members,
        job: plan.job.clone(),
        interrupt,
        via: None,
        wire_up_ns: None,
        patience: plan.patience(),
    };
    let mut coordinator = Coordinator { plan, fleet, say, book };
    if let Err(reason) = coordinator.settle_transport().and_then(|()| coordinator.measure()) {
        coordinator.book.findings.push(Finding::new("TODO", Cause::UNSUPPORTED, reason));
    }
    if plan.max_latency_ns.is_some() {
        coordinator
            .book
            .findings
            .extend(diagnose::cluster::unknown_round_trips(&coordinator.book.result));
    }
    coordinator.book.finish(coordinator.fleet)
}

impl Coordinator<'_> {
    /// Of the nodes that are up.
    fn machines(&self) -> Vec<Option<&Machine>> {
        let members = self.fleet.members.iter();
        members.map(|it| Some(&it.link.as_ref().and(it.checkup.as_ref())?.machine)).collect()
    }

    /// A node with no RDMA is at fault if any other has it. Where none has, TCP is measured, and the run fails.
    fn settle_transport(&mut self) -> Result<(), String> {
        if self.fleet.job.path.via.is_some_and(|via| !via.is_rdma()) {
            return Ok(());
        }
        let machines = self.machines();
        let lacking = machines
            .iter()
            .enumerate()
            .filter_map(|(node, it)| Some((node, it.as_ref()?.no_rdma_because()?)));
        let lacking: Vec<(usize, String)> = lacking.collect();
        let none_has = lacking.len() == machines.iter().flatten().count();
        if let (Some((_, reason)), true, false) = (
            lacking.first(),
            none_has,
            self.fleet.job.path.needs_rdma() || self.fleet.job.lists_ports(),
        ) {
            let reason = format!("no node has an active RDMA port: {reason}");
            self.book.findings.push(diagnose::tcp_fallback(&reason, true));
            self.book.tcp_fallback = true;
            self.fleet.job.path.via = Some(Via::Tcp);
            self.fleet
                .job
                .validate()
                .map_err(|refusal| format!("No node has RDMA, and {refusal}"))?;
            let enlist = Message::ClusterJob { job: Box::new(self.fleet.job.clone()) };
            (0..self.book.names.len()).for_each(|node| self.fleet.send(node, &enlist));
            self.fleet.answers((0..self.book.names.len()).collect());
            return Ok(());
        }
        for (node, reason) in lacking {
            let member = &mut self.fleet.members[node];
            let why =
                member::why(&member.host, member.port, Role::Client, Fault::NoDevice { reason });
            member.drop_out(NodeState::Absent, why);
        }
        Ok(())
    }

    fn measure(&mut self) -> Result<(), String> {
        let names: Vec<&str> = self.book.names.iter().map(|it| &**it).collect();
        let pattern = self.plan.layout.rounds(&names)?;
        let machines = self.machines();
        let up = machines.iter().flatten().count();
        let (doubtful, rails): (Vec<_>, Vec<_>) =
            rails::of(&machines, &self.fleet.job)?.into_iter().partition(|it| it.is_doubtful);
        let of_ports =
            port_findings::all(&self.book.names, &machines, &self.fleet.job, &rails, &doubtful);
        let mut firsts = HashMap::new();
        let identity = |it: &Machine| {
            (it.name.clone(), it.addresses.iter().map(|it| it.ip).collect::<Vec<_>>())
        };
        let first = |(node, it): (usize, &Option<&Machine>)| {
            it.map_or(node, |it| *firsts.entry(identity(it)).or_insert(node))
        };
        let machines: Vec<usize> = machines.iter().enumerate().map(first).collect();
        let crosses_wires = firsts.len() > 1;
        let is_rdma = self.fleet.job.path.via.is_none_or(Via::is_rdma);
        let remark = match (crosses_wires, is_rdma && rails.iter().any(|rail| !rail.is_hardware)) {
            (false, _) => Some("all nodes are on one machine, so no wire was crossed"),
            (_, true) => {
                Some("software devices do the adapters' work, so these are not hardware's figures")
            }
            _ => None,
        };
        self.book.result.remark = remark.map(String::from);

        let mut rounds = Rounds::new(pattern.len() * rails.len(), self.say);
        self.book.result.rounds = rounds.all as u32;
        if up < 2 || self.fleet.is_interrupted() {
            return Ok(());
        }
        let length = self
            .plan
            .round_time()
            .map(|time| format!(", about {}", roughly(time * rounds.all as u32)));
        (self.say)(&format!(
            "{} of {} are up. Pattern {}{}: {}{}",
            model::units::grouped(up as u64),
            counted(self.book.names.len() as u64, "node"),
            self.plan.layout.pattern,
            if rails.len() > 1 { format!(" on {} rails", rails.len()) } else { String::new() },
            counted(rounds.all as u64, "round"),
            length.unwrap_or_else(|| ", each as long as --count takes".into()),
        ));
        self.book.note_unused(&pattern);
        self.book.findings.extend(of_ports);
        for rail in &rails {
            let expected = self.plan.expected(rail, crosses_wires);
            self.book.note_attachments(&self.fleet, rail, &rails);
            if (0..machines.len()).filter(|&node| rail.has(node)).count() < 2 {
                rounds.all -= pattern.len();
                self.book.result.rounds = rounds.all as u32;
                continue;
            }
            self.book.note_conditions(self.plan, &expected, crosses_wires);
            let mut bench = OnRail {
                fleet: &mut self.fleet,
                rail,
                machines: &machines,
                say: self.say,
                retests: Vec::new(),
                skipped: Vec::new(),
            };
            let sweep = bench.sweep(&pattern, expected.is_loaded, &mut rounds);
            let wire_up_ns = bench.fleet.wire_up_ns.take();
            let is_dead = sweep.iter().all(|it| it.reading.failure.is_some())
                && !bench.fleet.is_interrupted();
            let shared_failure =
                sweep.iter().find(|it| it.ends.iter().all(|&node| bench.fleet.is_up(node)));
            // With one node in every pair, its failure is not the whole cluster's.
            let is_star = (0..machines.len())
                .any(|node| up > 2 && sweep.iter().all(|it| it.ends.contains(&node)));
            let shared_failure = shared_failure
                .and_then(|it| Some((it.reading.failure.clone()?, it.ends)))
                .filter(|_| is_dead && !is_star);
            let inquiry = match &shared_failure {
                None => diagnose::cluster::inquire(machines.len(), &sweep, &expected, &mut bench),
                Some(_) => Inquiry::default(),
            };
            let OnRail { retests, skipped, .. } = bench;
            self.book.note_wrong_data(&retests);
            if self.plan.layout.pattern == model::cluster::Pattern::AllToAll {
                self.book.result.wire_up_ns = self.book.result.wire_up_ns.max(wire_up_ns);
            }
            match shared_failure {
                Some((failure, ends)) => self.book.findings.push(diagnose::cluster::no_pair_works(
                    &failure,
                    ends.map(|node| &*self.book.names[node]),
                    &self.fleet.job,
                    rail.name.as_deref(),
                    rails.len() > 1,
                )),
                None => self.book.accuse(&self.fleet, rail, &expected, &sweep, &inquiry, &skipped),
            }
            let pair = |(it, is_guilty): (Swept, bool)| Pair {
                from: self.book.names[it.ends[0]].clone(),
                to: self.book.names[it.ends[1]].clone(),
                ok: it.reading.failure.is_none() && !is_guilty,
                round: it.round,
                rail: rail.name.clone(),
                reading: it.reading,
            };
            let all_guilty = inquiry.verdicts.iter().any(|it| it.follows == Follows::All);
            let judged = sweep
                .into_iter()
                .enumerate()
                .map(|(place, it)| (it, all_guilty || inquiry.guilty.contains(&place)));
            self.book.result.pairs.extend(judged.map(pair));
            self.book.result.retests.extend(retests.into_iter().map(|it| pair((it, false))));
            self.book.result.rounds_done = rounds.done as u32;
        }
        Ok(())
    }
}
