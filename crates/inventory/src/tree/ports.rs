//! A port's own files: its state, rate, tables and counters.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use model::machine::{Address, Counters, Gid, LinkKind, Pkey, Port, PortName};

use super::SystemTree;
use crate::files::{link_name, names_in, parse, parse_hex, read};

/// Stands in for the partition table of a port that shows none, as iWARP ports do.
const DEFAULT_PKEY: Pkey = Pkey { index: 0, value: 0xffff };

impl SystemTree {
    /// Every device's ports as sysfs alone describes them. It also gives the devices whose ports
    /// cannot be read, each with the reason `why_not`.
    pub fn all_ports(
        &self,
        addresses: &[Address],
        why_not: &str,
    ) -> (Vec<Port>, BTreeMap<String, String>) {
        let (mut ports, mut unusable) = (Vec::new(), BTreeMap::new());
        for device in self.devices() {
            if let Some(mut own) = self.basic_ports(&device) {
                self.complete_ports(&device, &mut own, addresses);
                ports.append(&mut own);
            } else {
                log::debug!("{device}: {why_not}");
                unusable.insert(device, why_not.to_owned());
            }
        }
        (ports, unusable)
    }

    /// A device's ports as sysfs alone describes them, ready for [`Self::complete_ports`]. Returns
    /// `None` unless the state and link layer of every port can be read.
    pub fn basic_ports(&self, device: &str) -> Option<Vec<Port>> {
        let folder = self.device_folder(device);
        let is_iwarp = read(folder.join("node_type")).is_some_and(|it| it.ends_with("RNIC"));
        let port = |number: &String| {
            let name = PortName { device: device.to_owned(), port: number.parse().ok()? };
            let kind = match &*read(self.port_folder(&name).join("link_layer"))? {
                _ if is_iwarp => LinkKind::Iwarp,
                "Ethernet" => LinkKind::Roce,
                _ => LinkKind::InfiniBand,
            };
            Some(Port {
                lid: parse_hex(self.port_folder(&name).join("lid")).unwrap_or(0),
                gids: self.gids(&name, kind),
                ..Port::new(name.clone(), kind, self.state(&name)?)
            })
        };
        let ports: Option<Vec<Port>> = names_in(folder.join("ports")).iter().map(port).collect();
        ports.filter(|ports| !ports.is_empty())
    }

    /// Adds rates, partitions, addresses and the adapter to all the `ports` of one device. They
    /// already have their state and GIDs, from sysfs or from libibverbs.
    pub fn complete_ports(&self, device: &str, ports: &mut [Port], addresses: &[Address]) {
        let folder = self.device_folder(device);
        // A sub-function is a part of a PCI function, with a name such as `mlx5_core.sf.2`.
        let is_sub_function =
            link_name(folder.join("device")).is_some_and(|it| it.contains(".sf."));
        let function = self.pci_function(device);
        let adapter =
            function.map(|it| self.topology().adapter(&it, ports.len() as u8, is_sub_function));
        for port in ports {
            let is_ethernet_link = port.kind != LinkKind::InfiniBand && port.is_active();
            let speed = is_ethernet_link.then(|| self.ethernet_speed(port)).flatten();
            port.bits_per_second = speed.map(|it| it.whole).or_else(|| self.rate(&port.name));
            port.bond_member_bits_per_second = speed.and_then(|it| it.bond_member);
            port.addresses = self.addresses_on(port, addresses);
            port.pkeys = self.pkeys(&port.name);
            port.driver = self.driver(device);
            port.lane_speed =
                port.has_infiniband_lanes().then(|| self.lane_speed(&port.name)).flatten();
            port.firmware = read(folder.join("fw_ver")).filter(|version| !version.is_empty());
            port.adapter = adapter.clone().unwrap_or_default();
            log::debug!("read {port} in {}", folder.display());
        }
    }

