//! The summary of many timings.

use serde::{Deserialize, Serialize};

/// A summary of many samples. A percentile is by nearest rank: it is the smallest sample such that
/// at least that share of the samples is no larger.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Distribution {
    /// How many samples there were.
    pub count: u64,
    /// The smallest sample.
    pub min: u64,
    /// The arithmetic mean.
    pub mean: f64,
    /// The median.
    pub p50: u64,
    /// The 90th percentile.
    pub p90: u64,
    /// The 99th percentile.
    pub p99: u64,
    /// The 99.9th percentile.
    pub p999: u64,
    /// The largest sample.
    pub max: u64,
    /// The standard deviation of the population.
    pub stdev: f64,
}

/// Percentiles of all requests, where one that got no answer counts as infinitely slow. Null stands
/// for infinity.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WithLost {
    /// The median.
    pub p50: Option<u64>,
    /// The 99th percentile.
    pub p99: Option<u64>,
}

/// The range in which a percentile lies. Infinity stands for a request that got no answer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bounds {
    /// The lowest that it can be.
    pub least: f64,
    /// An estimate, by interpolation between the two.
    pub likely: f64,
    /// The highest that it can be.
    pub most: f64,
}

impl Bounds {
    /// The percentile falls on a request that got no answer.
    pub const ENDLESS: Self = Self::exactly(f64::INFINITY);

    /// A percentile whose value is known.
    pub const fn exactly(value: f64) -> Self {
        Self { least: value, likely: value, most: value }
    }
}

impl Distribution {
    /// A percentile of these samples together with `lost` infinitely slow ones. A summary does not
    /// hold every rank, so the answer may only be known to lie between two of its percentiles.
    pub fn with_lost(&self, lost: u64, per_mille: u64) -> Bounds {
        let wanted = rank(self.count.saturating_add(lost), per_mille);
        let known =
            [(500, self.p50), (900, self.p90), (990, self.p99), (999, self.p999), (1000, self.max)];
        let known = known.into_iter().filter(|it| it.0 >= per_mille);
        let mut below = None;
        for (at, ns) in known.map(|(per_mille, ns)| (rank(self.count, per_mille), ns as f64)) {
            match below {
                _ if at < wanted => below = Some((at, ns)),
                Some((from, least)) if at > wanted => {
                    let part = (wanted - from) as f64 / (at - from) as f64;
                    return Bounds { least, likely: least + part * (ns - least), most: ns };
                }
                _ => return Bounds::exactly(ns),
            }
        }
        Bounds::ENDLESS
    }

    /// Sorts `samples`, and returns their exact summary. Returns `None` if there are none.
    pub fn of(samples: &mut [u64]) -> Option<Self> {
        samples.sort_unstable();
        let (&min, &max) = (samples.first()?, samples.last()?);
        let count = samples.len() as u64;
        let at = |per_mille| samples[rank(count, per_mille) as usize - 1];
        let mean = samples.iter().map(|&ns| u128::from(ns)).sum::<u128>() as f64 / count as f64;
        let squares: f64 = samples.iter().map(|&ns| (ns as f64 - mean).powi(2)).sum();
        let [p50, p90, p99, p999] = [500, 900, 990, 999].map(at);
        let stdev = (squares / count as f64).sqrt();
        Some(Self { count, min, mean, p50, p90, p99, p999, max, stdev })
    }
}

/// The position of a percentile among `count` sorted samples, counted from 1. It uses integers,
/// because rounding up a floating-point product can give the wrong sample.
pub(crate) fn rank(count: u64, per_mille: u64) -> u64 {
    (u128::from(count) * u128::from(per_mille)).div_ceil(1000) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_to_a_thousand() {
        let mut samples: Vec<u64> = (1..=1000).rev().collect();
        let d = Distribution::of(&mut samples).unwrap();
        assert_eq!((d.count, d.min, d.max), (1000, 1, 1000));
        assert_eq!((d.p50, d.p90, d.p99, d.p999), (500, 900, 990, 999));
        assert_eq!(d.mean, 500.5);
        assert!((d.stdev - (999_999.0f64 / 12.0).sqrt()).abs() < 1e-9);
    }

    #[test]
    fn the_bounds_hold_the_percentile_that_sorting_gives() {
        for count in [1, 2, 7, 88, 1000, 2500] {
            let d = Distribution::of(&mut (1..=count).collect::<Vec<_>>()).unwrap();
            for lost in [0, 1, 3, 25, 88, 1001, 9999] {
                let mut all: Vec<u64> = (1..=count).chain((0..lost).map(|_| u64::MAX)).collect();
                let sorted = Distribution::of(&mut all).unwrap();
                for (per_mille, exact) in [(500, sorted.p50), (990, sorted.p99)] {
                    let exact = if exact == u64::MAX { f64::INFINITY } else { exact as f64 };
                    let Bounds { least, most, .. } = d.with_lost(lost, per_mille);
                    assert!(least <= exact && exact <= most, "{count}, {lost}, {per_mille}");
                    assert_eq!(most.is_infinite(), exact.is_infinite());
                    assert!(lost > 0 || least == most);
                }
            }
        }
    }

    #[test]
    fn one_sample_and_none() {
        let d = Distribution::of(&mut [7]).unwrap();
        assert_eq!((d.min, d.p50, d.p999, d.max, d.stdev), (7, 7, 7, 7, 0.0));
        assert_eq!(Distribution::of(&mut []), None);
    }
}
