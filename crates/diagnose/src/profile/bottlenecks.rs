//! What limits a program. Each finding accounts for a share of the threads' time.
//!
//! Waiting is reported as a cause only if nothing explains it. If a busy driver or lost packets do,
//! the time of the waits goes to that finding, and the waits are listed after it.

use itertools::chain;
use model::profile::CountedCall::*;
use model::profile::{Activity, Calls, CountedCall, Layer, Part, Phase, Reason, Time};
use model::{Cause, Confidence, Finding, Severity, units};

use super::{JobProfile, percent};
use crate::losses;

/// A smaller share of the time gets no finding.
const WORTH_SAYING: f64 = 0.25;
/// The same limit for making and destroying resources. It is lower because that work can be
/// avoided.
const CHURN_WORTH_SAYING: f64 = 0.1;
/// A program that replaces fewer resources than this may only be warming up a cache.
const FEWEST_REMADE: f64 = 10.0;
/// A driver that uses this much of a CPU is taken to be what the program waits for.
const BUSY_DRIVER: f64 = 0.3;
const KERNEL_STACK: [Layer; 4] =
    [Layer::Uverbs, Layer::ConnectionManager, Layer::Core, Layer::Driver];

/// The shares of the steady run that go to polling empty queues, to sleeping until an RDMA event,
/// and to waiting for a CPU.
struct Waits {
    spinning: f64,
    asleep: f64,
    for_cpu: f64,
}

impl Waits {
    fn all(&self) -> f64 {
        self.spinning + self.asleep + self.for_cpu
    }
}

fn finding(rule: &'static str, cause: Cause, share: f64, what: &str) -> Finding {
    let share = share.min(1.0);
    let summary = format!("{} of the time {what}", percent(share));
    let found = Finding::info(rule, cause, summary).confidence(Confidence::Likely);
    Finding { share: Some(share), ..found }
}

/// The causes by their share, largest first, and then the findings that they explain.
pub(super) fn ranked(job: &JobProfile<'_>) -> Vec<Finding> {
    /// A run that is this short, with only a few samples, says nothing.
    const LEAST_NS: f64 = 30e6;
    if job.total(&job.whole) < LEAST_NS && job.sum(|part| part.samples) < 20.0 {
        return Vec::new();
    }
    let waits = waits(job);
    let mut causes = Vec::from_iter(chain(registration_churn(job), queue_pair_churn(job)));
    let churn: f64 = causes.iter().filter_map(|finding| finding.share).sum();
    let (of_counters, other_counters) = counters(job, &waits);
    let is_driver_busy =
        of_counters.is_none() && is_driver_busy(job, &waits) && churn < WORTH_SAYING;
    let is_explained = of_counters.is_some() || (is_driver_busy && waits.all() >= WORTH_SAYING);
    causes.extend(of_counters);
    causes.extend(driver(job, churn, is_driver_busy.then_some(&waits)));
    causes.extend(chain(application(job, &waits), middleware(job, &waits)));
    let mut symptoms =
        Vec::from_iter(chain(empty_polling(job, &waits), waiting_for_peer(job, &waits)));
    if !is_explained {
        causes.extend(contention(&waits).filter(|_| churn < WORTH_SAYING));
        causes.append(&mut symptoms);
    }
    causes.sort_by(|a, b| b.share.unwrap_or(0.0).total_cmp(&a.share.unwrap_or(0.0)));
    causes.into_iter().chain(symptoms).chain(other_counters).chain(slow_start(job)).collect()
}

/// A driver that shares a CPU with a spinning program gets only a part of that CPU. So the limit is
/// halved when the program waits for a CPU.
fn is_driver_busy(job: &JobProfile<'_>, waits: &Waits) -> bool {
    job.busy_outside()
        >= if waits.for_cpu >= WORTH_SAYING { BUSY_DRIVER / 2.0 } else { BUSY_DRIVER }
}

fn of_calls(job: &JobProfile<'_>, of: impl Fn(&Calls) -> u64) -> f64 {
    job.sum(|part| part.calls.as_ref().map_or(0, &of))
}

fn waits(job: &JobProfile<'_>) -> Waits {
    let (main, total) = (&job.main, job.total(&job.main));
    // Without counted calls, the provider's time is the best estimate of the spinning. A post is
    // brief, so most of that time is polling.
    let spinning = match job.has_calls() {
        true => of_calls(job, |calls| calls.spin_ns).min(main.total(Time::Cpu) as f64),
        false => main.of_layers(Time::Cpu, &[Layer::Provider]) as f64,
    };
    // `poll` does not show what it waits for. If the program asks for RDMA events, we assume that
    // it waits for those.
    let uses_events = job.calls(&[IbvReqNotifyCq, RdmaGetCmEvent]).0 > FEWEST_REMADE;
    let polling = if uses_events { main.waiting_for(&[Reason::Poll]) } else { 0 };
    let asleep =
        main.waiting_for(&[Reason::Completion, Reason::ConnectionManager]) as f64 + polling as f64;
    let for_cpu = main.waiting_for(&[Reason::Cpu, Reason::Interrupts]) as f64;
    Waits { spinning: spinning / total, asleep: asleep / total, for_cpu: for_cpu / total }
}

