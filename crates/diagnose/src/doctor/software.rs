//! What a program needs to reach an adapter: kernel modules, device files, libraries and providers.

use itertools::Itertools;
use model::fault::soname;
use model::machine::{LinkKind, Port};
use model::snapshot::{DeviceSnapshot, FileAccess, IdleAdapter, Snapshot, SnapshotPart, Unusable};
use model::{Cause, Confidence, Finding, NextStep, Severity, shell};

use crate::advice::package;

const IN_A_CONTAINER: &str = "In a container, pass it in (docker run --device /dev/infiniband), or use the RDMA device plugin of Kubernetes";

/// An adapter that cannot be used is an error only if no other one can.
fn severity(snapshot: &Snapshot) -> Severity {
    if snapshot.machine.ports.is_empty() { Severity::Error } else { Severity::Info }
}

pub(super) fn no_device(snapshot: &Snapshot) -> Option<Finding> {
    let machine = &snapshot.machine;
    if machine.network_ports().next().is_some() || !snapshot.has_read(SnapshotPart::Ports) {
        return None;
    }
    let finding = |rule, summary| {
        Finding::new(rule, Cause::NO_RDMA_DEVICE, summary)
            .next_command("If an adapter is fitted, see what its driver says", "lspci -k; dmesg")
    };
    let soft_roce = "rdma link add rxe0 type rxe netdev INTERFACE";
    Some(match machine.ports.is_empty() {
        true => finding("device.none", "There is no RDMA device")
            .evidence(machine.no_rdma_because().unwrap_or_default())
            .next_command("To try RDMA on plain Ethernet, as root", soft_roce),
        false => finding("device.only-nvswitch", "No RDMA port leads out of this machine")
            .evidence("its only ports lead to its own NVSwitches"),
    })
}

/// An adapter that should have been a rail is a warning, even if the other rails work.
pub(super) fn idle_adapters(snapshot: &Snapshot) -> Vec<Finding> {
    let rails = snapshot.machine.rails();
    // An adapter that has a driver may only have its RDMA device in another network namespace.
    let is_lost_rail = |adapter: &&IdleAdapter| {
        let is_alike =
            |rail: &&Port| rail.adapter.beside_gpu && rail.adapter.model == adapter.model;
        adapter.driver.is_none() && adapter.beside_gpu && rails.iter().any(is_alike)
    };
    let (lost, others): (Vec<_>, Vec<_>) = snapshot.idle_adapters.iter().partition(is_lost_rail);
    idle(&lost, Severity::Warning).into_iter().chain(idle(&others, severity(snapshot))).collect()
}

fn idle(adapters: &[&IdleAdapter], severity: Severity) -> Option<Finding> {
    let module = match adapters.first()?.driver.as_deref() {
        Some("mlx4_core") => "mlx4_ib",
        Some("mlx5_core") => "mlx5_ib",
        Some("bnxt_en") => "bnxt_re",
        Some("ice" | "i40e") => "irdma",
        _ => "MODULE (lspci -k names it)",
    };
    let mut finding = Finding::new("device.idle-adapter", Cause::SOFTWARE_MISSING, "An adapter is on the PCI bus, and has no RDMA device")
        .severity(severity)
        .confidence(Confidence::Likely)
        .next_command("Load its driver, and read what that says", format!("modprobe {module}; dmesg | tail"))
        .next("That is as it should be for a device of another network namespace, or an adapter that is used only for Ethernet");
    finding.evidence.extend(adapters.iter().map(|adapter| match &adapter.driver {
        Some(driver) => format!("{} is driven by {driver}", adapter.address),
        None => format!("{} has no driver", adapter.address),
    }));
    Some(finding)
}

/// A machine whose kernel has no RDMA device does not need the libraries.
pub(super) fn missing_libraries(snapshot: &Snapshot) -> Vec<Finding> {
    let finding = |(library, error): (&String, &String)| {
        let is_cm = library == soname::CM;
        let install = format!("apt install {}", package(library));
        let summary = format!("{library} cannot be loaded");
        Finding::new("software.library", Cause::SOFTWARE_MISSING, summary)
            .severity(if is_cm { severity_without_cm(snapshot) } else { Severity::Error })
            .evidence(error)
            .next_command("Install it. On Debian and Ubuntu", install)
    };
    let missing = snapshot.missing_libraries.iter();
    missing.filter(|_| !snapshot.devices.is_empty()).map(finding).collect()
}

/// What keeps this process from using one of the kernel's devices.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Obstacle {
    OtherNamespace,
    OpenFailed,
    NoModule,
    NoFile,
    Forbidden,
    NoProvider,
}

