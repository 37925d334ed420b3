//! What keeps a live run from meeting the user's limits, though no pair is convicted.

use model::cluster::{ClusterResult, Reading};
use model::text::counted;
use model::{Cause, Finding};

use super::Expected;
use super::norms::Aspect;
use crate::evidence::first_lines;

impl Expected {
    /// Whether the reading misses, in this way, a limit that the user gave.
    pub(super) fn is_missed(&self, aspect: Aspect, reading: &Reading) -> bool {
        let rate = self.bits_per_second.as_ref().filter(|_| self.is_rate_given).map(|it| it.0);
        aspect.figure(reading).is_some_and(|figure| match aspect {
            Aspect::Sending | Aspect::Receiving => rate.is_some_and(|least| figure < least),
            Aspect::RoundTrip => self.round_trip_ns.is_some_and(|most| figure > most as f64),
            Aspect::Failure | Aspect::Connecting => false,
        })
    }

    pub(super) fn is_any_missed(&self, reading: &Reading) -> bool {
        Aspect::FIGURES.into_iter().any(|aspect| self.is_missed(aspect, reading))
    }
}

/// For `--max-latency`. A median that may leave out lost requests meets no limit, as in `report`.
pub fn unknown_round_trips(result: &ClusterResult) -> Option<Finding> {
    let tests = result.pairs.iter().chain(&result.retests);
    let unknown = tests.filter(|it| it.reading.failure.is_none() && it.reading.hides_unanswered());
    let count = Some(unknown.clone().count() as u64).filter(|&count| count > 0)?;
    let summary = format!(
        "The median round trip is not known everywhere, so --max-latency is not met: {} lost messages",
        counted(count, "test")
    );
    let evidence = first_lines(unknown.map(|it| it.title(false)));
    Some(
        Finding { evidence, ..Finding::new("TODO", Cause::LIMIT_NOT_MET, summary) }
            .evidence("Their nodes do not say how many of those were timed requests.")
            .next("Look for drops at both ends and on the switches between.")
            .next("Run this release of rdmalens on every node, so that lost requests are counted."),
    )
}
