//! A process's place in a parallel job, as its launcher's variables give it.

/// The variables of MPI's launchers and of Slurm for the rank and the job's size. Slurm's come last,
/// because the ranks of an mpirun inside a Slurm job inherit Slurm's variables from mpirun's daemon.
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

/// Kubernetes does not tell a pod how many pods its Job has, so the manifest must. Kubeflow sets
/// `PET_NNODES`. `WORLD_SIZE` comes last, because many manifests count GPUs in it and not pods.
const POD_COUNT_VARIABLES: [&str; 3] = ["RDMALENS_PODS", "PET_NNODES", "WORLD_SIZE"];

/// What started a job's ranks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Launcher {
    /// mpirun or srun.
    MpiOrSlurm,
    /// PyTorch's torchrun.
    Torchrun,
    /// An indexed Job or a PyTorchJob. Each pod is one rank.
    Kubernetes,
}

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
    /// Whose variables these figures come from.
    pub launcher: Launcher,
}

impl JobPlace {
    /// Reads a process's environment through `variable`. Returns `None` if no launcher started it.
    ///
    /// The innermost launcher counts. The variables do not show whether srun or mpirun started
    /// torchrun or the other way round, so `is_torchrun_innermost` is asked if both have set theirs.
    pub fn from_environment(
        variable: impl Fn(&str) -> Option<String>,
        is_torchrun_innermost: impl FnOnce() -> bool,
    ) -> Option<Self> {
        // Slurm writes a list, as in `128(x2),64`.
        let number = |name: &str| {
            let text = variable(name)?;
            text.split(',').filter_map(|it| it.split('(').next()?.parse::<u32>().ok()).max()
        };
        let first = |pairs: &[[&str; 2]]| {
            pairs.iter().find_map(|[index, count]| Some((number(index), number(count)?)))
        };
        let place = |launcher, in_job: &[[&str; 2]], on_host: &[[&str; 2]]| {
            let (rank, job_size) = first(in_job)?;
            let (rank_on_host, ranks_on_host) = first(on_host).unzip();
            let rank_on_host = rank_on_host.flatten();
            Some(Self { rank: rank?, job_size, rank_on_host, ranks_on_host, launcher })
        };
        // torchrun's names are common words, so they count only beside a variable of its own.
        let of_torchrun = variable("TORCHELASTIC_RUN_ID").and_then(|_| {
            let on_host = ["LOCAL_RANK", "LOCAL_WORLD_SIZE"];
            place(Launcher::Torchrun, &[["RANK", "WORLD_SIZE"]], &[on_host])
        });
        match (of_torchrun, place(Launcher::MpiOrSlurm, &RANK_VARIABLES, &HOST_VARIABLES)) {
            (Some(torchrun), Some(other)) => {
                Some(if is_torchrun_innermost() { torchrun } else { other })
            }
            (torchrun, other) => torchrun.or(other).or_else(|| Self::of_pod(&variable)),
        }
    }

    fn of_pod(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let (rank, job_size) = (pod_index(&variable)?, pod_count(&variable)?.1.parse().ok()?);
        let launcher = Launcher::Kubernetes;
        let place = Self { rank, job_size, rank_on_host: None, ranks_on_host: None, launcher };
        (rank < job_size).then_some(place)
    }
}

/// The number of this pod in an indexed Job or in Kubeflow's PyTorchJob, counted from 0.
pub fn pod_index(variable: impl Fn(&str) -> Option<String>) -> Option<u32> {
    // `PET_NODE_RANK` is torchrun's `--node-rank`, which a user may also set outside Kubernetes.
    let of_kubeflow = || variable("KUBERNETES_SERVICE_HOST").and(variable("PET_NODE_RANK"));
    variable("JOB_COMPLETION_INDEX").or_else(of_kubeflow)?.parse().ok()
}

/// The variable that says how many pods the job has, and its text.
pub fn pod_count(variable: impl Fn(&str) -> Option<String>) -> Option<(&'static str, String)> {
    POD_COUNT_VARIABLES.into_iter().find_map(|name| Some((name, variable(name)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    type Figures = (u32, u32, Option<u32>, Option<u32>);

    const SRUN: &str = "SLURM_PROCID=130 SLURM_STEP_NUM_TASKS=320 SLURM_LOCALID=2 SLURM_STEP_TASKS_PER_NODE=128(x2),64";
    const TORCH: &str = "RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 LOCAL_WORLD_SIZE=8";

    fn nested(environment: &str, is_torchrun_innermost: bool) -> Option<Figures> {
        let variable = |name: &str| {
            let mut pairs = environment.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        };
        let found = JobPlace::from_environment(variable, || is_torchrun_innermost)?;
        Some((found.rank, found.job_size, found.rank_on_host, found.ranks_on_host))
    }

    fn place(environment: &str) -> Option<Figures> {
        nested(environment, true)
    }

    #[test]
    fn the_innermost_launcher_gives_the_place() {
        assert_eq!(place(SRUN), Some((130, 320, Some(2), Some(128))));
        let hydra = format!("{SRUN} PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4");
        assert_eq!(place(&hydra), Some((5, 8, Some(1), Some(4))));
        assert_eq!(place(TORCH), None);
        let both = format!("{SRUN} {TORCH} TORCHELASTIC_RUN_ID=a");
        assert_eq!(nested(&both, true), Some((9, 16, Some(1), Some(8))));
        assert_eq!(nested(&both, false), place(SRUN));
        assert_eq!(place("PMI_RANK=x PMI_SIZE=2"), None);
    }

    #[test]
    fn a_pod_is_a_rank_unless_a_launcher_runs_in_it() {
        let third_of_four = Some((2, 4, None, None));
        assert_eq!(place("JOB_COMPLETION_INDEX=2"), None);
        assert_eq!(place("JOB_COMPLETION_INDEX=2 WORLD_SIZE=1"), None);
        assert_eq!(place("JOB_COMPLETION_INDEX=2 WORLD_SIZE=4"), third_of_four);
        assert_eq!(place("JOB_COMPLETION_INDEX=2 WORLD_SIZE=32 RDMALENS_PODS=4"), third_of_four);
        let kubeflow = "RANK=2 WORLD_SIZE=32 PET_NODE_RANK=2 PET_NNODES=4";
        assert_eq!(place(kubeflow), None);
        assert_eq!(place(&format!("{kubeflow} KUBERNETES_SERVICE_HOST=a")), third_of_four);
        let pod = "JOB_COMPLETION_INDEX=1 RDMALENS_PODS=2";
        assert_eq!(place(&format!("{pod} {SRUN}")), place(SRUN));
        let torchrun = format!("{pod} {TORCH} TORCHELASTIC_RUN_ID=none");
        assert_eq!(place(&torchrun), Some((9, 16, Some(1), Some(8))));
    }
}
