//! What a cluster's coordinator asks of a node, and what the node answers.

use model::Via;
use model::cluster::Reading;
use model::job::Listening;
use model::machine::Counters;
use model::path::DeviceRequest;
use model::placement::Placement;
use serde::{Deserialize, Serialize};

/// The most pairs that one node runs at once. Each takes a few threads there.
pub const MAX_TASKS_AT_ONCE: usize = 256;

/// Run the enlisted job against each of these nodes, all at once.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskBatch {
    pub tasks: Vec<PairTask>,
    /// Run only this one of the job's tests: meet the other nodes, say `Prepared`, and wait for `Go`.
    #[serde(rename = "cued_test", skip_serializing_if = "Option::is_none")]
    pub synchronized_test: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PairTask {
    /// Tried if `at` has no address, or none that answers.
    pub host: String,
    pub at: Listening,
    /// What the machine there must call itself.
    pub machine: String,
    /// This node's port and the other's, where they have several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rail: Option<[DeviceRequest; 2]>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskOutcome {
    pub reading: Reading,
    pub via: Option<Via>,
    /// This node's counters of trouble that rose, and the other's.
    #[serde(default, skip_serializing_if = "are_empty")]
    pub counters: [Counters; 2],
    /// Where this node's end ran, and the other's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placements: Option<[Placement; 2]>,
    /// From `Go` until the connections were up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connected_ns: Option<u64>,
}

fn are_empty(counters: &[Counters; 2]) -> bool {
    counters.iter().all(Counters::is_empty)
}
