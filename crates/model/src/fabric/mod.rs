//! An InfiniBand fabric: its switches, adapters and links, as `rdmalens fabric` reports them.
//!
//! A [`FabricResult`] is plain lists. A [`FabricGraph`] indexes one, to follow its links.

mod changes;
mod graph;
mod guid;
mod host_names;
mod rate;
mod tiers;

pub use changes::{FabricChanges, LinkChange, LinkChangeKind};
pub use graph::{FabricGraph, Neighbour, NodeKind};
pub use guid::Guid;
pub use rate::{LaneSpeed, LinkRate};
use serde::{Deserialize, Serialize};

use crate::machine::{Counters, PortName};
use crate::{Cause, Fault, Severity};

/// The switched network of one or more subnets. Fields that the source does not tell are left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct FabricResult {
    /// How it was read.
    pub source: FabricSource,
    /// The file, or each port of this machine from which a subnet was read.
    pub read_from: Vec<String>,
    /// The ports of this machine that lead to other subnets, which were not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_ports: Vec<String>,
    /// What shows that a file holds only part of the fabric.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
    /// Each switch chip. A director has many.
    pub switches: Vec<FabricNode>,
    /// The hosts' adapters, and the aggregation nodes inside switches.
    pub adapters: Vec<FabricNode>,
    /// The routers to other subnets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub routers: Vec<FabricNode>,
    /// Each link once.
    pub links: Vec<Link>,
    /// The ports whose link is up, and whose other end does not answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unanswered: Vec<UnansweredPort>,
    /// The ports at which a subnet manager runs. Only a live reading has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subnet_managers: Option<Vec<SubnetManager>>,
    /// How the error counters were read. Only a live reading has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counters: Option<CounterCoverage>,
    /// Where each error and warning is, in the order of the findings.
    pub faults: Vec<FabricFault>,
}

named_enum! {
    /// Where the description of a fabric comes from.
    #[derive(Default)]
    pub enum FabricSource {
        /// Management datagrams from this machine.
        Live,
        /// The usual output of ibnetdiscover.
        #[default]
        Ibnetdiscover,
        /// The output of `ibnetdiscover -p`. It has no GUIDs of adapters, only of their ports.
        IbnetdiscoverPorts,
        /// The output of iblinkinfo, which has no GUIDs of adapters either.
        Iblinkinfo,
    }
}

/// A switch, an adapter or a router.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FabricNode {
    /// Its node GUID, or its port's if the source has only that. Null if the source has neither.
    pub guid: Option<Guid>,
    /// Its name in the node-name map, or else its node description.
    pub name: String,
    /// Its node description, if the map gave it another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The maker's number for its chip.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_id: Option<u16>,
    /// How many ports it has, with or without a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ports: Option<u8>,
    /// Whether it gave its GUID, and then left queries about its ports unanswered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub answers_in_part: bool,
}

/// A cable, or a link inside a chassis.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Link {
    /// One end. It is the adapter, if the link has one.
    pub from: LinkEnd,
    /// The other end.
    pub to: LinkEnd,
    /// How many lanes it runs with.
    pub width: Option<u8>,
    /// The speed of each lane.
    pub speed: Option<LaneSpeed>,
    /// Its nominal rate, as ibstat gives it.
    pub bits_per_second: Option<u64>,
    /// The best rate that the hardware at both ends supports. The cable may support less.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supported: Option<LinkRate>,
    /// The best rate that the settings of both ends allow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enabled: Option<LinkRate>,
    /// Whether a subnet manager has made it active.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_active: Option<bool>,
    /// Whether queries across it were lost, while its switches answered by other ways.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub loses_queries: bool,
}

impl Link {
    /// Its width and speed, if both are known.
    pub fn rate(&self) -> Option<LinkRate> {
        Some(LinkRate { width: self.width?, speed: self.speed? })
    }

    /// Sets the width, the speed and the nominal rate that follows from them.
    pub fn with_rate(self, width: Option<u8>, speed: Option<LaneSpeed>) -> Self {
        let link = Self { width, speed, ..self };
        Self { bits_per_second: link.rate().map(LinkRate::bits_per_second), ..link }
    }

    /// `from` and then `to`.
    pub fn ends(&self) -> [&LinkEnd; 2] {
        [&self.from, &self.to]
    }
}

impl std::fmt::Display for Link {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { from, to, .. } = self;
        write!(f, "{} port {} and {} port {}", from.name, from.port, to.name, to.port)
    }
}

