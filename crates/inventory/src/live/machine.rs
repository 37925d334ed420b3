//! What every run needs to know of its machine.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use model::feature::Feature;
use model::machine::Address;
use model::snapshot::Unusable;
use model::{Fault, Machine};

use super::devices::{OpenedDevices, is_out_of_files};
use crate::process;
use crate::tree::SystemTree;

/// Reads this machine's ports, addresses, libraries and limits.
///
/// A machine without RDMA is no error: it has no ports, and [`Machine::no_ports_because`] says why.
/// The call fails only if the process has run out of files, or cannot list its IP addresses.
pub fn read_machine() -> Result<Machine, Fault> {
    read_with_reasons(&SystemTree::live()).map(|(machine, _)| machine)
}

/// Also gives the kind of reason for each device in [`Machine::unusable`].
pub fn read_with_reasons(
    tree: &SystemTree,
) -> Result<(Machine, BTreeMap<String, Unusable>), Fault> {
    rdma::ensure_spare_files()?;
    let addresses = addresses(tree)?;
    let mut opened = OpenedDevices::open_all(tree, &addresses)?;
    let mut machine = tree.machine(std::mem::take(&mut opened.ports));
    if machine.ports.is_empty() {
        machine.no_ports_because = Some(opened.why_no_ports(tree, machine.has_idle_adapter));
    } else {
        machine.no_cm_because = why_no_cm()?;
    }
    (machine.name, machine.kernel) = process::name_and_kernel();
    // This must follow `why_no_cm`, which loads librdmacm. Only loaded libraries are listed.
    machine.libraries = process::libraries();
    machine.limits = process::limits();
    machine.features = Feature::ALL.iter().map(|it| it.name().to_owned()).collect();
    machine.numa_nodes = crate::numa::usable_nodes(tree);
    machine.addresses = addresses;
    let mut kinds = BTreeMap::new();
    for (name, (kind, why)) in opened.unusable {
        machine.withheld_devices += u32::from(kind != Unusable::Failed);
        machine.unusable.insert(name.clone(), why);
        kinds.insert(name, kind);
    }
    let rails = || machine.rails().iter().map(|it| it.name.to_string()).collect::<Vec<_>>();
    log::debug!("with {} GPUs, the rails are [{}]", machine.gpu_count, rails().join(", "));
    Ok((machine, kinds))
}

pub(super) fn addresses(tree: &SystemTree) -> Result<Vec<Address>, Fault> {
    let found = if_addrs::get_if_addrs().map_err(|error| Fault::call("getifaddrs", error))?;
    let address = |found: if_addrs::Interface| {
        let prefix = match &found.addr {
            if_addrs::IfAddr::V4(v4) => v4.prefixlen,
            if_addrs::IfAddr::V6(v6) => v6.prefixlen,
        };
        // A second IPv4 address may carry a label, as in `ib0:1`.
        let interface = found.name.split(':').next().unwrap_or_default();
        tree.address(found.ip(), prefix, interface, found.index.unwrap_or(0))
    };
    Ok(found.into_iter().map(address).collect())
}

fn why_no_cm() -> Result<Option<String>, Fault> {
    const FILE: &str = "/dev/infiniband/rdma_cm";
    if let Err(fault) = rdma::cm::library() {
        return Ok(Some(fault.to_string()));
    }
    // Opening the file is cheap. If that fails we ask librdmacm, which also tries other paths.
    let Err(error) = std::fs::OpenOptions::new().read(true).write(true).open(FILE) else {
        return Ok(None);
    };
    match rdma::cm::EventChannel::new() {
        Ok(_) => Ok(None),
        Err(fault) if is_out_of_files(&fault) => Err(fault),
        Err(_) => Ok(Some(match error.kind() {
            ErrorKind::NotFound => format!("{FILE} is missing"),
            ErrorKind::PermissionDenied => format!("this user may not open {FILE}"),
            _ => format!("{FILE} cannot be opened: {error}"),
        })),
    }
}
