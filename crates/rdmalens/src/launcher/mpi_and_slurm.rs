//! What mpirun and srun tell their ranks about the job.

use std::io::IsTerminal;

use model::profile::RANK_VARIABLES;

use super::variables::{Rank, number};

/// `None` if neither started this process.
pub fn rank() -> Option<Rank> {
    RANK_VARIABLES.iter().find_map(|[rank, size]| {
        let found = Rank { number: number(rank)?, of: number(size)? };
        log::debug!("rank {} of {}, according to {rank} and {size}", found.number, found.of);
        Some(found)
    })
}

/// Whether this may be a shell from `srun --pty`. Its variables say that it is rank 0 of a job, but
/// no other rank is running.
pub fn may_be_a_shell() -> bool {
    is_slurm() && rank().is_some_and(|rank| rank.number == 0) && std::io::stdin().is_terminal()
}

/// Whether the launcher is srun, which lets a job go on when a rank exits with an error.
pub fn is_slurm() -> bool {
    let value = |name| std::env::var(name).ok();
    // With --mpi=pmi2 or cray_shasta, srun sets PMI's variables too. MPICH's launcher, Hydra, may
    // pass those on to its own ranks, but it also sets MPI_LOCALNRANKS.
    let job = value("SLURM_JOB_ID");
    let step = job.clone().zip(value("SLURM_STEP_ID")).map(|(job, step)| format!("{job}.{step}"));
    let is_its_pmi = step.is_some()
        && [step, job].contains(&value("PMI_JOBID"))
        && value("MPI_LOCALNRANKS").is_none();
    let others = &RANK_VARIABLES[..RANK_VARIABLES.len() - if is_its_pmi { 2 } else { 1 }];
    others.iter().all(|[rank, _]| std::env::var_os(rank).is_none())
}

/// A text that is the same for all ranks of this job, and differs for any other job.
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

/// This node's name in Slurm, which `scontrol` takes. It may differ from the host name.
pub fn own_host() -> Option<String> {
    std::env::var("SLURMD_NODENAME").ok().filter(|_| is_slurm())
}

/// How many ranks run on this host, if mpirun says so.
fn ranks_here() -> Option<u32> {
    let names = ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE"];
    names.into_iter().find_map(number)
}

/// Whether some host has several of the job's ranks.
pub fn shares_a_host(job_size: u32) -> bool {
    match is_slurm() {
        true => number("SLURM_STEP_NUM_NODES").is_some_and(|nodes| nodes < job_size),
        false => ranks_here().is_some_and(|ranks| ranks > 1),
    }
}

/// The host where rank 0 probably runs, and the host of each rank. The list is empty unless the
/// launcher's variables leave no doubt.
pub fn hosts(rank: Rank) -> (Option<String>, Vec<String>) {
    let list = |name| model::hostlist::expand(&std::env::var(name).ok()?).ok();
    let is_arbitrary = std::env::var("SLURM_DISTRIBUTION").is_ok_and(|it| it.contains("arbitrary"));
    match list("SLURM_STEP_NODELIST").filter(|_| is_slurm()) {
        _ if ranks_here() == Some(rank.of) => (Some("127.0.0.1".to_owned()), Vec::new()),
        Some(hosts) if hosts.len() == 1 => {
            (Some("127.0.0.1".to_owned()), vec![hosts[0].clone(); rank.of as usize])
        }
        // Slurm places the ranks in the order of the list, unless the distribution is arbitrary.
        Some(hosts) if hosts.len() == rank.of as usize && !is_arbitrary => {
            (hosts.first().cloned(), hosts)
        }
        hosts => {
            let hosts = hosts.or_else(|| list("SLURM_JOB_NODELIST"));
            (hosts.and_then(|it| it.into_iter().next()), Vec::new())
        }
    }
}
