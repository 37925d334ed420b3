//! A run over several rails: which of them are bad, and each one's connection test.

use model::Report;
use model::rail_result::{RailResult, RailState};
use model::text::counted;
use model::units::{grouped, rate, time};

use crate::Detail;
use crate::page::{Page, Table};

/// The verdict names no more.
const MOST_NAMED: usize = 4;

/// `1 of 8 rails between a and b is bad: mlx5_1:1 is down on b.`
pub(super) fn verdict(report: &Report, place: &str) -> Option<String> {
    let bad: Vec<&RailResult> = report.rails.iter().filter(|rail| rail.is_bad()).collect();
    let mut alike: Vec<(Vec<&str>, &str)> = Vec::new();
    for rail in &bad {
        let why = rail.why.as_deref().unwrap_or_default();
        match alike.iter_mut().find(|(_, known)| *known == why) {
            Some((names, _)) => names.push(&rail.name),
            None => alike.push((vec![&rail.name], why)),
        }
    }
    let tell = |(names, why): &(Vec<&str>, &str)| match &names[..] {
        [only] => format!("{only} {why}"),
        _ if names.len() == report.rails.len() => format!("each {why}"),
        _ => format!("each of {} {why}", names.join(", ")),
    };
    let mut told: Vec<String> = alike.iter().take(MOST_NAMED).map(tell).collect();
    told.extend((alike.len() > MOST_NAMED).then(|| "and more".to_owned()));
    let all = counted(report.rails.len() as u64, "rail");
    let verb = match (report.failure().is_some(), bad.len()) {
        (true, 1) => "is bad",
        (true, _) => "are bad",
        (false, 1) => "needs attention",
        (false, _) => "need attention",
    };
    (!bad.is_empty()).then(|| format!("{} of {all}{place} {verb}: {}.", bad.len(), told.join("; ")))
}

/// The rails that were measured to the end.
pub(super) fn working(report: &Report) -> usize {
    let states = [RailState::Ok, RailState::Degraded, RailState::Slow];
    report.rails.iter().filter(|rail| states.contains(&rail.state)).count()
}

/// A row for each rail, and in full the steps of the slowest.
pub(super) fn connects(page: &mut dyn Page, report: &Report, detail: Detail) {
    page.heading("Connection set-up on each rail");
    let header = ["", "made", "failed", "one alone", "connections/s"];
    let mut table = Table { header: header.map(String::from).into(), ..Table::default() };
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
