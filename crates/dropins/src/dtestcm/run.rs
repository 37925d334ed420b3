//! What the client and the server both do: open the adapter, hold the connections, and report.

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use diagnose::{DropInFailure, DropInRun};
use inventory::PortsWatch;
use measure::connect::{
    ConnectSetup, ConnectTransport, ConnectWorker, ConnectionStats, HandshakeData,
};
use measure::{Progress, StopFlags};
use model::path::Service;
use model::{Fault, Finding, Machine};
use protocol::dtestcm::{REPLY, REQUEST, cm_port};
use rdma::dat::conf::DatConf;

use super::DtestcmOptions;
use super::adapter::{AdapterChooser, ChosenAdapter};
use super::results::{self, DtestcmResults, PhaseTimes};
use crate::Console;

/// What one run needs from its start to its end, on either side.
pub(super) struct DtestcmRun<'a> {
    pub options: &'a DtestcmOptions,
    pub machine: &'a Machine,
    pub ports: PortsWatch<'a>,
    /// Whether the adapter was opened through rdma_cm. The diagnosis needs to know.
    pub used_cm: Cell<bool>,
    pub stop: &'a StopFlags,
    pub progress: &'a Progress,
    pub console: &'a dyn Console,
}

impl<'a> DtestcmRun<'a> {
    pub fn chooser(&self) -> AdapterChooser<'a> {
        AdapterChooser { options: self.options, machine: self.machine, conf: DatConf::find() }
    }

    pub fn print(&self, line: &str) {
        self.console.line(line);
    }

    pub fn print_all(&self, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        lines.into_iter().for_each(|line| self.print(line.as_ref()));
    }

    /// Call it only between phases, so that printing is never timed.
    pub fn print_if_verbose(&self, line: &str) {
        if self.options.verbose {
            self.print(line);
        }
    }

    pub fn announce(&self, adapter: &ChosenAdapter<'_>) {
        let DtestcmOptions { count, qp_type, .. } = self.options;
        let (role, name, qp_type) = (self.options.role(), &adapter.name, qp_type.title());
        self.print(&format!(" Running {role} on {name} with {count} {qp_type} connections"));
        self.print_choice(adapter);
    }

    /// Says which port was chosen and why, if it was chosen for the user.
    pub fn print_choice(&self, adapter: &ChosenAdapter<'_>) {
        if let (Some(at), Some((need, why))) = (adapter.direct, &adapter.chosen) {
            let (port, ip) = (&at.port.name, at.address.ip);
            self.console.note(&format!("Chose {port} ({ip}) with rdma_cm: {why}."));
            self.console.note(&format!("No dat.conf entry was used: {need}."));
        }
    }

    /// The connection qualifiers in use, each with the rdma_cm port that it stands for.
    pub fn ports(&self) -> impl Iterator<Item = (u32, u16)> {
        let qualifiers = (self.options.port..).take(self.options.listeners() as usize);
        qualifiers.map(|qualifier| (qualifier, cm_port(qualifier)))
    }

    /// Opens the adapter, makes the endpoints and runs `phases`. It frees the endpoints whatever
    /// happens. An error means that nothing was measured; a later failure is in the results.
    pub fn measure<T: ConnectTransport>(
        &self,
        adapter: &ChosenAdapter<'_>,
        server: Option<SocketAddr>,
        phases: impl FnOnce(&mut ConnectWorker<'a, T>, &mut PhaseTimes) -> Result<(), DropInFailure>,
    ) -> Result<DtestcmResults, DropInFailure> {
        let (start, mut times, count) = (Instant::now(), PhaseTimes::default(), self.options.count);
        self.used_cm.set(adapter.direct.is_some());
        let mut worker =
            ConnectWorker::open(self.setup(adapter, server), self.stop, self.progress)?;
        self.print_if_verbose(" Opened Interface Adaptor");
        self.print(&results::local_address(worker.address(), self.options.port));
        self.progress.begin("making endpoints", count.into());
        let ended = worker.prepare().map_err(DropInFailure::from).and_then(|()| {
            self.print_if_verbose(&format!(" Created {count} EPs"));
            phases(&mut worker, &mut times)
        });
        self.progress.begin("tearing down", count.into());
        let (steps, stats) = worker.close();
        times.total = start.elapsed().saturating_sub(times.idle);
        self.print_if_verbose(" Closed Interface Adaptor");
        Ok(DtestcmResults { steps, stats, times, ended })
    }

    fn setup(&self, adapter: &ChosenAdapter<'_>, server: Option<SocketAddr>) -> ConnectSetup {
        let anywhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        ConnectSetup {
            role: self.options.role(),
            qp_type: self.options.qp_type,
            capacity: self.options.count as usize,
            wait: self.options.wait,
            timeout: self.options.answer_timeout(),
            address: adapter.direct.map_or(anywhere, |at| at.address.with_port(0)),
            peer_address: server.unwrap_or(anywhere),
            port: adapter.direct.map(|at| at.end()),
            peer_port: None,
            service: Service::default(),
            provider: Some(adapter.name.clone()),
            handshake_data: HandshakeData { request: REQUEST.to_vec(), reply: REPLY.to_vec() },
            first_message: None,
        }
    }

    /// Keeps the connections open for `time`, or until `should_stop` returns true.
    pub fn hold<T: ConnectTransport>(
        &self,
        worker: &mut ConnectWorker<'a, T>,
        time: Duration,
        times: &mut PhaseTimes,
        mut should_stop: impl FnMut(&ConnectionStats) -> bool,
    ) -> Result<(), Fault> {
        const POLL_INTERVAL: Duration = Duration::from_millis(50);
        let (start, mut held) = (Instant::now(), Ok(()));
        self.progress.begin("holding connections open", 0);
        while start.elapsed() < time && held.is_ok() && !should_stop(&worker.stats) {
            held = worker.hold(POLL_INTERVAL.min(time.saturating_sub(start.elapsed())));
        }
        times.idle += start.elapsed();
        held
    }

    /// Prints the figures, unless a failure has made them meaningless, and returns the findings.
    pub fn finish(
        &self,
        measured: Result<DtestcmResults, DropInFailure>,
    ) -> Result<Vec<Finding>, Vec<Finding>> {
        let mut measured =
            measured.map_err(|failure| self.explain(failure, &ConnectionStats::default()))?;
        if results::has_faults(&measured.stats) && measured.ended.is_ok() {
            measured.ended = Err(Fault::Stopped.into());
        }
        if matches!(measured.ended, Ok(()) | Err(DropInFailure::Fault(Fault::Interrupted))) {
            self.print_all(results::result_lines(self.options, &mut measured));
        }
        measured.ended.map_err(|failure| self.explain(failure, &measured.stats))?;
        Ok(self.diagnosis().notes())
    }

    fn explain(&self, failure: DropInFailure, stats: &ConnectionStats) -> Vec<Finding> {
        let of_connections = stats.failures.iter().chain(&stats.later_faults).cloned();
        self.diagnosis().explain(failure, of_connections.collect())
    }

    /// Reads the ports again, for the diagnosis.
    fn diagnosis(&self) -> DropInRun<'a> {
        crate::finished_run(self.options.role(), self.machine, &self.ports, self.used_cm.get())
    }
}
