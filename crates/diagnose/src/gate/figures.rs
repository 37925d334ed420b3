//! The figures that a limit applies to, in the same form for two hosts and for a cluster.

use model::compare::Unit;
use model::distribution::Bounds;
use model::transfer::Unanswered;

/// What a limit is about. It is displayed as the subject of a sentence.
#[derive(Clone, Copy, PartialEq, strum::Display)]
pub(super) enum Quantity {
    #[strum(to_string = "The median set-up of one connection")]
    ConnectTime,
    #[strum(to_string = "The connection rate")]
    ConnectRate,
    #[strum(to_string = "The median round trip")]
    Median,
    #[strum(to_string = "The p99 round trip")]
    P99,
    Bandwidth,
    #[strum(to_string = "Bandwidth as a share of the port's rate")]
    LinkShare,
    #[strum(to_string = "The message rate")]
    MessageRate,
}

impl Quantity {
    pub fn unit(self) -> Unit {
        match self {
            Self::ConnectTime | Self::Median | Self::P99 => Unit::Ns,
            Self::ConnectRate | Self::MessageRate => Unit::PerSecond,
            Self::Bandwidth => Unit::BitsPerSecond,
            Self::LinkShare => Unit::Share,
        }
    }
}

pub(super) struct GateFigure {
    /// Its test, rail or pair. It is empty if the result can hold only one such figure.
    pub name: String,
    pub value: Bounds,
    /// Set if any request was lost.
    pub unanswered: Option<Unanswered>,
}

#[derive(Default)]
pub(super) struct GateFigures {
    pub measured: Vec<GateFigure>,
    /// A few words on each test, rail or pair that should have a figure and has none. A single gap
    /// is enough to miss the limit.
    pub gaps: Vec<String>,
}

impl GateFigures {
    pub fn add(&mut self, name: String, value: Option<f64>) {
        match value {
            Some(value) => self.add_round_trip(name, Bounds::exactly(value), None),
            None if name.is_empty() => {}
            None => self.gaps.push(format!("{name} has no such figure")),
        }
    }

    pub fn add_round_trip(&mut self, name: String, value: Bounds, unanswered: Option<Unanswered>) {
        let unanswered = unanswered.filter(|it| it.lost > 0);
        self.measured.push(GateFigure { name, value, unanswered });
    }
}
