//! Which node or pair of a cluster is at fault.

mod attachment;
mod inquiry;
mod limits;
mod norms;
mod setup;
mod sharing;
#[cfg(test)]
mod tests;
mod trial;
mod words;

pub use attachment::{OffRail, doubtful_rail, off_rail, passed_over, slower_links};
pub use inquiry::{Inquiry, Verdict, inquire};
pub use limits::unknown_round_trips;
use model::cluster::Reading;
pub use setup::{Setups, health};
pub use words::{Cast, absent, no_pair_works};

/// Two nodes, by their places in the list: the client, then the server.
pub type Ends = [usize; 2];

/// One pair of the pattern.
#[derive(Debug, Clone)]
pub struct Swept {
    pub ends: Ends,
    pub round: u32,
    pub reading: Reading,
}

/// What a rail's pairs are held to.
#[derive(Debug, Clone, Default)]
pub struct Expected {
    /// With where the figure is from.
    pub bits_per_second: Option<(f64, String)>,
    /// Whether the user asked for that rate. A limit on the round trip is always the user's.
    pub is_rate_given: bool,
    pub round_trip_ns: Option<u64>,
    /// Sockets and software devices, whose figures move with the CPUs' load.
    pub is_software: bool,
    /// The pattern's pairs shared nodes, so they say nothing of a pair alone.
    pub is_loaded: bool,
}

/// The cluster, for retests.
pub trait Bench {
    /// Runs these pairs at once, and nothing else. `None` once the run has been interrupted.
    fn run(&mut self, pairs: &[Ends]) -> Option<Vec<Reading>>;
    /// Whether it can take part, on this rail.
    fn is_up(&self, node: usize) -> bool;
    /// Such a pair crosses no wire, and is no measure of those that do.
    fn is_one_machine(&self, ends: Ends) -> bool;
}
