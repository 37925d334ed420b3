//! Finds which port of one machine is cabled to the same rail as which port of another.

use std::collections::BTreeMap;

use model::Machine;
use model::machine::{Address, LinkKind, Port, PortName};
use model::readiness::Unready;

/// The client's port and the server's on one rail. A machine that lacks the rail has `None`.
pub(crate) type RailEnds<'a> = [Option<&'a Port>; 2];

/// Whether both ports are up, and their addresses show that they are on one subnet.
pub fn share_subnet(a: &Port, b: &Port) -> bool {
    fn routable(port: &Port) -> Vec<&Address> {
        port.addresses.iter().filter(|address| !address.is_link_local()).collect()
    }
    if a.kind != b.kind || !a.is_active() || !b.is_active() {
        return false;
    }
    let (ours, theirs) = (routable(a), routable(b));
    // Separate InfiniBand fabrics often keep the default prefix, so IPoIB's subnet says more.
    if a.kind == LinkKind::InfiniBand && (ours.is_empty() || theirs.is_empty()) {
        let prefix = |port: &Port| port.gids.first().map(|gid| gid.value.to_bits() >> 64);
        return prefix(a) == prefix(b);
    }
    ours.iter().any(|ours| theirs.iter().any(|theirs| ours.shares_subnet(theirs)))
}

fn shares_subnet_with(port: &Port, others: &[&Port]) -> bool {
    others.iter().any(|other| share_subnet(port, other))
}

/// Numbers the ports from 0, in their order on the PCI bus.
fn pci_order<'a>(ports: &[&'a Port]) -> BTreeMap<&'a PortName, usize> {
    let mut ports = ports.to_vec();
    ports.sort_by_key(|port| (&port.adapter.pci_address, port.name.port));
    ports.into_iter().map(|port| &port.name).zip(0..).collect()
}

/// Gives each of `ours` a partner among `theirs`. No port is a partner twice.
///
/// Ports are first matched within a subnet: by name, then by their order on the PCI bus, and then in
/// any way. Those that are left are matched by PCI order, then by name, and last in the order given.
pub fn match_ports<'a>(ours: &[&Port], theirs: &[&'a Port]) -> Vec<Option<&'a Port>> {
    // Bus numbers differ between makes of server, and shift when a card is added. The order stays.
    let [our_order, their_order] = [ours, theirs].map(pci_order);
    let same_place = |a: &Port, b: &Port| match (&a.adapter.pci_address, &b.adapter.pci_address) {
        (Some(_), Some(_)) if ours.len() == theirs.len() => {
            our_order[&a.name] == their_order[&b.name]
        }
        (Some(here), Some(there)) => here == there && a.name.port == b.name.port,
        _ => false,
    };
    // A port that is down has no subnet. Its partner must still be matched with it, and not with a
    // spare port. That does not hold on cards with several ports, where two machines may well have
    // different ones cabled.
    let is_twin_with_one_down = |a: &Port, b: &Port| {
        let is_fixed = |it: &Port| it.adapter.beside_gpu || it.adapter.card_ports == Some(1);
        let are_twins = match a.has_known_adapter() && b.has_known_adapter() {
            true => is_fixed(a) && is_fixed(b) && same_place(a, b),
            false => a.name == b.name,
        };
        are_twins && !(a.is_active() && b.is_active())
    };
    // The kernel numbers devices as it finds them, so one more device before the rails shifts all
    // their names.
    let are_names_shifted = ours.len() == theirs.len() && !our_order.keys().eq(their_order.keys());
    let is_same_slot =
        |a: &Port, b: &Port| same_place(a, b) && a.adapter.pci_address == b.adapter.pci_address;
    type Fits<'f> = &'f dyn Fn(&Port, &Port) -> bool;
    let are_joined = |a: &Port, b: &Port| share_subnet(a, b) || is_twin_with_one_down(a, b);
    let criteria: [Fits<'_>; 7] = [
        &|a, b| are_names_shifted && is_same_slot(a, b) && are_joined(a, b),
        &|a, b| a.name == b.name && are_joined(a, b),
        &|a, b| same_place(a, b) && are_joined(a, b),
        &share_subnet,
        &same_place,
        &|a, b| a.name == b.name,
        &|_, _| ours.len() == theirs.len(),
    ];
    let (mut partners, mut free) = (vec![None; ours.len()], theirs.to_vec());
    for fits in criteria {
        for (port, partner) in ours.iter().zip(&mut partners).filter(|it| it.1.is_none()) {
            let found = free.iter().position(|other| port.kind == other.kind && fits(port, other));
            *partner = found.map(|place| free.remove(place));
        }
    }
    partners
}

/// Adds to `rails` each port of `machine` that has the PCI address of one of the `wanted` rails. Such
/// a port is in another class only because its adapter was replaced, or its GPU has gone.
fn with_replacements<'a>(
    rails: Vec<&'a Port>,
    machine: &'a Machine,
    wanted: &[&Port],
) -> Vec<&'a Port> {
    if rails.len() >= wanted.len() {
        return rails;
    }
    let is_in_place_of = |port: &Port, rail: &Port| {
        let [ours, theirs] = [&port.adapter, &rail.adapter];
        ours.pci_address.is_some()
            && (&ours.pci_address, port.name.port, port.kind)
                == (&theirs.pci_address, rail.name.port, rail.kind)
            && (ours.beside_gpu == theirs.beside_gpu || ours.model == theirs.model)
    };
    let is_rail =
        |port: &&Port| rails.contains(port) || wanted.iter().any(|rail| is_in_place_of(port, rail));
    machine.network_ports().filter(is_rail).collect()
}