    /// Reads a state such as `4: ACTIVE`, and gives it in the words of [`Port::state`].
    pub fn state(&self, name: &PortName) -> Option<&'static str> {
        match read(self.port_folder(name).join("state"))?.split_once(": ")?.1 {
            "ACTIVE" | "ACTIVE_DEFER" => Some("active"),
            "INIT" => Some("init"),
            "ARMED" => Some("armed"),
            "DOWN" | "NOP" => Some("down"),
            _ => None,
        }
    }

    /// Whether sysfs says that a port is not active. It is false for a port that it does not list.
    pub fn is_down(&self, name: &PortName) -> bool {
        self.state(name).is_some_and(|state| state != "active")
    }

    /// Reads a rate such as `100 Gb/sec (4X EDR)`, and gives it in bits a second.
    pub(super) fn rate(&self, name: &PortName) -> Option<u64> {
        let text = read(self.port_folder(name).join("rate"))?;
        let gigabits: f64 = text.split_once(" Gb/sec")?.0.parse().ok()?;
        (gigabits > 0.0).then_some((gigabits * 1e9) as u64)
    }

    /// The `EDR` of such a rate. Old kernels write nothing there for SDR.
    fn lane_speed(&self, name: &PortName) -> Option<String> {
        let text = read(self.port_folder(name).join("rate"))?;
        let lanes = text.split_once('(')?.1.strip_suffix(')')?;
        Some(lanes.split_once(' ').map_or("SDR", |it| it.1).to_owned())
    }

    pub fn gids(&self, name: &PortName, kind: LinkKind) -> Vec<Gid> {
        let port = self.port_folder(name);
        let gid = |index: u8| {
            let value: Ipv6Addr = parse(port.join(format!("gids/{index}")))?;
            // An empty row is all zeros, or has only the default prefix.
            if value.is_unspecified() || value.to_bits() == 0xfe80 << 112 {
                return None;
            }
            let attribute = |folder| read(port.join(format!("gid_attrs/{folder}/{index}")));
            let is_v2 = || attribute("types").is_some_and(|text| text.ends_with("v2"));
            let roce_version = (kind == LinkKind::Roce).then(|| if is_v2() { 2 } else { 1 });
            Some(Gid { index, value, roce_version, interface: attribute("ndevs") })
        };
        // An address vector has only 8 bits for the index, so later rows cannot be used.
        (0..=u8::MAX).take(names_in(port.join("gids")).len()).filter_map(gid).collect()
    }

    pub(super) fn pkeys(&self, name: &PortName) -> Vec<Pkey> {
        let folder = self.port_folder(name).join("pkeys");
        let pkey = |index: u16| {
            let value: u16 = parse_hex(folder.join(index.to_string()))?;
            (value & !Pkey::FULL_MEMBER != 0).then_some(Pkey { index, value })
        };
        let found: Vec<Pkey> =
            (0..u16::MAX).take(names_in(&folder).len()).filter_map(pkey).collect();
        if found.is_empty() { vec![DEFAULT_PKEY] } else { found }
    }

    /// The present values of a port's own counters: the standard ones, its driver's, and the
    /// retries of the connection manager. A counter that cannot be read is left out.
    pub fn counters(&self, name: &PortName) -> Counters {
        let port = self.port_folder(name);
        // Before Linux 5.9 the connection manager's counters had a class of their own.
        let old_cm = self.path(format!("sys/class/infiniband_cm/{}/{}", name.device, name.port));
        let folders = [
            ("", port.join("counters")),
            ("", port.join("hw_counters")),
            ("cm_tx_retries/", port.join("cm_tx_retries")),
            ("cm_tx_retries/", old_cm.join("cm_tx_retries")),
        ];
        let mut counters = Counters::new();
        for (prefix, folder) in folders {
            // `lifespan` lies among the counters, but it is a setting.
            for file in names_in(&folder).iter().filter(|file| *file != "lifespan") {
                counters.extend(parse(folder.join(file)).map(|it| (format!("{prefix}{file}"), it)));
            }
        }
        counters
    }
}
