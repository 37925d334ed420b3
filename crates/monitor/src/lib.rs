//! Follows one node's RDMA over time, for `top` and `watch`. It is internal to rdmalens, and is
//! built only on Linux.
//!
//! - A [`Monitor`] takes a sample of the live machine whenever it is asked, and a new snapshot when
//!   something has changed. A [`Schedule`] says when the next sample is due.
//! - It gives both to a [`Tracker`], which does no I/O and takes the time as an argument. That keeps
//!   the history, has `diagnose` judge it, and holds the findings from when they start until they
//!   clear.
//! - [`ProcessLister`] and [`Prober`] do what may be slow, each in a thread of its own, so that the
//!   sampling never waits. So does the server in [`http`].
//! - [`top_result`] and [`watch_status`] give what the two commands show.

#![warn(missing_docs)]

mod history;
mod hold;
pub mod http;
mod live;
mod prober;
mod processes;
mod schedule;
#[cfg(test)]
mod tests;
mod tracker;
mod traffic;
mod views;

pub use live::Monitor;
pub use prober::Prober;
pub use processes::ProcessLister;
pub use schedule::Schedule;
pub use tracker::{MonitorOptions, Tracker};
pub use views::{top_result, watch_status};
