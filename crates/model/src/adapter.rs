//! The hardware behind a port: what stays the same when its link slows down or fails.

use serde::{Deserialize, Serialize};

/// The PCI adapter behind a port. Every field is empty for a software device, and where sysfs does
/// not say.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Adapter {
    /// The PCI vendor and device ids, such as `15b3:1021`. The virtual functions of different
    /// adapters have the same id, so this is the physical function's where that can be seen.
    pub model: Option<String>,
    /// The address of the PCI function, such as `0000:1a:00.0`.
    pub pci_address: Option<String>,
    /// For a virtual function or a sub-function, the physical function's address if it can be seen.
    pub physical_function: Option<String>,
    /// How many ports its card has.
    pub card_ports: Option<u8>,
    /// Whether it shares a PCIe switch with a GPU, itself or through Data Direct.
    pub beside_gpu: bool,
    /// Whether it reaches its GPU through a second PCI function, on the GPU's switch.
    pub data_direct: bool,
    /// Whether its ports lead only to this machine's own NVSwitches.
    pub manages_nvswitch: bool,
    /// The rate of the slowest PCIe link between it and the root. Packet headers take a part of
    /// this.
    pub pcie_bits_per_second: Option<u64>,
    /// The rate that its own PCIe link would have in the best slot.
    pub best_pcie_bits_per_second: Option<u64>,
}

impl Adapter {
    /// The card, such as `0000:1a:00`, and the number of the physical function on it.
    pub fn card_and_function(&self) -> Option<(&str, &str)> {
        self.physical_function.as_ref().or(self.pci_address.as_ref())?.rsplit_once('.')
    }

    /// The fastest standard link rate that the card's PCIe link can feed to each of its ports.
    /// Makers match the two rates, so this tells a fast adapter from a slow one even while its link
    /// is down.
    pub fn design_bits_per_second(&self) -> Option<u64> {
        const GIGABITS: [u64; 8] = [1600, 800, 400, 200, 100, 50, 25, 10];
        let share = self.best_pcie_bits_per_second? / u64::from(self.card_ports?.max(1));
        GIGABITS.into_iter().map(|it| it * 1_000_000_000).find(|&rate| rate <= share)
    }
}
