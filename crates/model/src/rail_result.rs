//! The outcome for each rail, in a run between two hosts that measures several rails.

use serde::{Deserialize, Serialize};

named_enum! {
    /// The outcome for one rail.
    pub enum RailState {
        /// It was measured, and nothing is wrong with it.
        Ok,
        /// It works, but its link or PCIe is slower than the other rails'.
        Degraded,
        /// It was much slower than the other rails, and was so again when it was retested.
        Slow,
        /// A test on it failed.
        Failed,
        /// One of its ports is not active.
        Down,
        /// One of its Ethernet ports has no IP address, although other rails have one.
        NoAddress,
        /// One end has no port for it.
        Unpaired,
        /// The run ended before it was measured.
        Skipped,
    }
}

/// One entry in a result's list of rails.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RailResult {
    /// The rail's name in the text output. It is usually the client's port.
    pub name: String,
    /// The client's port, as `NAME:PORT`.
    pub device: Option<String>,
    /// The server's port, as `NAME:PORT`.
    pub peer_device: Option<String>,
    /// Whether the rail works, and if not, in what way.
    pub state: RailState,
    /// What is wrong, in words that follow the rail's name: `is down on node2`.
    pub why: Option<String>,
}

impl RailResult {
    /// Whether something is known to be wrong with the rail. A skipped rail is not bad.
    pub fn is_bad(&self) -> bool {
        !matches!(self.state, RailState::Ok | RailState::Skipped)
    }
}
