//! What is wrong with a node now, judged from its history. `top` and `watch` ask after each sample.
//!
//! The latest snapshot gets `doctor`'s rules, so that all three commands agree. The modules here add
//! what only time shows. A rule says what the latest sample holds, and `monitor` holds the finding
//! afterwards. So a summary has no running count: one that changes is announced again.
//!
//! The tests are in `monitor`, since these rules mean something only over a series of samples.

mod counters;
mod links;
mod probes;

use std::time::Duration;

use model::expected_rails::ExpectedRails;
use model::monitor::condition::{Condition, ConditionKind};
use model::monitor::history::NodeHistory;
use model::{Cause, Finding, Role, Severity};

pub use probes::judge_probes;

use crate::doctor::{judge_snapshot, unmet_expectations};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// The causes that, as a warning about a rail, mean that it is down or degraded.
const RAIL_FAULTS: [Cause; 7] = [
    Cause::LINK_DOWN,
    Cause::NO_SUBNET_MANAGER,
    Cause::LINK_DEGRADED,
    Cause::PCIE_DEGRADED,
    Cause::MANAGEMENT_QUEUE_DEAD,
    Cause::ADAPTER_FAILURE,
    Cause::SOFTWARE_MISSING,
];

/// Judges the ports' states, which change only when a new snapshot is taken.
pub fn judge_states(history: &NodeHistory, expected: ExpectedRails) -> Vec<Condition> {
    let mut findings = judge_snapshot(&history.snapshot, Role::Client);
    // The notes list ports, so they would clear and start again whenever one goes down.
    findings.retain(|it| it.severity != Severity::Info);
    let rails = history.ports.values().filter(|it| it.is_rail && !it.is_gone);
    let rails: Vec<_> = rails.map(|it| &it.port).collect();
    findings.extend(unmet_expectations(expected, &rails, &history.snapshot));
    let changes: Vec<Condition> =
        history.ports.values().filter_map(|it| links::change(it, &findings, history)).collect();
    // We saw which port vanished, so doctor's guess at that is left out.
    let is_a_guess = |it: &Finding| {
        it.port.is_none()
            && it.severity != Severity::Error
            && changes.iter().any(|change| change.finding.cause == it.cause)
    };
    findings.retain(|it| !is_a_guess(it));
    findings.into_iter().map(|it| of_state(it, history)).chain(changes).collect()
}

/// Judges what has happened in the latest sample.
pub fn judge_events(history: &NodeHistory) -> Vec<Condition> {
    let mut found = Vec::new();
    for port in history.ports.values() {
        found.extend(links::went_down(port, history.now));
        found.extend(counters::rising(port, history.now));
    }
    found
}

fn of_state(finding: Finding, history: &NodeHistory) -> Condition {
    // `doctor` warns that a port is down only if it takes that port for a rail.
    let is_of_a_rail = finding.cause == Cause::LINK_DOWN
        || finding.port.iter().all(|name| history.ports.get(name).is_some_and(|it| it.is_rail));
    let is_port_fault = RAIL_FAULTS.contains(&finding.cause);
    let is_error = finding.severity == Severity::Error;
    // Queue pair 1 does not recover by itself, so once it works it has been mended.
    let may_return = (is_error || is_port_fault) && finding.cause != Cause::MANAGEMENT_QUEUE_DEAD;
    let kind = if may_return { ConditionKind::State } else { ConditionKind::Lasting };
    Condition { finding, peer: None, unhealthy: is_error || (is_port_fault && is_of_a_rail), kind }
}

fn event(finding: Finding, unhealthy: bool) -> Condition {
    Condition { finding, peer: None, unhealthy, kind: ConditionKind::Event }
}
