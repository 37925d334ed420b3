//! What changed between two results, and whether that is more than noise.

mod figures;
mod setup;

use figures::Figure;
use model::compare::{Change, Compared, Comparison, Unit, Verdict};
use model::{Cause, Confidence, Finding, Report};

/// Two runs of one set-up differ by this much even when each is steady within itself.
const LEAST_NOISE: f64 = 0.05;
/// The same for a layer's share, in parts of the whole.
const LEAST_SHARE_NOISE: f64 = 0.03;

/// Noise that could hide a threefold change says nothing.
const MOST_NOISE: f64 = 2.0;

/// Each result comes with its file's name. `max_regression` of 0.1 is 10%.
pub fn compare(old: (&str, &Report), new: (&str, &Report), max_regression: Option<f64>) -> Report {
    let [before, after] = [old.1, new.1].map(figures::headline);
    let lacking = |these: &[Figure], those: &[Figure]| -> Vec<Figure> {
        these.iter().filter(|it| those.iter().all(|other| !it.is_like(other))).cloned().collect()
    };
    let (gone, added) = (lacking(&before, &after), lacking(&after, &before));
    let names = |figures: &[Figure]| figures.iter().map(|it| it.name.clone()).collect();
    let comparison = Comparison {
        old: compared(old),
        new: compared(new),
        max_regression,
        figures: changes(&before, &after),
        steps: changes(&figures::steps(old.1), &figures::steps(new.1)),
        layers: changes(&figures::layers(old.1, new.1), &figures::layers(new.1, old.1)),
        setup: setup::changes(old.1, new.1),
        only_old: names(&gone),
        only_new: names(&added),
    };
    let mut findings = Vec::new();
    if let Some(limit) = max_regression {
        findings.extend([new, old].into_iter().filter_map(unsound));
        findings.extend(missing(&comparison, &gone));
        findings.extend(regressions(&comparison, limit));
    }
    Report { ok: findings.is_empty(), findings, compare: Some(comparison), ..Report::default() }
}

fn compared((file, report): (&str, &Report)) -> Compared {
    let (ok, partial) = (report.failure().is_none(), report.partial);
    let (version, started) = (report.version.clone(), report.started.clone());
    Compared { file: file.to_owned(), version, started, ok, partial }
}

fn changes(before: &[Figure], after: &[Figure]) -> Vec<Change> {
    // A size that was given twice is compared turn by turn.
    let mut unused: Vec<&Figure> = after.iter().collect();
    let mut partner =
        |old: &Figure| Some(unused.remove(unused.iter().position(|it| it.is_like(old))?));
    before.iter().filter_map(|old| change(old, partner(old)?)).collect()
}

fn change(old: &Figure, new: &Figure) -> Option<Change> {
    let is_share = old.unit == Unit::Share;
    let change = if is_share { new.value - old.value } else { new.value / old.value - 1.0 };
    let least = if is_share { LEAST_SHARE_NOISE } else { LEAST_NOISE };
    // Twice the standard error of the difference, which 95% of chance differences stay within.
    // Not `hypot`, whose last digit differs from one system to another.
    let error = old.error.zip(new.error).map(|(old, new)| (old * old + new * new).sqrt());
    let noise = error.map(|error| (2.0 * error).max(least));
    // Noise that could double a figure could halve it, but not take it to nothing.
    let is_fall = !is_share && change < 0.0;
    let noise = noise
        .filter(|it| *it <= MOST_NOISE || change.abs() > *it)
        .map(|it| if is_fall { it / (1.0 + it) } else { it });
    let verdict = match noise {
        None if change != 0.0 => Verdict::NoiseUnknown,
        _ if change.abs() <= noise.unwrap_or(0.0) => Verdict::WithinNoise,
        _ if is_share => Verdict::Changed,
        _ if old.unit.regression(change) > 0.0 => Verdict::Worse,
        _ => Verdict::Better,
    };
    let Figure { name, unit, gated, .. } = old.clone();
    change.is_finite().then_some(Change {
        name,
        unit,
        old: old.value,
        new: new.value,
        change,
        noise,
        verdict,
        gated,
    })
}

fn unsound((file, report): (&str, &Report)) -> Option<Finding> {
    if report.is_read_in_part() {
        let summary = format!("{file} cannot be judged, since only part of it can be read");
        return Some(Finding::new(Cause::REGRESSION, summary));
    }
    let finding = Finding::new(Cause::REGRESSION, format!("The run in {file} failed"));
    let command = format!("See why: rdmalens report {}", model::shell::file(file));
    Some(finding.evidence(report.failure()?).next(command))
}

/// A gate must not pass because there was nothing to judge.
fn missing(comparison: &Comparison, gone: &[Figure]) -> Option<Finding> {
    let evidence: Vec<String> =
        gone.iter().filter(|it| it.gated).map(|it| it.name.clone()).collect();
    let summary = match evidence.len() {
        0 if comparison.figures.iter().any(|it| it.gated) => return None,
        0 => "The two results have no figure for --max-regression to judge".to_owned(),
        count => format!(
            "{} lacks {} that {} has",
            comparison.new.file,
            model::text::counted(count as u64, "figure"),
            comparison.old.file
        ),
    };
    let finding = Finding { evidence, ..Finding::new(Cause::REGRESSION, summary) };
    Some(finding.next("Measure both with the same command."))
}

fn regressions(comparison: &Comparison, limit: f64) -> Option<Finding> {
    let past: Vec<&Change> = comparison.figures.iter().filter(|it| it.is_past(limit)).collect();
    let line = |it: &&Change| {
        let [old, new] = [it.old, it.new].map(|value| it.unit.show(value));
        format!("{}: {old} to {new} ({:+.1}%)", it.name, it.change * 100.0)
    };
    let summary = format!(
        "{} worse by more than {}",
        match past.len() {
            0 => return None,
            1 => "1 figure is".to_owned(),
            count => format!("{count} figures are"),
        },
        model::units::round_percent(limit)
    );
    let finding = Finding {
        evidence: past.iter().map(line).collect(),
        ..Finding::new(Cause::REGRESSION, summary)
    };
    Some(match past.iter().any(|it| it.verdict == Verdict::Worse) {
        true => finding
            .confidence(Confidence::Likely)
            .next("Run it again to rule out a passing load, then see what changed in the set-up."),
        false => finding
            .confidence(Confidence::Possible)
            .next("That may be noise. Measure for longer with --time, on quiet machines."),
    })
}
