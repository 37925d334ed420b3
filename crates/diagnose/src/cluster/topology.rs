//! Finds a cluster's nodes in the topology that the user gave.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use itertools::Itertools;
use model::cluster::without_rank;
use model::fabric::{FabricGraph, FabricResult, Guid, SlurmSwitch, Topology};
use model::hostlist;
use model::machine::Port;
use model::text::counted;

use super::facts::{ClusterFacts, NodeFacts};
use super::rail::ClusterRail;
use super::switch_map::{SwitchGroup, SwitchMap};
use crate::evidence::first_few;

const MOST_DETAILS: usize = 4;

/// One switch of either kind of topology.
#[derive(Default)]
struct Switch {
    name: String,
    above: Vec<usize>,
    details: Vec<String>,
}

/// A host's link to a switch, with the host's name for the adapter if the topology has that.
type HostLink = (String, usize);

/// A topology, ready to look nodes up in.
#[derive(Default)]
pub struct TopologyIndex {
    switches: Vec<Switch>,
    by_port_guid: HashMap<Guid, Vec<usize>>,
    by_host: HashMap<String, Vec<HostLink>>,
    is_infiniband: bool,
}

impl TopologyIndex {
    /// Indexes either kind of topology.
    pub fn new(topology: &Topology) -> Self {
        match topology {
            Topology::Fabric(fabric) => Self::of_fabric(fabric),
            Topology::Slurm(switches) => Self::of_slurm(switches),
        }
    }

    fn of_slurm(all: &[SlurmSwitch]) -> Self {
        let switches =
            all.iter().map(|it| Switch { name: it.name.clone(), ..Switch::default() }).collect();
        let mut index = Self { switches, ..Self::default() };
        let by_name: HashMap<&String, usize> =
            all.iter().enumerate().map(|(at, it)| (&it.name, at)).collect();
        for (switch, it) in all.iter().enumerate() {
            it.nodes.iter().for_each(|host| index.add_host(host, "", switch));
            for lower in it.switches.iter().filter_map(|name| by_name.get(name)) {
                index.switches[*lower].above.push(switch);
            }
        }
        index
    }

    fn of_fabric(fabric: &FabricResult) -> Self {
        let graph = FabricGraph::new(fabric);
        let mut index = Self { is_infiniband: true, ..Self::default() };
        let mut faults = HashMap::<usize, Vec<&String>>::new();
        for fault in &fabric.faults {
            let ends = fault.links.iter().filter_map(|&it| *graph.link_nodes.get(it)?);
            let between_switches =
                ends.filter(|it| it.iter().all(|&node| graph.is_switch(node))).flatten();
            for switch in
                between_switches.chain(fault.missing_links.iter().flatten().copied()).unique()
            {
                faults.entry(switch).or_default().push(&fault.summary);
            }
        }
        for switch in graph.switches() {
            let name = graph.title(switch);
            let uplink = |it: &model::fabric::Neighbour| {
                format!("port {} to {} port {}", it.port, graph.title(it.node), it.far_port)
            };
            let uplinks = first_few(graph.uplinks(switch).map(uplink), MOST_DETAILS).join(", ");
            let count = counted(graph.uplinks(switch).count() as u64, "uplink");
            let uplinks = (!uplinks.is_empty()).then(|| format!("{name} has {count}: {uplinks}"));
            let known = faults
                .remove(&switch)
                .into_iter()
                .flatten()
                .map(|it| format!("the topology shows: {it}"));
            let details = first_few(known, MOST_DETAILS).into_iter().chain(uplinks).collect();
            let above = graph.uplinks(switch).map(|it| it.node).unique().collect();
            index.switches.push(Switch { name, above, details });
            for adapter in graph.adapters_of(switch) {
                for guid in fabric.links[adapter.link].ends().iter().filter_map(|it| it.port_guid) {
                    index.by_port_guid.entry(guid).or_default().push(switch);
                }
                if let Some((host, device)) = graph.nodes[adapter.node].host_and_device() {
                    index.add_host(host, device, switch);
                }
            }
        }
        index
    }

