//! Copies that are whole, partial and damaged.

use model::machine::LinkKind;
use proptest::prelude::*;

use super::*;
use crate::test_tree::*;

const PORT_FILES: [(&str, &str); 7] = [
    ("state", "4: ACTIVE"),
    ("link_layer", "InfiniBand"),
    ("phys_state", "5: LinkUp"),
    ("rate", "200 Gb/sec (2X NDR)"),
    ("lid", "0x1f"),
    ("gids/0", "fe80:0000:0000:0000:0200:0000:0000:0001"),
    ("counters/symbol_error", "7"),
];

/// Also returns the folder of its one device.
fn with_one_port() -> (TestTree, std::path::PathBuf) {
    let tree = TestTree::new();
    let device = tree.add_device(&tree.below(&tree.root_port(), CONNECTX_7), "hca0");
    for (file, text) in PORT_FILES {
        write(&device.join("ports/1"), file, text);
    }
    (tree, device)
}

#[test]
fn a_port_is_read_from_its_files_alone() {
    let (tree, device) = with_one_port();
    write(&tree.root, "proc/sys/kernel/hostname", "node7\n");
    let snapshot = snapshot_of_tree(&tree.root).unwrap();
    let (port, details) = (&snapshot.machine.ports[0], &snapshot.ports[0]);
    assert_eq!(port.to_string(), "hca0 port 1 (InfiniBand, 200 Gb/s)");
    assert_eq!((port.lid, port.gids.len(), port.known_mtu_bytes()), (31, 1, None));
    assert_eq!((details.width.as_deref(), details.counts["symbol_error"]), (Some("2X NDR"), 7));
    assert_eq!(snapshot.machine.name, "node7");
    assert_eq!(
        snapshot.unread,
        [SnapshotPart::Addresses, SnapshotPart::CounterRises, SnapshotPart::KernelModules]
    );

    let kind = || snapshot_of_tree(&tree.root).unwrap().machine.ports[0].kind;
    write(&device, "ports/1/link_layer", "Ethernet");
    assert_eq!(kind(), LinkKind::Roce);
    write(&device, "node_type", "4: RNIC");
    assert_eq!(kind(), LinkKind::Iwarp);
}

#[test]
fn ports_that_were_not_copied_are_unknown_and_not_absent() {
    let are_ports_known =
        |tree: &TestTree| snapshot_of_tree(&tree.root).unwrap().has_read(SnapshotPart::Ports);
    let tree = TestTree::new();
    let error = snapshot_of_tree(&tree.root).unwrap_err().to_string();
    assert!(error.contains("no copy of /sys"), "{error}");
    let adapter = tree.on_root_bus(CONNECTX_7);
    assert!(!are_ports_known(&tree));
    std::fs::create_dir_all(tree.root.join("sys/class/infiniband")).unwrap();
    assert!(are_ports_known(&tree));
    tree.add_device(&adapter, "hca0");
    assert!(!are_ports_known(&tree));
}

#[test]
fn a_pipe_and_a_loop_of_interfaces_do_not_hang() {
    let (tree, device) = with_one_port();
    let (fifo, mode) = (rustix::fs::FileType::Fifo, rustix::fs::Mode::RUSR);
    rustix::fs::mknodat(rustix::fs::CWD, device.join("fw_ver"), fifo, mode, 0).unwrap();
    write(&device, "ports/1/link_layer", "Ethernet");
    write(&device, "ports/1/gid_attrs/ndevs/0", "bond0");
    write(&tree.root, "sys/class/net/bond0/lower_bond0", "");
    let port = &snapshot_of_tree(&tree.root).unwrap().machine.ports[0];
    assert_eq!((&port.firmware, port.bits_per_second), (&None, Some(200_000_000_000)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::with_cases(48)
    })]

    #[test]
    fn a_damaged_file_never_loses_the_device(file in 0..PORT_FILES.len(), bytes: Vec<u8>) {
        let (tree, device) = with_one_port();
        write(&device.join("ports/1"), PORT_FILES[file].0, bytes);
        let machine = snapshot_of_tree(&tree.root).unwrap().machine;
        prop_assert_eq!(machine.ports.len() + machine.unusable.len(), 1);
    }
}
