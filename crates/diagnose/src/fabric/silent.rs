//! Switches and adapters that have a link, and do not answer. All ports that lead to one share a
//! finding.

use std::collections::BTreeMap;

use itertools::Itertools;
use model::fabric::{FabricGraph, FabricNode, UnansweredPort};
use model::text::counted;
use model::{Cause, Confidence, Finding};

use super::located::Located;
use super::names::{both_ends, host_list, hosts_behind};
use crate::evidence::first_lines;

const LOOK_AT_SWITCH: &str = "Look at the switch's lights and its log. It may still pass traffic, but its routes cannot be changed, so restart it when you can";
const KEYS: &str = "If the fabric is protected with M_Keys, no node answers without one. Read it with ibnetdiscover on the manager's host, and give that file to `rdmalens fabric`";
const LOOK_AT_HOST: &str =
    "Look at that host. It may be starting or hung, or its driver may not be loaded";

/// A switch passes on the queries for its adapters. If this many of them are silent, it is the
/// more likely cause.
const LEAST_FOR_A_SWITCH: usize = 3;

/// Whether part of the fabric may be hidden behind a switch.
pub(super) fn has_silent_switch(graph: &FabricGraph<'_>) -> bool {
    graph.fabric.switches.iter().any(|it| it.answers_in_part)
        || graph.fabric.unanswered.iter().any(|it| leads_to_switch(graph, it))
}

pub(super) fn judge(graph: &FabricGraph<'_>) -> Vec<Located> {
    let is_in_part = |node: usize| graph.nodes[node].answers_in_part;
    // A switch that answers only in part explains the silence of whatever is behind it.
    let ports =
        graph.fabric.unanswered.iter().filter(|it| !graph.node_at(&it.at).is_some_and(is_in_part));
    let is_explained = |node: usize| {
        !graph.is_switch(node) && graph.switches_of(node).any(|it| is_in_part(it.node))
    };
    let (to_switches, to_adapters): (Vec<_>, Vec<_>) =
        ports.partition(|it| leads_to_switch(graph, it));
    let on_switch = to_adapters.iter().map(|it| (it.at.guid, &it.at.name)).counts();

    let mut groups = BTreeMap::<_, Vec<&UnansweredPort>>::new();
    let peer = |it: &UnansweredPort| it.peer.as_ref().and_then(|it| it.guid);
    to_switches.into_iter().for_each(|it| groups.entry((true, peer(it))).or_default().push(it));
    for port in to_adapters {
        let is_one_of_many = on_switch[&(port.at.guid, &port.at.name)] >= LEAST_FOR_A_SWITCH;
        groups
            .entry((false, if is_one_of_many { port.at.guid } else { peer(port) }))
            .or_default()
            .push(port);
    }
    let silent = groups.iter().map(|((is_switch, _), ports)| unanswered(graph, *is_switch, ports));
    let in_part = (0..graph.nodes.len()).filter(|&it| is_in_part(it) && !is_explained(it));
    silent.chain(in_part.map(|it| answers_in_part(graph, it))).collect()
}

/// If the subnet manager does not know, the port is taken to be like the nearest one with a link.
fn leads_to_switch(graph: &FabricGraph<'_>, port: &UnansweredPort) -> bool {
    port.is_switch.unwrap_or_else(|| {
        let Some(switch) = graph.node_at(&port.at).filter(|&it| graph.is_switch(it)) else {
            return true;
        };
        // The aggregation node is on an extra port after the last connector, such as 41 or 65.
        if port.at.port % 2 == 1 && Some(port.at.port) == graph.nodes[switch].ports {
            return false;
        }
        let known = graph.adapters_of(switch).chain(graph.switches_of(switch));
        known
            .min_by_key(|it| it.port.abs_diff(port.at.port))
            .is_none_or(|it| graph.is_switch(it.node))
    })
}

