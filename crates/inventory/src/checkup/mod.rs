//! What `doctor` wants to know beyond `describe`. It only reads.

mod gpus;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use model::machine::{Address, Counters, LinkKind, Port};
use model::snapshot::*;
use model::{Fault, Machine};

use super::adapter::Topology;
use super::sysfs::{Sysfs, names_in, read};
use super::{is_software, process};
use crate::{ethtool, netlink};
use rdma::dat::conf::DatConf;

/// Long enough for a counter that rises steadily to be caught at it.
pub const WATCH_TIME: Duration = Duration::from_millis(500);

pub fn take_snapshot(watch: Duration) -> Result<Snapshot, Fault> {
    let (machine, unusable) = super::describe_with_reasons()?;
    let before: Vec<Counters> = machine.ports.iter().map(super::port_counters).collect();
    if machine.active_ports().next().is_some() {
        std::thread::sleep(watch);
    }
    let (root, queues) = (Root("/".into()), netlink::management_queues());
    let health = |(port, before): (&Port, Counters)| {
        let mut counts = super::port_counters(port);
        counts.retain(|_, count| *count > 0);
        PortSnapshot {
            rises: super::rises(&before, &counts),
            counts,
            management_queue: queues.get(&port.name).map(|state| (*state).to_owned()),
            detours: port.addresses.iter().filter_map(|it| detour(it, &machine)).collect(),
            flow_control: root.flow_control(port),
            ..root.port(port)
        }
    };
    let topology = root.topology();
    let device = |name: &String| DeviceSnapshot {
        unusable: unusable.get(name).copied(),
        ..root.device(name, &topology)
    };
    Ok(Snapshot {
        missing_libraries: missing_libraries(),
        devices: root.sysfs().devices().iter().map(device).collect(),
        idle_adapters: topology.idle_adapters(),
        cm_file: root.access("rdma_cm", root.0.join("sys/class/misc/rdma_cm").exists()),
        ports: machine.ports.iter().zip(before).map(health).collect(),
        inherited_limits: process::inherited_limits(),
        gpus: root.gpus(&topology),
        dat_conf: dat_conf(&machine),
        profiling: root.profiling(),
        machine,
    })
}

fn missing_libraries() -> BTreeMap<String, String> {
    let faults = [rdma::verbs::library().err(), rdma::cm::library().err()];
    let missing = |fault| match fault {
        Fault::Library { library, error } => Some((library, error)),
        _ => None,
    };
    faults.into_iter().flatten().filter_map(missing).collect()
}

