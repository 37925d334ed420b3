//! A rail that cannot be measured, because a port is not ready or one machine has no port for it.

use itertools::Itertools;
use model::machine::Port;
use model::path::DeviceRequest;
use model::rail_result::RailState;
use model::readiness::Unready;
use model::{Cause, Finding, Machine};

use crate::port_faults::{DownPort, KnownOfPort, PortNeed, port_down};

/// The client's machine and the server's, each with its port of one rail if it has one.
type MachinePorts<'a> = [(&'a Machine, Option<&'a Port>); 2];

/// Explains a rail that was not measured. Returns its state, the reason in words that follow its
/// name, and the finding.
///
/// Returns `None` for a port that is probably spare at both ends, such as the second port of a card.
/// `to_leave_out` are the ports that `--device` must exclude for the run to pass.
pub fn unmeasured(
    ends: MachinePorts<'_>,
    to_leave_out: &[DeviceRequest],
) -> Option<(RailState, String, Finding)> {
    let present = || ends.iter().filter_map(|&(machine, port)| Some((machine, port?)));
    let why_unready = |(machine, port): &(&Machine, &Port)| {
        present().filter_map(|(_, partner)| machine.unready(port, Some(partner))).next()
    };
    let reasons = present().filter_map(|end| why_unready(&end));
    let Some(reason) = reasons.min_by_key(|it| *it != Unready::Down) else {
        return unpaired(ends);
    };
    let mut unready: Vec<_> = present().filter(|end| why_unready(end) == Some(reason)).collect();
    unready.dedup_by(|a, b| a.0.name == b.0.name && a.1 == b.1);
    let is_ready_elsewhere = present().any(|end| why_unready(&end).is_none());
    let serves_a_gpu = unready.iter().any(|(machine, port)| machine.serves_a_gpu(port));
    let may_be_spare = unready.iter().all(|(machine, port)| machine.may_be_uncabled(port))
        || (reason == Unready::NoAddress && !serves_a_gpu);
    let need = match (may_be_spare, is_ready_elsewhere) {
        (true, false) => return None,
        (false, _) if is_ready_elsewhere || serves_a_gpu => PortNeed::Essential,
        _ => PortNeed::Expected,
    };
    let hosts: Vec<&str> = unready.iter().map(|(machine, _)| &*machine.name).collect();
    let state = if reason == Unready::Down { RailState::Down } else { RailState::NoAddress };
    let why = format!("{} on {}", reason.in_words(), hosts.join(" and "));
    let finding = unready_port(reason, format!("The port {why}, so it was not measured"), need)
        .next(super::how_to_leave_out(to_leave_out));
    let evidence =
        present().map(|(machine, port)| format!("{}: {port}", machine.name)).dedup().collect();
    Some((state, why, Finding { evidence, ..finding }))
}

/// The finding for a rail's port that cannot carry traffic. `summary` says which port, and where.
pub(crate) fn unready_port(reason: Unready, summary: String, need: PortNeed) -> Finding {
    match reason {
        Unready::Down => port_down(DownPort { summary, need, known: KnownOfPort::OnRail }),
        Unready::NoAddress => Finding::new("rail.no-address", Cause::GID_UNUSABLE, summary)
            .severity(need.severity())
            .next_command("Give its net device an address. To see its name, there", "rdma link"),
    }
}

fn unpaired(ends: MachinePorts<'_>) -> Option<(RailState, String, Finding)> {
    let (lacking, _) = ends.into_iter().find(|(_, port)| port.is_none())?;
    let why = format!("has no partner on {}", lacking.name);
    let summary = format!("The port {why}, so it was not measured");
    let finding = Finding::new("rail.unpaired", Cause::NO_RDMA_PATH, summary);
    let finding = super::fewer::compare_machines(finding, ends.map(|(machine, _)| machine));
    Some((RailState::Unpaired, why, finding))
}
