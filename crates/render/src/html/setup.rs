//! Both ends' set-up, which a terminal has no room for.

use itertools::Itertools;
use maud::html;
use model::text::printable;
use model::{Host, Report, units};

use super::Html;
use crate::page::Page;
use crate::sections;

/// The most groups of a cluster's nodes whose set-up is listed. The JSON has them all.
const MOST_GROUPS: usize = 32;

pub(super) fn write(page: &mut Html, report: &Report) {
    for group in report.cluster.iter().flat_map(|result| &result.groups).take(MOST_GROUPS) {
        page.heading(&format!("Set-up of {}", group.nodes));
        group.setup.iter().for_each(|(name, value)| page.fact(name, 0, value));
    }
    let is_doctor_only = sections::is_doctor_only(report);
    if !(is_doctor_only && report.path.is_none()) {
        let has_others = report.has_several_rails();
        report.hosts.chunks(2).for_each(|ends| side_by_side(page, ends, has_others));
    }
    if let Some(result) = report.doctor.as_ref().filter(|_| !is_doctor_only) {
        sections::doctor::write(page, result);
    }
}

fn side_by_side(page: &mut Html, ends: &[Host], has_others: bool) {
    let facts = |host: &Host| {
        let rose = |rise: &u64| format!("rose by {}", units::grouped(*rise));
        let rises = host.counters.iter().map(|(name, rise)| (name.clone(), rose(rise)));
        let placement = host.placement.describe().map(|it| ("ran on".to_owned(), it));
        host.setup().into_iter().chain(placement).chain(rises).collect()
    };
    let columns: Vec<Vec<(String, String)>> = ends.iter().map(facts).collect();
    let names = columns.iter().flatten().map(|(name, _)| name).unique();
    let rail = ends.first().and_then(|host| host.device.as_ref()).filter(|_| has_others);
    page.heading(&rail.map_or("Set-up".to_owned(), |name| format!("Set-up of {name}")));
    page.add(html! {
        div.scroll { table.words {
            thead { tr { th {} @for host in ends { th { (host.role) } } } }
            tbody { @for name in names { tr {
                th { (printable(name)) }
                @for column in &columns {
                    td { (printable(column.iter().find(|it| it.0 == *name).map_or("-", |it| &it.1))) }
                }
            } } }
        } }
    });
}
