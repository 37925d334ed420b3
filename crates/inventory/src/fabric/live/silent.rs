//! Asks the subnet manager about the nodes that do not answer. It often still remembers them.

use std::collections::HashMap;

use model::Fault;
use model::fabric::{LinkEnd, NodeKind, UnansweredPort, is_unicast_lid};

use super::attributes::{self, NodeInfo};
use super::querier::Querier;
use super::query::Query;
use super::walk::{Walk, WalkedNode};
use crate::fabric::builder::PortOf;

/// The most silent switches whose adapters are looked up. Each takes two queries a port.
const MOST_SWITCHES: usize = 8;

/// What is known of the other end of each port that got no answer. Its `at` is not filled in.
///
/// If that end is a switch that answered by another way, it is the link that passes nothing. The
/// link is then added to the walk, and the port is left out here.
pub(super) fn identify(
    walk: &mut Walk,
    querier: &mut Querier,
) -> Result<Vec<(PortOf, UnansweredPort)>, Fault> {
    let with_lid = |at: PortOf| Some((at, (walk.lid(at).filter(|&it| is_unicast_lid(it))?, at.1)));
    let (ports, near): (Vec<_>, Vec<_>) = walk.unanswered().filter_map(with_lid).unzip();
    let (mut known, mut looked_up) = (HashMap::new(), Vec::new());
    for (at, peer) in ports.into_iter().zip(far_ends(&near, querier)?) {
        let Some((info, end)) = peer else { continue };
        let is_walked = |it: &WalkedNode| it.info.guid == info.guid && it.info.is_switch();
        if let Some(far) = walk.nodes.iter().position(is_walked).map(|node| (node, end.port)) {
            let has_answered =
                |node: usize| walk.nodes[node].ports.values().all(|it| it.info.is_some());
            let is_lossy = has_answered(at.0) && has_answered(far.0);
            if walk.port_mut(far).peer.is_none() {
                walk.join(at, far);
                walk.port_mut(at).is_lossy = is_lossy;
            }
            continue;
        }
        let mut port = UnansweredPort { is_switch: Some(info.is_switch()), ..Default::default() };
        if info.is_switch() && looked_up.len() < MOST_SWITCHES && !looked_up.contains(&info.guid) {
            looked_up.push(info.guid);
            let own: Vec<_> = (1..=info.ports).map(|port| (end.lid.unwrap_or(0), port)).collect();
            let behind = far_ends(&own, querier)?.into_iter().flatten();
            port.adapters_behind =
                behind.filter(|it| it.0.kind == NodeKind::Adapter).map(|it| it.1.name).collect();
        }
        known.insert(at, UnansweredPort { peer: Some(end), ..port });
    }
    Ok(walk.unanswered().map(|at| (at, known.remove(&at).unwrap_or_default())).collect())
}

/// For each LID and port, the node and the port at the other end of its link.
fn far_ends(
    near: &[(u16, u8)],
    querier: &mut Querier,
) -> Result<Vec<Option<(NodeInfo, LinkEnd)>>, Fault> {
    let queries: Vec<_> = near.iter().map(|&(lid, port)| Query::LinkRecord { lid, port }).collect();
    let far_end = |record: Option<Vec<u8>>| {
        Some(attributes::far_end(&record?)).filter(|it| is_unicast_lid(it.0))
    };
    let far: Vec<_> = querier.ask_all(&queries)?.into_iter().map(far_end).collect();
    let mut lids: Vec<u16> = far.iter().flatten().map(|it| it.0).collect();
    lids.sort_unstable();
    lids.dedup();
    let queries: Vec<_> = lids.iter().map(|&lid| Query::NodeRecord { lid }).collect();
    let records: HashMap<u16, _> = lids.into_iter().zip(querier.ask_all(&queries)?).collect();
    let describe = |(lid, port): (u16, u8)| {
        let (info, name) = attributes::node_record(records[&lid].as_ref()?);
        let (name, guid) = (name.trim().to_owned(), Some(info.guid));
        Some((info, LinkEnd { name, guid, port, lid: Some(lid), ..LinkEnd::default() }))
    };
    Ok(far.into_iter().map(|it| it.and_then(describe)).collect())
}
