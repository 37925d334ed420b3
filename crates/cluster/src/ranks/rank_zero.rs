//! Rank 0: it waits for the other ranks to connect, and gives each its name.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use diagnose::cluster::{Dropout, MissingRank, NodeFacts};
use itertools::Itertools;
use measure::{PeerLink, StopFlags};
use model::{Fault, Interrupt, Report};
use protocol::Message;
use session::control::{ControlLink, greet_client};

use super::server;
use super::verdict::{OpenPort, WaitingRanks};
use crate::join::{JoinedNode, Joiner};
use crate::rendezvous::LaunchedJob;

/// Calls `coordinate` with all ranks in order, while rank 0's own server runs. It returns
/// the report, and the links to the ranks that are still up.
pub(crate) fn serve_as_rank_zero(
    launch: &LaunchedJob,
    joiner: &Joiner<'_>,
    coordinate: impl FnOnce(Vec<JoinedNode>) -> (Report, Vec<ControlLink>),
) -> Result<(Report, WaitingRanks), Fault> {
    // The server begins on loopback. Which of this machine's addresses the other ranks use is only
    // known once they have connected.
    let (loopback, stop) = (Ipv4Addr::LOCALHOST, Interrupt::default());
    let server = server::bind(loopback.into(), &joiner.key.0, &stop)?;
    server::run_during(&server, &stop, || {
        let (machine, (listener, port)) = (server.machine()?, launch.listen()?);
        log::debug!("rank 0 of {} waits for the others on port {port}", launch.size);
        let address_file = launch.write_address_file(&machine, port);
        let name = launch.own_host.as_deref().unwrap_or_default();
        let own = joiner.dial(NodeFacts::new(name, &loopback.to_string(), server.address.port()));
        let Arrivals { mut by_rank, wrong_keys } = wait_for_all(launch, joiner, &listener, own)?;
        let open_port = launch.shares_verdict.then(|| OpenPort::new(listener));

        let unwritten_file = launch.address_file().zip(address_file.err().map(|it| it.to_string()));
        let waited = launch.time_to_meet;
        let missing = Dropout::RankMissing(MissingRank { waited, unwritten_file, wrong_keys });
        let absent = || JoinedNode::absent(missing.clone(), NodeFacts::default());
        let mut nodes =
            (0..launch.size).map(|rank| by_rank.remove(&rank).unwrap_or_else(absent)).collect_vec();
        name_ranks(&mut nodes, &launch.hosts);
        let (report, links) = coordinate(nodes);
        Ok((report, open_port.map(|port| WaitingRanks::new(links, port)).unwrap_or_default()))
    })
}

struct Arrivals {
    by_rank: BTreeMap<u32, JoinedNode>,
    /// The addresses from which someone connected with another key.
    wrong_keys: BTreeSet<IpAddr>,
}

/// Accepts ranks until all have come, the time is up, or the run is interrupted. `own` is rank 0.
fn wait_for_all(
    launch: &LaunchedJob,
    joiner: &Joiner<'_>,
    listener: &TcpListener,
    own: JoinedNode,
) -> Result<Arrivals, Fault> {
    let (stop_flags, start) = (StopFlags::new(joiner.interrupt.clone())?, Instant::now());
    let arrivals = Mutex::new(Arrivals { by_rank: [(0, own)].into(), wrong_keys: [].into() });
    let lock = || arrivals.lock().unwrap();
    let is_waiting = |Arrivals { by_rank, wrong_keys }: &Arrivals| {
        let missing = launch.size as usize - by_rank.len();
        // If wrong keys account for all missing ranks, there is little reason to wait.
        let is_futile = wrong_keys.len() >= missing && start.elapsed() >= joiner.timeout();
        missing > 0 && !is_futile && start.elapsed() < launch.time_to_meet
    };
    let receive = |stream, peer: IpAddr| match admit(launch, joiner, stream) {
        Ok((rank, node)) => {
            let by_rank = &mut lock().by_rank;
            // Kubernetes may replace a pod while the others are still starting.
            if !by_rank.get(&rank).is_some_and(is_connected) {
                log::debug!("rank {rank} has come, from {peer}");
                by_rank.insert(rank, node);
            }
        }
        Err(Fault::WrongKey { .. }) => _ = lock().wrong_keys.insert(peer.to_canonical()),
        Err(fault) => log::debug!("turned away {peer}: {fault}"),
    };
    thread::scope(|scope| {
        while is_waiting(&lock()) && stop_flags.check().is_ok() {
            if stop_flags.sleep(&[listener.as_fd()])
                && let Ok((stream, peer)) = listener.accept()
            {
                // If no thread can be started, the connection is closed and the rank tries again.
                _ = thread::Builder::new().spawn_scoped(scope, move || receive(stream, peer.ip()));
            }
        }
    });
    Ok(arrivals.into_inner().unwrap())
}

fn is_connected(node: &JoinedNode) -> bool {
    node.link.as_ref().is_some_and(|link| link.stop_flags().connection_lost().is_none())
}

/// Accepts a connection if it proves the key and comes from a rank of this job.
fn admit(
    launch: &LaunchedJob,
    joiner: &Joiner<'_>,
    stream: TcpStream,
) -> Result<(u32, JoinedNode), Fault> {
    let greeted = greet_client(stream, Some(&joiner.key.0), joiner.timeout(), joiner.interrupt)?;
    let link = ControlLink::new(greeted, joiner.timeout(), Interrupt::default())?;
    match link.receive()? {
        Message::Join { job, rank, port, host }
            if job == launch.id() && (1..launch.size).contains(&rank) =>
        {
            link.send(&Message::Prepared)?;
            let facts =
                NodeFacts::new(&host.unwrap_or_default(), &link.peer.ip().to_string(), port);
            Ok((rank, joiner.join(facts, Ok(link))))
        }
        _ => Err(Fault::protocol("it is of another job")),
    }
}

/// Names each rank after its host, and adds its number if ranks share that host.
///
/// The launcher's name for the host is preferred to the machine's own, because `scontrol` takes
/// that one. It comes from the rank itself, or else from `listed_hosts`.
fn name_ranks(nodes: &mut [JoinedNode], listed_hosts: &[String]) {
    // In a heterogeneous job, Slurm sorts its list of hosts, so it is not in the order of the ranks.
    let mut names = nodes.iter().map(|node| &*node.facts.name).zip(listed_hosts);
    let is_in_order = names.all(|(name, host)| name.is_empty() || name == host);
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