/// The ports of `machine` that belong with the rails of `reference`.
///
/// Usually they are its own rails. They differ if it is another kind of machine. They also differ if
/// it has no GPUs and its real rails are all down, so that it takes other ports for its rails.
pub fn rails_like<'a>(machine: &'a Machine, reference: &Machine) -> Vec<&'a Port> {
    let (own, wanted) = (machine.rails(), reference.rails());
    let (Some(first), Some(like)) = (own.first(), wanted.first()) else { return Vec::new() };

    let is_same_kind = first.kind == like.kind;
    // A machine that does not know its adapters cannot tell its rails from its other ports.
    if like.has_known_adapter() && !machine.ports.iter().any(Port::has_known_adapter) {
        let all: Vec<&Port> = machine.network_ports().collect();
        return match_ports(&wanted, &all).into_iter().flatten().collect();
    }
    if is_same_kind
        && (first.adapter.beside_gpu || own.iter().any(|port| shares_subnet_with(port, &wanted)))
    {
        return with_replacements(own, machine, &wanted);
    }
    let class_of = |port: &Port| -> Vec<&'a Port> {
        machine.network_ports().filter(|it| it.class() == port.class()).collect()
    };
    let is_like_and_all_down = |port: &&Port| {
        (port.kind, &port.adapter.model) == (like.kind, &like.adapter.model)
            && class_of(port).iter().all(|it| !it.is_active())
    };
    let found = machine.network_ports().find(|port| shares_subnet_with(port, &wanted));
    if let Some(port) = found.or_else(|| machine.network_ports().find(is_like_and_all_down)) {
        return class_of(port);
    }
    // We assume that a router joins its rails to the reference's, unless they share a subnet with
    // some other port of the reference.
    let others: Vec<&Port> = reference.network_ports().collect();
    if is_same_kind && !own.iter().any(|port| shares_subnet_with(port, &others)) {
        with_replacements(own, machine, &wanted)
    } else {
        Vec::new()
    }
}

/// Whether a rail's `ports`, one on each machine, seem to lead to another network, such as storage.
/// Such a rail is not measured. The caller must know that the ports share no subnet with any rail of
/// the other machines. `joined_rails` is the number of rails that do share a subnet.
pub fn leads_elsewhere(ports: &[(&Machine, &Port)], joined_rails: usize) -> bool {
    // Beside a GPU, or on one of many single-port cards, a port is a rail with a wrong address.
    let is_second_port = |port: &Port| {
        !port.adapter.beside_gpu && (joined_rails == 1 || port.adapter.card_ports > Some(1))
    };
    // If only some ends have an address, the others have lost theirs, and the user must be told.
    let all_are = |state| ports.iter().all(|(machine, port)| machine.unready(port, None) == state);
    // If no rail shares a subnet, the network is routed, and a subnet of its own means nothing.
    joined_rails > 0
        && ports.iter().all(|(_, port)| is_second_port(port))
        && (all_are(None) || all_are(Some(Unready::NoAddress)))
}

/// Every rail of either machine, with its partner. It is empty if they have no rail in common.
pub(super) fn rail_pairs<'a>(client: &'a Machine, server: &'a Machine) -> Vec<RailEnds<'a>> {
    let certainty = |machine: &Machine| {
        let of = |port: &&Port| {
            let rate = port.is_active().then_some(port.bits_per_second);
            (port.adapter.beside_gpu, port.has_known_adapter(), rate)
        };
        machine.rails().iter().map(of).max()
    };
    // The machine that is surer of its rails serves as the reference for the other.
    let (ours, theirs) = match certainty(client) >= certainty(server) {
        true => (client.rails(), rails_like(server, client)),
        false => (rails_like(client, server), server.rails()),
    };
    if ours.is_empty() || theirs.is_empty() {
        return Vec::new();
    }
    let ours = with_replacements(ours, client, &theirs);
    let theirs = with_replacements(theirs, server, &ours);
    let partners = match_ports(&ours, &theirs);
    let is_spare = |port: &&&Port| partners.iter().flatten().all(|it| it.name != port.name);
    let spare: Vec<RailEnds<'a>> =
        theirs.iter().filter(is_spare).map(|&port| [None, Some(port)]).collect();
    let matched = ours.iter().zip(partners).map(|(&port, it)| [Some(port), it]);
    let mut pairs: Vec<RailEnds<'a>> = matched.chain(spare).collect();
    let is_ours = |port: &Port| ours.iter().any(|it| std::ptr::eq(*it, port));
    let is_joined =
        |port: &Port| shares_subnet_with(port, if is_ours(port) { &theirs } else { &ours });
    let joined = ours.iter().filter(|port| is_joined(port)).count();
    pairs.retain(|ends| {
        let present =
            [client, server].into_iter().zip(ends).filter_map(|(at, it)| Some((at, (*it)?)));
        let ports: Vec<_> = present.collect();
        ports.iter().any(|(_, port)| is_joined(port)) || !leads_elsewhere(&ports, joined)
    });
    pairs
}
