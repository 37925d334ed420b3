//! Which pairs run in which round. No I/O.

use diagnose::cluster::Ends;
use model::cluster::Pattern;
use model::units::grouped;

use super::MAX_TASKS_AT_ONCE;

/// All pairs of 2,048 nodes.
const MOST_PAIRS: usize = 2_100_000;
const QUICK_ROUNDS: usize = 3;

/// The pattern, with the nodes that it singles out by their names.
#[derive(Debug, Clone)]
pub struct Layout {
    pub pattern: Pattern,
    pub from: Vec<String>,
    pub to: Vec<String>,
    /// Each set of so many sources talks to the next so many targets.
    pub distribute: (usize, usize),
}

impl Layout {
    pub fn rounds(&self, names: &[&str]) -> Result<Vec<Vec<Ends>>, String> {
        let nodes = names.len();
        let all = nodes * nodes.saturating_sub(1) / 2;
        match self.pattern {
            _ if nodes < 2 => return Err("a cluster is at least two nodes".into()),
            Pattern::AllPairs if all > MOST_PAIRS => {
                return Err(format!(
                    "all pairs is for up to 2,048 nodes, not {}: use --pattern quick",
                    grouped(nodes as u64)
                ));
            }
            Pattern::AllToAll if nodes > MAX_TASKS_AT_ONCE => {
                return Err(format!(
                    "all-to-all is for up to {MAX_TASKS_AT_ONCE} nodes, not {}",
                    grouped(nodes as u64)
                ));
            }
            _ => {}
        }
        let count = nodes.next_multiple_of(2) - 1;
        let rounds = match self.pattern {
            Pattern::AllPairs => (0..count).map(|round| disjoint(nodes, round)).collect(),
            Pattern::Quick => {
                let few = QUICK_ROUNDS.min(count);
                (0..few).map(|round| disjoint(nodes, round * count / few)).collect()
            }
            Pattern::Ring => vec![(0..nodes).map(|node| [node, (node + 1) % nodes]).collect()],
            Pattern::AllToAll => {
                vec![(0..count).flat_map(|round| disjoint(nodes, round)).collect()]
            }
            Pattern::ManyToOne => {
                let target = match places(&self.to, names, "--to")?[..] {
                    [] => 0,
                    [target, ..] if self.to.len() == 1 => target,
                    _ => return Err("many-to-one takes one node in --to".into()),
                };
                vec![self.sources(names)?.into_iter().map(|node| [node, target]).collect()]
            }
            Pattern::Groups => {
                vec![self.distributed(&self.sources(names)?, &places(&self.to, names, "--to")?)?]
            }
        };
        let without_self = |mut round: Vec<Ends>| {
            round.retain(|[from, to]| from != to);
            Some(round).filter(|it| !it.is_empty()).ok_or("no node has another to talk to".into())
        };
        rounds.into_iter().map(without_self).collect()
    }

    fn sources(&self, names: &[&str]) -> Result<Vec<usize>, String> {
        if self.from.is_empty() {
            Ok((0..names.len()).collect())
        } else {
            places(&self.from, names, "--from")
        }
    }

    /// As lnet selftest does it.
    fn distributed(&self, sources: &[usize], targets: &[usize]) -> Result<Vec<Ends>, String> {
        let (set, span) = self.distribute;
        if span > targets.len().min(MAX_TASKS_AT_ONCE) || sources.len() * span > MOST_PAIRS {
            return Err(format!(
                "--distribute gives each source {span} targets; there are {}, and the limit is {MAX_TASKS_AT_ONCE}",
                targets.len()
            ));
        }
        let of_source = |(place, &source): (usize, &usize)| {
            (0..span)
                .map(move |step| [source, targets[(place / set * span + step) % targets.len()]])
        };
        Ok(sources.iter().enumerate().flat_map(of_source).collect())
    }
}

/// A host's name stands for all the ranks on it.
fn places(wanted: &[String], names: &[&str], flag: &str) -> Result<Vec<usize>, String> {
    let mut by_name = std::collections::HashMap::<&str, Vec<usize>>::new();
    for (place, name) in names.iter().enumerate() {
        by_name.entry(name).or_default().push(place);
        let host = model::cluster::without_rank(name);
        if host != *name {
            by_name.entry(host).or_default().push(place);
        }
    }
    let of_name = |name: &String| {
        by_name
            .get(name.as_str())
            .ok_or(format!("{flag} names {name}, which is not one of the nodes"))
    };
    Ok(wanted
        .iter()
        .map(of_name)
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .flatten()
        .copied()
        .collect())
}

/// A round of a round-robin tournament: one seat stays, and the others turn about it.
fn disjoint(nodes: usize, round: usize) -> Vec<Ends> {
    let turning = nodes.next_multiple_of(2) - 1;
    let pair = |step: usize| {
        let other = if step == 0 { turning } else { (round + turning - step) % turning };
        let ends = [(round + step) % turning, other];
        // Every node is the client about half of the time.
        if step == 0 && round % 2 == 1 { [ends[1], ends[0]] } else { ends }
    };
    (0..=turning / 2).map(pair).filter(|ends| ends.iter().all(|&node| node < nodes)).collect()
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
    ) -> Vec<Vec<Ends>> {
        let names: Vec<String> = (0..nodes).map(|it| it.to_string()).collect();
        let [from, to] = groups.map(|group| group.iter().map(usize::to_string).collect());
        Layout { pattern, from, to, distribute }
            .rounds(&names.iter().map(String::as_str).collect::<Vec<_>>())
            .unwrap()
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
            rounds(Pattern::Groups, 9, [&[0, 1, 2, 3, 4, 5], &[6, 7, 8]], distribute)[0]
                .iter()
                .map(|it| it[1])
                .collect()
        };
        assert_eq!(targets((1, 1)), [6, 7, 8, 6, 7, 8]);
        assert_eq!(targets((3, 2)), [6, 7, 6, 7, 6, 7, 8, 6, 8, 6, 8, 6]);
        assert_eq!(rounds(Pattern::ManyToOne, 3, [&[], &[1]], (1, 1)), [[[0, 1], [2, 1]]]);
    }
}
