//! The machine that we run on. This module adds what no file holds to what `tree` reads.

mod devices;
mod machine;
mod snapshot;

pub use machine::read_machine;
use model::machine::PortName;
pub use snapshot::{WATCH_TIME, take_snapshot};

use crate::netlink;
use crate::tree::SystemTree;

/// Whether sysfs says that a port is not active. It is false for a port that sysfs does not list.
pub fn is_down(port: &PortName) -> bool {
    SystemTree::live().is_down(port)
}

/// Whether queue pair 1, which carries the connection manager's messages, is known to be in error.
pub fn is_management_queue_dead(port: &PortName) -> bool {
    netlink::management_queues().get(port) == Some(&model::snapshot::QUEUE_IN_ERROR)
}

/// Whether the CPU does the work of this device, as with Soft-RoCE.
pub fn is_software(device: &str) -> bool {
    SystemTree::live().is_software(device)
}
