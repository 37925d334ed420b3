//! The network interfaces that belong to ports: their speeds, addresses, bonds and VLANs.

use std::net::IpAddr;

use model::machine::{Address, Counters, Ipoib, LinkKind, Port};

use super::SystemTree;
use crate::files::{names_in, parse, parse_hex, read};
use crate::pci::PciFunction;

/// The length of an IPoIB hardware address: 4 bytes of flags and queue pair, and then a GID.
const IPOIB_ADDRESS_BYTES: usize = 20;

/// Both rates are in bits a second.
#[derive(Clone, Copy)]
pub(super) struct EthernetSpeed {
    pub whole: u64,
    /// On a bond, the rate of its fastest member.
    pub bond_member: Option<u64>,
}

impl SystemTree {
    /// The speed of the port's interface. We prefer it to the port's `rate` file, which can only
    /// name InfiniBand's speeds, and in which some drivers put a constant.
    pub(super) fn ethernet_speed(&self, port: &Port) -> Option<EthernetSpeed> {
        let speed = |interface: &str| {
            // An unknown speed is -1, which old kernels print as an unsigned number.
            let megabits: i32 = parse(self.interface_folder(interface).join("speed"))?;
            (megabits > 0 && megabits != 0xffff).then(|| megabits as u64 * 1_000_000)
        };
        let interface = port.interface()?;
        let members = self.carrying_interfaces(port);
        let speeds = members.iter().filter_map(|member| speed(member));
        let (sum, fastest) = (speeds.clone().sum::<u64>(), speeds.max()?);
        if members.len() == 1 {
            return Some(EthernetSpeed { whole: sum, bond_member: None });
        }
        // A bond's own speed leaves out the members that only stand by.
        let whole = speed(interface).map_or(sum, |bond| bond.min(sum));
        Some(EthernetSpeed { whole, bond_member: Some(fastest.min(whole)) })
    }

    /// The physical interfaces that an Ethernet port's traffic passes through.
    pub fn carrying_interfaces(&self, port: &Port) -> Vec<String> {
        let mut members =
            port.interface().map(|it| self.physical_interfaces(it)).unwrap_or_default();
        if members.len() > 1 {
            members.retain(|member| self.carries(member, &port.name.device));
        }
        members
    }

    /// Whether a member of a bond carries this device's traffic. A bond may also have members on
    /// other adapters, or members that keep an RDMA device of their own.
    fn carries(&self, member: &str, device: &str) -> bool {
        let Some(ours) = self.pci_function(device) else { return true };
        let theirs = PciFunction::behind(&self.interface_folder(member).join("device"));
        theirs.is_some_and(|it| it == ours || (it.shares_slot(&ours) && !it.has_rdma_device()))
    }

    /// The interfaces beneath a VLAN or a bond. For any other interface, that interface itself.
    pub fn physical_interfaces(&self, interface: &str) -> Vec<String> {
        let (mut pending, mut seen, mut found) = (vec![interface.to_owned()], vec![], vec![]);
        while let Some(next) = pending.pop() {
            // The kernel allows no loop, but a damaged copy may have one.
            if !seen.contains(&next) {
                let names = names_in(self.interface_folder(&next));
                let lower = names.iter().rev().filter_map(|name| name.strip_prefix("lower_"));
                found.extend(lower.clone().next().is_none().then(|| next.clone()));
                pending.extend(lower.map(str::to_owned));
                seen.push(next);
            }
        }
        found
    }

    /// Whether an Ethernet port's interface is in another network namespace. The kernel then shows
    /// the adapter's `net` folder empty, and the port's GIDs are hidden or cannot be used.
    pub fn is_in_other_namespace(&self, port: &Port) -> bool {
        let is_here = |interface: &String| self.interface_folder(interface).exists();
        let net = self.device_folder(&port.name.device).join("device/net");
        port.kind != LinkKind::InfiniBand
            && self.pci_function(&port.name.device).is_some()
            // A port that is down may have no GIDs in any namespace. That must not hide it.
            && (net.exists() || !self.is_down(&port.name))
            && !port.gids.iter().any(|gid| gid.interface.as_ref().is_none_or(is_here))
            && !names_in(&net).iter().any(is_here)
    }

    /// Adds what sysfs says of an address's interface. No file lists the addresses themselves.
    pub fn address(&self, ip: IpAddr, prefix: u8, interface: &str, index: u32) -> Address {
        let folder = self.interface_folder(interface);
        // A bond has no `pkey` file, but IPoIB's broadcast address holds the partition too.
        let pkey = parse_hex(folder.join("pkey")).or_else(|| {
            let bytes = self.hardware_address(interface, "broadcast");
            (bytes.len() == IPOIB_ADDRESS_BYTES).then(|| u16::from_be_bytes([bytes[8], bytes[9]]))
        });
        let mode = || read(folder.join("mode")).unwrap_or_else(|| "unknown".into());
        Address {
            ip,
            prefix,
            interface: interface.into(),
            interface_index: index,
            interface_mtu: parse(folder.join("mtu")),
            ipoib: pkey.map(|pkey| Ipoib { pkey, mode: mode() }),
        }
    }

    /// Those of `all` the machine's addresses that lead to the port.
    pub(super) fn addresses_on(&self, port: &Port, all: &[Address]) -> Vec<Address> {
        let is_on_port = |address: &&Address| {
            let hardware = self.hardware_address(&address.interface, "address");
            port.gids.iter().any(|gid| {
                let same_interface = gid.interface.as_ref().map(|name| *name == address.interface);
                match port.kind {
                    // RoCE has a GID for each address, on VLANs and bonds too.
                    LinkKind::Roce => {
                        gid.value.to_canonical() == address.ip && same_interface != Some(false)
                    }
                    // IPoIB's hardware address ends with the port's GUID, as the GID does.
                    LinkKind::InfiniBand => hardware.get(12..) == Some(&gid.value.octets()[8..]),
                    // iWARP's only GID begins with the MAC address, which VLANs share.
                    LinkKind::Iwarp => {
                        same_interface == Some(true) || hardware == gid.value.octets()[..6]
                    }
                }
            })
        };
        all.iter().filter(is_on_port).cloned().collect()
    }

    fn hardware_address(&self, interface: &str, file: &str) -> Vec<u8> {
        let text = read(self.interface_folder(interface).join(file)).unwrap_or_default();
        text.split(':').filter_map(|byte| u8::from_str_radix(byte, 16).ok()).collect()
    }

    pub fn interface_counters(&self, interface: &str) -> Counters {
        let folder = self.interface_folder(interface).join("statistics");
        let counter = |name| Some((format!("interface/{name}"), parse(folder.join(name))?));
        let names = ["rx_errors", "rx_missed_errors", "tx_errors", "tx_dropped"];
        names.into_iter().filter_map(counter).collect()
    }
}
