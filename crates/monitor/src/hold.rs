//! Decides when a finding starts and when it clears, so that a node is not drained and restored in
//! turn.

use std::collections::BTreeMap;
use std::time::Duration;

use model::machine::PortName;
use model::monitor::condition::{Change, Condition, ConditionKind, HeldCondition};
use model::{Rule, Severity};

/// A state must last this long to be reported. A shorter loss of a link is counted as a flap.
const LEAST_TIME: Duration = Duration::from_millis(1500);
/// Links are still coming up this long after a boot.
const BOOT_TIME: Duration = Duration::from_secs(600);
/// A fault that returns within this time of clearing is held twice as long as before.
const MEMORY: Duration = Duration::from_secs(24 * 3600);
const MOST_DOUBLINGS: u32 = 5;

/// What makes two conditions the same one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    rule: Rule,
    port: Option<PortName>,
    peer: Option<String>,
    /// The summary of a lasting condition, or of a warning about no one port. One rule may find
    /// several of those.
    summary: Option<String>,
}

impl Identity {
    fn of(Condition { finding, peer, kind, .. }: &Condition) -> Self {
        let is_vague =
            finding.port.is_none() && peer.is_none() && finding.severity != Severity::Error;
        let needs_summary = is_vague || *kind == ConditionKind::Lasting;
        let summary = needs_summary.then(|| finding.summary.clone());
        Self { rule: finding.rule.clone(), port: finding.port.clone(), peer: peer.clone(), summary }
    }
}

struct Entry {
    condition: Condition,
    first_seen: Duration,
    last_seen: Duration,
    has_started: bool,
}

/// The findings that stand.
pub(crate) struct Holder {
    hold: Duration,
    has_had_a_sample: bool,
    /// When a sample first showed nothing that condemns the node.
    first_healthy: Option<Duration>,
    entries: BTreeMap<Identity, Entry>,
    /// For each fault of the node that has cleared: when, and how many times in a row.
    cleared: BTreeMap<Identity, (Duration, u32)>,
}

impl Holder {
    pub fn new(hold: Duration) -> Self {
        Self {
            hold,
            has_had_a_sample: false,
            first_healthy: None,
            entries: BTreeMap::new(),
            cleared: BTreeMap::new(),
        }
    }

    /// Takes what the sample at `now` shows, and returns what to announce.
    pub fn update<'a>(
        &mut self,
        now: Duration,
        seen: impl Iterator<Item = &'a Condition>,
    ) -> Vec<(Change, Condition)> {
        let is_first = !std::mem::replace(&mut self.has_had_a_sample, true);
        // Nothing is held while the links come up, so the next state must follow with no gap.
        let is_booting = self.first_healthy.is_none() && now < BOOT_TIME;
        let (mut changes, mut is_healthy) = (Vec::new(), true);
        for condition in seen {
            is_healthy &= !condition.unhealthy;
            let entry = self.entries.entry(Identity::of(condition)).or_insert_with(|| Entry {
                condition: condition.clone(),
                first_seen: now,
                last_seen: now,
                has_started: false,
            });
            let is_due = is_first
                || is_booting
                || condition.kind == ConditionKind::Event
                || now >= entry.first_seen + LEAST_TIME;
            if !entry.has_started && is_due {
                entry.has_started = true;
                changes.push((Change::Started, condition.clone()));
            } else if entry.has_started && headline(&entry.condition) != headline(condition) {
                changes.push((Change::Changed, condition.clone()));
            }
            entry.last_seen = now;
            if entry.condition != *condition {
                entry.condition = condition.clone();
            }
        }
        self.first_healthy = self.first_healthy.or(is_healthy.then_some(now));
        changes.extend(self.clear(now).into_iter().map(|it| (Change::Cleared, it)));
        changes
    }

    fn clear(&mut self, now: Duration) -> Vec<Condition> {
        self.entries.retain(|_, entry| entry.has_started || entry.last_seen == now);
        let is_over = |(identity, entry): &(&Identity, &Entry)| {
            entry.last_seen < now && entry.last_seen + self.hold_of(identity, entry) <= now
        };
        let over: Vec<Identity> =
            self.entries.iter().filter(is_over).map(|it| it.0.clone()).collect();
        let mut cleared = Vec::new();
        for identity in over {
            let Some(entry) = self.entries.remove(&identity) else { continue };
            if entry.condition.unhealthy && !self.hold_of(&identity, &entry).is_zero() {
                let (at, times) = self.cleared.entry(identity).or_default();
                (*at, *times) = (now, (*times + 1).min(MOST_DOUBLINGS));
            }
            cleared.push(entry.condition);
        }
        self.cleared
            .retain(|identity, (at, _)| now < *at + MEMORY || self.entries.contains_key(identity));
        cleared
    }

    fn hold_of(&self, identity: &Identity, entry: &Entry) -> Duration {
        let is_from_boot = self.first_healthy.is_none_or(|at| entry.first_seen < at)
            && entry.last_seen < BOOT_TIME;
        match entry.condition.kind {
            ConditionKind::Lasting => Duration::ZERO,
            ConditionKind::State if is_from_boot => Duration::ZERO,
            _ => self.hold * (1 << self.cleared.get(identity).map_or(0, |(_, times)| *times)),
        }
    }

    /// The findings that have started, the most important first.
    pub fn standing(&self, now: Duration) -> Vec<HeldCondition> {
        let held = |(identity, entry): (&Identity, &Entry)| {
            let age = now - entry.last_seen;
            let clears_in = self.hold_of(identity, entry).saturating_sub(age);
            HeldCondition { condition: entry.condition.clone(), age, clears_in }
        };
        let mut all: Vec<_> =
            self.entries.iter().filter(|(_, it)| it.has_started).map(held).collect();
        // A scheduler shows only the first, which should be true now and name the port.
        all.sort_by_key(|HeldCondition { condition: it, age, .. }| {
            let is_note = it.finding.severity == Severity::Info;
            (
                !it.unhealthy,
                is_note,
                !age.is_zero(),
                it.finding.port.is_none(),
                it.finding.severity,
                it.finding.cause.rank(),
            )
        });
        all
    }
}

fn headline(it: &Condition) -> impl PartialEq {
    (&it.finding.summary, it.finding.severity, it.unhealthy)
}
