//! Lists the pairs of ports from which one path may be chosen.

use itertools::Itertools;
use model::machine::Port;
use model::{Fault, Machine, PathRequest, Role};

use super::candidates;
use super::machine_pair::MachinePair;
use super::matching::{match_ports, share_subnet};

/// Each pair is a port of the client and a port of the server. Both are active.
pub(super) type PortPairs<'a> = Vec<[&'a Port; 2]>;

/// The pairs that the request allows. For an end whose port is not named, partners are found.
pub(super) fn choices<'a>(
    request: &PathRequest,
    machines: &MachinePair<'a>,
) -> Result<PortPairs<'a>, Fault> {
    let named = |role: Role| {
        let wanted = request.end(role).device.as_ref();
        wanted.map(|wanted| candidates::named(machines.machine(role), wanted)).transpose()
    };
    let of_each = |ports: Vec<&'a Port>, role| {
        let each: Vec<_> = ports.into_iter().map(|port| of_named(port, role, machines)).collect();
        let found: PortPairs<'a> = each.iter().flatten().flatten().copied().collect();
        let fault = each.into_iter().find_map(Result::err).filter(|_| found.is_empty());
        fault.map_or(Ok(found), Err)
    };
    match (named(Role::Client)?, named(Role::Server)?) {
        (Some(ours), Some(theirs)) => Ok(every_pair(&ours, &theirs)),
        (Some(ours), None) => of_each(ours, Role::Client),
        (None, Some(theirs)) => of_each(theirs, Role::Server),
        (None, None) => of_rails(machines),
    }
}

fn every_pair<'a>(ours: &[&'a Port], theirs: &[&'a Port]) -> PortPairs<'a> {
    let all = ours.iter().flat_map(|&here| theirs.iter().map(move |&there| [here, there]));
    all.filter(|pair| pair.iter().all(|port| port.is_active())).collect()
}

/// Puts the client's port first. `port` belongs to `role`.
fn ordered<'a>(port: &'a Port, role: Role, partner: &'a Port) -> [&'a Port; 2] {
    if role == Role::Client { [port, partner] } else { [partner, port] }
}

/// Pairs `role`'s port with each port of the other end that is on its subnet. Rails are preferred.
pub(super) fn on_its_subnet<'a>(
    port: &'a Port,
    role: Role,
    machines: &MachinePair<'a>,
) -> PortPairs<'a> {
    let machine = machines.machine(role.other());
    let mut near: Vec<&Port> =
        machine.network_ports().filter(|it| share_subnet(port, it)).collect();
    if near.iter().any(|it| machine.is_rail(&it.name)) {
        near.retain(|it| machine.is_rail(&it.name));
    }
    near.into_iter().map(|partner| ordered(port, role, partner)).collect()
}

/// The pairs when no port is named: the two ends of each rail, and the rails' ports that carry the
/// route to HOST. With no rail in common, any two ports that share a subnet will do.
fn of_rails<'a>(machines: &MachinePair<'a>) -> Result<PortPairs<'a>, Fault> {
    let MachinePair { machines, control, rails } = machines;
    if rails.is_empty() {
        let [ours, theirs] = machines.map(|machine| machine.network_ports().collect::<Vec<_>>());
        let mut all = every_pair(&ours, &theirs);
        all.retain(|[here, there]| share_subnet(here, there));
        return Ok(all);
    }
    let ports = [0, 1].map(|end| rails.iter().filter_map(|it| it[end]).collect::<Vec<_>>());
    for (machine, ports) in machines.iter().zip(&ports) {
        // We must not fall back to a management port, whose figures would be taken for a rail's.
        if !ports.iter().any(|port| port.is_active()) {
            return Err(no_rail_is_up(machine, ports));
        }
    }
    let all = every_pair(&ports[0], &ports[1]);
    let is_matched = |pair: &[&Port; 2]| rails.contains(&pair.map(Some));
    let is_to_host = |[here, there]: &[&Port; 2]| {
        let has = |port: &Port, ip| port.addresses.iter().any(|address| address.ip == ip);
        has(here, control[0]) && has(there, control[1])
    };
    let matched: PortPairs<'_> =
        all.iter().copied().filter(|pair| is_matched(pair) || is_to_host(pair)).collect();
    Ok(if matched.is_empty() { all } else { matched })
}

/// The active ports from which a drop-in chooses when its flags name none. A drop-in prefers a rail,
/// and takes another port only to match the other end. So this fails if every rail is down.
pub fn unnamed_ports(machine: &Machine) -> Result<impl Iterator<Item = &Port>, Fault> {
    let rails = machine.rails();
    if machine.no_rdma_because().is_none() && !rails.iter().any(|port| port.is_active()) {
        return Err(no_rail_is_up(machine, &rails));
    }
    Ok(machine.network_ports().filter(|port| port.is_active()))
}

fn no_rail_is_up(machine: &Machine, rails: &[&Port]) -> Fault {
    let host = &machine.name;
    let states = rails.iter().map(|port| format!("{} is {}", port.name, port.state)).join(", ");
    let reason =
        format!("no rail of {host} is up, and its other ports are used only by name: {states}");
    Fault::NoDevice { reason }
}

/// The partners for a port that the user named at one end. The best is the other end of its rail,
/// or the matching port of the same class. Next come the ports on its subnet, and then any port.
fn of_named<'a>(
    port: &'a Port,
    role: Role,
    machines: &MachinePair<'a>,
) -> Result<PortPairs<'a>, Fault> {
    let (here, there) = (machines.machine(role), machines.machine(role.other()));
    let on_rail = machines.rails.iter().find(|ends| ends[role as usize] == Some(port));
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
    let near = on_its_subnet(port, role, machines);
    let is_best = |it: &Port| {
        share_subnet(port, it) || it.is_active() && (on_rail.is_some() || near.is_empty())
    };
    match partner {
        // If we measured toward another port, a dead rail would seem to work.
        Some(partner) if !partner.is_active() && !there.may_be_uncabled(partner) => {
            let reason = format!(
                "{}, the partner of {} on {}, is {}",
                partner.name, port.name, there.name, partner.state
            );
            Err(Fault::NoDevice { reason })
        }
        Some(partner) if is_best(partner) => Ok(vec![ordered(port, role, partner)]),
        _ if !near.is_empty() => Ok(near),
        _ => {
            let active = there.network_ports().filter(|it| it.is_active());
            Ok(active.map(|partner| ordered(port, role, partner)).collect())
        }
    }
}
