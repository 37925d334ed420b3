//! Runs one test: asks the server for it, runs our side, and records what both ends saw.

use inventory::CounterWatch;
use log::debug;
use measure::connect::{ConnectRun, run_client};
use measure::transfer::{TransferRun, TransferSetup};
use measure::{PeerLink, Progress};
use model::check::Subject;
use model::connect::ConnectPlan;
use model::machine::Counters;
use model::path::Negotiated;
use model::register::RegisterPlan;
use model::run_record::{ConnectRecord, RunRecord};
use model::transfer::{Flow, Op, TransferPlan};
use model::{Fault, Observation, Path, QpType, Role, Test, Via};
use protocol::{Message, Outcome, Token, out_of_turn};

use super::rows::RowMaker;
use crate::control::ControlLink;
use crate::path::MachinePair;
use crate::test_profile::TestProfile;

/// Passes on any message but a refusal. A refusal is recorded as the server's fault, and stops us.
pub(super) fn unless_refused(message: Message, record: &mut RunRecord) -> Result<Message, Fault> {
    let Message::Refused { fault } = message else { return Ok(message) };
    debug!("the server refused: {fault}");
    record.fault(Role::Server, fault);
    Err(Fault::Stopped)
}

/// Runs tests against one server.
pub(super) struct Tester<'a> {
    pub link: &'a ControlLink,
    pub machines: MachinePair<'a>,
    pub progress: &'a Progress,
}

