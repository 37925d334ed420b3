//! Switches that have fewer uplinks than their fellows.
//!
//! A switch's fellows are those of its tier that are cabled to the same upper switches.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use model::fabric::{FabricGraph, Neighbour};
use model::text::counted;
use model::{Cause, Confidence, Finding};

use super::located::Located;
use super::names::{both_ends, family_of, hosts_behind, ports};
use crate::evidence::{first_few, first_lines};

/// Where the place of a missing cable cannot be told, up to this many free ports are named.
const MOST_FREE_PORTS: usize = 4;
const FIND_THE_CABLE: &str =
    "Look at those ports' lights and cables. Reseat each cable at both ends, or swap it";

/// For one switch, the number of its links to each upper switch.
type Uplinks = BTreeMap<usize, usize>;

/// A switch that lacks uplinks.
struct Shortage {
    switch: usize,
    has: usize,
    usual: usize,
    fellows: Vec<usize>,
    /// The upper switches to which it has too few links, and how many are missing.
    missing: Uplinks,
}

pub(super) fn judge(graph: &FabricGraph<'_>) -> Vec<Located> {
    let of_switch = |switch| graph.uplinks(switch).map(|it| it.node).counts().into_iter().collect();
    let uplinks: Vec<Uplinks> = graph.switches().map(of_switch).collect();
    let unanswered: BTreeSet<usize> =
        graph.fabric.unanswered.iter().filter_map(|it| graph.node_at(&it.at)).collect();
    let is_known =
        |&switch: &usize| !unanswered.contains(&switch) && !graph.nodes[switch].answers_in_part;
    let mut shortages: Vec<Shortage> =
        graph.switches().filter(is_known).filter_map(|it| shortage(graph, &uplinks, it)).collect();

    // If many switches lack their links to one upper switch, the fault is there.
    let lacking = shortages.iter().flat_map(|it| it.missing.keys()).copied().counts();
    let is_at_fault = |&(upper, count): &(usize, usize)| {
        let served = graph.downlinks(upper).map(|it| it.node).unique().count();
        count >= 3 && 4 * count >= served
    };
    let mut found = Vec::new();
    for (upper, _) in lacking.into_iter().filter(is_at_fault).sorted() {
        found.push(lacks_downlinks(graph, upper, &shortages));
        shortages.retain_mut(|it| it.missing.remove(&upper).is_none() || !it.missing.is_empty());
    }
    shortages.sort_by_key(|it| (graph.tier(it.switch), it.has * 1000 / it.usual, it.switch));
    found.extend(shortages.iter().map(|it| lacks_uplinks(graph, it)));
    found.extend(loops(graph).map(Located::from));
    found
}

/// Such cables are used to test ports, so they are only noted.
fn loops(graph: &FabricGraph<'_>) -> Option<Finding> {
    let is_loop =
        |&link: &usize| graph.link_nodes[link].is_some_and(|[a, b]| a == b && graph.is_switch(a));
    let lines =
        first_lines((0..graph.link_nodes.len()).filter(is_loop).map(|it| both_ends(graph, it)));
    let summary = "Some cables lead from a switch back to itself, and carry no traffic";
    (!lines.is_empty())
        .then(|| Finding::info("fabric.loops", Cause::MISCABLED, summary).evidence_lines(lines))
}

/// The largest value that is reached by half of `values`, or by a third of them and at least two.
/// It is not simply the most common one, because in a neglected fabric most switches lack a cable.
fn usual(values: impl Iterator<Item = usize>) -> usize {
    let largest_first: Vec<usize> = values.sorted().rev().collect();
    let count = largest_first.len();
    let reached_by = count.div_ceil(3).max(2).min(count.div_ceil(2));
    largest_first.get(reached_by.saturating_sub(1)).copied().unwrap_or(0)
}

/// The fellows that have the same number of links to each upper switch, all of this switch's, and
/// up to a quarter more. They show how it was meant to be, even if most switches lack a cable.
fn fully_cabled(uplinks: &[Uplinks], switch: usize, fellows: &[usize]) -> Option<Vec<usize>> {
    let (own, total) = (&uplinks[switch], |it: &Uplinks| it.values().sum::<usize>());
    let is_full = |&fellow: &usize| {
        let theirs = &uplinks[fellow];
        theirs.values().all_equal()
            && own.iter().all(|(upper, count)| theirs.get(upper) >= Some(count))
            && (total(own) + 1..=total(own) * 4 / 3).contains(&total(theirs))
    };
    let full: Vec<usize> = fellows.iter().copied().filter(is_full).collect();
    (full.len() >= 2 || (full.len() == 1 && fellows.len() <= 3)).then_some(full)
}

