//! Judges the time in MPI, UCX and the like: their work, and their use of TCP.

use itertools::Itertools;
use model::profile::{Activity, Layer, Part, Reason, Share, Time};
use model::{Cause, Confidence, Finding, Severity};

use super::budget::Pool::*;
use super::budget::{TimeBudget, WAITING};
use super::job::JobProfile;
use super::{WORTH_SAYING, percent, with_share};

/// What to try, if the middleware's largest reason is `name`.
fn remedy(name: &str) -> Option<&'static str> {
    let remedies = [
        (
            Activity::Packing.name(),
            "Send contiguous data, or use a datatype with fewer and larger blocks. Packing it yourself in one loop may be faster",
        ),
        (
            Reason::Copying.name(),
            "Send from one contiguous buffer, in messages large enough to go without a copy (UCX_ZCOPY_THRESH, UCX_RNDV_THRESH). Between ranks on one host a copy is normal",
        ),
        (
            Activity::Reducing.name(),
            "Reduce fewer bytes or less often, or overlap it with work, as with MPI_Iallreduce",
        ),
        (
            Reason::Matching.name(),
            "Keep fewer receives and early messages waiting: post receives in the order in which the messages come, and avoid MPI_ANY_SOURCE",
        ),
        (
            Activity::RegistrationCache.name(),
            "Send from fewer, longer-lived buffers, so that the registration cache stays small",
        ),
        (
            Reason::Locks.name(),
            "Let fewer threads make communication calls at once, or give each its own endpoint",
        ),
    ];
    remedies.into_iter().find(|(reason, _)| *reason == name).map(|(_, remedy)| remedy)
}

/// The middleware's work. While one rank does it, the others wait for their messages, so beside
/// much waiting a smaller share is reported too.
pub(super) fn work(job: &JobProfile<'_>, budget: &mut TimeBudget) -> Option<Finding> {
    let pools = [MiddlewareWork, MiddlewareOther, Registration];
    let (known, waiting) = (budget.left(&[MiddlewareWork, Registration]), budget.left(&WAITING));
    if budget.left(&pools) < WORTH_SAYING && (known < WORTH_SAYING / 2.0 || waiting < WORTH_SAYING)
    {
        return None;
    }
    let share = budget.take_all(&pools);
    let is_work = |it: &&Share| it.time == Time::Cpu && it.name != Reason::BareProgress.name();
    let reasons = job
        .main
        .only(&[Layer::Middleware])
        .flat_map(|it| &it.reasons)
        .filter(is_work)
        .collect_vec();
    let of_all = |it: &Share| it.ns as f64 / budget.total_ns;
    let main = reasons
        .iter()
        .find(|it| it.name != Reason::OwnCode.name())
        .filter(|it| of_all(it) >= share / 3.0);
    let what = match main {
        Some(main) => format!("goes to the communication library, above all to {}", main.name),
        None => "goes to the communication library".to_owned(),
    };
    let listed = reasons.iter().filter(|it| of_all(it) >= 0.01).take(4);
    let listed = listed.map(|it| format!("{} {}", it.name, percent(of_all(it)))).join(", ");
    let found = with_share("profile.middleware-bound", Cause::MIDDLEWARE_BOUND, share, &what)
        .evidence_lines((!listed.is_empty()).then_some(listed))
        .evidence_lines(job.heaviest_site())
        .next_steps(main.and_then(|it| remedy(&it.name)));
    Some(match main {
        Some(_) => found,
        None => found
            .confidence(Confidence::Possible)
            .evidence("its stacks do not show whether its own code works or waits")
            .next("Send fewer, larger messages. If the library's functions have no names, install its debug symbols and profile again"),
    })
}

/// A job whose middleware talks over TCP, on hosts that have RDMA ports.
pub(super) fn socket_fallback(job: &JobProfile<'_>, budget: &mut TimeBudget) -> Option<Finding> {
    /// Fewer requests than this are a library's trial of the device.
    const FEW_REQUESTS: f64 = 10.0;
    let with_ports = job.parts.iter().find(|part| !part.rdma_ports.is_empty())?;
    let share_of = |activity| job.main.time_in(activity) as f64 / budget.total_ns;
    let (tcp, polling) = (share_of(Activity::Tcp), share_of(Activity::PollingSockets));
    let requests = job.of_calls(|calls| calls.traffic.as_ref().map_or(0, |it| it.requests));
    let provider = job.main.of_layers(Time::Cpu, &[Layer::Provider]) as f64 / budget.total_ns;
    let unseen = share_of(Activity::DrivingAdapter) + if job.has_calls() { 0.0 } else { provider };
    let uses_rdma = requests >= FEW_REQUESTS || unseen >= 0.01;
    // A few samples in a job that communicates much in another way are not its messages.
    let in_middleware =
        job.main.of_layers(Time::Cpu, &[Layer::Middleware]) as f64 / budget.total_ns;
    let has_tcp_samples = job.main.time_in(Activity::Tcp) / 3 >= with_ports.sample_ns.max(1)
        && tcp + polling >= (in_middleware / 10.0).max(0.01);
    // A job with little traffic is seldom sampled while it sends. But if its ranks are on several
    // hosts, and it waits by polling sockets, its messages have no other way.
    let spans_hosts =
        |it: &Part| it.ranks_on_host.zip(it.job_size).is_some_and(|(here, all)| here < all);
    let is_spread =
        job.parts.iter().any(spans_hosts) || !job.parts.iter().map(|it| &it.host).all_equal();
    let is_over_tcp = match uses_rdma {
        true => tcp >= 0.1,
        false => has_tcp_samples || (is_spread && polling >= 0.05),
    };
    if !is_over_tcp {
        return None;
    }
    let (share, what) = match uses_rdma {
        true => (
            budget.take(tcp, &[MiddlewareWork, ReadyInCall]),
            "goes to TCP, though the job uses RDMA for other messages",
        ),
        false => (
            budget.take_all(&[MiddlewareWork, MiddlewareOther, Progress, Asleep]),
            "goes to communicating over TCP, though RDMA is there",
        ),
    };
    let found = with_share("profile.socket-fallback", Cause::SOCKET_FALLBACK, share, what)
        .severity(Severity::Warning)
        .evidence(format!("the library spends {} sending and receiving over TCP, and {} polling sockets", percent(tcp), percent(polling)))
        .evidence_lines((!uses_rdma).then_some("no RDMA traffic was seen"))
        .evidence(format!("{} has {}", with_ports.host, with_ports.rdma_ports.iter().take(8).join(", ")))
        .evidence_lines(job.heaviest_site())
        .next("Look for a setting that leaves RDMA out: UCX_TLS, UCX_NET_DEVICES, NCCL_IB_DISABLE, NCCL_NET, FI_PROVIDER, or Open MPI's pml and btl")
        .next_command("See whether RDMA works where the job runs, inside any container", "rdmalens doctor");
    Some(found)
}
