//! The server's side of a connect test.

use model::connect::ConnectPlan;
use model::fault::observe;
use model::{Fault, Path, Role};
use protocol::{Message, Outcome, Token};

use super::round::Round;
use super::transport::with_transport;
use super::{Transport, Worker};
use crate::Progress;
use crate::peer::PeerLink;
use crate::threads::on_each;

/// Fills `outcome` with all that was measured, even if the test then fails.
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
        outcome.refused_connections += measured.tally.strangers;
        outcome.negotiated = measured.tally.negotiated.or(outcome.negotiated);
        for seen in measured.tally.failures {
            observe(&mut outcome.faults, seen.role, seen.fault, seen.count);
        }
        measured.ended?;
    }
    Ok(())
}

fn phases<T: Transport>(round: &Round<'_>, workers: &mut [Worker<'_, T>]) -> Result<(), Fault> {
    let (link, watch) = (round.link, round.link.stop_flags());
    for (index, worker) in workers.iter_mut().enumerate() {
        (0..round.listeners(index)).try_for_each(|_| worker.listen(0))?;
    }
    let ports = workers.iter().flat_map(|worker| worker.ports.clone()).collect();
    link.send(&Message::Listening { ports })?;

    link.expect(&Message::Prepare)?;
    on_each(workers, watch, Worker::prepare)?;
    link.send(&Message::Prepared)?;

    // The client's deadlines and heartbeat bound this wait.
    on_each(workers, watch, |worker| worker.serve(|_| watch.has_message(), None))?;
    link.expect(&Message::Finish)
}
