//! The one result of a run, which every renderer reads.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use crate::check::CheckResult;
use crate::cluster::ClusterResult;
use crate::compare::Comparison;
use crate::connect::ConnectResult;
use crate::explain::Explanation;
use crate::machine::{Counters, LinkKind, Port, ProcessLimits};
use crate::path::{Negotiated, UnusedPort};
use crate::placement::Placement;
use crate::profile::ProfileResult;
use crate::rail_result::RailResult;
use crate::snapshot::DoctorResult;
use crate::transfer::{BandwidthRow, LatencyRow, Setting};
use crate::{Cause, Finding, Machine, Path, Role, Severity, Via};

/// The version of the JSON. Adding fields does not change it.
pub const SCHEMA: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Report {
    pub schema: u32,
    /// Of rdmalens.
    pub version: String,
    /// When the run began, in RFC 3339 and UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<String>,
    pub ok: bool,
    /// Whether the run was cut short.
    pub partial: bool,
    /// Absent if the run ended before a path was chosen.
    pub via: Option<Via>,
    /// Whether TCP was measured only because RDMA could not be.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tcp_fallback: bool,
    pub hosts: Vec<Host>,
    pub path: Option<PathSummary>,
    /// Where the run covers several rails or ports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rails: Vec<RailResult>,
    /// The most important first.
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<CheckResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connect: Option<ConnectResult>,
    /// With several rails, `connect` is of the first, and these are of the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_connects: Vec<ConnectResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub latency: Vec<LatencyRow>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bandwidth: Vec<BandwidthRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doctor: Option<DoctorResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explain: Option<Explanation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<ProfileResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compare: Option<Comparison>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterResult>,
}

impl Default for Report {
    fn default() -> Self {
        Self {
            schema: SCHEMA,
            version: crate::VERSION.to_owned(),
            started: None,
            ok: false,
            partial: false,
            via: None,
            tcp_fallback: false,
            rails: Vec::new(),
            other_connects: Vec::new(),
            hosts: Vec::new(),
            path: None,
            findings: Vec::new(),
            connect: None,
            latency: Vec::new(),
            bandwidth: Vec::new(),
            doctor: None,
            explain: None,
            profile: None,
            check: None,
            compare: None,
            cluster: None,
        }
    }
}

impl Report {
    pub fn host(&self, role: Role) -> Option<&Host> {
        self.hosts.iter().find(|host| host.role == role)
    }

