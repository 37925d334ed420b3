//! Which links are in one subnet. Each subnet has its own LIDs and its own manager.

use std::collections::HashMap;

use model::fabric::{FabricGraph, LinkEnd};

pub(super) struct Subnets {
    /// For each link, the number of its subnet, counted from 0.
    pub of_link: Vec<usize>,
    pub count: usize,
}

impl Subnets {
    /// A switch joins all its links. An adapter does not, since each of its ports may be in another
    /// subnet. But the planes of one XDR port have one port GUID, and are in one subnet.
    pub fn new(graph: &FabricGraph<'_>) -> Self {
        let links = &graph.fabric.links;
        let junction = |end: &LinkEnd| {
            let node = graph.node_at(end)?;
            match graph.is_switch(node) {
                true => Some((node, None)),
                false => Some((node, Some(end.port_guid?))),
            }
        };
        let mut links_at = HashMap::<_, Vec<usize>>::new();
        for (link, it) in links.iter().enumerate() {
            it.ends()
                .into_iter()
                .filter_map(junction)
                .for_each(|at| links_at.entry(at).or_default().push(link));
        }
        let (mut of_link, mut count) = (vec![usize::MAX; links.len()], 0);
        for first in 0..links.len() {
            if of_link[first] != usize::MAX {
                continue;
            }
            let mut open = vec![first];
            while let Some(link) = open.pop() {
                of_link[link] = count;
                let junctions = links[link].ends().into_iter().filter_map(junction);
                open.extend(junctions.filter_map(|at| links_at.remove(&at)).flatten());
            }
            count += 1;
        }
        Self { of_link, count }
    }

    /// The subnet of a port that has a link, or of a switch.
    pub fn of_end(&self, graph: &FabricGraph<'_>, end: &LinkEnd) -> Option<usize> {
        let node = graph.node_at(end)?;
        let mut links = graph.neighbours[node].iter();
        Some(self.of_link[links.find(|it| graph.is_switch(node) || it.port == end.port)?.link])
    }
}
