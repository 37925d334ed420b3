//! Probes the peers in turn, in a thread of its own.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use model::hostlist::split_port;
use model::monitor::probe::ProbeRound;
use model::port_list::PortList;
use model::serve_flags::DEFAULT_PORT;
use model::{Interrupt, Job, units};

/// A peer is probed at most once in this many intervals.
const INTERVALS_A_PEER: u32 = 10;
/// However many peers there are, this many intervals pass between two. That bounds the cost.
const LEAST_INTERVALS: u32 = 2;
/// It must be longer than a round on one rail, or lost probes would end that round.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The rounds that have ended. Its thread ends after a signal, or once this is dropped.
pub struct Prober(Receiver<(String, ProbeRound)>);

impl Prober {
    /// Each of `peers` is a host, perhaps with a port. `ports` is `--device`.
    pub fn start(
        peers: Vec<String>,
        ports: PortList,
        interval: Duration,
        interrupt: Interrupt,
    ) -> std::io::Result<Self> {
        let (sender, rounds) = sync_channel(1);
        let every_rail = ports.every_rail || ports.named.is_empty();
        let job = Job {
            timeout_ns: units::nanos(TIMEOUT),
            every_rail,
            named_ports: ports.named,
            excluded_ports: ports.excluded,
            ..Job::default()
        };
        std::thread::Builder::new()
            .spawn(move || keep_probing(peers, &job, interval, &interrupt, &sender))?;
        Ok(Self(rounds))
    }

    /// It does not wait.
    pub fn take_rounds(&self) -> Vec<(String, ProbeRound)> {
        self.0.try_iter().collect()
    }
}

fn keep_probing(
    mut peers: Vec<String>,
    job: &Job,
    interval: Duration,
    interrupt: &Interrupt,
    rounds: &SyncSender<(String, ProbeRound)>,
) {
    // Nodes that start together with one list should not all probe the same peer at once.
    let mut next = std::process::id() as usize;
    while !peers.is_empty() {
        next %= peers.len();
        let (host, port) = split_port(&peers[next]);
        let job =
            Job { host: Some(host.to_owned()), port: port.unwrap_or(DEFAULT_PORT), ..job.clone() };
        let Some(round) = session::client::probe(host, &job, interrupt) else {
            log::debug!("{host} is this machine, and is not probed");
            peers.remove(next);
            continue;
        };
        if interrupt.load(Relaxed) || rounds.send((peers[next].clone(), round)).is_err() {
            return;
        }
        next += 1;
        std::thread::sleep(
            (interval * INTERVALS_A_PEER / peers.len() as u32).max(interval * LEAST_INTERVALS),
        );
    }
}
