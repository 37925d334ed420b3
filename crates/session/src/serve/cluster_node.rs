//! Being a node of a cluster: running the coordinator's job against other nodes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use measure::{PeerLink, Progress};
use model::cluster::Reading;
use model::{Fault, Interrupt, Job, Role};
use protocol::cluster::{MAX_TASKS_AT_ONCE, PairTask, TaskBatch, TaskOutcome};
use protocol::{Key, Message};

use super::connection::ClientConnection;
use crate::client::{Client, KeyPolicy, StartBarrier};

/// Until the coordinator hangs up. A node may have nothing to do for long, so there is no idle limit.
pub(super) fn run(session: &ClientConnection<'_>, mut job: Job) -> Result<(), Fault> {
    let ClientConnection { server, link, log } = session;
    let Some(key) = &server.key else {
        return Err(Fault::unsupported("an open server sends no traffic to a third node"));
    };
    log("enlisted in a cluster");
    loop {
        job.validate().map_err(Fault::unsupported)?;
        link.send(&Message::Prepared)?;
        job = loop {
            link.stop_flags().restart(None);
            match link.receive() {
                Ok(Message::RunTasks(order)) => {
                    let outcomes = obey(session, key, &job, &order)?;
                    // Tasks that a dying server stopped did not fail.
                    if server.stop.load(Relaxed) {
                        return Ok(());
                    }
                    link.send(&Message::Done { outcomes })?;
                }
                Ok(Message::ListenAlso { addresses }) => {
                    if let Err(fault) = server.listen_also(&addresses) {
                        link.send(&Message::Refused { fault })?;
                    }
                }
                Ok(Message::ClusterJob { job }) => break *job,
                Ok(_) | Err(Fault::Stopped) => {}
                Err(Fault::PeerLost { .. } | Fault::Interrupted) => return Ok(()),
                Err(fault) => return Err(fault),
            }
        };
    }
}

fn obey(
    session: &ClientConnection<'_>,
    key: &Key,
    job: &Job,
    order: &TaskBatch,
) -> Result<Vec<TaskOutcome>, Fault> {
    let (link, admission) = (session.link, &session.server.admission);
    let tests = match order.synchronized_test {
        None => Some(job.tests.clone()),
        Some(place) => job.tests.get(place).map(|test| vec![test.clone()]),
    };
    let tests = tests.filter(|_| order.tasks.len() <= MAX_TASKS_AT_ONCE);
    let job = &Job {
        tests: tests.ok_or_else(|| Fault::protocol("its order is out of range"))?,
        ..job.clone()
    };
    let most = admission.limits.time_ns;
    link.stop_flags().restart(Some((Duration::from_nanos(most), admission.overtime(most))));

    let (stop, cue) =
        (Interrupt::default(), order.synchronized_test.map(|_| StartBarrier::default()));
    let unstarted = |fault| {
        cue.iter().for_each(|cue| _ = cue.ready.fetch_add(1, Relaxed));
        let why = diagnose::explain_fault(Role::Server, fault);
        TaskOutcome { reading: Reading::failed(why.cause, why.summary), ..TaskOutcome::default() }
    };
    let run = |task: &PairTask| {
        let admit = |test| admission.admit(test, link.stop_flags(), link.timeout());
        let client = Client {
            keys: KeyPolicy::Demand(key),
            interrupt: &stop,
            progress: &Progress::default(),
        };
        match job.tests.iter().map(admit).collect::<Result<Vec<_>, _>>() {
            Ok(_tickets) => client.run_task(job, task, cue.as_ref()),
            Err(fault) => unstarted(fault),
        }
    };
    thread::scope(|scope| {
        let (running, all_ended) = mpsc::channel::<()>();
        let start = |task| {
            let (running, run) = (running.clone(), &run);
            let spawned =
                thread::Builder::new().spawn_scoped(scope, move || (run(task), drop(running)).0);
            spawned.map_err(|error| Box::new(unstarted(Fault::call("starting a thread", error))))
        };
        let threads: Vec<_> = order.tasks.iter().map(start).collect();
        drop(running);
        if let Some(cue) = &cue {
            while cue.ready.load(Relaxed) < threads.len() && link.stop_flags().check().is_ok() {
                link.stop_flags().sleep(&[]);
            }
            let waited = link.send(&Message::Prepared).and_then(|()| link.expect(&Message::Go));
            stop.fetch_or(waited.is_err(), Relaxed);
            cue.given.get_or_init(Instant::now);
        }
        while all_ended.recv_timeout(Duration::from_millis(20))
            == Err(mpsc::RecvTimeoutError::Timeout)
        {
            stop.fetch_or(link.stop_flags().check().is_err(), Relaxed);
        }
        let joined = |thread: thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        Ok(threads.into_iter().map(|it| it.map_or_else(|outcome| *outcome, joined)).collect())
    })
}
