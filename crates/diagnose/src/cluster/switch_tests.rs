//! Simulated clusters with a topology: four nodes on each leaf, and four leaves in each pod.

use std::sync::Arc;

use itertools::Itertools;
use model::Report;
use model::cluster::{ClusterResult, Reading};
use model::fabric::{SlurmSwitch, Topology};

use super::tests::{Defect, Simulated, fail_if, slow_at, slow_from};
use super::*;

pub(super) struct Cluster {
    pub facts: ClusterFacts,
    pub rail: ClusterRail,
    pub report: ClusterReportBuilder,
}

fn facts(names: impl Iterator<Item = String>) -> ClusterFacts {
    let nodes = names.map(|name| NodeFacts::new(&name, &name, 0)).collect();
    ClusterFacts { job: model::Job::default(), nodes, via: None }
}

impl Cluster {
    pub fn new(nodes: usize) -> Self {
        let four = |stem: &str, group: usize, all: usize| {
            (4 * group..all.min(4 * group + 4)).map(|it| format!("{stem}{it}")).collect()
        };
        let leaves = (0..nodes / 4).map(|it| SlurmSwitch {
            name: format!("leaf{it}"),
            nodes: four("n", it, nodes),
            switches: vec![],
        });
        let pods = (0..nodes.div_ceil(16)).map(|it| SlurmSwitch {
            name: format!("pod{it}"),
            nodes: vec![],
            switches: four("leaf", it, nodes / 4),
        });
        let facts = facts((0..nodes).map(|it| format!("n{it}")));
        let switches = TopologyIndex::new(&Topology::Slurm(leaves.chain(pods).collect()))
            .map(&facts, &ClusterRail::default());
        let report = ClusterReportBuilder::new(ClusterResult::default(), &facts);
        Self { facts, rail: ClusterRail { switches, ..ClusterRail::default() }, report }
    }

    /// Runs the pattern with one defect, and the retests with another.
    pub fn run(
        &mut self,
        rounds: &[usize],
        noise: f64,
        seed: u64,
        [in_pattern, in_retests]: [Defect; 2],
    ) {
        let names: Vec<Arc<str>> = self.facts.nodes.iter().map(|it| it.name.clone()).collect();
        let pattern =
            Simulated::new(noise, seed, in_pattern).pattern(names.len(), rounds.iter().copied());
        let limits = RailLimits { is_software: noise > 0.1, ..RailLimits::default() };
        let mut runner = Simulated::new(noise, !seed, in_retests);
        let found = isolate_faults(
            &names,
            names.len(),
            &pattern,
            &limits,
            &self.rail.switches,
            &mut runner,
        );
        let tests =
            RailTests { pattern, skipped: Vec::new(), retests: Vec::new(), is_cut_short: false };
        self.report.add_tests(&self.facts, &self.rail, &limits, tests, &found);
    }

    pub fn finish(mut self) -> Report {
        self.report.end_measuring(&self.facts, 1);
        self.report.finish(self.facts, false)
    }
}

pub(super) fn lost() -> Option<Dropout> {
    Some(Dropout::Lost(model::Fault::PeerLost {
        how: "it went silent".into(),
        fell_silent: Default::default(),
    }))
}

/// The switches or nodes of each fault.
pub(super) fn blamed(report: &Report) -> Vec<String> {
    let faults = report.cluster.iter().flat_map(|it| &it.faults);
    faults.map(|it| [&it.switches[..], &it.nodes].concat().join("+")).collect()
}

pub(super) fn crosses(size: usize, group: usize, [a, b]: NodePair) -> bool {
    (a / size == group) != (b / size == group)
}

pub(super) fn slow_if(is_slow: bool, pair: NodePair, reading: &mut Reading) {
    slow_at(if is_slow { pair[0] } else { usize::MAX }, 4.0, pair, reading);
}

/// What is blamed in all pairs, which must be the same in three rounds of which one is within leaves.
#[track_caller]
fn blamed_in(nodes: usize, defect: Defect) -> Vec<String> {
    let [all, quick] =
        [(1..nodes).collect(), vec![1, 5, nodes / 2 + 2]].map(|rounds: Vec<usize>| {
            let mut cluster = Cluster::new(nodes);
            cluster.run(&rounds, 0.01, 1, [defect; 2]);
            blamed(&cluster.finish()).into_iter().sorted().collect_vec()
        });
    assert_eq!(all, quick);
    all
}

#[test]
fn a_slow_or_dead_uplink_is_blamed_and_not_its_nodes() {
    assert_eq!(blamed_in(16, |_, _, _| {}), [""; 0]);
    assert_eq!(blamed_in(16, |pair, _, it| slow_if(crosses(4, 1, pair), pair, it)), ["leaf1"]);
    assert_eq!(blamed_in(8, |pair, _, it| slow_if(crosses(4, 1, pair), pair, it)), ["leaf0+leaf1"]);
    assert_eq!(blamed_in(16, |pair, _, it| fail_if(crosses(4, 2, pair), it)), ["leaf2"]);
    let only_outwards: Defect = |pair, _, it| {
        (4..8).filter(|_| crosses(4, 1, pair)).for_each(|node| slow_from(node, 3.0, pair, it))
    };
    assert_eq!(blamed_in(16, only_outwards), ["leaf1"]);
}

