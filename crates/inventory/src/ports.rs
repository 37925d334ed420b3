//! The ports that this process can use, and why it cannot use the kernel's other devices.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use model::Fault;
use model::machine::{Address, Gid, LinkKind, Port, PortName};
use model::snapshot::Unusable;

use super::adapter::Topology;
use super::sysfs::Sysfs;
use rdma::verbs::DeviceList;

const NOT_LISTED: &str =
    "it has no file in /dev/infiniband here, or libibverbs has no provider for it";
const OTHER_NAMESPACE: &str = "its net device is in another network namespace";

#[derive(Default)]
pub(super) struct Found {
    pub ports: Vec<Port>,
    /// By device: the kind of reason, and the reason in words.
    pub unusable: BTreeMap<String, (Unusable, String)>,
    /// Devices that failed to open in another way than by being forbidden or having no file.
    pub broken_devices: usize,
    pub gpu_count: usize,
    pub has_idle_adapter: bool,
    pub no_ports_because: Option<String>,
}

pub(super) fn find(sysfs: &Sysfs, addresses: &[Address]) -> Result<Found, Fault> {
    let topology = Topology::system();
    let mut found = Found::default();
    let failure = match DeviceList::new() {
        Ok(list) => {
            found.add_listed(&list, sysfs, &topology, addresses)?;
            None
        }
        Err(fault) if is_out_of_files(&fault) => return Err(fault),
        Err(fault) => Some(fault.to_string()),
    };
    for name in sysfs.devices() {
        if found.ports.iter().all(|port| port.name.device != name) {
            let why = failure.clone().unwrap_or_else(|| NOT_LISTED.to_owned());
            found.unusable.entry(name).or_insert((Unusable::NotListed, why));
        }
    }
    if found.ports.is_empty() {
        found.has_idle_adapter = !topology.idle_adapters().is_empty();
        found.no_ports_because = Some(found.why_no_ports(failure));
    } else {
        found.gpu_count = topology.gpus.len();
    }
    Ok(found)
}

fn is_out_of_files(fault: &Fault) -> bool {
    matches!(fault, Fault::Call { errno: libc::EMFILE | libc::ENFILE, .. })
}

impl Found {
    fn add_listed(
        &mut self,
        list: &DeviceList,
        sysfs: &Sysfs,
        topology: &LazyCell<Topology>,
        addresses: &[Address],
    ) -> Result<(), Fault> {
        for name in list.names() {
            let is_elsewhere = |port: &Port| {
                port.kind != LinkKind::InfiniBand
                    && sysfs.is_in_other_namespace(&port.name, &port.gids)
            };
            match ports_of(list, &name, sysfs, topology, addresses) {
                Ok(ports) if !ports.is_empty() && ports.iter().all(is_elsewhere) => {
                    self.unusable.insert(name, (Unusable::OtherNamespace, OTHER_NAMESPACE.into()));
                }
                Ok(ports) => self.ports.extend(ports),
                Err(fault) if is_out_of_files(&fault) => return Err(fault),
                // A container often lists every device of its host, and may open only its own.
                Err(fault) => {
                    let is_withheld = matches!(
                        fault,
                        Fault::Call { errno: libc::EPERM | libc::EACCES | libc::ENOENT, .. }
                    );
                    self.broken_devices += usize::from(!is_withheld);
                    self.unusable.insert(name, (Unusable::Failed, fault.to_string()));
                }
            }
        }
        self.ports.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(())
    }

    /// `failure` is why libibverbs gave no list.
    fn why_no_ports(&self, failure: Option<String>) -> String {
        let devices = self.unusable.keys().cloned().collect::<Vec<_>>().join(", ");
        let reason_for = |kind| self.unusable.values().find(|it| it.0 == kind).map(|it| &it.1);
        let why = match failure.as_ref().or(reason_for(Unusable::Failed)) {
            _ if devices.is_empty() && self.has_idle_adapter => {
                return "an adapter is on the PCI bus, but the kernel lists no RDMA device".into();
            }
            _ if devices.is_empty() => return "the kernel lists no RDMA device".into(),
            _ if is_forbidden() => "this user may not read and write /dev/infiniband/uverbs*",
            Some(why) => why,
            None if reason_for(Unusable::OtherNamespace).is_some() => {
                "the net devices are in another network namespace"
            }
            None => {
                "libibverbs finds none: its provider is not installed, or /dev/infiniband is missing"
            }
        };
        format!("the kernel has {devices}, but {why}")
    }
}

fn ports_of(
    list: &DeviceList,
    device_name: &str,
    sysfs: &Sysfs,
    topology: &LazyCell<Topology>,
    addresses: &[Address],
) -> Result<Vec<Port>, Fault> {
    let device = list.open(device_name)?;
    let port_count = device.capabilities()?.ports;
    let adapter = sysfs
        .function(device_name)
        .map(|it| topology.adapter(&it, port_count, sysfs.is_sub_function(device_name)))
        .unwrap_or_default();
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
    (1..=port_count).map(port).collect()
}

/// libibverbs reports a device file that it may not open as one that does not exist.
fn is_forbidden() -> bool {
    let files = std::fs::read_dir("/dev/infiniband").into_iter().flatten().flatten();
    let rights = rustix::fs::Access::READ_OK | rustix::fs::Access::WRITE_OK;
    files
        .filter(|file| file.file_name().as_encoded_bytes().starts_with(b"uverbs"))
        .any(|file| rustix::fs::access(file.path(), rights) == Err(rustix::io::Errno::ACCESS))
}
