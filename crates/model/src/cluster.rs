//! The result of `rdmalens cluster`, which measures many nodes pair by pair.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::cause::Cause;
use crate::gpu::GpuKind;
use crate::machine::Counters;
use crate::transfer::{Direction, Kind, Op, Unanswered};
use crate::{QpType, units};

named_enum! {
    /// Which pairs are measured, and which of them run at the same time.
    #[derive(Default)]
    pub enum Pattern {
        /// Every pair, in rounds in which no node is used twice.
        #[default]
        AllPairs,
        /// Three of the rounds of `all-pairs`.
        Quick,
        /// Each node with the next one, all at once.
        Ring,
        /// Many nodes with one target, all at once.
        ManyToOne,
        /// Every pair, all at once.
        AllToAll,
        /// One list of nodes with another, all at once.
        Groups,
    }
}

impl Pattern {
    /// Whether a node may be in several pairs at once, which then share its link.
    pub fn is_loaded(self) -> bool {
        !matches!(self, Self::AllPairs | Self::Quick)
    }
}

/// What a cluster run measured, and which nodes or pairs are at fault.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ClusterResult {
    /// How the nodes were paired.
    pub pattern: Pattern,
    /// The title of each test that a pair ran, such as `bandwidth 64 KiB (400 ms)`.
    pub tests: Vec<String>,
    /// The same tests, for programs to read. Results of version 0.1.0 may lack them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<Workload>,
    /// The type of queue pair that all tests used. Absent for sockets, and in older results.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qp_type: Option<QpType>,
    /// Says so if the figures are not those of real adapters and a real wire.
    pub remark: Option<String>,
    /// How many rounds were planned, over all rails.
    pub rounds: u32,
    /// How many of them ran. It is fewer if the run was interrupted.
    pub rounds_done: u32,
    /// In the order in which the user listed them.
    pub nodes: Vec<ClusterNode>,
    /// The hosts to take out of service, as a list that `scontrol` accepts.
    pub bad_nodes: String,
    /// Each fault that was traced to a node, a pair, a switch or the whole cluster.
    #[serde(rename = "accusations")]
    pub faults: Vec<ClusterFault>,
    /// The nodes, grouped by how they are set up. The largest group comes first.
    pub groups: Vec<SetupGroup>,
    /// For all-to-all connect, the time from the start signal until the last connection was up.
    pub wire_up_ns: Option<u64>,
    /// The pairs of the pattern, rail by rail, in the order in which they ran.
    pub pairs: Vec<Pair>,
    /// The retests of pairs that stood out, and of the healthy pairs that they were compared with.
    /// Those with the same `round` ran together.
    pub retests: Vec<Pair>,
    /// With `--topology`, the leaf switches of each rail.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub switches: Vec<ClusterSwitch>,
    /// With `--repeat`, what happened over all passes. `pairs` and `retests` are then those of
    /// each rail's worst pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<SoakResult>,
}

/// A leaf switch, and the nodes that are on it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ClusterSwitch {
    /// Its name in the topology.
    pub name: String,
    /// The rail's name, if several rails were measured.
    pub rail: Option<String>,
    /// The names of its nodes.
    pub nodes: Vec<String>,
}

/// What a run with `--repeat` saw over time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SoakResult {
    /// How often the pattern was begun.
    pub passes: u32,
    /// How long that took, with the retests.
    pub duration_ns: u64,
    /// The faults that showed in some passes and not in others.
    pub intermittent: Vec<IntermittentFault>,
}

/// A fault that came and went.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct IntermittentFault {
    /// What it belongs to.
    #[serde(flatten)]
    pub fault: ClusterFault,
    /// In how many passes it showed.
    pub passes: u32,
    /// When the first of them began, in RFC 3339 and UTC.
    pub first: String,
    /// When the last of them began.
    pub last: String,
}

impl ClusterResult {
    /// Whether any node's connection manager had to send a message again during the run.
    pub fn has_cm_retries(&self) -> bool {
        let mut counters = self.nodes.iter().flat_map(|node| node.counters.keys());
        counters.any(|name| name.starts_with("cm_tx_retries/"))
    }

    /// The tests that each pair ran. An older result has only their titles, which are read back.
    pub fn workloads(&self) -> Vec<Workload> {
        match self.workloads[..] {
            [] => self.tests.iter().map(|title| Workload::from_old_title(title)).collect(),
            _ => self.workloads.clone(),
        }
    }
}

/// What one of a pair's tests measures. Its length is left out, because tests of different lengths
/// can still be compared.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Workload {
    /// Null for a test of connections.
    pub kind: Option<Kind>,
    /// The operation, if the user chose one.
    pub op: Option<Op>,
    /// The size of a message, if the test has one.
    pub bytes: Option<u64>,
    /// Null if the client sends to the server, as it does by default.
    pub direction: Option<Direction>,
    /// Whether the data was checked on arrival.
    pub verify: bool,
    /// The kind of GPU that held the client's buffers. Absent for host memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuKind>,
    /// The same for the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_gpu: Option<GpuKind>,
}

