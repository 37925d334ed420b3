//! Findings about a profile: why the program's time went where it did.
//!
//! Failed completions come first. Then comes the root cause, and then the waits that it explains.
//! `bottlenecks` has that order, and `budget` sees that the findings' shares do not overlap.

mod bottlenecks;
mod budget;
mod churn;
mod imbalance;
mod job;
mod merging;
mod middleware;
mod problems;
mod ranks;
mod shape;
mod stalls;
mod waiting;

use itertools::Itertools;
use job::JobProfile;
pub use merging::merged;
use model::codes::status;
use model::finding::Rule;
use model::machine::Port;
use model::profile::{Part, ProfileResult};
use model::recording::{Recording, RecordingProblem};
use model::symptom::{Completion, Symptom};
use model::{Cause, Confidence, Finding, Report};

use crate::rules::{self, EndFacts, FailureContext};

/// A smaller share of the time gets no finding.
const WORTH_SAYING: f64 = 0.25;

/// Judges one recording or import. The report is `ok` if there is a profile and the program succeeded.
pub fn report(recording: Recording) -> Report {
    use RecordingProblem::*;
    let Recording { mut parts, ports, problems } = recording;
    for traffic in parts.iter_mut().filter_map(|it| it.calls.as_mut()?.traffic.as_mut()) {
        traffic.benchmark = shape::benchmark_command(traffic);
    }
    let profile = (!parts.is_empty()).then(|| ProfileResult::new(parts));
    let mut report = profile.map(|profile| report_of(profile, &ports)).unwrap_or_default();
    for problem in &problems {
        let was_stopped = matches!(problem, ProgramCrashed(_) | ProgramInterrupted(_));
        report.ok &= !was_stopped && !matches!(problem, ProgramFailed(_));
        report.partial |=
            was_stopped || matches!(problem, CutShort { .. } | ChildrenRunning { .. });
        report.findings.push(problems::finding(problem));
    }
    report
}

/// `profile` is one recording, or one for each rank of a job. `ports` is empty if they are not known.
fn report_of(profile: ProfileResult, ports: &[Port]) -> Report {
    let parts = &profile.parts;
    let bottlenecks = bottlenecks::ranked(&JobProfile::of(parts, &profile.sites));
    // A rank that the others wait for is odd too, and is named already.
    let has_slow_rank = bottlenecks
        .iter()
        .any(|it| it.rule == imbalance::LOAD_IMBALANCE || it.rule == imbalance::RANK_WITHOUT_CPU);
    let mut findings = failures(parts);
    findings.extend(bottlenecks);
    findings.extend(ranks::odd_one_out(parts).filter(|_| !has_slow_rank));
    findings.extend(lost_events(parts));
    findings.extend(parts.first().iter().flat_map(|part| shape::poor_values(part, ports)));
    Report { ok: true, findings, profile: Some(profile), ..Report::default() }
}

/// Judges the profile of one of our own tests. They poll without pause by design, so the only
/// question is whether the driver sets the pace.
pub fn of_test(part: &Part) -> Option<Finding> {
    bottlenecks::busy_driver(part)
}

fn lost_events(parts: &[Part]) -> Option<Finding> {
    let lost = parts.iter().filter(|part| part.has_lost_many()).map(|part| part.lost_samples);
    let lost = model::text::counted(lost.reduce(u64::saturating_add)?, "event");
    let summary = "The recording lost many events, so its shares may be far off";
    let finding = Finding::warning("profile.lost-events", Cause::LOG_CUT_SHORT, summary);
    let step = "Record again at a lower rate, or with larger buffers.";
    Some(finding.evidence(format!("it lost {lost}")).next(step))
}

/// One finding for each error status that the program polled. Flushes are left out, because every
/// connection ends with them.
fn failures(parts: &[Part]) -> Vec<Finding> {
    let each = parts.iter().flat_map(|part| {
        part.calls.iter().flat_map(|calls| &calls.failures).map(move |it| (part, it))
    });
    let (mut judged, mut findings) = (vec![status::FLUSH], Vec::new());
    for (part, failed) in each {
        if judged.contains(&failed.status) {
            continue;
        }
        judged.push(failed.status);
        let device = part.traffic().and_then(|traffic| traffic.device.clone());
        let here = EndFacts {
            name: part.title(),
            maker: device.as_deref().and_then(model::codes::vendor::Maker::of_device),
            is_soft_roce: device.as_ref().is_some_and(|name| name.starts_with("rxe")),
            device,
            ..EndFacts::default()
        };
        let there = EndFacts { name: "the other end".into(), ..EndFacts::default() };
        let context = FailureContext { here, there, ..FailureContext::default() };
        let (status, vendor_err, qpn) = (failed.status, Some(failed.vendor_err), failed.qpn);
        let symptom =
            Symptom::Completion(Completion { status, vendor_err, qpn, ..Completion::default() });
        let mut finding = rules::judge(&symptom, &context);
        let (what, times) = (symptom.title(), model::text::counted(failed.count, "time"));
        finding.evidence.insert(0, format!("the program polled {what}, {times}"));
        findings.push(finding);
    }
    model::finding::rank(&mut findings);
    findings
}

/// A finding that accounts for `share` of the time. `what` continues "40% of the time".
fn with_share(rule: impl Into<Rule>, cause: Cause, share: f64, what: &str) -> Finding {
    let summary = format!("{} of the time {what}", percent(share));
    let found = Finding::info(rule, cause, summary).confidence(Confidence::Likely);
    // Rounded down, so that rounding cannot make the shares add up to more than 1.
    Finding { share: Some(((share - 1e-9).max(0.0) * 1e6).floor() / 1e6), ..found }
}

const MOST_NAMED: usize = 8;

/// The first few of `names`, and how many more of `count` there are.
fn some_of(names: impl Iterator<Item = String>, count: usize) -> String {
    let named = names.take(MOST_NAMED).join(", ");
    if count > MOST_NAMED { format!("{named} and {} more", count - MOST_NAMED) } else { named }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

#[cfg(test)]
mod tests;
