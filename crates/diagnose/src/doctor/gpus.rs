//! What can keep the rails from reaching the GPUs' memory directly (GPUDirect RDMA).

use model::machine::Port;
use model::snapshot::{DeviceSnapshot, Snapshot, SnapshotPart};
use model::{Cause, Confidence, Finding, Severity, shell};

use super::names::names;

/// We cannot see whether any program here uses GPU memory, so each finding is only possible.
fn finding(rule: &'static str, summary: impl Into<String>, severity: Severity) -> Finding {
    Finding::new(rule, Cause::GPU_DIRECT, summary)
        .severity(severity)
        .confidence(Confidence::Possible)
}

/// The rails that `is_affected` picks, each with its device. A machine without GPUs has none.
fn rails_where(
    snapshot: &Snapshot,
    is_affected: fn(&Port, &DeviceSnapshot) -> bool,
) -> (Vec<&Port>, Vec<&DeviceSnapshot>) {
    let rails = snapshot.machine.rails().into_iter().filter(|_| snapshot.gpus.is_some());
    let rails = rails.filter_map(|port| Some((port, snapshot.device(&port.name.device)?)));
    rails.filter(|(port, device)| is_affected(port, device)).unzip()
}

pub(super) fn peer_memory(snapshot: &Snapshot) -> Option<Finding> {
    let gpus = snapshot.gpus.as_ref().filter(|_| snapshot.has_read(SnapshotPart::KernelModules))?;
    let summary = "No peer-memory module is loaded, so only programs that use dma-buf can register GPU memory";
    let finding = finding("gpu.no-peer-memory", summary, Severity::Info)
        .next_command("As root", "modprobe nvidia-peermem");
    (gpus.nvidia > 0 && gpus.peer_memory_module.is_none()).then_some(finding)
}

pub(super) fn acs(snapshot: &Snapshot) -> Option<Finding> {
    let (ports, devices) = rails_where(snapshot, |_, it| !it.redirecting_bridges.is_empty());
    let first = shell::name(&devices.first()?.redirecting_bridges[0], "ADDRESS");
    let names = names(&ports);
    let summary = format!(
        "PCIe ACS sends traffic between a GPU and {names} through the CPU, which slows or fails it"
    );
    let line = |it: &&DeviceSnapshot| {
        format!("for {}, it is on at {}", it.name, it.redirecting_bridges.join(", "))
    };
    let step = "Unless virtual machines need it, turn it off in the BIOS, or for each";
    let finding = finding("gpu.acs", summary, Severity::Warning)
        .next_command(step, format!("setpci -s {first} ECAP_ACS+6.w=0"));
    Some(finding.evidence_lines(devices.iter().map(line)))
}

pub(super) fn data_direct(snapshot: &Snapshot) -> Option<Finding> {
    let bridges = &snapshot.gpus.as_ref()?.data_direct_bridges;
    let summary = "PCIe ACS is not set as Data Direct requires";
    let finding = finding("gpu.data-direct-acs", summary, Severity::Warning)
        .evidence(format!("it redirects at {}", bridges.join(", ")))
        .next_command("Do not turn it off. To see the right settings, as root", "rdma_topo check");
    (!bridges.is_empty()).then_some(finding)
}

/// Without this note, the user would take our silence about ACS to mean that it is set well.
pub(super) fn unread_acs(snapshot: &Snapshot) -> Option<Finding> {
    let summary = "Only root can see whether PCIe ACS is in the way of GPU memory";
    let finding = finding("gpu.acs-unread", summary, Severity::Info).next("Run this again as root");
    snapshot.gpus.as_ref()?.redirecting_bridges.is_none().then_some(finding)
}

/// Data Direct needs the IOMMU, so its rails are left out. For rails that are not beside a GPU, as
/// on Grace, it is only a note: their traffic passes through the CPU anyway.
pub(super) fn iommu(snapshot: &Snapshot) -> Option<Finding> {
    let (ports, _) = rails_where(snapshot, |port, device| {
        device.iommu_translates == Some(true) && !port.adapter.data_direct
    });
    let severity =
        if ports.first()?.adapter.beside_gpu { Severity::Warning } else { Severity::Info };
    let summary = "The IOMMU translates the adapter's addresses, which may keep it from GPU memory";
    let finding = finding("gpu.iommu", summary, severity)
        .evidence(format!("it does so for {}", names(&ports)))
        .next("On x86, add iommu=pt to the kernel's command line");
    Some(finding)
}
