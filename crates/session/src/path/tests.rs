//! Synthetic machines, for the hardware that the lab cannot provide.

use std::net::IpAddr;

use model::adapter::Adapter;
use model::machine::{Address, Gid, Ipoib, LinkKind, Pkey, Port, PortName};
use model::{Fault, Machine, Path, PathRequest, Via};

use super::*;

fn address(text: &str) -> Address {
    let (ip, prefix) = text.split_once('/').unwrap();
    let (ip, prefix, interface) = (ip.parse().unwrap(), prefix.parse().unwrap(), "if0".into());
    Address { ip, prefix, interface, interface_index: 2, interface_mtu: Some(1500), ipoib: None }
}

fn port(kind: LinkKind, device: &str, gigabits: u64, addresses: &[&str]) -> Port {
    let mut addresses: Vec<Address> = addresses.iter().map(|text| address(text)).collect();
    let mut gids = Vec::new();
    let mut add = |value, roce_version| {
        gids.push(Gid { index: gids.len() as u8, value, roce_version, interface: None });
    };
    match kind {
        LinkKind::Roce => addresses.iter().for_each(|address| {
            let value = match address.ip {
                IpAddr::V4(ip) => ip.to_ipv6_mapped(),
                IpAddr::V6(ip) => ip,
            };
            add(value, Some(1));
            add(value, Some(2));
        }),
        _ => add("fe80::1".parse().unwrap(), None),
    }
    if kind == LinkKind::InfiniBand {
        let ipoib = Ipoib { pkey: 0xffff, mode: "datagram".into() };
        addresses.iter_mut().for_each(|address| address.ipoib = Some(ipoib.clone()));
    }
    Port {
        bits_per_second: Some(gigabits * 1_000_000_000),
        mtu_bytes: 4096,
        lid: 7,
        gids,
        pkeys: vec![Pkey { index: 0, value: 0xffff }],
        addresses,
        ..Port::new(PortName { device: device.into(), port: 1 }, kind, "active")
    }
}

fn roce(device: &str, gigabits: u64, addresses: &[&str]) -> Port {
    port(LinkKind::Roce, device, gigabits, addresses)
}

const MANAGEMENT: [&str; 2] = ["198.51.100.1", "198.51.100.2"];

fn between(
    request: &PathRequest,
    control: [&str; 2],
    ports: [Vec<Port>; 2],
) -> Result<Path, Fault> {
    let machines = [0, 1].map(|n| Machine {
        name: format!("node{n}"),
        ports: ports[n].clone(),
        addresses: vec![address(&format!("{}/24", control[n]))],
        ..Machine::default()
    });
    choose(request, &MachinePair::new(machines.each_ref(), control.map(|ip| ip.parse().unwrap())))
}

fn auto(ports: [Vec<Port>; 2]) -> Result<Path, Fault> {
    between(&PathRequest::default(), MANAGEMENT, ports)
}

fn devices(path: &Path) -> [&str; 2] {
    [&path.client, &path.server].map(|end| &*end.rdma.as_ref().unwrap().name.device)
}

fn two_rails() -> [Vec<Port>; 2] {
    let slow = roce("slow", 25, &["fe80::1/64", "192.0.2.1/24"]);
    let fast = roce("fast", 100, &["fe80::3/64", "203.0.113.1/24"]);
    let a = roce("a", 100, &["fe80::2/64", "203.0.113.2/24"]);
    let b = roce("b", 100, &["fe80::4/64", "192.0.2.2/24"]);
    [vec![slow, fast], vec![a, b]]
}

#[test]
fn the_fastest_pair_on_one_subnet_with_its_roce_v2_gid() {
    let path = auto(two_rails()).unwrap();
    assert_eq!((path.via, devices(&path)), (Via::Cm, ["fast", "a"]));
    assert_eq!(path.client.rdma.unwrap().gid.unwrap().index, 3);
    let unused: Vec<_> = path.unused.iter().map(|port| &*port.name.device).collect();
    assert_eq!(unused, ["slow", "b"]);
}

#[test]
fn the_route_to_host_wins_if_it_has_rdma() {
    let path = between(&PathRequest::default(), ["192.0.2.1", "192.0.2.2"], two_rails()).unwrap();
    assert_eq!(devices(&path), ["slow", "b"]);
}

