//! Decides whose ranks are the nodes, and how those ranks meet.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use cluster::LaunchedJob;
use model::hostlist;
use model::profile::Launcher;

use crate::launcher::variables::Rank;
use crate::launcher::{self, kubernetes, mpi_and_slurm, torchrun};

/// Ranks get this many timeouts to find each other, because those of a large job start many seconds
/// apart.
const TIMEOUTS_TO_MEET: u32 = 6;
/// Pods start minutes apart, since each waits for its node and its image.
const TIME_FOR_PODS_TO_MEET: Duration = Duration::from_secs(600);

/// What the flags say about the ranks.
pub struct RankFlags {
    /// Whether `--hosts` or `--hostfile` is given.
    pub lists_hosts: bool,
    pub is_over_ssh: bool,
    /// Whether `--from` or `--to` is given. Its names may be those of ranks or of servers.
    pub names_groups: bool,
    pub coordinator: Option<String>,
    pub shared: Option<PathBuf>,
    pub port: Option<u16>,
    pub join_timeout: Option<Duration>,
    pub timeout: Duration,
}

/// What a launcher has made of this process.
pub enum Launched {
    /// No launcher's ranks are the nodes.
    No,
    AsRank(Box<LaunchedJob>),
    /// It is a worker of torchrun, and another worker stands for its node.
    AsSpareWorker,
}

impl RankFlags {
    pub fn launched(&self) -> anyhow::Result<Launched> {
        // torchrun and Kubernetes also start programs that are no rank of ours, such as a pod that
        // tests a list of servers. So a list counts before them.
        let place = launcher::place().filter(|it| !self.has_own_servers() && it.job_size > 1);
        let pod = kubernetes::index().filter(|_| {
            !(self.has_own_servers() || self.names_groups && kubernetes::is_count_missing())
        });
        let worker = place.filter(|it| it.launcher == Launcher::Torchrun);
        // A shell from `srun --pty` looks like rank 0. If the user lists hosts there, the list counts.
        let is_typed = self.lists_hosts && mpi_and_slurm::may_be_a_shell();
        let task = mpi_and_slurm::rank().filter(|rank| rank.of > 1 && !is_typed);
        let job = if let Some(worker) = worker {
            let Some(rank) = torchrun::cluster_rank(worker) else {
                return Ok(Launched::AsSpareWorker);
            };
            let job = self.job(rank, torchrun::job(rank), torchrun::first_host(worker));
            ensure!(
                rank.number == 0 || self.says_where_to_meet() || job.first_host.is_some(),
                "MASTER_ADDR is not set: name rank 0's host with --coordinator HOST"
            );
            job
        } else if let Some(rank) = task {
            self.of_mpi_or_slurm(rank)?
        } else if let Some(index) = pod {
            self.of_pod(index)?
        } else {
            return Ok(Launched::No);
        };
        let LaunchedJob { rank, size, .. } = job;
        ensure!(
            rank < size && size as usize <= hostlist::MOST_HOSTS,
            "the launcher says that this is rank {rank} of {size}"
        );
        Ok(Launched::AsRank(Box::new(job)))
    }

    fn has_own_servers(&self) -> bool {
        self.lists_hosts || self.is_over_ssh
    }

    fn says_where_to_meet(&self) -> bool {
        self.coordinator.is_some() || self.shared.is_some()
    }

    /// The home folder is not used by default. Two jobs of torchrun on different hosts can have the
    /// same id, and would read each other's file there.
    fn job(&self, rank: Rank, job: String, first_host: Option<String>) -> LaunchedJob {
        LaunchedJob {
            rank: rank.number,
            size: rank.of,
            job,
            coordinator: self.coordinator.clone(),
            hosts: Vec::new(),
            own_host: launcher::own_host(),
            first_host,
            shared_folder: self.shared.clone(),
            port: self.port.unwrap_or(0),
            time_to_meet: self
                .join_timeout
                .unwrap_or(self.timeout.saturating_mul(TIMEOUTS_TO_MEET)),
            shares_verdict: true,
        }
    }

    fn of_mpi_or_slurm(&self, rank: Rank) -> anyhow::Result<LaunchedJob> {
        ensure!(
            !self.has_own_servers(),
            "under srun or mpirun the ranks are the nodes: leave out --hosts, --hostfile and --ssh"
        );
        let (first_host, hosts) = mpi_and_slurm::hosts(rank);
        Ok(LaunchedJob {
            hosts,
            shared_folder: self.shared.clone().or_else(std::env::home_dir),
            // These launchers have one exit status for the whole job, and rank 0's decides it.
            shares_verdict: false,
            ..self.job(rank, mpi_and_slurm::job(rank), first_host)
        })
    }

    /// A mistake in the manifest is refused here, so that the pods do not wait minutes in vain.
    fn of_pod(&self, index: u32) -> anyhow::Result<LaunchedJob> {
        let rank = kubernetes::rank(index)?;
        let first_pod = kubernetes::first_pod(index);
        ensure!(
            first_pod.is_some() || self.says_where_to_meet(),
            "this pod cannot tell the name of the pod with index 0: give the pods a subdomain with a headless Service, or set MASTER_ADDR or --coordinator"
        );
        ensure!(
            session::key::exists(),
            "each pod would make a key of its own: give all pods the same RDMALENS_KEY, from a Secret"
        );
        Ok(LaunchedJob {
            time_to_meet: self.join_timeout.unwrap_or(TIME_FOR_PODS_TO_MEET),
            ..self.job(rank, kubernetes::job(rank), first_pod)
        })
    }
}
