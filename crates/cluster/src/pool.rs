//! The coordinator's connections to all nodes. Only tasks and figures pass through them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use diagnose::cluster::{ClusterFacts, ClusterRail, Dropout, NodePair};
use measure::PeerLink;
use model::cluster::Reading;
use model::job::Listening;
use model::machine::needs_scope;
use model::{Cause, Fault, Interrupt, units};
use protocol::cluster::{PairTask, TaskBatch, TaskOutcome};
use protocol::{Message, out_of_turn};
use session::control::ControlLink;

use crate::join::{JoinedNode, ask, job_message};
use crate::plan::ClusterPlan;

/// The sleep between looks at the links. It is short while answers are arriving, and doubles up to
/// the longest while none are, to leave the CPU to a test on the same machine.
const SHORTEST_SLEEP: Duration = Duration::from_micros(200);
const LONGEST_SLEEP: Duration = Duration::from_millis(5);

/// All nodes of the run. A node is identified by its index.
pub(crate) struct NodePool<'a> {
    pub facts: ClusterFacts,
    /// Of the last synchronized test in which every connection was made, the time until all were up.
    pub wire_up_ns: Option<u64>,
    /// A node has a link for as long as it is up.
    links: Vec<Option<ControlLink>>,
    interrupt: &'a Interrupt,
    /// A node that has not finished after this long is stuck, even if it still sends heartbeats.
    longest_round: Duration,
}

impl<'a> NodePool<'a> {
    pub fn new(plan: &ClusterPlan, nodes: Vec<JoinedNode>, interrupt: &'a Interrupt) -> Self {
        for JoinedNode { facts, link } in &nodes {
            match link {
                Some(link) => log::debug!("{} joined, from {}", facts.name, link.peer),
                None => facts.dropout.iter().for_each(|it| log::debug!("{} {it}", facts.name)),
            }
        }
        let (nodes, links) = nodes.into_iter().map(|it| (it.facts, it.link)).unzip();
        let facts = ClusterFacts { job: plan.job.clone(), nodes, via: None };
        let longest_round = plan.longest_round();
        let mut pool = Self { facts, wire_up_ns: None, links, interrupt, longest_round };
        pool.open_local_nodes();
        pool
    }

    /// A node that the coordinator reaches over loopback may be listening only there. It is told to
    /// listen also on the addresses at which the other machines reach this one.
    fn open_local_nodes(&mut self) {
        let is_local = |link: &&ControlLink| link.peer.ip().is_loopback();
        let remote = self.links.iter().flatten().filter(|it| !is_local(it));
        let addresses: BTreeSet<IpAddr> = remote.map(|link| link.local.ip()).collect();
        for node in (0..self.links.len()).filter(|_| !addresses.is_empty()) {
            let Some(link) = self.links[node].as_ref().filter(is_local) else { continue };
            let listen = Message::ListenAlso { addresses: addresses.iter().copied().collect() };
            // That message has no answer. The job is sent again, so that its answer shows that the
            // node is listening.
            let asked = link.send(&listen).and_then(|()| ask(link, &job_message(&self.facts.job)));
            if let Err(fault) = asked {
                self.drop_out(node, Dropout::Lost(fault));
            }
        }
    }

    pub fn into_facts_and_links(self) -> (ClusterFacts, Vec<ControlLink>) {
        (self.facts, self.links.into_iter().flatten().collect())
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }

    pub fn is_up(&self, node: usize) -> bool {
        self.links[node].is_some()
    }

    /// Closes the node's link. Only the first reason for that is kept.
    pub fn drop_out(&mut self, node: usize, why: Dropout) {
        if self.links[node].take().is_some() {
            log::debug!("{} {why}", self.facts.nodes[node].name);
            self.facts.nodes[node].dropout = Some(why);
        }
    }

