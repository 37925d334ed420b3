//! Works out the change in each figure, and judges it against the noise and against the limit.

use std::collections::HashMap;

use model::compare::{Change, ChangeVerdict, LimitOutcome, Unit};

use super::figure::{Judged, RunFigure};
use super::noise;

/// A layer's share always has at least this much noise, which is 3 percentage points.
const LEAST_SHARE_NOISE: f64 = 0.03;
/// Noise of over +200% could hide a threefold change. It is then shown as unknown.
const MOST_NOISE: f64 = 2.0;
/// In 95 runs of 100, the true figure is less than this many standard errors worse than the
/// measured one.
const ERRORS_TO_PASS: f64 = 1.645;
/// A figure passes only if the noise could not hide a regression of this many times the limit. With
/// a limit of 10%, a regression of 30% must be ruled out.
const LIMITS_RULED_OUT: f64 = 3.0;

/// The change in each pair of an old and a new figure. A figure that is endless in either result is
/// left out.
pub(super) fn all(both: &[[RunFigure; 2]], limit: Option<f64>) -> Vec<Change> {
    let mut groups: HashMap<_, Vec<f64>> = HashMap::new();
    for [old, new] in both.iter().filter(|[old, _]| old.judged == Judged::Always) {
        let log_ratio = (new.value / old.value).ln();
        groups.entry(old.group).or_default().extend(Some(log_ratio).filter(|it| it.is_finite()));
    }
    let judged: usize = groups.values().map(Vec::len).sum();
    // The more figures are judged, the further chance takes one of them, so each is allowed more
    // noise. Figures outside a group, such as a cluster's medians, stand for the whole run. They
    // are counted apart, so that the number of pairs does not affect them.
    let ungrouped = groups.remove(&None).map_or(0, |ratios| ratios.len());
    let scatters: HashMap<_, f64> =
        groups.into_iter().map(|(group, ratios)| (group, noise::scatter(ratios))).collect();
    let change = |[old, new]: &[RunFigure; 2]| {
        let (count, scatter) =
            scatters.get(&old.group).map_or((ungrouped, 0.0), |&it| (judged, it));
        // This avoids `hypot`, whose last digit differs from one system to another.
        let error = old.error.zip(new.error).map(|(a, b)| (a * a + b * b).sqrt().max(scatter));
        let mut change = match old.unit {
            Unit::Share => of_share(old, new, error),
            _ => of_ratio(old, new, error.map(|it| it * noise::errors_of_chance(count))),
        };
        let is_same_run = (old.value, old.error) == (new.value, new.error);
        change.outcome = limit.filter(|_| change.gated).map(|limit| match is_same_run {
            true => LimitOutcome::Met,
            false if old.is_brief && !change.is_past(limit) => LimitOutcome::Met,
            false => outcome(&change, error, limit),
        });
        [change.old, change.new, change.change].iter().all(|it| it.is_finite()).then_some(change)
    };
    both.iter().filter_map(change).collect()
}

/// A change that has not been held to the limit yet.
fn unjudged(old: &RunFigure, new: &RunFigure, change: f64, noise: Option<f64>) -> Change {
    let verdict = match noise {
        None if change != 0.0 => ChangeVerdict::NoiseUnknown,
        _ if change.abs() <= noise.unwrap_or(0.0) => ChangeVerdict::WithinNoise,
        _ if old.unit == Unit::Share => ChangeVerdict::Changed,
        _ if old.unit.regression(change) > 0.0 => ChangeVerdict::Worse,
        _ => ChangeVerdict::Better,
    };
    Change {
        name: old.name.clone(),
        unit: old.unit,
        old: old.value,
        new: new.value,
        change,
        noise,
        verdict,
        gated: old.judged == Judged::Always,
        outcome: None,
    }
}

fn of_share(old: &RunFigure, new: &RunFigure, error: Option<f64>) -> Change {
    unjudged(old, new, new.value - old.value, error.map(|it| (2.0 * it).max(LEAST_SHARE_NOISE)))
}

/// `band` is the logarithm of the factor by which chance could raise or lower the figure.
fn of_ratio(old: &RunFigure, new: &RunFigure, band: Option<f64>) -> Change {
    let ratio = new.value / old.value;
    let band = band.filter(|it| it.exp() - 1.0 <= MOST_NOISE || ratio.ln().abs() > *it);
    // Noise is a factor. If it could double a figure (+100%), it could only halve it (-50%).
    let noise = band.map(|it| if ratio < 1.0 { 1.0 - (-it).exp() } else { it.exp() - 1.0 });
    // The noise is rounded, because the last digits of `exp` differ from one system to another.
    unjudged(old, new, ratio - 1.0, noise.map(|it| (it * 1e6).round() / 1e6))
}

/// The measured change decides the side of the limit, and the noise decides whether to believe it.
/// A regression must be more than noise, and a pass must rule out a large regression.
fn outcome(change: &Change, error: Option<f64>, limit: f64) -> LimitOutcome {
    let could_be = |error: f64| {
        let factor = change.unit.regression(ERRORS_TO_PASS * error).exp();
        change.unit.regression((1.0 + change.change) * factor - 1.0)
    };
    match (change.is_past(limit), error) {
        (true, _) if change.verdict == ChangeVerdict::Worse => LimitOutcome::Regression,
        (false, Some(error)) if could_be(error) <= LIMITS_RULED_OUT * limit => LimitOutcome::Met,
        _ => LimitOutcome::Inconclusive,
    }
}

/// Describes a round trip that is endless in either result, and so has no ratio.
pub(super) fn endless([old, new]: &[RunFigure; 2]) -> Option<String> {
    let show = |it: &RunFigure| match it.unanswered.filter(|_| it.value.is_infinite()) {
        Some(unanswered) => format!("endless ({unanswered})"),
        None => it.unit.show(it.value),
    };
    (old.is_endless() || new.is_endless())
        .then(|| format!("{}: {} to {}", old.name, show(old), show(new)))
}

/// Judges a figure that is endless in the new result. It is a regression if the share of lost
/// requests has more than doubled. Returns `None` if the figure is not endless or is not judged.
pub(super) fn outcome_of_endless([old, new]: &[RunFigure; 2]) -> Option<LimitOutcome> {
    let lost = |it: &RunFigure| it.unanswered.map_or(0.0, |it| it.share());
    match old.judged {
        _ if !new.is_endless() => None,
        Judged::Never => None,
        _ if lost(new) > 2.0 * lost(old) => Some(LimitOutcome::Regression),
        Judged::IfEndless if old.is_endless() => None,
        _ => Some(LimitOutcome::Inconclusive),
    }
}
