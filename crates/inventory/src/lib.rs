//! What this machine has: its ports, addresses, libraries, limits and counters.

mod adapter;
mod checkup;
mod counter_watch;
#[allow(unsafe_code)]
mod ethtool;
mod load;
mod netlink;
mod numa;
mod pci;
mod ports;
mod process;
mod sysfs;
#[cfg(test)]
mod test_tree;

use std::collections::BTreeMap;

pub use checkup::{WATCH_TIME, take_snapshot};
pub use counter_watch::{CounterWatch, PortsWatch};
pub use load::{available_memory, busy_time, ip_counters};
use model::machine::{Address, Counters, Port, PortName};
use model::snapshot::Unusable;
use model::{Fault, Machine};
pub use numa::placement;
pub use process::{
    children_cpu_ns, host_name, libraries, raise_soft_limits, restore_limits_in,
    return_free_memory, share_one_heap,
};
use sysfs::Sysfs;

/// Looks at the machine. Having no RDMA is an answer; only running out of files is a fault.
pub fn read_machine() -> Result<Machine, Fault> {
    describe_with_reasons().map(|(machine, _)| machine)
}

/// Also gives the kind of reason for each device in `Machine::unusable`.
fn describe_with_reasons() -> Result<(Machine, BTreeMap<String, Unusable>), Fault> {
    rdma::ensure_spare_files()?;
    let sysfs = Sysfs::system();
    let addresses = addresses(&sysfs)?;
    let found = ports::find(&sysfs, &addresses)?;
    // Before `libraries`, which lists librdmacm only once it is loaded.
    let no_cm_because = if found.ports.is_empty() { None } else { why_no_cm()? };
    let (name, kernel) = process::name_and_kernel();
    let kinds = found.unusable.iter().map(|(name, (kind, _))| (name.clone(), *kind)).collect();
    let machine = Machine {
        name,
        kernel,
        ports: found.ports,
        withheld_devices: (found.unusable.len() - found.broken_devices) as u32,
        gpu_count: found.gpu_count as u32,
        unusable: found.unusable.into_iter().map(|(name, (_, why))| (name, why)).collect(),
        has_idle_adapter: found.has_idle_adapter,
        no_ports_because: found.no_ports_because,
        no_cm_because,
        addresses,
        libraries: libraries(),
        limits: process::limits(),
    };
    Ok((machine, kinds))
}

/// A port's counters as they stand.
pub fn counters(port: &PortName) -> Counters {
    Sysfs::system().counters(port)
}

/// A port's counters with its interface's.
pub fn port_counters(port: &Port) -> Counters {
    let mut all = counters(&port.name);
    all.extend(port.addresses.iter().take(1).flat_map(|it| interface_counters(&it.interface)));
    all
}

/// The counters that rose. One that was reset meanwhile tells nothing.
pub fn rises(before: &Counters, now: &Counters) -> Counters {
    let rise = |(name, now): (&String, &u64)| {
        let rise = now.checked_sub(*before.get(name)?)?;
        (rise > 0).then(|| (name.clone(), rise))
    };
    now.iter().filter_map(rise).collect()
}

/// An interface's drops and errors, and its driver's counts of pause frames.
pub fn interface_counters(interface: &str) -> Counters {
    let sysfs = Sysfs::system();
    let mut counters = sysfs.interface_counters(interface);
    for physical in sysfs.physical_interfaces(interface) {
        for (name, value) in crate::ethtool::statistics(&physical) {
            if name.contains("pause") || name.contains("xoff") {
                *counters.entry(format!("ethtool/{name}")).or_default() += value;
            }
        }
    }
    counters
}

/// Whether sysfs says that a port is not active. A port that it does not list is not known to be.
pub fn is_down(port: &PortName) -> bool {
    Sysfs::system().is_down(port)
}

/// Whether queue pair 1, through which the connection manager talks, is known to be in error.
pub fn is_management_queue_dead(port: &PortName) -> bool {
    crate::netlink::management_queues().get(port) == Some(&"ERR")
}

/// Whether the device is a driver that does an adapter's work on the CPU.
pub fn is_software(device: &str) -> bool {
    model::machine::is_software_driver(Sysfs::system().driver(device).as_deref())
}

/// The CPUs of the device's NUMA node; none where that is not known.
pub fn cpus_near(device: &str) -> Vec<usize> {
    Sysfs::system().cpus_near(device)
}

fn addresses(sysfs: &Sysfs) -> Result<Vec<Address>, Fault> {
    let found = if_addrs::get_if_addrs().map_err(|error| Fault::call("getifaddrs", error))?;
    let address = |found: if_addrs::Interface| {
        let prefix = match &found.addr {
            if_addrs::IfAddr::V4(v4) => v4.prefixlen,
            if_addrs::IfAddr::V6(v6) => v6.prefixlen,
        };
        // A second IPv4 address may carry a label, as in `ib0:1`.
        let interface = found.name.split(':').next().unwrap_or_default();
        sysfs.address(found.ip(), prefix, interface, found.index.unwrap_or(0))
    };
    Ok(found.into_iter().map(address).collect())
}

fn why_no_cm() -> Result<Option<String>, Fault> {
    const FILE: &str = "/dev/infiniband/rdma_cm";
    if let Err(fault) = rdma::cm::library() {
        return Ok(Some(fault.to_string()));
    }
    // Opening the file is cheap. Only librdmacm can say that it fails, as it knows other paths.
    let Err(error) = std::fs::OpenOptions::new().read(true).write(true).open(FILE) else {
        return Ok(None);
    };
    match rdma::cm::EventChannel::new() {
        Ok(_) => Ok(None),
        Err(fault @ Fault::Call { errno: libc::EMFILE | libc::ENFILE, .. }) => Err(fault),
        Err(_) => Ok(Some(match error.kind() {
            std::io::ErrorKind::NotFound => format!("{FILE} is missing"),
            std::io::ErrorKind::PermissionDenied => format!("this user may not open {FILE}"),
            _ => format!("{FILE} cannot be opened: {error}"),
        })),
    }
}
