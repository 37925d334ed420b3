//! The findings about waiting itself: spinning, sleeping, and waiting for a CPU.

use itertools::chain;
use model::{Cause, Confidence, Finding, Severity, units};

use super::budget::Pool::*;
use super::budget::{READY, TimeBudget};
use super::job::JobProfile;
use super::{WORTH_SAYING, percent, with_share};

/// Spinning and sleeping until the other end answers.
pub(super) fn for_the_other_end(job: &JobProfile<'_>, budget: &mut TimeBudget) -> Vec<Finding> {
    chain(spinning(job, budget), sleeping(job, budget)).collect()
}

/// What to do about a middleware's wait that no imbalance explains.
fn about_other_ranks(job: &JobProfile<'_>, found: Finding) -> Finding {
    let seen = job.parts.iter().filter(|part| part.rank.is_some()).count() as u32;
    match job.parts.iter().filter_map(|part| part.job_size).max() {
        size if seen > 1 && size.is_none_or(|size| size <= seen) => found
            .evidence("no rank computes much longer than the others over the whole run")
            .next("Send fewer or larger messages, or overlap them with work. If the ranks take turns at being slow, the timeline in --html shows it")
            .next_command("See whether the network is as fast as it should be", "rdmalens cluster"),
        _ => found.next_command("It is waiting: profile the other ranks too, each with --save, and merge the files", "rdmalens report rank-*.json"),
    }
}

fn spinning(job: &JobProfile<'_>, budget: &mut TimeBudget) -> Option<Finding> {
    let (progress, all) = (budget.left(&[Progress]), budget.left(&[Progress, Spinning]));
    let share = (all >= WORTH_SAYING).then(|| budget.take_all(&[Progress, Spinning]))?;
    let is_counted = job.of_calls(|calls| calls.spin_ns) / budget.total_ns >= share / 2.0;
    let is_middlewares = progress >= share / 2.0;
    if is_middlewares && !is_counted {
        let what =
            "goes to bare progress: the communication library polls, and finds nothing to do";
        let found = with_share("profile.bare-progress", Cause::MIDDLEWARE_BOUND, share, what);
        return Some(about_other_ranks(job, found.evidence_lines(job.heaviest_site())));
    }
    let what = match job.has_calls() {
        true => "goes to polling queues that are empty",
        false => "goes to the provider, perhaps to polling empty queues",
    };
    let found = with_share("profile.empty-polling", Cause::EMPTY_POLLING, share, what);
    let found = if job.has_calls() {
        let empty = units::grouped(job.of_calls(|it| it.empty_polls) as u64);
        let useful = units::grouped(job.of_calls(|it| it.useful_polls) as u64);
        found.evidence(format!("{empty} polls found nothing, and {useful} found something"))
    } else {
        let why =
            "that is the provider's share; with no call counted, empty polls look like any other";
        found.confidence(Confidence::Possible).evidence(why)
    };
    let found = found.evidence_lines(job.heaviest_site());
    Some(match is_middlewares {
        true => about_other_ranks(job, found),
        false => found
            .next("That is waiting, not work: keep more requests in flight, or see what holds up the other end")
            .next("To free the CPU, sleep on a completion channel (ibv_req_notify_cq; on Windows, Notify)"),
    })
}

fn sleeping(job: &JobProfile<'_>, budget: &mut TimeBudget) -> Option<Finding> {
    let share = (budget.left(&[Asleep]) >= WORTH_SAYING).then(|| budget.take_all(&[Asleep]))?;
    let outside = match job.parts.iter().any(|part| part.has_outside) {
        true => {
            format!("meanwhile RDMA work here kept {} of a CPU busy", percent(job.busy_outside()))
        }
        false => {
            "the driver's work outside the program was not recorded, and may be the cause".into()
        }
    };
    let what = "goes to sleeping until a completion, a message or a connection event comes";
    let found = with_share("profile.waiting-for-peer", Cause::WAITING_FOR_PEER, share, what)
        .evidence(outside)
        .evidence_lines(job.heaviest_site())
        .next("Profile the other end too, or keep more requests in flight");
    Some(found)
}

pub(super) fn contention(budget: &mut TimeBudget) -> Option<Finding> {
    let share = (budget.left(&READY) >= WORTH_SAYING).then(|| budget.take_all(&READY))?;
    let what = "goes to threads that are ready, and have no CPU";
    let found = with_share("profile.cpu-contention", Cause::CPU_CONTENTION, share, what)
        .severity(Severity::Warning)
        .next("Give each busy thread a CPU of its own: check the job's binding, and what else runs (top)");
    Some(found)
}
