//! Reads the error counters at both ends of every link.

use std::collections::{HashMap, HashSet};

use model::Fault;
use model::fabric::is_unicast_lid;
use model::machine::Counters;

use super::attributes;
use super::querier::Querier;
use super::query::Query;
use super::walk::Walk;
use crate::fabric::builder::PortOf;

/// The port number that asks a switch for the sums over all its ports.
const ALL_PORTS: u8 = 0xff;

/// The counters of the ports that answered.
pub(super) type CounterReading = HashMap<PortOf, Counters>;

/// Reads every port that has a link. A switch whose sums are all 0 costs two queries.
pub(super) fn read_all(walk: &Walk, querier: &mut Querier) -> Result<CounterReading, Fault> {
    let lids = own_lids(walk);
    let switches: Vec<(usize, u16)> =
        (0..walk.nodes.len()).filter_map(|node| Some((node, *lids.get(&(node, 0))?))).collect();
    let ask = |&(_, lid): &(usize, u16)| Query::PerformanceAbilities { lid };
    let abilities = querier.ask_all(&switches.iter().map(ask).collect::<Vec<_>>())?;
    let (mut silent, mut summing) = (HashSet::new(), Vec::new());
    for (switch, answer) in switches.into_iter().zip(abilities) {
        match answer {
            None => _ = silent.insert(switch.0),
            Some(it) if attributes::has_all_port_select(&it) => summing.push(switch),
            Some(_) => {}
        }
    }
    let ask = |&(_, lid): &(usize, u16)| Query::PortCounters { lid, port: ALL_PORTS };
    let sums = querier.ask_all(&summing.iter().map(ask).collect::<Vec<_>>())?;
    let is_clean =
        |sum: Option<Vec<u8>>| sum.is_some_and(|it| attributes::error_counters(&it).is_empty());
    let clean: HashSet<usize> =
        summing.iter().zip(sums).filter_map(|(it, sum)| is_clean(sum).then_some(it.0)).collect();

    let linked = walk.ports().filter(|(at, port)| port.peer.is_some() && lids.contains_key(at));
    let (known, to_ask): (Vec<_>, Vec<_>) = linked
        .map(|it| it.0)
        .filter(|at| !silent.contains(&at.0))
        .partition(|at| clean.contains(&at.0));
    let mut reading = read(walk, &to_ask, querier)?;
    reading.extend(known.into_iter().map(|at| (at, Counters::new())));
    Ok(reading)
}

/// Reads these ports, each of which has a LID. Switches and adapters are asked apart, because one
/// kind may refuse all queries while the other answers.
pub(super) fn read(
    walk: &Walk,
    ports: &[PortOf],
    querier: &mut Querier,
) -> Result<CounterReading, Fault> {
    let ask = |&at: &PortOf| Query::PortCounters { lid: walk.lid(at).unwrap_or(0), port: at.1 };
    let parse =
        |(at, answer): (PortOf, Option<Vec<u8>>)| Some((at, attributes::error_counters(&answer?)));
    let (of_switches, others): (Vec<_>, Vec<_>) =
        ports.iter().partition(|it| walk.nodes[it.0].info.is_switch());
    let mut reading = CounterReading::new();
    for ports in [of_switches, others] {
        let answers = querier.ask_all(&ports.iter().map(ask).collect::<Vec<_>>())?;
        reading.extend(ports.into_iter().zip(answers).filter_map(parse));
    }
    Ok(reading)
}

/// The LID of each port that a query can reach. If two nodes have one LID, the answer might be the
/// other's, so neither is asked.
fn own_lids(walk: &Walk) -> HashMap<PortOf, u16> {
    let is_reachable = |&(at, _): &(PortOf, u16)| {
        walk.nodes[at.0].info.is_switch() || walk.port(at).info.is_some_and(|it| it.is_active)
    };
    let with_lid = |(at, _)| Some((at, walk.lid(at).filter(|&lid| is_unicast_lid(lid))?));
    let mut lids: HashMap<PortOf, u16> =
        walk.ports().filter_map(with_lid).filter(is_reachable).collect();
    let mut owners = HashMap::<u16, HashSet<usize>>::new();
    lids.iter().for_each(|(at, &lid)| _ = owners.entry(lid).or_default().insert(at.0));
    lids.retain(|_, lid| owners[lid].len() == 1);
    lids
}
