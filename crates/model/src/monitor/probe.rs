//! The probes that `watch --peers` sends to other nodes.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::Observation;
use crate::machine::PortName;

/// One visit to a peer: a few round trips on each rail.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ProbeRound {
    /// By our port of the rail. A rail that is down here is left out.
    pub rails: Vec<(PortName, RailProbe)>,
    /// Why the round could not begin or finish. It is empty if it did.
    pub faults: Vec<Observation>,
}

/// The outcome on one rail.
#[derive(Debug, Clone, PartialEq)]
pub enum RailProbe {
    /// Probes were sent.
    Sent(ProbeCounts),
    /// The peer's end is not ready. The words follow a port's name, as `is down` does.
    PeerUnready(&'static str),
    /// No probe could be sent.
    Failed(Vec<Observation>),
}

/// What became of the probes on one rail.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ProbeCounts {
    /// How many were sent.
    pub sent: u64,
    /// How many got no answer.
    pub lost: u64,
    /// The median round trip of the others.
    pub median_ns: Option<u64>,
}

/// The latest rounds with one peer.
#[derive(Debug, Clone, Default)]
pub struct PeerHistory {
    /// Each with the time at which it was recorded, the oldest first.
    pub rounds: VecDeque<(Duration, ProbeRound)>,
    /// For each rail, the sums of all rounds and the latest round's median.
    pub totals: BTreeMap<PortName, ProbeCounts>,
}

impl PeerHistory {
    /// How many rounds the rules look back on.
    const ROUNDS: usize = 10;

    /// Adds a round, and forgets the oldest.
    pub fn record(&mut self, now: Duration, round: ProbeRound) {
        self.totals.values_mut().for_each(|total| total.median_ns = None);
        for (port, probe) in &round.rails {
            if let RailProbe::Sent(counts) = probe {
                let total = self.totals.entry(port.clone()).or_default();
                (total.sent, total.lost) = (total.sent + counts.sent, total.lost + counts.lost);
                total.median_ns = counts.median_ns;
            }
        }
        if self.rounds.len() == Self::ROUNDS {
            self.rounds.pop_front();
        }
        self.rounds.push_back((now, round));
    }

    /// The outcomes on one rail, each with its time, the latest first.
    pub fn on_rail<'a>(
        &'a self,
        port: &'a PortName,
    ) -> impl Iterator<Item = (Duration, &'a RailProbe)> {
        self.rounds.iter().rev().filter_map(move |(at, round)| {
            round.rails.iter().find(|(name, _)| name == port).map(|(_, probe)| (*at, probe))
        })
    }
}
