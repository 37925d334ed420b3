//! Which pairs run in which round. No I/O.

use diagnose::cluster::NodePair;
use itertools::Itertools;
use model::cluster::{Pattern, without_rank};
use model::units::grouped;
use protocol::cluster::MAX_TASKS_AT_ONCE;

/// The most pairs on one rail. This is enough for all pairs of 2,048 nodes.
const MOST_PAIRS: usize = 2_100_000;
const QUICK_ROUNDS: usize = 3;

/// A pattern, with the nodes that it gives a special role.
#[derive(Debug, Clone)]
pub struct Schedule {
    /// `--pattern`, which decides whether the other fields apply.
    pub pattern: Pattern,
    /// `--from`: the names of the sources. If it is empty, every node is one.
    pub from: Vec<String>,
    /// `--to`: the names of the targets.
    pub to: Vec<String>,
    /// `--distribute S:T`: each S sources in turn talk to the next T targets.
    pub distribute: (usize, usize),
}

impl Schedule {
    /// The pairs of each round, as indexes into `names`. The pairs of a round run at the same time.
    ///
    /// It fails with words for the user if the pattern does not fit these nodes.
    pub fn rounds(&self, names: &[impl AsRef<str>]) -> Result<Vec<Vec<NodePair>>, String> {
        let names = &names.iter().map(AsRef::as_ref).collect_vec();
        let nodes = names.len();
        let (all, shown) = (nodes * nodes.saturating_sub(1) / 2, grouped(nodes as u64));
        if nodes < 2 {
            return Err("a cluster is at least two nodes".into());
        }
        let count = nodes.next_multiple_of(2) - 1;
        let rounds = match self.pattern {
            Pattern::AllPairs if all > MOST_PAIRS => {
                let why = format!("all pairs is for up to 2,048 nodes, not {shown}");
                return Err(why + ": use --pattern quick");
            }
            Pattern::AllToAll if nodes > MAX_TASKS_AT_ONCE => {
                return Err(format!(
                    "all-to-all is for up to {MAX_TASKS_AT_ONCE} nodes, not {shown}"
                ));
            }
            Pattern::AllPairs => (0..count).map(|round| round_robin(nodes, round)).collect(),
            Pattern::Quick => {
                let few = QUICK_ROUNDS.min(count);
                (0..few).map(|round| round_robin(nodes, round * count / few)).collect()
            }
            Pattern::Ring => vec![(0..nodes).map(|node| [node, (node + 1) % nodes]).collect()],
            Pattern::AllToAll => {
                vec![(0..count).flat_map(|round| round_robin(nodes, round)).collect()]
            }
            Pattern::ManyToOne => {
                let target = match indexes_of(&self.to, names, "--to")?[..] {
                    [] => 0,
                    [target, ..] if self.to.len() == 1 => target,
                    _ => return Err("many-to-one takes one node in --to".into()),
                };
                vec![self.sources(names)?.into_iter().map(|node| [node, target]).collect()]
            }
            Pattern::Groups => vec![self.distributed(names)?],
        };
        let without_self = |mut round: Vec<NodePair>| {
            round.retain(|[from, to]| from != to);
            Some(round).filter(|it| !it.is_empty()).ok_or("no node has another to talk to".into())
        };
        rounds.into_iter().map(without_self).collect()
    }

    fn sources(&self, names: &[&str]) -> Result<Vec<usize>, String> {
        match self.from[..] {
            [] => Ok((0..names.len()).collect()),
            _ => indexes_of(&self.from, names, "--from"),
        }
    }

    /// Pairs sources with targets as Lustre's lnet selftest does.
    fn distributed(&self, names: &[&str]) -> Result<Vec<NodePair>, String> {
        let (sources, targets) = (&self.sources(names)?, &indexes_of(&self.to, names, "--to")?);
        let (set, span) = self.distribute;
        if span > targets.len().min(MAX_TASKS_AT_ONCE) || sources.len() * span > MOST_PAIRS {
            return Err(format!(
                "--distribute gives each source {span} targets; there are {}, and the limit is {MAX_TASKS_AT_ONCE}",
                targets.len()
            ));
        }
        let of_source = |(index, &source): (usize, &usize)| {
            (0..span)
                .map(move |step| [source, targets[(index / set * span + step) % targets.len()]])
        };
        Ok(sources.iter().enumerate().flat_map(of_source).collect())
    }
}

/// Finds the `wanted` nodes. The name of a host stands for all ranks on it.
fn indexes_of<'a>(wanted: &[String], names: &[&'a str], flag: &str) -> Result<Vec<usize>, String> {
    let aliases = |(index, name): (usize, &&'a str)| [(*name, index), (without_rank(name), index)];
    let by_name = names.iter().enumerate().flat_map(aliases).dedup().into_group_map();
    let of_name = |name: &String| {
        let found = by_name.get(name.as_str()).cloned();
        found.ok_or(format!("{flag} names {name}, which is not one of the nodes"))
    };
    wanted.iter().map(of_name).flatten_ok().collect()
}

/// One round of a round-robin tournament, in which no node is used twice. The last node keeps its
/// seat, and all others move on by one seat each round. With an odd number of nodes, that seat is
/// empty, and one node rests.
fn round_robin(nodes: usize, round: usize) -> Vec<NodePair> {
    let turning = nodes.next_multiple_of(2) - 1;
    let pair_at = |step: usize| {
        let other = if step == 0 { turning } else { (round + turning - step) % turning };
        let pair = [(round + step) % turning, other];
        // Every node is the client about half of the time.
        if step == 0 && round % 2 == 1 { [pair[1], pair[0]] } else { pair }
    };
    (0..=turning / 2).map(pair_at).filter(|pair| pair.iter().all(|&node| node < nodes)).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn rounds(
        pattern: Pattern,
        nodes: usize,
        groups: [&[usize]; 2],
        distribute: (usize, usize),
    ) -> Vec<Vec<NodePair>> {
        let names: Vec<String> = (0..nodes).map(|it| it.to_string()).collect();
        let [from, to] = groups.map(|group| group.iter().map(usize::to_string).collect());
        Schedule { pattern, from, to, distribute }.rounds(&names).unwrap()
    }

    #[test]
    fn all_pairs_meet_once_and_no_node_twice_in_a_round() {
        for nodes in 2..40 {
            let rounds = rounds(Pattern::AllPairs, nodes, [&[]; 2], (1, 1));
            assert_eq!(rounds.len(), nodes - 1 + nodes % 2);
            for round in &rounds {
                assert_eq!(round.iter().flatten().collect::<BTreeSet<_>>().len(), 2 * (nodes / 2));
                assert_eq!(round.len(), nodes / 2);
            }
            let met: BTreeSet<_> =
                rounds.iter().flatten().map(|&[a, b]| (a.min(b), a.max(b))).collect();
            assert_eq!(met.len(), nodes * (nodes - 1) / 2);
        }
    }

    #[test]
    fn groups_are_distributed_as_in_lnet_selftest() {
        let targets = |distribute| -> Vec<usize> {
            let rounds = rounds(Pattern::Groups, 9, [&[0, 1, 2, 3, 4, 5], &[6, 7, 8]], distribute);
            rounds[0].iter().map(|it| it[1]).collect()
        };
        assert_eq!(targets((1, 1)), [6, 7, 8, 6, 7, 8]);
        assert_eq!(targets((3, 2)), [6, 7, 6, 7, 6, 7, 8, 6, 8, 6, 8, 6]);
        assert_eq!(rounds(Pattern::ManyToOne, 3, [&[], &[1]], (1, 1)), [[[0, 1], [2, 1]]]);
    }
}
