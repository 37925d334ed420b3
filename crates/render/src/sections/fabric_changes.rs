//! The links that differ between two readings of a fabric.

use itertools::Itertools;
use model::Severity;
use model::fabric::{FabricChanges, Link, LinkChange, LinkChangeKind, LinkEnd};
use model::text::counted;
use model::units::grouped;

use crate::page::{Page, shortened};

/// The most links that are listed for one kind of change.
const MOST_LINES: usize = 50;

fn by_kind(changes: &FabricChanges) -> impl Iterator<Item = (&'static str, &[LinkChange])> {
    let title = |kind| match kind {
        LinkChangeKind::Errors => "with new errors",
        LinkChangeKind::Replaced => "with a new adapter or switch",
        other => LinkChangeKind::name(other),
    };
    changes.links.chunk_by(|a, b| a.change == b.change).map(move |all| (title(all[0].change), all))
}

pub(super) fn headline(changes: &FabricChanges) -> (String, Severity) {
    let same = counted(changes.unchanged.into(), "link");
    let counts = by_kind(changes)
        .map(|(title, all)| format!("{} {title}", grouped(all.len() as u64)))
        .join(", ");
    match changes.links.first() {
        None => (format!("The fabric has the same {same}."), Severity::Info),
        Some(worst) => {
            let is_bad = worst.change <= LinkChangeKind::Errors;
            let mut text =
                format!("Links: {counts}; {} unchanged.", grouped(changes.unchanged.into()));
            if !changes.lost_switches.is_empty() {
                text += &format!(
                    " Gone with all links: {}.",
                    shortened(&changes.lost_switches.join(", "), 200)
                );
            }
            (text, if is_bad { Severity::Warning } else { Severity::Info })
        }
    }
}

pub(super) fn write(page: &mut dyn Page, changes: &FabricChanges) {
    for (title, all) in by_kind(changes) {
        page.heading(&format!("Links {title}"));
        all.iter().take(MOST_LINES).filter_map(line).for_each(|it| page.note(&it));
        if all.len() > MOST_LINES {
            page.note(&format!(
                "and {} more, which --json and --csv list",
                grouped((all.len() - MOST_LINES) as u64)
            ));
        }
    }
}

fn line(change: &LinkChange) -> Option<String> {
    let rate = |link: &Link| link.rate().map_or("an unknown rate".into(), |it| it.title());
    let (Some(old), Some(new)) = (&change.old, &change.new) else {
        let only = change.old.as_ref().or(change.new.as_ref())?;
        return Some(format!("{only}, at {}", rate(only)));
    };
    Some(match change.change {
        LinkChangeKind::Slowed | LinkChangeKind::Faster => {
            format!("{new}: {} → {}", rate(old), rate(new))
        }
        LinkChangeKind::Moved => format!("{old} → {new}"),
        LinkChangeKind::Errors => {
            format!("{new}: {}", new.ends().into_iter().flat_map(|it| rises(old, it)).join(", "))
        }
        _ => new.to_string(),
    })
}

/// The counters of `end` that are higher than at that port of the `old` link.
fn rises(old: &Link, end: &LinkEnd) -> Vec<String> {
    let before = old.ends().into_iter().find(|it| (it.guid, it.port) == (end.guid, end.port));
    let rises = before.into_iter().flat_map(|it| end.rises_since(&it.counters));
    rises.map(|(name, rise)| format!("{name} +{} at {}", grouped(rise), end.name)).collect()
}
