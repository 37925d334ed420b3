//! Synthetic trees for the hardware that the lab cannot provide.

use model::machine::{Address, Counters, Gid, Ipoib, LinkKind, Pkey, Port, PortName};

use super::SystemTree;
use crate::test_tree::*;

/// Paths start in /sys/class, and `@` stands for the folder of the port.
fn tree(files: &[(&str, &str)]) -> (TestTree, SystemTree) {
    let tree = TestTree::new();
    for (path, text) in files {
        let path = path.replace('@', "infiniband/hca0/ports/1");
        write(&tree.root.join("sys/class"), &path, format!("{text}\n"));
    }
    let system = tree.system();
    (tree, system)
}

fn port() -> PortName {
    PortName { device: "hca0".into(), port: 1 }
}

fn on_port(sysfs: &SystemTree, kind: LinkKind, addresses: &[(&str, &str)]) -> Vec<Address> {
    let address = |&(name, ip): &(&str, &str)| sysfs.address(ip.parse().unwrap(), 24, name, 2);
    let addresses: Vec<_> = addresses.iter().map(address).collect();
    let port = Port { gids: sysfs.gids(&port(), kind), ..Port::new(port(), kind, "active") };
    sysfs.addresses_on(&port, &addresses)
}

#[test]
fn infiniband_with_a_partition() {
    let ipoib = "00:00:10:49:fe:80:00:00:00:00:00:00:0c:42:a1:03:00:11:22";
    let (_folder, sysfs) = tree(&[
        ("@/rate", "200 Gb/sec (4X HDR)"),
        ("@/gids/0", "fe80:0000:0000:0000:0c42:a103:0011:2233"),
        ("@/gids/1", "fe80:0000:0000:0000:0000:0000:0000:0000"),
        ("@/gid_attrs/types/0", "IB/RoCE v1"),
        ("@/pkeys/0", "0x7fff"),
        ("@/pkeys/1", "0x8002"),
        ("@/pkeys/2", "0x0000"),
        ("net/ib0.8002/address", &format!("{ipoib}:33")),
        ("net/ib0.8002/pkey", "0x8002"),
        ("net/ib0.8002/mode", "connected"),
        ("net/ib1/address", &format!("{ipoib}:34")),
    ]);
    assert_eq!(sysfs.rate(&port()), Some(200_000_000_000));
    let gids = sysfs.gids(&port(), LinkKind::InfiniBand);
    assert_eq!((gids.len(), gids[0].roce_version), (1, None));
    let pkeys = [Pkey { index: 0, value: 0x7fff }, Pkey { index: 1, value: 0x8002 }];
    assert_eq!(sysfs.pkeys(&port()), pkeys);
    let addresses = [("ib0.8002", "192.0.2.1"), ("ib1", "192.0.2.2"), ("eth0", "192.0.2.3")];
    let found = on_port(&sysfs, LinkKind::InfiniBand, &addresses);
    assert_eq!(found.len(), 1);
    assert_eq!(found[0].ipoib, Some(Ipoib { pkey: 0x8002, mode: "connected".into() }));
}

#[test]
fn roce_with_both_versions_on_a_vlan() {
    let (_folder, sysfs) = tree(&[
        ("@/gids/0", "0000:0000:0000:0000:0000:0000:0000:0000"),
        ("@/gids/1", "0000:0000:0000:0000:0000:ffff:c000:0201"),
        ("@/gids/2", "0000:0000:0000:0000:0000:ffff:c000:0201"),
        ("@/gid_attrs/types/1", "IB/RoCE v1"),
        ("@/gid_attrs/types/2", "RoCE v2"),
        ("@/gid_attrs/ndevs/1", "eth2.7"),
        ("@/gid_attrs/ndevs/2", "eth2.7"),
    ]);
    let gids = sysfs.gids(&port(), LinkKind::Roce);
    let versions: Vec<_> = gids.iter().map(|gid| (gid.index, gid.roce_version)).collect();
    assert_eq!(versions, [(1, Some(1)), (2, Some(2))]);
    let found = on_port(&sysfs, LinkKind::Roce, &[("eth0", "192.0.2.1"), ("eth2.7", "192.0.2.1")]);
    assert_eq!(found.iter().map(|a| &*a.interface).collect::<Vec<_>>(), ["eth2.7"]);
}

