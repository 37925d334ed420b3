//! A run that measured TCP because RDMA could not be had.

use model::{Cause, Finding, Report, Severity};

/// `reason` says which end has no RDMA, and why. Where there is no adapter and nothing is being
/// judged, TCP is all that could be wanted, and it is only a warning.
pub fn tcp_fallback(reason: &str, is_rdma_expected: bool) -> Finding {
    let finding = Finding::new(Cause::NO_RDMA_DEVICE, "This run uses TCP, not RDMA")
        .severity(Severity::Warning)
        .evidence(reason)
        .next("If there should be a port, see why there is none, on that machine: rdmalens doctor");
    if is_rdma_expected { as_failure(finding) } else { finding }
}

/// Fails a run that fell back, for a user who gave a limit: TCP's figures must not pass for RDMA's.
pub fn refuse_tcp_fallback(report: &mut Report) {
    if !report.tcp_fallback {
        return;
    }
    let is_it =
        |it: &Finding| it.cause == Cause::NO_RDMA_DEVICE && it.severity == Severity::Warning;
    if let Some(place) = report.findings.iter().position(is_it) {
        let finding = as_failure(report.findings.remove(place));
        report.findings.insert(0, finding);
    }
    report.ok = false;
}

fn as_failure(finding: Finding) -> Finding {
    finding.severity(Severity::Error).next("If TCP is what you want measured, add --via tcp.")
}