impl Workload {
    /// Reads a title such as `bandwidth read 64 KiB reverse verified (400 ms)`.
    fn from_old_title(title: &str) -> Self {
        let words: Vec<&str> = title.split(' ').take_while(|it| !it.starts_with('(')).collect();
        Self {
            kind: words.iter().find_map(|it| it.parse().ok()),
            op: words.iter().find_map(|it| it.parse().ok()),
            bytes: words.windows(2).find_map(|it| units::parse_size(&it.concat()).ok()),
            direction: words.iter().find_map(|it| it.parse().ok()),
            verify: words.contains(&"verified"),
            ..Self::default()
        }
    }
}

named_enum! {
    /// Whether a node took part until the end.
    pub enum NodeState {
        /// It still answered when the run ended.
        Up,
        /// It could not be reached, or could not take part.
        Absent,
        /// It died or hung during the run.
        Lost,
    }
}

/// One node of the cluster, at the end of the run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ClusterNode {
    /// As the user listed it. Ranks that share a host are named `HOST#RANK`.
    pub name: String,
    /// False if the node is at fault, or if the whole cluster is too slow.
    pub ok: bool,
    /// Whether it took part until the end.
    pub state: NodeState,
    /// How much its counters of loss, errors and congestion rose. Those that did not are left out.
    pub counters: Counters,
    /// The CPUs on which its ends of the tests ran.
    #[serde(default)]
    pub cpus: BTreeSet<u32>,
    /// The NUMA nodes of those CPUs.
    #[serde(default)]
    pub numa_nodes: BTreeSet<u32>,
}

/// What two nodes measured with each other on one rail.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Pair {
    /// The name of the node that was the client.
    pub from: Arc<str>,
    /// The name of the node that was the server.
    pub to: Arc<str>,
    /// False if the pair failed, or if it stood out because of a fault that was confirmed.
    pub ok: bool,
    /// Counted from 1. Pairs with the same number ran at the same time.
    pub round: u32,
    /// The rail's name, if several rails were measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rail: Option<Arc<str>>,
    /// The figures, or why there are none.
    #[serde(flatten)]
    pub reading: Reading,
}

/// The figures of one pair. A figure that was not measured is left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Reading {
    /// The median round trip. A request that got no answer counts as endlessly slow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round_trip_ns: Option<u64>,
    /// The 99th percentile, counted in the same way. It is left out if it is endless.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99_ns: Option<u64>,
    /// How many requests of the latency test got no answer, on a transport that can lose them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unanswered: Option<Unanswered>,
    /// The bandwidth from the client to the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bits_per_second: Option<f64>,
    /// The bandwidth from the server to the client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reverse_bits_per_second: Option<f64>,
    /// The size of the bandwidth test's messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_bytes: Option<u64>,
    /// The slower port's nominal rate, if a wire was crossed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_bits_per_second: Option<u64>,
    /// How fast the client set up connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections_per_second: Option<f64>,
    /// How many messages of all the tests never arrived, on a transport that can lose them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<u64>,
    /// Why a test of the pair failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<PairFailure>>,
}

/// Why a pair's test failed, in short.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PairFailure {
    /// The cause of the most important finding.
    pub cause: Cause,
    /// That finding's summary.
    pub summary: String,
}

impl Pair {
    /// `node1 to node2 on mlx5_0:1`, or with `is_back` the other way.
    pub fn title(&self, is_back: bool) -> String {
        let (from, to) = if is_back { (&self.to, &self.from) } else { (&self.from, &self.to) };
        let Some(rail) = &self.rail else { return format!("{from} to {to}") };
        format!("{from} to {to} on {rail}")
    }
}

impl Reading {
    /// The median round trip, in nanoseconds.
    pub fn median(&self) -> Option<f64> {
        self.round_trip_ns.map(|ns| ns as f64)
    }

    /// The 99th percentile of the round trips, in nanoseconds. It is infinite if over 1% of the
    /// requests got no answer.
    pub fn p99(&self) -> Option<f64> {
        self.p99_ns.map(|ns| ns as f64).or(self.unanswered.map(|_| f64::INFINITY))
    }

    /// Whether messages were lost, and the node did not say how many were timed requests. The round
    /// trips may then look better than they were.
    pub fn hides_unanswered(&self) -> bool {
        self.lost.is_some_and(|lost| lost > 0) && self.unanswered.is_none()
    }

