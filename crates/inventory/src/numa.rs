//! The NUMA nodes of CPUs and adapters.

use std::collections::BTreeSet;
use std::fs;

use model::placement::Placement;

/// Where threads that ran on `cpus` stood, beside the RDMA device that they used.
pub fn placement(cpus: BTreeSet<u32>, device: Option<&str>) -> Placement {
    Placement {
        numa_nodes: cpus.iter().filter_map(|&cpu| node_of_cpu(cpu)).collect(),
        device_numa_node: device.and_then(node_of_device),
        cpus,
    }
}

/// A CPU's folder has a link named for its node.
fn node_of_cpu(cpu: u32) -> Option<u32> {
    let mut entries = fs::read_dir(format!("/sys/devices/system/cpu/cpu{cpu}")).ok()?.flatten();
    entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}

/// The kernel gives -1 where it does not know.
fn node_of_device(device: &str) -> Option<u32> {
    let file = format!("/sys/class/infiniband/{device}/device/numa_node");
    fs::read_to_string(file).ok()?.trim().parse().ok()
}
