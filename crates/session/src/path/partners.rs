//! The pairs of ports from which one path is chosen. No I/O.

use model::machine::Port;
use model::{Fault, Machine, PathRequest, Role};

use super::matching::{match_ports, rail_pairs, share_subnet};
use super::{MachinePair, candidates};

/// Each is a client's port and a server's, and both are active.
pub(super) type Choices<'a> = Vec<[&'a Port; 2]>;

pub(super) fn choices<'a>(
    request: &PathRequest,
    sites: MachinePair<'a>,
) -> Result<Choices<'a>, Fault> {
    let named = |role: Role| {
        let wanted = request.end(role).device.as_ref();
        wanted.map(|wanted| candidates::named(sites.machine(role), wanted)).transpose()
    };
    let of_each = |ports: Vec<&'a Port>, role| {
        let each: Vec<_> = ports.into_iter().map(|port| of_named(port, role, sites)).collect();
        let found: Choices<'a> = each.iter().flatten().flatten().copied().collect();
        let fault = each.into_iter().find_map(Result::err).filter(|_| found.is_empty());
        fault.map_or(Ok(found), Err)
    };
    match (named(Role::Client)?, named(Role::Server)?) {
        (Some(ours), Some(theirs)) => Ok(every_pair(&ours, &theirs)),
        (Some(ours), None) => of_each(ours, Role::Client),
        (None, Some(theirs)) => of_each(theirs, Role::Server),
        (None, None) => of_rails(sites),
    }
}

fn every_pair<'a>(ours: &[&'a Port], theirs: &[&'a Port]) -> Choices<'a> {
    let all = ours.iter().flat_map(|&here| theirs.iter().map(move |&there| [here, there]));
    all.filter(|pair| pair.iter().all(|port| port.is_active())).collect()
}

/// In the order of client and server, where `port` is `role`'s.
fn ordered<'a>(port: &'a Port, role: Role, partner: &'a Port) -> [&'a Port; 2] {
    if role == Role::Client { [port, partner] } else { [partner, port] }
}

/// `role`'s port with each of the other end's on its subnet.
pub(super) fn on_its_subnet<'a>(port: &'a Port, role: Role, sites: MachinePair<'a>) -> Choices<'a> {
    let machine = sites.machine(role.other());
    let mut near: Vec<&Port> =
        machine.network_ports().filter(|it| share_subnet(port, it)).collect();
    if near.iter().any(|it| machine.is_rail(&it.name)) {
        near.retain(|it| machine.is_rail(&it.name));
    }
    near.into_iter().map(|partner| ordered(port, role, partner)).collect()
}

fn of_rails(sites: MachinePair<'_>) -> Result<Choices<'_>, Fault> {
    let machines = [sites.client.machine, sites.server.machine];
    let rails = rail_pairs(machines[0], machines[1]);
    if rails.is_empty() {
        let [ours, theirs] = machines.map(|machine| machine.network_ports().collect::<Vec<_>>());
        let mut all = every_pair(&ours, &theirs);
        all.retain(|[here, there]| share_subnet(here, there));
        return Ok(all);
    }
    let ports = [0, 1].map(|end| rails.iter().filter_map(|it| it[end]).collect::<Vec<_>>());
    for (machine, ports) in machines.into_iter().zip(&ports) {
        // A management port's figures would pass for the rails'.
        if !ports.iter().any(|port| port.is_active()) {
            return Err(no_rail_is_up(machine, ports));
        }
    }
    let all = every_pair(&ports[0], &ports[1]);
    let is_matched = |pair: &[&Port; 2]| rails.contains(&pair.map(Some));
    let is_to_host = |[here, there]: &[&Port; 2]| {
        let has = |port: &Port, ip| port.addresses.iter().any(|address| address.ip == ip);
        has(here, sites.client.control) && has(there, sites.server.control)
    };
    let matched: Choices<'_> =
        all.iter().copied().filter(|pair| is_matched(pair) || is_to_host(pair)).collect();
    Ok(if matched.is_empty() { all } else { matched })
}

pub(super) fn no_rail_is_up(machine: &Machine, rails: &[&Port]) -> Fault {
    let states: Vec<_> =
        rails.iter().map(|port| format!("{} is {}", port.name, port.state)).collect();
    let reason = format!(
        "no rail of {} is up, and its other ports are used only by name: {}",
        machine.name,
        states.join(", ")
    );
    Fault::NoDevice { reason }
}

/// The partners for a port that the user named at one end.
fn of_named<'a>(port: &'a Port, role: Role, sites: MachinePair<'a>) -> Result<Choices<'a>, Fault> {
    let (here, there) = (sites.machine(role), sites.machine(role.other()));
    let rails = rail_pairs(sites.client.machine, sites.server.machine);
    let on_rail = rails.iter().find(|ends| ends[role as usize] == Some(port));
    let partner = match on_rail {
        Some(ends) => ends[role.other() as usize],
        None => {
            let class = |machine: &'a Machine| -> Vec<&'a Port> {
                machine.ports.iter().filter(|it| it.class() == port.class()).collect()
            };
            let ours = class(here);
            let mut partners = ours.iter().zip(match_ports(&ours, &class(there)));
            partners.find(|(it, _)| it.name == port.name).and_then(|it| it.1)
        }
    };
    let near = on_its_subnet(port, role, sites);
    match partner {
        // Measuring toward another port would pass a rail that is dead.
        Some(partner) if !partner.is_active() && !there.may_be_uncabled(partner) => {
            let reason = format!(
                "{}, the partner of {} on {}, is {}",
                partner.name, port.name, there.name, partner.state
            );
            Err(Fault::NoDevice { reason })
        }
        Some(partner) if share_subnet(port, partner) => Ok(vec![ordered(port, role, partner)]),
        Some(partner) if partner.is_active() && (on_rail.is_some() || near.is_empty()) => {
            Ok(vec![ordered(port, role, partner)])
        }
        _ if !near.is_empty() => Ok(near),
        _ => {
            let active = there.network_ports().filter(|it| it.is_active());
            Ok(active.map(|partner| ordered(port, role, partner)).collect())
        }
    }
}
