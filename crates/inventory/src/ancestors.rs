//! Tells from a process's ancestors which of two nested launchers started it.

use std::ffi::OsStr;

use procfs::process::Process;

/// How the names begin of the processes that start ranks for Slurm, Open MPI, MPICH and MVAPICH.
const RANK_STARTERS: [&str; 8] =
    ["slurmstepd", "mpirun", "mpiexec", "orte", "prte", "hydra_pmi_proxy", "pmi_proxy", "mpispawn"];

/// For a process that has the variables of torchrun and those of srun or mpirun: whether torchrun
/// is the nearer of the two. That is the usual nesting, so it is also the answer if neither is found.
pub fn is_torchrun_innermost(pid: u32) -> bool {
    let parent = |child: &Process| Process::new(child.stat().ok()?.ppid).ok();
    let own = i32::try_from(pid).ok().and_then(|pid| Process::new(pid).ok());
    for ancestor in std::iter::successors(own, parent).skip(1) {
        let name = ancestor.stat().map(|it| it.comm).unwrap_or_default();
        if RANK_STARTERS.iter().any(|it| name.starts_with(it)) {
            return false;
        }
        // torchrun's name differs between releases, but it lacks the variable that it gives its workers.
        if ancestor.environ().is_ok_and(|it| !it.contains_key(OsStr::new("TORCHELASTIC_RUN_ID"))) {
            break;
        }
    }
    true
}
