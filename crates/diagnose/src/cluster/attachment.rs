//! Nodes that are not on a rail that they should be on.

use model::path::DeviceRequest;
use model::readiness::Unready;
use model::{Cause, Finding, hostlist};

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
    let (cause, trouble, step) = match (reason, to_leave_out) {
        (Some(Unready::Down), None) => (
            Cause::LINK_DOWN,
            "is down",
            "Check its cable and switch port. To see its state, there: rdmalens doctor",
        ),
        (Some(Unready::Down), Some(_)) => (
            Cause::LINK_DOWN,
            "is down",
            "No node is up on it, so look at its switch and its subnet manager.",
        ),
        (Some(Unready::NoAddress), _) => (
            Cause::GID_UNUSABLE,
            "has no IP address",
            "Give its net device an address, as the other rails have. To see its name, there: rdma link",
        ),
        (None, _) => {
            (Cause::NO_RDMA_DEVICE, "is missing", "Look for the adapter, there: rdmalens doctor")
        }
    };
    let list = hostlist::compress(nodes.iter().map(|it| it.node));
    let mut finding = Finding::new(cause, format!("{rail} {trouble} on {list}")).next(step);
    finding.next_steps.extend(to_leave_out.map(crate::rails::how_to_leave_out));
    let line = |it: &OffRail<'_>| match it.port {
        Some(port) => format!("{}: {port}", it.node),
        None => format!("{} has no port that matches the other nodes'", it.node),
    };
    Finding { evidence: nodes.iter().take(MOST_LINES).map(line).collect(), ..finding }
}
