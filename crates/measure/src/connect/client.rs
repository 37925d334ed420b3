//! The client's side of a connect test, and the result that it makes with the server's.

use std::time::{Duration, Instant};

use model::connect::{Alone, ConnectPlan, ConnectResult};
use model::path::Negotiated;
use model::{Distribution, Fault, Observation, Path, Role};
use protocol::{Message, Outcome, Token, out_of_turn};

use super::round::{Round, RoundResult};
use super::transport::with_transport;
use super::{ConnectTransport, ConnectWorker};
use crate::Progress;
use crate::peer::PeerLink;
use crate::threads::{even_share, run_on_each};

/// What the client measured in the two rounds of a connect test.
#[derive(Default)]
pub struct ConnectRun {
    alone: Option<RoundResult>,
    main: Option<RoundResult>,
    /// When both ends began to make the main round's ids and queue pairs.
    preparing: Option<Instant>,
    /// When all of the main round's connections were up.
    pub connected: Option<Instant>,
}

/// Runs the client's end of a connect test. It fills `run` with all that was measured, even if the
/// test then fails.
pub fn run_client(
    link: &dyn PeerLink,
    plan: &ConnectPlan,
    path: &Path,
    token: Token,
    progress: &Progress,
    run: &mut ConnectRun,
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

/// Has both ends make their ids and queue pairs at the same time. Returns when that began.
fn prepare<T: ConnectTransport>(
    round: &Round<'_>,
    workers: &mut [ConnectWorker<'_, T>],
) -> Result<Instant, Fault> {
    let Message::Listening { ports } = round.link.receive()? else {
        return Err(out_of_turn());
    };
    let mut ports = &ports[..];
    for (index, worker) in workers.iter_mut().enumerate() {
        let its = ports.split_off(..round.listeners(index));
        worker.set_server_ports(its.ok_or_else(|| Fault::protocol("it has too few listeners"))?)?;
    }
    round.progress.begin("preparing", round.plan.count.into());
    let start = Instant::now();
    round.link.send(&Message::Prepare)?;
    run_on_each(workers, round.link.stop_flags(), ConnectWorker::prepare)?;
    round.link.expect(&Message::Prepared)?;
    Ok(start)
}

fn one_at_a_time<T: ConnectTransport>(
    round: &Round<'_>,
    worker: &mut ConnectWorker<'_, T>,
) -> Result<(), Fault> {
    round.progress.begin("connecting one at a time", 2 * u64::from(round.plan.count));
    // Limit the whole round. Each lost packet costs seconds, which on a lossy link would add up to
    // many minutes.
    let deadline = Instant::now() + round.link.timeout();
    for slot in worker.all().take_while(|&slot| slot == 0 || Instant::now() < deadline) {
        worker.connect(slot..slot + 1, 1)?;
        // The echo shows that the server has finished with this connection too.
        worker.send_first(slot..slot + 1, 1)?;
        if worker.stats.failed() > 0 {
            // If a single connection fails, the main round would only fail in the same way many
            // more times.
            return Err(Fault::Stopped);
        }
    }
    worker.disconnect(1)?;
    round.link.send(&Message::Finish)
}

fn all_at_once<T: ConnectTransport>(
    round: &Round<'_>,
    workers: &mut [ConnectWorker<'_, T>],
    connected: &mut Option<Instant>,
) -> Result<(), Fault> {
    let plan = round.plan;
    let window = |index| even_share(plan.burst, plan.threads, index) as usize;
    let mut workers: Vec<_> = workers.iter_mut().zip((0..).map(window)).collect();
    let mut phase = |name, total, work: &(dyn Fn(&mut ConnectWorker<'_, T>, usize) -> _ + Sync)| {
        round.progress.begin(name, total);
        run_on_each(&mut workers, round.link.stop_flags(), |(worker, window)| work(worker, *window))
    };
    let count = plan.count.into();
    phase("connecting", count, &|it, window| it.connect(it.all(), window))?;
    *connected = Some(Instant::now());
    phase("sending first messages", count, &|it, window| it.send_first(it.all(), window))?;
    phase("holding connections open", 0, &|it, _| it.hold(Duration::from_nanos(plan.hold_ns)))?;
    phase("disconnecting", count, &|it, window| it.disconnect(window))?;
    round.link.send(&Message::Finish)
}

impl ConnectRun {
    fn rounds(&self) -> impl Iterator<Item = &RoundResult> {
        self.alone.iter().chain(&self.main)
    }

    /// Whether any connection was tried.
    pub fn has_begun(&self) -> bool {
        self.rounds().any(|round| round.stats.established + round.stats.failed() > 0)
    }

    /// The connections that failed, by fault.
    pub fn failures(&self) -> impl Iterator<Item = &Observation> {
        self.rounds().flat_map(|round| &round.stats.failures)
    }

    /// The failures, followed by the faults of connections that had been working.
    pub fn faults(&self) -> impl Iterator<Item = &Observation> {
        self.failures().chain(self.rounds().flat_map(|round| &round.stats.later_faults))
    }

    /// The path settings that the connections really got, where they are known.
    pub fn negotiated(&self) -> Option<Negotiated> {
        self.rounds().find_map(|round| round.stats.negotiated)
    }

    /// Combines the figures of both ends. The caller adds the causes of failures and the count of
    /// retries.
    pub fn result(mut self, plan: &ConnectPlan, server: &Outcome) -> ConnectResult {
        let failed = self.rounds().map(|round| round.stats.failed()).sum();
        let both_ends = |round: &mut RoundResult, servers: &[_]| {
            [&round.steps.summary(Role::Client), servers].concat()
        };
        let alone = self.alone.as_mut().filter(|round| round.stats.established > 0);
        let alone = alone.and_then(|round| {
            let ns = Distribution::of(&mut round.stats.connect_ns)?;
            let full_ns = Distribution::of(&mut round.stats.full_ns)?;
            Some(Alone::new(ns, full_ns, both_ends(round, &server.alone_steps)))
        });
        let established = self.main.as_ref().map_or(0, |round| round.stats.established);
        let span = self.main.as_ref().and_then(|round| round.stats.span.clone());
        let is_sound = |round: &RoundResult| {
            matches!(round.ended, Ok(()) | Err(Fault::Interrupted))
                && round.stats.later_faults.is_empty()
        };
        let span = span.filter(|_| failed == 0 && self.rounds().all(is_sound));
        let rate = |time: Duration| established as f64 / time.as_secs_f64();
        // If the round was cut short, the time includes preparing connections that were never made.
        // A rate from it would be too low.
        let preparing = self.preparing.filter(|_| established == u64::from(plan.count));
        let provider = self.rounds().find_map(|round| round.stats.provider.clone());
        let steps = self.main.as_mut().map(|round| both_ends(round, &server.steps));
        ConnectResult {
            device: None,
            peer_device: None,
            plan: ConnectPlan { provider, ..plan.clone() },
            established,
            failed,
            failures: Vec::new(),
            per_second: span.as_ref().map(|span| rate(span.end - span.start)),
            full_per_second: span.zip(preparing).map(|(span, start)| rate(span.end - start)),
            steps: steps.unwrap_or_default(),
            alone,
            cm_retries: None,
        }
    }
}
