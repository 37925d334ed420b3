//! What one end has: its RDMA ports, their addresses, and the limits on the process.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

use serde::{Deserialize, Serialize};

use crate::adapter::Adapter;
use crate::units;

named_enum! {
    pub enum LinkKind {
        #[serde(rename = "infiniband")]
        #[strum(serialize = "infiniband")]
        InfiniBand,
        Roce,
        Iwarp,
    }
}

impl LinkKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::InfiniBand => "InfiniBand",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Machine {
    pub name: String,
    pub kernel: String,
    pub ports: Vec<Port>,
    /// The kernel's devices that this process cannot use, each with the reason. A container sees
    /// all of its host's, and is often given only some.
    pub unusable: BTreeMap<String, String>,
    /// How many of those were withheld from this process, and did not fail.
    #[serde(default)]
    pub withheld_devices: u32,
    /// How many GPUs are on its PCI bus. Counted only where there is a port.
    #[serde(default)]
    pub gpu_count: u32,
    /// Whether a PCI adapter could do RDMA, and has no RDMA device. Asked only where there is no port.
    #[serde(default)]
    pub has_idle_adapter: bool,
    /// Why there are no ports at all.
    pub no_ports_because: Option<String>,
    /// Why rdma_cm cannot be opened, though there are ports.
    #[serde(default)]
    pub no_cm_because: Option<String>,
    /// Every IP address, on an RDMA port or not.
    pub addresses: Vec<Address>,
    /// Versions of the RDMA libraries in use, by name.
    pub libraries: BTreeMap<String, String>,
    pub limits: ProcessLimits,
}

impl Machine {
    pub fn port(&self, name: &PortName) -> Option<&Port> {
        self.ports.iter().find(|port| port.name == *name)
    }

    pub fn active_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().filter(|port| port.is_active())
    }

    /// Why RDMA cannot be used here, if it cannot.
    pub fn no_rdma_because(&self) -> Option<String> {
        if self.network_ports().any(Port::is_active) {
            return None;
        }
        let state = |port: &Port| match port.adapter.manages_nvswitch {
            true => format!("{} leads only to NVSwitches", port.name),
            false => format!("{} is {}", port.name, port.state),
        };
        let states = self.ports.iter().map(state).collect::<Vec<_>>().join(", ");
        Some(self.no_ports_because.clone().unwrap_or(states))
    }
}

/// `None` is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProcessLimits {
    pub memlock_bytes: Option<u64>,
    pub open_files: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PortName {
    pub device: String,
    pub port: u8,
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.device, self.port)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Port {
    #[serde(flatten)]
    pub name: PortName,
    pub kind: LinkKind,
    /// `active`, `down`, `init` or `armed`.
    pub state: String,
    pub bits_per_second: Option<u64>,
    pub mtu_bytes: u32,
    pub lid: u16,
    pub gids: Vec<Gid>,
    pub pkeys: Vec<Pkey>,
    pub addresses: Vec<Address>,
    pub driver: Option<String>,
    pub firmware: Option<String>,
    pub max_message_bytes: u64,
    /// Whether every packet must have a global route header, as on InfiniBand's virtual functions.
    #[serde(default)]
    pub needs_grh: bool,
    #[serde(default)]
    pub adapter: Adapter,
    /// On a bond, the rate of its fastest member. One queue pair uses only one member.
    #[serde(default)]
    pub bond_member_bits_per_second: Option<u64>,
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.state == "active"
    }

    /// Whether the link is up. A port that waits for a subnet manager has a link and a rate,
    /// though it is not active.
    pub fn has_link(&self) -> bool {
        self.state != "down"
    }

    /// Whether an InfiniBand link is up, and no subnet manager has made the port active yet.
    pub fn waits_for_subnet_manager(&self) -> bool {
        self.kind == LinkKind::InfiniBand && self.has_link() && !self.is_active()
    }

    /// Whether the CPU does the adapter's work, as with Soft-RoCE.
    pub fn is_software(&self) -> bool {
        is_software_driver(self.driver.as_deref())
    }

    /// Whether it has reliable connections (RC), IP addresses, and rdma_cm on top of them.
    /// Amazon's EFA has none of these, though the kernel presents it as InfiniBand.
    pub fn supports_connections(&self) -> bool {
        self.driver.as_deref() != Some("efa")
    }

    /// Whether a width such as `4X EDR` describes real lanes. For Ethernet and EFA the driver only
    /// picks a width that gives the right rate.
    pub fn has_infiniband_lanes(&self) -> bool {
        self.kind == LinkKind::InfiniBand && self.supports_connections()
    }

    /// The network interface that its GIDs belong to. InfiniBand's belong to none.
    pub fn interface(&self) -> Option<&str> {
        self.gids.iter().find_map(|gid| gid.interface.as_deref())
    }

    /// [`Self::interface`] as a word of a command, or `INTERFACE` for the user to fill in.
    pub fn interface_for_shell(&self) -> String {
        crate::shell::name(self.interface().unwrap_or_default(), "INTERFACE").into_owned()
    }
}

