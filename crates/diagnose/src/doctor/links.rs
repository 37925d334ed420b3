//! Each port's link, by itself and against the machine's other rails.

use model::ceiling::Limiter;
use model::machine::{LinkKind, Port};
use model::snapshot::Snapshot;
use model::{Cause, Confidence, Finding, Machine, Severity, units};

use super::missing_rails;
use super::names::{grouped, subject};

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

pub(super) fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let machine = &snapshot.machine;
    let active = machine.network_ports().filter(|port| port.is_active());
    let mut findings = super::ports_down::inactive_ports(snapshot);
    findings.extend(
        active.filter_map(|port| slower(port, snapshot).or_else(|| narrow(port, snapshot))),
    );
    findings.extend(missing_rails::vanished_adapter(snapshot));
    findings.extend(bonds(machine));
    findings
}

/// Ethernet's lanes are made up, so only InfiniBand has a width.
fn width<'a>(port: &Port, snapshot: &'a Snapshot) -> Option<&'a str> {
    snapshot.port(&port.name)?.width.as_deref().filter(|_| port.kind == LinkKind::InfiniBand)
}

fn degraded(port: &Port, summary: String) -> Finding {
    let step = match (port.kind, port.bond_member_bits_per_second) {
        (LinkKind::InfiniBand, _) => {
            "Reseat or swap the cable, and compare with what both ends support: iblinkinfo"
                .to_owned()
        }
        (_, Some(_)) => {
            format!(
                "See whether a member is down: cat /proc/net/bonding/{}",
                port.interface_for_shell()
            )
        }
        _ => format!(
            "Reseat or swap the cable, and compare with what both ends support: ethtool {}",
            port.interface_for_shell()
        ),
    };
    Finding::new("TODO", Cause::LINK_DEGRADED, summary)
        .severity(Severity::Warning)
        .confidence(Confidence::Likely)
        .next(step)
}

fn slower(port: &Port, snapshot: &Snapshot) -> Option<Finding> {
    let Shortfall::Link { rate, usual } = shortfall(&snapshot.machine, port)? else { return None };
    let summary = format!(
        "{} runs at {}{}, and other rails at {}",
        port.name,
        units::link_rate(rate),
        width(port, snapshot).map(|width| format!(" ({width})")).unwrap_or_default(),
        units::link_rate(usual)
    );
    Some(degraded(port, summary))
}

/// Two lanes are usual from HDR on.
fn narrow(port: &Port, snapshot: &Snapshot) -> Option<Finding> {
    let width = width(port, snapshot).filter(|_| port.has_infiniband_lanes())?;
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
