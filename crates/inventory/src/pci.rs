//! The PCI tree as sysfs shows it: what each function is, and which links lie above it.

use std::path::{Path, PathBuf};

use model::snapshot::{PcieLink, PcieRate};

use super::sysfs::{names_in, read};

pub(super) const MELLANOX: u16 = 0x15b3;
pub(super) const NVIDIA: u16 = 0x10de;
pub(super) const AMD: u16 = 0x1002;

/// Amazon, Google, Red Hat and VMware. Their hypervisors make up the speeds of their bridges.
const HYPERVISORS: [u16; 4] = [0x1d0f, 0x1ae0, 0x1b36, 0x15ad];

/// What a function claims that has no real link: QEMU's switch, or an adapter inside a chipset.
const NO_REAL_LINK: PcieRate = PcieRate { transfers_per_second: 2_500_000_000, lanes: 1 };

/// A PCI function, by its folder under /sys/devices. The folders above it are its bridges.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Function {
    pub folder: PathBuf,
}

/// Whether the name has the form `0000:1a:00.0`.
fn is_address(name: &str) -> bool {
    let parts: Vec<&str> = name.split([':', '.']).collect();
    parts.len() == 4 && parts.iter().all(|part| u32::from_str_radix(part, 16).is_ok())
}

impl Function {
    fn at(folder: &Path) -> Option<Self> {
        is_address(folder.file_name()?.to_str()?).then(|| Self { folder: folder.to_owned() })
    }

    /// The function that a sysfs link leads to. A sub-function's folder is inside its function's.
    pub fn behind(link: &Path) -> Option<Self> {
        link.canonicalize().ok()?.ancestors().find_map(Self::at)
    }

    /// Those in `bus`, which is /sys/bus/pci/devices, whose class and subclass are wanted.
    pub fn all_in(bus: &Path, is_wanted: impl Fn(u16) -> bool) -> Vec<Self> {
        let links = names_in(bus).into_iter().map(|address| bus.join(address));
        let wanted = links.filter(|link| class_of(link).is_some_and(&is_wanted));
        wanted.filter_map(|link| Self::behind(&link)).collect()
    }

    pub fn address(&self) -> &str {
        self.folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn vendor(&self) -> Option<u16> {
        number(&self.folder.join("vendor"))?.try_into().ok()
    }

    /// The vendor and the device.
    pub fn model(&self) -> Option<(u16, u16)> {
        Some((self.vendor()?, number(&self.folder.join("device"))?.try_into().ok()?))
    }

    /// Such as `15b3:1021`.
    pub fn model_name(&self) -> Option<String> {
        self.model().map(|(vendor, device)| format!("{vendor:04x}:{device:04x}"))
    }

    pub fn driver(&self) -> Option<String> {
        let link = std::fs::read_link(self.folder.join("driver")).ok()?;
        Some(link.file_name()?.to_str()?.to_owned())
    }

    /// The RDMA devices that this network namespace sees on it.
    pub fn rdma_devices(&self) -> Vec<String> {
        names_in(self.folder.join("infiniband"))
    }

    /// Class and subclass, such as 0x0207.
    pub fn class(&self) -> Option<u16> {
        class_of(&self.folder)
    }

    /// A BMC's VGA has a display class too, so the vendor decides.
    pub fn is_gpu(&self) -> bool {
        const INTEL: u16 = 0x8086;
        const HABANA: u16 = 0x1da3;
        matches!(
            (self.vendor(), self.class()),
            (Some(NVIDIA), Some(0x0300 | 0x0302))
                | (Some(AMD), Some(0x0300 | 0x0302 | 0x0380 | 0x1200))
                | (Some(INTEL), Some(0x0380))
                | (Some(HABANA), Some(0x1200))
        )
    }

    /// The physical function of a virtual one, where the machine can see it; otherwise itself.
    pub fn physical(&self) -> Self {
        Self::behind(&self.folder.join("physfn")).unwrap_or_else(|| self.clone())
    }

    /// Whether both are functions of one adapter.
    pub fn shares_slot(&self, other: &Self) -> bool {
        self.folder.with_extension("") == other.folder.with_extension("")
    }

    /// The physical functions of its card that are of its own model, itself among them.
    pub fn card_functions(&self) -> Vec<Self> {
        let all =
            (0..8).map(|number| Self { folder: self.folder.with_extension(number.to_string()) });
        let is_alike = |it: &Self| it.folder.exists() && it.model() == self.model();
        all.filter(|it| is_alike(it) && it.physical() == *it).collect()
    }

    /// From the nearest up to the root port.
    pub fn bridges(&self) -> impl Iterator<Item = Self> {
        self.folder.ancestors().skip(1).map_while(Self::at)
    }

    /// The upstream port of each switch above it, nearest first. Bridges alternate: a downstream
    /// port, its switch's upstream port, and so on to the root port.
    pub fn switches(&self) -> impl Iterator<Item = Self> {
        self.bridges().skip(1).step_by(2).filter(|it| it.bridges().next().is_some())
    }

    /// The bridges between it and a switch that is above it, nearest first.
    pub fn bridges_below(&self, switch: &Self) -> Vec<Self> {
        self.bridges().take_while(|bridge| bridge != switch).collect()
    }

    /// `which` is `current` or `max`.
    fn link_state(&self, which: &str) -> Option<PcieRate> {
        let speed = read(self.folder.join(format!("{which}_link_speed")))?;
        let giga: f64 = speed.split_once(" GT/s")?.0.parse().ok()?;
        let lanes = read(self.folder.join(format!("{which}_link_width")))?.parse().ok();
        Some(PcieRate {
            transfers_per_second: (giga * 1e9) as u64,
            lanes: lanes.filter(|lanes| (1..=32).contains(lanes))?,
        })
    }

    fn best_link(&self) -> Option<PcieRate> {
        let is_made_up = self.vendor().is_some_and(|it| HYPERVISORS.contains(&it));
        self.link_state("max").filter(|&most| most != NO_REAL_LINK && !is_made_up)
    }

    /// The link to the bridge above. `None` for a virtual function, which has none of its own.
    pub fn link(&self) -> Option<PcieLink> {
        Some(PcieLink {
            address: self.address().to_owned(),
            current: self.link_state("current")?,
            most: self.best_link()?,
            slot_most: self.bridges().next().and_then(|bridge| bridge.best_link()),
        })
    }

    /// The uplink of each switch above it, nearest first.
    pub fn uplinks(&self) -> Vec<PcieLink> {
        self.switches().filter_map(|switch| switch.link()).collect()
    }
}

fn number(file: &Path) -> Option<u32> {
    u32::from_str_radix(read(file)?.strip_prefix("0x")?, 16).ok()
}

fn class_of(folder: &Path) -> Option<u16> {
    (number(&folder.join("class"))? >> 8).try_into().ok()
}
