//! Reads the few files of each port that change from second to second.

use std::path::PathBuf;
use std::time::Duration;

use model::Machine;
use model::machine::{LinkKind, Port};
use model::monitor::sample::{PortSample, Reading};
use rustix::time::{ClockId, clock_gettime};

use crate::counters::{driver_counters, pause_counter};
use crate::files::{names_in, parse, read};
use crate::tree::SystemTree;

/// An Ethernet port's interface's counters of bytes and then of packets, each sent and received.
/// They are read only for a device that counts no bytes itself.
pub const INTERFACE_TRAFFIC: [[&str; 2]; 2] = [
    ["interface/tx_bytes", "interface/rx_bytes"],
    ["interface/tx_packets", "interface/rx_packets"],
];

/// An Ethernet port's interface's counters of trouble. Those of IPoIB are left alone, because they
/// also rise when a peer or the subnet manager restarts.
const INTERFACE_TROUBLE: [&str; 2] = ["interface/carrier_down_count", "interface/rx_crc_errors"];

/// The count of the times that an Ethernet port's physical link went down, where its driver has one.
pub const PHYSICAL_LINK_DOWNS: &str = "interface/link_down_events_phy";

/// Our name for one of ethtool's statistics, if it is sampled.
fn driver_counter(name: &str) -> Option<String> {
    match name {
        // mlx5's name, and Broadcom's.
        "link_down_events_phy" | "link_down_events" => Some(PHYSICAL_LINK_DOWNS.to_owned()),
        "rx_symbol_err_phy" => Some(format!("interface/{name}")),
        _ => pause_counter(name).filter(|it| knowledge::counters::class(it).is_some()),
    }
}

/// The time since the machine booted.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// Samples the ports that one snapshot found.
pub struct PortSampler {
    tree: SystemTree,
    devices: Vec<String>,
    ports: Vec<SampledPort>,
}

struct SampledPort {
    port: Port,
    /// The text of its `rate` file.
    rate: Option<String>,
    interfaces: Vec<String>,
    /// Each counter's name, and the files whose sum it is.
    counters: Vec<(String, Vec<PathBuf>)>,
    /// Whether it is a virtual function that is no rail. A host may have hundreds of those.
    is_minor: bool,
    /// The latest readings of the counters that are not read in every sample.
    slow: Vec<(String, Reading)>,
}

impl PortSampler {
    /// Finds the counters that the knowledge files list. No others are read, because on mlx5 each
    /// file of `counters` costs a firmware command. Ports that manage NVSwitches are left out, as
    /// each reading of theirs writes an error to the kernel's log.
    pub fn new(machine: &Machine) -> Self {
        let tree = SystemTree::live();
        let rails = machine.rails();
        let is_minor = |port: &Port| port.class().is_virtual && !rails.contains(&port);
        let ports =
            machine.network_ports().map(|it| SampledPort::new(&tree, it, is_minor(it))).collect();
        Self { devices: tree.devices(), ports, tree }
    }

    /// Whether a device has come or gone, or a port's state or rate is not what it was.
    pub fn is_outdated(&self) -> bool {
        let has_changed = |it: &SampledPort| {
            let name = &it.port.name;
            self.tree.state(name) != Some(&it.port.state) || rate(&self.tree, &it.port) != it.rate
        };
        self.tree.devices() != self.devices || self.ports.iter().any(has_changed)
    }

    /// Reads every port's counters. Unless `with_slow`, the last readings of the costly ones are
    /// repeated: ethtool's, for which a driver gathers thousands, and those of spare virtual functions.
    pub fn sample(&mut self, with_slow: bool) -> Vec<PortSample> {
        self.ports.iter_mut().map(|port| port.sample(with_slow)).collect()
    }
}

fn rate(tree: &SystemTree, port: &Port) -> Option<String> {
    read(tree.port_folder(&port.name).join("rate"))
}

impl SampledPort {
    fn new(tree: &SystemTree, port: &Port, is_minor: bool) -> Self {
        use knowledge::counters::Traffic::{SentBytes, SentWords};
        let (mut counters, mut counts_bytes) = (Vec::new(), false);
        for folder in ["counters", "hw_counters"].map(|it| tree.port_folder(&port.name).join(it)) {
            for name in names_in(&folder) {
                let Some(known) = knowledge::counters::find(&name) else { continue };
                counts_bytes |= matches!(known.traffic, Some(SentWords | SentBytes));
                if counters.iter().all(|(other, _)| *other != name) {
                    counters.push((name.clone(), vec![folder.join(name)]));
                }
            }
        }
        let is_ethernet = port.kind != LinkKind::InfiniBand;
        let interfaces = if is_ethernet { tree.carrying_interfaces(port) } else { Vec::new() };
        // A real adapter's RDMA traffic goes past its interface's counters.
        let traffic = INTERFACE_TRAFFIC.concat().into_iter();
        let traffic = traffic.filter(|_| port.is_software() && !counts_bytes);
        for name in traffic.chain(INTERFACE_TROUBLE).filter(|_| !interfaces.is_empty()) {
            let file = name.trim_start_matches("interface/");
            let below = if file.starts_with("carrier") { "" } else { "statistics" };
            let files =
                interfaces.iter().map(|it| tree.interface_folder(it).join(below).join(file));
            counters.push((name.to_owned(), files.collect()));
        }
        Self {
            port: port.clone(),
            rate: rate(tree, port),
            interfaces,
            counters,
            is_minor,
            slow: Vec::new(),
        }
    }

    fn sample(&mut self, with_slow: bool) -> PortSample {
        let reading = |(name, files): &(String, Vec<PathBuf>)| {
            let value = files.iter().try_fold(0u64, |sum, file| sum.checked_add(parse(file)?))?;
            Some((name.clone(), Reading { value, at: uptime() }))
        };
        let (often, seldom) =
            self.counters.split_at(if self.is_minor { 0 } else { self.counters.len() });
        let mut readings: Vec<_> = often.iter().filter_map(reading).collect();
        if with_slow {
            let (counters, at) = (driver_counters(&self.interfaces, driver_counter), uptime());
            let of_driver = counters.into_iter().map(|(name, value)| (name, Reading { value, at }));
            self.slow = seldom.iter().filter_map(reading).chain(of_driver).collect();
        }
        readings.extend(self.slow.iter().cloned());
        let is_unread = |name: &&String| readings.iter().all(|it| it.0 != **name);
        // Old kernels lack some counters of an interface, which is no sign that errors go unseen.
        let is_own_trouble =
            |name: &&String| !name.contains('/') && knowledge::counters::class(name).is_some();
        let names = self.counters.iter().map(|it| &it.0);
        let unreadable = names.filter(is_unread).filter(is_own_trouble).cloned().collect();
        PortSample {
            name: self.port.name.clone(),
            interfaces: self.interfaces.clone(),
            readings,
            unreadable,
        }
    }
}
