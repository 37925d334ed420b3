//! What tools have said of one machine. Unlike in a snapshot, every fact may be missing.

use std::collections::{BTreeMap, BTreeSet};

use model::fabric::LaneSpeed;
use model::machine::{Counters, Gid, LinkKind, PortName};
use model::snapshot::{FabricReport, LABEL_ONLY, PcieRate, PhysicalLayer};

#[derive(Debug, Clone, Default)]
pub(super) struct Facts {
    pub ports: BTreeMap<PortName, PortFacts>,
    /// The PCI functions by address. One whose address is unknown is under a label.
    pub functions: BTreeMap<String, FunctionFacts>,
    pub unplaced_redirecting_bridges: u32,
    pub gpu_matrix: GpuMatrix,
    pub fabric_reports: Vec<FabricReport>,
}

/// The facts that all ports of one RDMA device share.
#[derive(Debug, Clone, Default)]
pub(super) struct DeviceFacts {
    pub vendor: Option<u16>,
    pub part: Option<u16>,
    pub firmware: Option<String>,
    pub guid: Option<u64>,
    /// The system image GUID, which is the same for all devices of one card.
    pub card_guid: Option<u64>,
    pub pci_address: Option<String>,
    pub is_iwarp: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct PortFacts {
    pub device: DeviceFacts,
    pub kind: Option<LinkKind>,
    /// It is in the words of [`model::machine::Port::state`].
    pub state: Option<&'static str>,
    pub physical_state: Option<&'static str>,
    pub bits_per_second: Option<u64>,
    pub lanes: Option<u8>,
    /// The speed of each lane, such as EDR.
    pub lane_speed: Option<LaneSpeed>,
    pub mtu_bytes: Option<u32>,
    pub lid: Option<u16>,
    pub interface: Option<String>,
    /// Whether the IP interface has a carrier.
    pub is_interface_up: Option<bool>,
    pub gids: Vec<Gid>,
    pub has_all_gids: bool,
    /// Counters that are zero are here too, so that a second reading can be compared.
    pub counts: Counters,
    pub rises: Counters,
    pub has_second_reading: bool,
    pub physical_layer: PhysicalLayer,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum FunctionKind {
    Adapter,
    Bridge,
    Gpu,
    /// The function through which an adapter with Data Direct reaches its GPU.
    DataDirect,
    Other,
    /// The line that describes it was not pasted.
    #[default]
    Unknown,
}

#[derive(Debug, Clone, Default)]
pub(super) struct FunctionFacts {
    pub kind: FunctionKind,
    pub product: Option<&'static super::products::Product>,
    /// For a bridge, the number of the bus that it leads to.
    pub secondary_bus: Option<u8>,
    pub is_upstream_port: bool,
    pub most: Option<PcieRate>,
    pub current: Option<PcieRate>,
    pub has_link_status: bool,
    pub is_downgraded: bool,
    pub acs: Option<AcsControl>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct AcsControl {
    pub redirects: bool,
    /// Whether requests that the adapter has translated itself go straight across even so.
    pub passes_translated: bool,
}

/// The matrix of `nvidia-smi topo -m`.
#[derive(Debug, Clone, Default)]
pub(super) struct GpuMatrix {
    /// The headings of the GPUs and then of the adapters, such as `GPU0` and `NIC0`.
    pub columns: Vec<String>,
    /// For each GPU's row, the columns of the adapters that share a PCIe switch with it.
    pub near_adapters: BTreeMap<String, BTreeSet<usize>>,
}

pub(super) fn label(text: impl Into<String>) -> PortName {
    PortName { device: text.into(), port: LABEL_ONLY }
}

/// Reads a port's logical state in any tool's spelling.
pub(super) fn state(word: &str) -> Option<&'static str> {
    match word.strip_prefix("PORT_").unwrap_or(word) {
        "Active" | "ACTIVE" | "ACTIVE_DEFER" => Some("active"),
        "Initializing" | "INIT" => Some("init"),
        "Armed" | "ARMED" => Some("armed"),
        "Down" | "DOWN" => Some("down"),
        _ => None,
    }
}

/// Reads a physical state in any tool's spelling, and gives it in that of sysfs.
pub(super) fn physical_state(word: &str) -> Option<&'static str> {
    let names = [
        "Sleep",
        "Polling",
        "Disabled",
        "PortConfigurationTraining",
        "LinkUp",
        "LinkErrorRecovery",
    ];
    let word = word.replace('_', "");
    names.into_iter().find(|name| name.eq_ignore_ascii_case(&word))
}

pub(super) fn link_layer(word: &str) -> Option<LinkKind> {
    match word {
        "InfiniBand" | "IB" => Some(LinkKind::InfiniBand),
        "Ethernet" => Some(LinkKind::Roce),
        _ => None,
    }
}

/// Reads a width such as `4X`.
pub(super) fn lanes(word: &str) -> Option<u8> {
    word.strip_suffix(['X', 'x'])?.parse().ok().filter(|lanes| (1..=32).contains(lanes))
}

/// Takes each of the named facts that `$later` has.
macro_rules! take_known {
    ($earlier:expr, $later:expr, $($fact:ident),+) => {
        $($earlier.$fact = $later.$fact.or($earlier.$fact.take());)+
    };
}

impl Facts {
    /// Adds what later output says of the same machine. Where the two differ, the later one holds.
    pub fn update(&mut self, later: Self) {
        for (name, port) in later.ports {
            self.ports.entry(name).or_default().update(port);
        }
        for (address, function) in later.functions {
            self.functions.entry(address).or_default().update(function);
        }
        self.unplaced_redirecting_bridges =
            self.unplaced_redirecting_bridges.max(later.unplaced_redirecting_bridges);
        if !later.gpu_matrix.columns.is_empty() {
            self.gpu_matrix = later.gpu_matrix;
        }
        self.fabric_reports.extend(later.fabric_reports);
    }
}

impl PortFacts {
    pub fn update(&mut self, later: Self) {
        // The details of an earlier state would contradict the new one.
        if self.state.zip(later.state).is_some_and(|(before, now)| before != now) {
            (self.physical_state, self.bits_per_second) = (None, None);
            (self.lanes, self.lane_speed) = (None, None);
        }
        take_known!(
            self.device,
            later.device,
            vendor,
            part,
            firmware,
            guid,
            card_guid,
            pci_address
        );
        take_known!(self, later, kind, state, physical_state, bits_per_second, lanes, lane_speed);
        take_known!(self, later, mtu_bytes, lid, interface, is_interface_up);
        self.device.is_iwarp |= later.device.is_iwarp;
        if later.has_all_gids || later.gids.len() > self.gids.len() {
            (self.gids, self.has_all_gids) = (later.gids, later.has_all_gids);
        }
        self.has_second_reading |= later.has_second_reading;
        self.rises.extend(later.rises);
        for (name, now) in later.counts {
            if let Some(before) = self.counts.insert(name.clone(), now) {
                self.has_second_reading = true;
                if now > before {
                    self.rises.insert(name, now - before);
                }
            }
        }
        if later.physical_layer != PhysicalLayer::default() {
            self.physical_layer = later.physical_layer;
        }
    }
}

impl FunctionFacts {
    fn update(&mut self, later: Self) {
        if later.kind != FunctionKind::Unknown {
            self.kind = later.kind;
        }
        if later.current.is_some() {
            self.is_downgraded = later.is_downgraded;
        }
        self.is_upstream_port |= later.is_upstream_port;
        take_known!(self, later, product, secondary_bus, most, current, acs);
    }
}
