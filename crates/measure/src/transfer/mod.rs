//! Latency and bandwidth tests.
//!
//! Both ends call [`run`]. Each end has one thread for each direction and each of the plan's
//! threads. Each thread has a *transport* with one or more *lanes*, and a lane is a queue pair or a
//! socket. The thread runs one loop for each *pass*: a warm-up or a timed run at one message size.
//! The end that posts the operations is the *initiator*.

mod affinity;
mod bandwidth;
mod engine;
mod latency;
mod loop_control;
mod pattern;
pub mod pingpong;
mod rdma;
mod sockets;
mod stats;
#[cfg(test)]
mod tests;
mod timeline;
mod transport;

pub use engine::{TransferRun, run};
pub use transport::TransferSetup;
