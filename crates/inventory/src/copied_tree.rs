//! A snapshot of another machine, or of an earlier moment, from a copy of its files.

use std::io;
use std::path::Path;

use model::Machine;
use model::snapshot::{Snapshot, SnapshotPart};

use crate::files::read;
use crate::tree::SystemTree;

/// Takes a snapshot from a copy of a machine's `sys` and `proc` folders, which lie beneath `root`.
///
/// The copy should keep its symbolic links, because they lead from a device to its PCI function. It
/// may be partial. Whatever it lacks is unknown in the snapshot, and so is whatever no file holds:
/// IP addresses, MTUs, priority flow control, limits, and whether a program may open a device.
///
/// It fails only if `root` has no `sys` folder.
pub fn snapshot_of_tree(root: &Path) -> io::Result<Snapshot> {
    let tree = SystemTree::at(root);
    if let Err(error) = std::fs::read_dir(tree.path("sys")) {
        let message = format!("{} holds no copy of /sys: {error}", root.display());
        return Err(io::Error::new(error.kind(), message));
    }
    let (ports, unusable) = tree.all_ports(&[], "the copy does not hold its ports");
    let lists_no_device = tree.path("sys/class/infiniband").exists() && tree.devices().is_empty();
    let unread = [
        Some(SnapshotPart::Addresses),
        Some(SnapshotPart::CounterRises),
        (ports.is_empty() && !lists_no_device).then_some(SnapshotPart::Ports),
        (!tree.path("sys/module").exists()).then_some(SnapshotPart::KernelModules),
    ];
    let machine = Machine {
        name: read(tree.path("proc/sys/kernel/hostname")).unwrap_or_default(),
        kernel: read(tree.path("proc/sys/kernel/osrelease")).unwrap_or_default(),
        no_ports_because: lists_no_device.then(|| "the kernel lists no RDMA device".into()),
        unusable,
        ..tree.machine(ports)
    };
    let snapshot = tree.snapshot(machine, |port| tree.counters(&port.name));
    Ok(Snapshot { unread: unread.into_iter().flatten().collect(), ..snapshot })
}

#[cfg(test)]
mod tests;
