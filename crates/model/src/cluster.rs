//! Many nodes, measured pair by pair.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Cause;
use crate::machine::Counters;
use crate::transfer::Unanswered;

named_enum! {
    pub enum Pattern {
        AllPairs,
        Quick,
        Ring,
        ManyToOne,
        AllToAll,
        Groups,
    }
}

impl Pattern {
    /// Whether a node may be in several pairs at once, which then share its link.
    pub fn is_loaded(self) -> bool {
        !matches!(self, Self::AllPairs | Self::Quick)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ClusterResult {
    pub pattern: Pattern,
    /// What each pair ran, in words.
    pub tests: Vec<String>,
    /// Why the figures are not those of hardware and a wire.
    pub remark: Option<String>,
    pub rounds: u32,
    pub rounds_done: u32,
    /// As the user listed them.
    pub nodes: Vec<ClusterNode>,
    /// The accused hosts, as Slurm writes a list.
    pub bad_nodes: String,
    #[serde(rename = "accusations")]
    pub faults: Vec<ClusterFault>,
    /// Nodes that are set up alike, the largest group first.
    pub groups: Vec<SetupGroup>,
    /// For all-to-all connect: from the signal to start until the last connection was up.
    pub wire_up_ns: Option<u64>,
    pub pairs: Vec<Pair>,
    /// Of suspects, and of sound pairs to judge them by. Those of one `round` ran together.
    pub retests: Vec<Pair>,
}

named_enum! {
    pub enum NodeState {
        Up,
        /// It could not be reached, or could not take part.
        Absent,
        /// It died or hung during the run.
        Lost,
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ClusterNode {
    pub name: String,
    /// False if it is accused.
    pub ok: bool,
    pub state: NodeState,
    /// Its counters of loss, errors and congestion that rose, by how much.
    pub counters: Counters,
    /// The CPUs on which its ends of the tests ran, and their NUMA nodes.
    #[serde(default)]
    pub cpus: BTreeSet<u32>,
    #[serde(default)]
    pub numa_nodes: BTreeSet<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Pair {
    pub from: Arc<str>,
    pub to: Arc<str>,
    /// False if it failed, or is part of an accusation.
    pub ok: bool,
    /// From 1.
    pub round: u32,
    /// The port's name, where nodes have several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rail: Option<Arc<str>>,
    #[serde(flatten)]
    pub reading: Reading,
}

/// What was not measured is left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Reading {
    /// The median, where a request that got no answer counts as endlessly slow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round_trip_ns: Option<u64>,
    /// Counted in the same way, and left out if it is endless.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99_ns: Option<u64>,
    /// Of the latency test, where requests can be lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unanswered: Option<Unanswered>,
    /// Of data that went from `from` to `to`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bits_per_second: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reverse_bits_per_second: Option<f64>,
    /// The size of the bandwidth test's messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_bytes: Option<u64>,
    /// The slower port's nominal rate, if a wire was crossed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_bits_per_second: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections_per_second: Option<f64>,
    /// Messages that never arrived, where some can be lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<PairFailure>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PairFailure {
    pub cause: Cause,
    pub summary: String,
}

impl Pair {
    /// `node1 to node2 on mlx5_0:1`, or with `is_back` the other way.
    pub fn title(&self, is_back: bool) -> String {
        let (from, to) = if is_back { (&self.to, &self.from) } else { (&self.from, &self.to) };
        match &self.rail {
            Some(rail) => format!("{from} to {to} on {rail}"),
            None => format!("{from} to {to}"),
        }
    }
}

impl Reading {
    pub fn median(&self) -> Option<f64> {
        self.round_trip_ns.map(|ns| ns as f64)
    }

    /// Infinite where so many requests got no answer that it is one of them.
    pub fn p99(&self) -> Option<f64> {
        self.p99_ns.map(|ns| ns as f64).or(self.unanswered.map(|_| f64::INFINITY))
    }

    /// Whether messages were lost, with no telling whether the round trips count them.
    pub fn hides_unanswered(&self) -> bool {
        self.lost.is_some_and(|lost| lost > 0) && self.unanswered.is_none()
    }

    pub fn failed(cause: Cause, summary: impl Into<String>) -> Self {
        let failure = Some(Box::new(PairFailure { cause, summary: summary.into() }));
        Self { failure, ..Self::default() }
    }

    /// With the figures of another test of the same pair.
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
    /// What a fault goes with.
    pub enum Follows {
        Node,
        /// Only data that leaves the node.
        Sending,
        Receiving,
        Pair,
        /// Even the best pair misses what was expected.
        All,
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ClusterFault {
    pub follows: Follows,
    /// One node or two; none for `all`.
    pub nodes: Vec<String>,
    pub rail: Option<String>,
    pub cause: Cause,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SetupGroup {
    /// As Slurm writes a list.
    pub nodes: String,
    pub count: u32,
    pub setup: BTreeMap<String, String>,
}

impl SetupGroup {
    /// `MTU 1024, not 4096`, for each fact in which it is unlike `usual`.
    pub fn differences(&self, usual: &Self) -> Vec<String> {
        let names: std::collections::BTreeSet<_> =
            self.setup.keys().chain(usual.setup.keys()).collect();
        let line = |name: &String| match (self.setup.get(name), usual.setup.get(name)) {
            (own, others) if own == others => None,
            (Some(own), Some(others)) => Some(format!("{name} {own}, not {others}")),
            (Some(own), None) => Some(format!("{name} {own}")),
            (None, _) => Some(format!("no {}", name.trim_end_matches(" state"))),
        };
        // Of a port that is down or missing, that is all there is to say.
        let follows_from_state = |name: &String| {
            let state = format!("{} state", name.rsplit_once(' ').unwrap_or_default().0);
            *name != state && self.setup.get(&state) != usual.setup.get(&state)
        };
        names.into_iter().filter(|name| !follows_from_state(name)).filter_map(line).collect()
    }
}

/// A rank is named `HOST#RANK`. Any other node's name is returned whole.
pub fn without_rank(name: &str) -> &str {
    name.split_once('#').map_or(name, |(host, _)| host)
}
