//! Nodes that srun or mpirun has started. Each rank runs a server on a free port and connects to
//! rank 0, which is both a node and the coordinator.

mod other_ranks;
mod rank_zero;
mod server;

pub use other_ranks::serve_as_rank;
pub(crate) use rank_zero::serve_as_rank_zero;

/// The ranks get this many timeouts to find each other, because those of a large job start many
/// seconds apart.
const TIMEOUTS_TO_MEET: u32 = 6;
