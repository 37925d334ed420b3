//! The course of a run once the nodes have joined: choose the transport and the rails, then measure
//! each rail and retest what stands out. With `--repeat`, the last two are done again and again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use diagnose::cluster::{
    ClusterRail, ClusterReportBuilder, Dropout, NodePair, RailTests, TopologyIndex, isolate_faults,
};
use model::cluster::Pattern;
use model::srd::SrdAbilities;
use model::text::counted;
use model::transfer::{Kind, TransferPlan};
use model::{Fault, Interrupt, Machine, QpType, Report, Test, Via, units};
use session::control::ControlLink;

use crate::join::JoinedNode;
use crate::plan::{ClusterPlan, Repeat, describe};
use crate::pool::NodePool;
use crate::progress::{RoundProgress, roughly};
use crate::rail_runner::RailRunner;
use crate::{leaf_rounds, rails};

const MOST_NAMES_SHOWN: usize = 4;
const SOFTWARE_REMARK: &str =
    "software devices do the adapters' work, so these are not hardware's figures";

/// Returns the report, and the links to the nodes that are still up.
pub(crate) fn run(
    plan: &ClusterPlan,
    nodes: Vec<JoinedNode>,
    interrupt: &Interrupt,
    show_progress: &dyn Fn(&str),
) -> (Report, Vec<ControlLink>) {
    let pool = NodePool::new(plan, nodes, interrupt);
    let report = ClusterReportBuilder::new(plan.empty_result(), &pool.facts);
    let mut run = Coordinator { plan, pool, progress: RoundProgress::new(show_progress), report };
    let measured =
        run.choose_transport().and_then(|()| run.settle_srd()).and_then(|()| run.measure());
    let Coordinator { mut pool, progress, mut report, .. } = run;
    (report.result.rounds, report.result.rounds_done) =
        (progress.planned as u32, progress.done as u32);
    if let Err(reason) = measured {
        report.add_refusal(reason);
    }
    if plan.max_latency_ns.is_some() {
        report.require_known_round_trips();
    }
    pool.notice_losses();
    let is_interrupted = pool.is_interrupted();
    let (facts, links) = pool.into_facts_and_links();
    (report.finish(facts, is_interrupted), links)
}

/// What stays the same from rail to rail, and from pass to pass.
struct Layout {
    names: Vec<Arc<str>>,
    /// How many nodes were up when measuring began.
    nodes_up: usize,
    rounds: Vec<Vec<NodePair>>,
    rails: Vec<ClusterRail>,
    /// For each node, a number that it shares only with the nodes on the same machine.
    machine_ids: Vec<usize>,
    crosses_wires: bool,
}

/// Its methods fail with words for the user if these nodes cannot do what the flags ask for.
struct Coordinator<'a> {
    plan: &'a ClusterPlan,
    pool: NodePool<'a>,
    progress: RoundProgress<'a>,
    report: ClusterReportBuilder,
}

