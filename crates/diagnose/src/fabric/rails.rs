//! Hosts whose rails are cabled unlike those of the hosts beside them.
//!
//! In a rail-optimised fabric, the same adapter of each host in a group goes to the same leaf.
//! NCCL relies on that. A host's fellows are the hosts that are on most of the same leaves.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use model::fabric::{FabricGraph, Neighbour};
use model::{Cause, Confidence, Finding, shell};

use super::located::Located;
use super::names::{both_ends, family};

/// More adapters than this under one name are several hosts that share it.
const MOST_RAILS: usize = 64;
/// This share of a host's fellows must agree, before the host is said to differ.
const AGREEMENT: f64 = 0.75;

/// A host's name for an adapter, and the adapter's port.
type Rail<'a> = (&'a str, u8);

struct Host<'a> {
    name: &'a str,
    /// Each rail's link to its leaf.
    rails: BTreeMap<Rail<'a>, Neighbour>,
}

/// A rail that is on one leaf, and should be on another.
struct Misplaced<'a> {
    host: &'a str,
    rail: Rail<'a>,
    at: Neighbour,
    expected: usize,
    agreeing: usize,
}

pub(super) fn judge(graph: &FabricGraph<'_>) -> Vec<Located> {
    let hosts = hosts(graph);
    let mut on_leaf = HashMap::<usize, Vec<(usize, Rail<'_>)>>::new();
    for (index, host) in hosts.iter().enumerate() {
        host.rails
            .iter()
            .for_each(|(&rail, it)| on_leaf.entry(it.node).or_default().push((index, rail)));
    }
    let (mut found, mut misplaced) = (Vec::new(), Vec::new());
    for (index, host) in hosts.iter().enumerate() {
        let leaves: BTreeSet<usize> = host.rails.values().map(|it| it.node).collect();
        let shared =
            leaves.iter().flat_map(|leaf| on_leaf[leaf].iter().map(|it| it.0).dedup()).counts();
        let fellows =
            shared.into_iter().filter(|&(it, count)| it != index && 2 * count >= leaves.len());
        let fellows: Vec<&Host<'_>> =
            fellows.map(|it| it.0).sorted().map(|it| &hosts[it]).collect();
        // A leaf that carries every rail is no rail's own, and any adapter may be on it.
        let is_of_other_rail = |it: &Misplaced<'_>| {
            let counts = on_leaf[&it.at.node].iter().map(|it| it.1).counts();
            counts.values().any(|&most| most >= 2 * counts[&it.rail])
        };
        misplaced.extend(misplaced_rails(host, &fellows).filter(is_of_other_rail));
        found.extend(missing_rails(graph, host, &fellows));
    }
    found.extend(by_mistake(misplaced).iter().map(|it| wrong_leaf(graph, it)));
    found
}

/// The hosts that have several rails, each with a name of its own.
fn hosts<'a>(graph: &FabricGraph<'a>) -> Vec<Host<'a>> {
    let mut all = BTreeMap::<&str, Vec<(Rail<'_>, Neighbour)>>::new();
    for adapter in (0..graph.nodes.len()).filter(|&it| graph.is_host_adapter(it)) {
        let Some((host, device)) = graph.nodes[adapter].host_and_device() else { continue };
        all.entry(host)
            .or_default()
            .extend(graph.switches_of(adapter).map(|it| ((device, it.port), *it)));
    }
    let host = |(name, links): (&'a str, Vec<_>)| {
        let (count, rails) = (links.len(), BTreeMap::from_iter(links));
        (rails.len() == count && (2..=MOST_RAILS).contains(&count)).then_some(Host { name, rails })
    };
    all.into_iter().filter_map(host).collect()
}

/// The value that nearly all of `values` are, with its count. One alone is no agreement.
fn agreed<T: Eq + std::hash::Hash>(values: impl ExactSizeIterator<Item = T>) -> Option<(T, usize)> {
    let least = (AGREEMENT * values.len() as f64).max(2.0);
    values.counts().into_iter().find(|it| it.1 as f64 >= least)
}

/// Only fellows with the same names for their adapters count. If a card is missing, or the
/// driver is another, one name stands for different slots.
fn misplaced_rails<'a>(
    host: &Host<'a>,
    fellows: &[&Host<'a>],
) -> impl Iterator<Item = Misplaced<'a>> {
    let alike: Vec<_> = fellows.iter().filter(|it| it.rails.keys().eq(host.rails.keys())).collect();
    host.rails.iter().filter_map(move |(&rail, &at)| {
        let (expected, agreeing) = agreed(alike.iter().map(|it| it.rails[&rail].node))?;
        (expected != at.node).then_some(Misplaced { host: host.name, rail, at, expected, agreeing })
    })
}