impl Tester<'_> {
    /// Adds the figures and both ends' faults to `record`. A returned fault is left for the caller to
    /// record, and means that no further test should run on the path.
    pub fn run(&self, test: &Test, path: &Path, record: &mut RunRecord) -> Result<(), Fault> {
        match test {
            Test::Connect(_) if path.srd.is_some() => Err(Fault::unsupported(
                "an EFA has no connections to set up: measure its latency or bandwidth",
            )),
            Test::Connect(plan) => self.connect(plan, path, record),
            Test::Register(plan) => self.register(plan, path, record),
            Test::Transfer(plan) => {
                let mut plan = plan.settled(path);
                plan.suits(path).map_err(Fault::unsupported)?;
                // If a sweep goes too far, we still measure the sizes that fit.
                let (most, limit) = self.largest_message(&plan, path);
                let too_large = plan.sizes.iter().copied().find(|&bytes| bytes > most);
                plan.sizes.retain(|&bytes| bytes <= most);
                if !plan.sizes.is_empty() {
                    self.transfer(&plan, path, record)?;
                    record.partial |= too_large.is_some();
                }
                let Some(bytes) = too_large else { return Ok(()) };
                Err(Fault::TooLarge { bytes, most, limit: limit.into() })
            }
            Test::Unknown => Ok(()),
        }
    }

    /// Runs a test as a part of `check`, and records any fault. Returns whether it succeeded.
    pub fn run_part(
        &self,
        subject: Subject,
        test: &Test,
        path: &Path,
        record: &mut RunRecord,
    ) -> bool {
        // After a signal or a lost server, no more parts are begun.
        if let Err(fault) = self.link.stop_flags().check() {
            if !record.partial {
                record.fault(Role::Client, fault);
            }
            record.partial = true;
            return false;
        }
        record.check_parts.push((subject, Vec::new()));
        record.is_in_check_part = true;
        let ended = self.run(test, path, record).map_err(|fault| record.fault(Role::Client, fault));
        record.is_in_check_part = false;
        ended.is_ok()
    }

    /// The largest size that can be sent, and words that say what sets that limit.
    fn largest_message(&self, plan: &TransferPlan, path: &Path) -> (u64, &'static str) {
        if let Some(srd) = path.srd {
            let limit =
                if plan.op() == Op::Send { "a send on an EFA holds" } else { "the EFAs allow" };
            return (srd.max_bytes(plan.op()).min(TransferPlan::MAX_BYTES), limit);
        }
        let of_devices = self.machines.ports(path).map(|port| port.max_message_bytes).min();
        match (path.via, path.service.mtu_bytes, of_devices) {
            (Via::Udp, ..) => (TransferPlan::MAX_UDP_BYTES, "a UDP datagram holds"),
            (_, Some(mtu), _) if plan.qp_type == QpType::Ud => {
                (mtu.into(), "UD allows, which is the path MTU")
            }
            (_, _, Some(most @ 1..=TransferPlan::MAX_BYTES)) => (most, "the devices allow"),
            _ => (TransferPlan::MAX_BYTES, "rdmalens allows"),
        }
    }

    fn connect(
        &self,
        plan: &ConnectPlan,
        path: &Path,
        record: &mut RunRecord,
    ) -> Result<(), Fault> {
        let (mut run, counters) = (ConnectRun::default(), CounterWatch::start(path, Role::Client));
        let (test, link, progress) = (Test::Connect(plan.clone()), self.link, self.progress);
        let (outcome, ended) = self.exchange(test, path, &counters, record, |token| {
            progress.timed.during(|| run_client(link, plan, path, token, progress, &mut run))
        });
        record_negotiated([run.negotiated(), outcome.negotiated], record);
        record.connected = run.connected;
        run.faults().for_each(|seen| record.observe(seen.clone()));
        if run.has_begun() {
            let has_cm = matches!(path.via, Via::Cm | Via::Dapl) && counters.has("cm_tx_retries/");
            let failures = run.failures().cloned().collect();
            let result = run.result(plan, &outcome);
            record.rail().connect =
                Some(ConnectRecord { result, failures, counts_retries: has_cm });
        }
        ended
    }

    fn transfer(
        &self,
        plan: &TransferPlan,
        path: &Path,
        record: &mut RunRecord,
    ) -> Result<(), Fault> {
        let (mut run, counters) = (TransferRun::default(), CounterWatch::start(path, Role::Client));
        let test = Test::Transfer(Box::new(plan.clone()));
        let (outcome, ended) = self.exchange(test, path, &counters, record, |token| {
            let setup = TransferSetup { role: Role::Client, plan, path, token, link: self.link };
            measure::transfer::run(&setup, self.progress, &mut run)
        });
        record_negotiated([run.negotiated, outcome.negotiated], record);
        run.pending_faults.drain(..).for_each(|fault| record.fault(Role::Client, fault));
        let maker = RowMaker { plan, path, machines: &self.machines, negotiated: run.negotiated };
        let mut sizes = plan.sizes.iter();
        for (figures, &bytes) in run.finished.iter().zip(sizes.by_ref()) {
            if !maker.add(bytes, figures, true, record) {
                record.fault(Role::Client, Fault::AllLost { bytes });
            }
        }
        // A size that a signal cut short still gives a true figure. A size that failed does not.
        if let (Err(Fault::Interrupted), Some(ours), Some(&bytes)) =
            (&ended, run.cut_short, sizes.next())
        {
            maker.add(bytes, &[ours, outcome.cut_short.unwrap_or_default()], false, record);
        }
        ended
    }

    /// Runs a latency test of one size, and returns our own counts. Unlike a row, they also tell
    /// how many requests were sent when none was answered.
    pub fn round_trips(
        &self,
        plan: &TransferPlan,
        path: &Path,
        record: &mut RunRecord,
    ) -> Result<Option<Flow>, Fault> {
        let mut run = TransferRun::default();
        let test = Test::Transfer(Box::new(plan.clone()));
        let (_, ended) =
            self.exchange(test, path, &CounterWatch::unread(path, Role::Client), record, |token| {
                let setup =
                    TransferSetup { role: Role::Client, plan, path, token, link: self.link };
                measure::transfer::run(&setup, self.progress, &mut run)
            });
        ended.map(|()| run.finished.pop().and_then(|[ours, _]| ours.initiated))
    }

    fn register(
        &self,
        plan: &RegisterPlan,
        path: &Path,
        record: &mut RunRecord,
    ) -> Result<(), Fault> {
        let (mut rows, counters) = (Vec::new(), CounterWatch::start(path, Role::Client));
        let (outcome, ended) =
            self.exchange(Test::Register(plan.clone()), path, &counters, record, |_| {
                measure::register::run(
                    self.link,
                    plan,
                    path,
                    Role::Client,
                    self.progress,
                    &mut rows,
                )
            });
        record.registration.extend(rows.into_iter().chain(outcome.registration));
        ended
    }

    /// Asks for the test and runs our side. Then it collects the server's outcome, even if we failed.
    fn exchange(
        &self,
        test: Test,
        path: &Path,
        counters: &CounterWatch<'_>,
        record: &mut RunRecord,
        our_side: impl FnOnce(Token) -> Result<(), Fault>,
    ) -> (Outcome, Result<(), Fault>) {
        let link = self.link;
        if let Err(too_old) = self.machines.machine(Role::Server).can_serve(&test) {
            return (Outcome::default(), Err(too_old));
        }
        self.progress.begin("waiting for the server", 0);
        let subject = format!("{} via {}", test.title(), path.via);
        debug!("starting {subject}");
        // The TCP run with which `check` compares RDMA is not profiled, and its CPUs are not shown.
        let is_main = record.rail().path.as_ref().is_some_and(|main| main.via == path.via);
        // Unless the user asked for profiles, the first rail's layers stand for those of all rails.
        let is_wanted = record.job.profile || record.profile.is_empty();
        let profile = record.job.profiles(&test) && is_main && is_wanted;
        let profiling =
            profile.then(|| TestProfile::start(Role::Client, path, &self.progress.timed));
        let admitted = link.send(&Message::Run { test, path: Box::new(path.clone()), profile });
        let admitted = admitted.and_then(|()| match unless_refused(link.receive()?, record)? {
            Message::Admitted { token } => Ok(token),
            _ => Err(out_of_turn()),
        });
        let began = admitted.is_ok();
        let mut ended = admitted.and_then(our_side);
        if ended.is_err() {
            let _ = link.send(&Message::Stop);
        }
        let ours =
            profiling.map(|it| it.finish(&self.machines.machine(Role::Client).name, subject));
        self.progress.begin("collecting the server's figures", 0);
        let outcome = link.skip_to(|message| match message {
            Message::Outcome(outcome) => Some(*outcome),
            _ => None,
        });
        let outcome = outcome.unwrap_or_else(|fault| {
            if ended.as_ref().err() != Some(&fault) {
                record.fault(Role::Client, fault);
            }
            ended = ended.clone().and(Err(Fault::Stopped));
            Outcome::default()
        });
        record.partial |= began && (ended.is_err() || !outcome.faults.is_empty());
        if ended.is_ok() || ended == Err(Fault::Interrupted) {
            record.profile.extend(ours.into_iter().chain(outcome.profile.clone()));
        }
        let (changes, port_fault) = counters.finish(ended.is_err());
        if let Some(fault) = port_fault {
            record.fault(Role::Client, fault);
        }
        let placements = [&link.stop_flags().cpus.take(path, Role::Client), &outcome.placement];
        for (end, placement) in record.rail().ends.iter_mut().zip(placements).filter(|_| is_main) {
            end.placement.add(placement);
        }
        record_outcome(&changes, &outcome, record);
        (outcome, ended)
    }
}

