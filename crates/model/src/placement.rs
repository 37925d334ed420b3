//! Where on its machine an end of a test ran.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The CPUs and NUMA nodes on which one end ran. A field is empty if it is not known.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Placement {
    /// The CPUs on which the test's threads were seen, at the start or end of a pass.
    pub cpus: BTreeSet<u32>,
    /// The NUMA nodes of those CPUs.
    pub numa_nodes: BTreeSet<u32>,
    /// The NUMA node of the adapter.
    pub device_numa_node: Option<u32>,
}

impl Placement {
    /// Adds the placement of another test on the same port.
    pub fn add(&mut self, other: &Self) {
        self.cpus.extend(&other.cpus);
        self.numa_nodes.extend(&other.numa_nodes);
        self.device_numa_node = self.device_numa_node.or(other.device_numa_node);
    }

    /// Text such as `CPU 2-3,8 of NUMA node 0`. It also names the adapter's node if that is a
    /// different one.
    pub fn describe(&self) -> Option<String> {
        let nodes = self.describe_nodes().map(|nodes| format!(" of {nodes}")).unwrap_or_default();
        Some(format!("CPU {}{nodes}", ranges(&self.cpus)?))
    }

    /// Like [`Self::describe`], without the CPUs.
    pub fn describe_nodes(&self) -> Option<String> {
        let mut text = format!("NUMA node {}", ranges(&self.numa_nodes)?);
        let is_far = |node: &u32| self.numa_nodes.iter().any(|ours| ours != node);
        if let Some(node) = self.device_numa_node.filter(is_far) {
            text += &format!(" (the adapter is on node {node})");
        }
        Some(text)
    }
}

/// Writes numbers as the kernel writes a list of CPUs, such as `2-3,8`.
fn ranges(numbers: &BTreeSet<u32>) -> Option<String> {
    let numbers: Vec<u32> = numbers.iter().copied().collect();
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<String> = numbers.chunk_by(|a, b| b - a == 1).map(range).collect();
    (!runs.is_empty()).then(|| runs.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_adapter_on_another_node_is_named() {
        let on = |device_numa_node| {
            Placement { cpus: [2, 3, 8].into(), numa_nodes: [0].into(), device_numa_node }
                .describe()
        };
        assert_eq!(on(Some(0)).unwrap(), "CPU 2-3,8 of NUMA node 0");
        assert_eq!(on(Some(1)).unwrap(), "CPU 2-3,8 of NUMA node 0 (the adapter is on node 1)");
        assert_eq!(Placement::default().describe(), None);
    }
}
