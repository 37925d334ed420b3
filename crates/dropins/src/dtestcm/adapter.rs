//! Chooses the port that the test runs on, and whether to reach it through librdmacm or libdat2.
//!
//! The dat.conf entry that `-P` names is used if it can be. An entry for the cma provider runs on
//! librdmacm directly, and any other is opened by libdat2. If the user asked for no entry and the
//! default one is unusable, or there is no dat.conf, a port is chosen here.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use measure::connect::transport::check_datagrams;
use model::machine::{Address, Pkey, Port};
use model::path::RdmaEnd;
use model::{Fault, Machine};
use protocol::dtestcm::{DtestcmRecord, is_sendable};
use rdma::dat::conf::{self, DatConf, DatEntry, ProviderKind};

use super::{DEFAULT_PROVIDER, DtestcmOptions};

/// Where the test runs.
#[derive(Debug, Clone)]
pub(super) struct ChosenAdapter<'a> {
    /// The entry's name in dat.conf. A server sends it to its client.
    pub name: String,
    /// The address to use with librdmacm. If there is none, libdat2 opens the entry.
    pub direct: Option<PortAddress<'a>>,
    /// If the port was chosen for the user: why no entry could be used, and why this port won.
    pub chosen: Option<(String, &'static str)>,
}

/// A port, and one of its IPv4 addresses.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct PortAddress<'a> {
    pub port: &'a Port,
    pub address: &'a Address,
}

impl<'a> PortAddress<'a> {
    /// Leaves out IPv6 addresses, because the wire format has no room for them.
    fn all_on(port: &'a Port) -> impl Iterator<Item = Self> {
        let usable = port.addresses.iter().filter(|address| address.ip.is_ipv4());
        usable.map(move |address| Self { port, address })
    }

    /// The port with the partition of this address, which on IPoIB may not be the default one.
    pub fn end(self) -> RdmaEnd {
        let Port { name, kind, lid, pkeys, .. } = self.port;
        let partition = self.address.ipoib.as_ref().map(|ipoib| ipoib.pkey);
        let is_it =
            |pkey: &&Pkey| partition.is_none_or(|key| Pkey::same_partition(key, pkey.value));
        let pkey = pkeys.iter().find(is_it).copied().unwrap_or(Pkey { index: 0, value: 0xffff });
        RdmaEnd { name: name.clone(), kind: *kind, lid: *lid, gid: None, pkey }
    }
}

/// The flags, ports and dat.conf that the choice is made from.
pub(super) struct AdapterChooser<'a> {
    pub options: &'a DtestcmOptions,
    pub machine: &'a Machine,
    /// `Ok(None)` if the machine has no dat.conf.
    pub conf: Result<Option<DatConf>, Fault>,
}