#[test]
fn iwarp_is_found_by_its_mac_address() {
    let (_folder, sysfs) = tree(&[
        ("@/gids/0", "0007:4311:2233:0000:0000:0000:0000:0000"),
        ("net/eth4/address", "00:07:43:11:22:33"),
        ("net/eth0/address", "52:54:00:00:00:01"),
    ]);
    let found = on_port(&sysfs, LinkKind::Iwarp, &[("eth0", "192.0.2.1"), ("eth4", "192.0.2.4")]);
    assert_eq!(found.iter().map(|a| &*a.interface).collect::<Vec<_>>(), ["eth4"]);
    assert_eq!(sysfs.pkeys(&port()), [Pkey { index: 0, value: 0xffff }]);
}

#[test]
fn counters_skip_what_is_no_count() {
    let (_folder, sysfs) = tree(&[
        ("@/counters/symbol_error", "3"),
        ("@/counters/port_xmit_wait", "N/A (no PMA)"),
        ("@/hw_counters/lifespan", "10"),
        ("infiniband_cm/hca0/1/cm_tx_retries/req", "15"),
    ]);
    let expected = [("cm_tx_retries/req".to_owned(), 15), ("symbol_error".to_owned(), 3)];
    assert_eq!(sysfs.counters(&port()), Counters::from(expected));
}

#[test]
fn a_bond_of_ipoib_interfaces_has_a_partition() {
    let broadcast = "00:ff:ff:ff:ff:12:40:1b:80:05:00:00:00:00:00:00:ff:ff:ff:ff";
    let (_folder, sysfs) =
        tree(&[("net/bond0/broadcast", broadcast), ("net/eth0/broadcast", "ff:ff:ff:ff:ff:ff")]);
    let pkey =
        |name| sysfs.address([192, 0, 2, 1].into(), 24, name, 2).ipoib.map(|ipoib| ipoib.pkey);
    assert_eq!([pkey("bond0"), pkey("eth0")], [Some(0x8005), None]);
}

#[test]
fn a_port_that_is_down_on_a_vlan_of_a_bond() {
    let (_folder, sysfs) = tree(&[
        ("@/state", "1: DOWN"),
        ("net/bond0.7/lower_bond0", ""),
        ("net/bond0/lower_eth2", ""),
        ("net/bond0/lower_eth3", ""),
    ]);
    assert!(sysfs.is_down(&port()));
    assert_eq!(sysfs.physical_interfaces("bond0.7"), ["eth2", "eth3"]);
}

#[test]
fn a_port_is_in_another_namespace_if_no_net_device_of_it_is_here() {
    let tree = TestTree::new();
    let function = tree.below(&tree.root_port(), CONNECTX_7);
    let device = tree.add_device(&function, "hca0");
    let is_elsewhere = |gids: &[Gid]| {
        let port = Port { gids: gids.into(), ..Port::new(port(), LinkKind::Roce, "active") };
        tree.system().is_in_other_namespace(&port)
    };
    let (value, interface) = ("fe80::1".parse().unwrap(), Some("net1".into()));
    let on_macvlan = [Gid { index: 4, value, roce_version: Some(2), interface }];
    assert!(is_elsewhere(&[]));
    assert!(is_elsewhere(&on_macvlan));
    write(&tree.root, "sys/class/net/net1/mtu", "9000");
    assert!(!is_elsewhere(&on_macvlan));
    // An interface that was set down has no GIDs either.
    write(&device, "ports/1/state", "1: DOWN");
    assert!(!is_elsewhere(&[]));
    write(&function.folder, "net/eth2/mtu", "9000");
    assert!(is_elsewhere(&[]));
    write(&tree.root, "sys/class/net/eth2/mtu", "9000");
    assert!(!is_elsewhere(&[]));
}
