//! A process's place in a parallel job, and how a rank divides its time.

use serde::{Deserialize, Serialize};

use super::Part;
use super::names::{Layer, Reason, Time};

/// Each launcher's variables for the rank and the job's size. Slurm's come last, because the ranks
/// of an mpirun inside a Slurm job inherit Slurm's variables from mpirun's daemon.
pub const RANK_VARIABLES: [[&str; 2]; 4] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
];

/// The variables for the rank within its host and the number of ranks there, in the same order.
const HOST_VARIABLES: [[&str; 2]; 5] = [
    ["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"],
    ["MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"],
    ["MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
    ["PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"],
    ["SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"],
];

/// What a launcher told a process about its job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobPlace {
    /// Counted from 0.
    pub rank: u32,
    /// How many ranks the job has.
    pub job_size: u32,
    /// Counted from 0 on each host.
    pub rank_on_host: Option<u32>,
    /// How many ranks run on this host. Slurm gives only the most that any host has.
    pub ranks_on_host: Option<u32>,
}

impl JobPlace {
    /// Reads a process's environment through `variable`. Returns `None` if no launcher started it.
    pub fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        // Slurm writes a list, as in `128(x2),64`.
        let number = |name: &str| {
            let text = variable(name)?;
            text.split(',').filter_map(|it| it.split('(').next()?.parse::<u32>().ok()).max()
        };
        // torchrun is itself often started by srun. Its names are common words, so they count only
        // beside a variable of its own.
        let is_torchrun = variable("TORCHELASTIC_RUN_ID").is_some();
        let first = |of_torchrun: [&str; 2], others: &[[&str; 2]]| {
            let mut all = is_torchrun.then_some(&of_torchrun).into_iter().chain(others);
            all.find_map(|[index, count]| Some((number(index), number(count)?)))
        };
        let (rank, job_size) = first(["RANK", "WORLD_SIZE"], &RANK_VARIABLES)?;
        let on_host = first(["LOCAL_RANK", "LOCAL_WORLD_SIZE"], &HOST_VARIABLES);
        let (rank_on_host, ranks_on_host) = on_host.unzip();
        Some(Self { rank: rank?, job_size, rank_on_host: rank_on_host.flatten(), ranks_on_host })
    }
}

/// How one rank divided its steady run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct RankTime {
    /// The rank.
    pub rank: u32,
    /// The machine that it ran on.
    pub host: String,
    /// The time of its communicating threads in the program itself, on a CPU and blocked together.
    pub compute_ns: u64,
    /// Their time in communication calls, waiting included.
    pub communication_ns: u64,
    /// Their time that had no stack, and so is in neither figure.
    pub unknown_ns: u64,
}

impl RankTime {
    /// Returns `None` if the part is not of a rank.
    pub fn of(part: &Part) -> Option<Self> {
        let (mut compute, mut communication, mut polling, mut reading) = (0.0, 0.0, 0.0, 0.0);
        let mut unknown = 0.0;
        for layer in part.main_layers() {
            let kind = Layer::named(&layer.name);
            for share in layer.reasons.iter().filter(|share| share.time != Time::Outside) {
                let ns = share.ns as f64;
                let is_counting = share.name == Reason::CountingCalls.name();
                match kind {
                    _ if is_counting || kind.is_some_and(Layer::is_rdma) => {
                        communication += ns;
                        polling += if share.time == Time::Cpu { ns } else { 0.0 };
                    }
                    Some(Layer::Profiler) => reading += ns,
                    Some(Layer::Unknown) | None => unknown += ns,
                    Some(_) => compute += ns,
                }
            }
        }
        let compute = (compute - part.side_threads_ns as f64).max(0.0);
        // A program's own loop around `ibv_poll_cq` is waiting too.
        let spin = part.calls.as_ref().map_or(0.0, |calls| calls.spin_ns as f64);
        let own_loop =
            if part.startup.is_some() { (spin - polling).clamp(0.0, compute) } else { 0.0 };
        // Our reader delays both alike. It is left in, so that they match the program's own clock.
        let scale = 1.0 + reading / f64::max(compute + communication, 1.0);
        Some(Self {
            rank: part.rank?,
            host: part.host.clone(),
            compute_ns: ((compute - own_loop) * scale) as u64,
            unknown_ns: unknown as u64,
            communication_ns: ((communication + own_loop) * scale) as u64,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(environment: &str) -> Option<(u32, u32, Option<u32>, Option<u32>)> {
        let variable = |name: &str| {
            let mut pairs = environment.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        };
        let found = JobPlace::from_environment(variable)?;
        Some((found.rank, found.job_size, found.rank_on_host, found.ranks_on_host))
    }

    #[test]
    fn the_innermost_launcher_gives_the_place() {
        let srun = "SLURM_PROCID=130 SLURM_STEP_NUM_TASKS=320 SLURM_LOCALID=2 SLURM_STEP_TASKS_PER_NODE=128(x2),64";
        assert_eq!(place(srun), Some((130, 320, Some(2), Some(128))));
        let hydra = format!("{srun} PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4");
        assert_eq!(place(&hydra), Some((5, 8, Some(1), Some(4))));
        let torch = "RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 LOCAL_WORLD_SIZE=8";
        assert_eq!(place(torch), None);
        assert_eq!(
            place(&format!("{srun} {torch} TORCHELASTIC_RUN_ID=a")),
            Some((9, 16, Some(1), Some(8)))
        );
        assert_eq!(place("PMI_RANK=x PMI_SIZE=2"), None);
    }
}
