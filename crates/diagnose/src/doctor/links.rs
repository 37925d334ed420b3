//! Each port's link, by itself and against the machine's other rails.

use model::ceiling::Limiter;
use model::checkup::Checkup;
use model::machine::{LinkKind, Port, is_software_driver};
use model::{Cause, Confidence, Finding, Machine, Severity, units};

use super::missing_rails;
use super::names::{grouped, subject};
use super::ports::interface;

/// How a rail is slower than the best of its machine's. Rates are in bits a second.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Shortfall {
    Link { rate: u64, usual: u64 },
    Pcie { rate: u64, usual: u64 },
}

/// `None` for a port that is no active rail. Only known adapters are compared, since others may
/// be of any kind, and a software device has the rate of whatever interface it was put on.
pub(crate) fn shortfall(machine: &Machine, port: &Port) -> Option<Shortfall> {
    let mut fellows = machine.rails();
    fellows.retain(|it| it.is_active() && it.has_known_adapter());
    fellows.iter().find(|it| it.name == port.name)?;
    let best = |rate: fn(&Port) -> Option<u64>| fellows.iter().filter_map(|it| rate(it)).max();
    let (rate, usual) = (port.bits_per_second?, best(|it| it.bits_per_second)?);
    if rate < usual {
        return Some(Shortfall::Link { rate, usual });
    }
    let rate = port.ceiling().filter(|it| it.limiter == Limiter::Pcie)?.bits_per_second;
    let usual = best(Port::usable_bits_per_second)?;
    (rate < usual).then_some(Shortfall::Pcie { rate, usual })
}

pub(super) fn findings(checkup: &Checkup) -> Vec<Finding> {
    let machine = &checkup.machine;
    let rails = machine.rails();
    let is_none_active = !machine.network_ports().any(Port::is_active);
    // Without GPUs to go by, the port that is still up may be the one that matters.
    let is_no_rail_active = rails.iter().all(|it| it.adapter.beside_gpu && !it.is_active());
    let (mut findings, mut spare) = (Vec::new(), Vec::new());
    for port in machine.network_ports() {
        let is_rail = rails.iter().any(|it| it.name == port.name);
        let is_fatal = is_none_active || (is_rail && is_no_rail_active);
        let severity = if is_fatal { Severity::Error } else { Severity::Warning };
        if port.is_active() {
            findings.extend(slower(port, checkup).or_else(|| narrow(port, checkup)));
        } else if port.kind == LinkKind::InfiniBand && port.has_link() {
            findings.push(unmanaged(port).severity(severity));
        } else if is_none_active || (is_rail && is_classed(port) && !machine.may_be_uncabled(port))
        {
            findings.push(down(port, &rails, checkup).severity(severity));
        } else if let Some(finding) = missing_rails::stray_port(port, machine) {
            findings.push(finding);
        } else {
            spare.push(port);
        }
    }
    findings.extend(missing_rails::vanished_adapter(checkup));
    findings.extend(unplugged(&spare));
    findings.extend(bonds(machine));
    findings
}

/// Where the adapter is not known, a management port looks like a rail.
fn is_classed(port: &Port) -> bool {
    port.has_known_adapter() || is_software_driver(port.driver.as_deref())
}

fn unmanaged(port: &Port) -> Finding {
    let summary = format!("{} has a link, and no subnet manager has set it up", port.name);
    Finding::new("TODO", Cause::NO_SUBNET_MANAGER, summary)
        .confidence(Confidence::Likely)
        .evidence(format!("its state is {}", port.state))
        .next("Look for one with sminfo. If there is none, start one on a switch, or on one host: systemctl start opensm")
}

