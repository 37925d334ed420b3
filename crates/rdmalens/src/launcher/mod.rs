//! Reads from the environment which rank this process is, and what its launcher says about the
//! other ranks. Each launcher has a module.

pub mod kubernetes;
pub mod mpi_and_slurm;
mod output_names;
pub mod torchrun;
pub mod variables;

use model::profile::JobPlace;
pub use output_names::own_path;

/// This process's place in the job of its innermost launcher. `None` if no launcher started it.
pub fn place() -> Option<JobPlace> {
    let is_torchrun_innermost = || crate::os::is_torchrun_innermost(std::process::id());
    let place = JobPlace::from_environment(variables::text, is_torchrun_innermost);
    log::debug!("this process's place in a job: {place:?}");
    place
}

/// The name by which the cluster's scheduler knows this node. It may differ from the host name,
/// and in a pod it always does unless the pod uses the node's network.
pub fn own_host() -> Option<String> {
    variables::text("RDMALENS_NODE_NAME").or_else(mpi_and_slurm::own_host)
}
