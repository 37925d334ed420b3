//! What a cluster's coordinator asks of a node, and what the node answers.

use model::Via;
use model::cluster::Reading;
use model::job::Listening;
use model::machine::Counters;
use model::path::DeviceRequest;
use model::placement::Placement;
use serde::{Deserialize, Serialize};

/// The most pairs that one node runs at once. Each of them takes a few threads on that node.
pub const MAX_TASKS_AT_ONCE: usize = 256;

/// Asks a node to run the cluster's job against several other nodes at the same time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskBatch {
    /// One for each server. The answer has an outcome for each, in the same order.
    pub tasks: Vec<PairTask>,
    /// If set, the node runs only the job's test with this index. It first connects to the servers,
    /// answers `Prepared`, and waits for `Go`.
    #[serde(rename = "cued_test", skip_serializing_if = "Option::is_none")]
    pub synchronized_test: Option<usize>,
}

/// One server that a node is to test, as the client.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PairTask {
    /// The server's name. It is tried if `at` has no address, or if that address does not answer.
    pub host: String,
    /// Where the coordinator expects the server to listen.
    pub at: Listening,
    /// The name that the server's machine must give, which shows that the right one was reached.
    pub machine: String,
    /// The client's RDMA port and the server's. It is absent for sockets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rail: Option<[DeviceRequest; 2]>,
}

/// A node's answer to one [`PairTask`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskOutcome {
    /// The figures, or why there are none.
    pub reading: Reading,
    /// The transport that was used, if one was chosen.
    pub via: Option<Via>,
    /// How much the counters of errors, loss and congestion rose, on the client and on the server.
    #[serde(default, skip_serializing_if = "are_empty")]
    pub counters: [Counters; 2],
    /// The CPUs on which the client's end ran, and those of the server's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placements: Option<[Placement; 2]>,
    /// The time from `Go` until the connections were up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connected_ns: Option<u64>,
}

fn are_empty(counters: &[Counters; 2]) -> bool {
    counters.iter().all(Counters::is_empty)
}
