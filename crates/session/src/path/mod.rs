//! Choosing the two ports, and all that follows from them. No I/O.
//!
//! A path runs over a rail unless a port is named. [`choose`] gives one path, and [`plan`] one for
//! each rail.

mod candidates;
pub mod matching;
mod pairs;
mod partners;
mod reason;
mod several;

use std::net::IpAddr;

use candidates::Candidate;
pub use candidates::describe_gids;
use model::machine::{Address, LinkKind, Port, PortName};
use model::path::{PathEnd, Service, UnusedPort};
use model::{Fault, Machine, Path, PathRequest, Role, Via};
use pairs::Pair;
pub use several::{Planned, plan};

/// A machine, and its end of the control connection.
#[derive(Clone, Copy)]
pub struct ConnectedMachine<'a> {
    pub machine: &'a Machine,
    pub control: IpAddr,
}

#[derive(Clone, Copy)]
pub struct MachinePair<'a> {
    pub client: ConnectedMachine<'a>,
    pub server: ConnectedMachine<'a>,
}

impl<'a> MachinePair<'a> {
    fn both(&self) -> [(Role, ConnectedMachine<'a>); 2] {
        [(Role::Client, self.client), (Role::Server, self.server)]
    }

    pub fn machine(&self, role: Role) -> &'a Machine {
        self.both()[role as usize].1.machine
    }

    /// The two ports of an RDMA path; none for sockets.
    pub fn ports(&self, path: &Path) -> impl Iterator<Item = &'a Port> {
        let port = |(role, site): (Role, ConnectedMachine<'a>)| {
            site.machine.port(&path.end(role).rdma.as_ref()?.name)
        };
        self.both().map(port).into_iter().flatten()
    }

    /// Names alone would not tell two containers apart, nor addresses two hosts behind a tunnel.
    fn same_machine(&self) -> bool {
        let (a, b) = (self.client.machine, self.server.machine);
        a.name == b.name && a.addresses == b.addresses
    }

    pub fn have_a_rail_in_common(&self) -> bool {
        !matching::rail_pairs(self.client.machine, self.server.machine).is_empty()
    }

    /// Which end has no active RDMA port, and why.
    pub fn no_rdma_because(&self) -> Option<String> {
        self.both().iter().find_map(|(_, site)| {
            let (name, reason) = (&site.machine.name, site.machine.no_rdma_because()?);
            Some(format!("there is no active RDMA port on {name}: {reason}"))
        })
    }

    /// `--via auto` means verbs where an end cannot open rdma_cm. iWARP has no other way.
    fn without_missing_cm(&self, request: &PathRequest) -> PathRequest {
        let machines = [self.client.machine, self.server.machine];
        let lacks_cm = machines.iter().any(|machine| machine.no_cm_because.is_some());
        let is_iwarp = self.client.machine.active_ports().all(|port| port.kind == LinkKind::Iwarp);
        let via = request.via.or((lacks_cm && !is_iwarp).then_some(Via::Verbs));
        PathRequest { via, ..request.clone() }
    }
}

/// One path: over the ports that the request names, or else over a rail.
pub fn choose(request: &PathRequest, sites: MachinePair<'_>) -> Result<Path, Fault> {
    let sockets = request.via.filter(|via| !via.is_rdma());
    let settled = &sites.without_missing_cm(request);
    match best(settled, sites) {
        // A route between two RDMA ports of different subnets is only a guess, and sockets have a sure one.
        Ok(pair) if sockets.is_some() && !request.needs_rdma() && !pair.is_sure(sites) => {
            Ok(over_control(sockets.unwrap_or(Via::Tcp), sites))
        }
        Ok(pair) => over_pair(settled, sites, &pair),
        Err(fault) if request.needs_rdma() => Err(fault),
        Err(_) if sockets.is_some() || sites.no_rdma_because().is_some() => {
            Ok(over_control(sockets.unwrap_or(Via::Tcp), sites))
        }
        Err(fault) => Err(fault),
    }
}

fn best<'a>(request: &PathRequest, sites: MachinePair<'a>) -> Result<Pair<'a>, Fault> {
    if let Some(reason) = sites.no_rdma_because() {
        return Err(Fault::NoDevice { reason });
    }
    pairs::best(request, sites, &partners::choices(request, sites)?)
}

