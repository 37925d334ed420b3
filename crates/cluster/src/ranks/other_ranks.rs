//! A rank other than 0: it finds rank 0, and then does what rank 0 asks.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use diagnose::cluster::{rank_cannot_join, rank_zero_not_found};
use model::{Fault, Finding, Interrupt};
use protocol::Message;
use session::control::{ControlLink, dial, greet_server};
use session::serve::Server;

use super::{TIMEOUTS_TO_MEET, server};
use crate::join::ask;
use crate::rendezvous::LaunchedJob;

/// The time for one attempt to connect. It is short, because some of rank 0's addresses may lead nowhere.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a rank stays after a signal. A launcher signals all ranks at once, and rank 0 must get
/// its own signal before it sees the others go, or it would report them as lost.
const STAY_AFTER_SIGNAL: Duration = Duration::from_secs(1);

/// Takes part in the run as a rank other than 0, and returns when the coordinator has finished.
///
/// An error says why this rank could not join. Whatever goes wrong later is in rank 0's report.
pub fn serve_as_rank(
    launch: &LaunchedJob,
    timeout: Duration,
    interrupt: &Interrupt,
) -> Result<(), Box<Finding>> {
    let stop = &Interrupt::default();
    let served = match join(launch, timeout, interrupt, stop) {
        Ok(Some((server, link))) => server::run_during(&server, stop, || {
            serve_coordinator(&server, &link, interrupt, stop);
            Ok(())
        }),
        Ok(None) => {
            let hosts = launch.addresses_to_try(Duration::MAX).into_iter().map(|it| it.0).collect();
            let file = launch.address_file().filter(|it| !it.exists());
            let waited = timeout * TIMEOUTS_TO_MEET;
            return Err(rank_zero_not_found(launch.rank, waited, file.as_deref(), &hosts).into());
        }
        Err(fault) => Err(fault),
    };
    match served {
        Ok(()) | Err(Fault::Interrupted) => Ok(()),
        Err(fault) => Err(rank_cannot_join(fault).into()),
    }
}

fn serve_coordinator(server: &Server, link: &ControlLink, interrupt: &Interrupt, stop: &Interrupt) {
    thread::scope(|scope| {
        // This thread passes the signal on to the server, after a delay.
        let _ = thread::Builder::new().spawn_scoped(scope, || {
            while !stop.load(Relaxed) {
                let is_signalled = interrupt.load(Relaxed);
                thread::sleep(STAY_AFTER_SIGNAL / if is_signalled { 1 } else { 20 });
                stop.fetch_or(is_signalled, Relaxed);
            }
        });
        if let Err(fault) = server.serve_link(link) {
            log::debug!("the connection to rank 0 ended: {fault}");
        }
        // mpirun kills all ranks as soon as one exits, and rank 0 still has to write its result.
        if interrupt.load(Relaxed) {
            thread::sleep(STAY_AFTER_SIGNAL);
        }
        stop.store(true, Relaxed);
    });
}

/// Looks for rank 0 until it answers, and returns `None` if it never does.
///
/// The server listens on the address that we reach rank 0 from, because rank 0 tells the other
/// nodes to dial that one.
fn join(
    launch: &LaunchedJob,
    timeout: Duration,
    interrupt: &Interrupt,
    stop: &Interrupt,
) -> Result<Option<(Server, ControlLink)>, Fault> {
    let (key, start) = (session::key::load()?, Instant::now());
    let connect = |host: &str, port: u16| {
        let stream = dial(host, port, DIAL_TIMEOUT.min(timeout), interrupt)?;
        let greeted = greet_server(stream, || Ok(key.clone()), timeout, interrupt)?;
        ControlLink::new(greeted, timeout, stop.clone())
    };
    while start.elapsed() < timeout * TIMEOUTS_TO_MEET {
        let mut wrong_key = None;
        for (host, port) in launch.addresses_to_try(start.elapsed()) {
            match connect(&host, port) {
                Ok(link) => {
                    let server = server::bind(link.local.ip(), &key.0, stop)?;
                    let (job, rank, port) = (launch.id(), launch.rank, server.address.port());
                    let host = launch.own_host.clone();
                    if ask(&link, &Message::Join { job, rank, port, host }).is_ok() {
                        log::debug!("rank {rank} joined rank 0 at {}", link.peer);
                        return Ok(Some((server, link)));
                    }
                }
                Err(fault @ Fault::WrongKey { .. }) => wrong_key = Some(fault),
                Err(fault) => log::debug!("rank 0 is not at {host}, port {port}: {fault}"),
            }
        }
        match wrong_key {
            _ if interrupt.load(Relaxed) => return Err(Fault::Interrupted),
            // A wrong key is not believed at once. Another user's job may hold the port, and our
            // rank 0 may still come up on the next one.
            Some(fault) if start.elapsed() > timeout / 2 => return Err(fault),
            _ => thread::sleep(Duration::from_millis(200)),
        }
    }
    Ok(None)
}
