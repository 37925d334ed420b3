//! Runs an outlier again alone, and decides whether it is really bad.
//!
//! After each try a healthy pair runs too, as a *control*. The controls show what a good pair
//! measures at that moment, so that a busy cluster is not mistaken for a bad node.

use model::cluster::Reading;

use super::metric::Metric;
use super::pairs::{NodePair, PairRunner, may_be_of_link};
use super::thresholds::Thresholds;

/// The tries in one round of retests. All must be bad, which is unlikely for a healthy pair.
const TRIES: usize = 4;
/// This many failed tries confirm that a pair fails. It is fewer than [`TRIES`], because a failure
/// is rarely chance and each one may take a whole timeout.
const FAILURES_OF_A_PAIR: usize = 2;
/// A node is confirmed to fail once it has failed with this many partners, if it has so many.
const FAILURES_OF_A_NODE: usize = 3;
/// A node that is only slightly slow must fail two rounds of retests before it is reported. With
/// one round, about one noisy cluster in 200 would get a false alarm. "Slightly" means less than
/// three times `least_gap`, which for bandwidth on adapters is a factor of 1.5.
const CLEAR_GAPS: f64 = 3.0;

/// One round of retests, with its result.
#[derive(Debug, Default)]
pub(super) struct Retest {
    /// The metrics that were bad in every try. If it is empty, no fault was confirmed.
    pub bad: Vec<Metric>,
    /// Every try was slow, but the controls varied too much to confirm a fault.
    pub is_uncertain: bool,
    pub tries: Vec<(NodePair, Reading)>,
    pub controls: Vec<Reading>,
}

impl Retest {
    /// The same retest as the server saw it.
    pub fn mirrored(mut self) -> Self {
        self.bad.iter_mut().for_each(|metric| *metric = metric.mirrored());
        self.tries.iter_mut().for_each(|(pair, _)| pair.reverse());
        for reading in self.tries.iter_mut().map(|it| &mut it.1).chain(&mut self.controls) {
            std::mem::swap(&mut reading.bits_per_second, &mut reading.reverse_bits_per_second);
        }
        self
    }

    /// Whether it confirmed a fault that a link could cause. A low limit on a node is none.
    pub fn may_blame_link(&self) -> bool {
        let mut failures = self.tries.iter().filter_map(|it| it.1.failure.as_ref());
        !self.bad.is_empty() && failures.all(|it| may_be_of_link(&it.cause))
    }

    /// Adds the tries of another pair that is bad for the same reason.
    pub fn absorb(&mut self, other: Self) {
        let more: Vec<Metric> = other.bad.into_iter().filter(|it| !self.bad.contains(it)).collect();
        self.bad.extend(more);
        self.tries.extend(other.tries);
        self.controls.extend(other.controls);
    }

    /// The cost of the best try.
    pub fn best(&self, metric: Metric) -> Option<f64> {
        self.tries.iter().filter_map(|(_, reading)| metric.cost(reading)).reduce(f64::min)
    }
}

pub(super) struct Retester<'a> {
    pub runner: &'a mut dyn PairRunner,
    pub thresholds: &'a Thresholds,
    /// Whether the usual figures were measured under load, and so do not apply to a pair alone.
    pub is_loaded: bool,
    /// The healthy pairs to use as controls. There may be none.
    pub controls: &'a [NodePair],
}

impl Retester<'_> {
    /// Finds out which of `metrics` stay bad. Each try takes the next of `pairs`. Returns `None` if
    /// the run is interrupted.
    pub fn retest(mut self, pairs: &[NodePair], metrics: &[Metric]) -> Option<Retest> {
        let first = self.one_round(pairs, metrics)?;
        let is_clear = |&metric: &Metric| {
            let figures = self.thresholds.of(metric).zip(first.best(metric));
            figures.is_none_or(|(it, best)| best - it.usual > CLEAR_GAPS * it.least_gap)
        };
        if first.bad.is_empty() || first.bad.iter().any(is_clear) {
            return Some(first);
        }
        self.one_round(pairs, &first.bad)
    }

    fn one_round(&mut self, pairs: &[NodePair], metrics: &[Metric]) -> Option<Retest> {
        let mut retest = Retest { bad: metrics.to_vec(), ..Retest::default() };
        for (turn, &pair) in pairs.iter().cycle().take(TRIES).enumerate() {
            retest.tries.push((pair, self.runner.run(&[pair])?.pop()?));
            self.clear_good_metrics(&mut retest, false);
            if retest.bad.contains(&Metric::Failure) {
                if turn + 1 >= pairs.len().clamp(FAILURES_OF_A_PAIR, FAILURES_OF_A_NODE) {
                    retest.bad = vec![Metric::Failure];
                    return Some(retest);
                }
            } else if !retest.bad.is_empty()
                && let Some(&control) = self.controls.iter().cycle().nth(turn)
            {
                retest.controls.extend(self.runner.run(&[control])?);
                self.clear_good_metrics(&mut retest, false);
            }
            if retest.bad.is_empty() {
                return Some(retest);
            }
        }
        self.clear_good_metrics(&mut retest, true);
        retest.is_uncertain = retest.bad.is_empty() && !retest.controls.is_empty();
        Some(retest)
    }

    fn clear_good_metrics(&self, retest: &mut Retest, is_final: bool) {
        let metrics = std::mem::take(&mut retest.bad).into_iter();
        retest.bad = metrics.filter(|&it| self.is_still_bad(it, retest, is_final)).collect();
    }

    /// Between tries, this asks only whether the metric could still be bad. After the last try
    /// (`is_final`), it asks for proof.
    fn is_still_bad(&self, metric: Metric, retest: &Retest, is_final: bool) -> bool {
        let Some((threshold, best)) = self.thresholds.of(metric).zip(retest.best(metric)) else {
            return retest.tries.iter().all(|(_, reading)| reading.failure.is_some());
        };
        if threshold.misses_limit(best) {
            return true;
        }
        if !self.is_loaded && best - threshold.usual <= threshold.least_gap {
            return false;
        }
        let mut controls: Vec<f64> =
            retest.controls.iter().filter_map(|it| metric.cost(it)).collect();
        controls.sort_by(f64::total_cmp);
        match (&controls[..], is_final) {
            // A cluster of two nodes has no control. The usual figure is then that of the other
            // direction, and the gap must be twice as wide.
            ([], _) if self.controls.is_empty() => {
                !self.is_loaded && best - threshold.usual > 2.0 * threshold.least_gap
            }
            ([], _) => !is_final,
            // A single control may itself have stalled, so it cannot clear the pair.
            ([_], false) => true,
            ([best_control, ..], false) => best - best_control > threshold.least_gap,
            // For the same reason, the slowest control is ignored. The best try must be further
            // from the other controls than they are from each other.
            ([best_control, .., worst_control, _], true) => {
                best - worst_control > threshold.gap_to_confirm.max(worst_control - best_control)
            }
            (_, true) => false,
        }
    }
}
