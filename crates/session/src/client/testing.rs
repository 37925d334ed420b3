//! One test, from asking for it to the server's outcome.

use inventory::CounterWatch;
use measure::connect::ConnectRun;
use measure::transfer::{TransferRun, TransferSetup};
use measure::{PeerLink, Progress};
use model::check::Subject;
use model::connect::ConnectPlan;
use model::transfer::TransferPlan;
use model::{Fault, Path, QpType, Role, Test, Via};
use protocol::{Message, Outcome, Token, out_of_turn};

use super::rail::ConnectRecord;
use super::record::Record;
use super::rows::RowMaker;
use crate::control::ControlLink;
use crate::path::MachinePair;
use crate::test_profile::TestProfile;

pub(super) struct Tester<'a> {
    pub link: &'a ControlLink,
    pub sites: MachinePair<'a>,
    pub progress: &'a Progress,
}

impl Tester<'_> {
    /// Whatever happens is in `record`. An error means that no further test should run on the path.
    pub fn run(&self, test: &Test, path: &Path, record: &mut Record<'_>) -> Result<(), Fault> {
        match test {
            Test::Connect(plan) => self.connect(plan, path, record),
            Test::Transfer(plan) => {
                // The sizes that fit are measured, so that a sweep that goes too far is not wasted.
                let mut plan = plan.settled(path);
                let (most, limit) = self.largest_message(&plan, path);
                let too_large = plan.sizes.iter().copied().find(|&bytes| bytes > most);
                plan.sizes.retain(|&bytes| bytes <= most);
                if !plan.sizes.is_empty() {
                    self.transfer(&plan, path, record)?;
                    record.partial |= too_large.is_some();
                }
                too_large.map_or(Ok(()), |bytes| {
                    Err(Fault::TooLarge { bytes, most, limit: limit.into() })
                })
            }
            Test::Unknown => Ok(()),
        }
    }

    /// One of `check`'s tests, whose failure does not stop the next. Returns whether it succeeded.
    pub fn run_part(
        &self,
        subject: Subject,
        test: &Test,
        path: &Path,
        record: &mut Record<'_>,
    ) -> bool {
        // Only a lost server or an interrupt does.
        if let Err(fault) = self.link.stop_flags().check() {
            if !record.partial {
                record.fault(Role::Client, fault);
            }
            record.partial = true;
            return false;
        }
        record.parts.begin(subject);
        let ended = self.run(test, path, record).map_err(|fault| record.fault(Role::Client, fault));
        record.parts.end();
        ended.is_ok()
    }

    fn largest_message(&self, plan: &TransferPlan, path: &Path) -> (u64, &'static str) {
        let of_devices = self.sites.ports(path).map(|port| port.max_message_bytes).min();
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
        record: &mut Record<'_>,
    ) -> Result<(), Fault> {
        let (mut run, counters) = (ConnectRun::default(), CounterWatch::start(path, Role::Client));
        let (outcome, ended) =
            self.exchange(Test::Connect(plan.clone()), path, &counters, record, |token| {
                self.progress.timed.during(|| {
                    measure::connect::run_client(
                        self.link,
                        plan,
                        path,
                        token,
                        self.progress,
                        &mut run,
                    )
                })
            });
        record.negotiated(run.negotiated(), outcome.negotiated);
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
        record: &mut Record<'_>,
    ) -> Result<(), Fault> {
        let (mut run, counters) = (TransferRun::default(), CounterWatch::start(path, Role::Client));
        let test = Test::Transfer(Box::new(plan.clone()));
        let (outcome, ended) = self.exchange(test, path, &counters, record, |token| {
            let setup = TransferSetup { role: Role::Client, plan, path, token, link: self.link };
            measure::transfer::run(&setup, self.progress, &mut run)
        });
        record.negotiated(run.negotiated, outcome.negotiated);
        run.pending_faults.drain(..).for_each(|fault| record.fault(Role::Client, fault));
        let maker = RowMaker { plan, path, sites: self.sites, negotiated: run.negotiated };
        let mut sizes = plan.sizes.iter();
        for (figures, &bytes) in run.finished.iter().zip(sizes.by_ref()) {
            if !maker.add(bytes, figures, true, record) {
                record.fault(Role::Client, Fault::AllLost { bytes });
            }
        }
        // What a failed size measured before it failed is no figure; what an interrupted one did, is.
        if let (Err(Fault::Interrupted), Some(ours), Some(&bytes)) =
            (&ended, run.cut_short, sizes.next())
        {
            maker.add(bytes, &[ours, outcome.cut_short.unwrap_or_default()], false, record);
        }
        ended
    }

    /// Asks for the test, runs our side, and collects the server's however ours ended.
    fn exchange(
        &self,
        test: Test,
        path: &Path,
        counters: &CounterWatch<'_>,
        record: &mut Record<'_>,
        our_side: impl FnOnce(Token) -> Result<(), Fault>,
    ) -> (Outcome, Result<(), Fault>) {
        let link = self.link;
        self.progress.begin("waiting for the server", 0);
        let (profile, subject) =
            (record.profiles(&test, path), format!("{} via {}", test.title(), path.via));
        let profiling =
            profile.then(|| TestProfile::start(Role::Client, path, &self.progress.timed));
        let admitted = link.send(&Message::Run { test, path: Box::new(path.clone()), profile });
        let admitted = admitted.and_then(|()| match record.unless_refused(link.receive()?)? {
            Message::Admitted { token } => Ok(token),
            _ => Err(out_of_turn()),
        });
        let began = admitted.is_ok();
        let mut ended = admitted.and_then(our_side);
        if ended.is_err() {
            let _ = link.send(&Message::Stop);
        }
        let ours = profiling.map(|it| it.finish(&self.sites.client.machine.name, subject));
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
        record.placed(path, [&link.stop_flags().cpus.take(path, Role::Client), &outcome.placement]);
        record.outcome(changes, &outcome);
        (outcome, ended)
    }
}
