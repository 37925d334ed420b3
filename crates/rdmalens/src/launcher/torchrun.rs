//! What torchrun tells its workers about their job.

use model::profile::JobPlace;

use super::variables::{Rank, number, text};

/// This worker's rank in a run of `cluster`, or `None` if it has no part in the run.
///
/// torchrun starts a worker for each GPU, but one rank measures all of a node's rails, and several
/// would slow each other down. So on several nodes, one worker of each stands for its node.
pub fn cluster_rank(worker: JobPlace) -> Option<Rank> {
    match (number("GROUP_RANK"), number("GROUP_WORLD_SIZE"), worker.ranks_on_host) {
        // A node's ranks are consecutive, so this holds for exactly one. `LOCAL_RANK` would not do,
        // because `--virtual-local-rank` makes it 0 in every worker.
        (Some(node), Some(nodes @ 2..), Some(workers @ 1..)) => {
            worker.rank.is_multiple_of(workers).then_some(Rank { number: node, of: nodes })
        }
        _ => Some(Rank { number: worker.rank, of: worker.job_size }),
    }
}

/// A text that is the same for all workers of this job, and differs for another job whose rank 0 is
/// on the same host.
///
/// The run's id is often `none`, but only one job on a host can have `MASTER_PORT`. `MASTER_ADDR`
/// and the count of restarts are left out, because they may differ from node to node.
pub fn job(rank: Rank) -> String {
    let values = ["RDMALENS_JOB", "TORCHELASTIC_RUN_ID", "MASTER_PORT"].map(text);
    format!("{} torchrun {values:?}", rank.of)
}

/// Where this worker looks for rank 0.
pub fn first_host(worker: JobPlace) -> Option<String> {
    if worker.ranks_on_host == Some(worker.job_size) {
        return Some("127.0.0.1".to_owned());
    }
    // The first node may call itself 127.0.0.1, and rank 0 would then listen only there.
    text("MASTER_ADDR").filter(|_| worker.rank > 0)
}
