//! Findings about a profile: why the program's time went where it did.
//!
//! Failed completions come first. Then comes what causes the most waiting, and then the waits that
//! it explains.

mod bottlenecks;
mod problems;
mod ranks;
mod shape;

use std::collections::BTreeMap;

use model::codes::status;
use model::machine::Port;
use model::profile::{CountedCall, Part, Phase, ProfileResult, Time};
use model::recording::{Recording, RecordingProblem};
use model::symptom::{Completion, Symptom};
use model::{Cause, Finding, Report};

use crate::rules::{self, EndFacts, FailureContext};

/// Judges one recording or import. The report is `ok` if there is a profile and the program succeeded.
pub fn report(recording: Recording) -> Report {
    use RecordingProblem::*;
    let Recording { mut part, ports, problems } = recording;
    if let Some(traffic) = part.as_mut().and_then(|it| it.calls.as_mut()?.traffic.as_mut()) {
        traffic.benchmark = shape::benchmark_command(traffic);
    }
    let mut report = part.map(|part| report_of(vec![part], &ports)).unwrap_or_default();
    for problem in &problems {
        let was_stopped = matches!(problem, ProgramCrashed(_) | ProgramInterrupted(_));
        report.ok &= !was_stopped && !matches!(problem, ProgramFailed(_));
        report.partial |=
            was_stopped || matches!(problem, CutShort { .. } | ChildrenRunning { .. });
        report.findings.push(problems::finding(problem));
    }
    report
}

/// Joins the saved profiles of a job's ranks into one, and judges them together.
pub fn merged(reports: Vec<Report>) -> Report {
    let (ok, partial) = (reports.iter().all(|it| it.ok), reports.iter().any(|it| it.partial));
    let problems = problems_of_ranks(&reports);
    let mut parts: Vec<Part> =
        reports.into_iter().flat_map(|it| it.profile).flat_map(|it| it.parts).collect();
    parts.sort_by_key(|part| part.rank);
    let mut report = report_of(parts, &[]);
    // `problems` reports lost events too, and also names the ranks that lost them.
    report.findings.retain(|finding| finding.cause != Cause::LOG_CUT_SHORT);
    report.findings.extend(problems);
    Report { ok, partial, ..report }
}

/// The ranks' own findings that cannot be made again from their samples, such as how each ended.
/// Ranks that have the same finding share one, which lists them.
fn problems_of_ranks(reports: &[Report]) -> Vec<Finding> {
    const MOST_NAMED: usize = 8;
    let causes = [
        Cause::PROGRAM_FAILED,
        Cause::INTERRUPTED,
        Cause::CHILDREN_RUNNING,
        Cause::LOG_CUT_SHORT,
        Cause::NEWER_RESULT,
    ];
    let mut alike: BTreeMap<&str, (&Finding, Vec<String>)> = BTreeMap::new();
    for report in reports {
        let parts = report.profile.iter().flat_map(|profile| &profile.parts);
        for finding in report.findings.iter().filter(|it| causes.contains(&it.cause)) {
            let (_, ranks) = alike.entry(&finding.summary).or_insert((finding, Vec::new()));
            ranks.extend(parts.clone().map(Part::title).filter(|title| !title.is_empty()));
        }
    }
    let with_ranks = |(finding, ranks): (&Finding, Vec<String>)| {
        let named = ranks[..ranks.len().min(MOST_NAMED)].join(", ");
        match ranks.len() {
            0 => finding.clone(),
            1..=MOST_NAMED => finding.clone().evidence(named),
            all => finding.clone().evidence(format!("{named} and {} more", all - MOST_NAMED)),
        }
    };
    alike.into_values().map(with_ranks).collect()
}

fn report_of(parts: Vec<Part>, ports: &[Port]) -> Report {
    let findings = findings(&parts, ports);
    Report { ok: true, findings, profile: Some(ProfileResult::new(parts)), ..Report::default() }
}

/// `parts` is one recording, or one for each rank of a job. `ports` is empty if they are not known.
fn findings(parts: &[Part], ports: &[Port]) -> Vec<Finding> {
    let mut findings = failures(parts);
    findings.extend(ranks::odd_one_out(parts));
    findings.extend(bottlenecks::ranked(&JobProfile::of(parts)));
    findings.extend(lost_events(parts));
    findings.extend(parts.first().iter().flat_map(|part| shape::poor_values(part, ports)));
    findings
}

/// Judges the profile of one of our own tests. They poll without pause by design, so the only
/// question is whether the driver sets the pace.
pub fn of_test(part: &Part) -> Option<Finding> {
    bottlenecks::busy_driver(part)
}

/// The parts of all ranks, added up.
struct JobProfile<'a> {
    parts: &'a [Part],
    /// The steady run, where it is known apart from start-up.
    main: Phase,
    whole: Phase,
}

impl<'a> JobProfile<'a> {
    fn of(parts: &'a [Part]) -> Self {
        let merged = |of: fn(&Part) -> Phase| Phase::merged(&Vec::from_iter(parts.iter().map(of)));
        Self { parts, main: merged(Part::main_phase), whole: merged(Part::whole_run) }
    }

    fn sum(&self, of: impl Fn(&Part) -> u64) -> f64 {
        self.parts.iter().map(|part| of(part) as f64).sum()
    }

    /// How many times all ranks called these functions, and the nanoseconds that they took.
    fn calls(&self, wanted: &[CountedCall]) -> (f64, f64) {
        let of = |part: &Part| part.calls.as_ref().map_or((0, 0), |calls| calls.of(wanted));
        (self.sum(|part| of(part).0), self.sum(|part| of(part).1))
    }

    fn has_calls(&self) -> bool {
        self.parts.iter().any(|part| part.calls.is_some())
    }

    /// The nanoseconds that shares are fractions of. A part with neither samples nor waits has no
    /// time of its own, so its wall time stands in.
    fn total(&self, phase: &Phase) -> f64 {
        let unseen =
            self.sum(|part| if part.has_waits || part.samples > 0 { 0 } else { part.wall_ns });
        (phase.program_ns() as f64).max(unseen).max(1.0)
    }

    /// How many CPUs were busy with RDMA work outside the program. Ranks on one host each saw the
    /// same work, so this is their mean and not their sum.
    fn busy_outside(&self) -> f64 {
        self.main.total(Time::Outside) as f64 / self.sum(|part| part.main_phase().wall_ns).max(1.0)
    }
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

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

#[cfg(test)]
mod tests;