#[test]
fn naming_one_end_finds_its_partner() {
    let mut request = PathRequest::default();
    request.client.device = Some("slow".parse().unwrap());
    request.client.gid_index = Some(2);
    let path = between(&request, MANAGEMENT, two_rails()).unwrap();
    assert_eq!(devices(&path), ["slow", "b"]);
    assert_eq!(path.server.rdma.unwrap().gid.unwrap().roce_version, Some(1));

    request.server.gid_index = Some(1);
    assert!(matches!(between(&request, MANAGEMENT, two_rails()), Err(Fault::BadGid { .. })));
    request.client.device = Some("slow:2".parse().unwrap());
    assert!(matches!(between(&request, MANAGEMENT, two_rails()), Err(Fault::NoDevice { .. })));
}

#[test]
fn routed_ports_are_joined_by_their_routable_addresses() {
    let ours = roce("a", 100, &["fe80::1/64", "192.0.2.1/24"]);
    let theirs = roce("a", 100, &["fe80::2/64", "203.0.113.2/24"]);
    let path = auto([vec![ours], vec![theirs]]).unwrap();
    assert_eq!(path.server.address.unwrap().ip.to_string(), "203.0.113.2");
}

#[test]
fn infiniband_needs_no_address_and_no_grh() {
    let ib = |addresses| port(LinkKind::InfiniBand, "ib", 200, addresses);
    let node = |address| vec![roce("eth", 25, &[address]), ib(&[])];
    let path = auto(["192.0.2.1/24", "192.0.2.2/24"].map(node)).unwrap();
    assert_eq!((path.via, devices(&path)), (Via::Verbs, ["ib", "ib"]));
    assert_eq!(path.server.rdma.map(|end| (end.lid, end.gid)), Some((7, None)));
    let with_ipoib = auto([vec![ib(&["192.0.2.1/24"])], vec![ib(&["192.0.2.2/24"])]]);
    assert_eq!(with_ipoib.unwrap().via, Via::Cm);

    let cm = PathRequest { via: Some(Via::Cm), ..PathRequest::default() };
    let refusal = between(&cm, MANAGEMENT, [vec![ib(&[])], vec![ib(&[])]]).unwrap_err();
    assert!(refusal.to_string().contains("--via verbs"), "{refusal}");
}

#[test]
fn limited_members_meet_in_a_partition_where_one_is_full() {
    let member = |values: [u16; 2]| {
        let pkeys = (0..).zip(values).map(|(index, value)| Pkey { index, value }).collect();
        vec![Port { pkeys, ..port(LinkKind::InfiniBand, "ib", 200, &[]) }]
    };
    let path = auto([member([0x7fff, 0x8002]), member([0x0002, 0x7fff])]).unwrap();
    assert_eq!([path.client, path.server].map(|end| end.rdma.unwrap().pkey.index), [1, 0]);
}

#[test]
fn iwarp_takes_only_rdma_cm() {
    let ports =
        || ["192.0.2.1/24", "192.0.2.2/24"].map(|ip| vec![port(LinkKind::Iwarp, "iw", 25, &[ip])]);
    assert_eq!(auto(ports()).unwrap().via, Via::Cm);
    let verbs = PathRequest { via: Some(Via::Verbs), ..PathRequest::default() };
    assert!(matches!(between(&verbs, MANAGEMENT, ports()), Err(Fault::Unsupported { .. })));
}

#[test]
fn only_auto_falls_back_to_tcp() {
    let down = Port { state: "down".into(), ..roce("a", 100, &["192.0.2.2/24"]) };
    let ports = || [vec![roce("a", 100, &["192.0.2.1/24"])], vec![down.clone()]];
    assert_eq!(auto(ports()).unwrap().via, Via::Tcp);
    let cm = PathRequest { via: Some(Via::Cm), ..PathRequest::default() };
    let reason = "there is no active RDMA port on node1: a port 1 is down".into();
    assert_eq!(between(&cm, MANAGEMENT, ports()), Err(Fault::NoDevice { reason }));
}