impl fmt::Display for Port {
    /// `mlx5_0 port 1 (RoCE, 100 Gb/s, 10.0.0.1/24)`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut facts = vec![self.kind.title().to_owned()];
        if self.is_active() {
            facts.extend(self.bits_per_second.map(units::link_rate));
        } else {
            facts.push(self.state.clone());
        }
        let routable = self.addresses.iter().filter(|address| !address.is_link_local());
        facts.extend(routable.map(|address| format!("{}/{}", address.ip, address.prefix)));
        write!(f, "{} ({})", self.name, facts.join(", "))
    }
}

/// One filled row of a port's GID table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Gid {
    pub index: u8,
    pub value: Ipv6Addr,
    /// 1 or 2 on RoCE.
    pub roce_version: Option<u8>,
    pub interface: Option<String>,
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GID {}: {}", self.index, self.value.to_canonical())?;
        self.roce_version.map_or(Ok(()), |version| write!(f, ", RoCE v{version}"))
    }
}

/// One filled row of a port's partition table.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Pkey {
    pub index: u16,
    pub value: u16,
}

impl Pkey {
    /// The top bit is full membership, and is no part of the partition's name.
    pub const FULL_MEMBER: u16 = 0x8000;

    pub fn same_partition(a: u16, b: u16) -> bool {
        a | Self::FULL_MEMBER == b | Self::FULL_MEMBER
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Address {
    pub ip: IpAddr,
    pub prefix: u8,
    pub interface: String,
    pub interface_index: u32,
    pub interface_mtu: Option<u32>,
    /// Set on an IPoIB interface.
    pub ipoib: Option<Ipoib>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Ipoib {
    pub pkey: u16,
    /// `datagram` or `connected`; `unknown` on a bond.
    pub mode: String,
}

/// Whether the address is a link-local IPv6 one, which cannot be bound or dialled without naming an
/// interface as its scope.
pub fn needs_scope(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

impl Address {
    pub fn is_link_local(&self) -> bool {
        match self.ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        }
    }

    /// Whether each end sees the other as on its own link.
    pub fn shares_subnet(&self, other: &Self) -> bool {
        let equal_bits = match (self.ip, other.ip) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        equal_bits >= self.prefix.max(other.prefix).into()
    }

    /// `ip` as reached from this address: a link-local one means nothing without our interface.
    pub fn reach(&self, ip: IpAddr, port: u16) -> SocketAddr {
        match ip {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, port, 0, self.interface_index).into()
            }
            _ => SocketAddr::new(ip, port),
        }
    }

    pub fn with_port(&self, port: u16) -> SocketAddr {
        self.reach(self.ip, port)
    }
}

/// Port and driver counters by name, or their changes over a run.
pub type Counters = BTreeMap<String, u64>;

/// Whether the driver does an adapter's work on the CPU.
pub fn is_software_driver(driver: Option<&str>) -> bool {
    matches!(driver, Some("rxe" | "siw"))
}
