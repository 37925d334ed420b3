//! One end's workers for one round: making them from the plan, and gathering what they found.

use model::connect::ConnectPlan;
use model::{Fault, Path, Role, Via};
use protocol::{Message, Token};

use super::{Greeting, Setup, Steps, Tally, Transport, Worker};
use crate::Progress;
use crate::peer::PeerLink;
use crate::threads::{on_each, share};

/// A program opens its device once. Doing so a few times more gives those steps a distribution.
const REHEARSALS: usize = 4;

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
pub(super) struct Measured {
    pub steps: Steps,
    pub tally: Tally,
    pub ended: Result<(), Fault>,
}

impl<'a> Round<'a> {
    /// Makes the workers, lets `phases` use them, and frees them whatever happens.
    pub fn run<T: Transport>(
        &self,
        phases: impl FnOnce(&mut [Worker<'a, T>]) -> Result<(), Fault>,
    ) -> Measured {
        let (mut steps, mut tally, mut workers) = (Steps::new(0), Tally::default(), Vec::new());
        let mut ended = self.open(&mut workers, &mut steps).and_then(|()| phases(&mut workers));
        if ended == Err(Fault::Stopped) && self.path.via == Via::Dapl {
            // Out of files, the scm provider says nothing and just stops connecting.
            ended = rdma::ensure_spare_files().and(ended);
        }
        if ended.is_err() {
            // Ahead of the teardown, which the other end would otherwise take for failures.
            let _ = self.link.send(&Message::Stop);
        }
        self.progress.begin("tearing down", self.plan.count.into());
        let _ = on_each(&mut workers, self.link.stop_flags(), |worker| {
            worker.tear_down();
            Ok(())
        });
        for worker in workers {
            self.link.stop_flags().mark_alive();
            let (its_steps, its_tally) = worker.close();
            steps.merge(its_steps);
            tally.merge(its_tally);
        }
        Measured { steps, tally, ended }
    }

    /// How many listeners worker `index` has.
    pub fn listeners(&self, index: usize) -> usize {
        share(self.plan.listeners, self.plan.threads, index as u32).max(1) as usize
    }

    fn open<T: Transport>(
        &self,
        workers: &mut Vec<Worker<'a, T>>,
        steps: &mut Steps,
    ) -> Result<(), Fault> {
        let watch = self.link.stop_flags();
        self.progress.begin("opening the device", 0);
        for _ in 0..REHEARSALS {
            watch.check()?;
            T::open(&self.setup(0)?, steps)?.close(steps);
        }
        for index in 0..self.plan.threads {
            watch.check()?;
            workers.push(Worker::open(self.setup(index)?, watch, self.progress)?);
        }
        Ok(())
    }

    fn setup(&self, index: u32) -> Result<Setup, Fault> {
        let (ours, theirs) = (self.path.end(self.role), self.path.end(self.role.other()));
        let (mut address, mut peer_address) = match self.path.via {
            Via::Verbs => self.link.addresses(),
            _ => self.path.addresses(self.role)?,
        };
        address.set_port(0);
        peer_address.set_port(0);
        Ok(Setup {
            role: self.role,
            qp_type: self.plan.qp_type,
            capacity: share(self.plan.count, self.plan.threads, index) as usize,
            wait: self.plan.wait,
            timeout: self.link.timeout(),
            address,
            peer_address,
            port: ours.rdma.clone(),
            peer_port: theirs.rdma.clone(),
            service: self.path.service,
            provider: self.plan.provider.clone(),
            greeting: Greeting { request: self.token.to_vec(), reply: self.token.to_vec() },
            first_message: Some(self.token),
        })
    }
}
