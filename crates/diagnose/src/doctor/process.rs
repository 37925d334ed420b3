//! What this user may do, and uDAPL's set-up.

use model::snapshot::Snapshot;
use model::{Cause, Confidence, Finding, Role, Severity, units};

use crate::advice::KEEP_MEMLOCK;

/// Below this, an MPI or NCCL job will not start.
const LITTLE_MEMORY: u64 = 1 << 30;
/// The usual 1,024 is left alone.
const FEW_FILES: u64 = 1024;

pub(super) fn findings(snapshot: &Snapshot, role: Role) -> Vec<Finding> {
    let (soft, hard) = (snapshot.inherited_limits, snapshot.machine.limits);
    let whose =
        if role == Role::Client { "This shell" } else { "The shell that started the server" };
    let elsewhere = "a batch job, service or container has limits of its own";
    let mut findings = Vec::new();
    if let Some(bytes) = soft.memlock_bytes.filter(|&bytes| bytes < LITTLE_MEMORY) {
        let step = match hard.memlock_bytes {
            Some(most) if most < LITTLE_MEMORY => "Only root can raise it: ulimit -l unlimited",
            _ => "Raise it: ulimit -l hard",
        };
        let summary = format!(
            "{whose} may lock only {} of memory, which is too little for most RDMA programs",
            units::size(bytes)
        );
        findings.push(
            Finding::new("TODO", Cause::MEMLOCK_LIMIT, summary)
                .severity(if hard.memlock_bytes == Some(0) {
                    Severity::Error
                } else {
                    Severity::Warning
                })
                .evidence(elsewhere)
                .next(step)
                .next(KEEP_MEMLOCK),
        );
    }
    if let Some(files) = soft.open_files.filter(|&files| files < FEW_FILES) {
        let finding = Finding::new(
            "TODO",
            Cause::OPEN_FILE_LIMIT,
            format!("{whose} may open only {files} files"),
        );
        findings.push(
            finding
                .severity(Severity::Warning)
                .evidence(elsewhere)
                .next("Raise it: ulimit -n 65536"),
        );
    }
    if let Some(conf) = &snapshot.dat_conf {
        // A stock file names every adapter there ever was, so only this matters.
        let summary = if conf.usable.is_empty() {
            "No entry of dat.conf names an active port"
        } else {
            "Some lines of dat.conf are broken"
        };
        let finding = Finding::new("TODO", Cause::DAT_CONF, summary).severity(Severity::Info);
        let finding = Finding { evidence: conf.flaws.iter().take(5).cloned().collect(), ..finding };
        let step =
            "Only uDAPL programs need it. For a line to add, run: rdmalens connect --via dapl";
        findings
            .extend((conf.usable.is_empty() || !conf.flaws.is_empty()).then(|| finding.next(step)));
    }
    if let Some(level) = snapshot
        .profiling
        .filter(|it| !it.privileged && it.perf_event_paranoid > 1)
        .map(|it| it.perf_event_paranoid)
    {
        let summary = if level > 2 {
            "This user may not take CPU samples"
        } else {
            "This user may profile programs, and not the kernel beneath them"
        };
        findings.push(
            Finding::new("TODO", Cause::PROFILING_LIMITED, summary)
                .severity(Severity::Info)
                .confidence(if level > 2 { Confidence::Likely } else { Confidence::Certain })
                .evidence(format!("kernel.perf_event_paranoid is {level}"))
                .next("To profile, be root, or as root: sysctl kernel.perf_event_paranoid=1"),
        );
    }
    findings
}
