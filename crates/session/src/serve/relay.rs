//! Serves `--from`: runs a client's job against a third node.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use measure::{PeerLink, Progress};
use model::run_record::Sharing;
use model::{Fault, Interrupt, Job, units};
use protocol::Message;

use super::ClientConnection;
use crate::client::Client;

/// Runs `job` under this server's limits, and sends its report to the client.
pub(super) fn run(connection: &ClientConnection<'_>, job: &Job) -> Result<(), Fault> {
    let ClientConnection { server, link, log } = *connection;
    let required_key = Some(server.key_for_third_node()?);
    let Some(host) = &job.host else { return Err(Fault::unsupported("--from needs a HOST")) };
    job.validate().map_err(Fault::unsupported)?;

    let (admission, flags) = (&server.admission, link.stop_flags());
    flags.restart(None);
    let reservations = admission.admit_all(&job.tests, link)?;
    admission.start_time_limit(flags);

    let stop = Interrupt::default();
    let client = Client { required_key, interrupt: &stop, progress: &Progress::default() };
    let mut record = thread::scope(|scope| {
        let running = thread::Builder::new().spawn_scoped(scope, || client.run_against(host, job));
        let running = running.map_err(|error| Fault::call("starting a thread", error))?;
        while !running.is_finished() {
            stop.fetch_or(flags.check().is_err(), Relaxed);
            thread::sleep(Duration::from_millis(20));
        }
        Ok(running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    record.relay_limit = flags.check().err().filter(|it| matches!(it, Fault::OverLimit { .. }));
    // The job's own tests all hold their reservations from the start, and do not count as others.
    let own = reservations.len() as u64;
    record.relay_sharing = Sharing {
        other_tests: reservations.first().map_or(0, |first| first.shared_with() + 1 - own),
        waited_ns: reservations.iter().map(|it| units::nanos(it.waited)).sum(),
    };
    let report = diagnose::report_run(record);
    log(&format!("a run against {host}: {}", if report.ok { "done" } else { "failed" }));
    server.any_failed.fetch_or(!report.ok, Relaxed);
    link.send(&Message::Relayed { report: Box::new(report) })
}
