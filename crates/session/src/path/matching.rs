//! Which port of one machine is cabled to the same rail as which port of another. No I/O.

use std::collections::BTreeMap;

use model::Machine;
use model::machine::{Address, LinkKind, Port, PortName};
use model::readiness::Unready;

/// A client's port and a server's. One is absent where that machine has none to match the other.
pub type RailEnds<'a> = [Option<&'a Port>; 2];

/// Whether both are up, and their addresses say that they are on one link.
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

/// Each port's place among these on the PCI bus.
fn pci_order<'a>(ports: &[&'a Port]) -> BTreeMap<&'a PortName, usize> {
    let mut ports = ports.to_vec();
    ports.sort_by_key(|port| (&port.adapter.pci_address, port.name.port));
    ports.into_iter().map(|port| &port.name).zip(0..).collect()
}

/// For each of `ours`, its partner among `theirs`, none of which is given twice: by name within a
/// subnet, then by subnet, then by PCI place, then by name.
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
    // A port that is down has no subnet, and its partner must not be given to a spare port for that.
    // On a card with several ports, though, two machines may well use different ones.
    let is_dead_twin = |a: &Port, b: &Port| {
        let is_fixed = |it: &Port| it.adapter.beside_gpu || it.adapter.card_ports == Some(1);
        let are_twins = match a.has_known_adapter() && b.has_known_adapter() {
            true => is_fixed(a) && is_fixed(b) && same_place(a, b),
            false => a.name == b.name,
        };
        are_twins && !(a.is_active() && b.is_active())
    };
    // Names are given in the order of discovery, so one more device ahead of the rails shifts them all.
    let are_names_shifted = ours.len() == theirs.len() && !our_order.keys().eq(their_order.keys());
    let is_same_slot =
        |a: &Port, b: &Port| same_place(a, b) && a.adapter.pci_address == b.adapter.pci_address;
    type Fits<'f> = &'f dyn Fn(&Port, &Port) -> bool;
    let grounds: [Fits<'_>; 7] = [
        &|a, b| {
            are_names_shifted && is_same_slot(a, b) && (share_subnet(a, b) || is_dead_twin(a, b))
        },
        &|a, b| a.name == b.name && (share_subnet(a, b) || is_dead_twin(a, b)),
        &|a, b| same_place(a, b) && (share_subnet(a, b) || is_dead_twin(a, b)),
        &share_subnet,
        &same_place,
        &|a, b| a.name == b.name,
        &|_, _| ours.len() == theirs.len(),
    ];
    let (mut partners, mut free) = (vec![None; ours.len()], theirs.to_vec());
    for fits in grounds {
        for (port, partner) in ours.iter().zip(&mut partners).filter(|it| it.1.is_none()) {
            let found = free.iter().position(|other| port.kind == other.kind && fits(port, other));
            *partner = found.map(|place| free.remove(place));
        }
    }
    partners
}

/// `rails` of `machine`, with any port that is in another class only because its adapter was replaced
/// or its GPU has gone: it has the PCI address of one of the `wanted` rails.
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

/// The ports of `machine` that belong with the rails of `model`. They are its own rails, unless it
/// is another kind of machine, or has no GPU to tell its rails by and they are all down.
pub fn rails_like<'a>(machine: &'a Machine, model: &Machine) -> Vec<&'a Port> {
    let (own, wanted) = (machine.rails(), model.rails());
    let (Some(first), Some(like)) = (own.first(), wanted.first()) else { return Vec::new() };
    let meets = |port: &Port, others: &[&Port]| others.iter().any(|it| share_subnet(port, it));
    let is_same_kind = first.kind == like.kind;
    // A machine that does not know its adapters cannot tell its rails from its other ports.
    if like.has_known_adapter() && !machine.ports.iter().any(Port::has_known_adapter) {
        let all: Vec<&Port> = machine.network_ports().collect();
        return match_ports(&wanted, &all).into_iter().flatten().collect();
    }
    if is_same_kind && (first.adapter.beside_gpu || own.iter().any(|port| meets(port, &wanted))) {
        return with_replacements(own, machine, &wanted);
    }
    let class_of = |port: &Port| -> Vec<&'a Port> {
        machine.network_ports().filter(|it| it.class() == port.class()).collect()
    };
    let is_dead_class = |port: &&Port| {
        (port.kind, &port.adapter.model) == (like.kind, &like.adapter.model)
            && class_of(port).iter().all(|it| !it.is_active())
    };
    let found = machine.network_ports().find(|port| meets(port, &wanted));
    if let Some(port) = found.or_else(|| machine.network_ports().find(is_dead_class)) {
        return class_of(port);
    }
    // They are taken to be routed, unless they are plainly on another of the model's networks.
    let others: Vec<&Port> = model.network_ports().collect();
    if is_same_kind && !own.iter().any(|port| meets(port, &others)) {
        with_replacements(own, machine, &wanted)
    } else {
        Vec::new()
    }
}

/// Every rail of either machine, with its partner. Empty if they have no rail in common.
pub fn rail_pairs<'a>(client: &'a Machine, server: &'a Machine) -> Vec<RailEnds<'a>> {
    let certainty = |machine: &Machine| {
        let of = |port: &&Port| {
            (
                port.adapter.beside_gpu,
                port.has_known_adapter(),
                port.is_active().then_some(port.bits_per_second),
            )
        };
        machine.rails().iter().map(of).max()
    };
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
    let meets = |port: &Port| match ours.iter().any(|it| std::ptr::eq(*it, port)) {
        true => theirs.iter().any(|other| share_subnet(port, other)),
        false => ours.iter().any(|other| share_subnet(port, other)),
    };
    let joined = ours.iter().filter(|port| meets(port)).count();
    pairs.retain(|ends| {
        let present =
            [client, server].into_iter().zip(ends).filter_map(|(at, it)| Some((at, (*it)?)));
        let present: Vec<_> = present.collect();
        present.iter().any(|(_, port)| meets(port)) || !leads_elsewhere(&present, joined)
    });
    pairs
}

/// Whether ports that were matched with each other, but share no subnet, lead to another network,
/// such as that of storage. `joined` is the number of rails whose ports do share a subnet.
///
/// If no rail shares one, the network is routed, and the subnets say nothing. Otherwise a second
/// port on a subnet of its own leads elsewhere. But a port beside a GPU, or the only port of a card
/// among several rails, is a rail whose address is wrong.
pub fn leads_elsewhere(ports: &[(&Machine, &Port)], joined: usize) -> bool {
    let unready = || ports.iter().map(|(machine, port)| machine.unready(port, None));
    let is_second = |port: &Port| joined == 1 || port.adapter.card_ports > Some(1);
    joined > 0
        && ports.iter().all(|(_, port)| !port.adapter.beside_gpu && is_second(port))
        && (unready().all(|it| it.is_none()) || unready().all(|it| it == Some(Unready::NoAddress)))
}
