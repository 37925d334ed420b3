//! The hosts of a fabric, each with the leaves that its rails are on.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use model::fabric::{FabricGraph, Neighbour};

/// More adapters than this under one name are several hosts that share it.
const MOST_RAILS: usize = 64;

/// A host's name for an adapter, and the adapter's port.
pub(super) type Rail<'a> = (&'a str, u8);

pub(super) struct Host<'a> {
    pub name: &'a str,
    /// The chip of its first adapter.
    pub chip: Option<u16>,
    /// Each rail's link to its leaf.
    pub rails: BTreeMap<Rail<'a>, Neighbour>,
}

impl Host<'_> {
    /// The leaf of each rail.
    pub fn leaves(&self) -> impl Iterator<Item = usize> {
        self.rails.values().map(|it| it.node)
    }
}

pub(super) struct Hosts<'a> {
    /// Those whose rails each have a name of their own.
    pub all: Vec<Host<'a>>,
    /// For each leaf, its rails with the indexes of their hosts.
    on_leaf: HashMap<usize, Vec<(usize, Rail<'a>)>>,
}

impl<'a> Hosts<'a> {
    pub fn new(graph: &FabricGraph<'a>) -> Self {
        let mut by_name = BTreeMap::<&str, (Option<u16>, Vec<(Rail<'_>, Neighbour)>)>::new();
        for adapter in (0..graph.nodes.len()).filter(|&it| graph.is_host_adapter(it)) {
            let Some((host, device)) = graph.nodes[adapter].host_and_device() else { continue };
            let (_, links) =
                by_name.entry(host).or_insert((graph.nodes[adapter].device_id, Vec::new()));
            links.extend(graph.switches_of(adapter).map(|it| ((device, it.port), *it)));
        }
        let host = |(name, (chip, links)): (&'a str, (_, Vec<_>))| {
            let (count, rails) = (links.len(), BTreeMap::from_iter(links));
            (rails.len() == count && (1..=MOST_RAILS).contains(&count)).then_some(Host {
                name,
                chip,
                rails,
            })
        };
        let all: Vec<Host<'a>> = by_name.into_iter().filter_map(host).collect();
        let mut on_leaf = HashMap::<usize, Vec<_>>::new();
        for (index, host) in all.iter().enumerate() {
            host.rails
                .iter()
                .for_each(|(&rail, it)| on_leaf.entry(it.node).or_default().push((index, rail)));
        }
        Self { all, on_leaf }
    }

    pub fn rails_on(&self, leaf: usize) -> impl Iterator<Item = Rail<'a>> {
        self.on_leaf.get(&leaf).into_iter().flatten().map(|it| it.1)
    }

    /// The other hosts that are on at least half of this one's leaves.
    pub fn fellows(&self, host: &Host<'_>) -> Vec<&Host<'a>> {
        let leaves: BTreeSet<usize> = host.leaves().collect();
        let shared = leaves
            .iter()
            .flat_map(|leaf| self.on_leaf[leaf].iter().map(|it| it.0).dedup())
            .counts();
        let close = shared.into_iter().filter(|it| 2 * it.1 >= leaves.len()).map(|it| it.0);
        close.sorted().map(|it| &self.all[it]).filter(|it| it.name != host.name).collect()
    }
}