/// The share of the whole run that goes to `calls`, if the program makes and destroys a resource
/// again and again. `activities` are the making and the destroying, as stacks show them.
fn churn(
    job: &JobProfile<'_>,
    remade: f64,
    calls: &[CountedCall],
    activities: [Activity; 2],
) -> Option<(f64, Confidence)> {
    let total = job.total(&job.whole);
    let [making, destroying] =
        activities.map(|activity| job.sum(|part| part.time_in(activity)) / total);
    let found = if job.has_calls() {
        (remade >= FEWEST_REMADE).then(|| (job.calls(calls).1 / total, Confidence::Certain))
    } else {
        // Stacks do not show whether the two take turns, or happen once each.
        (making.min(destroying) >= 0.02).then_some((making + destroying, Confidence::Possible))
    };
    found.filter(|(share, _)| *share >= CHURN_WORTH_SAYING)
}

fn registration_churn(job: &JobProfile<'_>) -> Option<Finding> {
    let remade = of_calls(job, |calls| calls.remade_regions);
    let activities = [Activity::Registering, Activity::Deregistering];
    let (share, confidence) = churn(job, remade, &[IbvRegMr, IbvDeregMr], activities)?;
    let what = "goes to registering memory and deregistering it, again and again";
    let mut found = finding("profile.registration-churn", Cause::REGISTRATION_CHURN, share, what)
        .severity(Severity::Warning)
        .confidence(confidence)
        .next("Register buffers once and reuse them, or copy small messages into a pool that is registered")
        .next("Under MPI or UCX, see that the registration cache is on: UCX_RCACHE_ENABLE, FI_MR_CACHE_MAX_COUNT");
    found.evidence.extend(job.has_calls().then(|| {
        let [count, repeats] = [job.calls(&[IbvRegMr]).0, of_calls(job, |it| it.repeated_registrations)].map(|n| units::grouped(n as u64));
        let bytes = units::rough_size(of_calls(job, |it| it.registered_bytes) as u64);
        format!("{count} registrations of {bytes} in all; {repeats} were of a range that had been registered before")
    }));
    Some(found)
}

fn queue_pair_churn(job: &JobProfile<'_>) -> Option<Finding> {
    let remade = of_calls(job, |calls| calls.remade_queue_pairs);
    let calls = [IbvCreateQp, IbvModifyQp, IbvDestroyQp, IbvCreateCq, IbvDestroyCq];
    let (share, confidence) =
        churn(job, remade, &calls, [Activity::MakingQueues, Activity::DestroyingQueues])?;
    let what = "goes to making queue pairs and destroying them, again and again";
    let step =
        "Keep connections open, or keep a pool of queue pairs and reset each for its next use";
    let found = finding("profile.queue-pair-churn", Cause::QUEUE_PAIR_CHURN, share, what)
        .severity(Severity::Warning)
        .confidence(confidence)
        .next(step);
    let remade = units::grouped(remade as u64);
    let counted = format!("{remade} were made in the place of one that had been destroyed");
    Some(found.evidence_lines(job.has_calls().then_some(counted)))
}

/// Judges the ports' counters. Returns the finding that explains the waits, if one does, and the
/// other warnings.
fn counters(job: &JobProfile<'_>, waits: &Waits) -> (Option<Finding>, Vec<Finding>) {
    let mut others =
        losses::of_counters(job.parts.iter().map(|part| (part.title(), &part.counters)).collect());
    others.retain(|(finding, _)| finding.severity == Severity::Warning);

    // A busy software driver also acknowledges late. Retries are then its symptom, and not loss.
    let causes =
        [(Cause::RECEIVER_NOT_READY, 10, true), (Cause::PACKET_LOSS, 3, job.busy_outside() < 0.5)];
    let explaining = causes
        .into_iter()
        .filter(|(.., may)| *may && waits.spinning + waits.asleep >= WORTH_SAYING)
        .find_map(|(cause, fewest, _)| {
            others.iter().position(|(finding, rise)| finding.cause == cause && *rise >= fewest)
        });
    let cause = explaining.map(|at| {
        let Finding { cause, evidence, next_steps, .. } = others.remove(at).0;
        let (rule, why) = match cause == Cause::RECEIVER_NOT_READY {
            true => {
                ("profile.receiver-not-ready", "because messages arrive before a receive is posted")
            }
            false => ("profile.packet-loss", "while lost packets are sent again"),
        };
        let what = format!("goes to waiting, {why}");
        Finding { evidence, next_steps, ..finding(rule, cause, waits.all(), &what) }
    });
    // The usual advice names the flags of our own tests, which another program does not have.
    let for_programs = |mut finding: Finding| {
        if finding.cause == Cause::RECEIVER_NOT_READY {
            finding.next_steps = vec!["Have the receiver post more receives, and repost each before it handles the message".into()];
        }
        finding.severity(Severity::Warning)
    };
    let others = others.into_iter().map(|(finding, _)| for_programs(finding));
    (cause.map(for_programs), others.collect())
}

