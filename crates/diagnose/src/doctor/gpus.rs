//! What stands between the rails and the GPUs' memory.

use model::machine::Port;
use model::shell;
use model::snapshot::{DeviceSnapshot, Gpus, Snapshot};
use model::{Cause, Confidence, Finding, Severity};

use super::names::names;

fn finding(summary: impl Into<String>, severity: Severity) -> Finding {
    Finding::new("TODO", Cause::GPU_DIRECT, summary)
        .severity(severity)
        .confidence(Confidence::Possible)
}

pub(super) fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let Some(gpus) = &snapshot.gpus else { return Vec::new() };
    let rails = snapshot.machine.rails().into_iter();
    let rails: Vec<(&Port, &DeviceSnapshot)> =
        rails.filter_map(|port| Some((port, snapshot.device(&port.name.device)?))).collect();
    let found =
        [peer_memory(gpus), acs(&rails), data_direct(gpus), unread_acs(gpus), iommu(&rails)];
    found.into_iter().flatten().collect()
}

fn peer_memory(gpus: &Gpus) -> Option<Finding> {
    let summary = "No peer-memory module is loaded, so only programs that use dma-buf can register GPU memory";
    (gpus.nvidia > 0 && gpus.peer_memory_module.is_none())
        .then(|| finding(summary, Severity::Info).next("As root: modprobe nvidia-peermem"))
}

fn acs(rails: &[(&Port, &DeviceSnapshot)]) -> Option<Finding> {
    let held = || rails.iter().filter(|(_, device)| !device.redirecting_bridges.is_empty());
    let first = shell::name(&held().next()?.1.redirecting_bridges[0], "ADDRESS");
    let summary = format!(
        "PCIe ACS sends traffic between a GPU and {} through the CPU, which slows or fails it",
        names(&held().map(|&(port, _)| port).collect::<Vec<_>>())
    );
    let line = |(_, device): &(&Port, &DeviceSnapshot)| {
        format!("for {}, it is on at {}", device.name, device.redirecting_bridges.join(", "))
    };
    let finding = finding(summary, Severity::Warning).next(format!(
        "Unless virtual machines need it, turn it off in the BIOS, or for each: setpci -s {first} ECAP_ACS+6.w=0"
    ));
    Some(Finding { evidence: held().map(line).collect(), ..finding })
}

fn data_direct(gpus: &Gpus) -> Option<Finding> {
    (!gpus.data_direct_bridges.is_empty()).then(|| {
        finding("PCIe ACS is not set as Data Direct requires", Severity::Warning)
            .evidence(format!("it redirects at {}", gpus.data_direct_bridges.join(", ")))
            .next("Do not turn it off. To see the right settings, as root: rdma_topo check")
    })
}

fn unread_acs(gpus: &Gpus) -> Option<Finding> {
    gpus.redirecting_bridges.is_none().then(|| {
        finding("Only root can see whether PCIe ACS is in the way of GPU memory", Severity::Info)
            .next("Run this again as root")
    })
}

/// Data Direct needs the IOMMU. Where the traffic passes through the CPU anyway, as on Grace, a
/// translating one is usual.
fn iommu(rails: &[(&Port, &DeviceSnapshot)]) -> Option<Finding> {
    let translated = rails.iter().filter(|(_, device)| device.iommu_translates == Some(true));
    let ports: Vec<&Port> =
        translated.map(|it| it.0).filter(|it| !it.adapter.data_direct).collect();
    let severity =
        if ports.first()?.adapter.beside_gpu { Severity::Warning } else { Severity::Info };
    let summary = "The IOMMU translates the adapter's addresses, which may keep it from GPU memory";
    Some(
        finding(summary, severity)
            .evidence(format!("it does so for {}", names(&ports)))
            .next("On x86, add iommu=pt to the kernel's command line"),
    )
}
