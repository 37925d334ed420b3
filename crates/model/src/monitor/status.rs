//! What `watch` knows at one moment, for `/metrics` and `/healthz`.

use std::time::SystemTime;

use super::condition::HeldCondition;
use super::probe::ProbeCounts;
use crate::machine::{Port, PortName};

/// The node after one sample.
#[derive(Debug, Clone, PartialEq)]
pub struct WatchStatus {
    /// When the sample was taken.
    pub sampled: SystemTime,
    /// Every port that is watched.
    pub ports: Vec<PortStatus>,
    /// The findings that stand, the most important first.
    pub conditions: Vec<HeldCondition>,
    /// Every peer that has had a round of probes.
    pub peers: Vec<PeerStatus>,
}

impl WatchStatus {
    /// The findings that should keep jobs off the node.
    pub fn reasons(&self) -> impl Iterator<Item = &HeldCondition> {
        self.conditions.iter().filter(|it| it.condition.unhealthy)
    }
}

/// One port. A figure that is not known for sure is absent.
#[derive(Debug, Clone, PartialEq)]
pub struct PortStatus {
    /// The port as it was last seen.
    pub port: Port,
    /// Whether it is a rail.
    pub is_rail: bool,
    /// Whether it is there, and active.
    pub is_up: bool,
    /// The bytes that it has sent, and those that it has received.
    pub bytes: [Option<u64>; 2],
    /// The same for packets.
    pub packets: [Option<u64>; 2],
    /// How often its link has gone down while it was watched.
    pub link_downs: u64,
    /// Its other counters.
    pub counters: Vec<CounterStatus>,
}

/// One counter of a port.
#[derive(Debug, Clone, PartialEq)]
pub struct CounterStatus {
    /// The kernel's name for it.
    pub name: String,
    /// The trouble that it shows, such as `loss`. It is empty if it shows none.
    pub class: &'static str,
    /// It is `None` if the counter is stuck at its top.
    pub value: Option<u64>,
}

/// The probes of one peer.
#[derive(Debug, Clone, PartialEq)]
pub struct PeerStatus {
    /// Its name, as the user gave it.
    pub name: String,
    /// Whether the latest round reached its server, and finished.
    pub is_up: bool,
    /// By our port of each rail.
    pub rails: Vec<(PortName, ProbeCounts)>,
}
