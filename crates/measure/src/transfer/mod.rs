//! Latency and bandwidth.
//!
//! Both ends run one [`engine`]. For each direction and thread they hold a channel of one or more
//! lanes, each a queue pair or a socket, and run a loop of [`rally`] or [`stream`] over it.

mod affinity;
mod channel;
mod engine;
mod pace;
mod pattern;
pub mod pingpong;
mod rally;
mod rdma;
mod sockets;
mod stream;
mod tally;
mod timeline;

pub use channel::Setup;
pub use engine::{Run, run};

/// The `ibv_wc_status` of a request that was queued when its queue pair failed.
const FLUSH: u32 = 5;
