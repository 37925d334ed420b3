//! Synthetic trees for the hardware that the lab cannot provide.

use super::*;
use crate::test_tree::*;

/// Source validation, both redirects and upstream forwarding, as Linux sets them for an IOMMU.
const ISOLATED: u16 = 0x1d;

fn device(tree: &TestTree) -> DeviceSnapshot {
    tree.system().device_snapshot("hca0")
}

fn gpus(tree: &TestTree) -> Option<Gpus> {
    tree.system().gpus()
}

fn port_above(function: &PciFunction) -> PciFunction {
    function.bridges().next().unwrap()
}

#[test]
fn an_adapter_in_a_narrow_slot() {
    let tree = TestTree::new();
    let switch = tree.switch();
    let adapter = tree.on_switch(&switch, CONNECTX_7);
    set_link(&adapter, "current", "8.0", 8);
    set_link(&port_above(&adapter), "max", "16.0", 8);
    write(&adapter.folder, "numa_node", "-1");
    write(&adapter.folder, "iommu_group/type", "DMA-FQ");
    tree.add_device(&adapter, "hca0");
    write(&tree.root, "sys/class/infiniband_verbs/uverbs3/ibdev", "hca0\n");
    let device = device(&tree);
    let facts = (device.file.as_deref(), device.numa_node, device.iommu_translates);
    assert_eq!(facts, (Some("uverbs3"), None, Some(true)));
    let pcie = device.pcie.unwrap();
    let links = [pcie.current, pcie.possible(), pcie.most].map(|link| link.to_string());
    assert_eq!(links, ["8 GT/s x8", "16 GT/s x8", "32 GT/s x16"]);
    assert_eq!(device.uplinks.iter().map(|it| &it.address).collect::<Vec<_>>(), [switch.address()]);
}

#[test]
fn only_switch_ports_between_an_adapter_and_its_gpu_count_as_redirecting() {
    let tree = TestTree::new();
    let switch = tree.switch();
    let adapter = tree.on_switch(&switch, CONNECTX_7);
    tree.add_device(&adapter, "hca0");
    assert_eq!(gpus(&tree), None);
    let gpu = tree.on_switch(&switch, GPU);
    let lone_adapter = tree.on_switch(&tree.switch(), CONNECTX_7);
    tree.add_device(&lone_adapter, "hca1");
    let disk = tree.on_switch(&switch, (0x144d, 0xa80a, 0x0108));
    for elsewhere in [&switch, &lone_adapter, &disk, &tree.on_switch(&tree.switch(), GPU)] {
        set_acs(&port_above(elsewhere), ISOLATED);
    }
    let bridges = || gpus(&tree).unwrap().redirecting_bridges;
    assert_eq!(bridges(), Some(vec![]));
    for end in [&adapter, &gpu] {
        let port = port_above(end);
        set_acs(&port, ISOLATED);
        assert_eq!(device(&tree).redirecting_bridges, [port.address()]);
        assert_eq!(bridges().unwrap(), [port.address()]);
        set_acs(&port, 0);
    }
    // What an ordinary user may read.
    write(&port_above(&gpu).folder, "config", [0; 64]);
    assert_eq!(bridges(), None);
}

#[test]
fn data_direct_allows_every_redirect_but_two() {
    let tree = TestTree::new();
    let adapter = tree.on_switch(&tree.switch(), CONNECTX_8);
    tree.add_device(&adapter, "hca0");
    let switch = tree.switch();
    let [dma, inner] = [DMA_FUNCTION, BRIDGE].map(|kind| tree.on_switch(&switch, kind));
    let gpu = tree.on_switch(&inner, GPU);
    for end in [&adapter, &dma, &inner, &gpu] {
        set_acs(&port_above(end), ISOLATED);
    }
    let shared = [&dma, &inner].map(port_above);
    let bridges = gpus(&tree).unwrap().data_direct_bridges;
    assert_eq!(bridges, shared.each_ref().map(PciFunction::address));
    set_acs(&shared[0], 0x19);
    set_acs(&shared[1], 0x15);
    assert_eq!(gpus(&tree).unwrap().redirecting_bridges, Some(vec![]));
}
