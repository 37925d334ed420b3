//! Which candidates can talk to each other, and which pair is best.

use std::cmp::Reverse;

use model::machine::{Address, LinkKind, Pkey, Port};
use model::{Fault, PathRequest, Role, Via};

use super::MachinePair;
use super::candidates::{self, Candidate};

/// The grounds for thinking that two candidates are connected, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Grounds {
    /// None but that they are the same rail of two machines, or that the user named them.
    Routed,
    /// Every link-local address seems to be on every link.
    LinkLocal,
    Subnet,
    ControlRoute,
}

pub(super) struct Pair<'a> {
    pub client: Candidate<'a>,
    pub server: Candidate<'a>,
    grounds: Grounds,
}

/// The best way between the two ports of any of `choices`.
pub(super) fn best<'a>(
    request: &PathRequest,
    sites: MachinePair<'_>,
    choices: &[[&'a Port; 2]],
) -> Result<Pair<'a>, Fault> {
    let ports = [0, 1].map(|end| {
        let mut ports: Vec<&Port> = choices.iter().map(|pair| pair[end]).collect();
        ports.sort_by_key(|port| {
            sites.machine(Role::ALL[end]).ports.iter().position(|it| it == *port)
        });
        ports.dedup();
        ports
    });
    if choices.is_empty() {
        return Err(why_none(request, sites, &ports));
    }
    let of =
        |role| candidates::of(sites.machine(role), ports[role as usize].clone(), role, request);
    let (clients, servers) = (of(Role::Client)?, of(Role::Server)?);
    let all =
        clients.iter().flat_map(|&client| servers.iter().map(move |&server| (client, server)));
    let is_choice = |client: &Candidate<'_>, server: &Candidate<'_>| {
        choices.iter().any(|[a, b]| a.name == client.port.name && b.name == server.port.name)
    };
    let possible = all.filter(|(client, server)| {
        can_talk(client, server, request.via) && is_choice(client, server)
    });
    let pairs = possible.map(|(client, server)| Pair {
        grounds: grounds(&client, &server, sites),
        client,
        server,
    });
    // The first of equals, so that the lowest device and GID win.
    pairs.min_by_key(|pair| Reverse(pair.merit())).ok_or_else(|| why_none(request, sites, &ports))
}

fn can_talk(a: &Candidate<'_>, b: &Candidate<'_>, via: Option<Via>) -> bool {
    let scope = |address: &Address| (address.ip.is_ipv4(), address.is_link_local());
    let gid_form = |candidate: &Candidate<'_>| {
        let gid = candidate.gid.filter(|_| candidate.port.kind == LinkKind::Roce)?;
        Some((
            gid.roce_version,
            gid.value.to_ipv4_mapped().is_some(),
            gid.value.is_unicast_link_local(),
        ))
    };
    let addresses_suit = match (a.address, b.address) {
        (Some(a), Some(b)) => scope(a) == scope(b) && (a.ip.is_ipv4() || via != Some(Via::Dapl)),
        (None, None) if a.port.kind == LinkKind::InfiniBand => {
            via.is_none_or(|via| via == Via::Verbs)
        }
        _ => a.port.kind == LinkKind::Roce && via == Some(Via::Verbs),
    };
    a.port.kind == b.port.kind
        && addresses_suit
        && gid_form(a) == gid_form(b)
        && Pkey::same_partition(a.pkey.value, b.pkey.value)
        // Two limited members of a partition cannot hear each other.
        && (a.pkey.value | b.pkey.value) & Pkey::FULL_MEMBER != 0
}

/// An InfiniBand subnet's name.
fn prefix(candidate: &Candidate<'_>) -> Option<u64> {
    candidate.gid.map(|gid| (gid.value.to_bits() >> 64) as u64)
}

fn grounds(a: &Candidate<'_>, b: &Candidate<'_>, sites: MachinePair<'_>) -> Grounds {
    match (a.address, b.address) {
        (Some(a), Some(b)) if a.ip == sites.client.control && b.ip == sites.server.control => {
            Grounds::ControlRoute
        }
        (Some(a), Some(b)) if a.shares_subnet(b) && a.is_link_local() => Grounds::LinkLocal,
        (Some(a), Some(b)) if a.shares_subnet(b) => Grounds::Subnet,
        (Some(_), Some(_)) => Grounds::Routed,
        _ if a.port.kind == LinkKind::InfiniBand && prefix(a) == prefix(b) => Grounds::Subnet,
        _ if a.gid.is_some_and(|gid| gid.value.is_unicast_link_local())
            && a.port.kind == LinkKind::Roce =>
        {
            Grounds::LinkLocal
        }
        _ => Grounds::Routed,
    }
}

