//! Finds ranks that wait for one that has more to do.

use std::collections::BTreeMap;

use itertools::Itertools;
use model::finding::Rule;
use model::profile::{FunctionTime, Layer, Part, RankTime, Reason, Share, Time};
use model::{Cause, Confidence, Finding, Severity, units};

use super::budget::{self, Pool, TimeBudget};
use super::job::{JobProfile, heaviest};
use super::{percent, some_of, with_share};

pub(super) const LOAD_IMBALANCE: Rule = Rule::new("profile.load-imbalance");
pub(super) const RANK_WITHOUT_CPU: Rule = Rule::new("profile.rank-without-cpu");

/// The other ranks must wait for this share of their run, on the mean. Equal work differs by less.
const LEAST_WAIT: f64 = 0.15;
/// A shorter wait than this may also come from CPUs that run at different speeds.
const CLEAR_WAIT: f64 = 0.3;
/// The wait must last this many samples' time, so that it is not chance.
const FEWEST_SAMPLES: f64 = 20.0;
/// A rank that computes at least this share of what the slowest does is slow too.
const AS_SLOW: f64 = 0.9;

struct Rank<'a> {
    part: &'a Part,
    number: u32,
    compute: f64,
    communication: f64,
    /// The part of `communication` in which the libraries are seen to work, and so do not wait.
    working: f64,
    /// The parts of `compute` in which it was ready and had no CPU, and in which it slept on a timer.
    without_cpu: f64,
    on_timer: f64,
    /// The part of `compute` that is sleep without a stack.
    unplaced_sleep: f64,
}

impl<'a> Rank<'a> {
    /// An ordinary user's profile does not show where a thread sleeps. But if the job's library
    /// `spins` while it waits, a sleep is the program's own.
    fn of(part: &'a Part, spins: bool) -> Option<Self> {
        let RankTime { rank: number, compute_ns, communication_ns, .. } = RankTime::of(part)?;
        let own_waits = |reasons: &[Reason]| {
            let is_own = |layer: Layer| !layer.is_rdma() && layer < Layer::Unknown;
            let own =
                part.main_layers().iter().filter(|it| Layer::named(&it.name).is_some_and(is_own));
            let waits = own.flat_map(|it| &it.reasons).filter(|it| it.is_wait_for(reasons));
            waits.fold(0.0, |sum, it| sum + it.ns as f64).min(compute_ns as f64)
        };
        let unknown =
            part.main_layers().iter().filter(|it| spins && it.name == Layer::Unknown.name());
        let is_sleep = |it: &&Share| {
            it.time == Time::Wait && !it.is_wait_for(&[Reason::Cpu, Reason::Interrupts])
        };
        let unplaced_sleep = unknown
            .flat_map(|it| &it.reasons)
            .filter(is_sleep)
            .fold(0.0, |sum, it| sum + it.ns as f64);
        Some(Self {
            part,
            unplaced_sleep,
            number,
            compute: compute_ns as f64 + unplaced_sleep,
            communication: communication_ns as f64,
            working: budget::ns_in(part, &[Pool::MiddlewareWork, Pool::Registration, Pool::Kernel]),
            without_cpu: own_waits(&[Reason::Cpu, Reason::Interrupts]),
            on_timer: own_waits(&[Reason::Timer]),
        })
    }

    /// How much of its time in calls is explained by the greater work of `slowest`.
    fn wait_for(&self, slowest: &Self) -> f64 {
        let longer_in_calls = self.communication - slowest.communication.max(self.working);
        longer_in_calls.min(slowest.compute - self.compute).max(0.0)
    }

    /// Its own functions. An older result has only those that were innermost on a CPU.
    fn functions(&self) -> Vec<FunctionTime> {
        let without_module = |name: &str| match name.rsplit_once(" [") {
            Some((function, _)) if !function.starts_with("0x") => function.to_owned(),
            _ => name.to_owned(),
        };
        let application =
            self.part.main_layers().iter().filter(|it| it.name == Layer::Application.name());
        let innermost = application.flat_map(|it| &it.functions).filter(|it| it.time == Time::Cpu);
        match self.part.compute_functions.is_empty() {
            true => innermost
                .map(|it| FunctionTime { name: without_module(&it.name), ns: it.ns })
                .collect(),
            false => self.part.compute_functions.clone(),
        }
    }
}

fn mean(ranks: &[&Rank<'_>], of: impl Fn(&Rank<'_>) -> f64) -> f64 {
    ranks.iter().map(|rank| of(rank)).sum::<f64>() / ranks.len() as f64
}

/// The function in which `slowest` exceeds the `waiting` ranks by the most: its name, its time in
/// `slowest`, and its mean time in the others.
fn extra_function(slowest: &Rank<'_>, waiting: &[&Rank<'_>]) -> Option<(String, f64, f64)> {
    let mut usual = BTreeMap::<String, f64>::new();
    for FunctionTime { name, ns } in waiting.iter().flat_map(|rank| rank.functions()) {
        *usual.entry(name).or_default() += ns as f64 / waiting.len() as f64;
    }
    let with_usual = |it: FunctionTime| {
        let usual = usual.get(&it.name).copied().unwrap_or(0.0);
        (it.name, it.ns as f64, usual)
    };
    slowest
        .functions()
        .into_iter()
        .map(with_usual)
        .max_by(|a, b| (a.1 - a.2).total_cmp(&(b.1 - b.2)))
}

