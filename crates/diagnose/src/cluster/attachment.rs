//! Nodes that are not on a rail that they should be on.

use model::{Cause, Finding, hostlist};

/// Past this many, the nodes are only listed.
const MOST_LINES: usize = 4;

/// `nodes` are each a name, and its port and the port's state if it has one.
pub fn off_rail(
    rail: Option<&str>,
    nodes: &[(&str, Option<(String, &str)>)],
    is_all: bool,
) -> Finding {
    let rail = rail.map_or("The rail".to_owned(), |name| format!("Rail {name}"));
    let state = match nodes.iter().filter(|(_, port)| port.is_some()).count() {
        0 => "missing",
        down if down == nodes.len() => "down",
        _ => "down or missing",
    };
    let list = hostlist::compress(nodes.iter().map(|(name, _)| *name));
    let finding = match is_all {
        false => Finding::new(Cause::LINK_DOWN, format!("{rail} is {state} on {list}"))
            .next("See why, there: rdmalens doctor"),
        true => Finding::new(Cause::LINK_DOWN, format!("{rail} is {state} on every node"))
            .next("Look at its switch and its subnet manager, which all the nodes share.")
            .next("If it is meant to be down, leave it out with --device '^NAME'."),
    };
    let line = |(name, port): &(&str, Option<(String, &str)>)| match port {
        Some((port, state)) => format!("{name}: {port} is {state}"),
        None => format!("{name} has no port that matches the other nodes'"),
    };
    Finding { evidence: nodes.iter().take(MOST_LINES).map(line).collect(), ..finding }
}
