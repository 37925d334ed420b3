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
use model::machine::Port;
use model::monitor::condition::{Condition, ConditionKind};
use model::monitor::history::{NodeHistory, PortHistory};
use model::path::DeviceRequest;
use model::snapshot::Snapshot;
use model::{Cause, Confidence, Finding, Role, Severity};

pub use probes::judge_probes;

use crate::doctor::{VANISHED_ADAPTER, judge_snapshot, unmet_expectations};
use crate::rails::shortfall;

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

/// Judges the ports' states, which change only when a new snapshot is taken. `named` are the ports
/// that `--device` asks for.
pub fn judge_states(
    history: &NodeHistory,
    expected: ExpectedRails,
    named: &[DeviceRequest],
) -> Vec<Condition> {
    let mut findings = judge_snapshot(&history.snapshot, Role::Client);
    // The notes list ports, so they would clear and start again whenever one goes down.
    findings.retain(|it| it.severity != Severity::Info);
    let rails = history.ports.values().filter(|it| it.is_rail && !it.is_gone);
    let rails: Vec<_> = rails.map(|it| &it.port).collect();
    findings.extend(unmet_expectations(expected, &rails, &history.snapshot));
    findings.extend(links::never_seen(named, history));
    let changes: Vec<Condition> =
        history.ports.values().filter_map(|it| links::change(it, &findings, history)).collect();
    // We need not guess at a missing rail from the GPUs if we saw it go, or were told the number.
    let knows_better =
        expected.count.is_some() || history.ports.values().any(|it| it.is_gone && it.is_rail);
    findings.retain(|it| !(knows_better && it.rule == VANISHED_ADAPTER));
    findings.into_iter().map(|it| of_state(it, history)).chain(changes).collect()
}

/// Judges what has happened in the latest sample.
pub fn judge_events(history: &NodeHistory) -> Vec<Condition> {
    let mut found = Vec::new();
    for port in history.ports.values() {
        found.extend(links::went_down(port, history.now));
        found.extend(counters::rising(port, history.now));
        found.extend(counters::stuck(port));
    }
    found
}

fn of_state(finding: Finding, history: &NodeHistory) -> Condition {
    let is_named =
        |it: &&PortHistory| finding.port.as_ref().is_none_or(|name| *name == it.port.name);
    let mut rails = history.ports.values().filter(|it| it.is_rail).filter(is_named);
    let is_of_a_rail = if finding.cause == Cause::PCIE_DEGRADED {
        rails.any(|it| has_lost_pcie_speed(&it.port, &history.snapshot))
    } else {
        // `doctor` warns that a port is down only if it takes that port for a rail.
        finding.cause == Cause::LINK_DOWN || rails.next().is_some()
    };
    // A guess must not drain a node.
    let is_port_fault =
        RAIL_FAULTS.contains(&finding.cause) && finding.confidence != Confidence::Possible;
    let is_error = finding.severity == Severity::Error;
    // Queue pair 1 does not recover by itself, so once it works it has been mended.
    let may_return = (is_error || is_port_fault) && finding.cause != Cause::MANAGEMENT_QUEUE_DEAD;
    let kind = if may_return { ConditionKind::State } else { ConditionKind::Lasting };
    Condition { finding, peer: None, unhealthy: is_error || (is_port_fault && is_of_a_rail), kind }
}

/// A slot that is slow for every rail was built so, and draining the node would not change it.
fn has_lost_pcie_speed(port: &Port, snapshot: &Snapshot) -> bool {
    let link = snapshot.device(&port.name.device).and_then(|it| it.slowest_link());
    link.is_some_and(|it| it.is_degraded()) || shortfall(&snapshot.machine, port).is_some()
}

fn event(finding: Finding, unhealthy: bool) -> Condition {
    Condition { finding, peer: None, unhealthy, kind: ConditionKind::Event }
}
