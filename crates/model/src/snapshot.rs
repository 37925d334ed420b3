//! What `doctor` learns of a machine. Null is what could not be read, and is never judged.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::machine::{Counters, PortName, ProcessLimits};
use crate::{Machine, Role};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct DoctorResult {
    pub machines: Vec<EndSnapshot>,
    /// Messages tried between the two ends, in order, until one failed.
    pub trials: Vec<TrialMessage>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct EndSnapshot {
    pub role: Role,
    #[serde(flatten)]
    pub snapshot: Snapshot,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TrialMessage {
    /// The client's port as `NAME:PORT`, where several were tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    pub bytes: u64,
    pub ok: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Snapshot {
    pub machine: Machine,
    /// Libraries that cannot be loaded, with the loader's reason.
    pub missing_libraries: BTreeMap<String, String>,
    /// The kernel's devices, whether or not libibverbs finds them.
    pub devices: Vec<DeviceSnapshot>,
    /// PCI adapters that could do RDMA, and have no RDMA device.
    pub idle_adapters: Vec<IdleAdapter>,
    /// /dev/infiniband/rdma_cm.
    pub cm_file: FileAccess,
    pub ports: Vec<PortSnapshot>,
    /// The soft limits that the process was started with.
    pub inherited_limits: ProcessLimits,
    pub gpus: Option<Gpus>,
    pub dat_conf: Option<DatConfSummary>,
    pub profiling: Option<Profiling>,
}

impl Snapshot {
    pub fn device(&self, name: &str) -> Option<&DeviceSnapshot> {
        self.devices.iter().find(|device| device.name == name)
    }

    pub fn port(&self, name: &PortName) -> Option<&PortSnapshot> {
        self.ports.iter().find(|port| port.name == *name)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum FileAccess {
    Usable,
    Forbidden,
    /// The kernel has the device, and /dev lacks its file.
    Missing,
    /// The module that makes it is not loaded.
    NoModule,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct DeviceSnapshot {
    pub name: String,
    pub driver: Option<String>,
    /// Its file in /dev/infiniband, such as `uverbs0`.
    pub file: Option<String>,
    pub access: FileAccess,
    /// Why it has no port in `machine`.
    pub unusable: Option<Unusable>,
    /// Its own link, or its physical function's.
    pub pcie: Option<PcieLink>,
    /// The uplink of each PCIe switch between it and the root, nearest first.
    pub uplinks: Vec<PcieLink>,
    /// Switch ports between it and its GPU that send their traffic up to the CPU.
    pub redirecting_bridges: Vec<String>,
    pub numa_node: Option<u32>,
    /// Whether an IOMMU translates its addresses.
    pub iommu_translates: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Unusable {
    /// libibverbs does not list it: it has no device file here, or no provider.
    NotListed,
    /// It is an Ethernet port whose net device is in another network namespace.
    OtherNamespace,
    /// Opening it, or asking about its ports, failed.
    #[serde(other)]
    Failed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PcieLink {
    pub address: String,
    pub current: PcieRate,
    pub most: PcieRate,
    /// What the slot or switch port at the link's other end can do.
    #[serde(default)]
    pub slot_most: Option<PcieRate>,
}

impl PcieLink {
    /// What both ends of the link can do.
    pub fn possible(&self) -> PcieRate {
        let slot = self.slot_most.unwrap_or(self.most);
        PcieRate {
            transfers_per_second: self.most.transfers_per_second.min(slot.transfers_per_second),
            lanes: self.most.lanes.min(slot.lanes),
        }
    }

    /// Whether the link has trained slower or narrower than both of its ends allow.
    pub fn is_degraded(&self) -> bool {
        self.current.bits_per_second() < self.possible().bits_per_second()
    }
}

impl DeviceSnapshot {
    /// Of links that are equally slow, the nearest.
    pub fn slowest_link(&self) -> Option<&PcieLink> {
        self.pcie.iter().chain(&self.uplinks).min_by_key(|link| link.current.bits_per_second())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PcieRate {
    pub transfers_per_second: u64,
    pub lanes: u32,
}

impl PcieRate {
    /// After line coding, before packet headers.
    pub fn bits_per_second(self) -> u64 {
        let coding = match self.transfers_per_second {
            ..=5_000_000_000 => 0.8,
            5_000_000_001..=32_000_000_000 => 128.0 / 130.0,
            _ => 242.0 / 256.0,
        };
        (self.transfers_per_second as f64 * f64::from(self.lanes) * coding) as u64
    }
}

impl std::fmt::Display for PcieRate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} GT/s x{}", self.transfers_per_second as f64 / 1e9, self.lanes)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct IdleAdapter {
    pub address: String,
    pub driver: Option<String>,
    /// The PCI vendor and device, such as `15b3:1021`.
    #[serde(default)]
    pub model: Option<String>,
    #[serde(default)]
    pub beside_gpu: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct PortSnapshot {
    #[serde(flatten)]
    pub name: PortName,
    /// As the kernel words it: `LinkUp`, `Polling`, `Disabled`.
    pub physical_state: Option<String>,
    /// The lanes and their speed, such as `4X EDR`.
    pub width: Option<String>,
    /// The state of queue pair 1, which carries the connection manager's messages.
    pub management_queue: Option<String>,
    /// Counters that are not zero, and those that rose while we watched.
    pub counts: Counters,
    pub rises: Counters,
    pub detours: Vec<MisroutedAddress>,
    /// Whether its interface answers ARP for the machine's other interfaces too.
    pub answers_any_arp: Option<bool>,
    pub flow_control: Option<FlowControl>,
}

/// An address of the port, whose packets to its own subnet leave through another interface.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct MisroutedAddress {
    pub address: IpAddr,
    pub through: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct FlowControl {
    pub interface: String,
    /// The priorities with priority flow control.
    pub pfc: Option<Vec<u8>>,
    pub global_pause: Option<bool>,
    /// The priorities on which the port both marks congestion and reacts to it.
    pub ecn: Option<Vec<u8>>,
    /// What rdma_cm gives a connection that asks for none.
    pub default_tclass: Option<u8>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Gpus {
    pub nvidia: u32,
    pub amd: u32,
    pub peer_memory_module: Option<String>,
    /// Switch ports between an adapter and its GPU that send their traffic up to the CPU. Only root can see.
    pub redirecting_bridges: Option<Vec<String>>,
    /// Those of them that are on a Data Direct path, and redirect more than it requires.
    pub data_direct_bridges: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct DatConfSummary {
    /// The entries that name an active port.
    pub usable: Vec<String>,
    pub flaws: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Profiling {
    pub perf_event_paranoid: i32,
    /// Root or CAP_PERFMON, which that setting does not bind.
    pub privileged: bool,
}

impl DoctorResult {
    /// The machine's name, with its role if both ends go by that name.
    pub fn title(&self, examined: &EndSnapshot) -> String {
        let name = &examined.snapshot.machine.name;
        match self.machines.iter().filter(|it| it.snapshot.machine.name == *name).count() {
            0 | 1 => name.clone(),
            _ => format!("{name} ({})", examined.role),
        }
    }
}
