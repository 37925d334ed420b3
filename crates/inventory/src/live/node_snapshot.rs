//! A snapshot of the node, and not of what this process may do on it.

use model::Fault;
use model::machine::Counters;
use model::snapshot::{IdleAdapter, Snapshot, SnapshotPart};

use super::machine::addresses;
use super::snapshot::ask_the_kernel;
use crate::files::read;
use crate::process;
use crate::tree::SystemTree;

/// Reads what [`take_snapshot`](super::take_snapshot) does, but for the counters, the libraries and
/// this process's rights and limits. It opens no device, so it works without /dev/infiniband.
///
/// It fails if the process has run out of files, as every device would then seem to be gone.
pub fn take_node_snapshot() -> Result<Snapshot, Fault> {
    rdma::ensure_spare_files()?;
    let tree = SystemTree::live();
    let addresses = addresses(&tree)?;
    let (mut ports, unusable) =
        tree.all_ports(&addresses, "the kernel gives no state for its ports");
    let mut unread = vec![SnapshotPart::CounterRises];
    // A container may have been given a port's interface, whose addresses and speed we then lack.
    for port in ports.iter_mut().filter(|port| tree.is_in_other_namespace(port)) {
        port.bits_per_second = None;
        unread.push(SnapshotPart::Addresses);
    }
    unread.dedup();
    let mut machine = model::Machine { unusable, addresses, ..tree.machine(ports) };
    (machine.name, machine.kernel) = process::name_and_kernel();
    if machine.ports.is_empty() {
        let why =
            machine.unusable.values().next().map_or("the kernel lists no RDMA device", |it| it);
        machine.no_ports_because = Some(why.to_owned());
    }
    let mut snapshot = Snapshot { unread, ..tree.snapshot(machine, |_| Counters::new()) };
    // In the kernel's exclusive mode, a device that a container was given is seen only there.
    let is_exclusive =
        read(tree.path("sys/module/ib_core/parameters/netns_mode")).as_deref() == Some("N");
    if is_exclusive {
        let rails: Vec<_> =
            snapshot.machine.rails().iter().map(|it| it.adapter.model.clone()).collect();
        let may_be_a_rail = |it: &mut IdleAdapter| {
            it.driver.is_some() && (rails.is_empty() || rails.contains(&it.model))
        };
        let why = "its RDMA device is not seen here, and a container may have it";
        let unseen: Vec<_> = snapshot
            .idle_adapters
            .extract_if(.., may_be_a_rail)
            .map(|it| (it.address, why.to_owned()))
            .collect();
        snapshot.unread.extend(
            [SnapshotPart::Ports, SnapshotPart::OtherPorts].iter().filter(|_| !unseen.is_empty()),
        );
        snapshot.machine.unusable.extend(unseen);
    }
    ask_the_kernel(&mut snapshot);
    Ok(snapshot)
}
