//! The findings of `--max-regression`. The comparison passes if there are none.

use model::compare::{Change, Comparison, LimitOutcome};
use model::rail_result::RailState::{Down, Failed, NoAddress, Unpaired};
use model::text::counted;
use model::units::round_percent;
use model::{Cause, Confidence, Finding, Report};

use super::figure::{Judged, RunFigure};
use super::pairing::PairedFigures;
use super::{SavedReport, change};
use crate::evidence::{first_lines, with_advice_on_losses};

/// Whether other results can be judged against this one. A run that failed can still be used if it
/// has many paths, because one bad node or rail does not spoil the figures of the others.
pub(super) fn is_usable_baseline(old: &Report) -> bool {
    let has_many_paths = old.cluster.is_some() || old.has_several_rails();
    !old.is_read_in_part() && (old.failure().is_none() || (has_many_paths && !old.partial))
}

pub(super) fn findings(
    limit: f64,
    [old, new]: [SavedReport<'_>; 2],
    mismatch: Option<Finding>,
    figures: &PairedFigures,
    comparison: &Comparison,
) -> Vec<Finding> {
    let is_interrupted = new.1.findings.iter().any(|it| it.cause == Cause::INTERRUPTED);
    // If the new run did not finish, or cannot be read whole, its missing figures are no
    // regression.
    let is_whole = !is_interrupted && !is_only_cut_short(new.1) && !new.1.is_read_in_part();
    let baseline = unusable(old, Cause::INCONCLUSIVE);
    let is_regression = baseline.is_none() && is_whole;
    let cause_of_failure = if is_regression { Cause::REGRESSION } else { Cause::INCONCLUSIVE };
    let mut findings = Vec::new();
    if is_usable_baseline(old.1) {
        if mismatch.is_none() && is_whole {
            findings.extend(missing(old.0, new, &figures.gone));
        }
        findings.extend(mismatch);
        findings.extend(unanswered(figures));
        findings.extend(regressions(comparison, limit));
        findings.extend(too_noisy(comparison, limit));
    }
    findings.splice(..0, unusable(new, cause_of_failure).into_iter().chain(baseline));
    // A gate must not pass because there was nothing to judge.
    if findings.is_empty() && figures.both.iter().all(|[it, _]| it.judged != Judged::Always) {
        let summary = "The two results have no figure for --max-regression to judge";
        let finding = Finding::new("compare.nothing-to-judge", Cause::INCONCLUSIVE, summary);
        findings.push(finding.next(SAME_COMMAND));
    }
    findings.sort_by_key(|it| it.cause != Cause::REGRESSION);
    findings.dedup();
    findings
}

const SAME_COMMAND: &str = "Measure both with the same command.";

/// Whether nothing failed, but the end of the run is missing. This happens, for example, when a
/// profiled program's children outlive it.
fn is_only_cut_short(report: &Report) -> bool {
    report.partial && report.ok
}

/// A finding if the run failed, is incomplete or cannot be read whole.
fn unusable((file, report): SavedReport<'_>, cause: Cause) -> Option<Finding> {
    if report.is_read_in_part() {
        let summary = format!("{file} cannot be judged, since only part of it can be read");
        return Some(Finding::new("compare.unreadable", cause, summary));
    }
    let what = if is_only_cut_short(report) { "is incomplete" } else { "failed" };
    let finding = Finding::new("compare.failed-run", cause, format!("The run in {file} {what}"));
    let command = format!("rdmalens report {}", model::shell::file(file));
    Some(finding.evidence(report.failure()?).next_command("See why", command))
}

/// A finding for each rail that has stopped working, and one for all other figures that are `gone`.
fn missing(old_file: &str, (new_file, new): SavedReport<'_>, gone: &[RunFigure]) -> Vec<Finding> {
    let gone = || gone.iter().filter(|it| it.judged == Judged::Always);
    let is_of = |figure: &RunFigure, rail: &str| figure.rail.as_deref() == Some(rail);
    let has_stopped = |state| matches!(state, Down | NoAddress | Failed | Unpaired);
    let stopped = new.rails.iter().filter(|rail| has_stopped(rail.state));
    let lost = stopped.filter(|rail| gone().any(|it| is_of(it, &rail.name)));
    let mut findings = Vec::new();
    for rail in lost.clone() {
        let (name, why) = (&rail.name, rail.why.as_deref().unwrap_or("was not measured"));
        let summary = format!("Rail {name} worked in {old_file}, and in {new_file} it {why}");
        findings.push(Finding::new("compare.rail-stopped", Cause::REGRESSION, summary));
    }
    let others = gone().filter(|it| lost.clone().all(|rail| !is_of(it, &rail.name)));
    if let count @ 1.. = others.clone().count() {
        let summary =
            format!("{new_file} lacks {} that {old_file} has", counted(count as u64, "figure"));
        let mut finding = Finding::new("compare.figures-missing", Cause::REGRESSION, summary);
        finding.evidence = first_lines(others.map(|it| it.name.clone()));
        findings.push(finding.next_if(new.failure().is_none(), SAME_COMMAND));
    }
    findings
}

fn unanswered(figures: &PairedFigures) -> Vec<Finding> {
    let finding = |outcome, finding: Finding| {
        let these =
            figures.both.iter().filter(|it| change::outcome_of_endless(it) == Some(outcome));
        let evidence = first_lines(these.filter_map(change::endless));
        (!evidence.is_empty()).then(|| with_advice_on_losses(finding.evidence_lines(evidence)))
    };
    let more = "Many more requests get no answer than before";
    let more = Finding::new("compare.more-unanswered", Cause::REGRESSION, more);
    let both = "Both runs lost too many requests to be compared";
    let both = Finding::new("compare.both-unanswered", Cause::INCONCLUSIVE, both);
    let found =
        [finding(LimitOutcome::Regression, more), finding(LimitOutcome::Inconclusive, both)];
    found.into_iter().flatten().collect()
}

/// The changes that have this outcome, the worst first.
fn with_outcome(comparison: &Comparison, outcome: LimitOutcome) -> Vec<&Change> {
    let mut changes: Vec<&Change> =
        comparison.figures.iter().filter(|it| it.outcome == Some(outcome)).collect();
    changes.sort_by(|a, b| b.worsening().total_cmp(&a.worsening()));
    changes
}

fn line(it: &Change) -> String {
    let [old, new] = [it.old, it.new].map(|value| it.unit.show(value));
    let noise = it.noise.map_or("too large to measure".into(), |it| format!("±{:.0}%", it * 100.0));
    format!("{}: {old} to {new} ({:+.1}%, noise {noise})", it.name, it.change * 100.0)
}

fn regressions(comparison: &Comparison, limit: f64) -> Option<Finding> {
    let past = with_outcome(comparison, LimitOutcome::Regression);
    let figures = match past.len() {
        0 => return None,
        1 => "1 figure is".to_owned(),
        count => format!("{} are", counted(count as u64, "figure")),
    };
    let summary = format!("{figures} worse by more than {}", round_percent(limit));
    let advice = "Run it again to rule out a passing load, then see what changed in the set-up.";
    let finding = Finding::new("compare.regression", Cause::REGRESSION, summary).next(advice);
    Some(
        finding
            .confidence(Confidence::Likely)
            .evidence_lines(first_lines(past.into_iter().map(line))),
    )
}

fn too_noisy(comparison: &Comparison, limit: f64) -> Option<Finding> {
    let unclear = with_outcome(comparison, LimitOutcome::Inconclusive);
    let (figures, limit) = (counted(unclear.len() as u64, "figure"), round_percent(limit));
    let summary = format!("The noise in {figures} is too large to judge a limit of {limit}");
    let finding = Finding::new("compare.too-noisy", Cause::INCONCLUSIVE, summary)
        .evidence_lines(first_lines(unclear.iter().copied().map(line)))
        .next("Measure both on quiet machines, and for longer: --time for latency and bandwidth, --count for connect.")
        .next("Or give a limit that is larger than the noise.");
    (!unclear.is_empty()).then_some(finding)
}
