//! The hardware behind a port: what stays the same when its link slows down or fails.

use serde::{Deserialize, Serialize};

/// Every field is empty for a software device, and where sysfs does not say.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Adapter {
    /// The PCI vendor and device, such as `15b3:1021`. Virtual functions of different adapters
    /// have one device number, so this is the physical function's where that can be seen.
    pub model: Option<String>,
    /// The PCI function, such as `0000:1a:00.0`.
    pub pci_address: Option<String>,
    /// Set for a virtual function or sub-function whose physical function can be seen.
    pub physical_function: Option<String>,
    /// How many ports its card has.
    pub card_ports: Option<u8>,
    /// Whether it shares a PCIe switch with a GPU, itself or through Data Direct.
    pub beside_gpu: bool,
    /// Whether it reaches its GPU through a second PCI function, on the GPU's switch.
    pub data_direct: bool,
    /// Whether its ports lead only to this machine's own NVSwitches.
    pub manages_nvswitch: bool,
    /// What the slowest PCIe link between it and the root carries, before packet headers.
    pub pcie_bits_per_second: Option<u64>,
    /// What its own PCIe link could carry in the best slot.
    pub best_pcie_bits_per_second: Option<u64>,
}

impl Adapter {
    /// The card, such as `0000:1a:00`, and the number of the physical function on it.
    pub fn card_and_function(&self) -> Option<(&str, &str)> {
        self.physical_function.as_ref().or(self.pci_address.as_ref())?.rsplit_once('.')
    }

    /// The fastest standard link rate that the card's PCIe link can feed to each of its ports.
    /// Makers fit the one to the other, so this tells a fast adapter from a slow one with no link.
    pub fn design_bits_per_second(&self) -> Option<u64> {
        const GIGABITS: [u64; 8] = [1600, 800, 400, 200, 100, 50, 25, 10];
        let share = self.best_pcie_bits_per_second? / u64::from(self.card_ports?.max(1));
        GIGABITS.into_iter().map(|it| it * 1_000_000_000).find(|&rate| rate <= share)
    }
}