/// Devices that have the same obstacle share one finding.
pub(super) fn unusable_devices(snapshot: &Snapshot) -> Vec<Finding> {
    let has_verbs = !snapshot.missing_libraries.contains_key(soname::VERBS);
    let obstacle = |device: &DeviceSnapshot| match (device.unusable, device.access) {
        _ if snapshot.machine.ports.iter().any(|port| port.name.device == device.name) => None,
        (Some(Unusable::OtherNamespace), _) => Some(Obstacle::OtherNamespace),
        (_, FileAccess::NoModule) => Some(Obstacle::NoModule),
        (_, FileAccess::Missing) => Some(Obstacle::NoFile),
        (_, FileAccess::Forbidden) => Some(Obstacle::Forbidden),
        (Some(Unusable::Failed), _) => Some(Obstacle::OpenFailed),
        (_, FileAccess::Usable) => has_verbs.then_some(Obstacle::NoProvider),
        (_, FileAccess::Unknown) => None,
    };
    let groups =
        snapshot.devices.iter().filter_map(|it| Some((obstacle(it)?, it))).into_group_map();
    let groups = groups.into_iter().sorted_by_key(|(obstacle, _)| *obstacle);
    groups.map(|(obstacle, devices)| unusable(obstacle, &devices, snapshot)).collect()
}

fn unusable(obstacle: Obstacle, devices: &[&DeviceSnapshot], snapshot: &Snapshot) -> Finding {
    let names = devices.iter().map(|device| &device.name).join(", ");
    let path = |file| shell::word(&format!("/dev/infiniband/{file}")).into_owned();
    let files = devices.iter().filter_map(|device| device.file.as_ref()).map(path).join(" ");
    let finding =
        |rule, cause, summary| Finding::new(rule, cause, summary).severity(severity(snapshot));
    match obstacle {
        Obstacle::OtherNamespace => finding("device.other-namespace", Cause::GID_UNUSABLE, format!("The net device of {names} is in another network namespace"))
            .evidence("a RoCE or iWARP port has no usable GID without its net device")
            .next("To use it in a container, share the host's network (docker run --network host), or give the container an interface on that adapter"),
        // The other obstacles may be intended, as in a container. This one never is.
        Obstacle::OpenFailed => finding("device.open-failed", Cause::DEVICE_ACCESS, format!("{names} cannot be opened"))
            .severity(severity(snapshot).min(Severity::Warning))
            .evidence_lines(snapshot.machine.unusable.get(&devices[0].name))
            .next_command("Check that the libraries and the driver come from one source, and read", "dmesg | tail"),
        Obstacle::NoModule => finding("software.no-uverbs", Cause::SOFTWARE_MISSING, format!("The kernel offers programs no way to {names}"))
            .next_command("Load the module for that", "modprobe ib_uverbs"),
        Obstacle::NoFile => finding("device.no-file", Cause::DEVICE_ACCESS, format!("The kernel has {names}, and /dev has no file for it"))
            .evidence(format!("missing: {files}"))
            .next(IN_A_CONTAINER)
            .next_command("On a host, have udev make it", "udevadm trigger"),
        Obstacle::Forbidden => finding("device.forbidden", Cause::DEVICE_ACCESS, format!("This user may not open {names}"))
            .next_command("As root", format!("chmod a+rw {files}"))
            .next(IN_A_CONTAINER),
        Obstacle::NoProvider => finding("software.no-provider", Cause::SOFTWARE_MISSING, format!("libibverbs has no provider for {names}"))
            .confidence(Confidence::Likely)
            .evidence(format!("the kernel has it and {files} may be opened, but libibverbs does not list it"))
            .next_command("Install the providers, from the same source as libibverbs. On Debian and Ubuntu", "apt install ibverbs-providers"),
    }
}

/// Containers often lack rdma_cm, and their jobs connect through verbs alone. iWARP cannot do that.
fn severity_without_cm(snapshot: &Snapshot) -> Severity {
    let is_needed = snapshot.machine.rails().iter().any(|port| port.kind == LinkKind::Iwarp);
    if is_needed { Severity::Warning } else { Severity::Info }
}

pub(super) fn connection_manager(snapshot: &Snapshot) -> Option<Finding> {
    let as_root = NextStep::with_command("As root", "chmod a+rw /dev/infiniband/rdma_cm");
    let load = NextStep::with_command("Load it", "modprobe rdma_ucm");
    let (cause, why, step) = match snapshot.cm_file {
        FileAccess::NoModule => (Cause::SOFTWARE_MISSING, "its module is not loaded", load),
        FileAccess::Missing => {
            (Cause::DEVICE_ACCESS, "/dev/infiniband/rdma_cm is missing", IN_A_CONTAINER.into())
        }
        FileAccess::Forbidden => (Cause::DEVICE_ACCESS, "this user may not open its file", as_root),
        FileAccess::Usable | FileAccess::Unknown => return None,
    };
    let finding =
        Finding::new("software.no-rdma-cm", cause, format!("Programs cannot use rdma_cm: {why}"))
            .severity(severity_without_cm(snapshot))
            .evidence("NFS, NVMe and iWARP need it; NCCL and most MPI libraries do not")
            .next(step);
    snapshot.machine.ports.iter().any(Port::supports_connections).then_some(finding)
}
