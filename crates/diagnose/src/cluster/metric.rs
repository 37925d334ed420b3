//! The ways in which a pair can be bad, on one common scale.
//!
//! Each figure is turned into a *cost*: its logarithm, with the sign chosen so that a larger cost
//! is worse. The difference between two costs is then a factor, whatever the unit. For example,
//! 0.69 means twice as bad.

use itertools::Itertools;
use model::cluster::Reading;
use model::units;

/// One thing that a test shows about a pair. Directions are as the client sees them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Metric {
    /// Whether the test failed. This one has no figure.
    Failure,
    Sending,
    Receiving,
    RoundTrip,
    Connecting,
}

impl Metric {
    pub const FIGURES: [Self; 4] =
        [Self::Sending, Self::Receiving, Self::RoundTrip, Self::Connecting];
    pub const BANDWIDTHS: [Self; 2] = [Self::Sending, Self::Receiving];

    /// The same metric as the server sees it.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Sending => Self::Receiving,
            Self::Receiving => Self::Sending,
            other => other,
        }
    }

    pub fn figure(self, reading: &Reading) -> Option<f64> {
        let figure = match self {
            Self::Failure => None,
            Self::Sending => reading.bits_per_second,
            Self::Receiving => reading.reverse_bits_per_second,
            Self::RoundTrip => reading.median(),
            Self::Connecting => reading.connections_per_second,
        };
        figure.filter(|it| *it > 0.0)
    }

    /// The best of the figures.
    pub fn best<'a>(self, readings: impl Iterator<Item = &'a Reading>) -> Option<f64> {
        let figures = readings.filter_map(|it| self.figure(it));
        figures.reduce(if self == Self::RoundTrip { f64::min } else { f64::max })
    }

    /// A figure with its unit.
    pub fn show(self, figure: f64) -> String {
        match self {
            Self::RoundTrip => units::time(figure as u64),
            Self::Connecting => format!("{} connections/s", units::rate(figure)),
            _ => units::bit_rate(figure),
        }
    }

    /// The least and the greatest figure, as `1.2 us to 1.4 us`.
    pub fn span<'a>(self, readings: impl Iterator<Item = &'a Reading>) -> Option<String> {
        let (least, most) = readings.filter_map(|it| self.figure(it)).minmax().into_option()?;
        Some([least, most].map(|it| self.show(it)).iter().dedup().join(" to "))
    }

    pub fn cost_of(self, figure: f64) -> f64 {
        if self == Self::RoundTrip { figure.ln() } else { -figure.ln() }
    }

    pub fn cost(self, reading: &Reading) -> Option<f64> {
        self.figure(reading).map(|figure| self.cost_of(figure))
    }

    /// A pair must be at least this many times worse than others before it can be at fault. Round
    /// trips get over 2, because a healthy path through more switches may take twice as long.
    pub fn least_factor(self, is_software: bool) -> f64 {
        match (self, is_software) {
            (Self::Sending | Self::Receiving, false) => 1.15,
            (Self::Sending | Self::Receiving, true) => 1.5,
            (Self::RoundTrip, false) => 2.1,
            _ => 3.0,
        }
    }
}
