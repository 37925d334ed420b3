//! The PCIe links between each adapter and the root.

use model::grouping::group_in_order;
use model::machine::Port;
use model::snapshot::{DeviceSnapshot, PcieLink, Snapshot};
use model::{Cause, Finding, Severity, units};

use super::names::names;
use crate::rails::{Shortfall, shortfall};

/// Of the PCIe links above one port, the one that most needs reporting.
struct SlowLink<'a> {
    port: &'a Port,
    link: &'a PcieLink,
    is_uplink: bool,
    /// The port's own rate, in bits a second.
    rate: u64,
    /// The rate that the other rails get, if it is higher than this one's.
    usual: Option<u64>,
    severity: Severity,
}

pub(super) fn slow_links(snapshot: &Snapshot) -> Vec<Finding> {
    let found: Vec<_> = snapshot.devices.iter().filter_map(|it| slow_link(it, snapshot)).collect();
    // Each fault gets a finding of its own. Links that are slow by design share one note.
    let alike = group_in_order(found.iter().map(|it| {
        let own = (it.severity != Severity::Info).then_some(&it.link.address);
        ((own, it.link.current, it.link.possible(), it.is_uplink, it.rate), it)
    }));
    alike.into_iter().map(|(_, group)| finding(&group)).collect()
}

/// Prefers a link that limits the port. Failing that, it takes one that is slower than it could be.
fn slow_link<'a>(device: &'a DeviceSnapshot, snapshot: &'a Snapshot) -> Option<SlowLink<'a>> {
    let machine = &snapshot.machine;
    let ports =
        machine.network_ports().filter(|it| it.name.device == device.name && it.is_active());
    let port = ports.max_by_key(|port| port.bits_per_second)?;
    let rate = port.bits_per_second?;
    let ceiling = device.slowest_link().filter(|link| link.current.bits_per_second() < rate);
    let link = ceiling
        .or(device.pcie.as_ref().filter(|link| link.current != link.most))
        .or(device.uplinks.iter().find(|link| link.is_degraded()))?;
    let is_uplink = device.pcie.as_ref() != Some(link);
    let usual = match shortfall(machine, port) {
        Some(Shortfall::Pcie { usual, .. }) => Some(usual),
        _ => None,
    };
    // GPU servers may have links that are slower than the rails by design, because the traffic
    // between the adapter and its GPU does not cross them.
    let is_bypassed = port.adapter.data_direct || (port.adapter.beside_gpu && is_uplink);
    let is_in_wrong_slot = link.current != link.most && machine.is_rail(&port.name) && !is_bypassed;
    let is_fault = ceiling.is_some() && (link.is_degraded() || usual.is_some() || is_in_wrong_slot);
    let severity = if is_fault { Severity::Warning } else { Severity::Info };
    Some(SlowLink { port, link, is_uplink, rate, usual, severity })
}

fn finding(group: &[&SlowLink<'_>]) -> Finding {
    let &SlowLink { link, is_uplink, rate, usual, severity, .. } = group[0];
    let ports: Vec<&Port> = group.iter().map(|it| it.port).collect();
    let carries = link.current.bits_per_second();
    let which = if is_uplink { "uplink of the PCIe switch above" } else { "PCIe link of" };
    let whose = match ports[..] {
        [only] => only.name.device.clone(),
        _ => format!("each of {}", names(&ports)),
    };
    let compared = if carries < rate { "less than" } else { "still enough for" };
    let (most, rate) = (units::bit_rate(carries as f64), units::link_rate(rate));
    let summary =
        format!("The {which} {whose} carries at most {most}, {compared} the port's {rate}");
    let slot = Some(link.possible()).filter(|it| *it != link.most);
    let finding = Finding::new("pcie.slow-link", Cause::PCIE_DEGRADED, summary)
        .severity(severity)
        .evidence(format!("{} runs at {}, and can do {}", link.address, link.current, link.most))
        .evidence_lines(slot.map(|it| format!("its slot allows only {it}")))
        .evidence_lines(usual.map(|it| format!("other rails get {}", units::bit_rate(it as f64))));
    finding.next(match (link.is_degraded(), is_uplink) {
        (true, true) => "Reseat the riser or cable of that switch, and check the BIOS's PCIe settings".into(),
        (true, false) => "Reseat the adapter, and check the BIOS's PCIe settings".into(),
        (false, true) => "That is all the link can do. It limits traffic to host memory, and not to a GPU on that switch".into(),
        _ if link.current != link.most => format!("If its rate matters, move it to a slot that can do {}", link.most),
        _ => "That is all this adapter can do, unless it has a second PCIe link".to_owned(),
    })
}
