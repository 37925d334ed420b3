//! Which links were lost, added, moved or slowed between two readings of a fabric.

use std::collections::HashMap;
use std::hash::Hash;

use itertools::Itertools;
use knowledge::counters::{CounterClass, class};
use model::fabric::{
    FabricChanges, FabricNode, FabricResult, Guid, Link, LinkChange, LinkChangeKind, LinkEnd,
};
use model::text::counted;
use model::units::round_percent;
use model::{Cause, Finding};

use super::SavedReport;
use crate::evidence::first_lines;

/// An adapter's port is known by its own GUID, which every form of file has.
fn by_guid(end: &LinkEnd) -> Option<(Guid, u8)> {
    Some((end.port_guid.or(end.guid)?, end.port))
}

fn by_name(end: &LinkEnd) -> Option<(&str, u8)> {
    Some((&end.name, end.port))
}

fn both<'a, K: Ord>(link: &'a Link, key: impl Fn(&'a LinkEnd) -> Option<K>) -> Option<[K; 2]> {
    let mut keys = [key(&link.from)?, key(&link.to)?];
    keys.sort();
    Some(keys)
}

/// The links of the old and of the new reading that have no match yet.
struct Unmatched<'a>([Vec<&'a Link>; 2]);

impl<'a> Unmatched<'a> {
    /// Takes out the old and new links that have one of their `keys` in common, if no third has it.
    fn take<K: Eq + Hash, I: IntoIterator<Item = K>>(
        &mut self,
        keys: impl Fn(&'a Link) -> I,
    ) -> Vec<[&'a Link; 2]> {
        let mut owners = HashMap::<K, [Vec<usize>; 2]>::new();
        for (side, links) in self.0.iter().enumerate() {
            for (index, link) in links.iter().enumerate() {
                keys(link)
                    .into_iter()
                    .for_each(|key| owners.entry(key).or_default()[side].push(index));
            }
        }
        let is_unique = |it: &[Vec<usize>; 2]| it.iter().all(|side| side.len() == 1);
        let mut matches: Vec<[usize; 2]> =
            owners.into_values().filter(is_unique).map(|it| it.map(|side| side[0])).collect();
        matches.sort_unstable();
        let [mut old, mut new] =
            self.0.each_ref().map(|it| it.iter().copied().map(Some).collect::<Vec<_>>());
        let take_both = |[a, b]: [usize; 2]| {
            old[a].and(new[b])?;
            Some([old[a].take()?, new[b].take()?])
        };
        let pairs = matches.into_iter().filter_map(take_both).collect();
        self.0 = [old, new].map(|it| it.into_iter().flatten().collect());
        pairs
    }
}

pub(super) fn changes(old: &FabricResult, new: &FabricResult) -> FabricChanges {
    use LinkChangeKind::*;
    let mut unmatched = Unmatched([old, new].map(|it| it.links.iter().collect()));
    let same = unmatched.take(|link| both(link, by_guid));
    let renumbered = unmatched.take(|link| both(link, by_name));
    // An adapter's end goes first. Of two cables that were swapped, each then follows its host.
    let mut moved = unmatched.take(|link| by_guid(&link.from));
    moved.extend(unmatched.take(|link| link.ends().into_iter().filter_map(by_guid)));

    let mut changes = FabricChanges::default();
    let has_guids = |pair: &[&Link; 2]| pair.iter().all(|it| both(it, by_guid).is_some());
    let pairs = (same.into_iter().map(|it| (None, it)))
        .chain(renumbered.into_iter().map(|it| (has_guids(&it).then_some(Replaced), it)))
        .chain(moved.into_iter().map(|it| (Some(Moved), it)));
    let has_counters = old.counters.as_ref().is_some_and(|it| it.ports_unread == 0);
    for (place, [before, after]) in pairs {
        let speed = match kept_share(before, after) {
            Some(..1.0) => Some(Slowed),
            Some(share) if share > 1.0 => Some(Faster),
            _ => None,
        };
        let errors =
            (place.is_none() && has_counters && has_more_errors(before, after)).then_some(Errors);
        let kinds: Vec<_> = [place, speed, errors].into_iter().flatten().collect();
        changes.unchanged += u32::from(kinds.is_empty());
        let change =
            |change| LinkChange { change, old: Some(before.clone()), new: Some(after.clone()) };
        changes.links.extend(kinds.into_iter().map(change));
    }
    let [lost, added] = unmatched.0.map(|all| all.into_iter().cloned().map(Some));
    changes.links.extend(lost.map(|old| LinkChange { change: Lost, old, new: None }));
    changes.links.extend(added.map(|new| LinkChange { change: Added, old: None, new }));
    changes.lost_switches = lost_switches(old, &changes.links);
    changes.links.sort_by_key(|it| it.change);
    changes
}

fn lost_switches(old: &FabricResult, changes: &[LinkChange]) -> Vec<String> {
    let lost = changes.iter().filter(|it| it.change == LinkChangeKind::Lost).flat_map(|it| &it.old);
    let [lost, all] = [lost.collect_vec(), old.links.iter().collect()].map(|links| {
        links.into_iter().flat_map(|it| it.ends()).map(|it| (it.guid, &it.name)).counts()
    });
    let is_lost = |it: &&FabricNode| {
        let count = lost.get(&(it.guid, &it.name));
        count.is_some() && count == all.get(&(it.guid, &it.name))
    };
    old.switches.iter().filter(is_lost).map(|it| it.name.clone()).collect()
}

/// The new rate as a share of the old one.
fn kept_share(old: &Link, new: &Link) -> Option<f64> {
    Some(new.rate()?.capacity() as f64 / old.rate()?.capacity().max(1) as f64)
}

fn has_more_errors(old: &Link, new: &Link) -> bool {
    let has_more = |end: &LinkEnd| {
        let Some(before) = old.ends().into_iter().find(|it| by_guid(it) == by_guid(end)) else {
            return false;
        };
        let is_of_link = |name: &str| class(name).is_some_and(|it| it != CounterClass::Loss);
        end.rises_since(&before.counters).keys().any(|name| is_of_link(name))
    };
    new.ends().into_iter().any(has_more)
}

/// The findings of `--max-regression`: links that are gone, or slower by more than `limit`.
pub(super) fn findings(
    limit: f64,
    results: [SavedReport<'_>; 2],
    changes: &FabricChanges,
) -> Vec<Finding> {
    if let Some((file, _)) = results.iter().find(|it| it.1.partial || it.1.is_read_in_part()) {
        let summary = format!("{file} holds only part of its fabric, so it cannot be judged");
        return vec![Finding::new("compare.partial-fabric", Cause::INCONCLUSIVE, summary)];
    }
    let line = |it: &LinkChange| {
        let old = it.old.as_ref()?;
        let what = match (it.change, &it.new) {
            (LinkChangeKind::Lost, _) => "lost".to_owned(),
            (LinkChangeKind::Slowed, Some(new)) if 1.0 - kept_share(old, new)? > limit => {
                format!("{}, and was {}", new.rate()?, old.rate()?)
            }
            _ => return None,
        };
        Some(format!("{}: {what}", it.new.as_ref().unwrap_or(old)))
    };
    let lines: Vec<String> = changes.links.iter().filter_map(line).collect();
    let links = counted(lines.len() as u64, "link");
    let summary =
        format!("The fabric has {links} lost, or slower by more than {}", round_percent(limit));
    let finding = Finding::new("compare.links-worse", Cause::REGRESSION, summary);
    (!lines.is_empty()).then(|| finding.evidence_lines(first_lines(lines))).into_iter().collect()
}
