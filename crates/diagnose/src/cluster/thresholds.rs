//! What is usual among a rail's pairs, and how far from it a pair may be.
//!
//! All values here are costs or differences between costs, as [`super::metric`] defines them.

use model::cluster::Reading;

use super::limits::RailLimits;
use super::metric::Metric;

/// However widely the pairs scatter, the scatter never excuses more than this factor. It may be
/// caused by the fault itself, for example when half of the pairs cross one slow uplink.
const MOST_SCATTER_FACTOR: f64 = 1.7;

/// The thresholds for one metric.
#[derive(Debug, Clone, Copy)]
pub(super) struct Threshold {
    /// The cost of a typical healthy pair.
    pub usual: f64,
    /// A smaller difference than this is never a fault. It is [`Metric::least_factor`] as a cost.
    pub least_gap: f64,
    /// To confirm a fault, a retest must be this much worse than the healthy pairs. It is two
    /// standard deviations, but between one and two times `least_gap`.
    pub gap_to_confirm: f64,
    /// A pair that is this much worse than `usual` is an outlier. It is four standard deviations,
    /// but at least `least_gap`.
    gap_to_stand_out: f64,
    /// The cost at which a pair misses the rail's limit.
    limit: Option<f64>,
}

impl Threshold {
    /// Uses only the better half of the costs, because one bad node of four spoils half of the pairs.
    fn new(metric: Metric, mut costs: Vec<f64>, limits: &RailLimits) -> Option<Self> {
        costs.sort_unstable_by(f64::total_cmp);
        let better = costs.get(..(costs.len() / 2).max(1))?;
        // In the better half of a normal distribution, the quartiles are 0.83 deviations apart.
        let deviation = (better[better.len() * 3 / 4] - better[better.len() / 4]) / 0.83;
        let least_gap = metric.least_factor(limits.is_software).ln();
        Some(Self {
            usual: better[better.len() / 2],
            least_gap,
            gap_to_confirm: (2.0 * deviation).clamp(least_gap, 2.0 * least_gap),
            gap_to_stand_out: (4.0 * deviation).min(MOST_SCATTER_FACTOR.ln()).max(least_gap),
            limit: limits.of(metric).map(|it| metric.cost_of(it)),
        })
    }

    pub fn misses_limit(&self, cost: f64) -> bool {
        self.limit.is_some_and(|limit| cost > limit)
    }
}

/// A [`Threshold`] for each metric that was measured. Sending and receiving share theirs.
#[derive(Clone, Copy)]
pub(super) struct Thresholds([Option<Threshold>; 5]);

impl Thresholds {
    pub fn new(readings: &[&Reading], limits: &RailLimits) -> Self {
        let of = |metrics: &[Metric]| {
            let costs = readings.iter().flat_map(|it| metrics.iter().map(|metric| metric.cost(it)));
            Threshold::new(metrics[0], costs.flatten().collect(), limits)
        };
        let bandwidth = of(&Metric::BANDWIDTHS);
        Self([None, bandwidth, bandwidth, of(&[Metric::RoundTrip]), of(&[Metric::Connecting])])
    }

    /// These thresholds with the usual bandwidth of `readings`, if that is clearly higher.
    pub fn with_bandwidth_of(mut self, readings: &[&Reading], limits: &RailLimits) -> Option<Self> {
        let (own, theirs) =
            (self.of(Metric::Sending)?, Self::new(readings, limits).of(Metric::Sending)?);
        for metric in Metric::BANDWIDTHS {
            self.0[metric as usize] = Some(Threshold { limit: own.limit, ..theirs });
        }
        (own.usual - theirs.usual > own.least_gap).then_some(self)
    }

    /// Raises the usual round trip towards that of `readings`, by at most the factor that counts.
    pub fn allow_round_trip_of(&mut self, readings: &[&Reading], limits: &RailLimits) {
        let theirs = Self::new(readings, limits).of(Metric::RoundTrip);
        if let Some((own, theirs)) = self.0[Metric::RoundTrip as usize].as_mut().zip(theirs) {
            own.usual = theirs.usual.clamp(own.usual, own.usual + own.least_gap);
        }
    }

    pub fn of(&self, metric: Metric) -> Option<Threshold> {
        self.0[metric as usize]
    }

    /// Stops applying a limit that the whole rail misses, so that not every pair is an outlier.
    pub fn drop_limit(&mut self, metric: Metric) {
        for metric in [metric, metric.mirrored()] {
            self.0[metric as usize].iter_mut().for_each(|threshold| threshold.limit = None);
        }
    }

    pub fn misses_any_limit(&self, reading: &Reading) -> bool {
        let misses = |it: Metric| Some(self.of(it)?.misses_limit(it.cost(reading)?));
        Metric::FIGURES.into_iter().any(|metric| misses(metric) == Some(true))
    }

    /// How far the reading is from the usual, in units of `least_gap`, so that different metrics
    /// can be ranked together. A failure is infinitely far. `None` if the reading is no outlier.
    pub fn distance(&self, metric: Metric, reading: &Reading) -> Option<f64> {
        if metric == Metric::Failure {
            return reading.failure.as_ref().map(|_| f64::INFINITY);
        }
        let (threshold, cost) = (self.of(metric)?, metric.cost(reading)?);
        let gap = cost - threshold.usual;
        (gap > threshold.gap_to_stand_out || threshold.misses_limit(cost))
            .then_some(gap / threshold.least_gap)
    }
}
