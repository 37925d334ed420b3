//! Switches and adapters that have a link, and do not answer. All ports that lead to one share a
//! finding.

use itertools::Itertools;
use model::fabric::{FabricGraph, FabricNode, UnansweredPort};
use model::grouping::group_in_order;
use model::text::counted;
use model::{Cause, Confidence, Finding};

use super::located::Located;
use super::names::{both_ends, host_list, hosts_behind};
use crate::evidence::first_lines;

const LOOK_AT_SWITCH: &str = "Look at the switch's lights and its log. It may still pass traffic, but its routes cannot be changed, so restart it when you can";
const KEYS: &str = "If the fabric is protected with M_Keys, no node answers without one. Read it with ibnetdiscover on the manager's host, and give that file to `rdmalens fabric`";
const LOOK_AT_HOST: &str =
    "Look at that host. It may be starting or hung, or its driver may not be loaded";

pub(super) fn judge(graph: &FabricGraph<'_>) -> Vec<Located> {
    let key = |port: &UnansweredPort| {
        (leads_to_switch(graph, port), port.peer.as_ref().map(|it| it.guid))
    };
    let groups = group_in_order(graph.fabric.unanswered.iter().map(|it| (key(it), it)));
    let silent = groups.iter().map(|((is_switch, _), ports)| unanswered(graph, *is_switch, ports));
    let in_part = (0..graph.nodes.len()).filter(|&it| graph.nodes[it].answers_in_part);
    silent.chain(in_part.map(|it| answers_in_part(graph, it))).collect()
}

/// If the subnet manager does not know, the port is taken to be like the nearest one with a link.
fn leads_to_switch(graph: &FabricGraph<'_>, port: &UnansweredPort) -> bool {
    port.is_switch.unwrap_or_else(|| {
        let Some(switch) = graph.node_at(&port.at).filter(|&it| graph.is_switch(it)) else {
            return true;
        };
        let known = graph.adapters_of(switch).chain(graph.switches_of(switch));
        known
            .min_by_key(|it| it.port.abs_diff(port.at.port))
            .is_none_or(|it| graph.is_switch(it.node))
    })
}

fn unanswered(graph: &FabricGraph<'_>, is_switch: bool, ports: &[&UnansweredPort]) -> Located {
    let (first, peer) = (graph.end_title(&ports[0].at), ports[0].peer.as_ref());
    let more = if ports.len() > 1 {
        format!(" and {}", counted(ports.len() as u64 - 1, "more port"))
    } else {
        String::new()
    };
    let kind = if is_switch { "switch" } else { "adapter" };
    let summary = match peer {
        Some(peer) if is_switch => format!("The switch {} does not answer", peer.name),
        Some(peer) => format!("The adapter {}, on {first}, does not answer", peer.name),
        None => format!(
            "Nothing answers behind {first}{more}, where a{} {kind} seems to be",
            if is_switch { "" } else { "n" }
        ),
    };
    let line = |it: &&UnansweredPort| match &it.peer {
        Some(peer) => format!("{} has a link to its port {}", graph.end_title(&it.at), peer.port),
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
            .next(LOOK_AT_SWITCH),
        false => Finding::warning("fabric.silent-adapter", Cause::NODE_SILENT, summary)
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
        format!("{} gives its GUID, and does not answer about all of its ports", graph.title(node));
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
                .map(|it| format!("it was reached over the link between {}", both_ends(graph, it))),
        )
        .evidence_lines(hosts_behind(graph, node));
    match graph.is_switch(node) {
        true => Located::at_switches(finding, [node]),
        false => Located::at_links(finding, links()),
    }
}
