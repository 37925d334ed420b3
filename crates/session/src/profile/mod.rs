//! Profiles of other programs, of files, and of our own tests.

mod ended;
mod subject;
mod watch;

cfg_if::cfg_if! {
    if #[cfg(windows)] {
        mod windows;
        pub use profile::windows::outlive_console_events;
        pub use windows::{default_rate, of_command, of_machine, of_process};
    } else {
        mod linux;
        pub(crate) use linux::timed;
        pub use linux::{default_rate, of_command, of_machine, of_process};
        pub use profile::linux::{keep_childrens_statuses, was_ignored};
    }
}

use std::collections::BTreeMap;
use std::io::{self, Read, Seek};

pub use ended::Ended;
use model::profile::{Part, ProfileResult};
use model::{Cause, Finding, Machine, Report, Severity};
pub use profile::{LayerMap, export, trim};

pub struct Settings {
    pub sample_ns: u64,
    pub map: LayerMap,
    pub rank: Option<u32>,
    /// Of a trace that holds many: a name, an id, or `*` for all. By default the one that uses RDMA.
    pub process: Option<String>,
    /// Whether a command's arguments, which may hold passwords, go into the result.
    pub keeps_arguments: bool,
}

fn report(parts: Vec<Part>, machine: &Machine) -> Report {
    let findings = diagnose::profile::findings(&parts, &machine.ports);
    Report { ok: true, findings, profile: Some(ProfileResult::new(parts)), ..Report::default() }
}

pub fn of_file(name: &str, file: impl Read + Seek, settings: Settings) -> io::Result<Report> {
    let Settings { map, sample_ns, process, keeps_arguments, .. } = settings;
    let process = process.as_deref();
    let request = profile::import::Request { name, map, sample_ns, process, keeps_arguments };
    let imported = profile::import::read(file, request)?;
    let mut report = report(vec![imported.part], &Machine::default());
    report.partial = imported.cut_short.is_some();
    report.findings.extend(imported.cut_short.map(|why| {
        Finding::new("TODO", Cause::LOG_CUT_SHORT, format!("Only part of {name} could be read"))
            .severity(Severity::Warning)
            .evidence(why)
    }));
    Ok(report)
}

/// Several ranks' results as one.
pub fn merged(reports: Vec<Report>) -> Report {
    let (ok, partial) = (reports.iter().all(|it| it.ok), reports.iter().any(|it| it.partial));
    let endings = endings(&reports);
    let mut parts: Vec<Part> =
        reports.into_iter().flat_map(|it| it.profile).flat_map(|it| it.parts).collect();
    parts.sort_by_key(|part| part.rank);
    let mut report = report(parts, &Machine::default());
    // Lost events are among the endings, with the ranks that lost them.
    report.findings.retain(|finding| finding.cause != Cause::LOG_CUT_SHORT);
    report.findings.extend(endings);
    Report { ok, partial, ..report }
}

/// How ranks ended, which their samples do not tell. Those that ended alike share a finding.
fn endings(reports: &[Report]) -> Vec<Finding> {
    const MOST_NAMED: usize = 8;
    let causes = [
        Cause::PROGRAM_FAILED,
        Cause::INTERRUPTED,
        Cause::CHILDREN_RUNNING,
        Cause::LOG_CUT_SHORT,
        Cause::NEWER_RESULT,
    ];
    let mut alike: BTreeMap<&str, (&Finding, Vec<String>)> = BTreeMap::new();
    for report in reports {
        let parts = report.profile.iter().flat_map(|profile| &profile.parts);
        for finding in report.findings.iter().filter(|it| causes.contains(&it.cause)) {
            let (_, who) = alike.entry(&finding.summary).or_insert((finding, Vec::new()));
            who.extend(parts.clone().map(Part::title).filter(|title| !title.is_empty()));
        }
    }
    let named = |(finding, who): (&Finding, Vec<String>)| match who.len() {
        0 => finding.clone(),
        1..=MOST_NAMED => finding.clone().evidence(who.join(", ")),
        all => finding.clone().evidence(format!(
            "{} and {} more",
            who[..MOST_NAMED].join(", "),
            all - MOST_NAMED
        )),
    };
    alike.into_values().map(named).collect()
}
