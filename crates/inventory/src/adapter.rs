//! What kind of adapter an RDMA device is, and where it sits among the GPUs.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use model::adapter::Adapter;
use model::snapshot::IdleAdapter;

use super::pci::{Function, MELLANOX};
use super::sysfs::names_in;

/// The function through which an adapter with Data Direct reaches its GPU.
const DMA_FUNCTION: (u16, u16) = (MELLANOX, 0x2100);
/// ConnectX-8 and ConnectX-9.
const WITH_DATA_DIRECT: [(u16, u16); 2] = [(MELLANOX, 0x1023), (MELLANOX, 0x1025)];
const CONNECTX_7: (u16, u16) = (MELLANOX, 0x1021);

// PCI classes.
const ETHERNET: u16 = 0x0200;
const INFINIBAND: u16 = 0x0207;
const OLD_INFINIBAND: u16 = 0x0c06;

/// The functions of a machine that its adapters are placed by.
pub(super) struct Topology {
    pub gpus: Vec<Function>,
    /// Those that share a switch with a GPU.
    pub dma_functions: Vec<Function>,
    /// Network adapters of every kind.
    pub network: Vec<Function>,
}

impl Topology {
    /// `bus` is /sys/bus/pci/devices.
    pub fn read(bus: &Path) -> Self {
        let is_network = |class| matches!(class, 0x0200..=0x02ff | OLD_INFINIBAND);
        // Displays, DMA controllers and accelerators.
        let is_other = |class| matches!(class, 0x0300..=0x03ff | 0x0801 | 0x1200);
        let found = Function::all_in(bus, |class| is_network(class) || is_other(class));
        let (network, found): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|it| it.class().is_some_and(is_network));
        let (gpus, others): (Vec<_>, Vec<_>) = found.into_iter().partition(Function::is_gpu);
        let mut topology = Self { gpus, dma_functions: Vec::new(), network };
        let is_dma =
            |it: &Function| it.model() == Some(DMA_FUNCTION) && topology.gpu_switch(it).is_some();
        topology.dma_functions = others.into_iter().filter(is_dma).collect();
        topology
    }

    /// The machine's own, read only if it turns out to be needed.
    pub fn system() -> LazyCell<Self> {
        LazyCell::new(|| Self::read(Path::new("/sys/bus/pci/devices")))
    }

    /// The nearest switch that is above both the function and a GPU.
    pub fn gpu_switch(&self, function: &Function) -> Option<Function> {
        function.switches().find(|switch| self.gpus_below(switch).next().is_some())
    }

    pub fn gpus_below(&self, bridge: &Function) -> impl Iterator<Item = &Function> {
        self.gpus.iter().filter(|gpu| gpu.folder.starts_with(&bridge.folder))
    }

    /// Only root can read which DMA function is whose, and every user must find the same rails.
    /// So the adapter's model decides.
    pub fn has_data_direct(&self, function: &Function) -> bool {
        !self.dma_functions.is_empty()
            && function.physical().model().is_some_and(|model| WITH_DATA_DIRECT.contains(&model))
    }

    fn is_beside_gpu(&self, function: &Function) -> bool {
        self.has_data_direct(function) || self.gpu_switch(function).is_some()
    }

    /// `ports` is how many the RDMA device has. Most cards have a function for each port instead.
    pub fn adapter(&self, function: &Function, ports: u8, is_sub_function: bool) -> Adapter {
        let physical = function.physical();
        let link = physical.link();
        let links = link.clone().into_iter().chain(physical.uplinks());
        let is_virtual = is_sub_function || physical != *function;
        Adapter {
            model: physical.model_name(),
            pci_address: Some(function.address().to_owned()),
            physical_function: is_virtual.then(|| physical.address().to_owned()),
            card_ports: Some(ports.max(physical.card_functions().len() as u8)),
            beside_gpu: self.is_beside_gpu(function),
            data_direct: self.has_data_direct(function),
            manages_nvswitch: self.manages_nvswitch(function),
            pcie_bits_per_second: links.map(|link| link.current.bits_per_second()).min(),
            best_pcie_bits_per_second: link.map(|link| link.most.bits_per_second()),
        }
    }

    /// On HGX B200 and later, a ConnectX-7 on the GPU board leads only to the NVSwitches.
    fn manages_nvswitch(&self, function: &Function) -> bool {
        let lanes = function.link().map(|link| link.most.lanes);
        let is_wide = lanes.is_some_and(|lanes| lanes >= 16);
        let is_plainly_a_rail = is_wide && self.is_beside_gpu(function);
        if (function.vendor(), function.class()) != (Some(MELLANOX), Some(INFINIBAND))
            || is_plainly_a_rail
        {
            return false;
        }
        // Only root may read the mark. That ConnectX-7 has four InfiniBand functions, and one with
        // connectors has at most two.
        has_nvswitch_mark(function).unwrap_or_else(|| {
            function.model() == Some(CONNECTX_7)
                && !self.gpus.is_empty()
                && function.card_functions().len() == 4
                && !is_wide
        })
    }

    /// The adapters that could do RDMA, and have no RDMA device.
    pub fn idle_adapters(&self) -> Vec<IdleAdapter> {
        // A bond's second port gives its device up to the first.
        let is_idle = |it: &&Function| {
            does_rdma(it)
                && it.physical() == **it
                && it.card_functions().iter().all(|it| it.rdma_devices().is_empty())
        };
        let idle = self.network.iter().filter(is_idle).map(|it| IdleAdapter {
            address: it.address().to_owned(),
            driver: it.driver(),
            model: it.model_name(),
            beside_gpu: self.is_beside_gpu(it),
        });
        // One that was handed to a virtual machine is not ours.
        idle.filter(|adapter| adapter.driver.as_deref() != Some("vfio-pci")).collect()
    }
}

fn does_rdma(function: &Function) -> bool {
    const AMAZON: u16 = 0x1d0f;
    const OMNI_PATH: (u16, u16) = (0x8086, 0x24f0);
    // An Ethernet driver that can do RDMA offers it as a child device, such as `ice.roce.0`.
    let is_offer =
        |name: &String| matches!(name.split('.').nth(1), Some("rdma" | "roce" | "iwarp"));
    matches!(function.class(), Some(INFINIBAND | OLD_INFINIBAND))
        || (function.vendor(), function.class()) == (Some(MELLANOX), Some(ETHERNET))
        || matches!(function.model(), Some((AMAZON, 0xefa0..=0xefaf) | OMNI_PATH))
        || names_in(&function.folder).iter().any(is_offer)
}

/// From the function's vital product data. `None` where that cannot be read.
fn has_nvswitch_mark(function: &Function) -> Option<bool> {
    // Reading the product data goes through the adapter's firmware, and is slow.
    static KNOWN: Mutex<BTreeMap<PathBuf, Option<bool>>> = Mutex::new(BTreeMap::new());
    let read = || {
        let data = std::fs::read(function.folder.join("vpd")).ok()?;
        Some(data.windows(6).any(|word| word == b"SW_MNG"))
    };
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    *known.entry(function.folder.clone()).or_insert_with(read)
}

#[cfg(test)]
mod tests;
