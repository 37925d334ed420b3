//! Which switch each node is on, for one rail.

use std::collections::{BTreeMap, BTreeSet};

use super::pairs::NodePair;

/// A leaf, or the upper switches that have the same nodes beneath them.
#[derive(Debug, Clone, Default)]
pub(super) struct SwitchGroup {
    pub name: String,
    pub nodes: BTreeSet<usize>,
    /// What the topology says about its uplinks, as lines of evidence.
    pub details: Vec<String>,
}

/// The switches above a rail's nodes. The default knows none, as without `--topology`.
#[derive(Debug, Clone, Default)]
pub struct SwitchMap {
    /// The leaves come first.
    pub(super) groups: Vec<SwitchGroup>,
    pub(super) leaves: usize,
    leaf_of: BTreeMap<usize, usize>,
    /// Whether `rdmalens fabric` can look at these switches.
    pub(super) is_infiniband: bool,
}

/// The links that some pairs have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Crossing {
    /// The uplinks of the group with this index.
    UplinksOf(usize),
    /// Whatever joins any two leaves.
    BetweenLeaves,
}

impl SwitchMap {
    /// An upper group is left out if no pair would cross its uplinks, or only a leaf's pairs.
    pub(super) fn new(
        leaves: Vec<SwitchGroup>,
        mut upper: Vec<SwitchGroup>,
        is_infiniband: bool,
    ) -> Self {
        let nodes = leaves
            .iter()
            .enumerate()
            .flat_map(|(leaf, it)| it.nodes.iter().map(move |&node| (node, leaf)));
        let leaf_of: BTreeMap<usize, usize> = nodes.collect();
        upper.retain(|it| {
            it.nodes.len() < leaf_of.len() && leaves.iter().all(|leaf| leaf.nodes != it.nodes)
        });
        Self { leaves: leaves.len(), groups: [leaves, upper].concat(), leaf_of, is_infiniband }
    }

    /// A number for the node's leaf, if the topology has the node.
    pub fn leaf_of(&self, node: usize) -> Option<usize> {
        self.leaf_of.get(&node).copied()
    }

    /// Whether the topology has none of the nodes.
    pub fn is_empty(&self) -> bool {
        self.leaves == 0
    }

    pub(super) fn is_within_leaf(&self, [a, b]: NodePair) -> bool {
        self.leaf_of(a).is_some() && self.leaf_of(a) == self.leaf_of(b)
    }

    /// False if the topology lacks either node.
    pub(super) fn crosses(&self, crossing: Crossing, [a, b]: NodePair) -> bool {
        let Some((first, second)) = self.leaf_of(a).zip(self.leaf_of(b)) else { return false };
        match crossing {
            Crossing::BetweenLeaves => first != second,
            Crossing::UplinksOf(leaf) if leaf < self.leaves => (first == leaf) != (second == leaf),
            Crossing::UplinksOf(group) => {
                self.groups[group].nodes.contains(&a) != self.groups[group].nodes.contains(&b)
            }
        }
    }

    /// All that a pair crosses. With only two leaves, what joins them is the uplinks of either.
    pub(super) fn crossed_by(&self, pair: NodePair) -> impl Iterator<Item = Crossing> {
        let groups = pair
            .into_iter()
            .filter_map(|it| self.leaf_of(it))
            .chain(self.leaves..self.groups.len());
        let all = groups
            .map(Crossing::UplinksOf)
            .chain((self.leaves > 2).then_some(Crossing::BetweenLeaves));
        all.filter(move |&it| self.crosses(it, pair))
    }

    /// The groups whose uplinks every one of `pairs` crosses.
    pub(super) fn shared_by(&self, pairs: &[NodePair]) -> Vec<usize> {
        let is_shared =
            |&group: &usize| pairs.iter().all(|&it| self.crosses(Crossing::UplinksOf(group), it));
        (0..self.groups.len()).filter(is_shared).collect()
    }

    /// The pair with the node beneath `crossing` first.
    pub(super) fn outwards(&self, crossing: Crossing, [a, b]: NodePair) -> NodePair {
        match crossing {
            Crossing::UplinksOf(group) if self.groups[group].nodes.contains(&b) => [b, a],
            _ => [a, b],
        }
    }

    pub(super) fn names(&self, groups: &[usize]) -> Vec<String> {
        groups.iter().map(|&it| self.groups[it].name.clone()).collect()
    }
}