impl Coordinator<'_> {
    /// Leaves out the nodes that have no RDMA. If no node has it and the flags do not insist on it,
    /// all nodes stay and measure TCP.
    fn choose_transport(&mut self) -> Result<(), String> {
        let (job, machines) = (&self.pool.facts.job, self.pool.facts.machines());
        if job.path.via.is_some_and(|via| !via.is_rdma()) {
            return Ok(());
        }
        let reasons = machines.iter().map(|it| (*it)?.no_rdma_because()).enumerate();
        let lacking: Vec<(usize, String)> =
            reasons.filter_map(|(node, it)| Some((node, it?))).collect();
        let may_use_tcp = !job.path.needs_rdma() && !job.lists_ports();
        if let Some((_, reason)) = lacking.first()
            && may_use_tcp
            && lacking.len() == machines.iter().flatten().count()
        {
            log::debug!("no node has RDMA, so TCP is measured");
            self.report.add_tcp_fallback(reason);
            let job = &mut self.pool.facts.job;
            job.path.via = Some(Via::Tcp);
            job.validate().map_err(|refusal| format!("No node has RDMA, and {refusal}"))?;
            self.pool.resend_job();
            return Ok(());
        }
        for (node, reason) in lacking {
            let host = self.pool.facts.nodes[node].host.clone();
            self.pool.drop_out(node, Dropout::NotJoined(host, Fault::NoDevice { reason }));
        }
        Ok(())
    }

    /// Each pair of EFAs would take the best operation that the two have. Pairs could then not be
    /// compared, so all get one that every node has. What none could run is refused here.
    fn settle_srd(&mut self) -> Result<(), String> {
        let machines = self.pool.facts.machines();
        let rails = machines.iter().flatten().flat_map(|machine| machine.rails());
        let each: Option<Vec<SrdAbilities>> = rails.map(|port| port.srd).collect();
        let shared = each.into_iter().flatten().reduce(SrdAbilities::shared_with);
        let job = &mut self.pool.facts.job;
        let Some(srd) =
            shared.filter(|_| job.path.via.is_none_or(Via::is_rdma) && job.named_ports.is_empty())
        else {
            return Ok(());
        };
        for test in &mut job.tests {
            let Test::Transfer(plan) = test else {
                return Err("An EFA has no connections to set up: leave out --test connect".into());
            };
            if plan.kind == Kind::Bandwidth && plan.op.is_none() {
                plan.op = srd.for_stream(plan.immediate);
            }
            let as_srd = TransferPlan { qp_type: QpType::Srd, ..(**plan).clone() };
            as_srd.validate(Some(Via::Verbs))?;
        }
        (self.report.result.tests, self.report.result.workloads) =
            job.tests.iter().map(describe).unzip();
        self.pool.resend_job();
        Ok(())
    }

    fn measure(&mut self) -> Result<(), String> {
        let facts = &self.pool.facts;
        let names: Vec<Arc<str>> = facts.nodes.iter().map(|it| it.name.clone()).collect();
        let rounds = self.plan.schedule.rounds(&names)?;
        let machines = facts.machines();
        let nodes_up = machines.iter().flatten().count();
        let (spares, mut rails): (Vec<_>, Vec<_>) =
            rails::choose(&machines, &facts.job)?.into_iter().partition(|it| it.may_be_spare);
        let (machine_ids, crosses_wires) = identify_machines(&machines);
        let is_rdma = facts.job.path.via.is_none_or(Via::is_rdma);
        let is_software = is_rdma && rails.iter().any(|rail| !rail.is_hardware);
        self.report.result.remark = match crosses_wires {
            true => is_software.then(|| SOFTWARE_REMARK.into()),
            false => Some("all nodes are on one machine, so no wire was crossed".into()),
        };
        self.progress.planned = rounds.len() * rails.len();
        if nodes_up < 2 || self.pool.is_interrupted() {
            return Ok(());
        }
        if let Some(topology) = &self.plan.topology {
            let index = TopologyIndex::new(topology);
            for rail in &mut rails {
                rail.switches = index.map(facts, rail);
            }
            if rails.iter().all(|rail| rail.switches.is_empty()) {
                let nodes = facts.list(0..names.len().min(MOST_NAMES_SHOWN));
                return Err(format!("--topology has none of the nodes, such as {nodes}"));
            }
            self.report.add_switches(facts, &rails);
        }
        self.announce(nodes_up, &rails);
        self.report.add_plan(facts, &rounds, &rails, &spares);

        let layout = Layout { names, nodes_up, rounds, rails, machine_ids, crosses_wires };
        let started = Instant::now();
        self.progress.start(self.plan.repeat);
        for pass in 1.. {
            if self.plan.repeat.is_some() {
                self.report.begin_pass(model::report::now());
            }
            let measured = layout
                .rails
                .iter()
                .filter(|rail| self.measure_rail(&layout, rail, pass == 1))
                .count();
            let is_over = match self.plan.repeat {
                None => true,
                Some(Repeat::Passes(passes)) => pass >= passes,
                Some(Repeat::Time(time)) => started.elapsed() >= time,
            };
            if is_over || measured == 0 || self.pool.is_interrupted() {
                break;
            }
            self.progress.planned += layout.rounds.len() * layout.rails.len();
        }
        self.report.end_measuring(&self.pool.facts, units::nanos(started.elapsed()));
        Ok(())
    }

    /// Runs the pattern and the retests on one rail. Returns whether any pair ran.
    fn measure_rail(&mut self, layout: &Layout, rail: &ClusterRail, is_first_pass: bool) -> bool {
        let Layout { names, machine_ids, .. } = layout;
        if is_first_pass {
            self.report.add_ports(&self.pool.facts, rail, &layout.rails);
        }
        let on_rail = (0..names.len()).filter(|&node| rail.has(node)).count();
        let name = rail.name.as_ref().map_or("sockets".into(), |it| format!("rail {it}"));
        log::debug!("{on_rail} of {} nodes can be measured on {name}", names.len());
        if on_rail < 2 {
            self.progress.planned -= layout.rounds.len();
            return false;
        }
        let limits = self.plan.limits(rail, layout.crosses_wires);
        if let Some((bits, source)) = &limits.bits_per_second {
            log::debug!("any bandwidth must reach {}, which is {source}", units::bit_rate(*bits));
        }
        self.report.add_limits(&limits, layout.crosses_wires);
        let leaves: Vec<_> = (0..names.len()).map(|node| rail.switches.leaf_of(node)).collect();
        let is_quick = self.plan.schedule.pattern == Pattern::Quick;
        let by_leaf = is_quick.then(|| leaf_rounds::of_quick(&leaves, &layout.rounds));

        let (pool, progress) = (&mut self.pool, &mut self.progress);
        let mut runner = RailRunner { pool, progress, rail, machine_ids, retests: Vec::new() };
        let (pattern, skipped) =
            runner.run_pattern(by_leaf.as_ref().unwrap_or(&layout.rounds), limits.is_loaded);
        let (result, wire_up_ns) = (&mut self.report.result, runner.pool.wire_up_ns.take());
        if result.pattern == Pattern::AllToAll {
            result.wire_up_ns = result.wire_up_ns.max(wire_up_ns);
        }
        let found =
            isolate_faults(names, layout.nodes_up, &pattern, &limits, &rail.switches, &mut runner);
        let has_run = !pattern.is_empty();
        // A later pass in which nothing ran must not count as one in which the faults were gone.
        if has_run || is_first_pass {
            let is_cut_short = runner.pool.is_interrupted();
            let tests = RailTests { pattern, skipped, retests: runner.retests, is_cut_short };
            self.report.add_tests(&self.pool.facts, rail, &limits, tests, &found);
        }
        has_run
    }

    /// Tells the user what is about to run, and how long it will take.
    fn announce(&self, nodes_up: usize, rails: &[ClusterRail]) {
        let rounds = self.progress.planned;
        let length = match self.plan.round_time() {
            Some(time) => format!("about {}", roughly(time * rounds as u32)),
            None => "each as long as --count takes".into(),
        };
        let repeat = match self.plan.repeat {
            None => String::new(),
            Some(Repeat::Passes(passes)) => format!("; {} times", units::grouped(passes.into())),
            Some(Repeat::Time(time)) => format!("; again and again for {}", roughly(time)),
        };
        (self.progress.show)(&format!(
            "{} of {} are up. Pattern {}{}: {}, {length}{repeat}",
            units::grouped(nodes_up as u64),
            counted(self.pool.facts.nodes.len() as u64, "node"),
            self.plan.schedule.pattern,
            if rails.len() > 1 { format!(" on {} rails", rails.len()) } else { String::new() },
            counted(rounds as u64, "round"),
        ));
    }
}

/// Gives each node the index of the first node on the same machine, and says whether there are
/// several machines. Two nodes are on one machine if its name and its addresses are the same.
fn identify_machines(machines: &[Option<&Machine>]) -> (Vec<usize>, bool) {
    let mut firsts = HashMap::new();
    let mut first_on = |machine: &Machine, node| {
        let addresses: Vec<_> = machine.addresses.iter().map(|it| it.ip).collect();
        *firsts.entry((machine.name.clone(), addresses)).or_insert(node)
    };
    let ids =
        (0..).zip(machines).map(|(node, it)| it.map_or(node, |it| first_on(it, node))).collect();
    (ids, firsts.len() > 1)
}
