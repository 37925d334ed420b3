//! Many nodes. Each is a server; a coordinator has them measure each other, and finds the fault.

mod casebook;
mod coordinator;
mod fleet;
mod hosts;
mod member;
mod plan;
mod port_findings;
mod rails;
mod ranks;
mod rendezvous;
mod schedule;
mod sweep;
mod typical;

use model::{Interrupt, Report, Role};
pub use plan::Plan;
pub use ranks::be_node;
pub use rendezvous::Launch;
pub use schedule::Layout;

use session::ssh::Ssh;

use protocol::cluster::MAX_TASKS_AT_ONCE;

pub enum Nodes<'a> {
    /// `rdmalens serve` runs on each.
    Running(&'a [String]),
    OverSsh(&'a [String], &'a Ssh),
    /// We are rank 0.
    Ranks(&'a Launch),
}

/// A failure is a report too. `say` takes a line of progress.
pub fn run(plan: &Plan, nodes: Nodes<'_>, interrupt: &Interrupt, say: &dyn Fn(&str)) -> Report {
    let (started, job, logins) = (Some(model::report::now()), &plan.job, hosts::Logins::default());
    let coordinate =
        |members| coordinator::run(plan, fleet::open_local_nodes(members, job), interrupt, say);
    let report = match nodes {
        Nodes::Running(hosts) => hosts::running(hosts, job, interrupt).map(coordinate),
        Nodes::OverSsh(hosts, ssh) => Ok(coordinate(logins.start(ssh, hosts, job, interrupt))),
        Nodes::Ranks(launch) => ranks::serving(|server, key| {
            ranks::gather(launch, server, key, job, interrupt).map(coordinate)
        }),
    };
    let failed = |fault| Report {
        findings: vec![diagnose::explain_fault(Role::Client, fault)],
        ..Report::default()
    };
    Report { started, ..report.unwrap_or_else(failed) }
}
