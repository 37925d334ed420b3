//! One round at one end: making its workers, and gathering their results.

use model::connect::ConnectPlan;
use model::{Fault, Path, Role, Via};
use protocol::{Message, Token};

use super::steps::StepTimings;
use super::transport::{ConnectSetup, ConnectTransport, HandshakeData};
use super::worker::{ConnectWorker, ConnectionStats};
use crate::Progress;
use crate::peer::PeerLink;
use crate::threads::{even_share, run_on_each};

/// A program opens its device only once. We open and close it a few more times, so that those steps
/// have a distribution too.
const EXTRA_OPENS: usize = 4;

/// All that one end needs for a round.
#[derive(Clone, Copy)]
pub(super) struct Round<'a> {
    pub role: Role,
    pub plan: &'a ConnectPlan,
    pub path: &'a Path,
    pub token: Token,
    pub link: &'a dyn PeerLink,
    pub progress: &'a Progress,
}

/// What a round measured, whether or not it finished.
pub(super) struct RoundResult {
    pub steps: StepTimings,
    pub stats: ConnectionStats,
    pub ended: Result<(), Fault>,
}

impl<'a> Round<'a> {
    /// Makes the workers, lets `phases` use them, and frees them whatever happens.
    pub fn run<T: ConnectTransport>(
        &self,
        phases: impl FnOnce(&mut [ConnectWorker<'a, T>]) -> Result<(), Fault>,
    ) -> RoundResult {
        let (mut steps, mut stats, mut workers): (_, ConnectionStats, Vec<_>) = Default::default();
        let mut ended = self.open(&mut workers, &mut steps).and_then(|()| phases(&mut workers));
        if ended == Err(Fault::Stopped) && self.path.via == Via::Dapl {
            // When the scm provider is out of file descriptors, it stops connecting and reports
            // nothing.
            ended = rdma::ensure_spare_files().and(ended);
        }
        if ended.is_err() {
            // Tell the other end before our teardown, which it would otherwise see as failures.
            let _ = self.link.send(&Message::Stop);
        }
        self.progress.begin("tearing down", self.plan.count.into());
        let _ = run_on_each(&mut workers, self.link.stop_flags(), |worker| {
            worker.tear_down();
            Ok(())
        });
        for worker in workers {
            self.link.stop_flags().mark_alive();
            let (its_steps, its_stats) = worker.close();
            steps.merge(its_steps);
            stats.merge(its_stats);
        }
        RoundResult { steps, stats, ended }
    }

    /// How many listeners worker `index` has.
    pub fn listeners(&self, index: usize) -> usize {
        even_share(self.plan.listeners, self.plan.threads, index as u32).max(1) as usize
    }

    fn open<T: ConnectTransport>(
        &self,
        workers: &mut Vec<ConnectWorker<'a, T>>,
        steps: &mut StepTimings,
    ) -> Result<(), Fault> {
        let stop = self.link.stop_flags();
        self.progress.begin("opening the device", 0);
        for _ in 0..EXTRA_OPENS {
            stop.check()?;
            *steps = T::open(&self.setup(0)?, steps)?.close();
        }
        for index in 0..self.plan.threads {
            stop.check()?;
            workers.push(ConnectWorker::open(self.setup(index)?, stop, self.progress)?);
        }
        Ok(())
    }

    fn setup(&self, index: u32) -> Result<ConnectSetup, Fault> {
        let (ours, theirs) = (self.path.end(self.role), self.path.end(self.role.other()));
        let (mut address, mut peer_address) = match self.path.via {
            Via::Verbs => self.link.addresses(),
            _ => self.path.addresses(self.role)?,
        };
        address.set_port(0);
        peer_address.set_port(0);
        let handshake_data = HandshakeData { request: self.token.into(), reply: self.token.into() };
        Ok(ConnectSetup {
            role: self.role,
            qp_type: self.plan.qp_type,
            capacity: even_share(self.plan.count, self.plan.threads, index) as usize,
            wait: self.plan.wait,
            timeout: self.link.timeout(),
            address,
            peer_address,
            port: ours.rdma.clone(),
            peer_port: theirs.rdma.clone(),
            service: self.path.service,
            provider: self.plan.provider.clone(),
            handshake_data,
            first_message: Some(self.token),
        })
    }
}