/// Groups the rails that one mistake explains: those of one host, or two that have changed places.
fn by_mistake(misplaced: Vec<Misplaced<'_>>) -> Vec<Vec<Misplaced<'_>>> {
    let mut groups: Vec<Vec<Misplaced<'_>>> = Vec::new();
    // The groups of one rail, by the leaf that it is on and the leaf that it belongs on.
    let mut single = HashMap::<(usize, usize), usize>::new();
    for (_, of_host) in &misplaced.into_iter().chunk_by(|it| it.host) {
        let of_host: Vec<_> = of_host.collect();
        if let [only] = &of_host[..] {
            if let Some(other) = single.remove(&(only.expected, only.at.node)) {
                groups[other].extend(of_host);
                continue;
            }
            single.insert((only.at.node, only.expected), groups.len());
        }
        groups.push(of_host);
    }
    groups
}

fn wrong_leaf(graph: &FabricGraph<'_>, rails: &[Misplaced<'_>]) -> Located {
    let title = |it: &Misplaced<'_>| format!("{} {}", it.host, it.rail.0);
    let (summary, step) = match rails {
        [a, b] if (a.at.node, b.at.node) == (b.expected, a.expected) => (
            format!("The cables of {} and {} are swapped", title(a), title(b)),
            "Swap the two cables, at the hosts' ends or at the leaves'".to_owned(),
        ),
        [only] => (
            format!(
                "{} is cabled to {}, which is another rail's leaf",
                title(only),
                graph.title(only.at.node)
            ),
            format!("Move that cable to {}", graph.title(only.expected)),
        ),
        _ => (
            format!("{} rails of {} are cabled to other rails' leaves", rails.len(), rails[0].host),
            "Move each cable to the leaf of its rail".to_owned(),
        ),
    };
    let line = |it: &Misplaced<'_>| {
        let (ends, leaf) = (both_ends(graph, it.at.link), graph.title(it.expected));
        format!(
            "a cable joins {ends}; the {} of {} hosts beside it is on {leaf}",
            it.rail.0, it.agreeing
        )
    };
    let check = format!(
        "First check that {} gives its adapters the same names as the others do. On it",
        shell::name(rails[0].host, "the host")
    );
    let finding = Finding::warning("fabric.wrong-leaf", Cause::MISCABLED, summary)
        .confidence(Confidence::Likely)
        .evidence_lines(crate::evidence::first_lines(rails.iter().map(line)))
        .evidence("traffic within those rails crosses the spines, where it should stay in one leaf")
        .next_command(check, "ls -l /sys/class/infiniband")
        .next(step);
    Located::at_links(finding, rails.iter().map(|it| it.at.link))
}

/// A host that has most of its fellows' rails, and not all. One with half or fewer is of another kind.
fn missing_rails(
    graph: &FabricGraph<'_>,
    host: &Host<'_>,
    fellows: &[&Host<'_>],
) -> Option<Located> {
    let leaves = |it: &Host<'_>| it.rails.values().map(|it| it.node).sorted().collect::<Vec<_>>();
    let more = fellows.iter().filter(|it| it.rails.len() > host.rails.len()).count();
    let own_family = (more >= 2).then(|| family(host.name))?;
    let alike: Vec<_> = fellows.iter().filter(|it| family(it.name) == own_family).collect();
    let (mut lacking, agreeing) = agreed(alike.iter().map(|it| leaves(it)))?;
    let (has, usual) = (host.rails.len(), lacking.len());
    for leaf in leaves(host) {
        lacking.remove(lacking.iter().position(|&it| it == leaf)?);
    }
    // The rail may be there after all, as an adapter that has no name or does not answer.
    let may_be_there = |&leaf: &usize| {
        graph.adapters_of(leaf).any(|it| graph.nodes[it.node].host_and_device().is_none())
            || graph.fabric.unanswered.iter().any(|it| graph.node_at(&it.at) == Some(leaf))
            || graph.nodes[leaf].answers_in_part
    };
    if lacking.is_empty() || 2 * has <= usual || lacking.iter().any(may_be_there) {
        return None;
    }
    let summary = format!("{} has {has} of its {usual} rails in the fabric", host.name);
    let line = |&leaf: &usize| {
        format!("it lacks a link to {}, which {agreeing} hosts beside it have", graph.title(leaf))
    };
    let finding = Finding::warning("fabric.missing-rail", Cause::LINK_DOWN, summary)
        .confidence(Confidence::Likely)
        .evidence_lines(lacking.iter().dedup().map(line))
        .next_command(
            format!("See which port is down, and why. On {}", shell::name(host.name, "the host")),
            "rdmalens doctor",
        );
    Some(Located::at_switches(finding, lacking.into_iter().dedup()))
}
