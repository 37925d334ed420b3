//! Modules, device files, libraries and providers: what stands between an adapter and a program.

use model::machine::LinkKind;
use model::snapshot::{DeviceSnapshot, FileAccess, IdleAdapter, Snapshot, Unusable};
use model::{Cause, Confidence, Finding, Severity};

use crate::advice::package;

const IN_A_CONTAINER: &str = "In a container, pass it in (docker run --device /dev/infiniband), or use the RDMA device plugin of Kubernetes";

pub(super) fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = Vec::new();
    // What spoils one device among several that work is no failure.
    let severity = if snapshot.machine.ports.is_empty() { Severity::Error } else { Severity::Info };
    let (lost, idle): (Vec<_>, Vec<_>) =
        snapshot.idle_adapters.iter().partition(|it| is_lost_rail(it, snapshot));
    findings.extend(idle_adapters(&lost).map(|finding| finding.severity(Severity::Warning)));
    findings.extend(idle_adapters(&idle).map(|finding| finding.severity(severity)));
    if snapshot.devices.is_empty() {
        return findings;
    }
    for (library, error) in &snapshot.missing_libraries {
        let finding =
            Finding::new("TODO", Cause::SOFTWARE_MISSING, format!("{library} cannot be loaded"))
                .severity(if library.starts_with("librdmacm") {
                    severity_without_cm(snapshot)
                } else {
                    Severity::Error
                })
                .evidence(error)
                .next(format!(
                    "Install it. On Debian and Ubuntu: apt install {}",
                    package(library)
                ));
        findings.push(finding);
    }
    let has_verbs = !snapshot.missing_libraries.keys().any(|name| name.starts_with("libibverbs"));
    let has_ports = |device: &&DeviceSnapshot| {
        snapshot.machine.ports.iter().any(|port| port.name.device == device.name)
    };
    let unused = snapshot.devices.iter().filter(|device| !has_ports(device));
    let (elsewhere, unused): (Vec<&DeviceSnapshot>, Vec<&DeviceSnapshot>) =
        unused.partition(|it| it.unusable == Some(Unusable::OtherNamespace));
    findings.extend(other_namespace(&elsewhere).map(|finding| finding.severity(severity)));
    // Nobody withholds a device by giving its file and then making it fail.
    let (broken, unused): (Vec<&DeviceSnapshot>, Vec<&DeviceSnapshot>) = unused
        .into_iter()
        .partition(|it| it.unusable == Some(Unusable::Failed) && it.access == FileAccess::Usable);
    findings
        .extend(failed(&broken, snapshot).map(|it| it.severity(severity.min(Severity::Warning))));
    for access in
        [FileAccess::NoModule, FileAccess::Missing, FileAccess::Forbidden, FileAccess::Usable]
    {
        let devices: Vec<&DeviceSnapshot> =
            unused.iter().copied().filter(|it| it.access == access).collect();
        if !devices.is_empty() && (has_verbs || access != FileAccess::Usable) {
            findings.push(unusable(&devices, access).severity(severity));
        }
    }
    findings.extend(
        connection_manager(snapshot)
            .filter(|_| snapshot.machine.ports.iter().any(|port| port.supports_connections())),
    );
    findings
}

/// Whether it is like the rails, and no driver has taken it. One with a driver may only have its
/// RDMA device in another network namespace.
fn is_lost_rail(adapter: &IdleAdapter, snapshot: &Snapshot) -> bool {
    let rails = snapshot.machine.rails();
    let is_alike =
        rails.iter().any(|it| it.adapter.beside_gpu && it.adapter.model == adapter.model);
    adapter.driver.is_none() && adapter.beside_gpu && is_alike
}

fn idle_adapters(adapters: &[&IdleAdapter]) -> Option<Finding> {
    let first = adapters.first()?;
    let module = match first.driver.as_deref() {
        Some("mlx4_core") => "mlx4_ib",
        Some("mlx5_core") => "mlx5_ib",
        Some("bnxt_en") => "bnxt_re",
        Some("ice" | "i40e") => "irdma",
        _ => "MODULE (lspci -k names it)",
    };
    let mut finding = Finding::new("TODO", Cause::SOFTWARE_MISSING, "An adapter is on the PCI bus, and has no RDMA device")
        .confidence(Confidence::Likely)
        .next(format!("Load its driver, and read what that says: modprobe {module}; dmesg | tail"))
        .next("That is as it should be for a device of another network namespace, or an adapter that is used only for Ethernet");
    finding.evidence.extend(adapters.iter().map(|adapter| match &adapter.driver {
        Some(driver) => format!("{} is driven by {driver}", adapter.address),
        None => format!("{} has no driver", adapter.address),
    }));
    Some(finding)
}

