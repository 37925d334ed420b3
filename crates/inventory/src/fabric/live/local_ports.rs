//! Chooses the ports of this machine from which the fabric is read.

use model::Machine;
use model::fabric::NoFabricAccess;
use model::machine::{Port, PortName};
use model::port_list::PortList;
use rdma::umad::LocalPort;

/// Refuses RoCE, iWARP and EFA by what libibverbs knows. libibumad does not list the last two, and
/// such a machine may not have it at all.
pub(super) fn require_infiniband(
    machine: &Machine,
    asked: &PortList,
) -> Result<(), NoFabricAccess> {
    let is_asked = |it: &&Port| {
        asked.named.is_empty()
            || asked.every_rail
            || asked.named.iter().any(|name| name.matches(&it.name))
    };
    let ports: Vec<&Port> = machine.network_ports().filter(is_asked).collect();
    // A device that libibverbs could not open may still be read through libibumad.
    match ports.is_empty()
        || !machine.unusable.is_empty()
        || ports.iter().any(|it| it.has_infiniband_lanes())
    {
        true => Ok(()),
        false => {
            Err(NoFabricAccess::NotInfiniBand(ports.iter().map(|it| it.name.clone()).collect()))
        }
    }
}

/// The InfiniBand ports that have a link: those to read from, and the others.
///
/// The default is the machine's rails. If they are not InfiniBand, or if libibverbs cannot tell
/// which ports they are, it is every port but those that lead to the machine's own NVSwitches.
pub(super) fn choose<'a>(
    all: &'a [LocalPort],
    machine: &Machine,
    asked: &PortList,
) -> Result<(Vec<&'a LocalPort>, Vec<&'a LocalPort>), NoFabricAccess> {
    let names = |ports: &[&LocalPort]| -> Vec<PortName> {
        ports.iter().map(|it| it.name.clone()).collect()
    };
    let is_internal =
        |it: &LocalPort| machine.port(&it.name).is_some_and(|it| it.adapter.manages_nvswitch);
    let external: Vec<&LocalPort> = all.iter().filter(|it| !is_internal(it)).collect();
    // libibumad leaves out a device if a container hides some of its files in sysfs.
    if let Some(port) = machine.network_ports().find(|it| it.has_infiniband_lanes())
        && !all.iter().any(|it| it.is_infiniband)
    {
        return Err(NoFabricAccess::CannotOpen(port.name.clone(), libc::ENODEV));
    }
    let mut requests = asked.named.iter().chain(&asked.excluded);
    if let Some(unknown) = requests.find(|it| !all.iter().any(|port| it.matches(&port.name))) {
        return Err(NoFabricAccess::NoSuchPort(unknown.to_string(), names(&external)));
    }
    let is_usable = |it: &&LocalPort| it.is_infiniband && it.has_link;
    let is_rail = |it: &LocalPort| machine.is_rail(&it.name);
    let has_usable_rail = external.iter().copied().filter(is_usable).any(is_rail);
    let is_chosen = |port: &&LocalPort| {
        let is_default = !is_internal(port)
            && (is_rail(port) || !has_usable_rail)
            && !asked.excluded.iter().any(|it| it.matches(&port.name));
        asked.named.iter().any(|it| it.matches(&port.name))
            || (is_default && (asked.every_rail || asked.named.is_empty()))
    };
    let mut chosen: Vec<&LocalPort> = all.iter().filter(is_chosen).collect();
    if chosen.is_empty() {
        return Err(NoFabricAccess::NoPort);
    }

    let infiniband: Vec<_> = chosen.iter().copied().filter(|it| it.is_infiniband).collect();
    if infiniband.is_empty() {
        return Err(NoFabricAccess::NotInfiniBand(names(&chosen)));
    }
    chosen.retain(is_usable);
    if chosen.is_empty() {
        return Err(NoFabricAccess::NoLink(names(&infiniband)));
    }
    Ok((chosen, external.into_iter().filter(is_usable).filter(|it| !is_chosen(it)).collect()))
}

/// The ports through which `port` is read, each as the one for subnet management and the one for
/// other queries. An XDR adapter has a second device for the first, with the same port GUID and
/// with a port for each plane.
pub(super) fn senders<'a>(
    all: &'a [LocalPort],
    port: &'a LocalPort,
) -> Vec<(&'a LocalPort, &'a LocalPort)> {
    let same = || all.iter().filter(|it| it.guid == port.guid && it.is_infiniband && it.has_link);
    let general = same().find(|it| !it.has_management_queue).unwrap_or(port);
    match port.has_management_queue {
        true => vec![(port, general)],
        false => same().filter(|it| it.has_management_queue).map(|it| (it, general)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(device: &str, port: u8, guid: u64) -> LocalPort {
        LocalPort {
            name: PortName { device: device.into(), port },
            is_infiniband: true,
            has_link: true,
            has_management_queue: true,
            guid,
            ..LocalPort::default()
        }
    }

    #[test]
    fn each_plane_of_an_xdr_port_is_read_through_its_management_device() {
        let main = LocalPort { has_management_queue: false, ..port("mlx5_0", 1, 7) };
        let all = [main, port("mlx5_1", 1, 8), port("smi0", 1, 7), port("smi0", 2, 7)];
        let names = |port| -> Vec<String> {
            senders(&all, port)
                .iter()
                .map(|(a, b)| format!("{} with {}", a.name, b.name.device))
                .collect()
        };
        assert_eq!(names(&all[0]), ["smi0 port 1 with mlx5_0", "smi0 port 2 with mlx5_0"]);
        assert_eq!(names(&all[1]), ["mlx5_1 port 1 with mlx5_1"]);
        assert!(senders(&all[..2], &all[0]).is_empty());
    }

    #[test]
    fn a_port_that_cannot_be_used_is_refused_with_its_reason() {
        let roce = LocalPort { is_infiniband: false, ..port("roce", 1, 1) };
        let all = [roce, LocalPort { has_link: false, ..port("down", 1, 2) }, port("up", 1, 3)];
        let chosen = |asked: &str| {
            let chosen = choose(&all, &Machine::default(), &asked.parse().unwrap())?.0;
            Ok(chosen.iter().map(|it| it.guid).collect::<Vec<_>>())
        };
        assert_eq!(chosen("all"), Ok(vec![3]));
        assert_eq!(chosen("roce"), Err(NoFabricAccess::NotInfiniBand(vec![all[0].name.clone()])));
        assert_eq!(chosen("^up"), Err(NoFabricAccess::NoLink(vec![all[1].name.clone()])));
        assert!(matches!(chosen("up:2"), Err(NoFabricAccess::NoSuchPort(..))));
    }
}