    pub fn of_severity(&self, severity: Severity) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |finding| finding.severity == severity)
    }

    pub fn has_several_rails(&self) -> bool {
        self.hosts.len() > 2 || self.rails.len() > 1
    }

    /// What to call the rail between two ports. `None` for sockets.
    pub fn rail_name(&self, device: &Option<String>, peer: &Option<String>) -> Option<String> {
        let rail = self.rails.iter().find(|it| (&it.device, &it.peer_device) == (device, peer));
        rail.map(|it| it.name.clone()).or_else(|| device.clone())
    }

    /// [`Self::rail_name`], but `None` where the run had only one rail, which needs no name.
    pub fn rail_name_among_several(
        &self,
        device: &Option<String>,
        peer: &Option<String>,
    ) -> Option<String> {
        self.rail_name(device, peer).filter(|_| self.has_several_rails())
    }

    /// The connection test of each rail.
    pub fn connects(&self) -> impl Iterator<Item = &ConnectResult> {
        self.connect.iter().chain(&self.other_connects)
    }

    /// Whether a row is of the transport that was asked for, and not the TCP set beside it. One
    /// rail may go through rdma_cm, and another that has no address through verbs.
    pub fn is_main(&self, setting: &Setting) -> bool {
        self.via.is_some_and(|via| via == setting.via || (via.is_rdma() && setting.via.is_rdma()))
    }

    /// What makes the run's figures unsound. A limit that it missed does not, and nor does having
    /// measured TCP for want of RDMA.
    pub fn failure(&self) -> Option<String> {
        let has_missed_limit = self.findings.iter().any(|it| self.is_missed_limit(it));
        let is_failure = |it: &&Finding| match it.severity {
            Severity::Error if self.tcp_fallback && it.cause == Cause::NO_RDMA_DEVICE => false,
            Severity::Error => !self.is_missed_limit(it),
            _ => !self.ok && [Cause::PROGRAM_FAILED, Cause::INTERRUPTED].contains(&it.cause),
        };
        match self.findings.iter().find(is_failure) {
            Some(finding) => Some(format!("{} [{}]", finding.summary, finding.cause)),
            None if self.partial => Some("It was cut short".to_owned()),
            None if !self.ok && !has_missed_limit && !self.tcp_fallback => {
                Some("The result does not say why".to_owned())
            }
            None => None,
        }
    }

    /// Whether the finding is of a limit that was missed, or that a cluster's retests left open.
    pub fn is_missed_limit(&self, finding: &Finding) -> bool {
        finding.cause == Cause::LIMIT_NOT_MET
            || (finding.cause == Cause::INCONCLUSIVE && self.cluster.is_some())
    }

    /// Marks a run that measured sockets though none were `asked` for. The process that made a
    /// relayed report is not relied on for this.
    pub fn with_fallback_noted(self, asked: Option<Via>) -> Self {
        let is_fallback =
            asked.is_none_or(Via::is_rdma) && self.via.is_some_and(|via| !via.is_rdma());
        Self { tcp_fallback: self.tcp_fallback || is_fallback, ..self }
    }

    /// Whether a later release saved it, and some of it could not be read.
    pub fn is_read_in_part(&self) -> bool {
        self.findings.iter().any(|it| it.cause == Cause::NEWER_RESULT && !it.evidence.is_empty())
    }

    /// Whether both ends were one port, or one machine's sockets.
    pub fn crossed_no_wire(&self) -> bool {
        let is_one_port =
            |pair: &[Host]| (&pair[0].device, pair[0].port) == (&pair[1].device, pair[1].port);
        self.path.as_ref().is_some_and(|path| path.same_machine)
            && self.hosts.chunks_exact(2).all(is_one_port)
    }

    /// The client's and the server's entries in `hosts` for the ports that a row used.
    pub fn ends_of(&self, setting: &Setting) -> Option<&[Host]> {
        self.hosts.chunks_exact(2).find(|ends| {
            ends[0].port_name() == setting.device && ends[1].port_name() == setting.peer_device
        })
    }

    /// The nominal rate of the slower of a row's own ports, if its traffic crossed a wire.
    pub fn link_rate(&self, setting: &Setting) -> Option<u64> {
        let ends = self.ends_of(setting)?;
        let is_loop = self.path.as_ref().is_some_and(|path| path.same_machine)
            && setting.device == setting.peer_device;
        let rate = ends[0].link_bits_per_second?.min(ends[1].link_bits_per_second?);
        (rate > 0 && !is_loop).then_some(rate)
    }

    /// A row's title, such as `RC write, 64 KiB`. It names the rail and the initiator if needed.
    pub fn title_of(&self, setting: &Setting) -> String {
        self.title(setting, Some(crate::units::size(setting.bytes)))
    }

    /// The title without the size, for all rows that differ only in size.
    pub fn sweep_title(&self, setting: &Setting) -> String {
        self.title(setting, None)
    }

    fn title(&self, setting: &Setting, size: Option<String>) -> String {
        let device = self.rail_name_among_several(&setting.device, &setting.peer_device);
        let transport = match setting.qp_type {
            Some(qp_type) => format!("{} {}", qp_type.title(), setting.op),
            None => setting.via.title().to_owned(),
        };
        let reversed = (setting.initiator == Role::Server).then(|| "by the server".to_owned());
        let words = device.into_iter().chain([transport]).chain(size);
        words.chain(reversed).collect::<Vec<_>>().join(", ")
    }
}

/// Why the hosts' ports were chosen, and which were not.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PathSummary {
    pub reason: String,
    pub same_machine: bool,
    pub unused_ports: Vec<UnusedPort>,
}

impl From<&Path> for PathSummary {
    fn from(path: &Path) -> Self {
        Self {
            reason: path.reason.clone(),
            same_machine: path.same_machine,
            unused_ports: path.unused.clone(),
        }
    }
}

