//! Both ends' set-up, which a terminal has no room for.

use maud::html;
use model::text::printable;
use model::{Host, Report, units};

use super::Html;
use crate::page::Page;
use crate::sections;

/// Of a cluster's. The JSON has all.
const MOST_GROUPS: usize = 32;

pub(super) fn write(page: &mut Html, report: &Report) {
    for group in report.cluster.iter().flat_map(|result| &result.groups).take(MOST_GROUPS) {
        page.heading(&format!("Set-up of {}", group.nodes));
        group.setup.iter().for_each(|(name, value)| page.fact(name, 0, value));
    }
    let is_doctors = sections::is_doctors(report);
    if !(is_doctors && report.path.is_none()) {
        report
            .hosts
            .chunks(2)
            .for_each(|ends| side_by_side(page, ends, report.has_several_rails()));
    }
    if let Some(result) = report.doctor.as_ref().filter(|_| !is_doctors) {
        sections::doctor::write(page, result);
    }
}

fn side_by_side(page: &mut Html, ends: &[Host], has_others: bool) {
    let facts = |host: &Host| {
        let counters = host.counters.iter();
        let rises = counters
            .map(|(name, rise)| (name.clone(), format!("rose by {}", units::grouped(*rise))));
        let placement = host.placement.describe().map(|it| ("ran on".to_owned(), it));
        host.setup().into_iter().chain(placement).chain(rises).collect()
    };
    let columns: Vec<Vec<(String, String)>> = ends.iter().map(facts).collect();
    let mut names: Vec<&String> = Vec::new();
    for (name, _) in columns.iter().flatten() {
        if !names.contains(&name) {
            names.push(name);
        }
    }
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
