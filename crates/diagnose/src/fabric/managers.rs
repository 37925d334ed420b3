//! Each subnet needs exactly one master subnet manager, which gives out LIDs and makes links active.

use itertools::Itertools;
use model::fabric::{FabricGraph, Link, ManagerState, SubnetManager};
use model::text::counted;
use model::{Cause, Confidence, Finding, Severity};

use super::located::Located;
use super::names::{both_ends, host_list};
use super::silent;
use super::subnets::Subnets;
use crate::evidence::first_lines;

pub(super) fn judge(
    graph: &FabricGraph<'_>,
    subnets: &Subnets,
    has_duplicate_guid: bool,
) -> Vec<Located> {
    let fabric = graph.fabric;
    let mut links = vec![Vec::new(); subnets.count];
    subnets.of_link.iter().enumerate().for_each(|(link, &subnet)| links[subnet].push(link));
    let managers = fabric
        .subnet_managers
        .iter()
        .flatten()
        // A manager may answer on each plane of its XDR port.
        .unique_by(|it| (it.at.guid, it.at.port_guid))
        .into_group_map_by(|it| subnets.of_end(graph, &it.at));
    let is_whole = !silent::has_silent_switch(graph);
    let (mut found, mut idle) = (Vec::new(), Vec::new());
    for (subnet, links) in links.iter().enumerate() {
        let managers = managers.get(&Some(subnet)).map_or(&[][..], |it| it);
        let masters = managers.iter().filter(|it| it.state == Some(ManagerState::Master)).count();
        let not_set_up: Vec<usize> =
            links.iter().copied().filter(|&it| is_not_set_up(&fabric.links[it])).collect();
        let is_none_set_up = not_set_up.len() == links.len();
        // A manager may be behind a switch that does not answer. A file does not list managers at all.
        let are_all_known = fabric.subnet_managers.is_some() && is_whole;
        let which = match subnets.count {
            1 => "The fabric".to_owned(),
            _ => format!("The subnet of {}", graph.end_title(&fabric.links[links[0]].to)),
        };
        if masters > 1 {
            found.push(several_masters(graph, &which, managers));
        } else if masters == 0 && (are_all_known || (is_none_set_up && fabric.gaps.is_empty())) {
            found.push(no_master(graph, &which, managers, is_none_set_up).into());
        } else {
            idle.extend(not_set_up);
        }
    }
    found.extend((!idle.is_empty() && !has_duplicate_guid).then(|| idle_links(graph, idle)));
    found
}

/// ibnetdiscover does not show a link's state, but it shows a port that was given no LID.
fn is_not_set_up(link: &Link) -> bool {
    let lacks_lid = link.ends().iter().any(|it| it.lid.is_some() && it.usable_lid().is_none());
    link.is_active.map_or(lacks_lid, |is_active| !is_active)
}

fn describe(graph: &FabricGraph<'_>, manager: &SubnetManager) -> String {
    let place = graph.end_title(&manager.at);
    match manager.state.zip(manager.priority) {
        Some((state, priority)) => format!("{place}: {state}, priority {priority}"),
        None => format!("{place}: it says that a manager runs there, and none answers"),
    }
}

fn several_masters(graph: &FabricGraph<'_>, which: &str, managers: &[&SubnetManager]) -> Located {
    let masters: Vec<_> =
        managers.iter().filter(|it| it.state == Some(ManagerState::Master)).collect();
    let nodes: Vec<usize> = masters.iter().filter_map(|it| graph.node_at(&it.at)).collect();
    let names = crate::evidence::first_few(nodes.iter().map(|&it| graph.title(it)), 4).join(", ");
    let summary = format!("{which} has {} master subnet managers: {names}", masters.len());
    let finding = Finding::new("fabric.several-masters", Cause::SEVERAL_MASTERS, summary)
        .evidence_lines(first_lines(managers.iter().map(|it| describe(graph, it))))
        .evidence("each may overwrite the other's LIDs and routes")
        .next("Run this again in a minute, since two masters are normal for a moment after two subnets are joined")
        .next("If both remain, stop the one that should not run. Managers hand over only if they have the same SM_Key");
    let (switches, adapters): (Vec<usize>, Vec<usize>) =
        nodes.iter().partition(|&&it| graph.is_switch(it));
    let links = adapters.iter().flat_map(|&it| &graph.neighbours[it]).map(|it| it.link);
    Located { switches, ..Located::at_links(finding, links) }
}

fn no_master(
    graph: &FabricGraph<'_>,
    which: &str,
    managers: &[&SubnetManager],
    is_none_set_up: bool,
) -> Finding {
    let is_starting = managers
        .iter()
        .any(|it| matches!(it.state, Some(ManagerState::Discovering | ManagerState::Standby)));
    let lack = match managers {
        [] => "subnet manager",
        _ if managers.iter().any(|it| it.state.is_none()) => "master subnet manager that answers",
        _ => "master subnet manager",
    };
    let finding = Finding::new("fabric.no-manager", Cause::NO_SUBNET_MANAGER, format!("{which} has no {lack}"))
        .evidence_lines(first_lines(managers.iter().map(|it| describe(graph, it))))
        .evidence(match is_none_set_up {
            true => "no link has been set up, so none carries traffic",
            false => "the links that were set up still work, but a link that comes up will not, and no new path can be resolved",
        });
    match managers {
        [] => {
            finding.next_command("Start one on a switch, or on one host", "systemctl start opensm")
        }
        _ => finding
            .confidence(Confidence::Likely)
            .next_if(is_starting, "Run this again in a minute, since a manager may be taking over")
            .next("Read that manager's log, and restart it"),
    }
}

fn idle_links(graph: &FabricGraph<'_>, links: Vec<usize>) -> Located {
    let count = counted(links.len() as u64, "link");
    let is_state_known = graph.fabric.links[links[0]].is_active.is_some();
    let summary = match is_state_known {
        true => format!("The subnet manager has not made {count} active"),
        false => format!("A port had no LID on {count}, so the subnet manager had not set it up"),
    };
    let nodes = links
        .iter()
        .filter_map(|&it| graph.link_nodes[it])
        .flatten()
        .filter(|&it| graph.is_host_adapter(it));
    let hosts = host_list(nodes.map(|it| Some(graph.nodes[it].host_and_device()?.0)));
    let finding = Finding::warning("fabric.idle-links", Cause::NO_SUBNET_MANAGER, summary)
        .severity(if is_state_known { Severity::Warning } else { Severity::Info })
        .confidence(Confidence::Likely)
        .evidence_lines(hosts.map(|it| format!("hosts on them: {it}")))
        .evidence_lines(first_lines(links.iter().map(|&it| both_ends(graph, it))))
        .next("A link that has just come up is set up at the next sweep. If it stays so, look for its GUIDs in the manager's log");
    Located::at_links(finding, links)
}
