//! Chooses the ports of a run, and with them the addresses, GIDs, MTU and transport. It does no I/O.
//!
//! A path runs over a rail unless the user names a port. [`choose`] gives one path, and `plan` gives
//! one for each rail. Both go through the same steps:
//!
//! 1. [`matching`] finds which port of one machine is on the same rail as which port of the other.
//! 2. `partners` lists the pairs of ports that the request allows.
//! 3. `candidates` lists the addresses, GIDs and partitions that each of those ports could use.
//! 4. `pairs` keeps the candidates that can talk to each other, and takes the best two.

mod candidates;
mod machine_pair;
pub mod matching;
mod one;
mod pairs;
mod partners;
mod plan;
mod reason;

pub use candidates::describe_gids;
pub use machine_pair::MachinePair;
pub use one::choose;
pub use partners::unnamed_ports;
pub(crate) use plan::{NoRailPath, PlannedRail, plan};

#[cfg(test)]
mod tests;
