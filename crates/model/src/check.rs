//! Which of `check`'s parts ran.

use serde::{Deserialize, Serialize};

named_enum! {
    /// A part of `check`. The parts run in this order.
    pub enum Subject {
        /// Examining the set-up of both ends.
        Doctor,
        /// Timing the setting up of connections.
        Connect,
        /// Timing round trips.
        Latency,
        /// Measuring the rate of large messages.
        Bandwidth,
        /// Profiling the bandwidth test.
        Layers,
        /// Repeating latency and bandwidth over TCP, for comparison.
        Tcp,
    }
}

named_enum! {
    /// How a part of `check` ended.
    pub enum PartState {
        /// It ran, and found no error.
        Done,
        /// It ran, and found an error.
        Failed,
        /// It does not apply, or the run ended before it.
        Skipped,
    }
}

/// How each part of `check` ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CheckResult {
    /// Every part, even those that did not run.
    pub parts: Vec<CheckPart>,
}

/// How one part of `check` ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CheckPart {
    /// Which part it is.
    pub name: Subject,
    /// Whether it ran, and succeeded.
    pub state: PartState,
    /// Why it failed or was skipped. It is null for a part that was done.
    pub why: Option<String>,
}

impl Subject {
    /// The part's name as it is written in a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::Doctor => "set-up",
            Self::Connect => "connections",
            Self::Latency => "latency",
            Self::Bandwidth => "bandwidth",
            Self::Layers => "layers",
            Self::Tcp => "TCP",
        }
    }
}