/// A line of evidence that names the largest reason in any of `layers`.
fn busiest(phase: &Phase, times: &[Time], layers: &[Layer]) -> Option<String> {
    let reasons = phase.only(layers).flat_map(|it| it.reasons.iter().map(move |share| (it, share)));
    let (layer, share) =
        reasons.filter(|it| times.contains(&it.1.time)).max_by_key(|it| it.1.ns)?;
    let verb = if share.time == Time::Wait { "waiting for " } else { "" };
    let (what, name, time) = (&share.name, &layer.name, units::time(share.ns));
    Some(format!("the largest part is {verb}{what} in the layer {name}: {time}"))
}

/// The time in the kernel's RDMA stack, without the `churn` that other findings account for.
/// `waits` is given if the driver is busy enough to explain them.
fn driver(job: &JobProfile<'_>, churn: f64, waits: Option<&Waits>) -> Option<Finding> {
    let main = &job.main;
    let within = main.of_layers(Time::Cpu, &KERNEL_STACK) as f64
        + main.waiting_for(&[Reason::Firmware]) as f64;
    let within = (within / job.total(main) - churn).max(0.0);
    let waiting = waits.map_or(0.0, Waits::all);
    let what = if waiting > within {
        "goes to waiting while the driver is busy"
    } else {
        "goes to the kernel's RDMA stack and driver"
    };
    let busy = percent(job.busy_outside());
    let outside = format!("outside the program, RDMA work kept {busy} of a CPU busy");
    let found = finding("profile.driver-bound", Cause::DRIVER_BOUND, within + waiting, what)
        .evidence_lines(waits.and(Some(outside)))
        .evidence_lines(busiest(main, Time::ALL, &KERNEL_STACK));
    (within + waiting >= WORTH_SAYING).then(|| found.next(driver_remedy(job.parts)))
}

fn driver_remedy(parts: &[Part]) -> &'static str {
    let is_software = parts.iter().flat_map(|part| &part.frames).any(|frame| {
        matches!(&*frame.module, "rdma_rxe" | "siw") || frame.function.starts_with("rxe_")
    });
    if is_software {
        "A software driver does an adapter's work on the CPU: send fewer, larger packets (MTU 4096), or use an adapter"
    } else {
        "On an adapter the data path needs no kernel: see below the driver's layer which calls go there, and make them less often"
    }
}

pub(super) fn busy_driver(part: &Part) -> Option<Finding> {
    let job = JobProfile::of(std::slice::from_ref(part));
    let (end, busy) = (part.title(), percent(job.busy_outside()));
    let summary = format!("On the {end}, the driver kept {busy} of a CPU busy outside the program");
    let found = Finding::info("profile.busy-driver-in-test", Cause::DRIVER_BOUND, summary)
        .confidence(Confidence::Likely)
        .evidence_lines(busiest(&job.main, &[Time::Outside], &KERNEL_STACK));
    (job.busy_outside() >= 0.5).then(|| found.next(driver_remedy(job.parts)))
}

/// The share of the spinning that the layers in `others` are too small to hold. A polling loop runs
/// partly in the provider and partly in its callers, and that part is not their own work.
fn spin_beyond(job: &JobProfile<'_>, waits: &Waits, others: &[Layer]) -> f64 {
    (waits.spinning - job.main.of_layers(Time::Cpu, others) as f64 / job.total(&job.main)).max(0.0)
}