fn names(devices: &[&DeviceSnapshot]) -> String {
    devices.iter().map(|device| &*device.name).collect::<Vec<_>>().join(", ")
}

fn other_namespace(devices: &[&DeviceSnapshot]) -> Option<Finding> {
    let summary = format!("The net device of {} is in another network namespace", names(devices));
    (!devices.is_empty()).then(|| {
        Finding::new("TODO", Cause::GID_UNUSABLE, summary)
            .evidence("a RoCE or iWARP port has no usable GID without its net device")
            .next("To use it in a container, share the host's network (docker run --network host), or give the container an interface on that adapter")
    })
}

fn failed(devices: &[&DeviceSnapshot], snapshot: &Snapshot) -> Option<Finding> {
    let reason = snapshot.machine.unusable.get(&devices.first()?.name);
    let mut finding = Finding::new(
        "TODO",
        Cause::DEVICE_ACCESS,
        format!("{} cannot be opened", names(devices)),
    )
    .next("Check that the libraries and the driver come from one source, and read: dmesg | tail");
    finding.evidence.extend(reason.cloned());
    Some(finding)
}

fn unusable(devices: &[&DeviceSnapshot], access: FileAccess) -> Finding {
    let names = names(devices);
    let files = devices
        .iter()
        .filter_map(|device| Some(format!("/dev/infiniband/{}", device.file.as_ref()?)));
    let files =
        files.map(|file| model::shell::word(&file).into_owned()).collect::<Vec<_>>().join(" ");
    match access {
        FileAccess::NoModule => {
            Finding::new("TODO", Cause::SOFTWARE_MISSING, format!("The kernel offers programs no way to {names}"))
                .next("Load the module for that: modprobe ib_uverbs")
        }
        FileAccess::Missing => Finding::new("TODO", Cause::DEVICE_ACCESS, format!("The kernel has {names}, and /dev has no file for it"))
            .evidence(format!("missing: {files}"))
            .next(IN_A_CONTAINER)
            .next("On a host, have udev make it: udevadm trigger"),
        FileAccess::Forbidden => Finding::new("TODO", Cause::DEVICE_ACCESS, format!("This user may not open {names}"))
            .next(format!("As root: chmod a+rw {files}"))
            .next(IN_A_CONTAINER),
        _ => Finding::new("TODO", Cause::SOFTWARE_MISSING, format!("libibverbs has no provider for {names}"))
            .confidence(Confidence::Likely)
            .evidence(format!("the kernel has it and {files} may be opened, but libibverbs does not list it"))
            .next("Install the providers, from the same source as libibverbs. On Debian and Ubuntu: apt install ibverbs-providers"),
    }
}

/// Containers often lack rdma_cm, and their jobs connect through verbs alone. iWARP cannot.
fn severity_without_cm(snapshot: &Snapshot) -> Severity {
    let is_needed = snapshot.machine.rails().iter().any(|port| port.kind == LinkKind::Iwarp);
    if is_needed { Severity::Warning } else { Severity::Info }
}

fn connection_manager(snapshot: &Snapshot) -> Option<Finding> {
    let (cause, why, fix) = match snapshot.cm_file {
        FileAccess::NoModule => {
            (Cause::SOFTWARE_MISSING, "its module is not loaded", "modprobe rdma_ucm")
        }
        FileAccess::Missing => {
            (Cause::DEVICE_ACCESS, "/dev/infiniband/rdma_cm is missing", IN_A_CONTAINER)
        }
        FileAccess::Forbidden => (
            Cause::DEVICE_ACCESS,
            "this user may not open its file",
            "As root: chmod a+rw /dev/infiniband/rdma_cm",
        ),
        FileAccess::Usable | FileAccess::Unknown => return None,
    };
    Some(
        Finding::new("TODO", cause, format!("Programs cannot use rdma_cm: {why}"))
            .severity(severity_without_cm(snapshot))
            .evidence("NFS, NVMe and iWARP need it; NCCL and most MPI libraries do not")
            .next(fix),
    )
}
