//! Runs one pair of a cluster, and keeps the part of its report that the coordinator needs.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use measure::{PeerLink, StopFlags};
use model::{Fault, Job, Machine, Report, Role, units};
use protocol::cluster::{PairTask, TaskOutcome};

use super::{Client, record_run, sequence};
use crate::path;

/// Holds back a node's tasks until the coordinator says that the tasks of all nodes are ready.
#[derive(Default)]
pub(crate) struct StartBarrier {
    /// How many tasks are waiting here, or have failed and will never come.
    pub arrived: AtomicUsize,
    /// When the coordinator said `Go`.
    pub opened: OnceLock<Instant>,
}

impl StartBarrier {
    pub fn arrive(&self) {
        self.arrived.fetch_add(1, Relaxed);
    }

    fn wait(&self, flags: &StopFlags) -> Result<(), Fault> {
        self.arrive();
        while self.opened.get().is_none() {
            flags.check()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}

impl Client<'_> {
    /// `machine` is ours, which all tasks of a batch share. The task arrives at `barrier` exactly
    /// once, even if it fails.
    pub fn run_task(
        &self,
        job: &Job,
        task: &PairTask,
        machine: Result<&Machine, &Fault>,
        barrier: Option<&StartBarrier>,
    ) -> TaskOutcome {
        let job = &Job { host: Some(task.host.clone()), port: task.at.port, ..job.clone() };
        let mut not_reached = barrier;
        let record = record_run(job, machine, |machine, record| {
            let server = self.connect(&task.host, Some(task.at), record)?;
            if server.machine.name != task.machine {
                let reason = format!("from here, {} leads to {}", task.host, server.machine.name);
                return Err(Fault::protocol(reason));
            }
            let tester = server.tester(machine, self.progress);
            // A coordinator that wants TCP says so. If we fell back, the figure would pass for RDMA's.
            if let (None, Some(reason)) = (job.path.via, tester.machines.no_rdma_because()) {
                return Err(Fault::NoDevice { reason });
            }
            let mut request = job.path.clone();
            if let Some([ours, theirs]) = task.rail.clone() {
                (request.client.device, request.server.device) = (Some(ours), Some(theirs));
            }
            let path = path::choose(&request, &tester.machines)?;
            not_reached.take().map_or(Ok(()), |it| it.wait(server.link.stop_flags()))?;
            sequence::on_path(job, &job.tests, path, &tester, record)
        });
        not_reached.inspect(|barrier| barrier.arrive());
        let opened = barrier.and_then(|barrier| barrier.opened.get());
        let connected_ns = record.connected.zip(opened).map(|(at, go)| units::nanos(at - *go));
        outcome(&diagnose::report_run(record), connected_ns)
    }
}

fn outcome(report: &Report, connected_ns: Option<u64>) -> TaskOutcome {
    let hosts = [Role::Client, Role::Server].map(|role| report.host(role));
    let counters = hosts.map(|host| {
        let mut counters = host.map(|host| host.counters.clone()).unwrap_or_default();
        counters.retain(|name, _| diagnose::is_trouble_counter(name));
        counters
    });
    let placements = hosts[0].zip(hosts[1]).map(|(a, b)| [a, b].map(|it| it.placement.clone()));
    let reading = diagnose::pair_reading(report);
    TaskOutcome { reading, via: report.via, counters, placements, connected_ns }
}