fn shortage(graph: &FabricGraph<'_>, uplinks: &[Uplinks], switch: usize) -> Option<Shortage> {
    let (own, tier) = (&uplinks[switch], graph.tier(switch));
    let beside = own.keys().flat_map(|&upper| graph.downlinks(upper).map(|it| it.node).unique());
    let shared = beside.filter(|&it| it != switch && graph.tier(it) == tier).counts();
    let is_alike = |it: usize| graph.nodes[it].device_id == graph.nodes[switch].device_id;
    let fellows: Vec<usize> = shared
        .into_iter()
        .filter(|&(it, count)| 2 * count >= own.len() && is_alike(it))
        .map(|it| it.0)
        .sorted()
        .collect();
    let total = |it: usize| uplinks[it].values().sum::<usize>();
    let has = total(switch);
    let (fellows, itself) = fully_cabled(uplinks, switch, &fellows)
        .map_or((fellows, Some(switch)), |full| (full, None));
    let all = || fellows.iter().copied().chain(itself);
    let usual_total = usual(all().map(total));
    // With as many as the others, it is at fault only if nearly all of them agree where theirs go.
    let agreeing =
        || fellows.iter().map(|&it| &uplinks[it]).counts().into_values().max().unwrap_or(0);
    if has > usual_total || (has == usual_total && 4 * agreeing() < 3 * fellows.len().max(3)) {
        return None;
    }
    // A switch that is partly filled, or that serves other hosts, may be meant to have far fewer.
    let served = |it: usize| graph.adapters_of(it).count() + graph.downlinks(it).count();
    if served(switch) == 0 {
        return None;
    }
    if 4 * (usual_total - has) > usual_total {
        let families = |it: usize| graph.adapters_of(it).map(|it| family_of(graph, it.node));
        let own: BTreeSet<String> = families(switch).collect();
        let has_like_hosts =
            tier > 1 || fellows.iter().flat_map(|&it| families(it)).any(|it| own.contains(&it));
        let is_worse_off = served(switch) * usual_total > has * usual(all().map(served));
        if !has_like_hosts || !is_worse_off {
            return None;
        }
    }
    let uppers: BTreeSet<usize> = all().flat_map(|it| uplinks[it].keys()).copied().collect();
    let count = |it: usize, upper: usize| uplinks[it].get(&upper).copied().unwrap_or(0);
    let lack = |upper: usize| {
        (upper, usual(all().map(|it| count(it, upper))).saturating_sub(count(switch, upper)))
    };
    let mut missing: Uplinks = uppers.into_iter().map(lack).filter(|it| it.1 > 0).collect();
    if missing.keys().any(|&upper| graph.nodes[upper].answers_in_part) {
        return None;
    }
    // A switch that has very many of its uplinks elsewhere was meant to.
    if has == usual_total && !(1..=(has / 4).max(1)).contains(&missing.values().sum()) {
        return None;
    }
    // Where each switch is cabled to its own choice of upper ones, the far end cannot be told.
    if has < usual_total && missing.values().sum::<usize>() > usual_total - has {
        missing.clear();
    }
    Some(Shortage { switch, has, usual: usual_total, fellows, missing })
}

/// The ports of `switch` on which cables to `other` are probably missing: those that are free here,
/// and that switches like it use for `other`.
fn likely_ports(
    graph: &FabricGraph<'_>,
    switch: usize,
    like_it: &[usize],
    other: usize,
    count: usize,
) -> String {
    let used: BTreeSet<u8> = graph.neighbours[switch].iter().map(|it| it.port).collect();
    let to_other =
        like_it.iter().flat_map(|&it| &graph.neighbours[it]).filter(|it| it.node == other);
    let votes = to_other.map(|it| it.port).counts();
    let common = votes
        .into_iter()
        .filter(|(port, votes)| !used.contains(port) && 2 * votes >= like_it.len());
    let common: Vec<u8> = common.map(|it| it.0).sorted().collect();
    let last = graph.nodes[switch].ports.or(used.last().copied()).unwrap_or(0);
    let free: Vec<u8> = (1..=last).filter(|it| !used.contains(it)).collect();
    // A switch's cables to one neighbour are usually side by side.
    let own: Vec<u8> =
        graph.neighbours[switch].iter().filter(|it| it.node == other).map(|it| it.port).collect();
    let is_inside = |it: &u8| own.first() < Some(it) && Some(it) < own.last() && !own.is_empty();
    let is_beside = |it: &u8| own.iter().any(|port| port.abs_diff(*it) == 1);
    let [inside, beside] = [&is_inside as &dyn Fn(&u8) -> bool, &is_beside]
        .map(|it| free.iter().copied().filter(it).collect());
    let name = graph.title(switch);
    match [&common, &free, &inside, &beside].into_iter().find(|it: &&Vec<u8>| it.len() == count) {
        Some(exact) => format!("{name} {}", ports(exact)),
        None if (1..=MOST_FREE_PORTS).contains(&free.len()) => {
            format!("{name} (free: {})", ports(&free))
        }
        None => name,
    }
}