fn application(job: &JobProfile<'_>, waits: &Waits) -> Option<Finding> {
    const OWN: [Layer; 2] = [Layer::Application, Layer::OtherKernel];
    let (main, total) = (&job.main, job.total(&job.main));
    let own_waits = main.only(&OWN).flat_map(|it| &it.reasons).filter(|share| {
        share.time == Time::Wait
            && !share.is_wait_for(&[Reason::Cpu, Reason::Interrupts, Reason::Poll])
    });
    let own = main.of_layers(Time::Cpu, &OWN) as f64
        + own_waits.map(|share| share.ns as f64).sum::<f64>();
    let share = own / total
        - spin_beyond(job, waits, &[Layer::Provider, Layer::Libibverbs, Layer::Middleware]);
    let what = "goes to the program itself, outside the RDMA stack";
    let mut found = finding("profile.application-bound", Cause::APPLICATION_BOUND, share, what);
    found.evidence.extend(busiest(main, &[Time::Cpu, Time::Wait], &OWN));
    let top = main.only(&[Layer::Application]).next().and_then(|it| it.functions.first());
    found.evidence.extend(top.map(|top| {
        format!("its busiest function is {}: {}", top.name, percent(top.ns as f64 / total))
    }));
    let uses_rdma = job.has_calls() || main.only(&KERNEL_STACK).next().is_some();
    let caveat = "a loop that watches memory for an RDMA write looks the same";
    let found = found.evidence_lines(uses_rdma.then_some(caveat));
    (share >= WORTH_SAYING).then(|| found.next("A faster network will not help this part: speed it up, or overlap it with the transfers"))
}

fn middleware(job: &JobProfile<'_>, waits: &Waits) -> Option<Finding> {
    let cpu = job.main.of_layers(Time::Cpu, &[Layer::Middleware]) as f64 / job.total(&job.main);
    let share = cpu - spin_beyond(job, waits, &[Layer::Provider, Layer::Libibverbs]);
    let what = "goes to the communication library";
    let mut found = finding("profile.middleware-bound", Cause::MIDDLEWARE_BOUND, share, what)
        .confidence(Confidence::Possible);
    found.evidence.extend(busiest(&job.main, &[Time::Cpu], &[Layer::Middleware]));
    let found = found.evidence("such libraries spin while they wait, and UCX does so on mlx5's queues, where no call shows it");
    (share >= WORTH_SAYING).then(|| found.next("If its busiest functions are named for progress or polling, it is waiting: profile the other ranks"))
}

fn empty_polling(job: &JobProfile<'_>, waits: &Waits) -> Option<Finding> {
    let words = match job.has_calls() {
        true => "goes to polling queues that are empty",
        false => "goes to the provider, perhaps to polling empty queues",
    };
    let found = finding("profile.empty-polling", Cause::EMPTY_POLLING, waits.spinning, words);
    let found = if job.has_calls() {
        let empty = units::grouped(of_calls(job, |it| it.empty_polls) as u64);
        let useful = units::grouped(of_calls(job, |it| it.useful_polls) as u64);
        found.evidence(format!("{empty} polls found nothing, and {useful} found something"))
    } else {
        let why =
            "that is the provider's share; with no call counted, empty polls look like any other";
        found.confidence(Confidence::Possible).evidence(why)
    };
    (waits.spinning >= WORTH_SAYING).then(|| {
        found.next("That is waiting, not work: keep more requests in flight, or see what holds up the other end").next("To free the CPU, sleep on a completion channel (ibv_req_notify_cq; on Windows, Notify)")
    })
}

fn waiting_for_peer(job: &JobProfile<'_>, waits: &Waits) -> Option<Finding> {
    let what = "goes to sleeping until a completion or a connection event comes";
    let mut found =
        finding("profile.waiting-for-peer", Cause::WAITING_FOR_PEER, waits.asleep, what);
    let busy = percent(job.busy_outside());
    found.evidence.push(if job.parts.iter().all(|part| part.has_outside) {
        format!("meanwhile RDMA work here kept {busy} of a CPU busy")
    } else {
        "the driver's work outside the program was not recorded, and may be the cause".into()
    });
    (waits.asleep >= WORTH_SAYING)
        .then(|| found.next("Profile the other end too, or keep more requests in flight"))
}

fn contention(waits: &Waits) -> Option<Finding> {
    (waits.for_cpu >= WORTH_SAYING).then(|| {
        finding("profile.cpu-contention", Cause::CPU_CONTENTION, waits.for_cpu, "goes to threads that are ready, and have no CPU")
            .severity(Severity::Warning)
            .next("Give each busy thread a CPU of its own: check the job's binding, and what else runs (top)")
    })
}

fn slow_start(job: &JobProfile<'_>) -> Option<Finding> {
    let startups: Vec<_> = job.parts.iter().filter_map(|part| part.startup.clone()).collect();
    let startup = Phase::merged(&startups);
    let share = startup.wall_ns as f64 / job.whole.wall_ns.max(1) as f64;
    let what = format!("passed before the first post: {}", units::time(startup.wall_ns));
    let mut found = finding("profile.slow-start", Cause::SLOW_START, share, &what);
    found.evidence.extend(busiest(&startup, &[Time::Cpu, Time::Wait], Layer::ALL));
    let step = "A wait for a socket or a connection is the other end starting late; time in the RDMA layers is in the table of calls";
    (startup.wall_ns >= 1_000_000_000 && share >= WORTH_SAYING).then(|| found.next(step))
}
