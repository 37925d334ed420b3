//! The result of `rdmalens compare`: what changed between two saved results.

use serde::{Deserialize, Serialize};

use crate::fabric::FabricChanges;
use crate::units;

/// Two results, set side by side.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Comparison {
    /// The baseline.
    pub old: Compared,
    /// The result that is judged against the baseline.
    pub new: Compared,
    /// The value of `--max-regression`, where 0.1 is 10%.
    pub max_regression: Option<f64>,
    /// Why the figures cannot be compared at all, for example because only one run used RDMA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_comparable: Option<String>,
    /// The main figures that both results have.
    pub figures: Vec<Change>,
    /// A line for each round trip that is endless in either result, because requests got no answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endless: Vec<String>,
    /// The time of each step of a connection, for connections that were made one at a time.
    pub steps: Vec<Change>,
    /// Each layer's share of the time, if both results hold a profile.
    pub layers: Vec<Change>,
    /// The settings that differ between the two runs.
    pub setup: Vec<SetupChange>,
    /// The names of the figures that only the baseline has.
    pub only_old: Vec<String>,
    /// The names of the figures that only the new result has.
    pub only_new: Vec<String>,
    /// The links that differ, if both results are of `fabric`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fabric: Option<FabricChanges>,
}

/// One of the two results in a comparison.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Compared {
    /// The name of its file, as the user gave it.
    pub file: String,
    /// The version of rdmalens that made it.
    pub version: String,
    /// When the run started, in RFC 3339 form.
    pub started: Option<String>,
    /// False if the run failed. Missing a limit does not count as failing here.
    pub ok: bool,
    /// Whether the run was cut short.
    pub partial: bool,
    /// Whether it measured TCP only because RDMA was not available.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tcp_fallback: bool,
}

named_enum! {
    /// What a figure measures.
    pub enum Unit {
        /// A time in nanoseconds. Less is better.
        Ns,
        /// A bandwidth. More is better.
        BitsPerSecond,
        /// Messages or connections a second. More is better.
        PerSecond,
        /// A part of a whole, from 0 to 1.
        Share,
    }
}

named_enum! {
    /// What a change means, once the noise is allowed for.
    pub enum ChangeVerdict {
        /// It improved by more than the noise.
        Better,
        /// It got worse by more than the noise.
        Worse,
        /// A share changed by more than the noise. That is neither good nor bad.
        Changed,
        /// Two runs of the same test could differ as much by chance.
        WithinNoise,
        /// It changed, but the results do not show how noisy it is.
        NoiseUnknown,
    }
}

named_enum! {
    /// How a figure fares against `--max-regression`.
    pub enum LimitOutcome {
        /// It is within the limit, and the noise could not hide a large regression.
        Met,
        /// It is worse by more than the limit, and by more than the noise.
        Regression,
        /// The noise is too large to say.
        Inconclusive,
    }
}

/// One figure in both results.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Change {
    /// Which figure it is, with its test and rail.
    pub name: String,
    /// The unit of `old` and `new`.
    pub unit: Unit,
    /// The figure in the baseline.
    pub old: f64,
    /// The figure in the new result.
    pub new: f64,
    /// This is `new / old - 1`, or `new - old` for a share.
    pub change: f64,
    /// How large a change two runs of the same test could show by chance. Null if that is not
    /// known.
    pub noise: Option<f64>,
    /// What the change means, given the noise.
    pub verdict: ChangeVerdict,
    /// Whether `--max-regression` applies to it.
    pub gated: bool,
    /// How it fares against `--max-regression`. Absent if that did not judge it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<LimitOutcome>,
}

/// A setting that differs between the two runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SetupChange {
    /// Which setting it is, such as `client MTU`.
    pub name: String,
    /// Its value in the baseline. Null if that has no such setting.
    pub old: Option<String>,
    /// Its value in the new result. Null if that has no such setting.
    pub new: Option<String>,
}

impl Change {
    /// The change, with the sign chosen so that positive is worse.
    pub fn worsening(&self) -> f64 {
        self.unit.regression(self.change)
    }

    /// Whether the measured change is worse than `limit`. The noise is not considered.
    pub fn is_past(&self, limit: f64) -> bool {
        // Without the margin, 110 against 100 would be past 10% by a rounding error.
        self.gated && self.worsening() > limit + 1e-12
    }
}

impl Unit {
    /// Writes a value with this unit, for people to read.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Ns => units::time(value.round() as u64),
            Self::BitsPerSecond => units::bit_rate(value),
            Self::PerSecond => format!("{}/s", units::rate(value)),
            Self::Share => format!("{:.1}%", value * 100.0),
        }
    }

    /// Gives a change the sign that makes positive mean worse.
    pub fn regression(self, change: f64) -> f64 {
        if self == Self::Ns { change } else { -change }
    }
}
