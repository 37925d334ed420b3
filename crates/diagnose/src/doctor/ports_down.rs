//! Ports that cannot work, and how much the machine needs each of them.
//!
//! The findings themselves are made in `port_faults`, which all commands share.

use model::machine::Port;
use model::snapshot::{LABEL_ONLY, QUEUE_IN_ERROR, Snapshot, SnapshotPart, port_title};
use model::{Cause, Finding, Machine, Severity};

use super::missing_rails::{rails_for_gpus, resembles_a_rail};
use super::names::subject;
use crate::port_faults::{DownPort, KnownOfPort, PortNeed, dead_management_queue, port_down};

/// Each port that should be up gets a finding of its own. The spare ones share one note.
pub(super) fn inactive_ports(snapshot: &Snapshot) -> Vec<Finding> {
    let machine = &snapshot.machine;
    let (mut findings, mut spare) = (Vec::new(), Vec::new());
    for port in machine.network_ports().filter(|port| !port.is_active()) {
        match need(port, snapshot) {
            PortNeed::Spare => spare.push(port),
            PortNeed::LikelyExpected => findings.push(likely_rail(port, machine)),
            need => findings.push(needed_port(port, need, snapshot)),
        }
    }
    if !spare.is_empty() {
        let summary = format!("{} down, as a spare port may be", subject(&spare, ["is", "are"]));
        let known = KnownOfPort::Reported;
        findings.push(port_down(DownPort { summary, need: PortNeed::Spare, known }));
    }
    findings
}

fn need(port: &Port, snapshot: &Snapshot) -> PortNeed {
    let machine = &snapshot.machine;
    let is_rail = machine.is_rail(&port.name);
    // Without GPUs to go by, a port that is still up may be the one that matters.
    let have_gpus_lost_all_rails =
        machine.rails().iter().all(|rail| rail.adapter.beside_gpu && !rail.is_active());
    // Where nothing is known of the adapter, a management port looks like a rail.
    let is_surely_a_rail =
        is_rail && (port.has_known_adapter() || port.adapter.beside_gpu || port.is_software());
    let is_cabled = !machine.may_be_uncabled(port);
    let has_all_ports = snapshot.has_read(SnapshotPart::OtherPorts);
    if is_every_port_inactive(snapshot) {
        if has_all_ports { PortNeed::Essential } else { PortNeed::LikelyEssential }
    } else if !machine.network_ports().any(Port::is_active) && !port.waits_for_subnet_manager() {
        // The ports whose state is unknown may be the rails.
        PortNeed::Spare
    } else if port.waits_for_subnet_manager() || (is_surely_a_rail && is_cabled) {
        if is_rail && have_gpus_lost_all_rails { PortNeed::Essential } else { PortNeed::Expected }
    } else if has_all_ports
        && is_cabled
        && machine.is_short_of_rails()
        && resembles_a_rail(port, machine)
    {
        PortNeed::LikelyExpected
    } else {
        PortNeed::Spare
    }
}

/// An RDMA port whose state is unknown may be active.
fn is_every_port_inactive(snapshot: &Snapshot) -> bool {
    let may_be_active =
        |it: &Port| it.is_active() || (it.state.is_empty() && it.name.port != LABEL_ONLY);
    !snapshot.machine.network_ports().chain(&snapshot.partly_known_ports).any(may_be_active)
}

fn needed_port(port: &Port, need: PortNeed, snapshot: &Snapshot) -> Finding {
    let physical_state = snapshot.port(&port.name).and_then(|it| it.physical_state.as_deref());
    let known = KnownOfPort::Described { port, physical_state };
    let mut finding =
        port_down(DownPort { summary: format!("{} is down", port_title(&port.name)), need, known });
    // A port that has a link needs a subnet manager. Its cable and the other rails do not matter.
    if finding.cause == Cause::NO_SUBNET_MANAGER {
        return finding;
    }
    let rails = snapshot.machine.rails();
    if rails.len() > 1 && rails.contains(&port) {
        let active = rails.iter().filter(|rail| rail.is_active()).count();
        let place = if port.adapter.beside_gpu { " beside the GPUs" } else { "" };
        let (count, are) = (rails.len(), if active == 1 { "is" } else { "are" });
        let line = format!("it is one of {count} rails{place}, of which {active} {are} active");
        finding.evidence.push(line);
    }
    let is_one_of_all = need == PortNeed::LikelyEssential && snapshot.machine.ports.len() > 1;
    let advice = snapshot.port(&port.name).and_then(|it| it.physical_layer.recommendation.as_ref());
    finding
        .evidence_lines(physical_state.map(|state| format!("its physical state is {state}")))
        .evidence_lines(advice.map(|text| format!("its firmware says: {text}")))
        .evidence_lines(
            is_one_of_all
                .then_some("none of the ports shown is active, so a program finds no RDMA device"),
        )
}

/// The port is not classed as a rail, but it resembles one, and some GPU has none.
fn likely_rail(port: &Port, machine: &Machine) -> Finding {
    let summary = format!("{} is down, and looks like a rail", port.name);
    let mut evidence = vec![rails_for_gpus(machine)];
    let mut known = KnownOfPort::Described { port, physical_state: None };
    if let Some(rail) = machine.rails().first().filter(|rail| rail.kind != port.kind) {
        let [ours, theirs] = [port.kind.title(), rail.kind.title()];
        evidence.push(format!("it is set to {ours}, and the rails to {theirs}"));
        known = KnownOfPort::WrongLinkLayer;
    }
    let finding = port_down(DownPort { summary, need: PortNeed::LikelyExpected, known });
    Finding { evidence, ..finding.about(&port.name) }
}

/// With several active ports it is only a warning, because programs can still use the others.
pub(super) fn dead_management_queues(snapshot: &Snapshot) -> Vec<Finding> {
    let active = || snapshot.active_ports();
    let severity = if active().count() > 1 { Severity::Warning } else { Severity::Error };
    let finding = |(port, _): (&Port, _)| {
        let names = port.is_software().then(|| (&*port.name.device, port.interface_for_shell()));
        dead_management_queue(&port.name.to_string(), names).severity(severity).about(&port.name)
    };
    let dead = active().filter(|(_, it)| it.management_queue.as_deref() == Some(QUEUE_IN_ERROR));
    dead.map(finding).collect()
}
