//! A run between two ends: a client that drives it, and a server that takes part. It is internal to
//! rdmalens, and is built only on Linux.
//!
//! [`run()`] takes a [`model::Job`] and returns its [`model::Report`], and [`client::OverSsh`] does the
//! same after starting the server through [`ssh`]. The other end is a [`serve::Server`]. A run goes
//! through these steps:
//!
//! 1. The client dials the server, both prove the [`key`], and each gets a [`control::ControlLink`].
//! 2. The server describes its machine, and the client chooses the [`path`] for both ends.
//! 3. The client asks for each test. The server checks it against its limits, and both ends run their
//!    side of it in `measure`. Afterwards the server sends a [`protocol::Outcome`] with its faults
//!    and counters, even if the test failed. See `client/measuring.rs` and `serve/connection.rs`.
//! 4. The client has written what both ends saw into a [`model::run_record::RunRecord`]. It gives that
//!    to [`diagnose::report_run`], which makes the findings.
//!
//! The modules form layers. `serve` uses `client`, since a server acts as a client for `--from` and in
//! a cluster. `client` uses `ssh` and `path`. All of them rest on `control` and `key`.

#![warn(missing_docs)]

pub mod client;
pub mod control;
pub mod key;
pub mod path;
mod run;
pub mod serve;
pub mod ssh;
mod test_profile;

pub use run::run;
