//! What the two ends do alike: making the worker, holding connections, and saying how it went.

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use diagnose::{DropInFailure, DropInRun};
use inventory::PortsWatch;
use measure::connect::{
    ConnectSetup, ConnectTransport, ConnectWorker, ConnectionStats, HandshakeData, StepTimings,
};
use measure::{Progress, StopFlags};
use model::path::Service;
use model::{Fault, Finding, Machine};
use protocol::dtestcm::{REPLY, REQUEST, cm_port};
use rdma::dat::conf::DatConf;

use super::adapter::{Adapter, Chooser};
use super::{Console, Options, lines};

pub(super) struct Run<'a> {
    pub options: &'a Options,
    pub machine: &'a Machine,
    pub ports: PortsWatch<'a>,
    pub used_cm: Cell<bool>,
    pub watch: &'a StopFlags,
    pub progress: &'a Progress,
    pub console: &'a dyn Console,
}

#[derive(Default)]
pub(super) struct Times {
    /// Polls that found nothing while connecting.
    pub polls: u64,
    pub disconnecting: Duration,
    /// Waiting for a client, and the delay before closing.
    pub idle: Duration,
    /// All from opening the adapter to closing it, but for `idle`.
    pub total: Duration,
}

pub(super) struct Measured {
    pub steps: StepTimings,
    pub tally: ConnectionStats,
    pub times: Times,
    pub ended: Result<(), DropInFailure>,
}

impl<'a> Run<'a> {
    pub fn chooser(&self) -> Chooser<'a> {
        Chooser { options: self.options, machine: self.machine, conf: DatConf::find() }
    }

    pub fn say(&self, line: &str) {
        self.console.line(line);
    }

    /// For `-v`, between the phases and so outside every timing.
    pub fn trace(&self, line: &str) {
        if self.options.verbose {
            self.say(line);
        }
    }

    pub fn announce(&self, adapter: &Adapter<'_>) {
        let Options { count, qp_type, .. } = self.options;
        let (role, name, qp_type) = (self.options.role(), &adapter.name, qp_type.title());
        self.say(&format!(" Running {role} on {name} with {count} {qp_type} connections"));
        self.tell_choice(adapter);
    }

    pub fn tell_choice(&self, adapter: &Adapter<'_>) {
        if let (Some(place), Some((need, why))) = (adapter.direct, &adapter.chosen) {
            let (port, ip) = (&place.port.name, place.address.ip);
            self.console.note(&format!("Chose {port} ({ip}) with rdma_cm: {why}."));
            self.console.note(&format!("No dat.conf entry was used: {need}."));
        }
    }

    /// The qualifiers in use, and the port that each stands for.
    pub fn ports(&self) -> impl Iterator<Item = (u32, u16)> {
        let qualifiers = (self.options.port..).take(self.options.listeners() as usize);
        qualifiers.map(|qualifier| (qualifier, cm_port(qualifier)))
    }

    /// Opens the adapter, makes the endpoints, lets `phases` use them, and frees them whatever
    /// happens. An error is one that left nothing measured.
    pub fn measure<T: ConnectTransport>(
        &self,
        adapter: &Adapter<'_>,
        server: Option<SocketAddr>,
        phases: impl FnOnce(&mut ConnectWorker<'a, T>, &mut Times) -> Result<(), DropInFailure>,
    ) -> Result<Measured, DropInFailure> {
        let (start, mut times, count) = (Instant::now(), Times::default(), self.options.count);
        self.used_cm.set(adapter.direct.is_some());
        let mut worker =
            ConnectWorker::open(self.setup(adapter, server), self.watch, self.progress)?;
        self.trace(" Opened Interface Adaptor");
        self.say(&lines::local_address(worker.address(), self.options.port));
        self.progress.begin("making endpoints", count.into());
        let ended = worker.prepare().map_err(DropInFailure::from).and_then(|()| {
            self.trace(&format!(" Created {count} EPs"));
            phases(&mut worker, &mut times)
        });
        self.progress.begin("tearing down", count.into());
        let (steps, tally) = worker.close();
        times.total = start.elapsed().saturating_sub(times.idle);
        self.trace(" Closed Interface Adaptor");
        Ok(Measured { steps, tally, times, ended })
    }

    fn setup(&self, adapter: &Adapter<'_>, server: Option<SocketAddr>) -> ConnectSetup {
        let anywhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        ConnectSetup {
            role: self.options.role(),
            qp_type: self.options.qp_type,
            capacity: self.options.count as usize,
            wait: self.options.wait,
            timeout: self.options.silence(),
            address: adapter.direct.map_or(anywhere, |place| place.address.with_port(0)),
            peer_address: server.unwrap_or(anywhere),
            port: adapter.direct.map(|place| place.end()),
            peer_port: None,
            service: Service::default(),
            provider: Some(adapter.name.clone()),
            handshake_data: HandshakeData { request: REQUEST.to_vec(), reply: REPLY.to_vec() },
            first_message: None,
        }
    }

    /// Keeps the connections open for `time`, unless `is_in_vain` first.
    pub fn hold<T: ConnectTransport>(
        &self,
        worker: &mut ConnectWorker<'a, T>,
        time: Duration,
        times: &mut Times,
        mut is_in_vain: impl FnMut(&ConnectionStats) -> bool,
    ) -> Result<(), Fault> {
        const GLANCE: Duration = Duration::from_millis(50);
        let (start, mut held) = (Instant::now(), Ok(()));
        self.progress.begin("holding connections open", 0);
        while start.elapsed() < time && held.is_ok() && !is_in_vain(&worker.stats) {
            held = worker.hold(GLANCE.min(time.saturating_sub(start.elapsed())));
        }
        times.idle += start.elapsed();
        held
    }

    /// Prints the figures, unless a failure has made them meaningless.
    pub fn conclude(
        &self,
        measured: Result<Measured, DropInFailure>,
    ) -> Result<Vec<Finding>, Vec<Finding>> {
        let mut measured =
            measured.map_err(|failure| self.explain(failure, &ConnectionStats::default()))?;
        let had_faults = measured.tally.failed() > 0 || !measured.tally.later_faults.is_empty();
        if had_faults && measured.ended.is_ok() {
            measured.ended = Err(Fault::Stopped.into());
        }
        if matches!(measured.ended, Ok(()) | Err(DropInFailure::Fault(Fault::Interrupted))) {
            lines::results(self.options, &mut measured).iter().for_each(|line| self.say(line));
        }
        measured.ended.map_err(|failure| self.explain(failure, &measured.tally))?;
        Ok(self.finished().notes())
    }

    fn explain(&self, failure: DropInFailure, tally: &ConnectionStats) -> Vec<Finding> {
        let of_connections = tally.failures.iter().chain(&tally.later_faults).cloned();
        self.finished().explain(failure, of_connections.collect())
    }

    fn finished(&self) -> DropInRun<'a> {
        crate::finished_run(self.options.role(), self.machine, &self.ports, self.used_cm.get())
    }
}
