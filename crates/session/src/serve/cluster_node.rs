//! Serves a cluster's coordinator: runs its job against the other nodes that it names.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use measure::{PeerLink, Progress};
use model::cluster::Reading;
use model::{Fault, Interrupt, Job, Role};
use protocol::cluster::{MAX_TASKS_AT_ONCE, PairTask, TaskBatch, TaskOutcome};
use protocol::{Key, Message};

use super::ClientConnection;
use crate::client::{Client, StartBarrier};

/// Serves until the coordinator closes the connection. There is no idle timeout, since a node may
/// have nothing to do for a long time. Returns the coordinator's verdict, if it sent one.
pub(super) fn run(connection: &ClientConnection<'_>, mut job: Job) -> Result<Option<bool>, Fault> {
    let ClientConnection { server, link, log } = *connection;
    let key = server.key_for_third_node()?;
    log("enlisted in a cluster");
    loop {
        job.validate().map_err(Fault::unsupported)?;
        link.send(&Message::Prepared)?;
        job = loop {
            link.stop_flags().restart(None);
            match link.receive() {
                Ok(Message::RunTasks(batch)) => {
                    let outcomes = run_batch(connection, key, &job, &batch)?;
                    // If the server is shutting down, its tasks were stopped. They did not fail.
                    if server.stop.load(Relaxed) {
                        return Ok(None);
                    }
                    link.send(&Message::Done { outcomes })?;
                }
                Ok(Message::ListenAlso { addresses }) => {
                    server.listen_also(&addresses).or_else(|fault| link.refuse(fault))?;
                }
                Ok(Message::ClusterJob { job }) => break *job,
                Ok(Message::Verdict { ok }) => return Ok(Some(ok)),
                Ok(_) | Err(Fault::Stopped) => {}
                Err(Fault::PeerLost { .. } | Fault::Interrupted) => return Ok(None),
                Err(fault) => return Err(fault),
            }
        };
    }
}

/// Runs all tasks of the batch at once, each on its own thread.
fn run_batch(
    &ClientConnection { server, link, .. }: &ClientConnection<'_>,
    key: &Key,
    job: &Job,
    batch: &TaskBatch,
) -> Result<Vec<TaskOutcome>, Fault> {
    let (admission, flags) = (&server.admission, link.stop_flags());
    let tests = match batch.synchronized_test {
        None => Some(job.tests.clone()),
        Some(index) => job.tests.get(index).map(|test| vec![test.clone()]),
    };
    let tests = tests.filter(|_| batch.tasks.len() <= MAX_TASKS_AT_ONCE);
    let tests = tests.ok_or_else(|| Fault::protocol("its order is out of range"))?;
    let job = &Job { tests, ..job.clone() };
    admission.start_time_limit(flags);

    // It is read again for each batch, since a port may go down between two of them.
    let machine = inventory::read_machine();
    let (stop, barrier) =
        (Interrupt::default(), batch.synchronized_test.map(|_| StartBarrier::default()));
    let not_started = |fault| {
        barrier.iter().for_each(StartBarrier::arrive);
        let why = diagnose::explain_fault(Role::Server, fault);
        TaskOutcome { reading: Reading::failed(why.cause, why.summary), ..TaskOutcome::default() }
    };
    let run = |task: &PairTask| {
        let progress = &Progress::default();
        let client = Client { required_key: Some(key), interrupt: &stop, progress };
        match admission.admit_all(&job.tests, link) {
            Ok(_reservations) => client.run_task(job, task, machine.as_ref(), barrier.as_ref()),
            Err(fault) => not_started(fault),
        }
    };
    thread::scope(|scope| {
        // Nothing is sent on this channel. It disconnects when the last task drops its sender.
        let (running, all_ended) = mpsc::channel::<()>();
        let start = |task| {
            let (running, run) = (running.clone(), &run);
            let spawned =
                thread::Builder::new().spawn_scoped(scope, move || (run(task), drop(running)).0);
            spawned.map_err(|error| Box::new(not_started(Fault::call("starting a thread", error))))
        };
        let threads: Vec<_> = batch.tasks.iter().map(start).collect();
        drop(running);
        if let Some(barrier) = &barrier {
            while barrier.arrived.load(Relaxed) < threads.len() && flags.check().is_ok() {
                flags.sleep(&[]);
            }
            let waited = link.send(&Message::Prepared).and_then(|()| link.expect(&Message::Go));
            stop.fetch_or(waited.is_err(), Relaxed);
            barrier.opened.get_or_init(Instant::now);
        }
        while all_ended.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
            stop.fetch_or(flags.check().is_err(), Relaxed);
        }
        let joined = |thread: thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        Ok(threads.into_iter().map(|it| it.map_or_else(|outcome| *outcome, joined)).collect())
    })
}
