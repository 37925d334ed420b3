//! Completes the ports of one machine with what follows from the facts of several tools.

use std::collections::BTreeMap;

use model::adapter::Adapter;
use model::machine::{Address, Counters, Gid, LinkKind, Port, PortName};
use model::snapshot::{LABEL_ONLY, PhysicalLayer, PortSnapshot};

use super::facts::PortFacts;

pub(super) type Ports = BTreeMap<PortName, PortFacts>;

const AMAZON: u16 = 0x1d0f;
/// An interface that no tool ties to an RDMA device counts only from this rate on.
const LEAST_RDMA_RATE: u64 = 25_000_000_000;

/// Moves the facts of a port that has only a label to the port that the label stands for.
pub(super) fn resolve_labels(ports: Ports) -> Ports {
    let (labelled, mut named): (Ports, Ports) =
        ports.into_iter().partition(|(name, _)| name.port == LABEL_ONLY);
    let mut unresolved = Ports::new();
    for (label, facts) in labelled {
        let text = Some(&label.device);
        let mut meant = named.iter_mut().filter(|(name, port)| {
            [Some(&name.device), port.interface.as_ref(), port.device.pci_address.as_ref()]
                .contains(&text)
        });
        let is_ethtool = facts.interface.is_some() && facts.counts.is_empty();
        // The heading of `ethtool -S` is the same for an interface that does no RDMA.
        let is_only_heading = facts.state.is_none()
            && facts.interface.is_none()
            && facts.counts.is_empty()
            && facts.rises.is_empty()
            && facts.physical_layer == PhysicalLayer::default();
        match (meant.next(), meant.next()) {
            _ if is_only_heading => {}
            (Some((_, port)), None) => port.update(facts),
            _ if is_ethtool && facts.bits_per_second < Some(LEAST_RDMA_RATE) => {}
            _ => drop(unresolved.insert(label, facts)),
        }
    }
    named.append(&mut unresolved);
    named
}

/// Fills in the link layers, states and rates that no tool stated.
pub(super) fn infer(ports: &mut Ports) {
    // ibstat prints the LID right after the rate. If only one port lacks it, the paste ends there,
    // and `Rate: 40` may be what is left of 400.
    let have_lids = ports.values().any(|port| port.lid.is_some());
    for (name, port) in ports.iter_mut() {
        if have_lids && port.lid.is_none() && port.physical_state.is_some() && port.kind.is_none() {
            port.bits_per_second = None;
        }
        let starts = |starts: &[&str]| {
            port.interface
                .as_ref()
                .is_some_and(|it| starts.iter().any(|start| it.starts_with(start)))
        };
        let is_infiniband = port.lid.is_some_and(|lid| lid != 0)
            || matches!(port.state, Some("init" | "armed"))
            || starts(&["ib"]);
        let is_ethernet = starts(&["en", "eth"]);
        port.kind = match port.kind {
            _ if port.device.is_iwarp => Some(LinkKind::Iwarp),
            None if is_infiniband => Some(LinkKind::InfiniBand),
            None if is_ethernet => Some(LinkKind::Roce),
            kind => kind,
        };
        // An IPoIB interface is often down on an active port, because nobody has set it up.
        let implied = match (port.is_interface_up, port.kind) {
            (Some(true), _) => Some("active"),
            (Some(false), Some(LinkKind::Roce | LinkKind::Iwarp)) => Some("down"),
            _ => None,
        };
        port.state = port.state.or(implied);
        // A software device makes up its width and speed.
        let of_lanes = port.lanes.zip(port.lane_speed).filter(|_| !is_software(name));
        let of_lanes = of_lanes.map(|(lanes, speed)| u64::from(lanes) * speed.bits_per_second());
        port.bits_per_second = port.bits_per_second.or(of_lanes);
    }
}

fn is_software(name: &PortName) -> bool {
    name.device.starts_with("rxe") || name.device.starts_with("siw")
}

