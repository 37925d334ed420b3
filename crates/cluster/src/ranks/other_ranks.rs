//! A rank other than 0: it finds rank 0, and then does what rank 0 asks.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use diagnose::cluster::{rank_cannot_join, rank_zero_not_found};
use model::{Fault, Finding, Interrupt};
use protocol::Message;
use session::control::{ControlLink, dial, greet_server};
use session::serve::Server;

use super::server;
use super::verdict::wait_for_rank_zero_to_end;
use crate::join::ask;
use crate::rendezvous::LaunchedJob;

/// The time for one attempt to connect. It is short, because some of rank 0's addresses may lead nowhere.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a rank stays after a signal. A launcher signals all ranks at once, and rank 0 must get
/// its own signal before it sees the others go, or it would report them as lost.
const STAY_AFTER_SIGNAL: Duration = Duration::from_secs(1);

/// The pause between two searches for rank 0. It grows, so that a thousand pods that wait for
/// minutes do not flood the cluster's DNS.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How the run ended for a rank other than 0.
pub enum RankEnd {
    /// Rank 0 has delivered its report.
    Verdict {
        /// Whether the run succeeded.
        ok: bool,
    },
    /// The rank joined, and its connection ended without a verdict.
    NoVerdict,
    /// The rank could not join.
    NotJoined,
}

/// Takes part in the run as a rank other than 0, and returns when the coordinator has finished.
///
/// `show_failure` is told why this rank could not join. Whatever goes wrong later is in rank 0's report.
pub fn serve_as_rank(
    launch: &LaunchedJob,
    timeout: Duration,
    interrupt: &Interrupt,
    show_failure: &dyn Fn(Finding),
) -> RankEnd {
    let (stop, mut rank_zero) = (&Interrupt::default(), None);
    let failed = |why| {
        show_failure(why);
        RankEnd::NotJoined
    };
    let served = match join(launch, timeout, interrupt, stop, &mut rank_zero) {
        Ok(Some((server, link))) => server::run_during(&server, stop, || {
            Ok(serve_coordinator(&server, &link, interrupt, stop))
        }),
        Ok(None) => {
            let hosts = launch.addresses_to_try(Duration::MAX).into_iter().map(|it| it.0).collect();
            let file = launch.address_file().filter(|it| !it.exists());
            let waited = launch.time_to_meet;
            return failed(rank_zero_not_found(launch.rank, waited, file.as_deref(), &hosts));
        }
        Err(fault) => Err(fault),
    };
    let end = match served {
        Ok(Some(ok)) => return RankEnd::Verdict { ok },
        Ok(None) | Err(Fault::Interrupted) => RankEnd::NoVerdict,
        Err(fault) => failed(rank_cannot_join(fault)),
    };
    if let Some(address) = rank_zero.filter(|_| launch.shares_verdict && !interrupt.load(Relaxed)) {
        wait_for_rank_zero_to_end(&address, timeout, interrupt);
    }
    end
}

/// Returns the coordinator's verdict, if it sent one.
fn serve_coordinator(
    server: &Server,
    link: &ControlLink,
    interrupt: &Interrupt,
    stop: &Interrupt,
) -> Option<bool> {
    thread::scope(|scope| {
        // This thread passes the signal on to the server, after a delay.
        let _ = thread::Builder::new().spawn_scoped(scope, || {
            while !stop.load(Relaxed) {
                let is_signalled = interrupt.load(Relaxed);
                thread::sleep(STAY_AFTER_SIGNAL / if is_signalled { 1 } else { 20 });
                stop.fetch_or(is_signalled, Relaxed);
            }
        });
        let verdict = server.serve_link(link).unwrap_or_else(|fault| {
            log::debug!("the connection to rank 0 ended: {fault}");
            None
        });
        // mpirun kills all ranks as soon as one exits, and rank 0 still has to write its result.
        if interrupt.load(Relaxed) {
            thread::sleep(STAY_AFTER_SIGNAL);
        }
        stop.store(true, Relaxed);
        verdict
    })
}

/// Looks for rank 0 until it answers, and returns `None` if it never does.
///
/// The server listens on the address that we reach rank 0 from, because rank 0 tells the other
/// nodes to dial that one. `rank_zero` is set to where rank 0 answered, even with another key.
fn join(
    launch: &LaunchedJob,
    timeout: Duration,
    interrupt: &Interrupt,
    stop: &Interrupt,
    rank_zero: &mut Option<(String, u16)>,
) -> Result<Option<(Server, ControlLink)>, Fault> {
    let (key, start) = (session::key::load()?, Instant::now());
    let connect = |host: &str, port: u16| {
        let stream = dial(host, port, DIAL_TIMEOUT.min(timeout), interrupt)?;
        let greeted = greet_server(stream, || Ok(key.clone()), timeout, interrupt)?;
        ControlLink::new(greeted, timeout, stop.clone())
    };
    // This is kept from one search to the next. If we are the last rank to start, rank 0 stops
    // waiting as soon as it has seen our key.
    let mut wrong_key = None;
    while start.elapsed() < launch.time_to_meet {
        for (host, port) in launch.addresses_to_try(start.elapsed()) {
            match connect(&host, port) {
                Ok(link) => {
                    let server = server::bind(link.local.ip(), &key.0, stop)?;
                    let (job, rank) = (launch.id(), launch.rank);
                    let join = Message::Join {
                        job,
                        rank,
                        port: server.address.port(),
                        host: launch.own_host.clone(),
                    };
                    if ask(&link, &join).is_ok() {
                        *rank_zero = Some((host, port));
                        log::debug!("rank {rank} joined rank 0 at {}", link.peer);
                        return Ok(Some((server, link)));
                    }
                }
                Err(fault @ Fault::WrongKey { .. }) => {
                    wrong_key = Some(fault);
                    *rank_zero = Some((host, port));
                }
                Err(fault) => log::debug!("rank 0 is not at {host}, port {port}: {fault}"),
            }
        }
        match wrong_key {
            _ if interrupt.load(Relaxed) => return Err(Fault::Interrupted),
            // A wrong key is not believed at once. Another user's job may hold the port, and our
            // rank 0 may still come up on the next one.
            Some(fault) if start.elapsed() > timeout / 2 => return Err(fault),
            _ => thread::sleep((start.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)),
        }
    }
    Ok(None)
}
