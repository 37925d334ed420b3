//! Each active port's queue pair 1, addresses, routes and flow control.

use model::machine::{LinkKind, Port};
use model::shell;
use model::snapshot::{FlowControl, PortSnapshot, Snapshot};
use model::{Cause, Confidence, Finding, Machine, Severity};

use super::names::{grouped, names, subject};
use crate::port_faults::dead_management_queue;

/// `is_unexplained`: nothing has been said yet of why there may be no ports.
pub(super) fn findings(snapshot: &Snapshot, is_unexplained: bool) -> Vec<Finding> {
    let machine = &snapshot.machine;
    if machine.ports.is_empty() {
        let finding = Finding::new("TODO", Cause::NO_RDMA_DEVICE, "There is no RDMA device")
            .evidence(machine.no_rdma_because().unwrap_or_default())
            .next("If an adapter is fitted, see what its driver says: lspci -k; dmesg")
            .next("To try RDMA on plain Ethernet, as root: rdma link add rxe0 type rxe netdev INTERFACE");
        return is_unexplained.then_some(finding).into_iter().collect();
    }
    if machine.network_ports().next().is_none() {
        let finding =
            Finding::new("TODO", Cause::NO_RDMA_DEVICE, "No RDMA port leads out of this machine")
                .evidence("its only ports lead to its own NVSwitches")
                .next("If an adapter is fitted, see what its driver says: lspci -k; dmesg");
        return vec![finding];
    }
    let active: Vec<&Port> = machine.network_ports().filter(|port| port.is_active()).collect();
    let severity = if active.len() > 1 { Severity::Warning } else { Severity::Error };
    let (mut findings, mut flow_faults) = (Vec::new(), Vec::new());
    for &port in &active {
        let Some(health) = snapshot.port(&port.name) else { continue };
        findings.extend(management_queue(port, health).map(|finding| finding.severity(severity)));
        findings.extend(routes(port, health, snapshot));
        let settings = health.flow_control.as_ref();
        flow_faults.extend(settings.and_then(|it| Some((flow_fault(it)?, (port, it)))));
    }
    let gaps = active.iter().filter_map(|&port| Some((address_gap(port, machine)?, port)));
    findings.extend(
        grouped(gaps)
            .iter()
            .map(|((gap, severity), ports)| addresses(*gap, ports).severity(*severity)),
    );
    let flow_faults = grouped(flow_faults.into_iter());
    findings.extend(flow_faults.iter().map(|(fault, ports)| flow_control(*fault, ports)));
    findings.extend(uneven_mtus(machine));
    findings
}

fn management_queue(port: &Port, health: &PortSnapshot) -> Option<Finding> {
    health.management_queue.as_deref().filter(|state| *state == "ERR")?;
    let soft_roce = port.is_software();
    let names = soft_roce.then(|| (&*port.name.device, port.interface_for_shell()));
    Some(dead_management_queue(&port.name.to_string(), names))
}

#[derive(Clone, Copy, PartialEq)]
enum AddressGap {
    NoIpoib,
    NoRoutableGid,
    OnlyRoceV1,
}

fn address_gap(port: &Port, machine: &Machine) -> Option<(AddressGap, Severity)> {
    let has_address = port.has_routable_address();
    match port.kind {
        _ if !port.supports_connections() => None,
        LinkKind::InfiniBand => (!has_address).then_some((AddressGap::NoIpoib, Severity::Info)),
        _ if !has_address => {
            // A spare port, or a bond's standby, has none. A GPU's rail should be like the others.
            let addressed = || machine.active_ports().filter(|it| it.has_routable_address());
            let is_odd =
                port.adapter.beside_gpu && addressed().any(|it| it.class() == port.class());
            let is_fault = machine.is_rail(&port.name) && (is_odd || addressed().next().is_none());
            Some((
                AddressGap::NoRoutableGid,
                if is_fault { Severity::Warning } else { Severity::Info },
            ))
        }
        LinkKind::Roce if port.gids.iter().all(|gid| gid.roce_version != Some(2)) => {
            Some((AddressGap::OnlyRoceV1, Severity::Info))
        }
        _ => None,
    }
}

fn addresses(gap: AddressGap, ports: &[&Port]) -> Finding {
    let (what, step) = match gap {
        AddressGap::NoIpoib => (
            "no IPoIB address, which rdma_cm needs",
            "If you use rdma_cm, as NFS and NVMe do: modprobe ib_ipoib; ip address add ADDRESS/PREFIX dev ib0".to_owned(),
        ),
        AddressGap::NoRoutableGid => (
            "no GID with a routable IP address",
            format!(
                "Give the interface one, in this network namespace: ip address add ADDRESS/PREFIX dev {}",
                ports[0].interface_for_shell()
            ),
        ),
        AddressGap::OnlyRoceV1 => (
            "only RoCE v1 GIDs, which no router passes",
            "Keep both ends on one Ethernet segment, and on v1".to_owned(),
        ),
    };
    let summary = format!("{} {what}", subject(ports, ["has", "have"]));
    let mut finding = Finding::new("TODO", Cause::GID_UNUSABLE, summary).next(step);
    if let [only] = ports {
        finding.evidence.extend(only.gids.iter().take(4).map(ToString::to_string));
    }
    finding
}

