//! The node whose rails the whole cluster is held to. No I/O.

use std::collections::BTreeMap;

use model::Machine;
use model::machine::Port;

/// Of equals, the greatest.
pub(super) fn commonest<T: Ord>(items: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::<T, usize>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(item, _)| item)
}

/// A kind of adapter: its model, and its link layer.
fn kind(port: &Port) -> (Option<&str>, &'static str) {
    (port.adapter.model.as_deref(), port.kind.name())
}

/// A node whose rails are like most nodes', and of those the one with the most that are ready.
pub(super) fn typical<'a>(machines: &[&'a Machine]) -> Option<&'a Machine> {
    let mut nodes: Vec<_> = machines.iter().map(|&it| (it, it.rails())).collect();
    nodes.retain(|(_, rails)| !rails.is_empty());
    // A node may take its management port for its rail when the real ones are down. So the best kind
    // of adapter wins if half of the nodes have it at all, whatever they take it for.
    let mut merits = BTreeMap::new();
    for port in nodes.iter().flat_map(|(_, rails)| rails) {
        let merit = (port.adapter.beside_gpu, port.bits_per_second.filter(|_| port.is_active()));
        let best = merits.entry(kind(port)).or_insert(merit);
        *best = merit.max(*best);
    }
    merits.retain(|wanted, _| {
        let has_it = |it: &&&Machine| it.network_ports().any(|port| kind(port) == *wanted);
        2 * machines.iter().filter(has_it).count() >= machines.len()
    });
    if let Some((best, _)) = merits.into_iter().max_by_key(|(_, merit)| *merit) {
        nodes.retain(|(_, rails)| kind(rails[0]) == best);
    }
    // However many nodes have lost an adapter, they do not set the standard.
    if nodes.iter().any(|(machine, rails)| rails.len() == machine.gpu_count as usize) {
        nodes.retain(|(machine, _)| !machine.is_short_of_rails());
    }
    let layout = |rails: &[&'a Port]| (rails[0].adapter.beside_gpu, rails.len(), kind(rails[0]));
    let usual = commonest(nodes.iter().map(|(_, rails)| layout(rails)))?;
    nodes.retain(|(_, rails)| layout(rails) == usual);
    let names = |rails: &[&'a Port]| rails.iter().map(|port| &port.name).collect::<Vec<_>>();
    let usual = commonest(nodes.iter().map(|(_, rails)| names(rails)))?;
    nodes.retain(|(_, rails)| names(rails) == usual);
    let count =
        |rails: &[&Port], is: fn(&Port) -> bool| rails.iter().filter(|port| is(port)).count();
    let readiness =
        |rails: &[&Port]| [Port::is_active, Port::has_routable_address].map(|is| count(rails, is));
    nodes.into_iter().rev().max_by_key(|(_, rails)| readiness(rails)).map(|(machine, _)| machine)
}
