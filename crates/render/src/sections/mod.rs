//! A result's sections, and their order.

pub(crate) mod cluster;
mod compare;
mod connect;
pub(crate) mod doctor;
mod explain;
mod path;
mod profile;
mod rails;
mod transfer;
pub(crate) mod verdict;

use model::check::{State, Subject};
use model::rail_result::RailState;
use model::transfer::Setting;
use model::{Cause, Report, Severity};

use crate::Detail;
use crate::page::Page;

/// The problems first, then the figures, the path, and what else is worth knowing.
pub(crate) fn write(page: &mut dyn Page, report: &Report, detail: Detail) {
    let (problems, notes): (Vec<_>, Vec<_>) =
        report.findings.iter().partition(|finding| finding.severity != Severity::Info);
    problems.into_iter().for_each(|finding| page.finding(finding));
    figures(page, report, detail);
    notes.into_iter().for_each(|finding| page.finding(finding));
}

/// A cluster may have a finding for each of many nodes. Past the first few, each gets a line or none.
pub(crate) fn on_one_screen(page: &mut dyn Page, report: &Report) {
    const WHOLE: usize = 2;
    const LINES: usize = 5;
    let (whole, rest) = report.findings.split_at(WHOLE.min(report.findings.len()));
    let (problems, notes): (Vec<_>, Vec<_>) =
        whole.iter().partition(|it| it.severity != Severity::Info);
    problems.into_iter().for_each(|finding| page.finding(finding));
    if !rest.is_empty() {
        page.heading("Also, with more in --html and --json");
    }
    for finding in rest.iter().take(LINES) {
        page.note(&format!(
            "{} [{}]",
            crate::page::shortened(&finding.summary, 150),
            crate::page::tag(finding)
        ));
    }
    if rest.len() > LINES {
        page.note(&format!("and {} more", rest.len() - LINES));
    }
    figures(page, report, Detail::Brief);
    notes.into_iter().for_each(|finding| page.finding(finding));
}

/// All but the verdict and the findings.
pub(crate) fn figures(page: &mut dyn Page, report: &Report, detail: Detail) {
    if let Some(result) = report.doctor.as_ref().filter(|_| is_doctors(report)) {
        doctor::write(page, result);
    }
    if let Some(explanation) = &report.explain {
        explain::write(page, report, explanation);
    }
    if report.other_connects.is_empty() {
        report.connect.iter().for_each(|result| connect::write(page, report, result, detail));
    } else {
        rails::connects(page, report, detail);
    }
    transfer::latency(page, report, detail);
    transfer::bandwidth(page, report, detail);
    report.profile.iter().for_each(|result| profile::write(page, result, detail));
    report.compare.iter().for_each(|result| compare::write(page, result));
    report.cluster.iter().for_each(|result| cluster::write(page, report, result));
    not_measured(page, report);
    path::write(page, report);
}

pub(crate) fn is_programs(report: &Report) -> bool {
    report.profile.is_some() && report.hosts.is_empty()
}

pub(crate) fn is_doctors(report: &Report) -> bool {
    report.doctor.is_some()
        && report.check.is_none()
        && report.connect.is_none()
        && report.latency.is_empty()
}

/// In `check`, the parts that finished are whole whatever became of the others.
fn partial(report: &Report, subject: Subject) -> &'static str {
    let parts = || report.check.iter().flat_map(|check| &check.parts);
    let is_done = |name| parts().any(|part| part.name == name && part.state == State::Done);
    let is_whole = is_done(subject) || is_done(Subject::Tcp) && !has_figures(report, subject);
    // A rail that failed has no row, and takes nothing from the others'.
    let is_of_a_rail = report.rails.iter().any(|it| it.state == RailState::Failed)
        && report
            .findings
            .iter()
            .all(|it| ![Cause::INTERRUPTED, Cause::PEER_LOST].contains(&it.cause));
    if report.partial && !is_whole && !is_of_a_rail { " (partial)" } else { "" }
}

/// Of the part itself, and not of the TCP baseline that shares its table.
fn has_figures(report: &Report, subject: Subject) -> bool {
    let is_own = |setting: &Setting| report.is_main(setting);
    match subject {
        Subject::Connect => report.connects().any(|it| it.established > 0),
        Subject::Latency => report.latency.iter().any(|row| is_own(&row.setting)),
        Subject::Bandwidth => report.bandwidth.iter().any(|row| is_own(&row.setting)),
        _ => false,
    }
}

/// Parts with one reason share a line.
fn not_measured(page: &mut dyn Page, report: &Report) {
    let mut lines: Vec<(Vec<String>, &str)> = Vec::new();
    let is_tcp_run = report.via.is_some_and(|via| !via.is_rdma());
    for part in report.check.iter().flat_map(|check| &check.parts) {
        // On sockets these two never apply.
        let is_moot = is_tcp_run
            && part.state == State::Skipped
            && matches!(part.name, Subject::Tcp | Subject::Doctor);
        // The verdict and the findings say which rail it was.
        let is_of_a_rail = has_figures(report, part.name)
            && report.rails.iter().any(|it| it.state == RailState::Failed);
        let Some(why) = part.why.as_deref().filter(|_| !is_moot && !is_of_a_rail) else { continue };
        let title = part.name.title();
        let has_baseline = matches!(part.name, Subject::Latency | Subject::Bandwidth)
            && report.via.is_some_and(|via| via.is_rdma());
        let name = match (has_figures(report, part.name), has_baseline) {
            (true, _) => format!("the rest of {title}"),
            (false, true) => format!("RDMA {title}"),
            (false, false) => title.to_owned(),
        };
        match lines.iter_mut().find(|(_, known)| *known == why) {
            Some((names, _)) => names.push(name),
            None => lines.push((vec![name], why)),
        }
    }
    if !lines.is_empty() {
        page.heading("Not measured");
    }
    for (names, why) in lines {
        page.note(&format!("{}: {why}", names.join(", ")));
    }
}
