//! An index over a fabric's lists, to go from a node to its neighbours.

use std::collections::{BTreeSet, HashMap};

use super::{FabricNode, FabricResult, Guid, LinkEnd, tiers};

/// Which of a fabric's lists a node is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are the field's own names")]
pub enum NodeKind {
    Switch,
    Adapter,
    Router,
}

/// What one port of a node leads to.
#[derive(Debug, Clone, Copy)]
pub struct Neighbour {
    /// The port of the node whose neighbour this is.
    pub port: u8,
    /// The node at the other end.
    pub node: usize,
    /// That node's port.
    pub far_port: u8,
    /// An index into the fabric's `links`.
    pub link: usize,
}

/// A fabric with its nodes numbered: first the switches, then the adapters, then the routers.
/// So a switch's number is its index in `switches`.
pub struct FabricGraph<'a> {
    /// The lists that this indexes.
    pub fabric: &'a FabricResult,
    /// Every node, by its number.
    pub nodes: Vec<&'a FabricNode>,
    /// For each node, its links in the order of its ports.
    pub neighbours: Vec<Vec<Neighbour>>,
    /// For each link, the nodes at `from` and `to`. `None` if a saved result lacks one of them.
    pub link_nodes: Vec<Option<[usize; 2]>>,
    /// For each switch: 1 for a leaf, 2 for a switch above leaves, and so on.
    pub tiers: Vec<u8>,
    by_identity: HashMap<(Option<Guid>, &'a str), usize>,
    name_counts: HashMap<&'a str, usize>,
}

impl<'a> FabricGraph<'a> {
    /// Indexes `fabric`, and works out its tiers.
    pub fn new(fabric: &'a FabricResult) -> Self {
        let nodes: Vec<_> =
            fabric.switches.iter().chain(&fabric.adapters).chain(&fabric.routers).collect();
        let by_identity =
            nodes.iter().enumerate().map(|(node, it)| ((it.guid, &*it.name), node)).collect();
        let mut name_counts = HashMap::new();
        nodes.iter().for_each(|it| *name_counts.entry(&*it.name).or_default() += 1);
        let neighbours = vec![Vec::new(); nodes.len()];
        let (link_nodes, tiers) = (Vec::new(), Vec::new());
        let mut graph =
            Self { fabric, nodes, neighbours, link_nodes, tiers, by_identity, name_counts };
        for (link, it) in fabric.links.iter().enumerate() {
            let both = graph.node_at(&it.from).zip(graph.node_at(&it.to));
            graph.link_nodes.push(both.map(Into::into));
            let Some((from, to)) = both else { continue };
            let (port, far_port) = (it.from.port, it.to.port);
            graph.neighbours[from].push(Neighbour { port, node: to, far_port, link });
            graph.neighbours[to].push(Neighbour {
                port: far_port,
                node: from,
                far_port: port,
                link,
            });
        }
        graph.neighbours.iter_mut().for_each(|all| all.sort_by_key(|it| it.port));
        let of_switch = |switch| tiers::SwitchLinks {
            hosts: graph.adapters_of(switch).count(),
            switches: graph.switches_of(switch).map(|it| it.node).collect(),
        };
        graph.tiers = tiers::assign(&graph.switches().map(of_switch).collect::<Vec<_>>());
        graph
    }

    /// The node that has this port. Two nodes may have one GUID by mistake, so the name counts too.
    pub fn node_at(&self, end: &LinkEnd) -> Option<usize> {
        self.by_identity.get(&(end.guid, &*end.name)).copied()
    }

    /// The numbers of all switches.
    pub fn switches(&self) -> std::ops::Range<usize> {
        0..self.fabric.switches.len()
    }

    /// Whether the node is a switch.
    pub fn is_switch(&self, node: usize) -> bool {
        node < self.fabric.switches.len()
    }

    /// Whether the node is an adapter in a host, and not a switch, router or aggregation node.
    pub fn is_host_adapter(&self, node: usize) -> bool {
        let first = self.fabric.switches.len();
        (first..first + self.fabric.adapters.len()).contains(&node)
            && !self.nodes[node].is_aggregation_node()
    }

    /// A switch's tier, or 0 for any other node.
    pub fn tier(&self, node: usize) -> u8 {
        self.tiers.get(node).copied().unwrap_or(0)
    }

    /// A node's links to the adapters of hosts.
    pub fn adapters_of(&self, node: usize) -> impl Iterator<Item = &Neighbour> + Clone {
        self.neighbours[node].iter().filter(|it| self.is_host_adapter(it.node))
    }

    /// A node's links to other switches.
    pub fn switches_of(&self, node: usize) -> impl Iterator<Item = &Neighbour> + Clone {
        self.neighbours[node].iter().filter(move |it| self.is_switch(it.node) && it.node != node)
    }

    /// A node's links to switches of a higher tier.
    pub fn uplinks(&self, node: usize) -> impl Iterator<Item = &Neighbour> + Clone {
        self.switches_of(node).filter(move |it| self.tier(it.node) > self.tier(node))
    }

    /// A switch's links to switches of a lower tier.
    pub fn downlinks(&self, node: usize) -> impl Iterator<Item = &Neighbour> + Clone {
        self.switches_of(node).filter(move |it| self.tier(it.node) < self.tier(node))
    }

    /// The hosts' adapters that are reached from `node` by going only down. An adapter gives itself.
    pub fn adapters_below(&self, node: usize) -> BTreeSet<usize> {
        let (mut seen, mut open) = (BTreeSet::from([node]), vec![node]);
        while let Some(upper) = open.pop() {
            let lower = self.neighbours[upper].iter().map(|it| it.node);
            open.extend(lower.filter(|&it| self.tier(it) < self.tier(upper) && seen.insert(it)));
        }
        seen.retain(|&it| self.is_host_adapter(it));
        seen
    }

    /// What to call a node in a sentence. The GUID is added where the name alone would not tell
    /// it from others, as with switches that still have their maker's description.
    pub fn title(&self, node: usize) -> String {
        let FabricNode { name, guid, .. } = self.nodes[node];
        let is_unique = !name.trim().is_empty() && self.name_counts[&**name] == 1;
        match guid.filter(|_| !is_unique) {
            Some(guid) => format!("{} {guid}", name.trim()).trim_start().to_owned(),
            None => name.trim().to_owned(),
        }
    }

    /// `leaf1 port 9`.
    pub fn end_title(&self, end: &LinkEnd) -> String {
        let node =
            self.node_at(end).map_or_else(|| end.name.trim().to_owned(), |it| self.title(it));
        format!("{node} port {}", end.port)
    }
}