    fn add_host(&mut self, host: &str, device: &str, switch: usize) {
        for name in spellings(host).dedup() {
            self.by_host.entry(name).or_default().push((device.to_owned(), switch));
        }
    }

    /// The switches that a node's port on this rail may be on. A GUID is surest. Without one, and
    /// without the adapter's name, it is all the host's switches, which then count as one leaf.
    fn leaves_of(&self, node: &NodeFacts, rail: &ClusterRail, index: usize) -> BTreeSet<usize> {
        let (machine, request) = (node.snapshot.as_ref().map(|it| &it.machine), rail.port(index));
        let port = machine
            .zip(request)
            .and_then(|(machine, it)| machine.ports.iter().find(|port| it.matches(&port.name)));
        // On InfiniBand, the lower half of a port's first GID is its GUID.
        let by_guid =
            |port: &Port| self.by_port_guid.get(&Guid(port.gids.first()?.value.to_bits() as u64));
        // If the topology has another of the node's ports and not this one, it is of another network.
        if let Some((port, machine)) = port.zip(machine)
            && machine.ports.iter().any(|it| by_guid(it).is_some())
        {
            return by_guid(port).into_iter().flatten().copied().collect();
        }
        let names =
            [without_rank(&node.name), &node.host].into_iter().chain(machine.map(|it| &*it.name));
        let Some(links) = names.flat_map(spellings).find_map(|it| self.by_host.get(&it)) else {
            return BTreeSet::new();
        };
        let is_own = |link: &&HostLink| request.is_some_and(|it| it.device == link.0);
        let has_own = links.iter().any(|it| is_own(&it));
        links.iter().filter(|it| !has_own || is_own(it)).map(|it| it.1).collect()
    }

    /// Where the nodes' ports on this rail are.
    pub fn map(&self, facts: &ClusterFacts, rail: &ClusterRail) -> SwitchMap {
        let mut by_leaves = BTreeMap::<BTreeSet<usize>, BTreeSet<usize>>::new();
        for (index, node) in facts.nodes.iter().enumerate() {
            by_leaves.entry(self.leaves_of(node, rail, index)).or_default().insert(index);
        }
        by_leaves.remove(&BTreeSet::new());
        let mut beneath = BTreeMap::<usize, BTreeSet<usize>>::new();
        for (leaves, nodes) in &by_leaves {
            let (mut seen, mut open) = (leaves.clone(), Vec::from_iter(leaves.iter().copied()));
            while let Some(lower) = open.pop() {
                for &upper in self.switches[lower].above.iter().filter(|&&it| seen.insert(it)) {
                    beneath.entry(upper).or_default().extend(nodes);
                    open.push(upper);
                }
            }
        }
        let mut by_nodes = BTreeMap::<BTreeSet<usize>, BTreeSet<usize>>::new();
        beneath
            .into_iter()
            .for_each(|(upper, nodes)| _ = by_nodes.entry(nodes).or_default().insert(upper));
        let leaves = by_leaves.into_iter().map(|(switches, nodes)| self.group(&switches, nodes));
        let upper = by_nodes.into_iter().map(|(nodes, switches)| self.group(&switches, nodes));
        SwitchMap::new(leaves.collect(), upper.collect(), self.is_infiniband)
    }

    fn group(&self, switches: &BTreeSet<usize>, nodes: BTreeSet<usize>) -> SwitchGroup {
        let all = || switches.iter().map(|&it| &self.switches[it]);
        let name = match all()
            .all(|it| it.name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c)))
        {
            true => hostlist::compress(all().map(|it| &*it.name)),
            false => first_few(all().map(|it| it.name.clone()), MOST_DETAILS).join(", "),
        };
        let details = first_few(all().flat_map(|it| it.details.clone()), 2 * MOST_DETAILS);
        SwitchGroup { name, nodes, details }
    }
}

/// A host's name in lower case, and then without its domain.
fn spellings(host: &str) -> impl Iterator<Item = String> {
    let is_address = hostlist::split_port(host).0.parse::<IpAddr>().is_ok();
    let short = host.split_once('.').filter(|_| !is_address).map(|it| it.0);
    [host].into_iter().chain(short).map(str::to_lowercase)
}
