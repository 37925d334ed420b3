//! Having nodes measure each other. No traffic but orders and figures passes through here.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use diagnose::cluster::Ends;
use measure::PeerLink;
use model::cluster::Reading;
use model::job::Listening;
use model::{Cause, Fault, Interrupt, Job, Via, units};
use protocol::cluster::{PairTask, TaskBatch, TaskOutcome};
use protocol::{Message, out_of_turn};
use session::control::ControlLink;

use super::member::{self, Member};
use super::rails::Rail;

/// Between looks at the links: short while answers come, and long enough to leave the CPU alone.
const NAPS: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(5)];

pub(super) struct Fleet<'a> {
    pub members: Vec<Member>,
    pub job: Job,
    pub interrupt: &'a Interrupt,
    /// What the nodes chose.
    pub via: Option<Via>,
    /// Of the last cued run in which every connection was made.
    pub wire_up_ns: Option<u64>,
    /// A node that still shows life after this long is stuck.
    pub patience: Duration,
}

pub(super) fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// Where one node dials another, given our links to the two. `None` leaves it to the name.
fn address_from(source: &ControlLink, target: &ControlLink) -> Option<IpAddr> {
    match target.peer.ip() {
        // A node on our own machine is where the source reaches us.
        ours if ours.is_loopback() && !source.peer.ip().is_loopback() => Some(source.local.ip()),
        // Its scope is ours, and only its name can give the source's.
        address => Some(address).filter(|&it| !is_link_local(it)),
    }
}

/// Has each node that we reach by loopback listen where the nodes of other machines will dial it.
pub(super) fn open_local_nodes(mut members: Vec<Member>, job: &Job) -> Vec<Member> {
    let is_local = |link: &&ControlLink| link.peer.ip().is_loopback();
    let remote = members.iter().filter_map(|it| it.link.as_ref()).filter(|it| !is_local(it));
    let addresses: BTreeSet<IpAddr> = remote.map(|link| link.local.ip()).collect();
    for node in members.iter_mut().filter(|_| !addresses.is_empty()) {
        let Some(link) = node.link.as_ref().filter(is_local) else { continue };
        let listen = Message::ListenAlso { addresses: addresses.iter().copied().collect() };
        // Its answer to the job shows that it listens by now.
        let enlist = Message::ClusterJob { job: Box::new(job.clone()) };
        if let Err(fault) = link.send(&listen).and_then(|()| member::ask(link, &enlist)) {
            node.lose(fault);
        }
    }
    members
}

