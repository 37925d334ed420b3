//! Whether RoCE traffic is protected from loss, by priority flow control (PFC) and by ECN.

use model::grouping::group_in_order;
use model::machine::Port;
use model::snapshot::{FlowControl, Snapshot};
use model::{Cause, Confidence, Finding, Severity, shell};

use super::names::{names, subject};

/// `lossless` is the first priority that has flow control.
#[derive(Clone, Copy, PartialEq)]
enum FlowFault {
    Absent,
    LossyDefault { lossless: u8, priority: u8 },
    NoEcn { lossless: u8 },
}

/// Ports that have the same fault share one finding.
pub(super) fn lossy_settings(snapshot: &Snapshot) -> Vec<Finding> {
    let faults = snapshot.active_ports().filter_map(|(port, details)| {
        let settings = details.flow_control.as_ref()?;
        Some((fault(settings)?, (port, settings)))
    });
    group_in_order(faults).iter().map(|(fault, ports)| finding(*fault, ports)).collect()
}

fn fault(settings: &FlowControl) -> Option<FlowFault> {
    let pfc = settings.pfc.as_ref()?;
    let Some(&lossless) = pfc.first() else {
        return (settings.global_pause == Some(false)).then_some(FlowFault::Absent);
    };
    // We assume that the adapter trusts DSCP, as is usual. The top three bits are then the priority.
    match settings.default_tclass.map(|tclass| tclass >> 5) {
        Some(priority) if !pfc.contains(&priority) => {
            Some(FlowFault::LossyDefault { lossless, priority })
        }
        _ => (!settings.ecn.as_ref()?.contains(&lossless)).then_some(FlowFault::NoEcn { lossless }),
    }
}

fn finding(fault: FlowFault, found: &[(&Port, &FlowControl)]) -> Finding {
    let ports: Vec<&Port> = found.iter().map(|it| it.0).collect();
    let (has, settings) = (subject(&ports, ["has", "have"]), found[0].1);
    let interface = shell::name(&settings.interface, "INTERFACE");
    let each = if ports.len() > 1 { ", on each interface" } else { "" };
    let note = |rule, summary| {
        Finding::info(rule, Cause::FLOW_CONTROL, summary).confidence(Confidence::Possible)
    };
    match fault {
        FlowFault::Absent => note("roce.no-flow-control", format!("{has} no flow control, so congestion will drop packets"))
            .next_command(format!("Unless the network is meant to be lossy, match the switches{each}"), format!("dcb pfc set dev {interface} prio-pfc 3:on")),
        FlowFault::LossyDefault { lossless, priority } => note(
            "roce.lossy-default-class",
            format!("On {}, the default traffic class falls in priority {priority}, which has no flow control", names(&ports)),
        )
        .severity(Severity::Warning)
        .evidence(format!("priority flow control is on for {:?}", settings.pfc.as_deref().unwrap_or_default()))
        .next(format!("Use traffic class {}: default_roce_tos in /sys/kernel/config/rdma_cm, NCCL_IB_TC or UCX_IB_TRAFFIC_CLASS", u32::from(lossless) << 5 | 10)),
        FlowFault::NoEcn { lossless } => note("roce.no-ecn", format!("{has} flow control on priority {lossless}, and no ECN, so pauses may spread"))
            .next(format!("Turn it on{each}, by writing 1 to /sys/class/net/{interface}/ecn/roce_{{np,rp}}/enable/{lossless}")),
    }
}