fn record_negotiated(by_role: [Option<Negotiated>; 2], record: &mut RunRecord) {
    for (end, negotiated) in record.rail().ends.iter_mut().zip(by_role) {
        end.negotiated = negotiated.or(end.negotiated);
    }
}

/// Records how `our_counters` rose during a test, and all of the server's outcome but its figures.
fn record_outcome(our_counters: &Counters, server: &Outcome, record: &mut RunRecord) {
    for (end, counters) in record.rail().ends.iter_mut().zip([our_counters, &server.counters]) {
        for (name, &rise) in counters {
            let total = end.counters.entry(name.clone()).or_default();
            *total = total.saturating_add(rise);
        }
    }
    // The lists of libraries may have grown, since uDAPL is loaded only when a test needs it.
    if let [Some(ours), Some(theirs)] = &mut record.machines {
        ours.libraries = inventory::libraries();
        theirs.libraries.extend(server.libraries.clone());
    }
    for seen in &server.faults {
        record.observe(Observation { role: Role::Server, ..seen.clone() });
    }
    let sharing = &mut record.server_sharing;
    sharing.other_tests = sharing.other_tests.max(server.shared_with);
    sharing.waited_ns = sharing.waited_ns.saturating_add(server.waited_ns);
    record.refused_connections =
        record.refused_connections.saturating_add(server.refused_connections);
}
