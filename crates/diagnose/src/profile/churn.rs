//! Finds programs that make and destroy the same kind of resource again and again.

use model::profile::CountedCall::*;
use model::profile::{Activity, CountedCall};
use model::{Cause, Confidence, Finding, Severity, units};

use super::budget::Pool::*;
use super::budget::TimeBudget;
use super::job::JobProfile;
use super::{percent, with_share};

/// A smaller share gets no finding. It is lower than for other causes, since this work can be avoided.
const WORTH_SAYING: f64 = 0.1;
/// A program that replaces fewer resources than this may only be warming up a cache.
const FEWEST_REMADE: f64 = 10.0;
const REGISTERING: [CountedCall; 2] = [IbvRegMr, Mlx5dvRegDmabufMr];

/// Takes the share that goes to making and destroying a resource, if the program does so again and
/// again. `activities` are the making, the destroying and any other work for it, as stacks show
/// them, and `calls` are the same as counted.
fn churn(
    job: &JobProfile<'_>,
    budget: &mut TimeBudget,
    remade: f64,
    calls: &[CountedCall],
    activities: &[Activity],
) -> Option<(f64, Confidence)> {
    let shares =
        Vec::from_iter(activities.iter().map(|&it| job.main.time_in(it) as f64 / budget.total_ns));
    let sampled: f64 = shares.iter().sum();
    let (share, confidence) = if job.has_calls() {
        // The counted times include start-up, so they serve only where the kernel is not sampled.
        let counted = (job.calls(calls).1 / budget.total_ns).min(sampled + budget.left(&[Other]));
        (remade >= FEWEST_REMADE).then_some((sampled.max(counted), Confidence::Certain))?
    } else {
        // Stacks do not show whether the two take turns, or happen once each.
        (shares[0].min(shares[1]) >= 0.02).then_some((sampled, Confidence::Possible))?
    };
    let pools = [Registration, Kernel, Verbs, Other, ReadyInCall, MiddlewareOther];
    (share.min(budget.left(&pools)) >= WORTH_SAYING)
        .then(|| (budget.take(share, &pools), confidence))
}

pub(super) fn registration(job: &JobProfile<'_>, budget: &mut TimeBudget) -> Option<Finding> {
    let remade = job.of_calls(|calls| calls.remade_regions);
    let calls = [&REGISTERING[..], &[IbvDeregMr]].concat();
    let activities = [Activity::Registering, Activity::Deregistering, Activity::RegistrationCache];
    let (share, confidence) = churn(job, budget, remade, &calls, &activities)?;
    let counted = job.has_calls().then(|| {
        let [count, repeats] = [job.calls(&REGISTERING).0, job.of_calls(|it| it.repeated_registrations)].map(|n| units::grouped(n as u64));
        let bytes = units::rough_size(job.of_calls(|it| it.registered_bytes) as u64);
        format!("{count} registrations of {bytes} in all; {repeats} were of a range that had been registered before")
    });
    let in_cache = job.main.time_in(Activity::RegistrationCache) as f64 / budget.total_ns;
    let has_cache = in_cache >= 0.005;
    let cache = format!(
        "{} is the middleware's own work for it, such as updating its cache",
        percent(in_cache)
    );
    let what = "goes to registering memory and deregistering it, again and again";
    let found = with_share("profile.registration-churn", Cause::REGISTRATION_CHURN, share, what)
        .severity(Severity::Warning)
        .confidence(if has_cache { confidence.min(Confidence::Likely) } else { confidence })
        .evidence_lines(counted)
        .evidence_lines(has_cache.then_some(cache))
        .evidence_lines(job.heaviest_site())
        .next("Keep buffers and reuse them, or copy small messages into a pool that is registered")
        .next_if(has_cache, "A freed buffer drops out of the cache when malloc gives it back to the kernel. To prevent that, set MALLOC_MMAP_MAX_=0 and MALLOC_TRIM_THRESHOLD_=-1")
        .next("Under MPI or UCX, see that the registration cache is on: UCX_RCACHE_ENABLE, FI_MR_CACHE_MAX_COUNT");
    Some(found)
}

pub(super) fn queue_pairs(job: &JobProfile<'_>, budget: &mut TimeBudget) -> Option<Finding> {
    let remade = job.of_calls(|calls| calls.remade_queue_pairs);
    let calls = [
        IbvCreateQp,
        Mlx5dvCreateQp,
        IbvModifyQp,
        IbvDestroyQp,
        IbvCreateCq,
        Mlx5dvCreateCq,
        IbvDestroyCq,
    ];
    let activities = [Activity::MakingQueues, Activity::DestroyingQueues];
    let (share, confidence) = churn(job, budget, remade, &calls, &activities)?;
    let what = "goes to making queue pairs and destroying them, again and again";
    let remade = units::grouped(remade as u64);
    let counted = format!("{remade} were made in the place of one that had been destroyed");
    let found = with_share("profile.queue-pair-churn", Cause::QUEUE_PAIR_CHURN, share, what)
        .severity(Severity::Warning)
        .confidence(confidence)
        .evidence_lines(job.has_calls().then_some(counted))
        .evidence_lines(job.heaviest_site())
        .next(
            "Keep connections open, or keep a pool of queue pairs and reset each for its next use",
        );
    Some(found)
}
