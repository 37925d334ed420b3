//! What this user may do: lock memory, open files, profile, and use uDAPL.

use model::snapshot::Snapshot;
use model::{Cause, Confidence, Finding, Role, Severity, units};

use crate::advice::KEEP_MEMLOCK;

/// With less locked memory than this, an MPI or NCCL job will not start.
const LITTLE_MEMORY: u64 = 1 << 30;
/// This is the usual limit, so only a lower one is reported.
const USUAL_FILES: u64 = 1024;
const LIMITS_VARY: &str = "a batch job, service or container has limits of its own";

fn shell(role: Role) -> &'static str {
    if role == Role::Client { "This shell" } else { "The shell that started the server" }
}

pub(super) fn locked_memory(snapshot: &Snapshot, role: Role) -> Option<Finding> {
    let soft = snapshot.inherited_limits.memlock_bytes.filter(|&bytes| bytes < LITTLE_MEMORY)?;
    // rdmalens raises its own soft limit as far as it may, so its present limit is the hard one.
    let hard = snapshot.machine.limits.memlock_bytes;
    let (step, command) = match hard {
        Some(bytes) if bytes < LITTLE_MEMORY => ("Only root can raise it", "ulimit -l unlimited"),
        _ => ("Raise it", "ulimit -l hard"),
    };
    let (shell, size) = (shell(role), units::size(soft));
    let summary = format!(
        "{shell} may lock only {size} of memory, which is too little for most RDMA programs"
    );
    let finding = Finding::new("user.memlock", Cause::MEMLOCK_LIMIT, summary)
        .severity(if hard == Some(0) { Severity::Error } else { Severity::Warning });
    Some(finding.evidence(LIMITS_VARY).next_command(step, command).next(KEEP_MEMLOCK))
}

pub(super) fn open_files(snapshot: &Snapshot, role: Role) -> Option<Finding> {
    let files = snapshot.inherited_limits.open_files.filter(|&files| files < USUAL_FILES)?;
    let summary = format!("{} may open only {files} files", shell(role));
    let finding = Finding::warning("user.open-files", Cause::OPEN_FILE_LIMIT, summary);
    Some(finding.evidence(LIMITS_VARY).next_command("Raise it", "ulimit -n 65536"))
}

/// A stock dat.conf names many adapters that the machine lacks, so that alone is not reported.
pub(super) fn dat_conf(snapshot: &Snapshot) -> Option<Finding> {
    let conf = snapshot.dat_conf.as_ref()?;
    let summary = match (conf.usable.is_empty(), conf.flaws.is_empty()) {
        (true, _) => "No entry of dat.conf names an active port",
        (false, false) => "Some lines of dat.conf are broken",
        (false, true) => return None,
    };
    let step = "Only uDAPL programs need it. For a line to add, run";
    let finding = Finding::info("user.dat-conf", Cause::DAT_CONF, summary)
        .evidence_lines(conf.flaws.iter().take(5));
    Some(finding.next_command(step, "rdmalens connect --via dapl"))
}

/// Only some distributions' kernels give a meaning to levels above 2.
pub(super) fn profiling(snapshot: &Snapshot) -> Option<Finding> {
    let level = snapshot.profiling.filter(|it| !it.privileged)?.perf_event_paranoid;
    let (summary, confidence) = match level {
        ..=1 => return None,
        2 => {
            ("This user may profile programs, and not the kernel beneath them", Confidence::Certain)
        }
        _ => ("This user may not take CPU samples", Confidence::Likely),
    };
    let finding = Finding::info("user.profiling", Cause::PROFILING_LIMITED, summary)
        .confidence(confidence)
        .evidence(format!("kernel.perf_event_paranoid is {level}"))
        .next_command("To profile, be root, or as root", "sysctl kernel.perf_event_paranoid=1");
    Some(finding)
}