pub(super) fn imbalance(job: &JobProfile<'_>, budget: &mut TimeBudget) -> Option<Finding> {
    let spins = budget.left(&[Pool::Progress, Pool::Spinning]) > 4.0 * budget.left(&[Pool::Asleep]);
    let ranks: Vec<Rank<'_>> = job
        .parts
        .iter()
        .filter(|it| it.samples > 0)
        .filter_map(|part| Rank::of(part, spins))
        .collect();
    // A rank that occurs twice is from another run, and nothing in this one waited for it.
    let slowest = ranks
        .iter()
        .max_by(|a, b| a.compute.total_cmp(&b.compute))
        .filter(|_| ranks.iter().map(|it| it.number).all_unique())?;
    let others = || ranks.iter().filter(|rank| rank.number != slowest.number);
    let waited: f64 = others().map(|rank| rank.wait_for(slowest)).sum();
    let wall: f64 = others().map(|rank| rank.part.main_wall_ns() as f64).sum();
    let (as_slow, waiting): (Vec<_>, Vec<_>) = others().partition(|it| {
        it.compute >= AS_SLOW * slowest.compute
            && it.wait_for(slowest) < LEAST_WAIT * it.part.main_wall_ns() as f64
    });
    let least = FEWEST_SAMPLES * slowest.part.sample_ns as f64 * waiting.len() as f64;
    if waiting.is_empty() || waited < LEAST_WAIT * wall || waited < least {
        return None;
    }

    use Pool::*;
    let wanted = waited / budget.total_ns;
    let mut share = budget.take_evenly(wanted, &[Progress, Spinning, Asleep, ReadyInCall]);
    share += budget.take(wanted - share, &[MiddlewareOther, Verbs]);
    let (title, time) = (slowest.part.title(), |ns: f64| units::time(ns as u64));
    let is_waiting = |rank: Option<u32>| {
        rank.is_some_and(|it| waiting.binary_search_by_key(&it, |it| it.number).is_ok())
    };
    let excess = job.sites.iter().map(|site| match site.rank {
        rank if rank == Some(slowest.number) => (site, -(site.ns as f64)),
        rank => (site, if is_waiting(rank) { site.ns as f64 / waiting.len() as f64 } else { 0.0 }),
    });
    let site = heaviest(excess).filter(|(_, ns)| *ns > 0.0);
    let usual = mean(&waiting, |it| it.compute);
    let who = if let [only] = waiting[..] {
        format!("rank {}", only.number)
    } else {
        format!("the mean of {} others", waiting.len())
    };
    let computing =
        format!("{title} computes for {}, and {who} for {}", time(slowest.compute), time(usual));
    let where_they_wait = site.map(|(site, ns)| {
        format!(
            "the wait is in {}: {} more than in rank {}",
            site.title(),
            time(ns),
            slowest.number
        )
    });
    let also = (!as_slow.is_empty()).then(|| {
        let names = as_slow.iter().map(|it| format!("rank {}", it.number));
        format!("about as slow: {}", some_of(names, as_slow.len()))
    });

    // A rank that shares its CPU takes longer for the same work.
    let running = |it: &Rank<'_>| it.compute - it.without_cpu;
    let lost_more = slowest.without_cpu - mean(&waiting, |it| it.without_cpu);
    let is_short_of_cpu = lost_more >= (slowest.compute - usual) / 2.0
        && running(slowest) < mean(&waiting, running) / AS_SLOW;
    let found = if is_short_of_cpu {
        let what = format!("goes to waiting for {title}, which is short of CPU");
        with_share(RANK_WITHOUT_CPU, Cause::CPU_CONTENTION, share, &what)
            .evidence(computing)
            .evidence(format!(
                "for {} of that it was ready, and had no CPU",
                percent(slowest.without_cpu / slowest.compute)
            ))
            .next("See what else runs on that rank's CPUs (top), and check the job's binding")
    } else {
        let is_asleep = slowest.unplaced_sleep >= (slowest.compute - usual) / 2.0;
        let asleep = format!(
            "for {} of that it sleeps, and this user may not see where",
            time(slowest.unplaced_sleep)
        );
        let function = extra_function(slowest, &waiting).filter(|_| !is_asleep);
        let within = function.as_ref().map(|it| format!(" in {}", it.0)).unwrap_or_default();
        let call = site.map(|it| format!(" in {}", it.0.call)).unwrap_or_default();
        let what = format!(
            "goes to waiting{call} for rank {}, which has more to do{within}",
            slowest.number
        );
        let extra = |(name, ns, usual): (String, f64, f64)| {
            format!("{name} takes {} there, and {} in the others", time(ns), time(usual))
        };
        with_share(LOAD_IMBALANCE, Cause::LOAD_IMBALANCE, share, &what)
            .evidence(computing)
            .evidence_lines(function.map(extra))
            .evidence_lines(is_asleep.then_some(asleep))
            .evidence_lines((slowest.on_timer >= slowest.compute / 2.0).then_some(
                "it mostly sleeps on a timer. If it tests for messages between sleeps, it may itself be waiting",
            ))
            .next("Spread that work more evenly over the ranks. A faster network will not shorten this wait")
            .next(format!("If the work is equal, look for a slow CPU or slow memory on {}", slowest.part.host))
    };
    let found = found.evidence_lines(where_they_wait).evidence_lines(also);
    Some(match waited >= CLEAR_WAIT * wall {
        true => found.severity(Severity::Warning),
        false => found.confidence(Confidence::Possible),
    })
}
