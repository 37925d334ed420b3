//! Feeds a [`Tracker`] from the live machine.

use std::time::Duration;

use inventory::{PortSampler, take_node_snapshot, uptime};
use model::Fault;
use model::monitor::condition::{Change, Condition};
use model::monitor::probe::ProbeRound;

use crate::tracker::{MonitorOptions, Tracker};

/// A snapshot reads thousands of files. Unless a port changes, one is taken only this often, which
/// is then how long a change of PCIe links, addresses or settings may go unseen.
const SNAPSHOT_PERIOD: Duration = Duration::from_secs(60);
/// After a change, a port's addresses, speed and queue pair 1 take a moment to follow.
const SETTLING_SNAPSHOTS: u32 = 3;

/// Samples this machine.
pub struct Monitor {
    tracker: Tracker,
    sampler: PortSampler,
    snapshot_taken: Duration,
    snapshots_due: u32,
    slow_period: Duration,
    slow_read: Option<Duration>,
}

impl Monitor {
    /// Takes the first snapshot. The counters that are costly to read are read at most once in
    /// `slow_period`.
    pub fn start(options: MonitorOptions, slow_period: Duration) -> Result<Self, Fault> {
        let mut tracker = Tracker::new(options);
        tracker.add_snapshot(take_node_snapshot()?);
        let sampler = PortSampler::new(&tracker.history().snapshot.machine);
        Ok(Self {
            tracker,
            sampler,
            snapshot_taken: uptime(),
            snapshots_due: 0,
            slow_period,
            slow_read: None,
        })
    }

    /// Takes a sample, and returns the findings that start, change or clear. `rounds` are the probes
    /// that have ended since the last sample.
    pub fn sample(&mut self, rounds: Vec<(String, ProbeRound)>) -> Vec<(Change, Condition)> {
        if self.sampler.is_outdated() || self.has_seen_a_change() {
            self.snapshots_due = SETTLING_SNAPSHOTS;
        }
        if self.snapshots_due > 0 || uptime() >= self.snapshot_taken + SNAPSHOT_PERIOD {
            self.take_snapshot();
        }
        let now = uptime();
        let with_slow = self.slow_read.is_none_or(|at| now >= at + self.slow_period);
        if with_slow {
            self.slow_read = Some(now);
        }
        self.tracker.add_sample(now, &self.sampler.sample(with_slow), rounds)
    }

    /// Whether the last sample's counters showed that a link or a device had been away, though its
    /// state may never have been seen to change.
    fn has_seen_a_change(&self) -> bool {
        let mut ports = self.tracker.history().ports.values();
        self.tracker.has_a_counter_fallen || ports.any(|it| it.downs.has_come_back)
    }

    /// If that fails, the old one stays. The failure is ours, and says nothing of the node.
    fn take_snapshot(&mut self) {
        match take_node_snapshot() {
            Ok(snapshot) => {
                self.tracker.add_snapshot(snapshot);
                self.sampler = PortSampler::new(&self.tracker.history().snapshot.machine);
                (self.snapshot_taken, self.slow_read) = (uptime(), None);
                self.snapshots_due = self.snapshots_due.saturating_sub(1);
            }
            Err(fault) => log::debug!("cannot take a snapshot: {fault}"),
        }
    }

    /// The history and the findings.
    pub fn tracker(&self) -> &Tracker {
        &self.tracker
    }
}
