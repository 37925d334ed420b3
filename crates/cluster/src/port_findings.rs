//! What the nodes' ports show before any traffic, short of an accusation. No I/O.

use std::sync::Arc;

use diagnose::rails::WhyFewerRails;
use model::path::DeviceRequest;
use model::{Finding, Job, Machine, hostlist};

use super::rails::{Attachment, Rail};

/// `rails` are measured, and the `doubtful` ones are not. A node that is not up has no machine.
pub(super) fn all(
    names: &[Arc<str>],
    machines: &[Option<&Machine>],
    job: &Job,
    rails: &[Rail],
    doubtful: &[Rail],
) -> Vec<Finding> {
    let list = |is_so: &dyn Fn(usize) -> bool| {
        let nodes = (0..names.len()).filter(|&node| is_so(node));
        Some(hostlist::compress(nodes.map(|node| &*names[node]))).filter(|list| !list.is_empty())
    };
    let mut findings = Vec::new();
    let ports = doubtful.iter().filter_map(|rail| rail.port_name.clone());
    let to_leave_out: Vec<_> = job.excluded_ports.iter().cloned().chain(ports.clone()).collect();
    for (rail, port) in doubtful.iter().zip(ports) {
        let nodes = list(&|node| matches!(rail.attachments[node], Attachment::Unready(..)));
        findings
            .extend(nodes.map(|it| diagnose::cluster::doubtful_rail(&port, &it, &to_leave_out)));
    }
    let slow =
        list(&|node| machines[node].is_some_and(|it| is_slower_on_every_rail(it, node, rails)));
    let usual = rails.iter().filter_map(|rail| rail.usable_bits_per_second).min();
    findings.extend(
        slow.zip(usual).map(|(nodes, usual)| diagnose::cluster::slower_links(&nodes, usual)),
    );
    for why in [WhyFewerRails::Withheld, WhyFewerRails::OtherKind] {
        let excused = Attachment::Excused(why);
        let nodes = list(&|node| rails.iter().any(|it| it.attachments.get(node) == Some(&excused)));
        findings.extend(nodes.map(|nodes| why.note(&nodes, "only those were measured there")));
    }
    if job.path.client.device.is_none() && !job.lists_ports() {
        findings.extend(diagnose::cluster::passed_over(&others_beside_gpus(machines, rails)));
    }
    findings
}

/// A node with only some slow rails is left to `doctor`'s rules, which compare its own.
fn is_slower_on_every_rail(machine: &Machine, node: usize, rails: &[Rail]) -> bool {
    let is_slower = |rail: &Rail| {
        let port = machine
            .ports
            .iter()
            .find(|it| rail.port(node).is_some_and(|name| name.matches(&it.name)))?;
        Some(rail.is_hardware && port.usable_bits_per_second()? < rail.usable_bits_per_second?)
    };
    rails.iter().filter_map(is_slower).reduce(|a, b| a && b).unwrap_or(false)
}

/// On the first node that is on a rail: the active ports beside its GPUs that are as fast as the rails, and are none.
fn others_beside_gpus(machines: &[Option<&Machine>], rails: &[Rail]) -> Vec<DeviceRequest> {
    let is_on_a_rail = |node: &usize| rails.iter().any(|rail| rail.port(*node).is_some());
    let Some(node) = (0..machines.len()).find(is_on_a_rail) else { return Vec::new() };
    let usual = rails.iter().filter_map(|rail| rail.bits_per_second).min();
    let ports = machines[node].into_iter().flat_map(Machine::network_ports);
    ports
        .filter(|port| port.is_active() && port.adapter.beside_gpu && port.bits_per_second >= usual)
        .map(|port| DeviceRequest::from(&port.name))
        .filter(|port| rails.iter().all(|rail| rail.port(node) != Some(port)))
        .collect()
}
