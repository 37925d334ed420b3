//! GUIDs and LIDs that more than one node has.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use model::fabric::{FabricGraph, Guid, LinkEnd};
use model::{Cause, Finding};

use super::located::Located;
use super::names::hosts_behind;
use super::subnets::Subnets;
use crate::evidence::{first_few, first_lines};

/// One end of one link.
#[derive(Clone, Copy)]
struct Place<'a> {
    node: usize,
    link: usize,
    end: &'a LinkEnd,
    far: &'a LinkEnd,
}

fn places<'a>(graph: &FabricGraph<'a>) -> impl Iterator<Item = Place<'a>> {
    let links = graph.fabric.links.iter().zip(&graph.link_nodes).enumerate();
    links.filter_map(|(link, (it, nodes))| Some((link, it, (*nodes)?))).flat_map(
        |(link, it, [from, to])| {
            [
                Place { node: from, link, end: &it.from, far: &it.to },
                Place { node: to, link, end: &it.to, far: &it.from },
            ]
        },
    )
}

/// Two nodes with one GUID show as two names for it, or as one port that has two links.
pub(super) fn guids(graph: &FabricGraph<'_>) -> Vec<Located> {
    let mut by_guid = BTreeMap::<(bool, Guid), Vec<Place<'_>>>::new();
    for place in places(graph) {
        let guids = [(false, place.end.guid), (true, place.end.port_guid)];
        for key in guids.into_iter().filter_map(|(is_of_port, guid)| Some((is_of_port, guid?))) {
            by_guid.entry(key).or_default().push(place);
        }
    }
    let (mut found, mut reported) = (Vec::new(), BTreeSet::new());
    for ((_, guid), all) in by_guid {
        let twice = all.iter().map(|it| it.end.port).duplicates().next();
        let owners: Vec<Place<'_>> = match twice {
            _ if !all.iter().map(|it| it.node).all_equal() => {
                all.into_iter().unique_by(|it| it.node).collect()
            }
            Some(port) => all.into_iter().filter(|it| it.end.port == port).collect(),
            None => continue,
        };
        // Two copies of one card have the same node GUID and the same port GUID.
        if reported.insert(owners.iter().map(|it| it.node).collect::<BTreeSet<_>>()) {
            let summary =
                format!("{} nodes have the GUID {guid}: {}", owners.len(), names(graph, &owners));
            let finding = Finding::new("fabric.duplicate-guid", Cause::DUPLICATE_ADDRESS, summary)
                .next("Unplug all but one, since a subnet manager cannot tell them apart")
                .next("Give the others GUIDs of their own. On NVIDIA's cards, `mstflint -d DEVICE query` shows the one from the factory");
            found.push(locate(graph, finding, &owners));
        }
    }
    found
}

/// Nodes that share a GUID are left to [`guids`].
pub(super) fn lids(graph: &FabricGraph<'_>, subnets: &Subnets) -> Vec<Located> {
    let with_lid =
        places(graph).filter_map(|it| Some(((subnets.of_link[it.link], it.end.usable_lid()?), it)));
    let by_lid = with_lid.into_group_map().into_iter().sorted_by_key(|it| it.0);
    let finding = |((_, lid), all): ((usize, u16), Vec<Place<'_>>)| {
        let owners: Vec<_> = all
            .into_iter()
            .unique_by(|it| it.node)
            .unique_by(|it| it.end.port_guid.or(it.end.guid))
            .collect();
        let is_one_guid = owners.iter().map(|it| it.end.guid).all_equal();
        (!is_one_guid).then(|| {
            let summary = format!("{} nodes have the LID {lid}: {}", owners.len(), names(graph, &owners));
            let finding = Finding::new("fabric.duplicate-lid", Cause::DUPLICATE_ADDRESS, summary)
                .next_command("Packets for one of them go to the other. Have the master subnet manager sweep again. For opensm, on its host", "pkill -HUP opensm")
                .next("If it stays so, look for a second manager, and for that LID twice in opensm's guid2lid file");
            locate(graph, finding, &owners)
        })
    };
    by_lid.filter_map(finding).collect()
}

fn names(graph: &FabricGraph<'_>, owners: &[Place<'_>]) -> String {
    first_few(owners.iter().map(|it| graph.title(it.node)).unique(), 4).join(", ")
}

fn locate(graph: &FabricGraph<'_>, finding: Finding, owners: &[Place<'_>]) -> Located {
    let line = |it: &Place<'_>| {
        format!("{} is cabled to {}", graph.end_title(it.end), graph.end_title(it.far))
    };
    let behind =
        owners.iter().map(|it| it.node).unique().take(4).filter_map(|it| hosts_behind(graph, it));
    let finding =
        finding.evidence_lines(first_lines(owners.iter().map(line))).evidence_lines(behind);
    let (switches, adapters): (Vec<&Place<'_>>, Vec<_>) =
        owners.iter().partition(|it| graph.is_switch(it.node));
    Located {
        switches: switches.iter().map(|it| it.node).collect(),
        ..Located::at_links(finding, adapters.iter().map(|it| it.link))
    }
}
