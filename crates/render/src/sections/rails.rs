//! A run over several rails: which of them are bad, and each one's connection test.

use model::Report;
use model::grouping::group_in_order;
use model::rail_result::{RailResult, RailState};
use model::text::counted;
use model::units::{grouped, rate, time};

use crate::Detail;
use crate::page::{Page, Table};

/// The most reasons that the headline gives.
const MOST_NAMED: usize = 4;

/// Names the bad rails, if any: `1 of 8 rails between a and b is bad: mlx5_1:1 is down on b.`
pub(super) fn headline(report: &Report, place: &str) -> Option<String> {
    let bad: Vec<&RailResult> = report.rails.iter().filter(|rail| rail.is_bad()).collect();
    let alike =
        group_in_order(bad.iter().map(|it| (it.why.as_deref().unwrap_or_default(), &*it.name)));
    let describe = |(why, names): &(&str, Vec<&str>)| match &names[..] {
        [only] => format!("{only} {why}"),
        _ if names.len() == report.rails.len() => format!("each {why}"),
        _ => format!("each of {} {why}", names.join(", ")),
    };
    let mut reasons: Vec<String> = alike.iter().take(MOST_NAMED).map(describe).collect();
    reasons.extend((alike.len() > MOST_NAMED).then(|| "and more".to_owned()));
    let all = counted(report.rails.len() as u64, "rail");
    let verb = match (report.failure().is_some(), bad.len()) {
        (true, 1) => "is bad",
        (true, _) => "are bad",
        (false, 1) => "needs attention",
        (false, _) => "need attention",
    };
    (!bad.is_empty())
        .then(|| format!("{} of {all}{place} {verb}: {}.", bad.len(), reasons.join("; ")))
}

/// How many rails were measured to the end.
pub(super) fn working(report: &Report) -> usize {
    let states = [RailState::Ok, RailState::Degraded, RailState::Slow];
    report.rails.iter().filter(|rail| states.contains(&rail.state)).count()
}

/// Writes a row for each rail's connection test, and with `Detail::Full` the slowest rail's steps.
pub(super) fn connects(page: &mut dyn Page, report: &Report, detail: Detail) {
    page.heading("Connection set-up on each rail");
    let mut table = Table::new(&["", "made", "failed", "one alone", "connections/s"]);
    for result in report.connects() {
        let cells = [
            report.rail_name(&result.device, &result.peer_device),
            Some(grouped(result.established)),
            Some(grouped(result.failed)),
            result.alone.as_ref().map(|alone| time(alone.ns.p50)),
            result.per_second.map(rate),
        ];
        table.rows.push(cells.map(|cell| cell.unwrap_or_else(|| "-".into())).into());
    }
    page.table(&table);
    let slowest =
        report.connects().max_by_key(|it| (it.failed, it.alone.as_ref().map(|it| it.ns.p50)));
    if let (Detail::Full, Some(slowest)) = (detail, slowest) {
        page.note("The slowest rail's steps follow. --json has every rail's.");
        super::connect::write(page, report, slowest, detail);
    }
}