/// The adapter of each port, as far as it tells rails from other ports.
pub(super) fn adapters(ports: &Ports) -> Vec<Adapter> {
    let mut cards: BTreeMap<u64, Vec<&PortName>> = BTreeMap::new();
    for (name, port) in ports {
        if let Some(card) = port.device.card_guid {
            cards.entry(card).or_default().push(name);
        }
    }
    // Without the cards, the uncabled second ports of all of them would look like rails that are
    // down. So if many ports are down, their models are of no use.
    let down = ports.values().filter(|port| port.state == Some("down")).count();
    let are_models_safe = !cards.is_empty() || 4 * down <= ports.len();
    let adapter = |(name, port): (&PortName, &PortFacts)| {
        let card = port.device.card_guid.map(|guid| (guid, &cards[&guid]));
        let card_ports = card.map(|(_, all)| all.len().min(255) as u8);
        let model = port.device.vendor.zip(port.device.part).filter(|_| are_models_safe);
        // A dual-port storage card often has the same chip as the single-port rails. Only their
        // places on the bus would tell them apart, so here they count as different models.
        let variant = if card_ports > Some(1) { " multi-port" } else { "" };
        // The rules find a card's ports by their PCI addresses, so the card's GUID stands in for one.
        let on_card = card.map(|(guid, all)| {
            let function = all.iter().position(|it| it.device == name.device).unwrap_or(0);
            format!("{guid:016x}.{function}")
        });
        Adapter {
            model: model.map(|(vendor, part)| format!("{vendor:04x}:{part:04x}{variant}")),
            pci_address: port.device.pci_address.clone().or(on_card),
            card_ports,
            ..Adapter::default()
        }
    };
    ports.iter().map(adapter).collect()
}

/// A port whose state is unknown gets an empty one.
pub(super) fn port(name: &PortName, facts: &PortFacts, adapter: Adapter) -> Port {
    let is_efa = facts.device.vendor == Some(AMAZON)
        || ["efa", "rdmap"].iter().any(|start| name.device.starts_with(start));
    let kind = facts.kind.unwrap_or_default();
    let driver = is_software(name).then(|| &name.device[..3]).or(is_efa.then_some("efa"));
    let interface = facts.interface.clone().filter(|_| kind != LinkKind::InfiniBand);
    let with_interface =
        |gid: &Gid| Gid { interface: gid.interface.clone().or(interface.clone()), ..gid.clone() };
    let gids: Vec<Gid> = facts.gids.iter().map(with_interface).collect();
    let mut addresses: Vec<Address> = match kind {
        LinkKind::Roce => gids.iter().map(address).collect(),
        _ => Vec::new(),
    };
    addresses.dedup();
    Port {
        bits_per_second: facts.bits_per_second,
        mtu_bytes: facts.mtu_bytes.unwrap_or(0),
        lid: facts.lid.unwrap_or(0),
        gids,
        addresses,
        driver: driver.map(Into::into),
        firmware: facts.device.firmware.clone(),
        adapter,
        ..Port::new(name.clone(), kind, facts.state.unwrap_or_default())
    }
}

/// A GID does not show its subnet, so the address stands alone in one.
fn address(gid: &Gid) -> Address {
    let ip = gid.value.to_canonical();
    Address {
        ip,
        prefix: if ip.is_ipv4() { 32 } else { 128 },
        interface: gid.interface.clone().unwrap_or_default(),
        interface_index: 0,
        interface_mtu: None,
        ipoib: None,
    }
}

pub(super) fn details(name: PortName, facts: PortFacts) -> PortSnapshot {
    let width = facts.lanes.zip(facts.lane_speed).filter(|_| facts.kind.is_some());
    PortSnapshot {
        name,
        physical_state: facts.physical_state.map(Into::into),
        width: width.map(|(lanes, speed)| format!("{lanes}X {speed}")),
        used_priorities: used_priorities(&facts.counts),
        counts: facts.counts.into_iter().filter(|(_, count)| *count > 0).collect(),
        rises: facts.rises,
        has_all_gids: facts.has_all_gids,
        physical_layer: facts.physical_layer,
        ..PortSnapshot::default()
    }
}

fn used_priorities(counts: &Counters) -> Option<Vec<u8>> {
    let bytes = |priority: u8| {
        let of = |way| counts.get(&format!("interface/{way}_prio{priority}_bytes"));
        Some((priority, *of("rx").max(of("tx"))?))
    };
    let known: Vec<_> = (0..8).filter(|_| !counts.is_empty()).filter_map(bytes).collect();
    (known.len() == 8).then(|| known.iter().filter(|it| it.1 > 0).map(|it| it.0).collect())
}
