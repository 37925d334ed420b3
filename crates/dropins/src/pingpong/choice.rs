//! The port and GID, where the flags leave them open.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv6Addr};

use model::machine::{Address, Gid, LinkKind, Port};
use model::path::RdmaEnd;
use model::{Fault, Machine, QpType};
use protocol::pingpong::Record;

use super::Options;

/// Two GIDs can talk only if they are alike in this.
fn form(gid: Ipv6Addr) -> (bool, bool) {
    (gid.to_ipv4_mapped().is_some(), gid.is_unicast_link_local())
}

/// `route` is our end of the TCP connection, and `theirs` the client's address if we are the server.
pub(super) fn choose(
    options: &Options,
    machine: &Machine,
    route: Option<IpAddr>,
    theirs: Option<&Record>,
) -> Result<RdmaEnd, Fault> {
    let ports = ports(options, machine)?;
    let their_gid = theirs.map(|record| record.gid).filter(|gid| !gid.is_unspecified());
    let ways = ports.iter().flat_map(|&port| {
        let gids =
            port.gids.iter().filter(|gid| options.gid_index.is_none_or(|index| gid.index == index));
        gids.map(move |gid| (port, gid))
    });
    let merit = |&(port, gid): &(&Port, &Gid)| {
        let is_near = |address: &Address| {
            let near = |theirs: Ipv6Addr| {
                address.shares_subnet(&Address { ip: theirs.to_canonical(), ..address.clone() })
            };
            address.ip == gid.value.to_canonical() && their_gid.is_some_and(near)
        };
        let suits = match port.kind {
            LinkKind::Roce => their_gid.is_some_and(|theirs| form(theirs) == form(gid.value)),
            _ => theirs.is_some_and(|record| record.lid != 0),
        };
        (
            (suits, port.addresses.iter().any(is_near)),
            machine.is_rail(&port.name),
            Some(gid.value.to_canonical()) == route,
            port.addresses.iter().any(|address| Some(address.ip) == route),
            port.usable_bits_per_second(),
            (!gid.value.is_unicast_link_local(), gid.roce_version, form(gid.value).0),
        )
    };
    let Some((port, gid)) = ways.min_by_key(|way| Reverse(merit(way))) else {
        let reason = format!("GID {} is empty", options.gid_index.unwrap_or(0));
        return Err(Fault::BadGid {
            reason,
            usable: session::path::describe_gids(&machine.name, &ports),
        });
    };
    check_sizes(options, port)?;
    // On InfiniBand a GID is used only if this end asks for it, or the other does.
    let has_gid = port.kind == LinkKind::Roce
        || port.needs_grh
        || options.gid_index.is_some()
        || their_gid.is_some();
    let end = RdmaEnd {
        name: port.name.clone(),
        kind: port.kind,
        lid: port.lid,
        gid: has_gid.then(|| gid.clone()),
        pkey: port.pkeys[0],
    };
    theirs.map_or(Ok(()), |theirs| check_partner(&end, theirs, machine)).map(|()| end)
}

fn ports<'a>(options: &Options, machine: &'a Machine) -> Result<Vec<&'a Port>, Fault> {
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
        None => session::path::unnamed_ports(machine)?.filter(is_wanted).collect(),
    };
    if ports.is_empty() {
        let all = machine.ports.iter().map(Port::to_string).collect::<Vec<_>>().join(", ");
        let reason = format!("no active InfiniBand or RoCE port fits -d and -i; there is {all}");
        return Err(Fault::NoDevice { reason });
    }
    Ok(ports)
}

fn check_sizes(options: &Options, port: &Port) -> Result<(), Fault> {
    let (terms, bytes) = (&options.terms, options.terms.bytes as u64);
    let (most, limit) = match terms.qp_type {
        QpType::Ud => (port.mtu_bytes.into(), "UD allows, which is the port's MTU"),
        _ if terms.mtu_bytes > port.mtu_bytes => {
            return Err(Fault::unsupported(format!(
                "{} allows an MTU of {}, not --mtu {}",
                port.name, port.mtu_bytes, terms.mtu_bytes
            )));
        }
        _ => (port.max_message_bytes, "the device allows"),
    };
    if bytes > most { Err(Fault::TooLarge { bytes, most, limit: limit.into() }) } else { Ok(()) }
}

pub(super) fn check_partner(
    ours: &RdmaEnd,
    theirs: &Record,
    machine: &Machine,
) -> Result<(), Fault> {
    let Some(gid) = ours.gid.as_ref().filter(|_| ours.kind == LinkKind::Roce) else {
        return Ok(());
    };
    let reason = if theirs.gid.is_unspecified() {
        "the other end sent no GID, and RoCE needs one: give it -g".to_owned()
    } else if form(theirs.gid) != form(gid.value) {
        format!(
            "the other end's GID, {}, is of another kind than our {gid}: choose like ones with -g",
            theirs.gid.to_canonical()
        )
    } else {
        return Ok(());
    };
    let usable = session::path::describe_gids(&machine.name, machine.port(&ours.name).as_slice());
    Err(Fault::BadGid { reason, usable })
}
