//! Finds the links that lose queries, and reads what is behind them by another way.
//!
//! A switch that leaves queries unanswered may be sound, and only reached over a bad cable. So the
//! links on the way to it are tried one by one. A link is blamed if it loses queries that the same
//! switch answers by another way.

use std::collections::{BTreeSet, VecDeque};

use model::Fault;

use super::querier::Querier;
use super::query::{Attribute, Route};
use super::walk::{Walk, WalkedNode};
use crate::fabric::builder::PortOf;

const MOST_ROUNDS: usize = 4;
const MOST_LINKS_TRIED: usize = 64;
/// A link is tried with this many queries, and is bad if it loses at least `LEAST_LOST`.
const QUERIES: usize = 16;
const LEAST_LOST: usize = 2;

/// Marks the links that lose queries, and asks again for what is missing.
pub(super) fn take(walk: &mut Walk, querier: &mut Querier) -> Result<(), Fault> {
    for _ in 0..MOST_ROUNDS {
        let mut is_rerouted = false;
        for near in suspects(walk).into_iter().take(MOST_LINKS_TRIED) {
            is_rerouted |= try_link(walk, near, querier)?;
        }
        if !is_rerouted {
            break;
        }
        let incomplete = walk.nodes.iter().enumerate().filter(|it| is_incomplete(it.1));
        walk.arrivals = incomplete.map(|(node, it)| (node, it.info.port)).collect();
        walk.go_on(querier)?;
    }
    Ok(())
}

fn is_incomplete(node: &WalkedNode) -> bool {
    node.answers_in_part() || node.ports.values().any(|it| it.is_unanswered)
}

/// The near ends of the links on the way to each incomplete node, the nearest first. Then come
/// those whose other end was found only from the other side.
fn suspects(walk: &Walk) -> Vec<PortOf> {
    let mut found = BTreeSet::new();
    for node in walk.nodes.iter().filter(|it| is_incomplete(it)) {
        let mut at = 0;
        for (hops, &port) in node.route.ports().iter().enumerate() {
            let Some(peer) = walk.nodes[at].ports.get(&port).and_then(|it| it.peer) else { break };
            found.insert((hops, (at, port)));
            at = peer.0;
        }
    }
    let one_sided = walk.ports().filter(|it| it.1.is_unanswered && it.1.peer.is_some());
    found.extend(one_sided.map(|it| (usize::MAX, it.0)));
    found.into_iter().map(|it| it.1).collect()
}

/// Returns whether the link at `near` was found bad. All routes then avoid it.
fn try_link(walk: &mut Walk, near: PortOf, querier: &mut Querier) -> Result<bool, Fault> {
    let port = walk.port(near);
    let Some((far, across)) = port.peer.zip(port.route.through(near.1)) else { return Ok(false) };
    let are_switches = [near, far].iter().all(|it| walk.nodes[it.0].info.is_switch());
    let mut lost = |route: &Route| querier.count_lost(route.ask(Attribute::NodeInfo, 0), QUERIES);
    if port.is_lossy || !are_switches || lost(&across)? < LEAST_LOST {
        return Ok(false);
    }
    let routes = routes_avoiding(walk, [near, far]);
    for end in [near, far] {
        match &routes[end.0] {
            Some(route) if lost(route)? == 0 => {}
            _ => return Ok(false),
        }
    }
    log::debug!("the link at {across:?} loses queries, so they take another way");
    for end in [near, far] {
        let port = walk.port_mut(end);
        (port.is_lossy, port.is_unanswered) = (true, false);
    }
    set_routes(walk, &routes);
    Ok(true)
}

/// The shortest route to each switch that uses no bad link, nor the one with these ends.
fn routes_avoiding(walk: &Walk, ends: [PortOf; 2]) -> Vec<Option<Route>> {
    let mut routes = vec![None; walk.nodes.len()];
    routes[0] = Some(Route::default());
    let mut open = VecDeque::from([0]);
    while let Some(node) = open.pop_front() {
        for (&number, port) in &walk.nodes[node].ports {
            // This machine's adapter sends only through the port that was opened.
            let can_send = walk.nodes[node].info.is_switch() || number == walk.nodes[0].info.port;
            let is_usable = can_send && !port.is_lossy && !ends.contains(&(node, number));
            if let Some((next, _)) = port.peer.filter(|_| is_usable)
                && walk.nodes[next].info.is_switch()
                && routes[next].is_none()
            {
                routes[next] = routes[node].as_ref().and_then(|it| it.through(number));
                open.push_back(next);
            }
        }
    }
    routes
}

/// Gives each switch its new route, and each adapter's port the one through its switch.
fn set_routes(walk: &mut Walk, routes: &[Option<Route>]) {
    let own = (0, walk.nodes[0].info.port);
    for (index, node) in walk.nodes.iter_mut().enumerate() {
        for (&number, port) in node.ports.iter_mut().filter(|it| (index, *it.0) != own) {
            let through_switch =
                || port.peer.and_then(|(peer, at)| routes[peer].as_ref()?.through(at));
            let route =
                if node.info.is_switch() { routes[index].clone() } else { through_switch() };
            if let Some(route) = route {
                if number == node.info.port {
                    node.route = route.clone();
                }
                port.route = route;
            }
        }
    }
}