impl Pair<'_> {
    fn has_routable_addresses(&self) -> bool {
        self.client.port.has_routable_address() || self.server.port.has_routable_address()
    }

    /// Whether the addresses alone show that the two can reach each other.
    pub fn is_sure(&self, sites: MachinePair<'_>) -> bool {
        sites.same_machine()
            || self.grounds > Grounds::LinkLocal
            || self.grounds == Grounds::LinkLocal && !self.has_routable_addresses()
    }

    /// Larger is better.
    fn merit(&self) -> impl Ord + use<> {
        let (client, server) = (&self.client, &self.server);
        // Ports on different subnets are more likely routed than on one link.
        let doubtful = self.grounds == Grounds::LinkLocal && self.has_routable_addresses();
        (
            (!doubtful, self.grounds),
            client.port.usable_bits_per_second().min(server.port.usable_bits_per_second()),
            client.address.is_some(),
            client.gid.and_then(|gid| gid.roce_version),
            client.address.is_some_and(|address| address.ip.is_ipv4()),
            // Rails are usually wired between devices of the same name.
            client.port.name == server.port.name,
        )
    }

    pub fn crosses_infiniband_router(&self) -> bool {
        self.client.port.kind == LinkKind::InfiniBand
            && prefix(&self.client) != prefix(&self.server)
    }

    /// RoCE always carries a global route header; InfiniBand between subnets, on request, or where
    /// a port demands it.
    pub fn needs_grh(&self, request: &PathRequest) -> bool {
        self.client.port.kind == LinkKind::Roce
            || self.client.port.needs_grh
            || self.server.port.needs_grh
            || self.crosses_infiniband_router()
            || request.client.gid_index.or(request.server.gid_index).is_some()
    }

    pub fn grounds_in_words(&self) -> &'static str {
        match (self.grounds, self.client.address) {
            _ if self.client.port == self.server.port => "the port talks to itself",
            (Grounds::ControlRoute, _) => "the route to HOST runs over these ports",
            (Grounds::Routed, _) => "the ports share no subnet, so a router must join them",
            (Grounds::LinkLocal, _) => {
                "the addresses are link-local, so the ports must be on one link"
            }
            (Grounds::Subnet, Some(_)) => "the ports share a subnet",
            (Grounds::Subnet, None) => "the ports share an InfiniBand subnet prefix",
        }
    }
}

/// `tried` are the ports of each end that were considered.
fn why_none(request: &PathRequest, sites: MachinePair<'_>, tried: &[Vec<&Port>; 2]) -> Fault {
    let machines = [sites.client.machine, sites.server.machine];
    let machines = &machines[..if sites.same_machine() { 1 } else { 2 }];
    if request.client.gid_index.or(request.server.gid_index).is_some() {
        let gids = machines.iter().flat_map(|machine| {
            candidates::describe_gids(&machine.name, &machine.active_ports().collect::<Vec<_>>())
        });
        let reason = "the two ends' GIDs must have one RoCE version and address family, and for \
                      rdma_cm an IP address each";
        return Fault::BadGid { reason: reason.into(), usable: gids.collect() };
    }
    let of = |name: &str, port: &Port| format!("{name}: {port}");
    let ports = machines
        .iter()
        .flat_map(|machine| machine.ports.iter().map(|port| of(&machine.name, port)));
    let lacks_address =
        |ports: &[&Port]| !ports.is_empty() && ports.iter().all(|port| port.addresses.is_empty());
    let reason = match machines.iter().zip(tried).find(|(_, ports)| lacks_address(ports)) {
        Some((machine, ports)) if request.via != Some(Via::Verbs) => {
            let which = match &ports[..] {
                [only] => format!("{} of {} has no", only.name, machine.name),
                _ => format!("no rail of {} has an", machine.name),
            };
            format!("{which} IP address, which only --via verbs can do without")
        }
        _ if tried[0].is_empty() => "no two RDMA ports of the same kind share a subnet".to_owned(),
        _ => "the two ends' ports differ in link layer, address family or partition".to_owned(),
    };
    Fault::NoPath { reason, ports: ports.collect() }
}
