//! Which switches are leaves, which are spines, and which are above those.
//!
//! No field of a switch says so. Having hosts is not enough either: a spine may carry a management
//! host, and a leaf may be waiting for its rack. So switches with many hosts are taken as leaves,
//! and the other tiers follow from the cabling.

use std::collections::{BTreeSet, VecDeque};

/// A switch can be a first leaf if this share of its links go to hosts.
const LEAF_SHARE: f64 = 0.2;
/// Two switches are in one tier if this share of one's neighbours are the other's too.
const SAME_PLACE_SHARE: f64 = 0.8;

pub(super) struct SwitchLinks {
    /// How many of its links go to hosts.
    pub hosts: usize,
    /// The switch at the end of each of its other links.
    pub switches: Vec<usize>,
}

/// The tier of each switch, from 1.
pub(super) fn assign(switches: &[SwitchLinks]) -> Vec<u8> {
    let sets: Vec<BTreeSet<usize>> =
        switches.iter().map(|it| it.switches.iter().copied().collect()).collect();
    let mut tiers = first_leaves(switches);
    let mut open: VecDeque<usize> = (0..tiers.len()).filter(|&it| tiers[it] == 1).collect();
    // Switches that were placed beneath the one through which they were reached.
    let mut is_reached_from_above = vec![false; tiers.len()];
    while let Some(known) = open.pop_front() {
        for &next in &sets[known] {
            if tiers[next] > 0 {
                continue;
            }
            let is_below = tiers[known] > 1
                && (is_reached_from_above[known] || is_beside_lower(next, known, &sets, &tiers));
            tiers[next] = if is_below { tiers[known] - 1 } else { tiers[known].saturating_add(1) };
            is_reached_from_above[next] = is_below;
            open.push_back(next);
        }
    }
    tiers.into_iter().map(|tier| tier.max(1)).collect()
}

/// Gives 1 to the switches that are surely leaves, and 0 to the rest.
fn first_leaves(switches: &[SwitchLinks]) -> Vec<u8> {
    let share = |it: &SwitchLinks| it.hosts as f64 / (it.hosts + it.switches.len()).max(1) as f64;
    let shares: Vec<f64> = switches.iter().map(share).collect();
    let least = LEAF_SHARE.min(shares.iter().copied().fold(0.0, f64::max) / 2.0);
    let is_leaf = |(switch, it): (usize, &SwitchLinks)| {
        // A spine with storage on it has hosts too, but the leaves around it have far more.
        let is_fuller = |&&other: &&usize| shares[other] >= 1.5 * shares[switch];
        let fuller: BTreeSet<_> = it.switches.iter().filter(is_fuller).collect();
        u8::from(it.hosts > 0 && shares[switch] >= least && fuller.len() < 2)
    };
    switches.iter().enumerate().map(is_leaf).collect()
}

/// Whether `next` is cabled as some switch beneath `known` is. An empty leaf has the same spines
/// as a full one, while a core switch joins spines that have no leaf in common.
fn is_beside_lower(next: usize, known: usize, sets: &[BTreeSet<usize>], tiers: &[u8]) -> bool {
    let placed: Vec<usize> =
        sets[next].iter().copied().filter(|&it| tiers[it] == tiers[known]).collect();
    let has_same_neighbours = |&lower: &usize| {
        let shared = placed.iter().filter(|it| sets[lower].contains(it)).count();
        shared as f64 >= SAME_PLACE_SHARE * placed.len() as f64
    };
    sets[known].iter().filter(|&&it| tiers[it] == tiers[known] - 1).any(has_same_neighbours)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tiers(hosts: &[usize], cables: &[[usize; 2]]) -> Vec<u8> {
        let of = |(switch, &hosts): (usize, &usize)| {
            let own = cables.iter().filter(|it| it.contains(&switch));
            SwitchLinks { hosts, switches: own.flat_map(|[a, b]| [a + b - switch; 4]).collect() }
        };
        assign(&hosts.iter().enumerate().map(of).collect::<Vec<_>>())
    }

    #[test]
    fn an_empty_leaf_is_a_leaf_and_a_spine_with_hosts_is_a_spine() {
        let cables = [[0, 3], [0, 4], [1, 3], [1, 4], [2, 3], [2, 4]];
        assert_eq!(tiers(&[8, 8, 0, 1, 4], &cables), [1, 1, 1, 2, 2]);
    }

    #[test]
    fn a_core_joins_pods_and_an_empty_pod_keeps_its_tiers() {
        let cables = [[0, 3], [1, 4], [2, 5], [3, 6], [4, 6], [5, 6]];
        assert_eq!(tiers(&[4, 4, 0, 0, 0, 0, 0], &cables), [1, 1, 1, 2, 2, 2, 3]);
    }

    #[test]
    fn a_mesh_has_one_tier() {
        assert_eq!(tiers(&[8, 7, 8, 6], &[[0, 1], [1, 2], [2, 3], [3, 0]]), [1; 4]);
    }
}
