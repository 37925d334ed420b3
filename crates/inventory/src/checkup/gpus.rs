//! The GPUs, and the PCIe switch ports that stand between them and the adapters.

use model::snapshot::Gpus;

use super::Root;
use crate::adapter::Topology;
use crate::pci::{AMD, Function, NVIDIA};

const EXTENDED_CAPABILITIES_AT: usize = 0x100;
const ACS: u32 = 0x000d;
// Bits of the ACS control register.
const REQUEST_REDIRECT: u16 = 0b0100;
const COMPLETION_REDIRECT: u16 = 0b1000;
const DIRECT_TRANSLATED: u16 = 0b100_0000;

impl Root {
    pub(super) fn gpus(&self, topology: &Topology) -> Option<Gpus> {
        // AMD's plain VGA class is also that of old servers' display chips.
        let count =
            |is_wanted: fn(&&Function) -> bool| topology.gpus.iter().filter(is_wanted).count();
        let nvidia = count(|it| it.vendor() == Some(NVIDIA)) as u32;
        let amd = count(|it| it.vendor() == Some(AMD) && it.class() != Some(0x0300)) as u32;
        if nvidia + amd == 0 {
            return None;
        }
        let adapters = topology.network.iter().filter(|it| !it.rdma_devices().is_empty());
        let data_direct = data_direct_bridges(topology);
        let all = adapters.map(|it| redirecting_bridges(it, topology)).chain([data_direct.clone()]);
        let all = all.collect::<Option<Vec<_>>>().map(|lists| sorted(lists.concat()));
        let mut modules = ["nvidia_peermem", "nv_peer_mem"].into_iter();
        Some(Gpus {
            nvidia,
            amd,
            peer_memory_module: modules
                .find(|name| self.0.join("sys/module").join(name).exists())
                .map(str::to_owned),
            redirecting_bridges: all,
            data_direct_bridges: data_direct.unwrap_or_default(),
        })
    }
}

/// The switch ports between an adapter and its nearest GPUs that redirect. Traffic that shares no
/// switch goes through the CPU anyway. `None` where their settings may not be read.
pub(super) fn redirecting_bridges(adapter: &Function, topology: &Topology) -> Option<Vec<String>> {
    let switch = topology.gpu_switch(adapter).filter(|_| !topology.has_data_direct(adapter));
    let Some(switch) = switch else { return Some(Vec::new()) };
    // With this bit, requests that the adapter has translated itself (ATS) go straight across in spite
    // of the redirects. Linux never sets it, and `rdma_topo` does so for virtual machines.
    let own_port = adapter.bridges_below(&switch).pop().map(|port| (port, DIRECT_TRANSLATED));
    if !with_bits(own_port)?.is_empty() {
        return Some(Vec::new());
    }
    let ends = topology.gpus_below(&switch).chain([adapter]);
    let bridges = ends.flat_map(|end| end.bridges_below(&switch));
    with_bits(bridges.map(|bridge| (bridge, REQUEST_REDIRECT | COMPLETION_REDIRECT)))
}

/// Data Direct needs ACS on everywhere, but for two bits in the switch that the DMA function shares
/// with its GPU: the DMA function's requests and the GPU's completions must go straight across.
/// rdma-core's `rdma_topo` sets it so.
fn data_direct_bridges(topology: &Topology) -> Option<Vec<String>> {
    let mut ports = Vec::new();
    for dma in &topology.dma_functions {
        let switch = topology.gpu_switch(dma)?;
        let gpus = topology.gpus_below(&switch).map(|gpu| (gpu, COMPLETION_REDIRECT));
        for (end, bit) in gpus.chain([(dma, REQUEST_REDIRECT)]) {
            ports.extend(end.bridges_below(&switch).pop().map(|port| (port, bit)));
        }
    }
    with_bits(ports)
}

/// The addresses of the bridges that have any of their given ACS bits set.
fn with_bits(bridges: impl IntoIterator<Item = (Function, u16)>) -> Option<Vec<String>> {
    let mut found = Vec::new();
    for (bridge, bits) in bridges {
        if acs_control(&std::fs::read(bridge.folder.join("config")).ok()?)? & bits != 0 {
            found.push(bridge.address().to_owned());
        }
    }
    Some(sorted(found))
}

fn sorted(mut addresses: Vec<String>) -> Vec<String> {
    addresses.sort();
    addresses.dedup();
    addresses
}

/// From a function's configuration space: 0 without ACS, and `None` where only its start may be read.
pub(super) fn acs_control(config: &[u8]) -> Option<u16> {
    if config.len() == EXTENDED_CAPABILITIES_AT {
        return Some(0);
    }
    let word = |at: usize| Some(u32::from_le_bytes(*config.get(at..)?.first_chunk()?));
    let mut at = EXTENDED_CAPABILITIES_AT;
    // A broken list may loop.
    for _ in 0..1024 {
        let header = word(at)?;
        if header & 0xffff == ACS {
            return Some((word(at + 4)? >> 16) as u16);
        }
        at = (header >> 20) as usize & !3;
        if at < EXTENDED_CAPABILITIES_AT {
            break;
        }
    }
    Some(0)
}
