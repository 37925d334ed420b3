//! Recording any number of timings in fixed memory.

use crate::Distribution;
use crate::distribution::{WithLost, rank};

/// Timings in nanoseconds. A percentile is at most 0.1% above the true sample. The count, minimum,
/// maximum, mean and deviation are exact.
pub struct Histogram {
    buckets: hdrhistogram::Histogram<u64>,
    min: u64,
    max: u64,
    sum: u128,
    squares: u128,
}

impl Default for Histogram {
    fn default() -> Self {
        /// This is 18 minutes, which is longer than any timeout.
        const LONGEST_NS: u64 = 1 << 40;
        let buckets = hdrhistogram::Histogram::new_with_bounds(1, LONGEST_NS, 3);
        let buckets = buckets.expect("the bounds are valid");
        Self { buckets, min: u64::MAX, max: 0, sum: 0, squares: 0 }
    }
}

impl Histogram {
    /// Adds one timing, without allocating.
    #[inline]
    pub fn record(&mut self, ns: u64) {
        self.buckets.saturating_record(ns);
        (self.min, self.max) = (self.min.min(ns), self.max.max(ns));
        self.sum += u128::from(ns);
        self.squares += u128::from(ns) * u128::from(ns);
    }

    /// Adds all the timings of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.buckets.add(&other.buckets).expect("all have the same bounds");
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        self.sum += other.sum;
        self.squares += other.squares;
    }

    /// The sample at this position in sorted order, or `None` if there are fewer samples.
    fn at_rank(&self, wanted: u64) -> Option<u64> {
        let mut seen = 0;
        let reached = self.buckets.iter_recorded().find(|bucket| {
            seen += bucket.count_at_value();
            seen >= wanted
        });
        reached.map(|bucket| bucket.value_iterated_to().clamp(self.min, self.max))
    }

    /// The percentiles if there were `lost` more samples, each slower than all of these.
    pub fn with_lost(&self, lost: u64) -> WithLost {
        let at = |per_mille| self.at_rank(rank(self.buckets.len() + lost, per_mille));
        WithLost { p50: at(500), p99: at(990) }
    }

    /// Returns `None` if nothing was recorded.
    pub fn summary(&self) -> Option<Distribution> {
        let count = Some(self.buckets.len()).filter(|&count| count > 0)?;
        let at = |per_mille| self.at_rank(rank(count, per_mille)).unwrap_or(self.max);
        // Take the squares about the integer part of the mean, in integers. In floating point, a
        // small spread would be lost when two large sums are subtracted.
        let (whole, rest) = (self.sum / u128::from(count), self.sum % u128::from(count));
        let spread = (self.squares - whole * (self.sum + rest)) as f64 / count as f64;
        let fraction = rest as f64 / count as f64;
        let mean = whole as f64 + fraction;
        let stdev = (spread - fraction * fraction).max(0.0).sqrt();
        let [p50, p90, p99, p999] = [500, 900, 990, 999].map(at);
        Some(Distribution { count, min: self.min, mean, p50, p90, p99, p999, max: self.max, stdev })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn of(samples: &[u64]) -> Histogram {
        let mut histogram = Histogram::default();
        samples.iter().for_each(|&ns| histogram.record(ns));
        histogram
    }

    #[test]
    fn a_small_spread_and_the_slowest_sample_are_kept() {
        let d = of(&[1_000_000_000 - 300, 1_000_000_000 + 300]).summary().unwrap();
        assert_eq!((d.mean, d.stdev, d.max), (1e9, 300.0, 1_000_000_300));
        assert_eq!(of(&[]).summary(), None);
    }

    #[test]
    fn lost_samples_move_the_percentiles_up() {
        let histogram = of(&(1..=100).collect::<Vec<_>>());
        assert_eq!(histogram.with_lost(1), WithLost { p50: Some(51), p99: Some(100) });
        assert_eq!(histogram.with_lost(100), WithLost { p50: Some(100), p99: None });
        assert_eq!(histogram.with_lost(101), WithLost { p50: None, p99: None });
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_agrees_with_sorting(
            samples in prop::collection::vec((1..1u64 << 34, 0..30u32), 1..1500),
            cut: prop::sample::Index,
        ) {
            let mut samples: Vec<u64> = samples.iter().map(|(ns, shift)| ns >> shift).collect();
            let (first, second) = samples.split_at(cut.index(samples.len()));
            let mut merged = of(first);
            merged.merge(&of(second));
            let (got, exact) = (merged.summary().unwrap(), Distribution::of(&mut samples).unwrap());
            prop_assert_eq!((got.count, got.min, got.max), (exact.count, exact.min, exact.max));
            prop_assert!((got.mean - exact.mean).abs() <= exact.mean * 1e-12);
            prop_assert!((got.stdev - exact.stdev).abs() <= exact.stdev * 1e-9);
            for (got, exact) in [(got.p50, exact.p50), (got.p90, exact.p90), (got.p99, exact.p99), (got.p999, exact.p999)] {
                prop_assert!((exact..=exact + exact / 1000).contains(&got), "{} for {}", got, exact);
            }
        }
    }
}
