//! What this machine has: its ports, addresses, libraries, limits and counters.

mod adapter;
mod checkup;
mod load;
mod pci;
mod process;
mod sysfs;

use std::cell::LazyCell;
use std::collections::BTreeMap;

use adapter::Topology;
pub use checkup::examine;
pub use load::{available_memory, busy_time, ip_counters};
use model::machine::{Address, Counters, Gid, LinkKind, Port, PortName};
use model::{Fault, Machine};
pub use process::{
    children_cpu_ns, ensure_spare_files, host_name, libraries, raise_soft_limits,
    restore_limits_in, return_free_memory, share_one_heap,
};
use sysfs::Sysfs;

use crate::verbs::DeviceList;

/// Looks at the machine. Having no RDMA is an answer; only running out of files is a fault.
pub fn describe() -> Result<Machine, Fault> {
    ensure_spare_files()?;
    let sysfs = Sysfs::system();
    let addresses = addresses(&sysfs)?;
    let mut unusable = BTreeMap::new();
    let (ports, no_ports_because) = match ports(&sysfs, &addresses, &mut unusable) {
        Ok(ports) if !ports.is_empty() => (ports, None),
        Err(fault @ Fault::Call { errno: libc::EMFILE | libc::ENFILE, .. }) => return Err(fault),
        none => (Vec::new(), Some(why_no_ports(&sysfs, none.err()))),
    };
    // Before `libraries`, which lists librdmacm only once it is loaded.
    let no_cm_because = if ports.is_empty() { None } else { why_no_cm()? };
    let (name, kernel) = process::name_and_kernel();
    let (libraries, limits) = (libraries(), process::limits());
    Ok(Machine {
        name,
        kernel,
        ports,
        unusable,
        no_ports_because,
        no_cm_because,
        addresses,
        libraries,
        limits,
    })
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

fn ports(
    sysfs: &Sysfs,
    addresses: &[Address],
    unusable: &mut BTreeMap<String, String>,
) -> Result<Vec<Port>, Fault> {
    let list = DeviceList::new()?;
    let (mut ports, mut failure) = (Vec::new(), None);
    let topology = Topology::system();
    for name in list.names() {
        match ports_of(&list, &name, sysfs, &topology, addresses) {
            Ok(found) => ports.extend(found),
            Err(fault @ Fault::Call { errno: libc::EMFILE, .. }) => return Err(fault),
            // A container often lists every device of its host, and may open only its own.
            Err(fault) => {
                unusable.insert(name, fault.to_string());
                failure = Some(fault);
            }
        }
    }
    ports.sort_by(|a, b| a.name.cmp(&b.name));
    failure.filter(|_| ports.is_empty()).map_or(Ok(ports), Err)
}

fn ports_of(
    list: &DeviceList,
    device_name: &str,
    sysfs: &Sysfs,
    topology: &LazyCell<Topology>,
    addresses: &[Address],
) -> Result<Vec<Port>, Fault> {
    let device = list.open(device_name)?;
    let adapter = sysfs.function(device_name).map(|it| topology.adapter(&it)).unwrap_or_default();
    let port = |number| {
        let name = PortName { device: device_name.to_owned(), port: number };
        let facts = device.port(number)?;
        let mut gids = sysfs.gids(&name, facts.kind);
        if gids.is_empty() && facts.kind == LinkKind::InfiniBand {
            let value = device.gid(number, 0)?;
            gids.push(Gid { index: 0, value, roce_version: None, interface: None });
        }
        let is_ethernet_link = facts.kind != LinkKind::InfiniBand && facts.state == "active";
        let speed = is_ethernet_link.then(|| sysfs.ethernet_speed(&name, &gids)).flatten();
        Ok(Port {
            kind: facts.kind,
            state: facts.state.to_owned(),
            bits_per_second: speed.map(|it| it.whole).or_else(|| sysfs.rate(&name)),
            mtu_bytes: facts.mtu_bytes,
            lid: facts.lid,
            addresses: sysfs.addresses_on(facts.kind, &gids, addresses),
            gids,
            pkeys: sysfs.pkeys(&name),
            driver: sysfs.driver(device_name),
            firmware: sysfs.firmware(device_name),
            max_message_bytes: facts.max_message_bytes.into(),
            needs_grh: facts.needs_grh,
            adapter: adapter.clone(),
            bond_member_bits_per_second: speed.and_then(|it| it.bond_member),
            name,
        })
    };
    (1..=device.capabilities()?.ports).map(port).collect()
}

fn why_no_cm() -> Result<Option<String>, Fault> {
    const FILE: &str = "/dev/infiniband/rdma_cm";
    if let Err(fault) = crate::cm::library() {
        return Ok(Some(fault.to_string()));
    }
    // Opening the file is cheap. Only librdmacm can say that it fails, as it knows other paths.
    let Err(error) = std::fs::OpenOptions::new().read(true).write(true).open(FILE) else {
        return Ok(None);
    };
    match crate::cm::Channel::new() {
        Ok(_) => Ok(None),
        Err(fault @ Fault::Call { errno: libc::EMFILE | libc::ENFILE, .. }) => Err(fault),
        Err(_) => Ok(Some(match error.kind() {
            std::io::ErrorKind::NotFound => format!("{FILE} is missing"),
            std::io::ErrorKind::PermissionDenied => format!("this user may not open {FILE}"),
            _ => format!("{FILE} cannot be opened: {error}"),
        })),
    }
}

fn why_no_ports(sysfs: &Sysfs, fault: Option<Fault>) -> String {
    let devices = sysfs.devices().join(", ");
    match fault {
        _ if devices.is_empty() => "the kernel lists no RDMA device".to_owned(),
        _ if is_forbidden() => {
            format!(
                "the kernel has {devices}, but this user may not read and write /dev/infiniband/uverbs*"
            )
        }
        Some(fault) => format!("the kernel has {devices}, but {fault}"),
        None => format!(
            "the kernel has {devices}, but libibverbs finds none: its provider is not installed, \
             or /dev/infiniband is missing"
        ),
    }
}

/// libibverbs reports a device file that it may not open as one that does not exist.
fn is_forbidden() -> bool {
    let files = std::fs::read_dir("/dev/infiniband").into_iter().flatten().flatten();
    let rights = rustix::fs::Access::READ_OK | rustix::fs::Access::WRITE_OK;
    files
        .filter(|file| file.file_name().as_encoded_bytes().starts_with(b"uverbs"))
        .any(|file| rustix::fs::access(file.path(), rights) == Err(rustix::io::Errno::ACCESS))
}