fn unanswered(graph: &FabricGraph<'_>, is_switch: bool, ports: &[&UnansweredPort]) -> Located {
    let first = graph.end_title(&ports[0].at);
    let peer = ports[0].peer.as_ref().filter(|_| is_switch || ports.len() == 1);
    let is_on_one_switch = !is_switch
        && ports.len() >= LEAST_FOR_A_SWITCH
        && ports.iter().map(|it| it.at.guid).all_equal();
    let more = if ports.len() > 1 {
        format!(" and {}", counted(ports.len() as u64 - 1, "more port"))
    } else {
        String::new()
    };
    let kind = if is_switch { "switch" } else { "adapter" };
    let summary = match peer {
        _ if is_on_one_switch => {
            format!("{} adapters on {} do not answer", ports.len(), ports[0].at.name)
        }
        Some(peer) if is_switch => format!("The switch {} does not answer", peer.name),
        Some(peer) => format!("The adapter {}, on {first}, does not answer", peer.name),
        None => format!(
            "Nothing answers behind {first}{more}, where a{} {kind} seems to be",
            if is_switch { "" } else { "n" }
        ),
    };
    let line = |it: &&UnansweredPort| match &it.peer {
        Some(peer) => {
            format!("{} has a link to {} port {}", graph.end_title(&it.at), peer.name, peer.port)
        }
        None => format!("{} has a link", graph.end_title(&it.at)),
    };
    let remembered = peer
        .and_then(|it| it.guid)
        .map(|it| format!("the subnet manager remembers it, with the GUID {it}"));
    let adapters: Vec<FabricNode> = ports
        .iter()
        .flat_map(|it| &it.adapters_behind)
        .map(|name| FabricNode { name: name.clone(), ..FabricNode::default() })
        .filter(|it| !it.is_aggregation_node())
        .collect();
    let behind = host_list(adapters.iter().map(|it| Some(it.host_and_device()?.0)));
    let finding = match is_switch {
        true => Finding::new("fabric.silent-switch", Cause::NODE_SILENT, summary)
            .next_if(graph.fabric.links.is_empty(), KEYS)
            .next_if(ports.len() <= 2, "Reseat or swap the cable first, since one that passes nothing looks the same")
            .next(LOOK_AT_SWITCH),
        false => Finding::warning("fabric.silent-adapter", Cause::NODE_SILENT, summary)
            .next_if(is_on_one_switch, "Unless those hosts are all starting, look at that switch, which passes the queries on")
            .next(LOOK_AT_HOST),
    };
    let finding = finding
        .confidence(if peer.is_some() { Confidence::Certain } else { Confidence::Likely })
        .evidence_lines(remembered)
        .evidence_lines(behind.map(|hosts| format!("behind it, and not read: {hosts}")))
        .evidence_lines(first_lines(ports.iter().map(line)));
    let nodes = ports.iter().filter_map(|it| graph.node_at(&it.at));
    Located::at_switches(finding, nodes.filter(|&it| graph.is_switch(it)).unique())
}

fn answers_in_part(graph: &FabricGraph<'_>, node: usize) -> Located {
    let links = || graph.neighbours[node].iter().map(|it| it.link);
    let summary =
        format!("{} gives its GUID, and leaves other queries unanswered", graph.title(node));
    let finding = match graph.is_switch(node) {
        true => Finding::new("fabric.half-silent-switch", Cause::NODE_SILENT, summary)
            .next(LOOK_AT_SWITCH),
        false => Finding::warning("fabric.half-silent-adapter", Cause::NODE_SILENT, summary)
            .next(LOOK_AT_HOST),
    };
    let finding = finding
        .evidence_lines(
            links()
                .next()
                .filter(|_| !graph.is_switch(node))
                .map(|it| format!("its link joins {}", both_ends(graph, it))),
        )
        .evidence_lines(hosts_behind(graph, node));
    match graph.is_switch(node) {
        true => Located::at_switches(finding, [node]),
        false => Located::at_links(finding, links()),
    }
}
