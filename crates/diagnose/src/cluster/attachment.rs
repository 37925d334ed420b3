//! How the nodes are attached to the rails.

use model::path::DeviceRequest;
use model::readiness::Unready;
use model::{Cause, Finding, Severity, hostlist, shell, units};

use crate::port_faults::{DownPort, KnownOfPort, PortNeed, port_down};

/// Past this many, the nodes are only listed.
const MOST_LINES: usize = 4;

/// A node that cannot take part on a rail.
pub struct OffRail<'a> {
    pub node: &'a str,
    /// Its port in words, if it has one.
    pub port: Option<&'a str>,
}

/// `nodes` are those whose ports are unready for one `reason`, or with none, those that have no port.
/// `to_leave_out` is given where no node at all is on the rail.
pub fn off_rail(
    rail: Option<&str>,
    reason: Option<Unready>,
    nodes: &[OffRail<'_>],
    to_leave_out: Option<&[DeviceRequest]>,
) -> Finding {
    let rail = rail.map_or("The rail".to_owned(), |name| format!("Rail {name}"));
    let list = hostlist::compress(nodes.iter().map(|it| it.node));
    let summary = format!("{rail} {} on {list}", reason.map_or("is missing", Unready::in_words));
    let need = PortNeed::Essential;
    let mut finding = match (reason, to_leave_out) {
        (Some(Unready::Down), Some(_)) => {
            port_down(DownPort { summary, need, known: KnownOfPort::WholeRail })
        }
        (Some(reason), _) => crate::rails::unready_port(reason, summary, need),
        (None, _) => port_down(DownPort { summary, need, known: KnownOfPort::Missing }),
    };
    finding.next_steps.extend(to_leave_out.map(crate::rails::how_to_leave_out).map(Into::into));
    let line = |it: &OffRail<'_>| match it.port {
        Some(port) => format!("{}: {port}", it.node),
        None => format!("{} has no port that matches the other nodes'", it.node),
    };
    Finding { evidence: nodes.iter().take(MOST_LINES).map(line).collect(), ..finding }
}

/// A port that is like the rails, and is ready on too few nodes to be sure that it is one.
pub fn doubtful_rail(rail: &DeviceRequest, nodes: &str, to_leave_out: &[DeviceRequest]) -> Finding {
    port_down(DownPort {
        summary: format!("{rail} is down on {nodes}, so it was not measured"),
        need: PortNeed::Expected,
        known: KnownOfPort::WholeRail,
    })
    .evidence("It is like the rails, and may be a spare port, since most nodes do without it.")
    .next(crate::rails::how_to_leave_out(to_leave_out))
}

/// `usual` is what the other nodes' rails can carry.
pub fn slower_links(nodes: &str, usual: u64) -> Finding {
    let summary = format!(
        "Every rail of {nodes} has a slower link or PCIe than the other nodes' {}",
        units::bit_rate(usual as f64)
    );
    Finding::new("TODO", Cause::LINK_DEGRADED, summary)
        .severity(Severity::Warning)
        .next("If the nodes should be alike, compare their ports, there and on a sound node: rdmalens doctor")
}

/// Ports beside the GPUs that are of another class than the rails, such as those of a second fabric.
pub fn passed_over(ports: &[DeviceRequest]) -> Option<Finding> {
    let names: Vec<String> = ports.iter().map(DeviceRequest::to_string).collect();
    let summary =
        format!("Other fast ports beside the GPUs were not measured: {}", names.join(", "));
    let list = format!("all,{}", names.join(","));
    let finding = Finding::new("TODO", Cause::UNCONFIRMED, summary)
        .severity(Severity::Info)
        .next(format!("To measure them too, add --device {}", shell::word(&list)));
    (!ports.is_empty()).then_some(finding)
}
