//! The machine that we run on. This module adds what no file holds to what `tree` reads.

mod devices;
mod job_environment;
mod machine;
mod node_snapshot;
mod processes;
mod sampler;
mod snapshot;

pub use job_environment::read_job_environment;
pub use machine::read_machine;
pub use node_snapshot::take_node_snapshot;
pub use processes::{ProcessHoldings, read_processes};
pub use sampler::{INTERFACE_TRAFFIC, PHYSICAL_LINK_DOWNS, PortSampler, uptime};
pub use snapshot::{WATCH_TIME, take_snapshot};

use crate::tree::SystemTree;

/// Whether the CPU does the work of this device, as with Soft-RoCE.
pub fn is_software(device: &str) -> bool {
    SystemTree::live().is_software(device)
}