/// The active ports from which a drop-in chooses when its flags name none. It prefers a rail, and
/// takes another port only where the other end has, so it fails if every rail is down.
pub fn unnamed_ports(machine: &Machine) -> Result<impl Iterator<Item = &Port>, Fault> {
    let rails = machine.rails();
    if machine.no_rdma_because().is_none() && !rails.iter().any(|port| port.is_active()) {
        return Err(partners::no_rail_is_up(machine, &rails));
    }
    Ok(machine.network_ports().filter(|port| port.is_active()))
}

fn over_control(via: Via, sites: MachinePair<'_>) -> Path {
    let end = |site: ConnectedMachine<'_>| {
        let known = &site.machine.addresses;
        let exact = known.iter().find(|address| address.ip == site.control);
        // All of 127.0.0.0/8 is local, though only one address of it is listed.
        let within = |a: &&Address| a.shares_subnet(&Address { ip: site.control, ..(*a).clone() });
        let near = exact.or_else(|| known.iter().find(within));
        PathEnd {
            rdma: None,
            address: near.map(|near| Address { ip: site.control, ..near.clone() }),
        }
    };
    Path {
        via,
        client: end(sites.client),
        server: end(sites.server),
        service: Service::default(),
        reason: "the control connection's own route".into(),
        same_machine: sites.same_machine(),
        unused: unused(sites, |_| None),
    }
}

fn over_pair(
    request: &PathRequest,
    sites: MachinePair<'_>,
    pair: &Pair<'_>,
) -> Result<Path, Fault> {
    let (client, server) = (&pair.client, &pair.server);
    let kind = client.port.kind;
    let via = match request.via {
        Some(via) => via,
        None if client.address.is_some() => Via::Cm,
        None => Via::Verbs,
    };
    let set_by_hand = request.service.mtu_bytes.is_some() || request.service.sl.is_some();
    if kind == LinkKind::Iwarp && (via == Via::Verbs || set_by_hand) {
        return Err(Fault::unsupported(
            "iWARP connects only through rdma_cm, and has no path MTU or service level: leave out \
             --via verbs, --mtu and --sl",
        ));
    }
    if via == Via::Verbs && pair.crosses_infiniband_router() {
        return Err(Fault::unsupported(
            "the ports are on different InfiniBand subnets, and only rdma_cm learns the router's \
             LID: give both an IPoIB address, and use --via cm",
        ));
    }
    let most = client.port.mtu_bytes.min(server.port.mtu_bytes);
    if let Some(mtu) = request.service.mtu_bytes.filter(|&mtu| mtu > most) {
        return Err(Fault::unsupported(format!(
            "the ports allow an MTU of {most}, not --mtu {mtu}"
        )));
    }
    let mtu_bytes = via.is_rdma().then(|| request.service.mtu_bytes.unwrap_or(most));
    let end = |candidate: &Candidate<'_>| PathEnd {
        rdma: via.is_rdma().then(|| candidate.rdma_end(pair.needs_grh(request))),
        address: candidate.address.cloned(),
    };
    Ok(Path {
        via,
        client: end(client),
        server: end(server),
        service: Service { mtu_bytes, ..request.service },
        reason: reason::of_one(pair, request, sites),
        same_machine: sites.same_machine(),
        unused: unused(sites, |role| Some(if role == Role::Client { client } else { server })),
    })
}

fn unused<'a>(
    sites: MachinePair<'_>,
    used: impl Fn(Role) -> Option<&'a Candidate<'a>>,
) -> Vec<UnusedPort> {
    let mut ports = Vec::new();
    let same = sites.same_machine();
    for (role, site) in sites.both().into_iter().take(if same { 1 } else { 2 }) {
        let users = [Some(role), same.then_some(role.other())];
        let in_use: Vec<_> = users.into_iter().flatten().filter_map(&used).collect();
        let spare = site
            .machine
            .ports
            .iter()
            .filter(|port| in_use.iter().all(|c| c.port.name != port.name));
        ports.extend(spare.map(|port| UnusedPort {
            role,
            name: port.name.clone(),
            description: match port.adapter.manages_nvswitch {
                true => format!("{} (leads only to the NVSwitches)", port.name),
                false => port.to_string(),
            },
        }));
        ports.extend(site.machine.unusable.iter().map(|(device, reason)| UnusedPort {
            role,
            name: PortName { device: device.clone(), port: 0 },
            description: format!("{device} (cannot be opened: {reason})"),
        }));
    }
    ports
}

#[cfg(test)]
mod tests;