#[test]
fn the_smaller_mtu_is_used() {
    let small = Port { mtu_bytes: 1024, ..roce("a", 100, &["2001:db8::2/64"]) };
    let path = auto([vec![roce("a", 100, &["2001:db8::1/64"])], vec![small]]).unwrap();
    assert_eq!(path.service.mtu_bytes, Some(1024));
}

#[test]
fn both_ends_use_a_grh_if_either_port_demands_one() {
    for needs_grh in [false, true] {
        let plain = port(LinkKind::InfiniBand, "mlx5_0", 100, &[]);
        let path = auto([vec![plain.clone()], vec![Port { needs_grh, ..plain }]]).unwrap();
        let has_gid = [path.client, path.server].map(|end| end.rdma.unwrap().gid.is_some());
        assert_eq!(has_gid, [needs_grh; 2]);
    }
}

fn at(pci_address: &str, port: Port) -> Port {
    Port { adapter: Adapter { pci_address: Some(pci_address.into()), ..port.adapter }, ..port }
}

/// Each rail as `client's port-server's port`.
fn rails(ports: [Vec<Port>; 2]) -> Vec<String> {
    let [ours, theirs] = ports.map(|ports| Machine { ports, ..Machine::default() });
    let name = |end: Option<&Port>| end.map_or("none".into(), |port| port.name.device.clone());
    matching::rail_pairs(&ours, &theirs).into_iter().map(|ends| ends.map(name).join("-")).collect()
}

#[test]
fn rails_are_matched_by_name_in_a_subnet_then_subnet_then_pci_place_then_name() {
    let on = |name, place, address| at(place, roce(name, 400, &[address]));
    let ours = |a, b| vec![on("a", "0000:1a:00.0", a), on("b", "0000:2a:00.0", b)];
    // The names are in the other order on the bus.
    let theirs = |a, b| vec![on("a", "0000:4a:00.0", a), on("b", "0000:3a:00.0", b)];
    let one_subnet = [ours("10.0.0.1/24", "10.0.0.2/24"), theirs("10.0.0.3/24", "10.0.0.4/24")];
    assert_eq!(rails(one_subnet), ["a-a", "b-b"]);
    let crossed = [ours("10.0.0.1/24", "10.0.1.1/24"), ours("10.0.1.2/24", "10.0.0.2/24")];
    assert_eq!(rails(crossed), ["a-b", "b-a"]);
    let routed = [ours("10.0.0.1/31", "10.0.1.1/31"), theirs("10.0.2.1/31", "10.0.3.1/31")];
    assert_eq!(rails(routed.clone()), ["a-b", "b-a"]);
    let mut shifted = ours("10.0.0.3/24", "10.0.0.4/24");
    (shifted[0].name.device, shifted[1].name.device) = ("b".into(), "c".into());
    assert_eq!(rails([ours("10.0.0.1/24", "10.0.0.2/24"), shifted]), ["a-b", "b-c"]);
    let no_place = |port: Port| Port { adapter: Adapter::default(), ..port };
    let [ours, theirs] = routed.map(|ports| ports.into_iter().map(no_place).collect::<Vec<_>>());
    assert_eq!(rails([ours, theirs.into_iter().rev().collect()]), ["a-a", "b-b"]);
}

#[test]
fn a_second_port_that_leads_elsewhere_is_no_rail_unless_a_gpu_is_beside_it() {
    let with = |beside_gpu, second: [&[&str]; 2]| {
        let adapter = Adapter { beside_gpu, ..Adapter::default() };
        let node = |first, second| {
            [roce("a", 100, &[first]), roce("b", 100, second)]
                .map(|port| Port { adapter: adapter.clone(), ..port })
                .to_vec()
        };
        rails([node("10.0.0.1/24", second[0]), node("10.0.0.2/24", second[1])])
    };
    assert_eq!(with(false, [&["10.1.0.1/24"], &["10.2.0.1/24"]]), ["a-a"]);
    assert_eq!(with(false, [&[], &["fe80::1/64"]]), ["a-a"]);
    assert_eq!(with(true, [&["10.1.0.1/24"], &["10.2.0.1/24"]]), ["a-a", "b-b"]);
    // One end has lost its address, and the user must hear of it.
    assert_eq!(with(false, [&["10.1.0.1/24"], &[]]), ["a-a", "b-b"]);
}
