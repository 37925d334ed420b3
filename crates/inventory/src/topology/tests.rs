//! Synthetic PCI trees, in the shapes of real machines.

use model::adapter::Adapter;

use crate::pci::PciFunction;
use crate::test_tree::*;

const CONNECTX_6_DX: PciIdentity = (0x15b3, 0x101d, 0x0200);
const VIRTUAL_FUNCTION: PciIdentity = (0x15b3, 0x101e, 0x0207);

fn adapter(tree: &TestTree, function: &PciFunction) -> Adapter {
    tree.system().topology().adapter(function, 1, false)
}

#[test]
fn an_hgx_switch_has_a_gpu_its_rail_and_a_storage_card() {
    let tree = TestTree::new();
    let switch = tree.switch();
    tree.on_switch(&switch, GPU);
    let [rail, storage] = [CONNECTX_7, CONNECTX_6_DX].map(|kind| tree.on_switch(&switch, kind));
    tree.beside(&storage, 1, CONNECTX_6_DX);
    set_link(&storage, "max", "16.0", 16);
    set_link(&switch, "current", "8.0", 4);
    let facts = |function| {
        let it = adapter(&tree, function);
        let gigabits = |bits: Option<u64>| bits.unwrap() / 1_000_000_000;
        let rates = [it.pcie_bits_per_second, it.design_bits_per_second()].map(gigabits);
        (it.model.unwrap(), it.beside_gpu, it.card_ports.unwrap(), rates)
    };
    assert_eq!(facts(&rail), ("15b3:1021".into(), true, 1, [31, 400]));
    assert_eq!(facts(&storage), ("15b3:101d".into(), true, 2, [31, 100]));
}

#[test]
fn the_switch_inside_a_card_counts_only_if_a_gpu_is_on_it() {
    let tree = TestTree::new();
    tree.below(&tree.root_port(), GPU);
    let inner = tree.switch();
    let card = tree.on_switch(&inner, CONNECTX_7);
    // A BMC's display.
    tree.on_switch(&inner, (0x1a03, 0x2000, 0x0300));
    assert!(!adapter(&tree, &card).beside_gpu);
    tree.on_switch(&tree.on_switch(&inner, BRIDGE), GPU);
    assert!(adapter(&tree, &card).beside_gpu);
}

#[test]
fn a_virtual_machine_shows_no_switch_and_no_link() {
    let tree = TestTree::new();
    tree.on_root_bus(GPU);
    let function = tree.on_root_bus(VIRTUAL_FUNCTION);
    set_link(&function, "current", "Unknown", 0);
    let found = adapter(&tree, &function);
    assert_eq!((found.beside_gpu, found.pcie_bits_per_second), (false, None));
    assert_eq!((found.design_bits_per_second(), found.physical_function), (None, None));
}

#[test]
fn a_virtual_function_is_described_by_its_physical_one() {
    let tree = TestTree::new();
    let physical = tree.below(&tree.root_port(), CONNECTX_7);
    let function = tree.beside(&physical, 1, VIRTUAL_FUNCTION);
    set_link(&function, "current", "Unknown", 0);
    link(&function.folder.join("physfn"), &physical.folder);
    let expected = Adapter {
        pci_address: Some(function.address().into()),
        physical_function: Some(physical.address().into()),
        ..adapter(&tree, &physical)
    };
    assert_eq!((adapter(&tree, &function), Some(1)), (expected.clone(), expected.card_ports));
}

#[test]
fn data_direct_puts_an_adapter_beside_a_gpu() {
    let tree = TestTree::new();
    let [rail, other] = [CONNECTX_8, CONNECTX_7].map(|kind| tree.on_switch(&tree.switch(), kind));
    let switch = tree.switch();
    tree.on_switch(&tree.on_switch(&switch, BRIDGE), GPU);
    assert!(!adapter(&tree, &rail).beside_gpu);
    tree.on_switch(&switch, DMA_FUNCTION);
    assert!(adapter(&tree, &rail).beside_gpu && !adapter(&tree, &other).beside_gpu);
}

#[test]
fn nvswitch_ports_are_known_by_their_mark_or_else_by_their_four_functions() {
    let tree = TestTree::new();
    tree.below(&tree.root_port(), GPU);
    let manages = |functions, product_data: Option<&str>| {
        let first = tree.below(&tree.root_port(), CONNECTX_7);
        set_link(&first, "max", "8.0", 2);
        for number in 1..functions {
            tree.beside(&first, number, CONNECTX_7);
        }
        product_data.inspect(|text| write(&first.folder, "vpd", text));
        adapter(&tree, &first).manages_nvswitch
    };
    assert_eq!([manages(1, Some("MLX:SMDL=SW_MNG")), manages(4, Some("MLX:"))], [true, false]);
    assert_eq!([manages(4, None), manages(2, None)], [true, false]);
}

#[test]
fn an_adapter_is_idle_if_it_could_do_rdma_and_its_card_has_no_device() {
    let tree = TestTree::new();
    let card = |kind| tree.below(&tree.root_port(), kind);
    card((0x1af4, 0x1041, 0x0200));
    card((0x8086, 0x1521, 0x0200));
    let bonded = card(CONNECTX_6_DX);
    tree.add_device(&bonded, "mlx5_bond_0");
    tree.beside(&bonded, 1, CONNECTX_6_DX);
    link(&card(CONNECTX_7).folder.join("driver"), "vfio-pci".as_ref());
    assert_eq!(tree.system().topology().idle_adapters(), []);

    let idle = [CONNECTX_7, CONNECTX_6_DX, (0x1d0f, 0xefa1, 0x0200), (0x8086, 0x159b, 0x0200)];
    let idle = idle.map(card);
    write(&idle[3].folder, "ice.roce.0/uevent", "");
    let found = tree.system().topology().idle_adapters();
    let found: Vec<&str> = found.iter().map(|it| &*it.address).collect();
    assert_eq!(found, idle.each_ref().map(PciFunction::address));
}
