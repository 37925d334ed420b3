//! A test between two nodes, and the way to ask for another.

use model::Cause;
use model::cluster::{PairFailure, Reading};

/// The client and then the server, each as an index into the list of nodes.
pub type NodePair = [usize; 2];

/// What one pair measured, either in the pattern or in a retest.
#[derive(Debug, Clone)]
pub struct PairTest {
    /// The two nodes.
    pub pair: NodePair,
    /// Tests with the same number ran at the same time.
    pub round: u32,
    /// The figures, or why there are none.
    pub reading: Reading,
}

impl PairTest {
    pub(super) fn failure(&self) -> Option<&PairFailure> {
        self.reading.failure.as_deref()
    }
}

/// Whether a bad link could make a test or a node fail with this cause.
pub(super) fn may_be_of_link(cause: &Cause) -> bool {
    [
        Cause::PEER_UNREACHABLE,
        Cause::PEER_LOST,
        Cause::PROTOCOL_ERROR,
        Cause::PACKET_LOSS,
        Cause::TRAFFIC_STALLED,
    ]
    .contains(cause)
}

/// Runs retests on one rail. The coordinator implements it, and the unit tests simulate it.
pub trait PairRunner {
    /// Runs these pairs at the same time, while no other pair runs.
    ///
    /// Returns one reading for each pair, in the same order. A pair that fails, or that loses a
    /// node, has a reading with a failure. Returns `None` once the user has interrupted the run.
    fn run(&mut self, pairs: &[NodePair]) -> Option<Vec<Reading>>;

    /// Whether the user has interrupted the run.
    fn is_interrupted(&self) -> bool;

    /// Whether the node still answers and has a working port on this rail. A node can be lost
    /// during any call of [`run`](Self::run), and it never comes back.
    fn is_up(&self, node: usize) -> bool;

    /// Whether the two nodes are on one machine. Their traffic then crosses no wire, so their
    /// figures cannot be compared with those of other pairs.
    fn is_one_machine(&self, pair: NodePair) -> bool;

    /// Whether [`is_up`](Self::is_up) holds for both nodes.
    fn are_up(&self, pair: NodePair) -> bool {
        pair.iter().all(|&node| self.is_up(node))
    }
}
