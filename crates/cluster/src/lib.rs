//! Measures many nodes pair by pair, for `rdmalens cluster`.
//!
//! Every node runs a server. One process, the *coordinator*, holds a control connection to each
//! and tells them which other nodes to test. The test traffic goes directly from node to node.
//!
//! - [`run`] is the coordinator. It takes a [`ClusterPlan`], which says what each pair runs, and
//!   whose [`Schedule`] says which pairs run in each round.
//! - [`NodeSource`] says where the servers come from: they are already running, ssh starts them, or
//!   they are the ranks of a [`LaunchedJob`]. Every rank but the first calls [`serve_as_rank`].
//!
//! This crate only collects. [`diagnose::cluster`] decides what to retest and makes every finding.

#![warn(missing_docs)]

mod coordinator;
mod hosts;
mod join;
mod leaf_rounds;
mod plan;
mod pool;
mod progress;
mod rail_runner;
mod rails;
mod ranks;
mod rendezvous;
mod schedule;
mod typical;

use model::{Interrupt, Report, Role};
pub use plan::{ClusterPlan, Repeat};
pub use ranks::{RankEnd, WaitingRanks, serve_as_rank};
pub use rendezvous::LaunchedJob;
pub use schedule::Schedule;
use session::ssh::Ssh;

/// Where the nodes' servers come from.
pub enum NodeSource {
    /// `rdmalens serve` is already running on each of these hosts.
    Running(Vec<String>),
    /// ssh starts a server on each of these hosts, for this run only.
    OverSsh(Vec<String>, Ssh),
    /// The nodes are the ranks of this job, and this process is rank 0.
    Ranks(LaunchedJob),
}

/// Measures the cluster and returns the report. A run that fails returns a report too.
/// Release the [`WaitingRanks`] once the report is delivered.
///
/// `show_progress` is called with a line for the user from time to time.
pub fn run(
    plan: &ClusterPlan,
    source: &NodeSource,
    interrupt: &Interrupt,
    show_progress: &dyn Fn(&str),
) -> (Report, WaitingRanks) {
    let (started, job, logins) = (Some(model::report::now()), &plan.job, hosts::Logins::default());
    let coordinate = |nodes| coordinator::run(plan, nodes, interrupt, show_progress);
    let joiner = || session::key::load().map(|key| join::Joiner { job, key, interrupt });
    let without_ranks = |nodes| (coordinate(nodes).0, WaitingRanks::default());
    let ran = match source {
        NodeSource::Running(hosts) => {
            joiner().map(|it| without_ranks(hosts::join_running(hosts, &it)))
        }
        NodeSource::OverSsh(hosts, ssh) => {
            Ok(without_ranks(logins.start(ssh, hosts, job, interrupt)))
        }
        NodeSource::Ranks(launch) => {
            joiner().and_then(|it| ranks::serve_as_rank_zero(launch, &it, coordinate))
        }
    };
    let failed = |fault| Report {
        findings: vec![diagnose::explain_fault(Role::Client, fault)],
        ..Report::default()
    };
    let (report, ranks) = ran.unwrap_or_else(|fault| (failed(fault), WaitingRanks::default()));
    (Report { started, ..report }, ranks)
}
