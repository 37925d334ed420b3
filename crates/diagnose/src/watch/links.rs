//! Links that go down, come back slower, or vanish with their device.

use std::time::Duration;

use itertools::Itertools;
use model::machine::LinkKind;
use model::monitor::condition::{Condition, ConditionKind};
use model::monitor::history::{NodeHistory, PortHistory};
use model::path::DeviceRequest;
use model::snapshot::SnapshotPart;
use model::{Cause, Confidence, Finding, NextStep, Severity, units};

use super::{DAY, HOUR, event};
use crate::doctor::degraded_link;
use crate::port_faults::{DownPort, KnownOfPort, PortNeed, port_down};

/// A link goes down once or twice when its switch restarts or its cable is moved.
const FLAPS_IN_AN_HOUR: u64 = 3;
const FLAPS_IN_A_DAY: u64 = 5;

/// How a port differs from what it was, unless one of `known` says so already.
pub(super) fn change(
    it: &PortHistory,
    known: &[Finding],
    history: &NodeHistory,
) -> Option<Condition> {
    let finding = match (it.is_gone, it.port.is_active()) {
        (true, _) => vanished(it, history),
        (false, true) => slower(it)?,
        (false, false) => it.was_active.then(|| down(it, history))?,
    };
    let is_known =
        known.iter().any(|old| (&old.cause, &old.port) == (&finding.cause, &finding.port));
    let unhealthy = it.is_rail && finding.severity != Severity::Info;
    (!is_known).then_some(Condition { finding, peer: None, unhealthy, kind: ConditionKind::State })
}

/// An adapter may be lost or late at boot, so that is a finding, and no reason not to start.
pub(super) fn never_seen(named: &[DeviceRequest], history: &NodeHistory) -> Option<Finding> {
    let missing =
        named.iter().filter(|wanted| !history.ports.keys().any(|it| wanted.matches(it))).join(", ");
    let summary = format!("--device names {missing}, which this node does not have");
    let finding = Finding::new("watch.no-such-port", Cause::NO_RDMA_DEVICE, summary).next_command(
        "Check the name against the node's devices, and see what their driver says",
        "ls /sys/class/infiniband; dmesg | tail",
    );
    (!missing.is_empty()).then_some(finding)
}

fn vanished(it: &PortHistory, history: &NodeHistory) -> Finding {
    let (name, snapshot) = (&it.port.name, &history.snapshot);
    let unreadable = snapshot.machine.unusable.get(&name.device);
    if unreadable.is_none() && !snapshot.has_read(SnapshotPart::OtherPorts) {
        let summary =
            format!("{name} is no longer seen here, and may have been given to a container");
        return Finding::info("watch.other-namespace", Cause::NO_RDMA_DEVICE, summary)
            .about(name)
            .evidence("the kernel shows each RDMA device in only one network namespace")
            .next_command("If no container has it, see what its driver says", "dmesg | tail");
    }
    let what = if unreadable.is_some() { "can no longer be read" } else { "has vanished" };
    Finding::new("watch.vanished", Cause::ADAPTER_FAILURE, format!("{name} {what}"))
        .severity(if it.is_rail { Severity::Error } else { Severity::Warning })
        .about(name)
        .confidence(Confidence::Likely)
        .evidence(format!("it was {}", it.port))
        .evidence_lines(
            it.port.adapter.pci_address.as_ref().map(|at| format!("its PCI address was {at}")),
        )
        .evidence_lines(unreadable)
        .next_command(
            "See whether its driver was unloaded, or its firmware failed",
            "dmesg | tail -n 50",
        )
        .next("If it was removed on purpose, restart watch")
}

fn slower(it: &PortHistory) -> Option<Finding> {
    let (rate, best) =
        it.port.bits_per_second.zip(it.best_bits_per_second).filter(|(a, b)| a < b)?;
    let [rate, best] = [rate, best].map(units::link_rate);
    let summary = format!("{} runs at {rate}, and ran at {best} before", it.port.name);
    let finding = degraded_link("watch.slower", &it.port, summary);
    Some(finding.next("If it was slowed on purpose, restart watch"))
}

/// `doctor` may take such a port for a spare one, but we have seen it in use.
fn down(it: &PortHistory, history: &NodeHistory) -> Finding {
    let details = history.snapshot.port(&it.port.name);
    let physical_state = details.and_then(|it| it.physical_state.as_deref());
    let known = KnownOfPort::Described { port: &it.port, physical_state };
    let summary = format!("{} is down", it.port.name);
    port_down(DownPort { summary, need: PortNeed::Expected, known })
        .evidence("it was active before")
}

/// Reports a link when it is back. One that stays down is only down, and does not flap.
pub(super) fn went_down(it: &PortHistory, now: Duration) -> Option<Condition> {
    if !it.downs.has_come_back {
        return None;
    }
    let name = &it.port.name;
    let [in_hour, in_day] = [HOUR, DAY].map(|window| it.downs.log.sum(now, window));
    let is_flapping = in_hour >= FLAPS_IN_AN_HOUR || in_day >= FLAPS_IN_A_DAY;
    let finding = match is_flapping {
        true => {
            Finding::warning("watch.flapping", Cause::LINK_FLAPPING, format!("{name} is flapping"))
                .next("Reseat or swap the cable, and read the switch's log for that port")
        }
        false => {
            let summary = format!("{name} went down and came up again");
            Finding::warning("watch.went-down", Cause::LINK_DOWN, summary)
                .next("Connections through it may have broken. If nobody touched its cable or its switch, read the switch's log for that port")
        }
    };
    let times = |count| if count == 1 { "once".to_owned() } else { format!("{count} times") };
    let earlier = if in_day > in_hour {
        format!(", and {} in the last day", times(in_day))
    } else {
        String::new()
    };
    let counts = format!("its link went down {} in the last hour{earlier}", times(in_hour));
    let interface = it.port.interface_for_shell();
    let is_ethernet = it.port.kind != LinkKind::InfiniBand;
    let when = NextStep::with_command("See when", format!("dmesg -T | grep {interface}"));
    Some(event(
        finding.about(name).evidence(counts).next_if(is_ethernet, when),
        is_flapping && it.is_rail,
    ))
}