fn detour(address: &Address, machine: &Machine) -> Option<MisroutedAddress> {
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

/// Where /sys, /proc and /dev are.
struct Root(PathBuf);

impl Root {
    fn sysfs(&self) -> Sysfs {
        Sysfs::at(self.0.join("sys/class"))
    }

    fn read(&self, path: &str) -> Option<String> {
        read(self.0.join(path))
    }

    fn topology(&self) -> Topology {
        Topology::read(&self.0.join("sys/bus/pci/devices"))
    }

    fn access(&self, file: &str, kernel_has_it: bool) -> FileAccess {
        let path = self.0.join("dev/infiniband").join(file);
        // A container's device rules refuse only an open, and not `access`.
        match std::fs::OpenOptions::new().read(true).write(true).open(path).map_err(|it| it.kind())
        {
            Err(ErrorKind::NotFound) if kernel_has_it => FileAccess::Missing,
            Err(ErrorKind::NotFound) => FileAccess::NoModule,
            Err(ErrorKind::PermissionDenied) => FileAccess::Forbidden,
            // Any other error is the driver's, and libibverbs reports it.
            _ => FileAccess::Usable,
        }
    }

    fn device(&self, name: &str, topology: &Topology) -> DeviceSnapshot {
        let verbs = self.0.join("sys/class/infiniband_verbs");
        let is_its = |file: &String| read(verbs.join(file).join("ibdev")).as_deref() == Some(name);
        let file = names_in(&verbs).into_iter().find(is_its);
        let function = self.sysfs().function(name);
        let physical = function.as_ref().map(|it| it.physical());
        let fact = |file: &str| read(function.as_ref()?.folder.join(file));
        let redirecting = function.as_ref().and_then(|it| gpus::redirecting_bridges(it, topology));
        DeviceSnapshot {
            name: name.to_owned(),
            driver: self.sysfs().driver(name),
            access: file.as_ref().map_or(FileAccess::NoModule, |file| self.access(file, true)),
            file,
            unusable: None,
            pcie: physical.as_ref().and_then(|it| it.link()),
            uplinks: physical.map(|it| it.uplinks()).unwrap_or_default(),
            redirecting_bridges: redirecting.unwrap_or_default(),
            numa_node: fact("numa_node").and_then(|node| node.parse().ok()),
            iommu_translates: fact("iommu_group/type").map(|kind| kind.starts_with("DMA")),
        }
    }

    fn port(&self, port: &Port) -> PortSnapshot {
        let file = |name| {
            self.read(&format!(
                "sys/class/infiniband/{}/ports/{}/{name}",
                port.name.device, port.name.port
            ))
        };
        let arp = |interface: &str, setting| {
            let value = |of| self.read(&format!("proc/sys/net/ipv4/conf/{of}/{setting}"));
            Some(value("all")? == "0" && value(interface)? == "0")
        };
        PortSnapshot {
            name: port.name.clone(),
            physical_state: file("phys_state")
                .and_then(|text| Some(text.split_once(": ")?.1.to_owned())),
            width: file("rate")
                .and_then(|text| Some(text.split_once('(')?.1.trim_end_matches(')').to_owned())),
            answers_any_arp: port.addresses.first().and_then(|address| {
                Some(
                    arp(&address.interface, "arp_ignore")?
                        && arp(&address.interface, "arp_filter")?,
                )
            }),
            ..PortSnapshot::default()
        }
    }

    fn flow_control(&self, port: &Port) -> Option<FlowControl> {
        if port.kind != LinkKind::Roce || is_software(&port.name.device) {
            return None;
        }
        let upper = port.gids.iter().find_map(|gid| gid.interface.as_deref())?;
        let interface = self.sysfs().physical_interfaces(upper).into_iter().next()?;
        let priorities = |bits: u8| (0..8).filter(|priority| bits >> priority & 1 == 1).collect();
        Some(FlowControl {
            pfc: netlink::priority_flow_control(&interface).map(priorities),
            global_pause: ethtool::pauses(&interface),
            ecn: self.ecn(&interface),
            default_tclass: self.default_tclass(port),
            interface,
        })
    }

    /// Only NVIDIA's own build of mlx5 shows this.
    fn ecn(&self, interface: &str) -> Option<Vec<u8>> {
        let is_on = |role, priority| {
            Some(
                self.read(&format!("sys/class/net/{interface}/ecn/roce_{role}/enable/{priority}"))?
                    == "1",
            )
        };
        is_on("rp", 0)?;
        Some(
            (0..8)
                .filter(|&at| is_on("rp", at) == Some(true) && is_on("np", at) == Some(true))
                .collect(),
        )
    }

    /// The first overrides every connection's; the second shows only once its folder has been made.
    fn default_tclass(&self, port: &Port) -> Option<u8> {
        let (device, number) = (&port.name.device, port.name.port);
        let forced = self.read(&format!("sys/class/infiniband/{device}/tc/{number}/traffic_class"));
        let forced = forced
            .and_then(|text| text.lines().next()?.strip_prefix("Global tclass=")?.parse().ok());
        forced.or_else(|| {
            self.read(&format!(
                "sys/kernel/config/rdma_cm/{device}/ports/{number}/default_roce_tos"
            ))?
            .parse()
            .ok()
        })
    }

    fn profiling(&self) -> Option<Profiling> {
        let perf_event_paranoid = self.read("proc/sys/kernel/perf_event_paranoid")?.parse().ok()?;
        Some(Profiling { perf_event_paranoid, privileged: process::may_profile_anything() })
    }
}

#[cfg(test)]
mod tests;
