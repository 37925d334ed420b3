//! Which of `check`'s parts ran.

use serde::{Deserialize, Serialize};

named_enum! {
    /// In the order in which they run.
    pub enum Subject {
        Doctor,
        Connect,
        Latency,
        Bandwidth,
        Layers,
        Tcp,
    }
}

named_enum! {
    /// A part is skipped if it does not apply, or if the run ended before it.
    pub enum PartState { Done, Failed, Skipped }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CheckResult {
    pub parts: Vec<CheckPart>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CheckPart {
    pub name: Subject,
    pub state: PartState,
    /// Null for a part that was done.
    pub why: Option<String>,
}

impl Subject {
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
