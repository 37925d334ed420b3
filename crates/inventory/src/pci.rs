//! The PCI tree as sysfs shows it: what each function is, and which links lie above it.

use std::path::{Path, PathBuf};

use model::snapshot::{PcieLink, PcieRate};

use crate::files::{link_name, names_in, parse, parse_hex, read, read_bytes};

pub const MELLANOX: u16 = 0x15b3;
pub const NVIDIA: u16 = 0x10de;
pub const AMD: u16 = 0x1002;

/// Amazon, Google, Red Hat and VMware. Their hypervisors make up the speeds of their bridges.
const HYPERVISORS: [u16; 4] = [0x1d0f, 0x1ae0, 0x1b36, 0x15ad];

/// A function that has no real link reports this one. QEMU's switch does, and so does an adapter
/// that is built into a chipset.
const NO_REAL_LINK: PcieRate = PcieRate { transfers_per_second: 2_500_000_000, lanes: 1 };

/// A PCI function, by its folder under /sys/devices. The folders above it are its bridges.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciFunction {
    pub folder: PathBuf,
}

/// Whether the name has the form `0000:1a:00.0`.
fn is_address(name: &str) -> bool {
    let parts: Vec<&str> = name.split([':', '.']).collect();
    parts.len() == 4 && parts.iter().all(|part| u32::from_str_radix(part, 16).is_ok())
}

impl PciFunction {
    fn at(folder: &Path) -> Option<Self> {
        is_address(folder.file_name()?.to_str()?).then(|| Self { folder: folder.to_owned() })
    }

    /// The function that a sysfs link leads to. For a sub-function, it is the function that holds it.
    pub fn behind(link: &Path) -> Option<Self> {
        link.canonicalize().ok()?.ancestors().find_map(Self::at)
    }

    /// The functions whose class is wanted. `bus` is the folder /sys/bus/pci/devices.
    pub fn all_in(bus: &Path, is_wanted: impl Fn(u16) -> bool) -> Vec<Self> {
        let links = names_in(bus).into_iter().map(|address| bus.join(address));
        let wanted = links.filter(|link| class_of(link).is_some_and(&is_wanted));
        wanted.filter_map(|link| Self::behind(&link)).collect()
    }

    pub fn address(&self) -> &str {
        self.folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn vendor(&self) -> Option<u16> {
        parse_hex(self.folder.join("vendor"))
    }

    /// The vendor id and the device id.
    pub fn model(&self) -> Option<(u16, u16)> {
        Some((self.vendor()?, parse_hex(self.folder.join("device"))?))
    }

    /// The vendor id and the device id as `lspci -n` prints them, such as `15b3:1021`.
    pub fn model_name(&self) -> Option<String> {
        self.model().map(|(vendor, device)| format!("{vendor:04x}:{device:04x}"))
    }

    pub fn driver(&self) -> Option<String> {
        link_name(self.folder.join("driver"))
    }

    /// A device that belongs to another network namespace is not seen.
    pub fn has_rdma_device(&self) -> bool {
        !names_in(self.folder.join("infiniband")).is_empty()
    }

    /// The class and the subclass together, such as 0x0207.
    pub fn class(&self) -> Option<u16> {
        class_of(&self.folder)
    }

    /// The class is not enough, because a BMC's display chip has a display class too.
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

    /// For a virtual function, its physical function. A physical function returns itself, and so
    /// does a virtual one inside a virtual machine, which cannot see its physical function.
    pub fn physical(&self) -> Self {
        Self::behind(&self.folder.join("physfn")).unwrap_or_else(|| self.clone())
    }

    /// Whether both are functions of one adapter.
    pub fn shares_slot(&self, other: &Self) -> bool {
        self.folder.with_extension("") == other.folder.with_extension("")
    }

    /// The physical functions on the same card that have the same model, this one included.
    pub fn card_functions(&self) -> Vec<Self> {
        let all =
            (0..8).map(|number| Self { folder: self.folder.with_extension(number.to_string()) });
        let is_alike = |it: &Self| it.folder.exists() && it.model() == self.model();
        all.filter(|it| is_alike(it) && it.physical() == *it).collect()
    }

    /// The bridges above this function, from the nearest up to the root port.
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

    /// `which` is the start of the files' names: `current` or `max`.
    fn link_state(&self, which: &str) -> Option<PcieRate> {
        let speed = read(self.folder.join(format!("{which}_link_speed")))?;
        let giga: f64 = speed.split_once(" GT/s")?.0.parse().ok()?;
        let lanes = parse(self.folder.join(format!("{which}_link_width")));
        let lanes = lanes.filter(|lanes| (1..=32).contains(lanes))?;
        Some(PcieRate { transfers_per_second: (giga * 1e9) as u64, lanes })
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

    /// The ACS control register. Returns `None` unless the process may read it, as root may.
    pub fn acs_control(&self) -> Option<u16> {
        find_acs_control(&read_bytes(&self.folder.join("config"))?)
    }
}

fn class_of(folder: &Path) -> Option<u16> {
    (parse_hex::<u32>(folder.join("class"))? >> 8).try_into().ok()
}

/// Follows the list of extended capabilities in a function's configuration space. A function
/// without ACS gives 0. An ordinary user may read only the start of the space, which gives `None`.
fn find_acs_control(config: &[u8]) -> Option<u16> {
    const EXTENDED_CAPABILITIES_AT: usize = 0x100;
    const ACS: u32 = 0x000d;
    if config.len() == EXTENDED_CAPABILITIES_AT {
        return Some(0);
    }
    let word = |at: usize| Some(u32::from_le_bytes(*config.get(at..)?.first_chunk()?));
    let mut at = EXTENDED_CAPABILITIES_AT;
    // The count is bounded because a broken list may loop.
    for _ in 0..1024 {
        let header = word(at)?;
        if header & 0xffff == ACS {
            return Some((word(at + 4)? >> 16) as u16);
        }
        at = (header >> 20) as usize & !3;
        if at < EXTENDED_CAPABILITIES_AT {
            break;
        }
    }
    Some(0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::find_acs_control;

    #[test]
    fn a_list_of_capabilities_that_loops_ends() {
        let mut space = vec![0; 4096];
        space[0x100..0x104].copy_from_slice(&(0x100 << 20 | 1u32).to_le_bytes());
        assert_eq!(find_acs_control(&space), Some(0));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(64)
        })]

        #[test]
        fn nothing_is_known_of_acs_from_the_start_of_the_space(
            space in prop::collection::vec(any::<u8>(), 0..1024)
        ) {
            let control = find_acs_control(&space);
            prop_assert!(space.len() >= 256 || control.is_none());
        }
    }
}