fn routes(port: &Port, health: &PortSnapshot, snapshot: &Snapshot) -> Vec<Finding> {
    let warning = |summary| {
        Finding::new("TODO", Cause::WRONG_ROUTE, summary)
            .severity(Severity::Warning)
            .confidence(Confidence::Likely)
    };
    let mut findings = Vec::new();
    for detour in &health.detours {
        let (ip, through) = (detour.address, &detour.through);
        findings.push(
            warning(format!("IP packets from {ip} on {} to its own subnet leave through {through}",
                port.name
            ))
            .severity(Severity::Info)
            .evidence("rdma_cm then picks that interface too, unless the program binds to a source address")
                .next(format!("Give each port a subnet of its own, or a routing table: ip rule add from {ip} table N")),
        );
    }
    let routable = |port: &Port| {
        port.addresses.iter().find(|it| it.ip.is_ipv4() && !it.is_link_local()).cloned()
    };
    let shares = |other: &&Port| {
        let pair = routable(port).zip(routable(other));
        other.name > port.name
            && pair.is_some_and(|(a, b)| a.interface != b.interface && a.shares_subnet(&b))
    };
    // One finding for a subnet is enough, so only its first port speaks.
    let is_first = !snapshot.machine.active_ports().any(|other| {
        other.name < port.name
            && routable(port).zip(routable(other)).is_some_and(|(a, b)| a.shares_subnet(&b))
    });
    if let Some(other) = snapshot
        .machine
        .active_ports()
        .find(shares)
        .filter(|_| is_first && health.answers_any_arp == Some(true))
    {
        findings.push(
            warning(format!(
                "{} and {} share a subnet, and each answers ARP for the other",
                port.name, other.name
            ))
            .evidence("a connection may then reach the wrong port, and be refused with reason 8")
            .next(
                "As root: sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2",
            ),
        );
    }
    findings
}

#[derive(Clone, Copy, PartialEq)]
enum FlowFault {
    Absent,
    LossyDefault { lossless: u8, priority: u8 },
    NoEcn { lossless: u8 },
}

fn flow_fault(settings: &FlowControl) -> Option<FlowFault> {
    let pfc = settings.pfc.as_ref()?;
    let Some(&lossless) = pfc.first() else {
        return (settings.global_pause == Some(false)).then_some(FlowFault::Absent);
    };
    // With the usual trust in DSCP, the top three bits are the priority.
    match settings.default_tclass.map(|tclass| tclass >> 5) {
        Some(priority) if !pfc.contains(&priority) => {
            Some(FlowFault::LossyDefault { lossless, priority })
        }
        _ => (!settings.ecn.as_ref()?.contains(&lossless)).then_some(FlowFault::NoEcn { lossless }),
    }
}

fn flow_control(fault: FlowFault, found: &[(&Port, &FlowControl)]) -> Finding {
    let ports: Vec<&Port> = found.iter().map(|it| it.0).collect();
    let (has, settings) = (subject(&ports, ["has", "have"]), found[0].1);
    let interface = shell::name(&settings.interface, "INTERFACE");
    let each = if ports.len() > 1 { ", on each interface" } else { "" };
    let finding = |summary, severity| {
        Finding::new("TODO", Cause::FLOW_CONTROL, summary)
            .severity(severity)
            .confidence(Confidence::Possible)
    };
    match fault {
        FlowFault::Absent => finding(format!("{has} no flow control, so congestion will drop packets"), Severity::Info)
            .next(format!("Unless the network is meant to be lossy, match the switches{each}: dcb pfc set dev {interface} prio-pfc 3:on")),
        FlowFault::LossyDefault { lossless, priority } => finding(
            format!("On {}, the default traffic class falls in priority {priority}, which has no flow control", names(&ports)),
            Severity::Warning,
        )
        .evidence(format!("priority flow control is on for {:?}", settings.pfc.as_deref().unwrap_or_default()))
        .next(format!("Use traffic class {}: default_roce_tos in /sys/kernel/config/rdma_cm, NCCL_IB_TC or UCX_IB_TRAFFIC_CLASS", u32::from(lossless) << 5 | 10)),
        FlowFault::NoEcn { lossless } => finding(
            format!("{has} flow control on priority {lossless}, and no ECN, so pauses may spread"),
            Severity::Info,
        )
        .next(format!("Turn it on{each}, by writing 1 to /sys/class/net/{interface}/ecn/roce_{{np,rp}}/enable/{lossless}")),
    }
}

/// Only rails are compared, since a management port usually has a smaller MTU.
fn uneven_mtus(machine: &Machine) -> Option<Finding> {
    let mut rails = machine.rails();
    rails.retain(|port| port.is_active() && port.kind == LinkKind::Roce);
    let usual = rails.iter().map(|port| port.mtu_bytes).max()?;
    rails.retain(|port| port.mtu_bytes < usual);
    let first = rails.first()?;
    let summary =
        format!("{} a smaller MTU than other rails' {usual}", subject(&rails, ["has", "have"]));
    let finding = Finding::new("TODO", Cause::MTU_MISMATCH, summary)
        .severity(if first.adapter.beside_gpu { Severity::Warning } else { Severity::Info })
        .next(format!(
            "If one job uses them together, give them the same: ip link set {} mtu 9000",
            first.interface_for_shell()
        ));
    let evidence = rails.iter().map(|port| format!("{} has MTU {}", port.name, port.mtu_bytes));
    Some(Finding { evidence: evidence.collect(), ..finding })
}
