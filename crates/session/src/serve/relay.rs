//! Running a job against a third node, for a client that holds the key.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use measure::{PeerLink, Progress};
use model::{Fault, Interrupt, Job, Role};
use protocol::Message;

use super::connection::ClientConnection;
use crate::client::{Client, KeyPolicy};

pub(super) fn run(session: &ClientConnection<'_>, job: &Job) -> Result<(), Fault> {
    let ClientConnection { server, link, log } = session;
    let Some(key) = &server.key else {
        return Err(Fault::unsupported("an open server sends no traffic to a third node"));
    };
    let Some(host) = &job.host else { return Err(Fault::unsupported("--from needs a HOST")) };
    job.validate().map_err(Fault::unsupported)?;

    let (admission, watch) = (&server.admission, link.stop_flags());
    watch.restart(None);
    let admit = |test| admission.admit(test, watch, link.timeout());
    let tickets = job.tests.iter().map(admit).collect::<Result<Vec<_>, _>>()?;
    let most = admission.limits.time_ns;
    watch.restart(Some((Duration::from_nanos(most), admission.overtime(most))));

    let stop = Interrupt::default();
    let client =
        Client { keys: KeyPolicy::Demand(key), interrupt: &stop, progress: &Progress::default() };
    let mut report = thread::scope(|scope| {
        let running = thread::Builder::new().spawn_scoped(scope, || client.run(job));
        let running = running.map_err(|error| Fault::call("starting a thread", error))?;
        while !running.is_finished() {
            stop.fetch_or(watch.check().is_err(), Relaxed);
            thread::sleep(Duration::from_millis(20));
        }
        Ok(running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    if let Err(overtime @ Fault::OverLimit { .. }) = watch.check() {
        report.findings.retain(|finding| finding.cause != model::Cause::INTERRUPTED);
        report.findings.insert(0, diagnose::explain_fault(Role::Server, overtime));
        report.ok = false;
    }
    // The job's own tests all hold their tickets from the start.
    let others = tickets.first().map_or(0, |first| first.shared_with() + 1 - tickets.len() as u64);
    let waited = tickets.iter().map(|ticket| model::units::nanos(ticket.waited)).sum();
    report.findings.extend(diagnose::shared_server(others, waited));
    log(&format!("a run against {host}: {}", if report.ok { "done" } else { "failed" }));
    server.any_failed.fetch_or(!report.ok, Relaxed);
    link.send(&Message::Relayed { report: Box::new(report) })
}
