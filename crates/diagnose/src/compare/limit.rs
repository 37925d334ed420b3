//! The findings of `--max-regression`. With none, the comparison passes.

use model::compare::{Change, Comparison, LimitOutcome};
use model::rail_result::RailState;
use model::text::counted;
use model::units::round_percent;
use model::{Cause, Confidence, Finding, Report};

use super::figures::{Figure, Judged};
use super::pairing::Paired;
use super::{Named, change};
use crate::evidence::first_lines;

/// Whether a baseline's figures can be judged by. One bad node or rail does not spoil the others'.
pub(super) fn has_sound_figures(old: &Report) -> bool {
    let has_many_paths = old.cluster.is_some() || old.has_several_rails();
    !old.is_read_in_part() && (old.failure().is_none() || (has_many_paths && !old.partial))
}

pub(super) fn findings(
    limit: f64,
    [old, new]: [Named<'_>; 2],
    mismatch: Option<Finding>,
    figures: &Paired,
    comparison: &Comparison,
) -> Vec<Finding> {
    let is_interrupted = new.1.findings.iter().any(|it| it.cause == Cause::INTERRUPTED);
    // What such a run lacks says nothing about the network.
    let is_whole = !is_interrupted && !is_only_cut_short(new.1) && !new.1.is_read_in_part();
    let baseline = unsound(old, Cause::INCONCLUSIVE);
    let cause_of_failure = match baseline {
        None if is_whole => Cause::REGRESSION,
        _ => Cause::INCONCLUSIVE,
    };
    let mut findings = Vec::new();
    if has_sound_figures(old.1) {
        if mismatch.is_none() && is_whole {
            findings.extend(missing(old, new, &figures.gone));
        }
        findings.extend(mismatch);
        findings.extend(unanswered(figures));
        findings.extend(regressions(comparison, limit));
        findings.extend(too_noisy(comparison, limit));
    }
    findings.splice(..0, unsound(new, cause_of_failure).into_iter().chain(baseline));
    // A gate must not pass because there was nothing to judge.
    if findings.is_empty() && figures.both.iter().all(|[it, _]| it.judged != Judged::Always) {
        let summary = "The two results have no figure for --max-regression to judge";
        findings.push(Finding::new("TODO", Cause::INCONCLUSIVE, summary).next(SAME_COMMAND));
    }
    findings.sort_by_key(|it| it.cause != Cause::REGRESSION);
    findings.dedup();
    findings
}

const SAME_COMMAND: &str = "Measure both with the same command.";

/// Nothing failed, but the result lacks the end, as where a program's children outlived it.
fn is_only_cut_short(report: &Report) -> bool {
    report.partial && report.ok
}

fn unsound((file, report): Named<'_>, cause: Cause) -> Option<Finding> {
    if report.is_read_in_part() {
        let summary = format!("{file} cannot be judged, since only part of it can be read");
        return Some(Finding::new("TODO", cause, summary));
    }
    let what = if is_only_cut_short(report) { "is incomplete" } else { "failed" };
    let finding = Finding::new("TODO", cause, format!("The run in {file} {what}"));
    let command = format!("See why: rdmalens report {}", model::shell::file(file));
    Some(finding.evidence(report.failure()?).next(command))
}

/// The rails that no longer work, and then any other figures that are gone.
fn missing((old_file, _): Named<'_>, (new_file, new): Named<'_>, gone: &[Figure]) -> Vec<Finding> {
    let gone = || gone.iter().filter(|it| it.judged == Judged::Always);
    let is_of = |figure: &Figure, rail: &str| figure.rail.as_deref() == Some(rail);
    let has_stopped =
        |state| matches!(state, RailState::Down | RailState::Failed | RailState::Unpaired);
    let lost: Vec<(&str, &str)> = new
        .rails
        .iter()
        .filter(|rail| has_stopped(rail.state) && gone().any(|it| is_of(it, &rail.name)))
        .map(|rail| (&*rail.name, rail.why.as_deref().unwrap_or("was not measured")))
        .collect();
    let of_rail = |(name, why): &(&str, &str)| {
        let summary = format!("Rail {name} worked in {old_file}, and in {new_file} it {why}");
        Finding::new("TODO", Cause::REGRESSION, summary)
    };
    let mut findings: Vec<Finding> = lost.iter().map(of_rail).collect();
    let others = gone().filter(|it| lost.iter().all(|(rail, _)| !is_of(it, rail)));
    if let count @ 1.. = others.clone().count() {
        let summary =
            format!("{new_file} lacks {} that {old_file} has", counted(count as u64, "figure"));
        let evidence = first_lines(others.map(|it| it.name.clone()));
        let finding = Finding { evidence, ..Finding::new("TODO", Cause::REGRESSION, summary) };
        findings.push(if new.failure().is_some() { finding } else { finding.next(SAME_COMMAND) });
    }
    findings
}

fn unanswered(figures: &Paired) -> Vec<Finding> {
    let finding = |(outcome, cause, summary): (LimitOutcome, Cause, &str)| {
        let these =
            figures.both.iter().filter(|it| change::outcome_of_endless(it) == Some(outcome));
        let evidence = first_lines(these.filter_map(change::endless));
        (!evidence.is_empty()).then(|| {
            Finding { evidence, ..Finding::new("TODO", cause, summary) }
                .evidence("A request that got no answer counts as endlessly slow.")
                .next("Look for drops at both ends and on the switches between.")
        })
    };
    let kinds = [
        (
            LimitOutcome::Regression,
            Cause::REGRESSION,
            "Many more requests get no answer than before",
        ),
        (
            LimitOutcome::Inconclusive,
            Cause::INCONCLUSIVE,
            "Both runs lost too many requests to be compared",
        ),
    ];
    kinds.into_iter().filter_map(finding).collect()
}

/// The worst first.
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
    let evidence = first_lines(past.into_iter().map(line));
    let finding = Finding { evidence, ..Finding::new("TODO", Cause::REGRESSION, summary) };
    Some(
        finding
            .confidence(Confidence::Likely)
            .next("Run it again to rule out a passing load, then see what changed in the set-up."),
    )
}

fn too_noisy(comparison: &Comparison, limit: f64) -> Option<Finding> {
    let unclear =
        Some(with_outcome(comparison, LimitOutcome::Inconclusive)).filter(|it| !it.is_empty())?;
    let summary = format!(
        "The noise in {} is too large to judge a limit of {}",
        counted(unclear.len() as u64, "figure"),
        round_percent(limit)
    );
    let evidence = first_lines(unclear.into_iter().map(line));
    let finding = Finding { evidence, ..Finding::new("TODO", Cause::INCONCLUSIVE, summary) };
    Some(
        finding
            .next("Measure both on quiet machines, and for longer: --time for latency and bandwidth, --count for connect.")
            .next("Or give a limit that is larger than the noise."),
    )
}
