//! The client's side of a connect test, and the result that it makes with the server's.

use std::time::{Duration, Instant};

use model::connect::{Alone, ConnectPlan, ConnectResult};
use model::path::Negotiated;
use model::{Distribution, Fault, Observation, Path, Role};
use protocol::{Message, Outcome, Token, out_of_turn};

use super::round::{Measured, Round};
use super::transport::with_transport;
use super::{Transport, Worker};
use crate::Progress;
use crate::peer::PeerLink;
use crate::threads::{on_each, share};

/// What the client saw.
#[derive(Default)]
pub struct ClientRun {
    alone: Option<Measured>,
    main: Option<Measured>,
    /// When both ends began to make the main round's ids and queue pairs.
    preparing: Option<Instant>,
    /// When all of the main round's connections were up.
    pub connected: Option<Instant>,
}

/// Fills `run` with all that was measured, even if the test then fails.
pub fn run_client(
    link: &dyn PeerLink,
    plan: &ConnectPlan,
    path: &Path,
    token: Token,
    progress: &Progress,
    run: &mut ClientRun,
) -> Result<(), Fault> {
    let round = Round { role: Role::Client, plan, path, token, link, progress };
    if !plan.skips_alone {
        let alone = Round { plan: &plan.alone(), ..round };
        let measured = with_transport!(path.via, T => Ok(alone.run::<T>(|workers| {
            prepare(&alone, workers)?;
            one_at_a_time(&alone, &mut workers[0])
        })))?;
        run.alone.insert(measured).ended.clone()?;
    }

    let measured = with_transport!(path.via, T => Ok(round.run::<T>(|workers| {
        run.preparing = Some(prepare(&round, workers)?);
        all_at_once(&round, workers, &mut run.connected)
    })))?;
    run.main.insert(measured).ended.clone()
}

/// Has both ends make their ids and queue pairs, side by side. Returns when that began.
fn prepare<T: Transport>(
    round: &Round<'_>,
    workers: &mut [Worker<'_, T>],
) -> Result<Instant, Fault> {
    let Message::Listening { ports } = round.link.receive()? else {
        return Err(out_of_turn());
    };
    let mut ports = &ports[..];
    for (index, worker) in workers.iter_mut().enumerate() {
        let its = ports.split_off(..round.listeners(index));
        worker.aim(its.ok_or_else(|| Fault::protocol("it has too few listeners"))?)?;
    }
    round.progress.begin("preparing", round.plan.count.into());
    let start = Instant::now();
    round.link.send(&Message::Prepare)?;
    on_each(workers, round.link.stop_flags(), Worker::prepare)?;
    round.link.expect(&Message::Prepared)?;
    Ok(start)
}

fn one_at_a_time<T: Transport>(round: &Round<'_>, worker: &mut Worker<'_, T>) -> Result<(), Fault> {
    round.progress.begin("connecting one at a time", 2 * u64::from(round.plan.count));
    // Each lost packet costs seconds, which over a lossy link would add up to many minutes.
    let deadline = Instant::now() + round.link.timeout();
    for slot in worker.all().take_while(|&slot| slot == 0 || Instant::now() < deadline) {
        worker.connect(slot..slot + 1, 1)?;
        // Its echo shows that the server has finished with this connection too.
        worker.send_first(slot..slot + 1, 1)?;
        if worker.tally.failed() > 0 {
            // What fails alone would only fail a thousand times more in a burst.
            return Err(Fault::Stopped);
        }
    }
    worker.hang_up(1)?;
    round.link.send(&Message::Finish)
}

fn all_at_once<T: Transport>(
    round: &Round<'_>,
    workers: &mut [Worker<'_, T>],
    connected: &mut Option<Instant>,
) -> Result<(), Fault> {
    let plan = round.plan;
    let window = |index| share(plan.burst, plan.threads, index) as usize;
    let mut workers: Vec<_> = workers.iter_mut().zip((0..).map(window)).collect();
    let mut phase = |name, total, work: &(dyn Fn(&mut Worker<'_, T>, usize) -> _ + Sync)| {
        round.progress.begin(name, total);
        on_each(&mut workers, round.link.stop_flags(), |(worker, window)| work(worker, *window))
    };
    let count = plan.count.into();
    phase("connecting", count, &|worker, window| worker.connect(worker.all(), window))?;
    *connected = Some(Instant::now());
    phase("sending first messages", count, &|worker, window| {
        worker.send_first(worker.all(), window)
    })?;
    phase("holding connections open", 0, &|worker, _| {
        worker.hold(Duration::from_nanos(plan.hold_ns))
    })?;
    phase("disconnecting", count, &|worker, window| worker.hang_up(window))?;
    round.link.send(&Message::Finish)
}

impl ClientRun {
    fn rounds(&self) -> impl Iterator<Item = &Measured> {
        self.alone.iter().chain(&self.main)
    }

    /// Whether any connection was tried.
    pub fn has_begun(&self) -> bool {
        self.rounds().any(|round| round.tally.established + round.tally.failed() > 0)
    }

    /// The connections that failed, by fault.
    pub fn failures(&self) -> impl Iterator<Item = &Observation> {
        self.rounds().flat_map(|round| &round.tally.failures)
    }

    pub fn faults(&self) -> impl Iterator<Item = &Observation> {
        self.failures().chain(self.rounds().flat_map(|round| &round.tally.later_faults))
    }

    pub fn negotiated(&self) -> Option<Negotiated> {
        self.rounds().find_map(|round| round.tally.negotiated)
    }

    /// Both ends' figures as one. The causes of failures and the retries are for the caller to add.
    pub fn result(mut self, plan: &ConnectPlan, server: &Outcome) -> ConnectResult {
        let failed = self.rounds().map(|round| round.tally.failed()).sum();
        let both_ends = |round: &mut Measured, servers: &[_]| {
            [&round.steps.summary(Role::Client), servers].concat()
        };
        let alone = self.alone.as_mut().filter(|round| round.tally.established > 0);
        let alone = alone.and_then(|round| {
            let ns = Distribution::of(&mut round.tally.connect_ns)?;
            let full_ns = Distribution::of(&mut round.tally.full_ns)?;
            Some(Alone::new(ns, full_ns, both_ends(round, &server.alone_steps)))
        });
        let established = self.main.as_ref().map_or(0, |round| round.tally.established);
        let span = self.main.as_ref().and_then(|round| round.tally.span.clone());
        let is_sound = |round: &Measured| {
            matches!(round.ended, Ok(()) | Err(Fault::Interrupted))
                && round.tally.later_faults.is_empty()
        };
        let span = span.filter(|_| failed == 0 && self.rounds().all(is_sound));
        let rate = |time: Duration| established as f64 / time.as_secs_f64();
        // Cut short, the connections made have paid for preparing the rest as well.
        let preparing = self.preparing.filter(|_| established == u64::from(plan.count));
        let provider = self.rounds().find_map(|round| round.tally.provider.clone());
        ConnectResult {
            device: None,
            peer_device: None,
            plan: ConnectPlan { provider, ..plan.clone() },
            established,
            failed,
            failures: Vec::new(),
            per_second: span.as_ref().map(|span| rate(span.end - span.start)),
            full_per_second: span.zip(preparing).map(|(span, start)| rate(span.end - start)),
            steps: self
                .main
                .as_mut()
                .map_or_else(Vec::new, |round| both_ends(round, &server.steps)),
            alone,
            cm_retries: None,
        }
    }
}
