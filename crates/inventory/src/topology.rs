//! What kind of adapter an RDMA device is, and where it sits among the GPUs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use model::adapter::Adapter;
use model::snapshot::IdleAdapter;

use crate::files::{names_in, read_bytes};
use crate::pci::{MELLANOX, PciFunction};

/// The function through which an adapter with Data Direct reaches its GPU.
const DMA_FUNCTION: (u16, u16) = (MELLANOX, 0x2100);
/// ConnectX-8 and ConnectX-9.
const WITH_DATA_DIRECT: [(u16, u16); 2] = [(MELLANOX, 0x1023), (MELLANOX, 0x1025)];
const CONNECTX_7: (u16, u16) = (MELLANOX, 0x1021);

// PCI classes.
const ETHERNET: u16 = 0x0200;
const INFINIBAND: u16 = 0x0207;
const OLD_INFINIBAND: u16 = 0x0c06;

/// The PCI functions that matter for telling where an adapter sits.
#[derive(Default)]
pub struct PciTopology {
    pub gpus: Vec<PciFunction>,
    /// Data Direct's DMA functions. Only those that share a switch with a GPU are listed.
    pub dma_functions: Vec<PciFunction>,
    /// Network adapters of every kind.
    pub network: Vec<PciFunction>,
    acs_controls: RefCell<BTreeMap<PciFunction, Option<u16>>>,
}

impl PciTopology {
    /// `bus` is the folder /sys/bus/pci/devices.
    pub fn read(bus: &Path) -> Self {
        let is_network = |class| matches!(class, 0x0200..=0x02ff | OLD_INFINIBAND);
        // The other classes that we need are displays, DMA controllers and accelerators.
        let is_other = |class| matches!(class, 0x0300..=0x03ff | 0x0801 | 0x1200);
        let found = PciFunction::all_in(bus, |class| is_network(class) || is_other(class));
        let (network, found): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|it| it.class().is_some_and(is_network));
        let (gpus, others): (Vec<_>, Vec<_>) = found.into_iter().partition(PciFunction::is_gpu);
        let (place, functions) = (bus.display(), network.len());
        log::debug!("{place} has {} GPUs and {functions} network functions", gpus.len());
        let mut topology = Self { gpus, network, ..Self::default() };
        let is_dma = |it: &PciFunction| {
            it.model() == Some(DMA_FUNCTION) && topology.gpu_switch(it).is_some()
        };
        topology.dma_functions = others.into_iter().filter(is_dma).collect();
        topology
    }

    /// Reading a configuration space is slow, so each bridge's is read only once.
    pub fn acs_control(&self, bridge: &PciFunction) -> Option<u16> {
        let mut known = self.acs_controls.borrow_mut();
        *known.entry(bridge.clone()).or_insert_with(|| bridge.acs_control())
    }

    /// The nearest switch that is above both the function and a GPU.
    pub fn gpu_switch(&self, function: &PciFunction) -> Option<PciFunction> {
        function.switches().find(|switch| self.gpus_below(switch).next().is_some())
    }

    pub fn gpus_below(&self, bridge: &PciFunction) -> impl Iterator<Item = &PciFunction> {
        self.gpus.iter().filter(|gpu| gpu.folder.starts_with(&bridge.folder))
    }

    /// The adapter's model decides. Only root can read which DMA function belongs to which adapter,
    /// and every user must find the same rails.
    pub fn has_data_direct(&self, function: &PciFunction) -> bool {
        !self.dma_functions.is_empty()
            && function.physical().model().is_some_and(|model| WITH_DATA_DIRECT.contains(&model))
    }

    fn is_beside_gpu(&self, function: &PciFunction) -> bool {
        self.has_data_direct(function) || self.gpu_switch(function).is_some()
    }

    /// `ports` is the number of ports of the RDMA device. It is 1 on most cards with several
    /// connectors, because they have a function and a device for each.
    pub fn adapter(&self, function: &PciFunction, ports: u8, is_sub_function: bool) -> Adapter {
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
    fn manages_nvswitch(&self, function: &PciFunction) -> bool {
        let lanes = function.link().map(|link| link.most.lanes);
        let is_wide = lanes.is_some_and(|lanes| lanes >= 16);
        let is_clearly_a_rail = is_wide && self.is_beside_gpu(function);
        let kind = (function.vendor(), function.class());
        if kind != (Some(MELLANOX), Some(INFINIBAND)) || is_clearly_a_rail {
            return false;
        }
        // Only root may read the mark. Other users can count functions: that ConnectX-7 has four,
        // and a card with connectors has at most two.
        has_nvswitch_mark(function).unwrap_or_else(|| {
            function.model() == Some(CONNECTX_7)
                && !self.gpus.is_empty()
                && function.card_functions().len() == 4
                && !is_wide
        })
    }

    /// The adapters that could do RDMA, and have no RDMA device.
    pub fn idle_adapters(&self) -> Vec<IdleAdapter> {
        // We look at the whole card, because in a bond only the first function keeps a device.
        let is_idle = |it: &&PciFunction| {
            does_rdma(it)
                && it.physical() == **it
                && it.card_functions().iter().all(|it| !it.has_rdma_device())
        };
        let idle = self.network.iter().filter(is_idle).map(|it| IdleAdapter {
            address: it.address().to_owned(),
            driver: it.driver(),
            model: it.model_name(),
            beside_gpu: self.is_beside_gpu(it),
        });
        // An adapter that was handed to a virtual machine is not meant to have a device here.
        idle.filter(|adapter| adapter.driver.as_deref() != Some("vfio-pci")).collect()
    }
}

fn does_rdma(function: &PciFunction) -> bool {
    const AMAZON: u16 = 0x1d0f;
    const OMNI_PATH: (u16, u16) = (0x8086, 0x24f0);
    // An Ethernet driver that can do RDMA offers it as a child device, such as `ice.roce.0`.
    let is_rdma_child =
        |name: &String| matches!(name.split('.').nth(1), Some("rdma" | "roce" | "iwarp"));
    matches!(function.class(), Some(INFINIBAND | OLD_INFINIBAND))
        || (function.vendor(), function.class()) == (Some(MELLANOX), Some(ETHERNET))
        || matches!(function.model(), Some((AMAZON, 0xefa0..=0xefaf) | OMNI_PATH))
        || names_in(&function.folder).iter().any(is_rdma_child)
}

/// Looks in the function's vital product data. Returns `None` where that cannot be read.
fn has_nvswitch_mark(function: &PciFunction) -> Option<bool> {
    // Reading goes through the adapter's firmware and is slow, so a process does it only once.
    static KNOWN: Mutex<BTreeMap<PathBuf, Option<bool>>> = Mutex::new(BTreeMap::new());
    let read = || {
        let data = read_bytes(&function.folder.join("vpd"))?;
        Some(data.windows(6).any(|word| word == b"SW_MNG"))
    };
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    *known.entry(function.folder.clone()).or_insert_with(read)
}

#[cfg(test)]
mod tests;
