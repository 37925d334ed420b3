//! What only sysfs tells about ports and interfaces. Any of it may be absent.

use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};

use model::machine::{Address, Counters, Gid, Ipoib, LinkKind, Pkey, PortName};

use super::pci::Function;

const DEFAULT_PKEY: Pkey = Pkey { index: 0, value: 0xffff };

pub(super) struct Sysfs {
    class: PathBuf,
}

/// In bits a second.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct EthernetSpeed {
    pub whole: u64,
    /// The fastest member's, on a bond.
    pub bond_member: Option<u64>,
}

pub(super) fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}

pub(super) fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
    names.sort();
    names
}

fn hex(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

impl Sysfs {
    pub fn system() -> Self {
        Self::at("/sys/class".into())
    }

    pub fn at(class: PathBuf) -> Self {
        Self { class }
    }

    fn device(&self, device: &str) -> PathBuf {
        self.class.join("infiniband").join(device)
    }

    fn port(&self, name: &PortName) -> PathBuf {
        self.device(&name.device).join(format!("ports/{}", name.port))
    }

    fn interface(&self, interface: &str, file: &str) -> Option<String> {
        read(self.class.join("net").join(interface).join(file))
    }

    pub fn devices(&self) -> Vec<String> {
        names_in(self.class.join("infiniband"))
    }

    pub fn driver(&self, device: &str) -> Option<String> {
        let folder = self.device(device);
        // A software device has no driver link of its own, and may be given any name.
        match read(folder.join("node_desc")).unwrap_or_default() {
            description if description == "rxe" => return Some(description),
            description if description == "Software iWARP stack" => return Some("siw".into()),
            _ => {}
        }
        let link = std::fs::read_link(folder.join("device/driver")).ok()?;
        Some(link.file_name()?.to_str()?.to_owned())
    }

    /// `None` for a software device, whose parent is the Ethernet adapter beneath it.
    pub fn function(&self, device: &str) -> Option<Function> {
        let is_software = model::machine::is_software_driver(self.driver(device).as_deref());
        Function::behind(&self.device(device).join("device")).filter(|_| !is_software)
    }

    /// A sub-function is a part of a PCI function, such as `mlx5_core.sf.2`.
    pub fn is_sub_function(&self, device: &str) -> bool {
        let parent = std::fs::read_link(self.device(device).join("device")).unwrap_or_default();
        parent.file_name().is_some_and(|name| name.to_string_lossy().contains(".sf."))
    }

    /// Whether an Ethernet adapter's net device is in another network namespace. The kernel then
    /// shows its `net` folder empty, and its GIDs are hidden too or cannot be used.
    pub fn is_in_other_namespace(&self, name: &PortName, gids: &[Gid]) -> bool {
        let is_here = |interface: &String| self.class.join("net").join(interface).exists();
        let net = self.device(&name.device).join("device/net");
        // A port that is down may have no GIDs in any namespace, and must not be hidden for that.
        self.function(&name.device).is_some()
            && (net.exists() || !self.is_down(name))
            && !gids.iter().any(|gid| gid.interface.as_ref().is_none_or(is_here))
            && !names_in(&net).iter().any(is_here)
    }

    pub fn firmware(&self, device: &str) -> Option<String> {
        read(self.device(device).join("fw_ver")).filter(|version| !version.is_empty())
    }

    /// From `100 Gb/sec (4X EDR)`.
    pub fn rate(&self, name: &PortName) -> Option<u64> {
        let text = read(self.port(name).join("rate"))?;
        let gigabits: f64 = text.split_once(" Gb/sec")?.0.parse().ok()?;
        (gigabits > 0.0).then_some((gigabits * 1e9) as u64)
    }

    /// What the port's net device says. `rate` can only name InfiniBand's speeds, and some drivers
    /// put a constant there.
    pub fn ethernet_speed(&self, name: &PortName, gids: &[Gid]) -> Option<EthernetSpeed> {
        let speed = |interface: &str| {
            // Unknown is -1, which old kernels print as an unsigned number.
            let megabits: i32 = self.interface(interface, "speed")?.parse().ok()?;
            (megabits > 0 && megabits != 0xffff).then(|| megabits as u64 * 1_000_000)
        };
        let interface = gids.iter().find_map(|gid| gid.interface.as_deref())?;
        let mut members = self.physical_interfaces(interface);
        if members.len() > 1 {
            members.retain(|member| self.carries(member, &name.device));
        }
        let speeds = members.iter().filter_map(|member| speed(member));
        let (sum, fastest) = (speeds.clone().sum::<u64>(), speeds.max()?);
        if members.len() == 1 {
            return Some(EthernetSpeed { whole: sum, bond_member: None });
        }
        // A bond's own speed leaves out the members that only stand by.
        let whole = speed(interface).map_or(sum, |bond| bond.min(sum));
        Some(EthernetSpeed { whole, bond_member: Some(fastest.min(whole)) })
    }

    /// Whether a member of a bond carries this device's traffic. A bond may also have members on
    /// other adapters, or members that keep an RDMA device of their own.
    fn carries(&self, member: &str, device: &str) -> bool {
        let Some(ours) = self.function(device) else { return true };
        let theirs = Function::behind(&self.class.join("net").join(member).join("device"));
        theirs.is_some_and(|it| {
            it == ours || it.shares_slot(&ours) && names_in(it.folder.join("infiniband")).is_empty()
        })
    }

    pub fn gids(&self, name: &PortName, kind: LinkKind) -> Vec<Gid> {
        let port = self.port(name);
        let gid = |index: u8| {
            let value: Ipv6Addr = read(port.join(format!("gids/{index}")))?.parse().ok()?;
            // An empty row is all zeros, or only the default prefix.
            if value.is_unspecified() || value.to_bits() == 0xfe80 << 112 {
                return None;
            }
            let attribute = |folder| read(port.join(format!("gid_attrs/{folder}/{index}")));
            let is_v2 = || attribute("types").is_some_and(|text| text.ends_with("v2"));
            let roce_version = (kind == LinkKind::Roce).then(|| if is_v2() { 2 } else { 1 });
            Some(Gid { index, value, roce_version, interface: attribute("ndevs") })
        };
        // An address vector has only 8 bits for the index.
        (0..=u8::MAX).take(names_in(port.join("gids")).len()).filter_map(gid).collect()
    }

    pub fn pkeys(&self, name: &PortName) -> Vec<Pkey> {
        let folder = self.port(name).join("pkeys");
        let pkey = |index: u16| {
            let value = hex(&read(folder.join(index.to_string()))?)?;
            (value & !Pkey::FULL_MEMBER != 0).then_some(Pkey { index, value })
        };
        let found: Vec<Pkey> =
            (0..u16::MAX).take(names_in(&folder).len()).filter_map(pkey).collect();
        if found.is_empty() { vec![DEFAULT_PKEY] } else { found }
    }

    pub fn address(&self, ip: IpAddr, prefix: u8, interface: &str, index: u32) -> Address {
        let file = |name| self.interface(interface, name);
        // A bond has no `pkey` file, but IPoIB's broadcast address holds the partition too.
        let of_broadcast = || match self.hardware_address(interface, "broadcast")[..] {
            ref bytes @ [_, _, _, _, _, _, _, _, high, low, ..] if bytes.len() == 20 => {
                Some(u16::from_be_bytes([high, low]))
            }
            _ => None,
        };
        let pkey = file("pkey").and_then(|text| hex(&text)).or_else(of_broadcast);
        let ipoib =
            pkey.map(|pkey| Ipoib { pkey, mode: file("mode").unwrap_or_else(|| "unknown".into()) });
        let interface_mtu = file("mtu").and_then(|text| text.parse().ok());
        Address {
            ip,
            prefix,
            interface: interface.into(),
            interface_index: index,
            interface_mtu,
            ipoib,
        }
    }

    /// Those of `addresses` that lead to the port with these GIDs.
    pub fn addresses_on(
        &self,
        kind: LinkKind,
        gids: &[Gid],
        addresses: &[Address],
    ) -> Vec<Address> {
        let is_on_port = |address: &&Address| {
            let hardware = self.hardware_address(&address.interface, "address");
            gids.iter().any(|gid| {
                let same_interface = gid.interface.as_ref().map(|name| *name == address.interface);
                match kind {
                    // RoCE has a GID for each address, on VLANs and bonds too.
                    LinkKind::Roce => {
                        gid.value.to_canonical() == address.ip && same_interface != Some(false)
                    }
                    // IPoIB's hardware address ends with the port's GUID.
                    LinkKind::InfiniBand => {
                        hardware.len() == 20 && hardware[12..] == gid.value.octets()[8..]
                    }
                    // iWARP's one GID begins with the MAC address, which VLANs share.
                    LinkKind::Iwarp => {
                        same_interface == Some(true) || hardware == gid.value.octets()[..6]
                    }
                }
            })
        };
        addresses.iter().filter(is_on_port).cloned().collect()
    }

    fn hardware_address(&self, interface: &str, file: &str) -> Vec<u8> {
        let text = self.interface(interface, file).unwrap_or_default();
        text.split(':').filter_map(|byte| u8::from_str_radix(byte, 16).ok()).collect()
    }

    pub fn is_down(&self, name: &PortName) -> bool {
        read(self.port(name).join("state")).is_some_and(|state| !state.contains("ACTIVE"))
    }

    pub fn cpus_near(&self, device: &str) -> Vec<usize> {
        let list = read(self.device(device).join("device/local_cpulist"));
        list.and_then(|list| model::units::parse_cpus(&list).ok()).unwrap_or_default()
    }

    /// The interface itself, or what lies beneath a VLAN or a bond.
    pub fn physical_interfaces(&self, interface: &str) -> Vec<String> {
        let names = names_in(self.class.join("net").join(interface));
        let lower = names.iter().filter_map(|name| name.strip_prefix("lower_"));
        let beneath: Vec<String> = lower.flat_map(|name| self.physical_interfaces(name)).collect();
        if beneath.is_empty() { vec![interface.to_owned()] } else { beneath }
    }

    pub fn interface_counters(&self, interface: &str) -> Counters {
        let counter = |name| {
            let value = self.interface(interface, &format!("statistics/{name}"))?.parse().ok()?;
            Some((format!("interface/{name}"), value))
        };
        ["rx_errors", "rx_missed_errors", "tx_errors", "tx_dropped"]
            .into_iter()
            .filter_map(counter)
            .collect()
    }

    pub fn counters(&self, name: &PortName) -> Counters {
        let port = self.port(name);
        // Before Linux 5.9 the connection manager's counters had a class of their own.
        let old_cm = self.class.join(format!("infiniband_cm/{}/{}", name.device, name.port));
        let folders = [
            ("", port.join("counters")),
            ("", port.join("hw_counters")),
            ("cm_tx_retries/", port.join("cm_tx_retries")),
            ("cm_tx_retries/", old_cm.join("cm_tx_retries")),
        ];
        let mut counters = Counters::new();
        for (prefix, folder) in folders {
            // `lifespan` is a setting that lives among the counters.
            for file in names_in(&folder).iter().filter(|file| *file != "lifespan") {
                if let Some(value) = read(folder.join(file)).and_then(|text| text.parse().ok()) {
                    counters.insert(format!("{prefix}{file}"), value);
                }
            }
        }
        counters
    }
}

#[cfg(test)]
mod tests;
