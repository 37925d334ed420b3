//! Tests of how long it takes to set up connections.
//!
//! A test has two *rounds*. The first makes a few connections one at a time, to measure their
//! latency. The second makes all of them with many in flight, to measure their rate. In a round,
//! each thread is a [`ConnectWorker`] over a [`ConnectTransport`], and each of its connections has
//! a number called its *slot*.

mod client;
mod round;
mod server;
mod steps;
pub mod transport;
mod worker;

pub use client::{ConnectRun, run_client};
pub use server::run_server;
pub use steps::StepTimings;
pub use transport::{ConnectSetup, ConnectTransport, ConnectionEvent, HandshakeData};
pub use worker::{ConnectWorker, ConnectionStats};
