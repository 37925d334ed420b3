//! The change in each figure, set against its noise and against the limit.

use std::collections::HashMap;

use model::compare::{Change, ChangeVerdict, LimitOutcome, Unit};

use super::figures::{Figure, Judged};
use super::noise;

/// For a layer's share, in parts of the whole.
const LEAST_SHARE_NOISE: f64 = 0.03;
/// Noise that could hide a threefold change says nothing.
const MOST_NOISE: f64 = 2.0;
/// Chance adds less than this many standard errors 95 times in 100.
const ERRORS_TO_PASS: f64 = 1.645;
/// A pass must rule out a regression of this many times the limit.
const LIMITS_RULED_OUT: f64 = 3.0;

/// Leaves out a figure that is endless in either result.
pub(super) fn all(both: &[[Figure; 2]], limit: Option<f64>) -> Vec<Change> {
    let mut groups: HashMap<_, Vec<f64>> = HashMap::new();
    for [old, new] in both.iter().filter(|[old, _]| old.judged == Judged::Always) {
        let log_ratio = (new.value / old.value).ln();
        groups.entry(old.group).or_default().extend(Some(log_ratio).filter(|it| it.is_finite()));
    }
    let judged: usize = groups.values().map(Vec::len).sum();
    // These stand for a whole run, as a cluster's medians do, so the number of pairs is no matter.
    let ungrouped = groups.remove(&None).map_or(0, |ratios| ratios.len());
    let scatters: HashMap<_, f64> =
        groups.into_iter().map(|(group, ratios)| (group, noise::scatter(ratios))).collect();
    let change = |[old, new]: &[Figure; 2]| {
        let (count, scatter) =
            scatters.get(&old.group).map_or((ungrouped, 0.0), |&it| (judged, it));
        // Not `hypot`, whose last digit differs from one system to another.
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

fn unjudged(old: &Figure, new: &Figure, change: f64, noise: Option<f64>) -> Change {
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

fn of_share(old: &Figure, new: &Figure, error: Option<f64>) -> Change {
    unjudged(old, new, new.value - old.value, error.map(|it| (2.0 * it).max(LEAST_SHARE_NOISE)))
}

/// `band` is the logarithm of the factor by which chance could raise or lower the figure.
fn of_ratio(old: &Figure, new: &Figure, band: Option<f64>) -> Change {
    let ratio = new.value / old.value;
    let band = band.filter(|it| it.exp() - 1.0 <= MOST_NOISE || ratio.ln().abs() > *it);
    // Noise that could double a figure could halve it, but not take it to nothing.
    let noise = band.map(|it| if ratio < 1.0 { 1.0 - (-it).exp() } else { it.exp() - 1.0 });
    // Rounded, since the last digits of `exp` differ from one system to another.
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

/// A line for a round trip that is endless in either result, and so has no ratio.
pub(super) fn endless([old, new]: &[Figure; 2]) -> Option<String> {
    let show = |it: &Figure| match it.unanswered.filter(|_| it.value.is_infinite()) {
        Some(unanswered) => format!("endless ({unanswered})"),
        None => it.unit.show(it.value),
    };
    (old.is_endless() || new.is_endless())
        .then(|| format!("{}: {} to {}", old.name, show(old), show(new)))
}

/// For a figure that is endless in the new result.
pub(super) fn outcome_of_endless([old, new]: &[Figure; 2]) -> Option<LimitOutcome> {
    let lost = |it: &Figure| it.unanswered.map_or(0.0, |it| it.share());
    match old.judged {
        _ if !new.is_endless() => None,
        Judged::Never => None,
        _ if lost(new) > 2.0 * lost(old) => Some(LimitOutcome::Regression),
        Judged::IfEndless if old.is_endless() => None,
        _ => Some(LimitOutcome::Inconclusive),
    }
}
