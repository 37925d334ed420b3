//! The fixed figures that every pair must reach, however the other pairs do.

use model::cluster::{ClusterResult, Reading};
use model::text::counted;
use model::{Cause, Finding};

use super::metric::Metric;
use crate::evidence::first_lines;

/// The limits for the pairs of one rail, and the conditions under which they were measured.
#[derive(Debug, Clone, Default)]
pub struct RailLimits {
    /// The least bandwidth, and words for where it comes from, such as `--expect-rate`.
    pub bits_per_second: Option<(f64, String)>,
    /// Whether the user gave that bandwidth. Otherwise it was derived from the ports' rate.
    pub is_rate_given: bool,
    /// The longest median round trip. This limit always comes from the user.
    pub round_trip_ns: Option<u64>,
    /// Whether CPUs move the data, as with sockets and software devices. Figures then vary more.
    pub is_software: bool,
    /// Whether a node was in several pairs at once. The pattern's figures then do not show what a
    /// pair can do alone.
    pub is_loaded: bool,
}

impl RailLimits {
    /// The limit on this metric, in the metric's own unit.
    pub(super) fn of(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Sending | Metric::Receiving => self.bits_per_second.as_ref().map(|it| it.0),
            Metric::RoundTrip => self.round_trip_ns.map(|ns| ns as f64),
            Metric::Failure | Metric::Connecting => None,
        }
    }

    /// Whether the reading misses a limit that the user gave for this metric.
    pub(super) fn misses_given(&self, metric: Metric, reading: &Reading) -> bool {
        metric.figure(reading).zip(self.of(metric)).is_some_and(|(figure, limit)| match metric {
            Metric::RoundTrip => figure > limit,
            _ => self.is_rate_given && figure < limit,
        })
    }

    pub(super) fn misses_any_given(&self, reading: &Reading) -> bool {
        Metric::FIGURES.into_iter().any(|metric| self.misses_given(metric, reading))
    }
}

/// Fails `--max-latency` if a node's median may leave out requests that were lost, as the medians
/// of older releases do. `report --max-latency` treats a saved result in the same way.
pub(super) fn unknown_round_trips(result: &ClusterResult) -> Option<Finding> {
    let tests = result.pairs.iter().chain(&result.retests);
    let unknown = tests.filter(|it| it.reading.failure.is_none() && it.reading.hides_unanswered());
    let count = unknown.clone().count() as u64;
    let lossy = format!("{} lost messages", counted(count, "test"));
    let summary = format!(
        "The median round trip is not known everywhere, so --max-latency is not met: {lossy}"
    );
    let finding = Finding::new("cluster.round-trip-unknown", Cause::LIMIT_NOT_MET, summary)
        .evidence_lines(first_lines(unknown.map(|it| it.title(false))))
        .evidence("Their nodes do not say how many of those were timed requests.")
        .next("Look for drops at both ends and on the switches between.")
        .next("Run this release of rdmalens on every node, so that lost requests are counted.");
    (count > 0).then_some(finding)
}

/// `--expect-rate` was given as a percentage, and there is no port rate to take it of.
pub(super) fn unknown_port_rate(crosses_wires: bool) -> Finding {
    let summary = "--expect-rate is a share of a rate that is not known";
    Finding::new("cluster.port-rate-unknown", Cause::LIMIT_NOT_MET, summary)
        .evidence(if crosses_wires { "No port gives its rate." } else { "No wire is crossed." })
        .next("Give it as a rate, such as --expect-rate 10Gb/s.")
}