impl Fleet<'_> {
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }

    pub fn is_up(&self, node: usize) -> bool {
        self.members[node].link.is_some()
    }

    /// Runs the pairs at once. `is_cued` starts each test on all at the same moment.
    pub fn run(&mut self, pairs: &[Ends], rail: &Rail, is_cued: bool) -> Option<Vec<Reading>> {
        if !is_cued {
            return self.order(pairs, rail, None);
        }
        let mut readings = vec![Reading::default(); pairs.len()];
        for test in 0..self.job.tests.len() {
            let more = self.order(pairs, rail, Some(test))?;
            readings = readings.into_iter().zip(more).map(|(it, more)| it.and(more)).collect();
        }
        Some(readings)
    }

    fn order(
        &mut self,
        pairs: &[Ends],
        rail: &Rail,
        synchronized_test: Option<usize>,
    ) -> Option<Vec<Reading>> {
        let mut orders: BTreeMap<usize, (Vec<usize>, Vec<PairTask>)> = BTreeMap::new();
        for (place, &ends) in pairs.iter().enumerate() {
            if let Some(task) = self.task(ends, rail) {
                let (places, tasks) = orders.entry(ends[0]).or_default();
                places.push(place);
                tasks.push(task);
            }
        }
        for (&node, (_, tasks)) in &mut orders {
            self.send(
                node,
                &Message::RunTasks(TaskBatch { tasks: std::mem::take(tasks), synchronized_test }),
            );
        }
        if synchronized_test.is_some() {
            self.answers(orders.keys().copied().collect())?;
            orders.keys().for_each(|&node| self.send(node, &Message::Go));
        }
        let mut outcomes: Vec<Option<TaskOutcome>> = vec![None; pairs.len()];
        for (node, answer) in self.answers(orders.keys().copied().collect())? {
            match answer {
                Message::Done { outcomes: own } if own.len() == orders[&node].0.len() => {
                    orders[&node]
                        .0
                        .iter()
                        .zip(own)
                        .for_each(|(&place, it)| outcomes[place] = Some(it));
                }
                Message::Refused { fault } => self.members[node].lose(fault),
                _ => self.members[node].lose(out_of_turn()),
            }
        }
        self.notice_losses();
        self.count(pairs, &outcomes);
        let connected = outcomes
            .iter()
            .map(|it| it.as_ref().filter(|it| it.reading.failure.is_none())?.connected_ns);
        self.wire_up_ns = connected
            .collect::<Option<Vec<_>>>()
            .and_then(|all| all.into_iter().max())
            .or(self.wire_up_ns);
        Some(pairs.iter().zip(outcomes).map(|(&ends, outcome)| self.take(ends, outcome)).collect())
    }

    fn task(&self, [from, to]: Ends, rail: &Rail) -> Option<PairTask> {
        let (source, target) = (self.members[from].link.as_ref()?, &self.members[to]);
        let address = address_from(source, target.link.as_ref()?);
        Some(PairTask {
            host: target.host.clone(),
            at: Listening { address, port: target.port },
            machine: target.checkup.as_ref()?.machine.name.clone(),
            rail: rail.ports(from, to),
        })
    }

    /// Counters cover a whole port, so a node's pairs that ran at once all saw the same rise.
    fn count(&mut self, pairs: &[Ends], outcomes: &[Option<TaskOutcome>]) {
        let mut most = BTreeMap::<(usize, &String), u64>::new();
        for (ends, outcome) in pairs.iter().zip(outcomes) {
            for (&node, rises) in ends.iter().zip(outcome.iter().flat_map(|it| &it.counters)) {
                for (name, &rise) in rises {
                    most.entry((node, name)).and_modify(|it| *it = rise.max(*it)).or_insert(rise);
                }
            }
        }
        for ((node, name), rise) in most {
            let total = self.members[node].counters.entry(name.clone()).or_default();
            *total = total.saturating_add(rise);
        }
    }

    fn take(&mut self, ends: Ends, outcome: Option<TaskOutcome>) -> Reading {
        let Some(outcome) = outcome else {
            let lost = ends.into_iter().find(|&node| !self.is_up(node)).unwrap_or(ends[0]);
            return Reading::failed(
                Cause::PEER_LOST,
                format!("{} was lost", self.members[lost].name),
            );
        };
        self.via = self.via.or(outcome.via);
        for (node, placement) in ends.into_iter().zip(outcome.placements.iter().flatten()) {
            self.members[node].placement.add(placement);
        }
        outcome.reading
    }

    pub fn send(&mut self, node: usize, message: &Message) {
        if let Some(Err(fault)) = self.members[node].link.as_ref().map(|link| link.send(message)) {
            self.lose(node, fault);
        }
    }

    /// Nodes that go as the run is interrupted were signalled with us.
    fn lose(&mut self, node: usize, fault: Fault) {
        if !self.is_interrupted() {
            self.members[node].lose(fault);
        }
    }

    /// The next message of each that is still there. `None` if the run is interrupted.
    pub fn answers(&mut self, mut awaited: Vec<usize>) -> Option<Vec<(usize, Message)>> {
        let (start, mut nap, mut answers) = (Instant::now(), NAPS[0], Vec::new());
        while !self.is_interrupted() {
            let (before, overdue) =
                (awaited.len(), Some(self.patience).filter(|it| start.elapsed() > *it));
            awaited.retain(|&node| {
                let Some(link) = &self.members[node].link else { return false };
                let heard = match overdue {
                    _ if link.stop_flags().has_message() || link.stop_flags().check().is_err() => {
                        link.receive()
                    }
                    Some(time) => Err(Fault::peer_lost(format!(
                        "its test was stuck for {}",
                        units::round_time(units::nanos(time))
                    ))),
                    None => return true,
                };
                heard.map_or_else(
                    |fault| self.lose(node, fault),
                    |message| answers.push((node, message)),
                );
                false
            });
            if awaited.is_empty() {
                return (!self.is_interrupted()).then_some(answers);
            }
            nap = if awaited.len() < before { NAPS[0] } else { (nap * 2).min(NAPS[1]) };
            thread::sleep(nap);
        }
        None
    }

    /// Of nodes that were asked for nothing.
    pub fn notice_losses(&mut self) {
        for node in 0..self.members.len() {
            if let Some(Err(fault)) =
                self.members[node].link.as_ref().map(|link| link.stop_flags().check())
            {
                self.lose(node, fault);
            }
        }
    }
}
