//! A snapshot of the live machine: what its files tell, and what only its kernel and libraries do.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use model::machine::Address;
use model::snapshot::{DatConfSummary, MisroutedAddress, Profiling, Snapshot};
use model::{Fault, Machine};
use rdma::dat::conf::DatConf;

use super::devices::{device_access, file_access};
use super::machine::read_with_reasons;
use crate::counters::{port_counters, rises};
use crate::files::parse;
use crate::tree::SystemTree;
use crate::{ethtool, netlink, process};

/// How long `doctor` watches the counters. A counter that rises steadily is caught in this time.
pub const WATCH_TIME: Duration = Duration::from_millis(500);

/// Reads everything that `doctor` judges. It fails only as [`read_machine`] does.
///
/// If any port is active, it reads the counters twice, `watch` apart, to see which are rising.
///
/// [`read_machine`]: super::machine::read_machine
pub fn take_snapshot(watch: Duration) -> Result<Snapshot, Fault> {
    let tree = SystemTree::live();
    let (machine, unusable) = read_with_reasons(&tree)?;
    let before: Vec<_> = machine.ports.iter().map(port_counters).collect();
    if machine.active_ports().next().is_some() {
        log::debug!("watching the counters for {watch:?}");
        std::thread::sleep(watch);
    }
    let mut snapshot = tree.snapshot(machine, port_counters);
    for device in &mut snapshot.devices {
        device.access = device_access(&tree, &device.name);
        device.unusable = unusable.get(&device.name).copied();
    }
    for (details, before) in snapshot.ports.iter_mut().zip(before) {
        details.rises = rises(&before, &details.counts);
    }
    ask_the_kernel(&mut snapshot);
    let paranoid = parse(tree.path("proc/sys/kernel/perf_event_paranoid"));
    let privileged = process::may_profile_anything();
    Ok(Snapshot {
        missing_libraries: missing_libraries(),
        cm_file: file_access(&tree, "rdma_cm", tree.path("sys/class/misc/rdma_cm").exists()),
        inherited_limits: process::inherited_limits(),
        dat_conf: dat_conf(&snapshot.machine),
        profiling: paranoid.map(|level| Profiling { perf_event_paranoid: level, privileged }),
        ..snapshot
    })
}

/// Adds what netlink and ethtool say of each port.
pub(super) fn ask_the_kernel(snapshot: &mut Snapshot) {
    let machine = &snapshot.machine;
    for (details, port) in snapshot.ports.iter_mut().zip(&machine.ports) {
        details.management_queue = netlink::management_queue(&port.name).map(str::to_owned);
        details.misrouted = port.addresses.iter().filter_map(|it| misrouted(it, machine)).collect();
        if let Some(settings) = &mut details.flow_control {
            settings.pfc = netlink::lossless_priorities(&settings.interface);
            settings.global_pause = ethtool::uses_pause_frames(&settings.interface);
        }
    }
}

fn missing_libraries() -> BTreeMap<String, String> {
    let faults = [rdma::verbs::library().err(), rdma::cm::library().err()];
    let missing = |fault| match fault {
        Fault::Library { library, error } => Some((library, error)),
        _ => None,
    };
    faults.into_iter().flatten().filter_map(missing).collect()
}

/// Asks the kernel which interface it would use to reach a neighbour in the address's own subnet.
/// Nothing is sent to that neighbour.
fn misrouted(address: &Address, machine: &Machine) -> Option<MisroutedAddress> {
    let IpAddr::V4(ip) = address.ip else { return None };
    let host_bits = u32::MAX.checked_shr(address.prefix.into())?;
    let mut neighbours =
        (1..host_bits).map(|host| Ipv4Addr::from_bits(ip.to_bits() & !host_bits | host));
    let neighbour = neighbours.find(|&it| machine.addresses.iter().all(|ours| ours.ip != it))?;
    let index = netlink::route(ip, neighbour).filter(|&index| index != address.interface_index)?;
    let other = machine.addresses.iter().find(|other| other.interface_index == index);
    let through =
        other.map_or_else(|| format!("interface {index}"), |other| other.interface.clone());
    Some(MisroutedAddress { address: address.ip, through })
}

fn dat_conf(machine: &Machine) -> Option<DatConfSummary> {
    Some(match DatConf::find().transpose()? {
        Ok(conf) => {
            let usable = conf.entries().filter(|entry| matches!(entry.port(machine), Ok(Some(_))));
            DatConfSummary {
                usable: usable.map(|entry| entry.name.clone()).collect(),
                flaws: conf.flaws().map(Fault::to_string).collect(),
            }
        }
        Err(fault) => DatConfSummary { usable: Vec::new(), flaws: vec![fault.to_string()] },
    })
}
