//! Chooses the port and the GID, where the flags do not name them.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv6Addr};

use model::machine::{Address, Gid, LinkKind, Port};
use model::path::RdmaEnd;
use model::{Fault, Machine, QpType};
use protocol::pingpong::PingpongRecord;
use session::path::{describe_gids, unnamed_ports};

use super::PingpongOptions;

/// Whether a GID is IPv4, and whether it is link-local. Two GIDs must agree in both to connect.
fn gid_kind(gid: Ipv6Addr) -> (bool, bool) {
    (gid.to_ipv4_mapped().is_some(), gid.is_unicast_link_local())
}

/// `route` is our address on the side channel. A server passes the client's record as `theirs`.
pub(super) fn choose(
    options: &PingpongOptions,
    machine: &Machine,
    route: Option<IpAddr>,
    theirs: Option<&PingpongRecord>,
) -> Result<RdmaEnd, Fault> {
    let ports = ports(options, machine)?;
    let their_gid = theirs.map(|record| record.gid).filter(|gid| !gid.is_unspecified());
    let candidates = ports.iter().flat_map(|&port| {
        let gids =
            port.gids.iter().filter(|gid| options.gid_index.is_none_or(|index| gid.index == index));
        gids.map(move |gid| (port, gid))
    });
    let preference = |&(port, gid): &(&Port, &Gid)| {
        let is_near = |address: &Address| {
            let near = |theirs: Ipv6Addr| {
                address.shares_subnet(&Address { ip: theirs.to_canonical(), ..address.clone() })
            };
            address.ip == gid.value.to_canonical() && their_gid.is_some_and(near)
        };
        let suits = match port.kind {
            LinkKind::Roce => their_gid.map(gid_kind) == Some(gid_kind(gid.value)),
            _ => theirs.is_some_and(|record| record.lid != 0),
        };
        // The most important comes first: a GID that can reach the peer's, then a rail, then the
        // port of the side channel, then speed, then a routable RoCE v2 GID.
        (
            (suits, port.addresses.iter().any(is_near)),
            machine.is_rail(&port.name),
            Some(gid.value.to_canonical()) == route,
            port.addresses.iter().any(|address| Some(address.ip) == route),
            port.usable_bits_per_second(),
            (!gid.value.is_unicast_link_local(), gid.roce_version, gid_kind(gid.value).0),
        )
    };
    let Some((port, gid)) = candidates.min_by_key(|candidate| Reverse(preference(candidate)))
    else {
        let reason = format!("GID {} is empty", options.gid_index.unwrap_or(0));
        return Err(Fault::BadGid { reason, usable: describe_gids(&machine.name, &ports) });
    };
    check_sizes(options, port)?;
    // On InfiniBand, a GID is used only if the port needs one or either end asks for one.
    let has_gid = port.kind == LinkKind::Roce
        || port.needs_grh
        || options.gid_index.is_some()
        || their_gid.is_some();
    let (name, gid) = (port.name.clone(), has_gid.then(|| gid.clone()));
    let end = RdmaEnd { name, kind: port.kind, lid: port.lid, gid, pkey: port.pkeys[0] };
    theirs.map_or(Ok(()), |theirs| check_peer_gid(&end, theirs, machine)).map(|()| end)
}

/// The active ports that `-d` and `-i` allow.
fn ports<'a>(options: &PingpongOptions, machine: &'a Machine) -> Result<Vec<&'a Port>, Fault> {
    if let Some(why) = machine.no_rdma_because() {
        return Err(Fault::NoDevice { reason: format!("there is no active RDMA port: {why}") });
    }
    let is_wanted = |port: &&Port| {
        port.kind != LinkKind::Iwarp
            && port.supports_connections()
            && options.device.as_ref().is_none_or(|name| *name == port.name.device)
            && options.device_port.is_none_or(|number| number == port.name.port)
    };
    let ports: Vec<&Port> = match options.device {
        Some(_) => machine.active_ports().filter(is_wanted).collect(),
        None => unnamed_ports(machine)?.filter(is_wanted).collect(),
    };
    if ports.is_empty() {
        let all = machine.ports.iter().map(Port::to_string).collect::<Vec<_>>().join(", ");
        let reason = format!("no active InfiniBand or RoCE port fits -d and -i; there is {all}");
        return Err(Fault::NoDevice { reason });
    }
    Ok(ports)
}

fn check_sizes(options: &PingpongOptions, port: &Port) -> Result<(), Fault> {
    let (settings, bytes) = (&options.settings, options.settings.bytes as u64);
    let (most, limit) = match settings.qp_type {
        QpType::Ud => (port.mtu_bytes.into(), "UD allows, which is the port's MTU"),
        _ if settings.mtu_bytes > port.mtu_bytes => {
            let (name, most, asked) = (&port.name, port.mtu_bytes, settings.mtu_bytes);
            let reason = format!("{name} allows an MTU of {most}, not --mtu {asked}");
            return Err(Fault::unsupported(reason));
        }
        _ => (port.max_message_bytes, "the device allows"),
    };
    if bytes > most { Err(Fault::TooLarge { bytes, most, limit: limit.into() }) } else { Ok(()) }
}

/// On RoCE, refuses a peer whose GID ours cannot reach. The stock program would only time out.
pub(super) fn check_peer_gid(
    ours: &RdmaEnd,
    theirs: &PingpongRecord,
    machine: &Machine,
) -> Result<(), Fault> {
    let Some(gid) = ours.gid.as_ref().filter(|_| ours.kind == LinkKind::Roce) else {
        return Ok(());
    };
    let reason = if theirs.gid.is_unspecified() {
        "the other end sent no GID, and RoCE needs one: give it -g".to_owned()
    } else if gid_kind(theirs.gid) != gid_kind(gid.value) {
        format!(
            "the other end's GID, {}, is of another kind than our {gid}: choose like ones with -g",
            theirs.gid.to_canonical()
        )
    } else {
        return Ok(());
    };
    let usable = describe_gids(&machine.name, machine.port(&ours.name).as_slice());
    Err(Fault::BadGid { reason, usable })
}
