//! Which PCIe switch ports keep an adapter from reaching a GPU directly.
//!
//! Access Control Services (ACS) can make a switch port redirect traffic up to the CPU, although
//! its target is on the same switch. Only root may read these settings. Each function here returns
//! the addresses of the ports that redirect, or `None` if it may not read them.

use std::collections::BTreeSet;

use crate::pci::PciFunction;
use crate::topology::PciTopology;

// Bits of the ACS control register.
const REQUEST_REDIRECT: u16 = 0b0100;
const COMPLETION_REDIRECT: u16 = 0b1000;
const DIRECT_TRANSLATED: u16 = 0b100_0000;

/// Looks at the paths of all RDMA adapters, and at those of Data Direct.
pub fn all_redirecting_bridges(topology: &PciTopology) -> Option<Vec<String>> {
    let mut all = BTreeSet::from_iter(data_direct_bridges(topology)?);
    for adapter in topology.network.iter().filter(|it| it.has_rdma_device()) {
        all.extend(redirecting_bridges(adapter, topology)?);
    }
    Some(Vec::from_iter(all))
}

/// Looks between one adapter and its nearest GPUs. If they share no switch there is nothing to
/// report, because their traffic goes through the CPU anyway.
pub fn redirecting_bridges(adapter: &PciFunction, topology: &PciTopology) -> Option<Vec<String>> {
    let switch = topology.gpu_switch(adapter).filter(|_| !topology.has_data_direct(adapter));
    let Some(switch) = switch else { return Some(Vec::new()) };
    // With this bit, requests that the adapter has translated itself (ATS) go straight across in
    // spite of the redirects. Linux never sets it, but `rdma_topo` does for virtual machines.
    let own_port = adapter.bridges_below(&switch).pop().map(|port| (port, DIRECT_TRANSLATED));
    if !with_bits(own_port, topology)?.is_empty() {
        return Some(Vec::new());
    }
    let ends = topology.gpus_below(&switch).chain([adapter]);
    let bridges = ends.flat_map(|end| end.bridges_below(&switch));
    with_bits(bridges.map(|bridge| (bridge, REQUEST_REDIRECT | COMPLETION_REDIRECT)), topology)
}

/// Data Direct needs ACS on everywhere, except for two bits in the switch that the DMA function
/// shares with its GPU: the DMA function's requests and the GPU's completions must go straight
/// across. rdma-core's `rdma_topo` sets it so.
pub fn data_direct_bridges(topology: &PciTopology) -> Option<Vec<String>> {
    let mut ports = Vec::new();
    for dma in &topology.dma_functions {
        let switch = topology.gpu_switch(dma)?;
        let gpus = topology.gpus_below(&switch).map(|gpu| (gpu, COMPLETION_REDIRECT));
        for (end, bit) in gpus.chain([(dma, REQUEST_REDIRECT)]) {
            ports.extend(end.bridges_below(&switch).pop().map(|port| (port, bit)));
        }
    }
    with_bits(ports, topology)
}

/// Each bridge comes with some ACS bits. Returns the bridges that have any of theirs set.
fn with_bits(
    bridges: impl IntoIterator<Item = (PciFunction, u16)>,
    topology: &PciTopology,
) -> Option<Vec<String>> {
    let mut found = BTreeSet::new();
    for (bridge, bits) in bridges {
        if topology.acs_control(&bridge)? & bits != 0 {
            found.insert(bridge.address().to_owned());
        }
    }
    Some(Vec::from_iter(found))
}