/// `1 link missing, probably between leaf1 port 9 and spine1 port 1`.
fn missing_line(graph: &FabricGraph<'_>, shortage: &Shortage, upper: usize) -> String {
    let (switch, count) = (shortage.switch, shortage.missing[&upper]);
    let other_uppers: Vec<usize> =
        graph.uplinks(switch).map(|it| it.node).filter(|&it| it != upper).unique().collect();
    let near = likely_ports(graph, switch, &shortage.fellows, upper, count);
    let far = likely_ports(graph, upper, &other_uppers, switch, count);
    format!("{} missing, probably between {near} and {far}", counted(count as u64, "link"))
}

fn lacks_uplinks(graph: &FabricGraph<'_>, shortage: &Shortage) -> Located {
    let Shortage { switch, has, usual, missing, .. } = shortage;
    let uplinks = counted(*has as u64, "uplink");
    let name = graph.title(*switch);
    let finding = match has < usual {
        true => Finding::warning(
            "fabric.missing-uplinks",
            Cause::LINK_DOWN,
            format!("{name} has {uplinks}, where switches like it have {usual}"),
        ),
        false => Finding::warning(
            "fabric.wrong-spine",
            Cause::MISCABLED,
            format!("The {uplinks} of {name} are not spread as those of switches like it are"),
        ),
    };
    // A missing cable may be there, with its other end on the wrong switch.
    let usual_count = |upper: usize| {
        shortage
            .fellows
            .iter()
            .map(|&it| graph.uplinks(it).filter(|it| it.node == upper).count())
            .max()
    };
    let counts = graph.switches_of(*switch).map(|it| it.node).counts();
    let is_extra = |it: &&Neighbour| {
        graph.tier(it.node) >= graph.tier(*switch) && Some(counts[&it.node]) > usual_count(it.node)
    };
    let extra = graph.switches_of(*switch).filter(is_extra).map(|it| both_ends(graph, it.link));
    let extra = first_few(
        extra.map(|it| format!("unlike them, it has a link between {it}")),
        MOST_FREE_PORTS,
    );
    let finding = finding
        .confidence(Confidence::Likely)
        .evidence_lines(first_lines(missing.keys().map(|&it| missing_line(graph, shortage, it))))
        .evidence_lines(&extra)
        .evidence_lines(hosts_behind(graph, *switch))
        .next(if missing.is_empty() || !extra.is_empty() {
            "Compare its ports with the cabling plan"
        } else {
            FIND_THE_CABLE
        });
    let missing_links = missing.keys().map(|&upper| [*switch, upper]).collect();
    Located { missing_links, ..Located::at_switches(finding, [*switch]) }
}

fn lacks_downlinks(graph: &FabricGraph<'_>, upper: usize, shortages: &[Shortage]) -> Located {
    let lower: Vec<&Shortage> =
        shortages.iter().filter(|it| it.missing.contains_key(&upper)).collect();
    let links = counted(lower.iter().map(|it| it.missing[&upper] as u64).sum(), "link");
    let summary = format!(
        "{} lacks {links}, to {} of the switches beneath it",
        graph.title(upper),
        lower.len()
    );
    let finding = Finding::warning("fabric.missing-downlinks", Cause::LINK_DOWN, summary)
        .confidence(Confidence::Likely)
        .evidence_lines(first_lines(lower.iter().map(|it| missing_line(graph, it, upper))))
        .next("Look at that switch first: its log, its temperature, and whether those ports are disabled")
        .next(FIND_THE_CABLE);
    let missing_links = lower.iter().map(|it| [it.switch, upper]).collect();
    Located { missing_links, ..Located::at_switches(finding, [upper]) }
}
