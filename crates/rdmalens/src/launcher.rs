//! Our place in a job that mpirun or srun started.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::ensure;

#[derive(Clone, Copy)]
pub struct Rank {
    pub number: u32,
    pub of: u32,
}

/// Slurm's come last: an mpirun inside an allocation inherits those of its daemon.
const VARIABLES: [[&str; 2]; 4] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];

pub fn rank() -> Option<Rank> {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    VARIABLES
        .iter()
        .find_map(|[rank, size]| Some(Rank { number: number(rank)?, of: number(size)? }))
}

/// A shell from `srun --pty` passes for rank 0 of a step whose other ranks are long gone.
pub fn may_be_a_shell() -> bool {
    is_slurm() && rank().is_some_and(|rank| rank.number == 0) && std::io::stdin().is_terminal()
}

/// Whether the launcher is srun, which lets a job go on when a rank exits with an error.
pub fn is_slurm() -> bool {
    let value = |name| std::env::var(name).ok();
    // With --mpi=pmi2 or cray_shasta, srun sets PMI's variables too. Hydra's ranks may inherit them.
    let job = value("SLURM_JOB_ID");
    let step = job.clone().zip(value("SLURM_STEP_ID")).map(|(job, step)| format!("{job}.{step}"));
    let is_its_pmi = step.is_some()
        && [step, job].contains(&value("PMI_JOBID"))
        && value("MPI_LOCALNRANKS").is_none();
    let others = &VARIABLES[..VARIABLES.len() - if is_its_pmi { 2 } else { 1 }];
    others.iter().all(|[rank, _]| std::env::var_os(rank).is_none())
}

/// All that a job's ranks have in common, and that another job's would not.
pub fn job(rank: Rank) -> String {
    // Open MPI passes no other variables to the ranks that it starts through ssh.
    let own = ["OMPI_MCA_ess_base_jobid", "PMIX_NAMESPACE"].into_iter().find_map(std::env::var_os);
    if let Some(own) = own.filter(|_| std::env::var_os("OMPI_COMM_WORLD_RANK").is_some()) {
        return format!("{} {own:?}", rank.of);
    }
    // Under mpirun, only the ranks on other hosts are in a step of Slurm's.
    let step = is_slurm().then_some("SLURM_STEP_ID");
    let names = [
        "RDMALENS_JOB",
        "SLURM_JOB_ID",
        "PBS_JOBID",
        "LSB_JOBID",
        "PMIX_NAMESPACE",
        "PMI_JOBID",
        "PMI_KVSNAME",
    ];
    let values: Vec<_> = names.into_iter().chain(step).map(std::env::var_os).collect();
    format!("{} {values:?}", rank.of)
}

/// The name that `scontrol` takes, which need not be the host's own.
pub fn own_host() -> Option<String> {
    std::env::var("SLURMD_NODENAME").ok().filter(|_| is_slurm())
}

fn ranks_here() -> Option<u32> {
    ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE"]
        .iter()
        .find_map(|name| std::env::var(name).ok()?.parse().ok())
}

fn shares_a_host(rank: Rank) -> bool {
    let nodes = std::env::var("SLURM_STEP_NUM_NODES").ok().and_then(|it| it.parse::<u32>().ok());
    match is_slurm() {
        true => nodes.is_some_and(|nodes| nodes < rank.of),
        false => ranks_here().is_some_and(|ranks| ranks > 1),
    }
}

/// Where rank 0 probably is, and each rank's host if there is no doubt of it.
pub fn hosts(rank: Rank) -> (Option<String>, Vec<String>) {
    let list = |name| model::hostlist::expand(&std::env::var(name).ok()?).ok();
    match list("SLURM_STEP_NODELIST").filter(|_| is_slurm()) {
        _ if ranks_here() == Some(rank.of) => (Some("127.0.0.1".to_owned()), Vec::new()),
        Some(hosts) if hosts.len() == 1 => {
            (Some("127.0.0.1".to_owned()), vec![hosts[0].clone(); rank.of as usize])
        }
        // Slurm deals ranks out in the list's order, unless it is told each one's place.
        Some(hosts)
            if hosts.len() == rank.of as usize
                && !std::env::var("SLURM_DISTRIBUTION")
                    .is_ok_and(|it| it.contains("arbitrary")) =>
        {
            (hosts.first().cloned(), hosts)
        }
        hosts => (
            hosts.or_else(|| list("SLURM_JOB_NODELIST")).and_then(|it| it.into_iter().next()),
            Vec::new(),
        ),
    }
}

/// With `%r` as the rank, `%h` as the host and `%%` as `%`.
pub fn own_path(pattern: &Path, rank: Option<Rank>) -> anyhow::Result<PathBuf> {
    let (mut path, mut rest, mut is_own) =
        (Vec::new(), pattern.as_os_str().as_encoded_bytes(), false);
    loop {
        let (text, length) = match rest {
            [] => break,
            [b'%', b'r', ..] => (rank.map_or(0, |rank| rank.number).to_string().into_bytes(), 2),
            [b'%', b'h', ..] => (crate::os::host_name().into_bytes(), 2),
            [b'%', b'%', ..] => (vec![b'%'], 2),
            [byte, ..] => (vec![*byte], 1),
        };
        is_own |=
            rest.starts_with(b"%r") || rest.starts_with(b"%h") && !rank.is_some_and(shares_a_host);
        path.extend(text);
        rest = &rest[length..];
    }
    ensure!(
        is_own
            || crate::files::is_stream(pattern)
            || rank.is_none_or(|rank| rank.of == 1)
            || may_be_a_shell(),
        "several ranks would write {}: put %r in the name",
        pattern.display()
    );
    Ok(crate::os::path_of(path))
}