#[test]
fn a_whole_switch_a_pod_and_all_spines_are_each_one_fault() {
    assert_eq!(
        blamed_in(8, |pair, _, it| slow_if(pair.iter().any(|it| it / 4 == 1), pair, it)),
        ["leaf1"]
    );
    assert_eq!(blamed_in(16, |pair, _, it| slow_if(pair[0] / 4 != pair[1] / 4, pair, it)), [""]);
    let mut cluster = Cluster::new(64);
    cluster.run(
        &Vec::from_iter(1..64),
        0.01,
        1,
        [|pair, _, it| slow_if(crosses(16, 2, pair), pair, it); 2],
    );
    assert_eq!(blamed(&cluster.finish()), ["pod2"]);
}

#[test]
fn bad_nodes_are_still_named_beside_a_switch_and_in_place_of_one() {
    let both: Defect = |pair, _, it| slow_if(crosses(4, 1, pair) || pair.contains(&13), pair, it);
    assert_eq!(blamed_in(16, both), ["leaf1", "n13"]);
    let most_of_a_leaf =
        blamed_in(16, |pair, _, it| slow_if(pair.iter().any(|it| (4..7).contains(it)), pair, it));
    assert_eq!(most_of_a_leaf, ["n4", "n5", "n6"]);
}

#[test]
fn one_slow_uplink_of_several_is_blamed_although_all_its_pairs_share_a_node() {
    // Routes go by destination, so one uplink carries all that other leaves send to node 5.
    assert_eq!(
        blamed_in(16, |pair, _, it| slow_if(crosses(4, 1, pair) && pair.contains(&5), pair, it)),
        ["leaf1"]
    );
}

#[test]
fn an_oversubscribed_or_noisy_fabric_blames_no_switch_and_hides_no_node() {
    let oversubscribed: Defect = |pair, all, it| {
        slow_if(all.len() > 1 && pair[0] / 4 != pair[1] / 4, pair, it);
        slow_at(9, 2.0, pair, it);
    };
    let mut cluster = Cluster::new(32);
    cluster.run(&Vec::from_iter(1..32), 0.01, 1, [oversubscribed; 2]);
    assert_eq!(blamed(&cluster.finish()), ["n9"]);
    for seed in 0..100 {
        let mut cluster = Cluster::new(8);
        cluster.run(&Vec::from_iter(1..8), 0.25, seed, [|_, _, _| {}; 2]);
        assert_eq!(blamed(&cluster.finish()), [""; 0], "seed {seed}");
    }
}

#[test]
fn in_a_fabric_each_rail_has_its_own_leaves() {
    let fabric = crate::fabric::tests::rails_on(|host, rail| Some(host / 6 * 4 + rail));
    let index = TopologyIndex::new(&Topology::Fabric(fabric.into()));
    let facts = facts(["GPU0.example.org", "gpu1", "gpu7", "other"].map(String::from).into_iter());
    let leaves = |device: &str| {
        let attachments = vec![Attachment::Up(device.parse().unwrap()); 4];
        let map = index.map(&facts, &ClusterRail { attachments, ..ClusterRail::default() });
        (0..4)
            .map(|node| map.leaf_of(node).map_or("none".into(), |it| map.groups[it].name.clone()))
            .collect::<Vec<_>>()
    };
    assert_eq!(leaves("mlx5_2"), ["leaf2", "leaf2", "leaf6", "none"]);
    assert_eq!(leaves("ib0"), ["leaf[0-3]", "leaf[0-3]", "leaf[4-7]", "none"]);
}

#[test]
fn a_bad_node_behind_a_bad_uplink_is_named_too() {
    let both: Defect = |pair, _, it| slow_if(crosses(4, 1, pair) || pair.contains(&4), pair, it);
    assert_eq!(blamed_in(16, both), ["leaf1", "n4"]);
}

#[test]
fn what_no_link_explains_is_not_put_down_to_a_switch() {
    let of = |defect: Defect| {
        let mut cluster = Cluster::new(8);
        cluster.run(&Vec::from_iter(1..8), 0.01, 1, [defect; 2]);
        blamed(&cluster.finish())
    };
    assert_eq!(of(|pair, _, it| fail_if(pair == [0, 4] || pair == [0, 5], it)), ["n0+n4", "n0+n5"]);
    let low_limit: Defect = |pair, _, it| {
        if pair[1] >= 4 {
            *it = Reading::failed(model::Cause::MEMLOCK_LIMIT, "limit");
        }
    };
    assert!(of(low_limit).iter().all(|it| it.starts_with('n')));
    let longer_path: Defect =
        |pair, _, it| it.round_trip_ns = Some(if crosses(4, 0, pair) { 9000 } else { 3000 });
    assert_eq!(blamed_in(8, longer_path), [""; 0]);
}

#[test]
fn a_leaf_whose_nodes_are_all_lost_is_blamed_and_none_is_drained() {
    let mut cluster = Cluster::new(12);
    cluster.report.add_switches(&cluster.facts, std::slice::from_ref(&cluster.rail));
    for node in [4, 5, 6, 7, 9] {
        cluster.facts.nodes[node].dropout = lost();
    }
    let report = cluster.finish();
    assert_eq!(
        (blamed(&report), &*report.cluster.unwrap().bad_nodes),
        (vec!["leaf1".into(), "n9".into()], "n9")
    );
}
