//! Hosts whose rails are cabled unlike those of the hosts beside them.
//!
//! In a rail-optimised fabric, the same adapter of each host in a group goes to the same leaf.
//! NCCL relies on that.

use std::collections::HashMap;

use itertools::Itertools;
use model::fabric::{FabricGraph, Neighbour};
use model::{Cause, Confidence, Finding, shell};

use super::hosts::{Host, Hosts, Rail};
use super::located::Located;
use super::names::both_ends;

/// This share of a host's fellows must agree, before the host is said to differ.
const AGREEMENT: f64 = 0.75;

/// A rail that is on one leaf, and should be on another.
struct Misplaced<'a> {
    host: &'a str,
    rail: Rail<'a>,
    at: Neighbour,
    expected: usize,
    agreeing: usize,
}

pub(super) fn judge(graph: &FabricGraph<'_>, hosts: &Hosts<'_>) -> Vec<Located> {
    // A leaf that carries every rail is no rail's own, and any adapter may be on it.
    let is_of_other_rail = |it: &Misplaced<'_>| {
        let counts = hosts.rails_on(it.at.node).counts();
        counts.values().any(|&most| most >= 2 * counts[&it.rail])
    };
    let mut misplaced = Vec::new();
    for host in hosts.all.iter().filter(|it| it.rails.len() > 1) {
        misplaced.extend(misplaced_rails(host, &hosts.fellows(host)).filter(is_of_other_rail));
    }
    by_mistake(misplaced).iter().map(|it| wrong_leaf(graph, it)).collect()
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
