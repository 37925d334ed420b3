//! What a command asks for, once its flags are checked.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::connect::ConnectPlan;
use crate::limits::Demand;
use crate::path::DeviceRequest;
use crate::port_list::PortList;
use crate::transfer::TransferPlan;
use crate::{PathRequest, Via};

/// The control connection's TCP port.
pub const DEFAULT_PORT: u16 = 18520;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "test", rename_all = "kebab-case")]
pub enum Test {
    Connect(ConnectPlan),
    Transfer(Box<TransferPlan>),
    /// From a newer release.
    #[serde(other)]
    Unknown,
}

impl Test {
    /// `connect, 200 connections` or `bandwidth, write`.
    pub fn title(&self) -> String {
        match self {
            Self::Connect(plan) => {
                format!("connect, {}", crate::text::counted(plan.count.into(), "connection"))
            }
            Self::Transfer(plan) => format!("{}, {}", plan.kind, plan.op()),
            Self::Unknown => "an unknown test".to_owned(),
        }
    }

    /// Refuses what cannot work. `via` is `None` until the path has been chosen.
    pub fn validate(&self, via: Option<Via>) -> Result<(), String> {
        match self {
            Self::Connect(plan) => plan.validate(via),
            Self::Transfer(plan) => plan.validate(via),
            Self::Unknown => Err(format!("rdmalens {} does not have that test", crate::VERSION)),
        }
    }

    pub fn demand(&self) -> Demand {
        match self {
            Self::Connect(plan) => plan.demand(),
            Self::Transfer(plan) => plan.demand(),
            Self::Unknown => Demand::default(),
        }
    }

    /// How long it will take at the least.
    pub fn least_ns(&self) -> u64 {
        match self {
            Self::Connect(plan) => plan.hold_ns,
            Self::Transfer(plan) => plan.least_ns(),
            Self::Unknown => 0,
        }
    }
}

/// Where a server that ssh started says it can be found.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Listening {
    /// The one that ssh came in by, if that is known.
    pub address: Option<IpAddr>,
    pub port: u16,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// With none, the client starts a server of its own.
    pub host: Option<String>,
    /// With `--ssh`, 0 takes a free one.
    pub port: u16,
    /// Set once ssh has started a server on `host` for this job alone.
    #[serde(default)]
    pub ssh: Option<Listening>,
    /// For advice that repeats the run: the ssh command that starts its servers, if it needs one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh_command: Option<String>,
    /// Likewise, the node of `--from`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The longest silence from the other end.
    pub timeout_ns: u64,
    pub path: PathRequest,
    pub tests: Vec<Test>,
    /// Run the tests on each rail in turn.
    #[serde(default)]
    pub every_rail: bool,
    /// Ports of the client to run them on in turn, rails or not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub named_ports: Vec<DeviceRequest>,
    /// Rails of the client to leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excluded_ports: Vec<DeviceRequest>,
    /// Run the latency and bandwidth tests over TCP too, on the same path.
    #[serde(default)]
    pub beside_tcp: bool,
    /// Begin with what `doctor` does.
    #[serde(default)]
    pub examine: bool,
    /// Profile both ends of every test.
    #[serde(default)]
    pub profile: bool,
}

impl Job {
    /// A heartbeat needs this long to be relied on; and a server does not wait longer than this
    /// for a client that has vanished.
    pub const TIMEOUT_NS: std::ops::RangeInclusive<u64> = 100_000_000..=600_000_000_000;

    /// `check` profiles only bandwidth, since a sample would lengthen the round trip that it fell in.
    pub fn profiles(&self, test: &Test) -> bool {
        let is_bandwidth =
            matches!(test, Test::Transfer(plan) if plan.kind == crate::transfer::Kind::Bandwidth);
        self.profile || (self.beside_tcp && is_bandwidth)
    }

    pub fn is_check(&self) -> bool {
        self.beside_tcp
    }

    /// `doctor` examines, and measures nothing.
    pub fn is_doctor(&self) -> bool {
        self.examine && self.tests.is_empty()
    }

    /// Takes what `--device` said. One name alone is one path.
    pub fn with_ports(mut self, list: PortList) -> Self {
        let PortList { every_rail, mut named, excluded } = list;
        if !every_rail && named.len() == 1 {
            self.path.client.device = named.pop();
        }
        Self { every_rail, named_ports: named, excluded_ports: excluded, ..self }
    }

    /// Whether the user asked for several ports.
    pub fn lists_ports(&self) -> bool {
        self.every_rail || !self.named_ports.is_empty()
    }

    /// `check` covers every rail unless it is told which ports to take, or to measure sockets.
    pub fn starts_from_rails(&self) -> bool {
        let PathRequest { via, client, server, .. } = &self.path;
        let is_left_open =
            client.device.is_none() && server.device.is_none() && self.named_ports.is_empty();
        self.every_rail || (self.is_check() && is_left_open && via.is_none_or(Via::is_rdma))
    }

    pub fn validate(&self) -> Result<(), String> {
        if self.is_doctor()
            && self.host.is_none()
            && (self.lists_ports() || self.path != PathRequest::default())
        {
            return Err(
                "a path needs a HOST; with none, doctor examines every port of this machine".into(),
            );
        }
        if !Self::TIMEOUT_NS.contains(&self.timeout_ns) {
            return Err("--timeout must be from 100ms to 10m".into());
        }
        if self.lists_ports() && self.path.server.device.is_some() {
            return Err(
                "with several ports, each one's partner is found: leave out --peer-device".into()
            );
        }
        self.path.validate()?;
        self.tests.iter().try_for_each(|test| test.validate(self.path.via))
    }
}