/// One end, as it was used. What does not apply or is not known is null.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Host {
    pub role: Role,
    pub name: String,
    pub kernel: String,
    pub device: Option<String>,
    pub port: Option<u8>,
    pub link: Option<LinkKind>,
    pub driver: Option<String>,
    pub firmware: Option<String>,
    pub address: Option<IpAddr>,
    pub interface: Option<String>,
    pub interface_mtu_bytes: Option<u32>,
    /// `datagram` or `connected`, on an IPoIB interface.
    pub ipoib_mode: Option<String>,
    pub gid: Option<Ipv6Addr>,
    pub gid_index: Option<u8>,
    pub roce_version: Option<u8>,
    pub lid: Option<u16>,
    pub pkey: Option<u16>,
    pub sl: Option<u8>,
    pub tclass: Option<u8>,
    /// The RDMA path MTU, or for sockets the interface's.
    pub mtu_bytes: Option<u32>,
    pub link_bits_per_second: Option<u64>,
    /// The most that one queue pair can move, where PCIe or a bond's member allows less than the link.
    #[serde(default)]
    pub ceiling_bits_per_second: Option<u64>,
    #[serde(flatten)]
    pub placement: Placement,
    pub libraries: BTreeMap<String, String>,
    pub limits: ProcessLimits,
    /// The counters that changed during the run, by how much. They cover the whole port.
    pub counters: Counters,
}

impl Host {
    pub fn new(
        role: Role,
        machine: &Machine,
        path: Option<&Path>,
        negotiated: Option<Negotiated>,
    ) -> Self {
        let end = path.map(|path| path.end(role));
        let address = end.and_then(|end| end.address.as_ref());
        let rdma = end.and_then(|end| end.rdma.as_ref());
        let port = rdma.and_then(|rdma| machine.port(&rdma.name));
        let gid = match negotiated {
            Some(Negotiated { gid_index: Some(index), .. }) => {
                port.and_then(|port| port.gids.iter().find(|gid| gid.index == index))
            }
            _ => rdma.and_then(|rdma| rdma.gid.as_ref()),
        };
        let infiniband = rdma.filter(|rdma| rdma.kind == LinkKind::InfiniBand);
        let mtu_bytes = match rdma {
            Some(_) => {
                negotiated.and_then(|got| got.mtu_bytes).or(path.and_then(|p| p.service.mtu_bytes))
            }
            None => address.and_then(|address| address.interface_mtu),
        };
        Self {
            role,
            name: machine.name.clone(),
            kernel: machine.kernel.clone(),
            device: rdma.map(|rdma| rdma.name.device.clone()),
            port: rdma.map(|rdma| rdma.name.port),
            link: rdma.map(|rdma| rdma.kind),
            driver: port.and_then(|port| port.driver.clone()),
            firmware: port.and_then(|port| port.firmware.clone()),
            address: address.map(|address| address.ip),
            interface: address.map(|address| address.interface.clone()),
            interface_mtu_bytes: address.and_then(|address| address.interface_mtu),
            ipoib_mode: address.and_then(|address| Some(address.ipoib.as_ref()?.mode.clone())),
            gid: gid.map(|gid| gid.value),
            gid_index: gid.map(|gid| gid.index),
            roce_version: gid.and_then(|gid| gid.roce_version),
            lid: infiniband.map(|rdma| rdma.lid),
            pkey: infiniband.map(|rdma| rdma.pkey.value),
            sl: negotiated.map(|got| got.sl),
            tclass: negotiated.map(|got| got.tclass),
            mtu_bytes,
            link_bits_per_second: port.and_then(|port| port.bits_per_second),
            ceiling_bits_per_second: port.and_then(Port::ceiling).map(|it| it.bits_per_second),
            placement: Placement::default(),
            libraries: machine.libraries.clone(),
            limits: machine.limits,
            counters: Counters::new(),
        }
    }

    /// `NAME:PORT`, as rows name it.
    pub fn port_name(&self) -> Option<String> {
        Some(format!("{}:{}", self.device.as_ref()?, self.port?))
    }

    /// Whether the device is a driver that does an adapter's work on the CPU.
    pub fn is_software_device(&self) -> bool {
        crate::machine::is_software_driver(self.driver.as_deref())
    }
}

/// The time of day in the form of [`Report::started`].
pub fn now() -> String {
    // A clock that was never set may show a time before 1970, which cannot be written.
    let now = std::time::SystemTime::now().max(std::time::UNIX_EPOCH);
    humantime::format_rfc3339_seconds(now).to_string()
}
