//! What a command asks for, once its flags are checked.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::check::Subject;
use crate::connect::ConnectPlan;
use crate::limits::Demand;
use crate::path::DeviceRequest;
use crate::port_list::PortList;
use crate::register::RegisterPlan;
use crate::transfer::{Kind, TransferPlan};
use crate::{PathRequest, Via};

/// One measurement, which the client asks the server to take part in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "test", rename_all = "kebab-case")]
pub enum Test {
    /// Times the setting up of connections.
    Connect(ConnectPlan),
    /// Measures latency or bandwidth.
    Transfer(Box<TransferPlan>),
    /// Times the registering of memory.
    Register(RegisterPlan),
    /// A test that only a newer release knows.
    #[serde(other)]
    Unknown,
}

impl Test {
    /// A short name for logs, such as `connect, 200 connections` or `bandwidth, write`.
    pub fn title(&self) -> String {
        match self {
            Self::Connect(plan) => {
                format!("connect, {}", crate::text::counted(plan.count.into(), "connection"))
            }
            Self::Transfer(plan) => format!("{}, {}", plan.kind, plan.op()),
            Self::Register(_) => "registering memory".to_owned(),
            Self::Unknown => "an unknown test".to_owned(),
        }
    }

    /// Refuses what cannot work. `via` is `None` until the path has been chosen.
    pub fn validate(&self, via: Option<Via>) -> Result<(), String> {
        match self {
            Self::Connect(plan) => plan.validate(via),
            Self::Transfer(plan) => plan.validate(via),
            Self::Register(plan) => plan.validate(via),
            Self::Unknown => Err(format!("rdmalens {} does not have that test", crate::VERSION)),
        }
    }

    /// See [`TransferPlan::is_probe`].
    pub fn is_probe(&self) -> bool {
        matches!(self, Self::Transfer(plan) if plan.is_probe)
    }

    /// The part of `check` that the test belongs to.
    pub fn subject(&self) -> Subject {
        match self {
            Self::Transfer(plan) if plan.kind == Kind::Latency => Subject::Latency,
            Self::Transfer(_) | Self::Register(_) => Subject::Bandwidth,
            _ => Subject::Connect,
        }
    }

    /// What the test holds on the server while it runs.
    pub fn demand(&self) -> Demand {
        match self {
            Self::Connect(plan) => plan.demand(),
            Self::Transfer(plan) => plan.demand(),
            Self::Register(plan) => plan.demand(),
            Self::Unknown => Demand::default(),
        }
    }

    /// The shortest time that the test can take.
    pub fn least_ns(&self) -> u64 {
        match self {
            Self::Connect(plan) => plan.hold_ns,
            Self::Transfer(plan) => plan.least_ns(),
            Self::Register(plan) => {
                plan.time_ns.unwrap_or(0).saturating_mul(plan.sizes.len() as u64)
            }
            Self::Unknown => 0,
        }
    }
}

/// Where a server that was started for one run can be reached.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Listening {
    /// The address that ssh came in by. If it is not known, the host's name is dialled.
    pub address: Option<IpAddr>,
    /// The TCP port that the server got.
    pub port: u16,
}

/// A run between two ends: the server, the path and the tests. It crosses the control connection
/// for `--from` and `cluster`, so its fields are never renamed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The server. With none, the client starts a server of its own.
    pub host: Option<String>,
    /// The server's TCP port. With `--ssh`, 0 asks for any free port.
    pub port: u16,
    /// Where the server listens, once ssh has started it on `host` for this job.
    #[serde(default)]
    pub ssh: Option<Listening>,
    /// The ssh command that started the servers. Advice that repeats the run needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssh_command: Option<String>,
    /// The node of `--from`, for the same advice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// How long the other end may stay silent.
    pub timeout_ns: u64,
    /// The user's overrides for the choice of the path.
    pub path: PathRequest,
    /// They run in this order. `doctor` has none.
    pub tests: Vec<Test>,
    /// Whether the tests run on each rail in turn.
    #[serde(default)]
    pub every_rail: bool,
    /// Ports of the client on which the tests run in turn, whether or not they are rails.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub named_ports: Vec<DeviceRequest>,
    /// Rails of the client to leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excluded_ports: Vec<DeviceRequest>,
    /// Whether latency and bandwidth are measured over TCP too. Only `check` does that.
    #[serde(default)]
    pub beside_tcp: bool,
    /// Whether the run begins with a snapshot of each end, as `doctor` takes it.
    #[serde(default)]
    pub examine: bool,
    /// Whether both ends of every test are profiled.
    #[serde(default)]
    pub profile: bool,
}

impl Job {
    /// The allowed range of `--timeout`. Heartbeats are not reliable over a shorter time, and a
    /// server should not wait longer for a client that has vanished.
    pub const TIMEOUT_NS: std::ops::RangeInclusive<u64> = 100_000_000..=600_000_000_000;

    /// Whether `test` is profiled. Unless the user asks, `check` profiles only bandwidth, since
    /// taking a sample makes a round trip longer.
    pub fn profiles(&self, test: &Test) -> bool {
        self.profile || (self.is_check() && test.subject() == Subject::Bandwidth)
    }

    /// Whether the command is `check`, which goes on after a test has failed.
    pub fn is_check(&self) -> bool {
        self.beside_tcp
    }

    /// Whether the command is `doctor`, which examines the ends and measures nothing.
    pub fn is_doctor(&self) -> bool {
        self.examine && self.tests.is_empty()
    }

    /// Applies `--device`. A single name asks for one path, and not for a list of ports.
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

    /// Whether every rail is measured. `check` does that by default, unless the user names ports or
    /// asks for sockets.
    pub fn starts_from_rails(&self) -> bool {
        let is_left_open = !self.path.names_a_device() && self.named_ports.is_empty();
        self.every_rail
            || (self.is_check() && is_left_open && self.path.via.is_none_or(Via::is_rdma))
    }

    /// Refuses flags that do not fit together. The error is a message for the user.
    pub fn validate(&self) -> Result<(), String> {
        let asks_for_path = self.lists_ports() || self.path != PathRequest::default();
        if self.is_doctor() && self.host.is_none() && asks_for_path {
            let why = "a path needs a HOST; with none, doctor examines every port of this machine";
            return Err(why.into());
        }
        if !Self::TIMEOUT_NS.contains(&self.timeout_ns) {
            return Err("--timeout must be from 100ms to 10m".into());
        }
        if self.lists_ports() && self.path.server.device.is_some() {
            let why = "with several ports, each one's partner is found: leave out --peer-device";
            return Err(why.into());
        }
        self.path.validate()?;
        self.tests.iter().try_for_each(|test| test.validate(self.path.via))
    }
}
