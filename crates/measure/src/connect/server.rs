//! The server's side of a connect test.

use model::connect::ConnectPlan;
use model::{Fault, Path, Role};
use protocol::{Message, Outcome, Token};

use super::round::Round;
use super::transport::with_transport;
use super::worker::observe_all;
use super::{ConnectTransport, ConnectWorker};
use crate::Progress;
use crate::peer::PeerLink;
use crate::threads::run_on_each;

/// Runs the server's end of a connect test. It fills `outcome` with all that was measured, even if
/// the test then fails.
pub fn run_server(
    link: &dyn PeerLink,
    plan: &ConnectPlan,
    path: &Path,
    token: Token,
    outcome: &mut Outcome,
) -> Result<(), Fault> {
    let progress = &Progress::default();
    let rounds = [(&plan.alone(), &mut outcome.alone_steps), (plan, &mut outcome.steps)];
    for (plan, steps) in rounds.into_iter().skip(plan.skips_alone.into()) {
        let round = Round { role: Role::Server, plan, path, token, link, progress };
        let mut measured =
            with_transport!(path.via, T => Ok(round.run::<T>(|workers| phases(&round, workers))))?;
        *steps = measured.steps.summary(Role::Server);
        outcome.refused_connections += measured.stats.rejected;
        outcome.negotiated = measured.stats.negotiated.or(outcome.negotiated);
        observe_all(&mut outcome.faults, measured.stats.failures);
        measured.ended?;
    }
    Ok(())
}

fn phases<T: ConnectTransport>(
    round: &Round<'_>,
    workers: &mut [ConnectWorker<'_, T>],
) -> Result<(), Fault> {
    let (link, stop) = (round.link, round.link.stop_flags());
    for (index, worker) in workers.iter_mut().enumerate() {
        (0..round.listeners(index)).try_for_each(|_| worker.listen(0))?;
    }
    let ports = workers.iter().flat_map(|worker| worker.ports.clone()).collect();
    link.send(&Message::Listening { ports })?;

    link.expect(&Message::Prepare)?;
    run_on_each(workers, stop, ConnectWorker::prepare)?;
    link.send(&Message::Prepared)?;

    // This needs no deadline of its own, because the client has deadlines and sends heartbeats.
    run_on_each(workers, stop, |worker| worker.serve(|_| stop.has_message(), None))?;
    link.expect(&Message::Finish)
}
