//! Nodes that a launcher has started. Each rank runs a server on a free port and connects to
//! rank 0, which is both a node and the coordinator.

mod other_ranks;
mod rank_zero;
mod server;
mod verdict;

pub use other_ranks::{RankEnd, serve_as_rank};
pub(crate) use rank_zero::serve_as_rank_zero;
pub use verdict::WaitingRanks;
