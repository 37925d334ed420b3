//! A usable entry of dat.conf, and the port that it means.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};

use model::machine::{Port, PortName};
use model::text::printable;
use model::{Fault, Machine};

/// How a provider makes connections. The name of its library shows which it is. The variants are in
/// our order of preference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProviderKind {
    /// Through librdmacm.
    Cma,
    /// Over a TCP connection for each endpoint.
    Scm,
    /// Over a UD queue pair of its own.
    Ucm,
    /// A library that we do not know.
    Other,
}

/// One usable line of dat.conf.
#[derive(Debug, Clone, PartialEq)]
pub struct DatEntry {
    /// The name by which programs open the adapter.
    pub name: String,
    /// The provider's shared library.
    pub library: String,
    /// `"INTERFACE 0"` or `"ADDRESS 0"` for cma; `"DEVICE PORT"` for the others.
    pub parameters: String,
    /// The file and the line number, for messages.
    pub place: String,
}

impl fmt::Display for DatEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, printable(&self.name))
    }
}

impl DatEntry {
    /// Recognises the provider by the file name of its library.
    pub fn kind(&self) -> ProviderKind {
        let file = self.library.rsplit('/').next().unwrap_or_default();
        match file.split('.').next() {
            Some("libdaplofa") => ProviderKind::Cma,
            Some("libdaploscm") => ProviderKind::Scm,
            Some("libdaploucm") => ProviderKind::Ucm,
            _ => ProviderKind::Other,
        }
    }

    /// Makes a fault about this entry. In the message, `what` follows the entry's name.
    pub fn fault(&self, what: &str, fix: impl Into<String>) -> Fault {
        Fault::DatConf { problem: format!("{self} {}", printable(what)), fix: fix.into() }
    }

    pub(in crate::dat) fn unloadable(&self, error: &str) -> Fault {
        self.fault(
            &format!("names a library that cannot be loaded: {error}"),
            "Install it (Debian's providers are in libdapl2, Red Hat's in dapl), or correct the \
             fifth field.",
        )
    }

    /// Providers split the parameters at the first space. If there is none, they fail without a
    /// message.
    pub(super) fn check_parameters(&self) -> Result<(), Fault> {
        let example = match self.kind() {
            ProviderKind::Cma if self.parameters.find(' ').is_none_or(|at| at == 0) => "ib0 0",
            ProviderKind::Scm | ProviderKind::Ucm if self.port_name().is_none() => "mlx5_0 1",
            _ => return Ok(()),
        };
        Err(self.fault(
            &format!("has \"{}\" for its adapter parameters", self.parameters),
            format!("Write a name and a port number, like \"{example}\"."),
        ))
    }

    fn target(&self) -> &str {
        self.parameters.split(' ').next().unwrap_or_default()
    }

    fn port_name(&self) -> Option<PortName> {
        let (device, port) = self.parameters.split_once(' ')?;
        let port = port.trim().parse().ok().filter(|_| !device.is_empty())?;
        Some(PortName { device: device.to_owned(), port })
    }

    /// The address that a cma entry stands for. The entry may give an interface (meaning its first
    /// address), an address, or this host's name.
    pub fn address(&self) -> Option<Ipv4Addr> {
        let target = self.target();
        let of_own_name = || {
            let is_own = rustix::system::uname().nodename().to_bytes() == target.as_bytes();
            let found = is_own.then(|| (target, 0).to_socket_addrs())?;
            found.ok()?.find_map(|address| ipv4(address.ip()))
        };
        first_address(target).or_else(|| target.parse().ok()).or_else(of_own_name)
    }

    /// Whether the entry opens this port. A cma entry must also use this address.
    pub fn fits(&self, port: &PortName, address: IpAddr) -> bool {
        let by_address = || self.address().map(IpAddr::V4) == Some(address);
        let by_name = || self.port_name().as_ref() == Some(port);
        match self.kind() {
            ProviderKind::Cma => by_address(),
            ProviderKind::Scm | ProviderKind::Ucm => by_name(),
            ProviderKind::Other => by_name() || by_address(),
        }
    }

    /// Finds the port that the entry opens, and fails unless it is active. Returns `None` for a
    /// library that we do not know.
    pub fn port<'a>(&self, machine: &'a Machine) -> Result<Option<&'a Port>, Fault> {
        let target = self.target();
        let fault = |what: String| {
            let ports: Vec<_> = machine.active_ports().map(Port::to_string).collect();
            let fix = match machine.no_rdma_because() {
                Some(why) => format!("Bring up an RDMA port first: {why}."),
                None => format!("Name an entry for {}, or correct this one.", ports.join(" or ")),
            };
            self.fault(&what, fix)
        };
        let port = match self.kind() {
            ProviderKind::Other => return Ok(None),
            ProviderKind::Cma => {
                let ip = self.address().ok_or_else(|| {
                    fault(format!("names {target}, which is no interface with an IPv4 address"))
                })?;
                let has_it = |port: &&Port| port.addresses.iter().any(|address| address.ip == ip);
                let port = machine.ports.iter().find(has_it);
                port.ok_or_else(|| fault(format!("names {target}, which is on no RDMA port")))?
            }
            ProviderKind::Scm | ProviderKind::Ucm => {
                let name = self.port_name();
                let port = machine.ports.iter().find(|port| Some(&port.name) == name.as_ref());
                let name = name.map_or_else(|| target.to_owned(), |name| name.to_string());
                port.ok_or_else(|| fault(format!("names {name}, which this machine lacks")))?
            }
        };
        match port.is_active() {
            true => Ok(Some(port)),
            false => Err(fault(format!("is for {}, which is {}", port.name, port.state))),
        }
    }
}

fn ipv4(ip: IpAddr) -> Option<Ipv4Addr> {
    match ip {
        IpAddr::V4(ip) => Some(ip),
        IpAddr::V6(_) => None,
    }
}

fn first_address(interface: &str) -> Option<Ipv4Addr> {
    let all = if_addrs::get_if_addrs().ok()?;
    all.iter().filter(|each| each.name == interface).find_map(|each| ipv4(each.ip()))
}

/// The name of the interface that has `address`. A provider uses an interface's first address, so
/// this is `None` if `address` is not the first.
pub fn interface_of(address: IpAddr) -> Option<String> {
    let name = if_addrs::get_if_addrs().ok()?.into_iter().find(|each| each.ip() == address)?.name;
    (first_address(&name)? == address).then_some(name)
}
