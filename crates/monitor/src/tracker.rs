//! From snapshots, samples and probes to the findings that stand. It does no I/O.

use std::time::Duration;

use model::expected_rails::ExpectedRails;
use model::machine::PortName;
use model::monitor::condition::{Change, Condition, ConditionKind, HeldCondition};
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
    /// What the snapshot showed when it was last judged.
    states: Vec<Condition>,
    is_snapshot_judged: bool,
    /// What the latest rounds of probes show.
    of_probes: Vec<Condition>,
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
            states: Vec::new(),
            is_snapshot_judged: false,
            of_probes: Vec::new(),
            holder,
            has_a_counter_fallen: false,
        }
    }

    /// Replaces the snapshot. The next sample judges it.
    pub(crate) fn add_snapshot(&mut self, mut snapshot: Snapshot) {
        history::keep_chosen_ports(&mut snapshot, &self.options.ports);
        history::add_snapshot(&mut self.history, snapshot, &self.options.ports);
        self.is_snapshot_judged = false;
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
        if !self.is_snapshot_judged {
            self.judge_snapshot();
        }
        for (peer, round) in rounds {
            history::add_round(&mut self.history, peer, round);
            self.of_probes = diagnose::watch::judge_probes(&self.history);
        }
        let events = diagnose::watch::judge_events(&self.history);
        self.holder.update(now, self.states.iter().chain(&self.of_probes).chain(&events))
    }

    fn judge_snapshot(&mut self) {
        // What is wrong with a port cannot be seen while it is down, and has not been mended by that.
        let is_down = |name: &PortName| {
            self.history.ports.get(name).is_some_and(|it| !it.is_gone && !it.port.is_active())
        };
        let is_unseen = |it: &&Condition| {
            it.kind == ConditionKind::Lasting && it.finding.port.as_ref().is_some_and(is_down)
        };
        let unseen: Vec<_> = self.states.iter().filter(is_unseen).cloned().collect();
        self.states = diagnose::watch::judge_states(
            &self.history,
            self.options.expected,
            &self.options.ports.named,
        );
        self.states.extend(unseen);
        self.is_snapshot_judged = true;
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
