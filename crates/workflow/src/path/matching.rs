//! Which port of one machine is cabled to the same rail as which port of another. No I/O.

use model::Machine;
use model::machine::{Address, LinkKind, Port};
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

/// For each of `ours`, its partner among `theirs`, none of which is given twice: by name within a
/// subnet, then by subnet, then by PCI place, then by name.
pub fn match_ports<'a>(ours: &[&Port], theirs: &[&'a Port]) -> Vec<Option<&'a Port>> {
    // Bus numbers differ between makes of server, and shift when a card is added. The order stays.
    let order = |port: &Port, among: &[&Port]| {
        let key = |port: &Port| (port.adapter.pci_address.clone(), port.name.port);
        among.iter().filter(|other| key(other) < key(port)).count()
    };
    let same_place = |a: &Port, b: &Port| match (&a.adapter.pci_address, &b.adapter.pci_address) {
        (Some(_), Some(_)) if ours.len() == theirs.len() => order(a, ours) == order(b, theirs),
        (Some(here), Some(there)) => here == there && a.name.port == b.name.port,
        _ => false,
    };
    // A port that is down has no subnet. Its partner must not be given to another for that.
    let is_dead_twin = |a: &Port, b: &Port| {
        let is_down = !a.is_active() || !b.is_active();
        is_down && a.adapter.beside_gpu && b.adapter.beside_gpu && same_place(a, b)
    };
    type Fits<'f> = &'f dyn Fn(&Port, &Port) -> bool;
    let grounds: [Fits<'_>; 6] = [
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

/// The ports of `machine` that belong with the rails of `model`. They are its own rails, unless it
/// is another kind of machine, or has no GPU to tell its rails by and they are all down.
pub fn rails_like<'a>(machine: &'a Machine, model: &Machine) -> Vec<&'a Port> {
    let (own, wanted) = (machine.rails(), model.rails());
    let (Some(first), Some(like)) = (own.first(), wanted.first()) else { return Vec::new() };
    let meets = |port: &Port, others: &[&Port]| others.iter().any(|it| share_subnet(port, it));
    let is_same_kind = first.kind == like.kind;
    if is_same_kind && (first.adapter.beside_gpu || own.iter().any(|port| meets(port, &wanted))) {
        return own;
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
    if is_same_kind && !own.iter().any(|port| meets(port, &others)) { own } else { Vec::new() }
}

/// Every rail of either machine, with its partner. Empty if they have no rail in common.
pub fn rail_pairs<'a>(client: &'a Machine, server: &'a Machine) -> Vec<RailEnds<'a>> {
    let certainty = |machine: &Machine| {
        let of = |port: &&Port| {
            (port.adapter.beside_gpu, port.is_active().then_some(port.bits_per_second))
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
    // Where rails share subnets, the network is not routed. A sound port on a subnet of its own then
    // leads elsewhere, such as to storage, unless a GPU beside it shows that it is meant for a rail.
    let leads_elsewhere = |ends: &RailEnds<'a>| {
        let present =
            || ends.iter().zip([client, server]).filter_map(|(it, at)| Some(((*it)?, at)));
        let unready = || present().map(|(port, machine)| machine.unready(port));
        present().all(|(port, _)| !port.adapter.beside_gpu && !meets(port))
            && (unready().all(|it| it.is_none())
                || unready().all(|it| it == Some(Unready::NoAddress)))
    };
    if ours.iter().any(|port| meets(port)) {
        pairs.retain(|ends| !leads_elsewhere(ends));
    }
    pairs
}
