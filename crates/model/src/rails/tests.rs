//! Synthetic machines, in the shapes of real ones.

use crate::Machine;
use crate::adapter::Adapter;
use crate::machine::LinkKind::{InfiniBand, Roce};
use crate::machine::{Address, LinkKind, Port, PortName};

const GIGA: u64 = 1_000_000_000;

/// The PCI device, the gigabits that its PCIe link carries, and how many ports it has.
type Card = (&'static str, u64, u8);
const CX7: Card = ("1021", 504, 1);
const CX7_DUAL: Card = ("1021", 504, 2);
const CX6_DX: Card = ("101d", 252, 2);
const CX6_LX: Card = ("101f", 126, 2);
const BLUEFIELD: Card = ("a2dc", 504, 2);

/// The ports of one card, which are named `bus.function`. A rate of 0 makes a port that is down.
fn card(bus: u8, (device, pcie, ports): Card, kind: LinkKind, gigabits: &[u64]) -> Vec<Port> {
    let port = |(function, &gigabits): (usize, &u64)| {
        let name = PortName { device: format!("{bus}.{function}"), port: 1 };
        Port {
            // mlx5 reports 40 Gb/s for an Ethernet port that is down.
            bits_per_second: Some(if gigabits > 0 { gigabits } else { 40 } * GIGA),
            adapter: Adapter {
                model: Some(format!("15b3:{device}")),
                pci_address: Some(format!("0000:{bus:02x}:00.{function}")),
                card_ports: Some(ports),
                best_pcie_bits_per_second: Some(pcie * GIGA),
                ..Adapter::default()
            },
            ..Port::new(name, kind, if gigabits > 0 { "active" } else { "down" })
        }
    };
    gigabits.iter().enumerate().map(port).collect()
}

fn changed(mut ports: Vec<Port>, change: impl Fn(&mut Port)) -> Vec<Port> {
    ports.iter_mut().for_each(change);
    ports
}

fn beside_gpu(ports: Vec<Port>) -> Vec<Port> {
    changed(ports, |port| port.adapter.beside_gpu = true)
}

fn addressed(ports: Vec<Port>) -> Vec<Port> {
    let address = Address {
        ip: [192, 0, 2, 1].into(),
        prefix: 24,
        interface: "eth0".into(),
        interface_index: 2,
        interface_mtu: None,
        ipoib: None,
    };
    changed(ports, |port| port.addresses.push(address.clone()))
}

fn machine(cards: &[Vec<Port>]) -> Machine {
    Machine { ports: cards.concat(), ..Machine::default() }
}

fn rails(cards: &[Vec<Port>]) -> String {
    let machine = machine(cards);
    machine.rails().iter().map(|port| &*port.name.device).collect::<Vec<_>>().join(" ")
}

/// The ports that are down, and are not taken to be without a cable.
fn reported(cards: &[Vec<Port>]) -> String {
    let machine = machine(cards);
    let down = machine.ports.iter().filter(|it| !it.has_link() && !machine.may_be_uncabled(it));
    down.map(|port| &*port.name.device).collect::<Vec<_>>().join(" ")
}

#[test]
fn storage_cards_on_the_gpus_switches_are_no_rails() {
    for storage in [CX6_DX, CX7_DUAL, BLUEFIELD] {
        for [first, second] in [[400, 400], [0, 100], [0, 0]] {
            let cards = [
                card(1, storage, Roce, &[200, 200]),
                card(2, CX7, Roce, &[first]),
                card(3, CX7, Roce, &[second]),
            ];
            assert_eq!(rails(&cards.map(beside_gpu)), "2.0 3.0");
        }
    }
    let cards = [
        card(1, CX6_LX, Roce, &[25, 25]),
        card(2, CX6_LX, Roce, &[25, 25]),
        card(3, CX7, InfiniBand, &[0]),
    ];
    assert_eq!(rails(&cards.map(beside_gpu)), "3.0");
}

#[test]
fn with_no_switch_to_go_by_the_fastest_class_wins() {
    let bond = changed(card(1, BLUEFIELD, Roce, &[400]), |port| {
        port.bond_member_bits_per_second = Some(200 * GIGA);
    });
    let [fast, slow] = [card(2, CX7, InfiniBand, &[200]), card(3, CX7, InfiniBand, &[100])];
    assert_eq!(rails(&[addressed(bond), fast.clone(), slow]), "2.0 3.0");
    assert_eq!(rails(&[card(1, BLUEFIELD, Roce, &[25, 0]), fast.clone()]), "2.0");
    assert_eq!(rails(&[addressed(card(1, CX6_DX, Roce, &[200])), fast.clone()]), "2.0");
    let unmanaged = changed(fast, |port| port.state = "init".into());
    assert_eq!(rails(&[card(1, CX6_DX, Roce, &[100, 100]), unmanaged]), "2.0");
}

#[test]
fn a_fabric_that_has_failed_is_not_replaced_by_the_management_port() {
    let management = || addressed(card(1, CX6_LX, Roce, &[25]));
    assert_eq!(rails(&[management(), card(2, CX7, InfiniBand, &[0])]), "2.0");
    assert_eq!(rails(&[management(), card(2, CX7, InfiniBand, &[10])]), "2.0");
    assert_eq!(rails(&[management(), addressed(card(2, CX7, Roce, &[0]))]), "2.0");
    let alike =
        [card(1, ("101d", 252, 1), Roce, &[100]), card(2, ("101b", 252, 1), InfiniBand, &[0])];
    assert_eq!(rails(&alike), "2.0");
    let hide_links = |ports| changed(ports, |port| port.adapter.best_pcie_bits_per_second = None);
    assert_eq!(rails(&alike.map(hide_links)), "2.0");
}

#[test]
fn a_spare_adapter_with_no_cable_is_no_rail() {
    let used = || card(1, CX6_DX, Roce, &[100]);
    assert_eq!(rails(&[used(), card(2, CX7, Roce, &[0])]), "1.0");
    assert_eq!(rails(&[used(), addressed(card(2, CX6_LX, Roce, &[0, 0]))]), "1.0");
    assert_eq!(rails(&[card(1, CX7, Roce, &[100]), card(2, CX7, InfiniBand, &[0])]), "1.0");
}

#[test]
fn virtual_functions_are_rails_only_where_they_have_the_addresses() {
    let physical = beside_gpu(card(1, CX7, Roce, &[400]));
    let functions = changed(beside_gpu(card(2, CX7, Roce, &[400; 3])), |port| {
        port.adapter.physical_function = Some("0000:01:00.0".into());
    });
    assert_eq!(rails(&[functions.clone(), physical.clone()]), "1.0");
    assert_eq!(rails(&[addressed(functions.clone()), addressed(physical.clone())]), "1.0");
    assert_eq!(rails(&[addressed(functions), physical]), "2.0 2.1 2.2");
}

#[test]
fn nvswitch_ports_are_no_rails_and_no_adapter() {
    let bridge = changed(card(1, CX7, InfiniBand, &[100; 4]), |port| {
        port.adapter.manages_nvswitch = true;
    });
    assert_eq!(rails(&[bridge.clone(), card(2, CX7, InfiniBand, &[0])]), "2.0");
    let alone = machine(&[bridge]);
    assert!(!alone.has_adapter() && alone.no_rdma_because().is_some());
}

#[test]
fn a_connector_is_expected_to_have_a_link_where_the_other_cards_use_it() {
    let cards = |rates: &[[u64; 2]]| -> Vec<Vec<Port>> {
        (1..).zip(rates).map(|(bus, it)| beside_gpu(card(bus, CX7_DUAL, Roce, it))).collect()
    };
    assert_eq!(reported(&cards(&[[200, 0]])), "");
    assert_eq!(reported(&cards(&[[200, 0], [200, 0], [200, 0]])), "");
    assert_eq!(reported(&cards(&[[200, 0], [0, 0], [0, 0]])), "2.0 3.0");
    assert_eq!(reported(&cards(&[[200, 200], [200, 0], [200, 200]])), "2.1");
    assert_eq!(reported(&cards(&[[200, 200], [0, 0]])), "2.0 2.1");
    assert_eq!(reported(&cards(&[[0, 0]])), "1.0 1.1");
}
