//! The way between the two ends: what the user asked for, and what was chosen.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Fault;
use crate::machine::{Address, Gid, LinkKind, Pkey, PortName};

named_enum! {
    pub enum Role { Client, Server }
}

impl Role {
    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }
}

named_enum! {
    pub enum Via {
        Cm,
        Verbs,
        Dapl,
        Tcp,
        Udp,
    }
}

impl Via {
    pub fn is_rdma(self) -> bool {
        !matches!(self, Self::Tcp | Self::Udp)
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Cm => "rdma_cm",
            Self::Verbs => "verbs",
            Self::Dapl => "uDAPL",
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
        }
    }
}

named_enum! {
    pub enum QpType { Rc, Uc, Ud }
}

impl QpType {
    pub fn title(self) -> String {
        self.name().to_ascii_uppercase()
    }
}

/// `mlx5_0` or `mlx5_0:2`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeviceRequest {
    pub device: String,
    pub port: Option<u8>,
}

impl DeviceRequest {
    pub fn matches(&self, name: &PortName) -> bool {
        self.device == name.device && self.port.is_none_or(|port| port == name.port)
    }
}

impl From<&PortName> for DeviceRequest {
    fn from(name: &PortName) -> Self {
        Self { device: name.device.clone(), port: Some(name.port) }
    }
}

impl fmt::Display for DeviceRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.device)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl FromStr for DeviceRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hint = || "write it like mlx5_0 or mlx5_0:1; ports count from 1".to_owned();
        let (device, port) = match text.rsplit_once(':') {
            Some((device, port)) => {
                (device, Some(port.parse().ok().filter(|&port| port > 0).ok_or_else(hint)?))
            }
            None => (text, None),
        };
        if device.is_empty() || device.contains([',', '^', ':', ' ']) {
            return Err(hint());
        }
        Ok(Self { device: device.to_owned(), port })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct EndRequest {
    pub device: Option<DeviceRequest>,
    pub gid_index: Option<u8>,
}

/// The user's overrides. Whatever is `None` is chosen for them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PathRequest {
    pub via: Option<Via>,
    pub client: EndRequest,
    pub server: EndRequest,
    pub pkey: Option<u16>,
    pub service: Service,
}

/// How packets are to be sent. Whatever is `None` is left to the stack.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub mtu_bytes: Option<u32>,
    pub sl: Option<u8>,
    pub tclass: Option<u8>,
}

impl PathRequest {
    pub fn end(&self, role: Role) -> &EndRequest {
        match role {
            Role::Client => &self.client,
            Role::Server => &self.server,
        }
    }

    /// Refuses overrides that the transport would silently ignore.
    pub fn validate(&self) -> Result<(), String> {
        let Some(via) = self.via.filter(|via| !matches!(via, Via::Cm | Via::Verbs)) else {
            return Ok(());
        };
        let given = [
            ("--gid-index", self.client.gid_index.is_some()),
            ("--peer-gid-index", self.server.gid_index.is_some()),
            ("--pkey", self.pkey.is_some()),
            ("--mtu", self.service.mtu_bytes.is_some()),
            ("--sl", self.service.sl.is_some()),
            ("--tclass", self.service.tclass.is_some()),
        ];
        match given.iter().find(|(_, given)| *given) {
            Some((flag, _)) => Err(format!("{flag} needs --via cm or verbs, not {via}")),
            None => Ok(()),
        }
    }

    /// Whether it names something that only RDMA has, so that TCP would not be what was meant.
    pub fn needs_rdma(&self) -> bool {
        self.via.is_some_and(Via::is_rdma) || *self != Self { via: self.via, ..Self::default() }
    }
}

/// One end of a path. Sockets have no port, and InfiniBand without IPoIB has no address.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PathEnd {
    pub rdma: Option<RdmaEnd>,
    pub address: Option<Address>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RdmaEnd {
    #[serde(flatten)]
    pub name: PortName,
    pub kind: LinkKind,
    pub lid: u16,
    /// Absent on InfiniBand unless asked for: within a subnet, packets carry no GRH.
    pub gid: Option<Gid>,
    pub pkey: Pkey,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Path {
    pub via: Via,
    pub client: PathEnd,
    pub server: PathEnd,
    /// On RDMA the MTU is always set: the smaller of the two ports', or the user's.
    pub service: Service,
    /// Why this pair, in words.
    pub reason: String,
    /// Both ends are on one machine.
    pub same_machine: bool,
    pub unused: Vec<UnusedPort>,
}

impl Path {
    pub fn end(&self, role: Role) -> &PathEnd {
        match role {
            Role::Client => &self.client,
            Role::Server => &self.server,
        }
    }

    /// `role`'s port as `NAME:PORT`, which is how rows and `--device` name it.
    pub fn device(&self, role: Role) -> Option<String> {
        self.end(role).rdma.as_ref().map(|end| DeviceRequest::from(&end.name).to_string())
    }

    /// `role`'s own address and the other end's, each with port 0.
    pub fn addresses(&self, role: Role) -> Result<(SocketAddr, SocketAddr), Fault> {
        match (&self.end(role).address, &self.end(role.other()).address) {
            (Some(ours), Some(theirs)) => Ok((ours.with_port(0), ours.reach(theirs.ip, 0))),
            _ => Err(Fault::protocol("the path has no IP addresses")),
        }
    }

    /// TCP between the same two interfaces, if they have addresses.
    pub fn over_tcp(&self) -> Option<Self> {
        let end = |end: &PathEnd| Some(PathEnd { rdma: None, address: Some(end.address.clone()?) });
        let (client, server) = (end(&self.client)?, end(&self.server)?);
        Some(Self { via: Via::Tcp, client, server, service: Service::default(), ..self.clone() })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct UnusedPort {
    pub role: Role,
    #[serde(flatten)]
    pub name: PortName,
    pub description: String,
}

/// What a connected queue pair really got. rdma_cm and the subnet manager have the last word.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Negotiated {
    pub gid_index: Option<u8>,
    pub mtu_bytes: Option<u32>,
    pub sl: u8,
    pub tclass: u8,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices() {
        let request = |text: &str| text.parse().map(|r: DeviceRequest| (r.device, r.port));
        assert_eq!(request("mlx5_0"), Ok(("mlx5_0".into(), None)));
        assert_eq!(request("mlx4_0:2"), Ok(("mlx4_0".into(), Some(2))));
        for bad in ["", ":1", "a:", "a:0", "a:256", "a:x"] {
            assert!(request(bad).is_err(), "{bad}");
        }
    }
}