    /// After an interrupt, a node that goes is not counted as lost. A launcher sends its signal to
    /// all ranks at once.
    fn lose(&mut self, node: usize, fault: Fault) {
        if !self.is_interrupted() {
            self.drop_out(node, Dropout::Lost(fault));
        }
    }

    /// Finds the nodes that have died while nothing was asked of them.
    pub fn notice_losses(&mut self) {
        for node in 0..self.links.len() {
            if let Some(Err(fault)) = self.links[node].as_ref().map(|it| it.stop_flags().check()) {
                self.lose(node, fault);
            }
        }
    }

    /// Gives every node the job again, after it has changed.
    pub fn resend_job(&mut self) {
        let message = job_message(&self.facts.job);
        (0..self.links.len()).for_each(|node| self.send(node, &message));
        self.answers((0..self.links.len()).collect());
    }

    /// Runs the pairs at the same time, and returns a reading for each, or `None` after an interrupt.
    ///
    /// With `is_synchronized`, all pairs wait for each other before each test of the job, so that
    /// their traffic really overlaps.
    pub fn run(
        &mut self,
        pairs: &[NodePair],
        rail: &ClusterRail,
        is_synchronized: bool,
    ) -> Option<Vec<Reading>> {
        if !is_synchronized {
            return self.run_tasks(pairs, rail, None);
        }
        let mut readings = vec![Reading::default(); pairs.len()];
        for test in 0..self.facts.job.tests.len() {
            let more = self.run_tasks(pairs, rail, Some(test))?;
            readings = readings.into_iter().zip(more).map(|(it, more)| it.and(more)).collect();
        }
        Some(readings)
    }

    fn run_tasks(
        &mut self,
        pairs: &[NodePair],
        rail: &ClusterRail,
        synchronized_test: Option<usize>,
    ) -> Option<Vec<Reading>> {
        // For each client: the indexes of its pairs, and a task for each.
        let mut batches: BTreeMap<usize, (Vec<usize>, Vec<PairTask>)> = BTreeMap::new();
        for (index, &pair) in pairs.iter().enumerate() {
            if let Some(task) = self.task(pair, rail) {
                batches.entry(pair[0]).or_default().extend([(index, task)]);
            }
        }
        for (&node, (_, tasks)) in &mut batches {
            let tasks = std::mem::take(tasks);
            self.send(node, &Message::RunTasks(TaskBatch { tasks, synchronized_test }));
        }
        if synchronized_test.is_some() {
            self.answers(batches.keys().copied().collect())?;
            batches.keys().for_each(|&node| self.send(node, &Message::Go));
        }
        let mut outcomes: Vec<Option<TaskOutcome>> = vec![None; pairs.len()];
        for (node, answer) in self.answers(batches.keys().copied().collect())? {
            let indexes = &batches[&node].0;
            match answer {
                Message::Done { outcomes: own } if own.len() == indexes.len() => {
                    indexes.iter().zip(own).for_each(|(&index, it)| outcomes[index] = Some(it));
                }
                Message::Refused { fault } => self.drop_out(node, Dropout::Lost(fault)),
                _ => self.drop_out(node, Dropout::Lost(out_of_turn())),
            }
        }
        self.notice_losses();
        self.add_counters(pairs, &outcomes);
        let sound = outcomes.iter().map(|it| it.as_ref().filter(|it| it.reading.failure.is_none()));
        let connected: Option<Vec<u64>> = sound.map(|it| it?.connected_ns).collect();
        self.wire_up_ns = connected.into_iter().flatten().max().or(self.wire_up_ns);
        Some(pairs.iter().zip(outcomes).map(|(&pair, it)| self.record(pair, it)).collect())
    }

    /// `None` if either node is no longer up.
    fn task(&self, [from, to]: NodePair, rail: &ClusterRail) -> Option<PairTask> {
        let address = address_to_dial(self.links[from].as_ref()?, self.links[to].as_ref()?);
        let server = &self.facts.nodes[to];
        Some(PairTask {
            host: server.host.clone(),
            at: Listening { address, port: server.port },
            machine: server.snapshot.as_ref()?.machine.name.clone(),
            rail: rail.port(from).zip(rail.port(to)).map(|(a, b)| [a.clone(), b.clone()]),
        })
    }

