//! Saved results that this release cannot read whole.

use model::{Cause, Finding, Report, Severity};

const MOST_LISTED: usize = 20;

/// Warns that a newer release saved the file `name`, and lists what was `left_out` of `report`. The
/// warning goes after the report's errors.
pub fn warn_of_newer_result(report: &mut Report, name: &str, left_out: &[String]) {
    let (theirs, ours) = (&report.version, model::VERSION);
    let summary =
        format!("{name} was saved by rdmalens {theirs}, and {ours} may not show all of it");
    let warning = Finding::warning("saved.newer-release", Cause::NEWER_RESULT, summary)
        .next("Open it with that release, or a later one.")
        .evidence_lines(left_out.iter().take(MOST_LISTED).map(|it| format!("Left out: {it}")));
    report.findings.insert(report.of_severity(Severity::Error).count(), warning);
}
