//! Gathers nodes and links, which every source gives twice: once from each end.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use model::fabric::{
    FabricNode, FabricResult, Guid, Link, LinkEnd, NodeKind, SubnetManager, UnansweredPort,
};

/// A node's index in the builder, and one of its ports.
pub(super) type PortOf = (usize, u8);

#[derive(Default)]
pub(super) struct FabricBuilder {
    nodes: Vec<(NodeKind, FabricNode)>,
    by_identity: HashMap<(Option<Guid>, String), usize>,
    /// Each link, with whether each of its ends was listed by itself.
    links: Vec<(Link, [PortOf; 2], [bool; 2])>,
    by_ports: HashMap<[PortOf; 2], usize>,
    pub unanswered: Vec<UnansweredPort>,
    pub subnet_managers: Option<Vec<SubnetManager>>,
    /// The indexes of lines that begin as a record does, and cannot be read.
    pub unread_lines: Vec<usize>,
    /// Whether the source lists only the ports of switches, so that a host's link has one end.
    pub lists_only_switches: bool,
    /// Whether links were left out, because their far ends could be any of several nodes.
    pub has_ambiguous_links: bool,
}

impl FabricBuilder {
    /// Adds the node unless one with the same GUID and name is there, and returns its index.
    pub fn node(&mut self, kind: NodeKind, node: FabricNode) -> usize {
        *self.by_identity.entry((node.guid, node.name.clone())).or_insert_with(|| {
            self.nodes.push((kind, node));
            self.nodes.len() - 1
        })
    }

    /// Whether there is a node with this GUID and name.
    pub fn has(&self, node: &FabricNode) -> bool {
        self.by_identity.contains_key(&(node.guid, node.name.clone()))
    }

    /// An end with the node's name and GUID, and nothing else.
    pub fn end(&self, (node, port): PortOf) -> LinkEnd {
        let FabricNode { name, guid, .. } = &self.nodes[node].1;
        LinkEnd { name: name.clone(), guid: *guid, port, ..LinkEnd::default() }
    }

    pub fn is_switch(&self, node: usize) -> bool {
        self.nodes[node].0 == NodeKind::Switch
    }

    /// Adds a link as the node at `link.from` lists it. `nodes` are those at `from` and `to`.
    pub fn link(&mut self, nodes: [usize; 2], mut link: Link) {
        let mut ports = [(nodes[0], link.from.port), (nodes[1], link.to.port)];
        let order =
            |(node, port): PortOf| (self.is_switch(node), &self.nodes[node].1.name, node, port);
        let is_reversed = order(ports[0]) > order(ports[1]);
        if is_reversed {
            ports.reverse();
            std::mem::swap(&mut link.from, &mut link.to);
        }
        match self.by_ports.entry(ports) {
            Entry::Vacant(entry) => {
                entry.insert(self.links.len());
                self.links.push((link, ports, [!is_reversed, is_reversed]));
            }
            Entry::Occupied(entry) => {
                let (known, _, is_listed) = &mut self.links[*entry.get()];
                is_listed[usize::from(is_reversed)] = true;
                for (known, end) in [(&mut known.from, &link.from), (&mut known.to, &link.to)] {
                    known.lid = known.lid.or(end.lid);
                    known.port_guid = known.port_guid.or(end.port_guid);
                }
                // Only one end of an FDR10 link may know that it is more than QDR.
                let (width, speed) = (known.width.or(link.width), known.speed.max(link.speed));
                *known = std::mem::take(known).with_rate(width, speed);
            }
        }
    }

    /// How many links only one end lists. A whole file has none.
    pub fn links_seen_from_one_end(&self) -> usize {
        let is_missing = |(node, _): PortOf, is_listed: bool| {
            !is_listed && (self.is_switch(node) || !self.lists_only_switches)
        };
        let lacks_end = |(_, ports, listed): &&(Link, [PortOf; 2], [bool; 2])| {
            is_missing(ports[0], listed[0]) || is_missing(ports[1], listed[1])
        };
        self.links.iter().filter(lacks_end).count()
    }

    /// The lists, sorted by name so that they do not depend on where the walk began.
    pub fn finish(mut self) -> FabricResult {
        self.nodes.sort_by_cached_key(|(_, it)| (natural_order(&it.name), it.guid));
        let mut links: Vec<Link> = self.links.into_iter().map(|it| it.0).collect();
        links.sort_by_cached_key(|it| (natural_order(&it.from.name), it.from.guid, it.from.port));
        let (unanswered, subnet_managers) = (self.unanswered, self.subnet_managers);
        let mut fabric = FabricResult { links, unanswered, subnet_managers, ..Default::default() };
        for (kind, node) in self.nodes {
            match kind {
                NodeKind::Switch => fabric.switches.push(node),
                NodeKind::Adapter => fabric.adapters.push(node),
                NodeKind::Router => fabric.routers.push(node),
            }
        }
        fabric
    }
}

/// A key that puts `leaf2` before `leaf10`: each run of digits is preceded by its length.
fn natural_order(name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(name.len() + 8);
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            key.extend([b'0', run.len().min(255) as u8]);
        }
        key.extend(run);
    }
    key
}

/// The text between the first and the last `quote`, and what comes before and after it. A node
/// description may itself hold quotes, which the tools do not escape.
pub(super) fn split_at_quotes(text: &str, quote: char) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once(quote)?;
    let (inside, after) = rest.rsplit_once(quote)?;
    Some((before, inside, after))
}

/// The most bytes of a name that are kept. A description has 64, and a name from a map a few more.
const LONGEST_NAME: usize = 256;

/// A node that has only a GUID and a name.
pub(super) fn named(guid: Option<Guid>, name: &str) -> FabricNode {
    let name = name.trim().char_indices().take_while(|it| it.0 < LONGEST_NAME).map(|it| it.1);
    FabricNode { guid, name: name.collect(), ..FabricNode::default() }
}
