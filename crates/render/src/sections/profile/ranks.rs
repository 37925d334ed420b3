//! Each rank's computing and communication time.

use itertools::Itertools;
use model::profile::RankTime;
use model::units;

use super::percent_of;
use crate::page::{Page, Table};

/// Of more ranks than this, only those that compute the most and the least are shown.
const MOST_ROWS: usize = 8;

pub(super) fn write(page: &mut dyn Page, ranks: &[RankTime]) {
    let all_ns = |it: &RankTime| {
        it.compute_ns.saturating_add(it.communication_ns).saturating_add(it.unknown_ns)
    };
    let has_unknown = ranks.iter().any(|it| it.unknown_ns > all_ns(it) / 20);
    let row = |it: &RankTime| {
        let name = format!("rank {} on {}", it.rank, it.host);
        let [compute, communication, unknown] =
            [it.compute_ns, it.communication_ns, it.unknown_ns].map(units::time);
        let cells = [name, compute, communication, percent_of(it.communication_ns, all_ns(it))];
        cells.into_iter().chain(has_unknown.then_some(unknown)).collect()
    };
    if ranks.iter().all(|it| it.compute_ns == 0 && it.communication_ns == 0) {
        return;
    }
    let mut shown = ranks.iter().collect_vec();
    if ranks.len() > MOST_ROWS {
        shown.sort_by_key(|it| std::cmp::Reverse(it.compute_ns));
        shown.drain(MOST_ROWS / 2..ranks.len() - MOST_ROWS / 2);
        page.heading("Ranks that compute the most and the least; --json and --csv have all");
    } else {
        page.heading("Ranks");
    }
    let rows = shown.into_iter().map(row).collect();
    let header = ["", "computing", "communicating", "its share", "not known"];
    page.table(&Table { rows, ..Table::new(&header[..4 + usize::from(has_unknown)]) });
}