/// One port of a node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LinkEnd {
    /// The node's name.
    pub name: String,
    /// The node's GUID.
    pub guid: Option<Guid>,
    /// The port's number on the chip. On a switch with split ports, the front panel counts otherwise.
    pub port: u8,
    /// The port's own GUID, on an adapter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port_guid: Option<Guid>,
    /// The port's LID, or its switch's. 0 and 65535 mean that it has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lid: Option<u16>,
    /// Its error counters that are not 0, named as in sysfs.
    #[serde(default, skip_serializing_if = "Counters::is_empty")]
    pub counters: Counters,
    /// How much they rose between the two readings.
    #[serde(default, skip_serializing_if = "Counters::is_empty")]
    pub rises: Counters,
}

impl LinkEnd {
    /// Its LID, if packets can be sent to that.
    pub fn usable_lid(&self) -> Option<u16> {
        self.lid.filter(|&lid| is_unicast_lid(lid))
    }

    /// How far its counters have risen above `before`, in which one that is left out was 0. A count
    /// that fell was cleared by another program, and says nothing about a rise.
    pub fn rises_since(&self, before: &Counters) -> Counters {
        let rise = |(name, count): (&String, &u64)| {
            let rise = count.checked_sub(before.get(name).copied().unwrap_or(0))?;
            (rise > 0).then(|| (name.clone(), rise))
        };
        self.counters.iter().filter_map(rise).collect()
    }
}

/// Whether a subnet manager can give this LID to a port. The higher ones are for multicast.
pub fn is_unicast_lid(lid: u16) -> bool {
    (1..0xc000).contains(&lid)
}

/// A port whose link is up, and whose other end does not answer.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct UnansweredPort {
    /// The end that answers.
    pub at: LinkEnd,
    /// The other end, if the subnet manager remembers it.
    pub peer: Option<LinkEnd>,
    /// Whether that is a switch.
    pub is_switch: Option<bool>,
    /// The names of the adapters that the subnet manager remembers on that switch. Of all the
    /// entries for one switch, only one has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adapters_behind: Vec<String>,
}

/// A port that says that a subnet manager runs there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SubnetManager {
    /// Its port, which is 0 on a switch.
    #[serde(flatten)]
    pub at: LinkEnd,
    /// Null if it did not answer.
    pub state: Option<ManagerState>,
    /// From 0 to 15. The highest becomes the master.
    pub priority: Option<u8>,
}

named_enum! {
    /// What a subnet manager is doing, in the order of the numbers in its SMInfo.
    pub enum ManagerState {
        /// It was told to do nothing.
        NotActive,
        /// It has just started, and looks for other managers.
        Discovering,
        /// It waits for the master to fail.
        Standby,
        /// It manages the subnet.
        Master,
    }
}

/// Which ports' error counters were read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CounterCoverage {
    /// How many ends of links gave their counters.
    pub ports_read: u32,
    /// How many did not, or had no LID of their own to ask.
    pub ports_unread: u32,
    /// The time between the two readings. Null if the first found no error, and so was the only one.
    pub interval_ns: Option<u64>,
}

/// Where a finding is, for scripts and for the drawing.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FabricFault {
    /// The finding's cause.
    pub cause: Cause,
    /// Its severity.
    pub severity: Severity,
    /// Its summary.
    pub summary: String,
    /// The switches that it is about, as indexes into `switches`.
    pub switches: Vec<usize>,
    /// The links that it is about, as indexes into `links`.
    pub links: Vec<usize>,
    /// The pairs of switches between which a link is missing, as indexes into `switches`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_links: Vec<[usize; 2]>,
}

/// Why this machine cannot read its fabric.
#[derive(Debug, Clone, PartialEq)]
pub enum NoFabricAccess {
    /// It has no RDMA port at all.
    NoPort,
    /// `--device` names a port that it lacks. Then come the ports that it has.
    NoSuchPort(String, Vec<PortName>),
    /// These are the ports that could be used, and none of them is InfiniBand.
    NotInfiniBand(Vec<PortName>),
    /// These are its InfiniBand ports, and none of them has a link.
    NoLink(Vec<PortName>),
    /// The port may not send subnet management packets, as on a virtual function.
    NoManagementQueue(PortName),
    /// The port's umad device could not be opened, for this errno.
    CannotOpen(PortName, i32),
    /// The port's own adapter does not answer.
    NoAnswer(PortName),
    /// libibumad is missing, or a call of it failed.
    Failed(Fault),
}

impl From<Fault> for NoFabricAccess {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

/// One line of Slurm's topology.conf.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SlurmSwitch {
    /// Its `SwitchName`.
    pub name: String,
    /// The hosts on it, if it is a leaf.
    pub nodes: Vec<String>,
    /// The switches beneath it, if it is not.
    pub switches: Vec<String>,
}

/// What `cluster --topology` was given.
#[derive(Debug, Clone)]
pub enum Topology {
    /// A fabric with all its links.
    Fabric(Box<FabricResult>),
    /// Slurm's list of switches.
    Slurm(Vec<SlurmSwitch>),
}
