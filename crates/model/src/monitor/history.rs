//! What has been seen of a node since `top` or `watch` began.

use std::collections::BTreeMap;
use std::time::Duration;

use super::probe::PeerHistory;
use super::series::{CounterSeries, RiseLog};
use crate::machine::{Port, PortName};
use crate::snapshot::Snapshot;

/// All that the rules of `top` and `watch` judge.
#[derive(Debug, Clone, Default)]
pub struct NodeHistory {
    /// The time of the latest sample.
    pub now: Duration,
    /// The latest snapshot. It has no counters.
    pub snapshot: Snapshot,
    /// The ports that the snapshot has, and those that have vanished since an earlier one.
    pub ports: BTreeMap<PortName, PortHistory>,
    /// By the peer's name, as the user gave it.
    pub peers: BTreeMap<String, PeerHistory>,
}

/// One port over time.
#[derive(Debug, Clone, Default)]
pub struct PortHistory {
    /// The port as it was last seen.
    pub port: Port,
    /// Whether it is a rail. A rail that fails stays one, whatever the other ports then suggest.
    pub is_rail: bool,
    /// Whether it has ever been seen active.
    pub was_active: bool,
    /// The highest rate that it has kept for a while.
    pub best_bits_per_second: Option<u64>,
    /// When its rate last changed.
    pub rate_since: Duration,
    /// Whether the latest snapshot lacks it.
    pub is_gone: bool,
    /// Whether the latest snapshot was the first to show its link down, until `downs` has that.
    pub seen_going_down: bool,
    /// The interfaces that some of `counters` belong to.
    pub interfaces: Vec<String>,
    /// By the counter's name.
    pub counters: BTreeMap<String, CounterSeries>,
    /// The times that its link went down.
    pub downs: LinkDowns,
}

/// Counts the times that a link went down.
///
/// The port's counter, its interface's counter and the port's state may each show the same event,
/// in different samples, or miss it. So within a burst the source that counted most is believed.
#[derive(Debug, Clone, Default)]
pub struct LinkDowns {
    burst: BTreeMap<String, u64>,
    /// When any source last counted one.
    pub last_at: Option<Duration>,
    /// When they happened.
    pub log: RiseLog,
    /// How many there have been.
    pub total: u64,
    /// Whether the link has gone down since it was last seen active.
    is_pending: bool,
    /// Whether the latest sample is the first to show the port active after such an event.
    pub has_come_back: bool,
}

impl LinkDowns {
    /// No source is later than this.
    const BURST_GAP: Duration = Duration::from_secs(5);

    /// Takes what each source counted in one sample, and whether the port is active now.
    pub fn record<'a>(
        &mut self,
        now: Duration,
        counts: impl Iterator<Item = (&'a str, u64)>,
        is_active: bool,
    ) {
        let most = |burst: &BTreeMap<String, u64>| burst.values().copied().max().unwrap_or(0);
        let (before, mut is_quiet) = (most(&self.burst), true);
        for (source, count) in counts.filter(|&(_, count)| count > 0) {
            let sum = self.burst.entry(source.to_owned()).or_default();
            (*sum, self.last_at, is_quiet) = (sum.saturating_add(count), Some(now), false);
        }
        let new = most(&self.burst) - before;
        self.log.add(now, new);
        self.total = self.total.saturating_add(new);
        self.is_pending |= new > 0;
        self.has_come_back = is_active && std::mem::take(&mut self.is_pending);
        // Some counters rise only when the link is up again.
        if !is_active {
            self.last_at = self.last_at.map(|_| now);
        } else if is_quiet && !self.is_recent(now, Self::BURST_GAP) {
            self.burst.clear();
        }
    }

    /// Whether the link was down at some time in the `window` before `now`.
    pub fn is_recent(&self, now: Duration, window: Duration) -> bool {
        self.last_at.is_some_and(|at| now < at + window)
    }
}
