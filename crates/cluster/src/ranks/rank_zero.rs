//! Rank 0: it waits for the other ranks to connect, and gives each its name.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use diagnose::cluster::{Dropout, MissingRank, NodeFacts};
use itertools::Itertools;
use measure::{PeerLink, StopFlags};
use model::{Fault, Interrupt, Job};
use protocol::Message;
use session::control::{ControlLink, dial, greet_client};
use session::serve::Server;

use super::{TIMEOUTS_TO_MEET, server};
use crate::join::{JoinedNode, NamedKey, greet};
use crate::rendezvous::LaunchedJob;

/// Calls `coordinate` with all ranks in order, while rank 0's own server runs.
pub(crate) fn serve_as_rank_zero<T>(
    launch: &LaunchedJob,
    job: &Job,
    interrupt: &Interrupt,
    coordinate: impl FnOnce(Vec<JoinedNode>) -> T,
) -> Result<T, Fault> {
    let (key, stop) = (&session::key::load()?, Interrupt::default());
    // The server begins on loopback. Which of this machine's addresses the other ranks use is only
    // known once they have connected.
    let server = server::bind(Ipv4Addr::LOCALHOST.into(), &key.0, &stop)?;
    let timeout = Duration::from_nanos(job.timeout_ns);
    let rank_zero = RankZero { launch, job, key, timeout, interrupt };
    server::run_during(&server, &stop, || rank_zero.gather(&server).map(coordinate))
}

struct RankZero<'a> {
    launch: &'a LaunchedJob,
    job: &'a Job,
    key: &'a NamedKey,
    timeout: Duration,
    interrupt: &'a Interrupt,
}

#[derive(Default)]
struct Arrivals {
    by_rank: BTreeMap<u32, JoinedNode>,
    /// The addresses from which someone connected with another key.
    wrong_keys: BTreeSet<IpAddr>,
}

impl RankZero<'_> {
    fn gather(&self, server: &Server) -> Result<Vec<JoinedNode>, Fault> {
        let Self { launch, job, key, timeout, interrupt } = *self;
        let machine = server.machine()?;
        let (listener, port) = launch.listen()?;
        log::debug!("rank 0 of {} waits for the others on port {port}", launch.size);
        let address_file = launch.write_address_file(&machine, port);
        let (host, port) = (Ipv4Addr::LOCALHOST.to_string(), server.address.port());
        let link =
            dial(&host, port, timeout, interrupt).and_then(|it| greet(it, key, job, interrupt));
        let own =
            JoinedNode::new(launch.own_host.as_deref().unwrap_or_default(), &host, port, link, job);
        let arrivals = Mutex::new(Arrivals { by_rank: [(0, own)].into(), ..Arrivals::default() });
        self.wait_for_all(&listener, &arrivals)?;

        let Arrivals { mut by_rank, wrong_keys } = arrivals.into_inner().unwrap();
        let unwritten_file = launch.address_file().zip(address_file.err().map(|it| it.to_string()));
        let missing =
            MissingRank { waited: timeout * TIMEOUTS_TO_MEET, unwritten_file, wrong_keys };
        let absent =
            || JoinedNode::absent(NodeFacts::default(), Dropout::RankMissing(missing.clone()));
        let mut nodes: Vec<_> =
            (0..launch.size).map(|rank| by_rank.remove(&rank).unwrap_or_else(absent)).collect();
        name_ranks(&mut nodes, &launch.hosts);
        Ok(nodes)
    }

    fn wait_for_all(
        &self,
        listener: &TcpListener,
        arrivals: &Mutex<Arrivals>,
    ) -> Result<(), Fault> {
        let (stop_flags, start) = (StopFlags::new(self.interrupt.clone())?, Instant::now());
        let is_waiting = || {
            let (Arrivals { by_rank, wrong_keys }, size) =
                (&*arrivals.lock().unwrap(), self.launch.size as usize);
            // If wrong keys account for all missing ranks, there is little reason to wait.
            let timeouts =
                if by_rank.len() + wrong_keys.len() >= size { 1 } else { TIMEOUTS_TO_MEET };
            by_rank.len() < size && start.elapsed() < self.timeout * timeouts
        };
        thread::scope(|scope| {
            while is_waiting() && stop_flags.check().is_ok() {
                let is_ready = stop_flags.sleep(&[listener.as_fd()]);
                let Some(Ok((stream, peer))) = is_ready.then(|| listener.accept()) else {
                    continue;
                };
                // If no thread can be started, the connection is closed and the rank tries again.
                let _ =
                    thread::Builder::new().spawn_scoped(scope, move || match self.admit(stream) {
                        Ok((rank, node)) => {
                            _ = arrivals.lock().unwrap().by_rank.entry(rank).or_insert(node)
                        }
                        Err(Fault::WrongKey { .. }) => {
                            arrivals.lock().unwrap().wrong_keys.insert(peer.ip().to_canonical());
                        }
                        Err(fault) => log::debug!("turned away {peer}: {fault}"),
                    });
            }
        });
        Ok(())
    }

    /// Accepts a connection if it proves the key and comes from a rank of this job.
    fn admit(&self, stream: TcpStream) -> Result<(u32, JoinedNode), Fault> {
        let greeted = greet_client(stream, Some(&self.key.0), self.timeout, self.interrupt)?;
        let link = ControlLink::new(greeted, self.timeout, Interrupt::default())?;
        match link.receive()? {
            Message::Join { job, rank, port, host }
                if job == self.launch.id() && (1..self.launch.size).contains(&rank) =>
            {
                link.send(&Message::Prepared)?;
                let (name, address) = (host.unwrap_or_default(), link.peer.ip().to_string());
                Ok((rank, JoinedNode::new(&name, &address, port, Ok(link), self.job)))
            }
            _ => Err(Fault::protocol("it is of another job")),
        }
    }
}

/// Names each rank after its host, and adds its number if ranks share that host.
///
/// The launcher's name for the host is preferred to the machine's own, because `scontrol` takes
/// that one. It comes from the rank itself, or else from `listed_hosts`.
fn name_ranks(nodes: &mut [JoinedNode], listed_hosts: &[String]) {
    // In a heterogeneous job, Slurm sorts its list of hosts, so it is not in the order of the ranks.
    let is_in_order = nodes
        .iter()
        .zip(listed_hosts)
        .all(|(node, host)| node.facts.name.is_empty() || *node.facts.name == **host);
    for (rank, JoinedNode { facts, .. }) in nodes.iter_mut().enumerate() {
        let from_rank = Some(facts.name.to_string()).filter(|name| !name.is_empty());
        let listed = listed_hosts.get(rank).filter(|_| is_in_order);
        let own = facts.snapshot.as_ref().map(|it| &it.machine.name);
        facts.host = from_rank.or(listed.or(own).cloned()).unwrap_or_default();
    }
    let ranks_on = nodes.iter().counts_by(|node| node.facts.host.clone());
    for (rank, JoinedNode { facts, .. }) in nodes.iter_mut().enumerate() {
        facts.name = match &*facts.host {
            "" => format!("rank#{rank}").into(),
            host if ranks_on[host] == 1 => host.into(),
            host => format!("{host}#{rank}").into(),
        };
    }
}
