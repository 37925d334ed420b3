//! Finds pairs that are healthy alone and slow when they run together.

use model::cluster::Reading;

use super::metric::Metric;
use super::outliers::Outliers;
use super::pairs::{NodePair, PairRunner, PairTest};

/// The most pairs that are retested together.
const MOST_PAIRS: usize = 8;
/// The pairs must be slow together this many times in a row.
const TRIES: usize = 3;

/// Pairs that slow each other down.
pub(super) struct SharedLink {
    pub pairs: Vec<NodePair>,
    /// The mean bandwidth of a pair, in bits a second, when it runs alone.
    pub alone: f64,
    /// The same when all of them run together, in the best of the tries.
    pub together: f64,
}

/// Takes the round that has the most `unexplained` slow pairs, and runs only those together.
/// `healthy` are the tests that can serve as controls, in the order in which they ran.
pub(super) fn find(
    outliers: &Outliers<'_>,
    unexplained: impl Iterator<Item = usize>,
    healthy: &[&PairTest],
    runner: &mut dyn PairRunner,
) -> Option<SharedLink> {
    let is_slow =
        |&index: &usize| outliers.bad_metrics(index).any(|it| Metric::BANDWIDTHS.contains(&it.0));
    let mut slow: Vec<_> = unexplained.filter(is_slow).map(|it| &outliers.tests[it]).collect();
    slow.sort_by_key(|test| test.round);
    let round = by_round(&slow).max_by_key(|it| it.len()).filter(|it| it.len() > 1)?;
    let first = |count, tests: &[&PairTest]| -> Vec<NodePair> {
        tests.iter().take(count).map(|test| test.pair).collect()
    };
    let pairs = first(MOST_PAIRS, round);
    // Any pairs slow each other if they share CPUs. So the same number of healthy pairs run
    // together too, and they must stay fast.
    let controls = first(pairs.len(), by_round(healthy).find(|it| it.len() >= pairs.len())?);
    let least_factor = outliers.thresholds.of(Metric::Sending)?.least_gap.exp();
    let mut alone = Vec::new();
    for &pair in &pairs {
        alone.extend(runner.run(&[pair])?);
    }
    let (alone, mut together, mut of_controls) = (mean_rate(&alone)?, 0.0f64, f64::INFINITY);
    for _ in 0..TRIES {
        together = together.max(mean_rate(&runner.run(&pairs)?)?);
        of_controls = of_controls.min(mean_rate(&runner.run(&controls)?)?);
        if together * least_factor >= alone.min(of_controls) {
            log::debug!("{} pairs of one round do not slow each other when retested", pairs.len());
            return None;
        }
    }
    log::debug!("{} pairs of one round slow each other in {TRIES} retests", pairs.len());
    Some(SharedLink { pairs, alone, together })
}

fn by_round<'a>(tests: &'a [&'a PairTest]) -> impl Iterator<Item = &'a [&'a PairTest]> {
    tests.chunk_by(|a, b| a.round == b.round)
}

/// The mean of each pair's slower direction. `None` if any pair has no bandwidth.
fn mean_rate(readings: &[Reading]) -> Option<f64> {
    let slower = |it: &Reading| {
        it.bits_per_second.into_iter().chain(it.reverse_bits_per_second).reduce(f64::min)
    };
    Some(readings.iter().map(slower).sum::<Option<f64>>()? / readings.len() as f64)
}
