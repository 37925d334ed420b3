//! The finding for a run that measured TCP because RDMA was not available.

use model::{Cause, Finding, Report, Rule, Severity};

const TCP_FALLBACK: Rule = Rule::new("run.tcp-fallback");

/// `reason` says which end has no RDMA, and why. The finding is an error if RDMA was expected:
/// a machine has an adapter, or the user gave a limit. Otherwise TCP is all that the user can have
/// wanted, and it is a warning.
pub fn tcp_fallback(reason: &str, is_rdma_expected: bool) -> Finding {
    let doctor = "If there should be a port, see why there is none, on that machine";
    Finding::new(TCP_FALLBACK, Cause::NO_RDMA_DEVICE, "This run uses TCP, not RDMA")
        .severity(if is_rdma_expected { Severity::Error } else { Severity::Warning })
        .evidence(reason)
        .next_command(doctor, "rdmalens doctor")
        .next_if(is_rdma_expected, "If TCP is what you want measured, add --via tcp.")
}

/// Fails a run that fell back to TCP. This is for a user who gave a limit, since the figures of
/// TCP must not pass for those of RDMA.
pub fn refuse_tcp_fallback(report: &mut Report) {
    if !report.tcp_fallback {
        return;
    }
    // The node of `--from` makes the report, and it may have left the finding out.
    let finding = match restate(report, true) {
        Some(place) => report.findings.remove(place),
        None => tcp_fallback("The node that ran the test chose TCP.", true),
    };
    report.findings.insert(0, finding);
    report.ok = false;
}

/// Makes the fallback only a warning, so that a saved run is judged by its figures alone.
pub(crate) fn accept_tcp_fallback(report: &mut Report) {
    restate(report, false);
}

/// Gives the report's fallback finding the severity and advice that [`tcp_fallback`] would give it
/// now, and returns its place.
fn restate(report: &mut Report, is_rdma_expected: bool) -> Option<usize> {
    // In a result from before findings had rules, only the cause identifies it.
    let is_fallback = |it: &Finding| {
        it.rule == TCP_FALLBACK || (it.rule.id().is_empty() && it.cause == Cause::NO_RDMA_DEVICE)
    };
    let place = report.findings.iter().position(is_fallback).filter(|_| report.tcp_fallback)?;
    let (old, new) = (&mut report.findings[place], tcp_fallback("", is_rdma_expected));
    (old.severity, old.next_steps) = (new.severity, new.next_steps);
    Some(place)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_fallback_changes_its_severity() {
        let other = Finding::new("test.other", Cause::NO_RDMA_DEVICE, "A device is missing");
        let findings = vec![other.clone(), tcp_fallback("no port", true)];
        let mut report = Report { findings, tcp_fallback: true, ..Report::default() };
        accept_tcp_fallback(&mut report);
        assert_eq!(report.findings, [other.clone(), tcp_fallback("no port", false)]);
        refuse_tcp_fallback(&mut report);
        assert_eq!(report.findings, [tcp_fallback("no port", true), other]);
    }
}
