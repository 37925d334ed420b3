//! The hardware behind a port: what stays the same when its link slows down or fails.

use serde::{Deserialize, Serialize};

/// Every field is empty for a software device, and where sysfs does not say.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Adapter {
    /// The PCI vendor and device, such as `15b3:1021`.
    pub model: Option<String>,
    /// The PCI function, such as `0000:1a:00.0`.
    pub pci_address: Option<String>,
    /// Whether it shares a PCIe switch with a GPU.
    pub beside_gpu: bool,
    /// Whether its ports lead only to this machine's own NVSwitches.
    pub manages_nvswitch: bool,
    /// What the slowest PCIe link between it and the root carries, before packet headers.
    pub pcie_bits_per_second: Option<u64>,
}