    /// A reading that has a failure and no figures.
    pub fn failed(cause: Cause, summary: impl Into<String>) -> Self {
        let failure = Some(Box::new(PairFailure { cause, summary: summary.into() }));
        Self { failure, ..Self::default() }
    }

    /// Adds the figures of another test of the same pair. Lost messages are summed, and for
    /// anything else that both have, this one is kept.
    pub fn and(self, other: Self) -> Self {
        Self {
            round_trip_ns: self.round_trip_ns.or(other.round_trip_ns),
            p99_ns: self.p99_ns.or(other.p99_ns),
            unanswered: self.unanswered.or(other.unanswered),
            message_bytes: self.message_bytes.or(other.message_bytes),
            link_bits_per_second: self.link_bits_per_second.or(other.link_bits_per_second),
            bits_per_second: self.bits_per_second.or(other.bits_per_second),
            reverse_bits_per_second: self.reverse_bits_per_second.or(other.reverse_bits_per_second),
            connections_per_second: self.connections_per_second.or(other.connections_per_second),
            lost: self.lost.into_iter().chain(other.lost).reduce(u64::saturating_add),
            failure: self.failure.or(other.failure),
        }
    }
}

named_enum! {
    /// What a fault belongs to: the part that was bad with whatever else it was tested.
    pub enum Follows {
        /// One node, in both directions.
        Node,
        /// One node, but only the data that leaves it.
        Sending,
        /// One node, but only the data that arrives there.
        Receiving,
        /// Two nodes with each other, although each does well with other partners.
        Pair,
        /// The whole cluster: even the best pair misses the expected figure.
        All,
        /// A switch or its uplinks. Its nodes are not at fault.
        Switch,
    }
}

/// A fault in a form for scripts. A finding tells the same in words.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ClusterFault {
    /// What the fault belongs to.
    pub follows: Follows,
    /// One node, the two of a pair, or none for `all` and `switch`.
    pub nodes: Vec<String>,
    /// For `switch`: its name, or several if the pairs cannot tell them apart. There is none if
    /// every way between leaves is bad.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub switches: Vec<String>,
    /// The rail's name, if the fault is on one of several rails.
    pub rail: Option<String>,
    /// The cause of the finding.
    pub cause: Cause,
}

/// Nodes that have the same kernel, firmware, ports and limits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SetupGroup {
    /// Their names, as Slurm writes a list.
    pub nodes: String,
    /// How many nodes that list names.
    pub count: u32,
    /// Each setting by its name, such as `kernel` or `mlx5_0 port 1 MTU`.
    pub setup: BTreeMap<String, String>,
}

impl SetupGroup {
    /// Describes each setting that is not as in `usual`, such as `MTU 1024, not 4096`.
    pub fn differences(&self, usual: &Self) -> Vec<String> {
        let names: BTreeSet<_> = self.setup.keys().chain(usual.setup.keys()).collect();
        let line = |name: &String| match (self.setup.get(name), usual.setup.get(name)) {
            (own, others) if own == others => None,
            (Some(own), Some(others)) => Some(format!("{name} {own}, not {others}")),
            (Some(own), None) => Some(format!("{name} {own}")),
            (None, _) => Some(format!("no {}", name.trim_end_matches(" state"))),
        };
        // If a port's state differs, its MTU and rate differ too, and listing those would add
        // nothing.
        let follows_from_state = |name: &String| {
            let state = format!("{} state", name.rsplit_once(' ').unwrap_or_default().0);
            *name != state && self.setup.get(&state) != usual.setup.get(&state)
        };
        names.into_iter().filter(|name| !follows_from_state(name)).filter_map(line).collect()
    }
}

/// Removes the rank from a name of the form `HOST#RANK`. Any other name is returned whole.
pub fn without_rank(name: &str) -> &str {
    name.split_once('#').map_or(name, |(host, _)| host)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_titles_of_an_older_result_are_read_as_workloads() {
        let read = Workload::from_old_title;
        assert_eq!(read("connect (50 connections)"), Workload::default());
        let latency = Workload { kind: Some(Kind::Latency), bytes: Some(8), ..Workload::default() };
        assert_eq!(read("latency 8 B (100 ms)"), latency);
        let bandwidth = Workload {
            kind: Some(Kind::Bandwidth),
            op: Some(Op::Read),
            bytes: Some(64 << 10),
            direction: Some(Direction::Reverse),
            verify: true,
            ..Workload::default()
        };
        assert_eq!(read("bandwidth read 64 KiB reverse verified (20 messages)"), bandwidth);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_titles_size_is_read_exactly_whatever_its_length_says(bytes in 1..1u64 << 32, length in ".{0,12}") {
            let title = format!("bandwidth {} ({length})", units::size(bytes));
            prop_assert_eq!(Workload::from_old_title(&title).bytes, Some(bytes));
        }
    }
}
