//! What changed between two results.

use serde::{Deserialize, Serialize};

use crate::units;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Comparison {
    pub old: Compared,
    pub new: Compared,
    /// The limit that was given, where 0.1 is 10%.
    pub max_regression: Option<f64>,
    /// Why no figure of one result was set against the other's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_comparable: Option<String>,
    pub figures: Vec<Change>,
    /// In words, each round trip that is endless in either result, since requests got no answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endless: Vec<String>,
    /// Of connections made one at a time.
    pub steps: Vec<Change>,
    pub layers: Vec<Change>,
    /// Only what differs.
    pub setup: Vec<SetupChange>,
    /// The names of figures that the other result lacks.
    pub only_old: Vec<String>,
    pub only_new: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Compared {
    pub file: String,
    pub version: String,
    pub started: Option<String>,
    /// False if the run failed. A limit that it missed does not count.
    pub ok: bool,
    pub partial: bool,
    /// Whether it measured TCP only because RDMA could not be.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tcp_fallback: bool,
}

named_enum! {
    pub enum Unit {
        Ns,
        BitsPerSecond,
        PerSecond,
        /// From 0 to 1.
        Share,
    }
}

named_enum! {
    pub enum ChangeVerdict {
        Better,
        Worse,
        /// Beyond the noise, for a share, which is neither good nor bad.
        Changed,
        WithinNoise,
        NoiseUnknown,
    }
}

named_enum! {
    /// What `--max-regression` makes of a figure.
    pub enum LimitOutcome {
        Met,
        Regression,
        /// The noise is too large to say.
        Inconclusive,
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Change {
    pub name: String,
    pub unit: Unit,
    pub old: f64,
    pub new: f64,
    /// `new / old - 1`; for a share, `new - old`.
    pub change: f64,
    /// How large a change two like runs could show by chance. Null if that is not known.
    pub noise: Option<f64>,
    pub verdict: ChangeVerdict,
    /// Whether `--max-regression` applies to it.
    pub gated: bool,
    /// Absent unless `--max-regression` judged it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<LimitOutcome>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SetupChange {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Change {
    /// Negative if the change is for the better.
    pub fn worsening(&self) -> f64 {
        self.unit.regression(self.change)
    }

    /// Whether it is worse by more than the limit as measured, whatever the noise.
    pub fn is_past(&self, limit: f64) -> bool {
        // Without the margin, 110 against 100 would be past 10% by a rounding error.
        self.gated && self.worsening() > limit + 1e-12
    }
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Ns => units::time(value.round() as u64),
            Self::BitsPerSecond => units::bit_rate(value),
            Self::PerSecond => format!("{}/s", units::rate(value)),
            Self::Share => format!("{:.1}%", value * 100.0),
        }
    }

    /// How much worse a change is: negative if it is for the better.
    pub fn regression(self, change: f64) -> f64 {
        if self == Self::Ns { change } else { -change }
    }
}