impl<'a> AdapterChooser<'a> {
    /// `dialled_ip` is the address at which a client reached our side channel, once one has.
    pub fn for_server(&self, dialled_ip: Option<IpAddr>) -> Result<ChosenAdapter<'a>, Fault> {
        let name = &self.options.provider;
        let unusable = match self.named(name) {
            Err(fault) if self.may_skip_entry(name, &fault) => fault,
            named => return named,
        };
        let is_on_dialled_port = |at: &PortAddress<'_>| {
            at.port.addresses.iter().any(|address| Some(address.ip) == dialled_ip)
        };
        let is_rail = |at: &PortAddress<'_>| self.machine.is_rail(&at.port.name);
        let best = self
            .best(|at| (is_rail(at), Some(at.address.ip) == dialled_ip, is_on_dialled_port(at)))?;
        let why = match (is_rail(&best), is_on_dialled_port(&best)) {
            (false, _) => "no rail has an IPv4 address",
            (true, true) => "the client's route leads there",
            (true, false) => "it is the fastest rail with an IPv4 address",
        };
        // A stock client looks our name up in its own dat.conf, which probably has the same
        // entries.
        let entries = self.conf.iter().flatten().flat_map(DatConf::entries);
        let mut fitting = entries.filter(|entry| {
            entry.kind() == ProviderKind::Cma
                && is_sendable(&entry.name)
                && entry.fits(&best.port.name, best.address.ip)
        });
        let name = fitting.next().map_or(name, |entry| &entry.name).clone();
        Ok(ChosenAdapter { name, direct: Some(best), chosen: Some((unusable.to_string(), why)) })
    }

    /// Tries the server's entry first, as the stock client does, then our own `-P`, and then a port
    /// of our choice. `route` is our address on the side channel.
    pub fn for_client(
        &self,
        server: &DtestcmRecord,
        route: IpAddr,
    ) -> Result<ChosenAdapter<'a>, Fault> {
        let server_is_direct = server.flags.map(|flags| flags.direct);
        let named = |name: &str| match self.named(name)? {
            adapter if server_is_direct.is_none_or(|it| it == adapter.direct.is_some()) => {
                Ok(adapter)
            }
            _ => Err(Fault::DatConf {
                problem: format!("{name} names another kind of provider than at the server"),
                fix: "Give the entry the same library at both ends.".into(),
            }),
        };
        let unusable = match named(&server.provider) {
            Err(fault @ Fault::DatConf { .. }) => fault,
            named => return named,
        };
        match named(&self.options.provider) {
            // If the user named an entry, we never choose another port: that would measure the
            // wrong thing.
            Err(fault) if self.may_skip_entry(&self.options.provider, &fault) => {}
            Err(_) if server_is_direct != Some(true) => return Err(unusable),
            own => return own,
        }
        let may_choose = server_is_direct.unwrap_or_else(|| {
            server.address.is_ipv4() && self.may_skip_entry(&server.provider, &unusable)
        });
        if !may_choose {
            return Err(unusable);
        }
        let (ip, routed) =
            (server.address.ip(), source_for(Ipv4Addr::UNSPECIFIED.into(), server.address));
        let reasons = |PortAddress { address, port }: &PortAddress<'_>| {
            let is_near = address.shares_subnet(&Address { ip, ..(*address).clone() });
            let is_routed = Some(address.ip) == routed;
            // The default route often leaves through the management port. So ask for the route
            // from the rail's own address.
            let is_rail = self.machine.is_rail(&port.name)
                && source_for(address.ip, server.address).is_some();
            (is_near, is_rail, is_routed || address.ip == route)
        };
        let best = self.best(reasons)?;
        let why = match reasons(&best) {
            (true, ..) => "it shares a subnet with the server's port",
            (false, _, true) => "the route to the server starts there",
            (false, true, false) => "it is a rail that has a route to the server's port",
            (false, false, false) => {
                let reason = format!("no RDMA port here has a route to the server's address, {ip}");
                return Err(Fault::NoPath { reason, ports: self.ports() });
            }
        };
        let chosen = Some((unusable.to_string(), why));
        Ok(ChosenAdapter { name: server.provider.clone(), direct: Some(best), chosen })
    }

    /// Whether we may choose a port ourselves after the entry `name` failed with `fault`.
    fn may_skip_entry(&self, name: &str, fault: &Fault) -> bool {
        let has_none = matches!(self.conf, Ok(None));
        matches!(fault, Fault::DatConf { .. }) && (name == DEFAULT_PROVIDER || has_none)
    }

    /// The adapter of the dat.conf entry with this name.
    fn named(&self, name: &str) -> Result<ChosenAdapter<'a>, Fault> {
        let conf = self.conf.as_ref().map_err(Fault::clone)?.as_ref().ok_or_else(|| {
            let fix = "Copy the server's dat.conf, or start the server on a cma entry.".into();
            Fault::DatConf { problem: conf::missing(), fix }
        })?;
        let loads = |entry: &DatEntry| match entry.kind() {
            ProviderKind::Cma => Ok(()),
            _ => rdma::dat::loadable(entry),
        };
        let entry = conf.named(name, loads)?;
        let port = entry.port(self.machine)?;
        let ip = entry.address().filter(|_| entry.kind() == ProviderKind::Cma).map(IpAddr::V4);
        let direct = self.addresses().find(|at| Some(at.address.ip) == ip);
        if direct.is_none() {
            self.check_for_libdat2(port)?;
        }
        Ok(ChosenAdapter { name: name.to_owned(), direct, chosen: None })
    }

    fn check_for_libdat2(&self, port: Option<&Port>) -> Result<(), Fault> {
        if self.options.port > 0xffff {
            return Err(Fault::unsupported("only a cma entry takes a -p above 65535"));
        }
        match port.map(|port| check_datagrams(self.options.qp_type, port.kind)) {
            Some(Err(fault)) => Err(Fault::unsupported(format!(
                "{fault}: use a cma entry for -u, with rdmalens at both ends"
            ))),
            _ => Ok(()),
        }
    }

    fn addresses(&self) -> impl Iterator<Item = PortAddress<'a>> + use<'a> {
        self.machine.active_ports().flat_map(PortAddress::all_on)
    }

    /// The address with the highest `preference`. Among equals, a routable one wins, then the
    /// fastest port, then the first.
    fn best<M: Ord>(
        &self,
        preference: impl Fn(&PortAddress<'_>) -> M,
    ) -> Result<PortAddress<'a>, Fault> {
        let rank = |at: &PortAddress<'_>| {
            let is_routable = !at.address.is_link_local();
            std::cmp::Reverse((preference(at), is_routable, at.port.usable_bits_per_second()))
        };
        let addresses = session::path::unnamed_ports(self.machine)?.flat_map(PortAddress::all_on);
        addresses.min_by_key(rank).ok_or_else(|| Fault::NoDevice {
            reason: self.machine.no_rdma_because().unwrap_or_else(|| {
                format!("no active RDMA port has an IPv4 address: {}", self.ports().join("; "))
            }),
        })
    }

    fn ports(&self) -> Vec<String> {
        self.machine.ports.iter().map(Port::to_string).collect()
    }
}

/// The source address that the kernel would use for `peer`, on a socket bound to `ours`. `None`
/// means that there is no route. No packet is sent.
fn source_for(ours: IpAddr, mut peer: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind((ours, 0)).ok()?;
    peer.set_port(protocol::dtestcm::PORT);
    socket.connect(peer).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

#[cfg(test)]
mod tests;