    /// A counter covers a whole port, so all pairs of a node that ran at the same time report the
    /// same rise. The largest is taken, and not their sum.
    fn add_counters(&mut self, pairs: &[NodePair], outcomes: &[Option<TaskOutcome>]) {
        let mut largest = BTreeMap::<(usize, &String), u64>::new();
        for (pair, outcome) in pairs.iter().zip(outcomes) {
            for (&node, rises) in pair.iter().zip(outcome.iter().flat_map(|it| &it.counters)) {
                for (name, &rise) in rises {
                    let known = largest.entry((node, name)).or_default();
                    *known = rise.max(*known);
                }
            }
        }
        for ((node, name), rise) in largest {
            let total = self.facts.nodes[node].counters.entry(name.clone()).or_default();
            *total = total.saturating_add(rise);
        }
    }

    /// Keeps what the outcome says about the nodes, and returns the pair's reading.
    fn record(&mut self, pair: NodePair, outcome: Option<TaskOutcome>) -> Reading {
        let Some(outcome) = outcome else {
            let lost = pair.into_iter().find(|&node| !self.is_up(node)).unwrap_or(pair[0]);
            let summary = format!("{} was lost", self.facts.nodes[lost].name);
            return Reading::failed(Cause::PEER_LOST, summary);
        };
        self.facts.via = self.facts.via.or(outcome.via);
        for (node, placement) in pair.into_iter().zip(outcome.placements.iter().flatten()) {
            self.facts.nodes[node].placement.add(placement);
        }
        outcome.reading
    }

    fn send(&mut self, node: usize, message: &Message) {
        if let Some(Err(fault)) = self.links[node].as_ref().map(|link| link.send(message)) {
            self.lose(node, fault);
        }
    }

    /// Waits for the next message from each of these nodes. A node that is lost meanwhile is left
    /// out. Returns `None` if the run is interrupted.
    fn answers(&mut self, mut awaited: Vec<usize>) -> Option<Vec<(usize, Message)>> {
        let (start, mut sleep, mut answers) = (Instant::now(), SHORTEST_SLEEP, Vec::new());
        while !self.is_interrupted() {
            let (before, is_overdue) = (awaited.len(), start.elapsed() > self.longest_round);
            awaited.retain(|&node| {
                let Some(link) = &self.links[node] else { return false };
                let flags = link.stop_flags();
                let answer = if flags.has_message() || flags.check().is_err() {
                    link.receive()
                } else if is_overdue {
                    let time = units::round_time(units::nanos(self.longest_round));
                    Err(Fault::peer_lost(format!("its test was stuck for {time}")))
                } else {
                    return true;
                };
                answer.map_or_else(|fault| self.lose(node, fault), |it| answers.push((node, it)));
                false
            });
            if awaited.is_empty() {
                return (!self.is_interrupted()).then_some(answers);
            }
            let has_news = awaited.len() < before;
            sleep = if has_news { SHORTEST_SLEEP } else { (sleep * 2).min(LONGEST_SLEEP) };
            thread::sleep(sleep);
        }
        None
    }
}

/// The address at which a client can reach a server, judged from the coordinator's links to the
/// two. With `None`, the client looks up the server's name.
fn address_to_dial(client: &ControlLink, server: &ControlLink) -> Option<IpAddr> {
    match server.peer.ip() {
        // The server is on the coordinator's machine, so it is where the client reaches us.
        ours if ours.is_loopback() && !client.peer.ip().is_loopback() => Some(client.local.ip()),
        // The scope of a link-local address is valid only on the coordinator's machine.
        address => Some(address).filter(|&it| !needs_scope(it)),
    }
}
