//! Serves one client, from its `Hello` until it closes the connection.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use inventory::CounterWatch;
use log::debug;
use measure::PeerLink;
use measure::transfer::{TransferRun, TransferSetup};
use model::fault::observe;
use model::machine::Address;
use model::path::PathEnd;
use model::{Fault, Job, Machine, Path, Role, Test, VERSION, units};
use protocol::{Message, Outcome, out_of_turn};

use super::{ClientConnection, cluster_node, relay, with_cause};
use crate::test_profile::TestProfile;

/// A client that asks for nothing for this long is dropped, to make room for others.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

impl ClientConnection<'_> {
    /// Returns the verdict on a cluster's run, if the client was a coordinator and sent one.
    pub fn run(&self) -> Result<Option<bool>, Fault> {
        self.start_idle_clock();
        let machine = self.welcome()?;
        loop {
            match self.link.receive() {
                Ok(Message::Run { test, path, profile }) => {
                    self.run_test(&test, &path, profile, &machine)
                }
                Ok(Message::Relay { job }) => relay::run(self, &job)?,
                Ok(Message::ClusterJob { job }) => return cluster_node::run(self, *job),
                Ok(Message::Examine) => match inventory::take_snapshot(inventory::WATCH_TIME) {
                    Ok(it) => self.link.send(&Message::Examined { checkup: Box::new(it) })?,
                    Err(fault) => self.link.refuse(fault)?,
                },
                Ok(Message::SurveyGpus) => {
                    // The driver has a deadline of its own, which is longer than an idle client's.
                    self.link.stop_flags().restart(None);
                    match measure::survey_gpus(self.link.stop_flags()) {
                        Ok(gpus) => self.link.send(&Message::GpusSurveyed { gpus })?,
                        Err(fault) => self.link.refuse(fault)?,
                    }
                }
                Ok(Message::Unknown) => {
                    let reason =
                        format!("the server runs rdmalens {VERSION}, which cannot do that");
                    self.link.refuse(Fault::unsupported(reason))?;
                    continue;
                }
                // Such messages are left over when both ends give up a test at the same time.
                Ok(_) | Err(Fault::Stopped) => continue,
                Err(Fault::PeerLost { .. } | Fault::Interrupted) => return Ok(None),
                Err(fault) => return Err(fault),
            }
            self.start_idle_clock();
        }
    }

    fn start_idle_clock(&self) {
        let reason =
            format!("it asked for nothing in {}", units::round_time(units::nanos(IDLE_TIMEOUT)));
        self.link.stop_flags().restart(Some((IDLE_TIMEOUT, Fault::protocol(reason))));
    }

    fn welcome(&self) -> Result<Machine, Fault> {
        let Message::Hello { timeout_ns, version } = self.link.receive()? else {
            return Err(out_of_turn());
        };
        debug!("the client at {} runs rdmalens {version}", self.link.peer);
        let timeout_ns = timeout_ns.clamp(*Job::TIMEOUT_NS.start(), *Job::TIMEOUT_NS.end());
        self.link.set_timeout(Duration::from_nanos(timeout_ns))?;
        let machine = self.server.machine()?;
        self.link.send(&Message::Welcome {
            version: VERSION.to_owned(),
            address: self.link.local.ip(),
            machine: Box::new(machine.clone()),
            started_with: self.server.started_with,
        })?;
        Ok(machine)
    }

    /// The client chooses our end of the path too. It may choose only what `machine` offered it.
    fn check_path(&self, path: &Path, machine: &Machine) -> Result<(), Fault> {
        let PathEnd { rdma, address } = &path.server;
        let has_port = rdma.iter().all(|end| machine.port(&end.name).is_some());
        let has_address = address.iter().all(|address| {
            let is_control = address.ip == self.link.local.ip();
            let is_known = |ours: &Address| ours.interface == address.interface;
            is_control && machine.addresses.iter().any(is_known)
                || machine.addresses.contains(address)
        });
        let reason = "it chose a port or address that the server does not have";
        if has_port && has_address { Ok(()) } else { Err(Fault::protocol(reason)) }
    }

    fn run_test(&self, test: &Test, path: &Path, profile: bool, machine: &Machine) {
        let subject = format!("{} via {}", test.title(), path.via);
        debug!("asked for {subject}, from {} to {}", path.client, path.server);
        let mut outcome = Outcome::default();
        let ended = self.check_path(path, machine).and_then(|()| {
            self.measure(test, path, profile.then_some(&*machine.name), &mut outcome)
        });
        let trouble = ended.as_ref().err().or(outcome.faults.first().map(|seen| &seen.fault));
        let verdict = match trouble {
            None => "done".to_owned(),
            Some(Fault::Stopped) => "stopped by the client".to_owned(),
            Some(fault) => format!("failed: {}", with_cause(fault, Some(machine))),
        };
        if trouble.is_some() || !test.is_probe() {
            (self.log)(&format!("{subject}: {verdict}"));
        }
        self.server.any_failed.fetch_or(trouble.is_some(), Relaxed);
        if let Err(fault) = ended {
            observe(&mut outcome.faults, Role::Server, fault, 1);
            let _ = self.link.send(&Message::Stop);
        }
        outcome.libraries = inventory::libraries();
        // This fails only if the client has gone, and the line logged above says so.
        let _ = self.link.send(&Message::Outcome(Box::new(outcome)));
    }

    /// `profile_as` is the host's name, if the test is to be profiled.
    fn measure(
        &self,
        test: &Test,
        path: &Path,
        profile_as: Option<&str>,
        outcome: &mut Outcome,
    ) -> Result<(), Fault> {
        let (admission, flags) = (&self.server.admission, self.link.stop_flags());
        test.validate(Some(path.via)).map_err(Fault::unsupported)?;
        flags.restart(None);
        let reservation = admission.admit(test, self.link)?;
        admission.start_time_limit(flags);

        let watch = if test.is_probe() { CounterWatch::unread } else { CounterWatch::start };
        let (token, counters) = (measure::random(), watch(path, Role::Server));
        let progress = measure::Progress::default();
        let profiling =
            profile_as.map(|host| (host, TestProfile::start(Role::Server, path, &progress.timed)));
        self.link.send(&Message::Admitted { token })?;
        let ended = match test {
            Test::Connect(plan) => progress
                .timed
                .during(|| measure::connect::run_server(self.link, plan, path, token, outcome)),
            Test::Transfer(plan) => {
                let setup =
                    TransferSetup { role: Role::Server, plan, path, token, link: self.link };
                let mut run = TransferRun::default();
                let ended = measure::transfer::run(&setup, &progress, &mut run);
                (outcome.negotiated, outcome.cut_short) = (run.negotiated, run.cut_short);
                for fault in run.pending_faults {
                    observe(&mut outcome.faults, Role::Server, fault, 1);
                }
                ended
            }
            Test::Register(plan) => {
                let rows = &mut outcome.registration;
                measure::register::run(self.link, plan, path, Role::Server, &progress, rows)
            }
            Test::Unknown => Ok(()),
        };
        outcome.profile = profiling
            .map(|(host, it)| it.finish(host, format!("{} via {}", test.title(), path.via)));
        let port_fault;
        (outcome.counters, port_fault) = counters.finish(ended.is_err());
        if let Some(fault) = port_fault {
            observe(&mut outcome.faults, Role::Server, fault, 1);
        }
        outcome.placement = flags.cpus.take(path, Role::Server);
        outcome.shared_with = reservation.shared_with();
        outcome.waited_ns = units::nanos(reservation.waited);
        ended
    }
}
