//! Finds a typical node, whose rails all other nodes are expected to have. No I/O.

use std::collections::BTreeMap;

use model::Machine;
use model::machine::Port;

/// The item that occurs most often. In a tie, the greatest wins.
pub(crate) fn most_common<T: Ord>(items: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::<T, usize>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(item, _)| item)
}

/// A kind of adapter: its model, and its link layer.
fn kind(port: &Port) -> (Option<&str>, &'static str) {
    (port.adapter.model.as_deref(), port.kind.name())
}

/// A node whose rails are like those of most nodes. Among such nodes, it is the one with the most
/// rails that are ready.
pub(crate) fn typical_machine<'a>(machines: &[&'a Machine]) -> Option<&'a Machine> {
    let mut nodes: Vec<_> = machines.iter().map(|&it| (it, it.rails())).collect();
    nodes.retain(|(_, rails)| !rails.is_empty());
    // When its real rails are down, a node may mistake its management port for its rail. So the
    // best kind of adapter is chosen if at least half of the nodes have one, whether or not they
    // count it as a rail. A kind is better if it is beside a GPU, and then if it is faster.
    let mut ranks = BTreeMap::new();
    for port in nodes.iter().flat_map(|(_, rails)| rails) {
        let rank = (port.adapter.beside_gpu, port.bits_per_second.filter(|_| port.is_active()));
        let best = ranks.entry(kind(port)).or_insert(rank);
        *best = rank.max(*best);
    }
    ranks.retain(|wanted, _| {
        let has_it = |it: &&&Machine| it.network_ports().any(|port| kind(port) == *wanted);
        2 * machines.iter().filter(has_it).count() >= machines.len()
    });
    if let Some((best, _)) = ranks.into_iter().max_by_key(|(_, rank)| *rank) {
        nodes.retain(|(_, rails)| kind(rails[0]) == best);
    }
    // If any node has a rail for each GPU, those with fewer have lost adapters. They are never
    // typical, even if they are the majority.
    if nodes.iter().any(|(machine, rails)| rails.len() == machine.gpu_count as usize) {
        nodes.retain(|(machine, _)| !machine.is_short_of_rails());
    }
    let layout = |rails: &[&'a Port]| (rails[0].adapter.beside_gpu, rails.len(), kind(rails[0]));
    let usual = most_common(nodes.iter().map(|(_, rails)| layout(rails)))?;
    nodes.retain(|(_, rails)| layout(rails) == usual);
    let names = |rails: &[&'a Port]| rails.iter().map(|port| &port.name).collect::<Vec<_>>();
    let usual = most_common(nodes.iter().map(|(_, rails)| names(rails)))?;
    nodes.retain(|(_, rails)| names(rails) == usual);
    let count =
        |rails: &[&Port], is: fn(&Port) -> bool| rails.iter().filter(|port| is(port)).count();
    let readiness =
        |rails: &[&Port]| [Port::is_active, Port::has_routable_address].map(|is| count(rails, is));
    nodes.into_iter().rev().max_by_key(|(_, rails)| readiness(rails)).map(|(machine, _)| machine)
}
