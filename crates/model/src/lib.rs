//! Plans, results and their JSON. No I/O.
//!
//! Internal to rdmalens: the public surface is the command line and the JSON, not this crate.

#[macro_use]
mod names;

pub mod adapter;
mod cause;
pub mod ceiling;
pub mod check;
pub mod cluster;
pub mod codes;
pub mod compare;
pub mod connect;
pub mod distribution;
pub mod explain;
pub mod fault;
pub mod finding;
pub mod gate;
pub mod grouping;
pub mod histogram;
pub mod hostlist;
pub mod job;
pub mod limits;
pub mod machine;
pub mod path;
pub mod placement;
pub mod port_list;
pub mod profile;
pub mod rail_result;
pub mod rails;
pub mod readiness;
pub mod recording;
pub mod report;
#[cfg(test)]
mod schema;
pub mod serve_flags;
mod setup;
pub mod shell;
pub mod snapshot;
pub mod symptom;
pub mod text;
pub mod transfer;
pub mod units;

pub use cause::Cause;
pub use distribution::Distribution;
pub use fault::{Fault, Observation};
pub use finding::{Confidence, Finding, NextStep, Rule, Severity};
pub use job::{Job, Test};
pub use machine::Machine;
pub use path::{Path, PathRequest, QpType, Role, Via};
pub use report::{Host, Report};

/// A flag that ends a run early. It is set from outside the run, usually by a signal handler.
pub type Interrupt = std::sync::Arc<std::sync::atomic::AtomicBool>;

/// The release of rdmalens.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
