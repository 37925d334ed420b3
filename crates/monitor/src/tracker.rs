//! From snapshots, samples and probes to the findings that stand. It does no I/O.

use std::time::Duration;

use model::expected_rails::ExpectedRails;
use model::monitor::condition::{Change, Condition, HeldCondition};
use model::monitor::history::NodeHistory;
use model::monitor::probe::ProbeRound;
use model::monitor::sample::PortSample;
use model::port_list::PortList;
use model::snapshot::Snapshot;

use crate::history;
use crate::hold::Holder;

/// What `top` and `watch` are both told.
#[derive(Debug, Clone, Default)]
pub struct MonitorOptions {
    /// `--device`. If it is empty, every port is followed.
    pub ports: PortList,
    /// `--expect-ports` and `--expect-rate`.
    pub expected: ExpectedRails,
    /// How long a finding stands after it was last seen.
    pub hold: Duration,
}

/// A node's history and its findings.
pub struct Tracker {
    options: MonitorOptions,
    history: NodeHistory,
    /// What the latest snapshot shows. It is `None` until that has been judged.
    states: Option<Vec<Condition>>,
    holder: Holder,
    /// Whether a counter fell in the latest sample.
    pub(crate) has_a_counter_fallen: bool,
}

impl Tracker {
    pub(crate) fn new(options: MonitorOptions) -> Self {
        let holder = Holder::new(options.hold);
        Self {
            options,
            history: NodeHistory::default(),
            states: None,
            holder,
            has_a_counter_fallen: false,
        }
    }

    /// Replaces the snapshot. The next sample judges it.
    pub(crate) fn add_snapshot(&mut self, mut snapshot: Snapshot) {
        history::keep_chosen_ports(&mut snapshot, &self.options.ports);
        history::add_snapshot(&mut self.history, snapshot, &self.options.ports);
        self.states = None;
    }

    /// Takes the sample at `now`, and the rounds of probes that have ended since the last one.
    /// Returns the findings that start, change or clear.
    pub(crate) fn add_sample(
        &mut self,
        now: Duration,
        samples: &[PortSample],
        rounds: Vec<(String, ProbeRound)>,
    ) -> Vec<(Change, Condition)> {
        self.history.now = now;
        self.has_a_counter_fallen = history::add_samples(&mut self.history, samples);
        if history::note_stuck_counters(&mut self.history) {
            self.states = None;
        }
        for (peer, round) in rounds {
            self.history.peers.entry(peer).or_default().record(now, round);
        }
        let states = self.states.get_or_insert_with(|| {
            diagnose::watch::judge_states(&self.history, self.options.expected)
        });
        let events = diagnose::watch::judge_events(&self.history);
        self.holder.update(now, states.iter().chain(&events))
    }

    /// All that has been seen.
    pub fn history(&self) -> &NodeHistory {
        &self.history
    }

    /// The findings that stand, the most important first.
    pub fn conditions(&self) -> Vec<HeldCondition> {
        self.holder.standing(self.history.now)
    }
}
