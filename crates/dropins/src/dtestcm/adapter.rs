//! From a provider's name to the port that the test runs on, and the way in which it is reached.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use measure::connect::transport::check_datagrams;
use model::machine::{Address, Pkey, Port};
use model::path::RdmaEnd;
use model::{Fault, Machine};
use protocol::dtestcm::{Record, is_sendable};
use rdma::dat::conf::{self, DatConf, DatEntry, ProviderKind};

use super::{DEFAULT_PROVIDER, Options};

#[derive(Debug, Clone)]
pub(super) struct Adapter<'a> {
    /// The name in dat.conf, which a server announces.
    pub name: String,
    /// Set to run on librdmacm itself. Otherwise libdat2 opens the entry.
    pub direct: Option<Place<'a>>,
    /// If the port was chosen for the user: why that was needed, and why this one.
    pub chosen: Option<(String, &'static str)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Place<'a> {
    pub port: &'a Port,
    pub address: &'a Address,
}

impl<'a> Place<'a> {
    /// The wire format has room only for IPv4.
    fn all_on(port: &'a Port) -> impl Iterator<Item = Self> {
        let usable = port.addresses.iter().filter(|address| address.ip.is_ipv4());
        usable.map(move |address| Self { port, address })
    }

    pub fn end(self) -> RdmaEnd {
        let Port { name, kind, lid, pkeys, .. } = self.port;
        let partition = self.address.ipoib.as_ref().map(|ipoib| ipoib.pkey);
        let is_it =
            |pkey: &&Pkey| partition.is_none_or(|key| Pkey::same_partition(key, pkey.value));
        let pkey = pkeys.iter().find(is_it).copied().unwrap_or(Pkey { index: 0, value: 0xffff });
        RdmaEnd { name: name.clone(), kind: *kind, lid: *lid, gid: None, pkey }
    }
}

/// What there is to choose from.
pub(super) struct Chooser<'a> {
    pub options: &'a Options,
    pub machine: &'a Machine,
    pub conf: Result<Option<DatConf>, Fault>,
}

impl<'a> Chooser<'a> {
    /// `reached` is our end of the side channel, once a client has called.
    pub fn for_server(&self, reached: Option<IpAddr>) -> Result<Adapter<'a>, Fault> {
        let name = &self.options.provider;
        let unusable = match self.named(name) {
            Err(fault) if self.may_do_without(name, &fault) => fault,
            named => return named,
        };
        let is_reached = |place: &Place<'_>| {
            place.port.addresses.iter().any(|address| Some(address.ip) == reached)
        };
        let is_rail = |place: &Place<'_>| self.machine.is_rail(&place.port.name);
        let best = self
            .best(|place| (is_rail(place), Some(place.address.ip) == reached, is_reached(place)))?;
        let why = match (is_rail(&best), is_reached(&best)) {
            (false, _) => "no rail has an IPv4 address",
            (true, true) => "the client's route leads there",
            (true, false) => "it is the fastest rail with an IPv4 address",
        };
        // A stock client must find the name in its own dat.conf, which is most likely like ours.
        let entries = self.conf.iter().flatten().flat_map(DatConf::entries);
        let mut fitting = entries.filter(|entry| {
            entry.kind() == ProviderKind::Cma
                && is_sendable(&entry.name)
                && entry.fits(&best.port.name, best.address.ip)
        });
        let name = fitting.next().map_or(name, |entry| &entry.name).clone();
        Ok(Adapter { name, direct: Some(best), chosen: Some((unusable.to_string(), why)) })
    }

    /// The server's name comes first, as for the stock client. `route` is our end of the side
    /// channel.
    pub fn for_client(&self, server: &Record, route: IpAddr) -> Result<Adapter<'a>, Fault> {
        let server_is_direct = server.terms.map(|terms| terms.direct);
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
            // Another port than the one asked for would give figures of the wrong thing.
            Err(fault) if self.may_do_without(&self.options.provider, &fault) => {}
            Err(_) if server_is_direct != Some(true) => return Err(unusable),
            own => return own,
        }
        let may_choose = server_is_direct.unwrap_or_else(|| {
            server.address.is_ipv4() && self.may_do_without(&server.provider, &unusable)
        });
        if !may_choose {
            return Err(unusable);
        }
        let (ip, routed) =
            (server.address.ip(), source_for(Ipv4Addr::UNSPECIFIED.into(), server.address));
        let reasons = |Place { address, port }: &Place<'_>| {
            let is_near = address.shares_subnet(&Address { ip, ..(*address).clone() });
            let is_routed = Some(address.ip) == routed;
            // The route to a routed rail often starts at the management port, unless it is asked
            // for from a rail's own address.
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
        Ok(Adapter { name: server.provider.clone(), direct: Some(best), chosen })
    }

    fn may_do_without(&self, name: &str, fault: &Fault) -> bool {
        let has_none = matches!(self.conf, Ok(None));
        matches!(fault, Fault::DatConf { .. }) && (name == DEFAULT_PROVIDER || has_none)
    }

    fn named(&self, name: &str) -> Result<Adapter<'a>, Fault> {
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
        let direct = self.places().find(|place| Some(place.address.ip) == ip);
        if direct.is_none() {
            self.check_for_libdat2(port)?;
        }
        Ok(Adapter { name: name.to_owned(), direct, chosen: None })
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

    fn places(&self) -> impl Iterator<Item = Place<'a>> + use<'a> {
        self.machine.active_ports().flat_map(Place::all_on)
    }

    /// The highest by `merit`, then the fastest, then the first.
    fn best<M: Ord>(&self, merit: impl Fn(&Place<'_>) -> M) -> Result<Place<'a>, Fault> {
        let rank = |place: &Place<'_>| {
            let is_routable = !place.address.is_link_local();
            std::cmp::Reverse((merit(place), is_routable, place.port.usable_bits_per_second()))
        };
        let places = session::path::unnamed_ports(self.machine)?.flat_map(Place::all_on);
        places.min_by_key(rank).ok_or_else(|| Fault::NoDevice {
            reason: self.machine.no_rdma_because().unwrap_or_else(|| {
                format!("no active RDMA port has an IPv4 address: {}", self.ports().join("; "))
            }),
        })
    }

    fn ports(&self) -> Vec<String> {
        self.machine.ports.iter().map(Port::to_string).collect()
    }
}

/// The address from which the kernel would send to `peer`, if asked from `ours`. Nothing is sent.
fn source_for(ours: IpAddr, mut peer: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind((ours, 0)).ok()?;
    peer.set_port(protocol::dtestcm::PORT);
    socket.connect(peer).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

#[cfg(test)]
mod tests;
