//! Asks the subnet manager about the nodes that do not answer. It often still remembers them.

use std::collections::HashMap;

use model::Fault;
use model::fabric::{LinkEnd, NodeKind, UnansweredPort, is_unicast_lid};

use super::attributes::{self, NodeInfo};
use super::querier::Querier;
use super::query::Query;

/// The most silent switches whose adapters are looked up. Each takes two queries a port.
const MOST_SWITCHES: usize = 8;

/// Fills in what is at the other end of each port, where the subnet manager knows.
pub(super) fn name_peers(ports: &mut [UnansweredPort], querier: &mut Querier) -> Result<(), Fault> {
    let mut with_lid: Vec<_> = ports.iter_mut().filter(|it| it.at.usable_lid().is_some()).collect();
    let near: Vec<_> = with_lid.iter().map(|it| (it.at.lid.unwrap_or(0), it.at.port)).collect();
    let mut looked_up = Vec::new();
    for (port, peer) in with_lid.iter_mut().zip(far_ends(&near, querier)?) {
        let Some((info, end)) = peer else { continue };
        if info.is_switch() && looked_up.len() < MOST_SWITCHES && !looked_up.contains(&info.guid) {
            looked_up.push(info.guid);
            let own: Vec<_> = (1..=info.ports).map(|port| (end.lid.unwrap_or(0), port)).collect();
            let behind = far_ends(&own, querier)?.into_iter().flatten();
            port.adapters_behind =
                behind.filter(|it| it.0.kind == NodeKind::Adapter).map(|it| it.1.name).collect();
        }
        (port.is_switch, port.peer) = (Some(info.is_switch()), Some(end));
    }
    Ok(())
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
