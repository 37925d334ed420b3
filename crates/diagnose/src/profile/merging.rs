//! Joins the saved profiles of a job's ranks, and says what is missing from them.

use std::collections::{BTreeMap, BTreeSet};

use model::profile::{Part, ProfileResult};
use model::text::counted;
use model::{Cause, Finding, Report};

use super::{MOST_NAMED, report_of, some_of};

/// Joins the saved profiles of a job's ranks into one, and judges them together. `unread` has the
/// error of each file that could not be read.
pub fn merged(reports: Vec<Report>, unread: &[String]) -> Report {
    let (ok, partial) = (reports.iter().all(|it| it.ok), reports.iter().any(|it| it.partial));
    let problems = problems_of_ranks(&reports);
    let (mut parts, mut sites) = (Vec::new(), Vec::new());
    for mut profile in reports.into_iter().flat_map(|it| it.profile) {
        parts.append(&mut profile.parts);
        sites.append(&mut profile.sites);
    }
    for part in
        parts.iter_mut().filter(|it| it.samples > 0 && it.rank.is_some() && it.timeline.is_none())
    {
        let note =
            "Ranks that an older release saved have no call sites and no timeline".to_owned();
        part.missing.extend((!part.missing.contains(&note)).then_some(note));
    }
    parts.sort_by_key(|part| part.rank);
    sites.sort_by_key(|site| site.rank);
    let missing = missing_ranks(&parts, unread);
    let mut report = report_of(ProfileResult { sites, ..ProfileResult::new(parts) }, &[]);
    // `problems` reports lost events too, and also names the ranks that lost them.
    report.findings.retain(|finding| finding.cause != Cause::LOG_CUT_SHORT);
    let partial = partial || missing.is_some();
    // The others wait for a rank that has died, so that goes first.
    let (failed, rest): (Vec<_>, Vec<_>) =
        problems.into_iter().partition(|it| it.cause == Cause::PROGRAM_FAILED);
    report.findings.splice(..0, failed);
    report.findings.extend(rest.into_iter().chain(missing));
    Report { ok, partial, ..report }
}

fn missing_ranks(parts: &[Part], unread: &[String]) -> Option<Finding> {
    let seen: BTreeSet<u32> = parts.iter().filter_map(|part| part.rank).collect();
    // An older result does not give the job's size, so only the gaps below its last rank show.
    let sizes = parts.iter().filter_map(|part| part.job_size);
    let size = sizes.chain(seen.last().map(|last| last.saturating_add(1))).max().unwrap_or(0);
    let count = (size as usize).saturating_sub(seen.len());
    let absent = (0..size).filter(|rank| !seen.contains(rank)).map(|rank| format!("rank {rank}"));
    let summary = match count {
        0 if unread.is_empty() => return None,
        0 => format!(
            "The profile lacks {} that could not be read",
            counted(unread.len() as u64, "file")
        ),
        _ => format!("The profile lacks {count} of {size} ranks: {}", some_of(absent, count)),
    };
    let found = Finding::warning("profile.ranks-missing", Cause::RANKS_MISSING, summary)
        .evidence_lines(unread.iter().take(MOST_NAMED))
        .evidence("the figures are of the rest, which may have waited for one that is missing")
        .next("Look for the files on each rank's own host. A rank that SIGKILL ended writes none");
    Some(found)
}

/// The ranks' own findings that cannot be made again from their samples, such as how each ended.
/// Ranks that have the same finding share one, which lists them.
fn problems_of_ranks(reports: &[Report]) -> Vec<Finding> {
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
            let (_, ranks) = alike.entry(&finding.summary).or_insert((finding, Vec::new()));
            ranks.extend(parts.clone().map(Part::title).filter(|title| !title.is_empty()));
        }
    }
    let with_ranks = |(finding, ranks): (&Finding, Vec<String>)| {
        let count = ranks.len();
        finding.clone().evidence_lines((count > 0).then(|| some_of(ranks.into_iter(), count)))
    };
    alike.into_values().map(with_ranks).collect()
}
