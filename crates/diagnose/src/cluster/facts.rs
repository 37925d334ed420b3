//! What the coordinator has collected about the nodes.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use model::cluster::{ClusterFault, Follows, NodeState};
use model::machine::Counters;
use model::placement::Placement;
use model::snapshot::Snapshot;
use model::{Cause, Fault, Job, Machine, Observation, Via, hostlist};

/// What is known of a run so far, apart from the pairs' figures.
pub struct ClusterFacts {
    /// What each pair runs.
    pub job: Job,
    /// In the order in which the user listed them, or by rank.
    pub nodes: Vec<NodeFacts>,
    /// The transport that the nodes chose in their first test.
    pub via: Option<Via>,
}

impl ClusterFacts {
    /// For each node, its machine if the node is up.
    pub fn machines(&self) -> Vec<Option<&Machine>> {
        let snapshots = self.nodes.iter().map(|it| it.snapshot.as_ref().filter(|_| it.is_up()));
        snapshots.map(|it| Some(&it?.machine)).collect()
    }

    /// A fault of these nodes, in its form for scripts.
    pub(super) fn fault(
        &self,
        follows: Follows,
        nodes: &[usize],
        rail: Option<String>,
        cause: &Cause,
    ) -> ClusterFault {
        let nodes = nodes.iter().map(|&node| self.nodes[node].name.to_string()).collect();
        ClusterFault { follows, nodes, switches: Vec::new(), rail, cause: cause.clone() }
    }

    /// The names of these nodes as one short list, such as `node[1-3]`.
    pub fn list(&self, nodes: impl IntoIterator<Item = usize>) -> String {
        hostlist::compress(nodes.into_iter().map(|node| &*self.nodes[node].name))
    }
}

/// One node, whether or not it could take part.
#[derive(Default)]
pub struct NodeFacts {
    /// As the user listed it, or as the launcher calls it.
    pub name: Arc<str>,
    /// The name without user, port or rank. It is empty for a rank whose host is not known.
    pub host: String,
    /// The TCP port on which it serves the other nodes.
    pub port: u16,
    /// What it said about its machine when it joined.
    pub snapshot: Option<Snapshot>,
    /// Why it is not up. `None` while it is.
    pub dropout: Option<Dropout>,
    /// How much its counters of errors, loss and congestion have risen during the tests.
    pub counters: Counters,
    /// The CPUs on which its ends of the tests ran.
    pub placement: Placement,
}

impl NodeFacts {
    /// A node of which nothing is known but where to reach it.
    pub fn new(name: &str, host: &str, port: u16) -> Self {
        Self { name: name.into(), host: host.into(), port, ..Self::default() }
    }

    /// Whether it joined and still answers.
    pub fn is_up(&self) -> bool {
        self.dropout.is_none()
    }

    pub(super) fn state(&self) -> NodeState {
        match self.dropout {
            None => NodeState::Up,
            Some(Dropout::Lost(_)) => NodeState::Lost,
            Some(_) => NodeState::Absent,
        }
    }
}

/// Why a node takes no part in the run, or no further part. It is displayed as words that follow
/// the node's name.
#[derive(Debug, Clone, strum::Display)]
pub enum Dropout {
    /// The coordinator tried this host and got this fault, or the node has no RDMA port.
    #[strum(to_string = "could not join at {0}: {1}")]
    NotJoined(String, Fault),
    /// ssh could not start a server with this login (`[USER@]HOST`).
    #[strum(to_string = "got no server from ssh")]
    NotStarted(String, Observation),
    /// It is a rank that never connected to rank 0.
    #[strum(to_string = "did not reach rank 0")]
    RankMissing(MissingRank),
    /// It joined, and then died or hung.
    #[strum(to_string = "was lost: {0}")]
    Lost(Fault),
}

/// What rank 0 saw while it waited for ranks that never came.
#[derive(Debug, Clone)]
pub struct MissingRank {
    /// How long ranks are given to connect.
    pub waited: Duration,
    /// The file that should have told the ranks where rank 0 is, and why it could not be written.
    pub unwritten_file: Option<(PathBuf, String)>,
    /// The addresses from which someone connected with another key.
    pub wrong_keys: BTreeSet<IpAddr>,
}
