//! What kind of adapter an RDMA device is, and where it sits among the GPUs.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use model::adapter::Adapter;

use super::pci::{Function, MELLANOX};

/// The function through which an adapter with Data Direct reaches its GPU.
const DMA_FUNCTION: (u16, u16) = (MELLANOX, 0x2100);
/// ConnectX-8 and ConnectX-9.
const WITH_DATA_DIRECT: [(u16, u16); 2] = [(MELLANOX, 0x1023), (MELLANOX, 0x1025)];

/// The functions of a machine that its adapters are placed by.
pub(super) struct Topology {
    pub gpus: Vec<Function>,
    /// Those that share a switch with a GPU.
    pub dma_functions: Vec<Function>,
}

impl Topology {
    /// `bus` is /sys/bus/pci/devices.
    pub fn read(bus: &Path) -> Self {
        // Displays, DMA controllers and accelerators.
        let found =
            Function::all_in(bus, |class| matches!(class, 0x0300..=0x03ff | 0x0801 | 0x1200));
        let (gpus, others): (Vec<_>, Vec<_>) = found.into_iter().partition(Function::is_gpu);
        let mut topology = Self { gpus, dma_functions: Vec::new() };
        let is_dma = |it: &Function| it.model() == Some(DMA_FUNCTION) && topology.is_beside_gpu(it);
        topology.dma_functions = others.into_iter().filter(is_dma).collect();
        topology
    }

    /// The machine's own, read only if there turns out to be an adapter.
    pub fn system() -> LazyCell<Self> {
        LazyCell::new(|| Self::read(Path::new("/sys/bus/pci/devices")))
    }

    fn is_beside_gpu(&self, function: &Function) -> bool {
        self.gpus.iter().any(|gpu| function.switch_shared_with(gpu).is_some())
    }

    pub fn adapter(&self, function: &Function) -> Adapter {
        let physical = function.physical();
        let has_data_direct = !self.dma_functions.is_empty()
            && physical.model().is_some_and(|model| WITH_DATA_DIRECT.contains(&model));
        let links = physical.link().into_iter().chain(physical.uplinks());
        Adapter {
            model: function.model().map(|(vendor, device)| format!("{vendor:04x}:{device:04x}")),
            pci_address: Some(function.address().to_owned()),
            beside_gpu: has_data_direct || self.is_beside_gpu(function),
            manages_nvswitch: manages_nvswitch(function),
            pcie_bits_per_second: links.map(|link| link.current.bits_per_second()).min(),
        }
    }
}

fn manages_nvswitch(function: &Function) -> bool {
    // Reading the product data goes through the adapter's firmware, and is slow.
    static KNOWN: Mutex<BTreeMap<PathBuf, bool>> = Mutex::new(BTreeMap::new());
    let is_marked = || {
        let data = std::fs::read(function.folder.join("vpd")).unwrap_or_default();
        data.windows(6).any(|word| word == b"SW_MNG")
    };
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    (function.vendor(), function.class()) == (Some(MELLANOX), Some(0x0207))
        && *known.entry(function.folder.clone()).or_insert_with(is_marked)
}
