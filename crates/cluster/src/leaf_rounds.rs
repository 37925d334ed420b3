//! The rounds of `--quick` when the topology is known: one within the leaves, and the rest across.
//!
//! The round within shows that the nodes are sound, which is what lets the others blame an uplink.

use diagnose::cluster::NodePair;
use itertools::Itertools;

/// `leaves` has each node's leaf, if that is known. There are as many rounds as in `usual`, which
/// are also what is returned if no leaf has two nodes, or if there is only one leaf.
pub(crate) fn of_quick(leaves: &[Option<usize>], usual: &[Vec<NodePair>]) -> Vec<Vec<NodePair>> {
    let by_leaf = (0..leaves.len()).into_group_map_by(|&node| leaves[node]);
    let groups: Vec<Vec<usize>> = by_leaf.into_iter().sorted().map(|it| it.1).collect();
    if usual.len() < 2 || groups.len() < 2 || groups.len() == leaves.len() {
        return usual.to_vec();
    }
    let within =
        groups.iter().flat_map(|nodes| nodes.chunks_exact(2)).map(|it| [it[0], it[1]]).collect();
    // The seed is fixed, so that two runs have the same pairs and can be compared.
    let mut random = fastrand::Rng::with_seed(1);
    [within]
        .into_iter()
        .chain((1..usual.len()).map(|_| across(groups.clone(), &mut random)))
        .collect()
}

/// Pairs each node with one on another leaf, chosen at random so that a leaf meets many others.
fn across(mut groups: Vec<Vec<usize>>, random: &mut fastrand::Rng) -> Vec<NodePair> {
    groups.iter_mut().for_each(|nodes| random.shuffle(nodes));
    let mut pairs = Vec::new();
    loop {
        groups.retain(|nodes| !nodes.is_empty());
        // The fullest leaf goes first, or its nodes would be left with only each other.
        let Some(fullest) = groups.iter().position_max_by_key(|it| it.len()) else { return pairs };
        let other = match groups.len() {
            1 => fullest,
            count => (fullest + random.usize(1..count)) % count,
        };
        let mut pair = groups[fullest].pop().zip(groups[other].pop()).map(NodePair::from);
        pair.iter_mut().for_each(|it| random.shuffle(it));
        pairs.extend(pair);
    }
}

#[test]
fn every_node_is_tested_within_its_leaf_and_across() {
    let leaves: Vec<_> = (0..48).map(|node| Some(node % 6)).collect();
    let rounds = of_quick(&leaves, &[vec![], vec![], vec![]]);
    let is_within = |&&[a, b]: &&NodePair| leaves[a] == leaves[b];
    let counts: Vec<_> = rounds.iter().map(|it| it.iter().filter(is_within).count()).collect();
    assert_eq!(counts, [24, 0, 0]);
    assert!(rounds.iter().all(|it| it.iter().flatten().unique().count() == 48));
    let met = rounds[1..].iter().flatten().filter(|it| it.iter().any(|node| node % 6 == 0));
    assert!(met.flatten().map(|node| node % 6).unique().count() > 4);
}
