//! What the nodes' ports show before any traffic is sent.

use itertools::Itertools;
use model::path::DeviceRequest;
use model::readiness::Unready;
use model::{Cause, Finding, Job, Machine, shell, units};

use super::facts::ClusterFacts;
use super::rail::{Attachment, ClusterRail};
use crate::port_faults::{DownPort, KnownOfPort, PortNeed, port_down};
use crate::rails::{WhyFewerRails, how_to_leave_out, unready_port};

/// At most this many nodes get a line of evidence. The summary names them all.
const MOST_LINES: usize = 4;

/// The warnings and notes about the choice of rails. `rails` are measured, and `spares` are not.
pub(super) fn notes(
    facts: &ClusterFacts,
    rails: &[ClusterRail],
    spares: &[ClusterRail],
) -> Vec<Finding> {
    let (machines, job) = (facts.machines(), &facts.job);
    let nodes_where = |holds: &dyn Fn(usize) -> bool| {
        Some(facts.list((0..machines.len()).filter(|&it| holds(it)))).filter(|it| !it.is_empty())
    };
    let mut findings = Vec::new();
    let to_leave_out = excluded_with(job, spares.iter());
    for rail in spares {
        let down = nodes_where(&|node| matches!(rail.attachments[node], Attachment::Unready(..)));
        let named = rail.name.as_ref().zip(down);
        findings.extend(named.map(|(name, nodes)| possible_spare(name, &nodes, &to_leave_out)));
    }
    let slow = nodes_where(&|node| machines[node].is_some_and(|it| is_all_slower(it, node, rails)));
    let usual = rails.iter().filter_map(|rail| rail.usable_bits_per_second).min();
    findings.extend(slow.zip(usual).map(|(nodes, usual)| slower_links(&nodes, usual)));
    for why in [WhyFewerRails::Withheld, WhyFewerRails::OtherKind] {
        let lacking = Some(&Attachment::NotExpected(why));
        let nodes = nodes_where(&|node| rails.iter().any(|it| it.attachments.get(node) == lacking));
        findings.extend(nodes.map(|nodes| why.note(&nodes, "only those were measured there")));
    }
    if job.path.client.device.is_none() && !job.lists_ports() {
        findings.extend(unmeasured_gpu_ports(&machines, rails));
    }
    findings
}

/// What `--device` would have to exclude, to leave out these rails as well.
fn excluded_with<'a>(
    job: &Job,
    rails: impl Iterator<Item = &'a ClusterRail>,
) -> Vec<DeviceRequest> {
    job.excluded_ports.iter().cloned().chain(rails.filter_map(|it| it.name.clone())).collect()
}

/// A finding for each reason that keeps nodes off `rail`, with the nodes that are at fault.
///
/// If no node at all is on the rail, no node is at fault, because the cause is more likely a switch.
pub(super) fn nodes_off_rail(
    facts: &ClusterFacts,
    rail: &ClusterRail,
    all_rails: &[ClusterRail],
) -> Vec<(Finding, Vec<usize>)> {
    let is_empty = |rail: &&ClusterRail| !(0..facts.nodes.len()).any(|node| rail.has(node));
    let subject = rail.label().map_or("The rail".to_owned(), |name| format!("Rail {name}"));
    let for_reason = |reason: Option<Unready>| {
        let line = |(node, attachment): (usize, &Attachment)| {
            let name = &facts.nodes[node].name;
            let line = match (attachment, reason) {
                (Attachment::Unready(why, port), _) if Some(*why) == reason => {
                    format!("{name}: {port}")
                }
                (Attachment::Missing, None) => {
                    format!("{name} has no port that matches the other nodes'")
                }
                _ => return None,
            };
            facts.nodes[node].is_up().then_some((node, line))
        };
        let (mut nodes, mut lines): (Vec<usize>, Vec<String>) =
            rail.attachments.iter().enumerate().filter_map(line).unzip();
        let list = Some(facts.list(nodes.iter().copied())).filter(|it| !it.is_empty())?;
        let summary =
            format!("{subject} {} on {list}", reason.map_or("is missing", Unready::in_words));
        let need = PortNeed::Essential;
        let mut finding = match reason {
            Some(Unready::Down) if is_empty(&rail) => {
                port_down(DownPort { summary, need, known: KnownOfPort::WholeRail })
            }
            Some(reason) => unready_port(reason, summary, need),
            None => port_down(DownPort { summary, need, known: KnownOfPort::Missing }),
        };
        if is_empty(&rail) {
            let to_leave_out = excluded_with(&facts.job, all_rails.iter().filter(is_empty));
            finding = finding.next(how_to_leave_out(&to_leave_out));
            nodes.clear();
        }
        lines.truncate(MOST_LINES);
        Some((Finding { evidence: lines, ..finding }, nodes))
    };
    let reasons = [Some(Unready::Down), Some(Unready::NoAddress), None];
    reasons.into_iter().filter_map(for_reason).collect()
}

