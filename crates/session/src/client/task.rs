//! A run that is one pair of a cluster, and the little of its report that the coordinator needs.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use measure::PeerLink;
use model::cluster::Reading;
use model::transfer::Op;
use model::{Cause, Fault, Job, Report, Role, Severity, units};
use protocol::cluster::{PairTask, TaskOutcome};

use super::record::Record;
use super::testing::Tester;
use super::{Client, sequence};
use crate::control::ControlLink;
use crate::path;

/// Holds a node's tasks until the coordinator says that all nodes' are ready.
#[derive(Default)]
pub(crate) struct StartBarrier {
    /// Tasks that wait for it, or have failed and never will.
    pub ready: AtomicUsize,
    pub given: OnceLock<Instant>,
}

impl Client<'_> {
    pub(crate) fn run_task(
        &self,
        job: &Job,
        task: &PairTask,
        cue: Option<&StartBarrier>,
    ) -> TaskOutcome {
        let job = Job { host: Some(task.host.clone()), port: task.at.port, ..job.clone() };
        let mut record = Record::new(&job, job.host.as_deref());
        let mut has_waited = false;
        let wait = |link: &ControlLink| {
            has_waited = true;
            cue.inspect(|cue| _ = cue.ready.fetch_add(1, Relaxed));
            while cue.is_some_and(|cue| cue.given.get().is_none()) {
                link.stop_flags().check()?;
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        };
        if let Err(fault) = self.measure_task(&job, task, wait, &mut record) {
            record.fault(Role::Client, fault);
        }
        cue.filter(|_| !has_waited).inspect(|cue| _ = cue.ready.fetch_add(1, Relaxed));
        let given = cue.and_then(|cue| cue.given.get());
        let connected_ns = record.connected.zip(given).map(|(at, given)| units::nanos(at - *given));
        TaskOutcome { connected_ns, ..outcome(record.finish()) }
    }

    fn measure_task(
        &self,
        job: &Job,
        task: &PairTask,
        wait: impl FnOnce(&ControlLink) -> Result<(), Fault>,
        record: &mut Record<'_>,
    ) -> Result<(), Fault> {
        let machine = inventory::read_machine()?;
        record.client = Some(machine.clone());
        let peer = self.meet(&task.host, job.port, Some(task.at), self.keys, job, record)?;
        if peer.machine.name != task.machine {
            let reason = format!("from here, {} leads to {}", task.host, peer.machine.name);
            return Err(Fault::protocol(reason));
        }
        let sites = peer.sites(&machine);
        // The coordinator has said TCP if it wants that. A fallback's figure would pass for RDMA's.
        if let (None, Some(reason)) = (job.path.via, sites.no_rdma_because()) {
            return Err(Fault::NoDevice { reason });
        }
        let mut request = job.path.clone();
        if let Some([ours, theirs]) = task.rail.clone() {
            (request.client.device, request.server.device) = (Some(ours), Some(theirs));
        }
        let path = path::choose(&request, sites)?;
        wait(&peer.link)?;
        let tester = Tester { link: &peer.link, sites, progress: self.progress };
        sequence::on_path(job, &job.tests, path, &tester, record)
    }
}

fn outcome(report: Report) -> TaskOutcome {
    let sent_by = |role| {
        let rows = report.bandwidth.iter();
        let mut rows =
            rows.filter(|row| (row.setting.initiator == role) != (row.setting.op == Op::Read));
        rows.next().map(|row| row.bits_per_second.round())
    };
    let lost = report
        .latency
        .iter()
        .map(|row| row.lost)
        .chain(report.bandwidth.iter().map(|row| row.lost));
    let slowest = report.latency.iter().max_by(|a, b| a.median().most.total_cmp(&b.median().most));
    let highest_p99 = report.latency.iter().map(|row| row.p99().most).reduce(f64::max);
    let finite = |ns: f64| ns.is_finite().then_some(ns as u64);
    let unanswered = report.latency.iter().filter_map(|row| row.unanswered());
    let unanswered = unanswered.max_by(|a, b| a.share().total_cmp(&b.share()));
    let setting = report.bandwidth.first().map(|row| &row.setting);
    let figures = Reading {
        round_trip_ns: slowest.and_then(|row| finite(row.median().most)),
        p99_ns: highest_p99.and_then(finite),
        unanswered,
        message_bytes: setting.map(|it| it.bytes),
        link_bits_per_second: setting.and_then(|it| report.link_rate(it)),
        bits_per_second: sent_by(Role::Client),
        reverse_bits_per_second: sent_by(Role::Server),
        connections_per_second: report.connect.as_ref().and_then(|it| it.per_second),
        lost: lost.flatten().reduce(u64::saturating_add),
        failure: None,
    };
    // A pair that has no median would otherwise pass every limit on it.
    let figures = match (unanswered, figures.round_trip_ns) {
        (Some(most), None) => Reading::failed(Cause::PACKET_LOSS, most.to_string()),
        _ => figures,
    };
    let error =
        report.of_severity(Severity::Error).min_by_key(|it| it.cause != Cause::DATA_CORRUPT);
    let counters = [Role::Client, Role::Server].map(|role| {
        let mut counters = report.host(role).map(|host| host.counters.clone()).unwrap_or_default();
        counters.retain(|name, _| diagnose::is_trouble_counter(name));
        counters
    });
    TaskOutcome {
        reading: error.map_or(figures, |it| Reading::failed(it.cause.clone(), &it.summary)),
        via: report.via,
        counters,
        placements: report
            .host(Role::Client)
            .zip(report.host(Role::Server))
            .map(|(ours, theirs)| [ours, theirs].map(|host| host.placement.clone())),
        connected_ns: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Synthetic: round trips of 1 to 100 ns, and `lost` more requests.
    fn reading(lost: u64) -> Reading {
        let cpu = serde_json::json!({"threads": 1.0});
        let row = serde_json::json!({
            "via": "udp", "op": "send", "bytes": 8, "initiator": "client", "queue_pairs": 1,
            "threads": 1, "immediate": false, "inline": false, "srq": false, "wait": false,
            "verified": false, "client_cpu": cpu, "server_cpu": cpu, "lost": lost,
            "round_trip_ns": model::Distribution::of(&mut (1..=100).collect::<Vec<_>>()),
        });
        let latency = vec![serde_json::from_value(row).unwrap()];
        outcome(Report { latency, ..Report::default() }).reading
    }

    #[test]
    fn a_pairs_round_trips_count_the_requests_that_got_no_answer() {
        assert_eq!((reading(0).round_trip_ns, reading(0).p99()), (Some(50), Some(99.0)));
        assert_eq!((reading(80).round_trip_ns, reading(80).p99()), (Some(90), Some(f64::INFINITY)));
        assert_eq!(reading(101).failure.unwrap().summary, "101 of 201 requests got no answer");
    }
}