fn down(port: &Port, rails: &[&Port], checkup: &Checkup) -> Finding {
    let physical_state = checkup.health(&port.name).and_then(|it| it.physical_state.as_deref());
    let step = match (port.kind, physical_state) {
        (LinkKind::InfiniBand, Some("Disabled")) => {
            "Its link is disabled: check that a cable is plugged in, or enable it with ibportstate"
                .to_owned()
        }
        (LinkKind::InfiniBand, _) => "Check its cable and the switch port".to_owned(),
        _ => {
            format!("Check its cable and the switch port, and: ip link set {} up", interface(port))
        }
    };
    let mut finding =
        Finding::new("TODO", Cause::LINK_DOWN, format!("{} is down", port.name)).next(step);
    if rails.len() > 1 && rails.iter().any(|it| it.name == port.name) {
        let active = rails.iter().filter(|it| it.is_active()).count();
        let place = if port.adapter.beside_gpu { " beside the GPUs" } else { "" };
        finding = finding.evidence(format!(
            "it is one of {} rails{place}, of which {active} {} active",
            rails.len(),
            if active == 1 { "is" } else { "are" }
        ));
    }
    finding.evidence.extend(physical_state.map(|state| format!("its physical state is {state}")));
    finding
}

fn unplugged(ports: &[&Port]) -> Option<Finding> {
    let summary = format!("{} down, as a spare port may be", subject(ports, ["is", "are"]));
    let finding = Finding::new("TODO", Cause::LINK_DOWN, summary)
        .severity(Severity::Info)
        .next("If such a port should be up, check its cable and the switch port");
    (!ports.is_empty()).then_some(finding)
}

/// Ethernet's lanes are made up, so only InfiniBand has a width.
fn width<'a>(port: &Port, checkup: &'a Checkup) -> Option<&'a str> {
    checkup.health(&port.name)?.width.as_deref().filter(|_| port.kind == LinkKind::InfiniBand)
}

fn degraded(port: &Port, summary: String) -> Finding {
    let step = match (port.kind, port.bond_member_bits_per_second) {
        (LinkKind::InfiniBand, _) => {
            "Reseat or swap the cable, and compare with what both ends support: iblinkinfo"
                .to_owned()
        }
        (_, Some(_)) => {
            format!("See whether a member is down: cat /proc/net/bonding/{}", interface(port))
        }
        _ => format!(
            "Reseat or swap the cable, and compare with what both ends support: ethtool {}",
            interface(port)
        ),
    };
    Finding::new("TODO", Cause::LINK_DEGRADED, summary)
        .severity(Severity::Warning)
        .confidence(Confidence::Likely)
        .next(step)
}

fn slower(port: &Port, checkup: &Checkup) -> Option<Finding> {
    let Shortfall::Link { rate, usual } = shortfall(&checkup.machine, port)? else { return None };
    let summary = format!(
        "{} runs at {}{}, and other rails at {}",
        port.name,
        units::link_rate(rate),
        width(port, checkup).map(|width| format!(" ({width})")).unwrap_or_default(),
        units::link_rate(usual)
    );
    Some(degraded(port, summary))
}

/// Two lanes are usual from HDR on.
fn narrow(port: &Port, checkup: &Checkup) -> Option<Finding> {
    let width = width(port, checkup).filter(|_| !port.is_efa())?;
    let is_new = ["HDR", "NDR", "XDR"].iter().any(|speed| width.ends_with(speed));
    let is_poor =
        width.starts_with("1X") || (width.starts_with("2X") && !is_new) || width.ends_with("SDR");
    let rate = port.bits_per_second.map(|rate| format!(", {}", units::link_rate(rate)));
    let summary = format!("{} runs at only {width}{}", port.name, rate.unwrap_or_default());
    is_poor.then(|| degraded(port, summary))
}

fn bonds(machine: &Machine) -> Vec<Finding> {
    let held = machine.active_ports().filter_map(|port| {
        let ceiling = port.ceiling().filter(|it| it.limiter == Limiter::BondMember)?;
        Some(([ceiling.bits_per_second, port.bits_per_second?], port))
    });
    let finding = |(rates, ports): ([u64; 2], Vec<&Port>)| {
        let [member, whole] = rates.map(units::link_rate);
        let summary = format!(
            "{} of {whole}, and one queue pair gets at most one member's {member}",
            subject(&ports, ["is a bond", "are bonds"])
        );
        Finding::new("TODO", Cause::RATE_CEILING, summary)
            .severity(Severity::Info)
            .next("To use every member, a program needs several queue pairs")
    };
    grouped(held).into_iter().map(finding).collect()
}