/// A port that is like the rails, but is ready on too few nodes to be sure that it is one.
fn possible_spare(port: &DeviceRequest, nodes: &str, to_leave_out: &[DeviceRequest]) -> Finding {
    let summary = format!("{port} is down on {nodes}, so it was not measured");
    port_down(DownPort { summary, need: PortNeed::Expected, known: KnownOfPort::WholeRail })
        .evidence("It is like the rails, and may be a spare port, since most nodes do without it.")
        .next(how_to_leave_out(to_leave_out))
}

/// Whether every rail is slower on this node than on the others. If only some are, `doctor`'s
/// rules report that, because they compare a node's rails with each other.
fn is_all_slower(machine: &Machine, node: usize, rails: &[ClusterRail]) -> bool {
    let is_slower = |rail: &ClusterRail| {
        let name = rail.port(node)?;
        let port = machine.ports.iter().find(|it| name.matches(&it.name))?;
        Some(rail.is_hardware && port.usable_bits_per_second()? < rail.usable_bits_per_second?)
    };
    rails.iter().filter_map(is_slower).reduce(|a, b| a && b).unwrap_or(false)
}

fn slower_links(nodes: &str, usual_bits_per_second: u64) -> Finding {
    let usual = units::bit_rate(usual_bits_per_second as f64);
    let summary =
        format!("Every rail of {nodes} has a slower link or PCIe than the other nodes' {usual}");
    let step = "If the nodes should be alike, compare their ports, there and on a sound node";
    Finding::warning("cluster.slower-links", Cause::LINK_DEGRADED, summary)
        .next_command(step, "rdmalens doctor")
}

/// Notes active ports beside the GPUs that are as fast as the rails and were not chosen, such as
/// those of a second fabric. It looks only at the first node that is on a rail.
fn unmeasured_gpu_ports(machines: &[Option<&Machine>], rails: &[ClusterRail]) -> Option<Finding> {
    let node = (0..machines.len()).find(|&node| rails.iter().any(|it| it.port(node).is_some()))?;
    let usual = rails.iter().filter_map(|rail| rail.bits_per_second).min();
    let ports: Vec<DeviceRequest> = machines[node]?
        .network_ports()
        .filter(|port| port.is_active() && port.adapter.beside_gpu && port.bits_per_second >= usual)
        .map(|port| DeviceRequest::from(&port.name))
        .filter(|port| rails.iter().all(|rail| rail.port(node) != Some(port)))
        .collect();
    let summary =
        format!("Other fast ports beside the GPUs were not measured: {}", ports.iter().join(", "));
    let list = format!("all,{}", ports.iter().join(","));
    let finding = Finding::info("cluster.other-gpu-ports", Cause::UNCONFIRMED, summary)
        .next(format!("To measure them too, add --device {}", shell::word(&list)));
    (!ports.is_empty()).then_some(finding)
}
