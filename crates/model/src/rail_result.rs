//! How each rail fared, in a run between two hosts that covers several.

use serde::{Deserialize, Serialize};

named_enum! {
    pub enum RailState {
        Ok,
        /// It works, and its link or PCIe is slower than its fellows'.
        Degraded,
        /// It was much slower than its fellows, and again when retested.
        Slow,
        Failed,
        Down,
        /// An Ethernet port of it has no IP address, though its fellows have.
        NoAddress,
        /// One end has no port for it.
        Unpaired,
        /// The run ended before it was measured.
        Skipped,
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RailResult {
    /// What the text calls it: mostly the client's port.
    pub name: String,
    /// The client's port and the server's, as `NAME:PORT`.
    pub device: Option<String>,
    pub peer_device: Option<String>,
    pub state: RailState,
    /// What is wrong, in words that follow the rail's name: `is down on node2`.
    pub why: Option<String>,
}

impl RailResult {
    pub fn is_bad(&self) -> bool {
        !matches!(self.state, RailState::Ok | RailState::Skipped)
    }
}
