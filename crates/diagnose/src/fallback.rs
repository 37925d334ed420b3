//! A run that measured TCP because RDMA could not be had.

use model::{Cause, Finding, Report, Severity};

/// `reason` says which end has no RDMA, and why. Where there is no adapter and nothing is being
/// judged, TCP is all that could be wanted, and it is only a warning.
pub fn tcp_fallback(reason: &str, is_rdma_expected: bool) -> Finding {
    let finding = Finding::new("TODO", Cause::NO_RDMA_DEVICE, "This run uses TCP, not RDMA")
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
    } else if report.findings.iter().all(|it| it.cause != Cause::NO_RDMA_DEVICE) {
        report.findings.insert(0, tcp_fallback("The node that ran the test chose TCP.", true));
    }
    report.ok = false;
}

/// Makes the fall back a warning again, so that a saved run is judged by its figures alone.
pub(crate) fn accept_tcp_fallback(report: &mut Report) {
    let is_it =
        |it: &&mut Finding| it.cause == Cause::NO_RDMA_DEVICE && it.severity == Severity::Error;
    if let Some(finding) = report.findings.iter_mut().find(is_it).filter(|_| report.tcp_fallback) {
        finding.severity = Severity::Warning;
    }
}

fn as_failure(mut finding: Finding) -> Finding {
    const ADVICE: &str = "If TCP is what you want measured, add --via tcp.";
    finding.next_steps.retain(|step| step.text != ADVICE);
    finding.severity(Severity::Error).next(ADVICE)
}
