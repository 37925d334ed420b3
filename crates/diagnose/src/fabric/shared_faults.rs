//! Links that are bad together, so that their switch or their host is at fault and not each cable.
//!
//! Each rule takes the links that it explains out of the list that it is given.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use model::fabric::{FabricGraph, LinkRate};
use model::{Cause, Confidence, Finding, Severity, shell};

use super::link_rates::Shortfall;
use super::located::Located;
use super::names::{both_ends, hosts_behind};
use crate::evidence::first_lines;

/// With fewer, it may as well be that many cables.
const LEAST_LINKS_WITH_ERRORS: usize = 4;

/// All of a switch's links to hosts, or all to switches, are slow.
pub(super) fn slow_switch(
    graph: &FabricGraph<'_>,
    switch: usize,
    slow: &mut BTreeMap<usize, Shortfall>,
) -> Option<Located> {
    let all_slow = |links: Vec<usize>, least: usize| {
        Some(links).filter(|all| all.len() >= least && all.iter().all(|it| slow.contains_key(it)))
    };
    let to_hosts = all_slow(graph.adapters_of(switch).map(|it| it.link).collect(), 3);
    let to_switches = all_slow(graph.switches_of(switch).map(|it| it.link).collect(), 2);
    let which = match (&to_hosts, &to_switches) {
        (None, None) => return None,
        (Some(_), None) => " to hosts",
        (None, Some(_)) => " to other switches",
        (Some(_), Some(_)) => "",
    };
    let are_hosts_slow = to_hosts.is_some();
    let links: Vec<usize> = to_hosts.into_iter().chain(to_switches).flatten().collect();
    let rate_of = |link: usize| graph.fabric.links[link].rate();
    let best = links.iter().filter_map(|&it| rate_of(it)).max_by_key(|it| it.capacity())?;
    let expected = links.iter().filter_map(|it| slow.remove(it)).last()?.0;
    let (name, count) = (graph.title(switch), links.len());
    let summary = format!(
        "All {count} links of {name}{which} are slow: {} at best, not {}",
        best.title(),
        expected.title()
    );
    // Management hosts may have a slower switch to themselves.
    let hosts = graph.adapters_of(switch).filter_map(|it| rate_of(it.link));
    let is_by_design = !are_hosts_slow
        && hosts.map(LinkRate::capacity).max().is_some_and(|it| it <= best.capacity());
    let finding = Finding::warning("fabric.slow-switch", Cause::LINK_DEGRADED, summary)
        .severity(if is_by_design { Severity::Info } else { Severity::Warning })
        .confidence(Confidence::Likely)
        .evidence_lines(first_lines(links.iter().map(|&it| both_ends(graph, it))))
        .evidence_lines(hosts_behind(graph, switch))
        .next("Unless it was built so, compare that switch's port settings, firmware and kind of cable with the other switches'");
    Some(Located { switches: vec![switch], ..Located::at_links(finding, links) })
}

/// The hosts that have three or more links, all of them slow.
pub(super) fn slow_hosts(
    graph: &FabricGraph<'_>,
    slow: &mut BTreeMap<usize, Shortfall>,
) -> Vec<Located> {
    let mut by_host = BTreeMap::<&str, Vec<usize>>::new();
    for adapter in (0..graph.nodes.len()).filter(|&it| graph.is_host_adapter(it)) {
        let Some((host, _)) = graph.nodes[adapter].host_and_device() else { continue };
        by_host.entry(host).or_default().extend(graph.neighbours[adapter].iter().map(|it| it.link));
    }
    by_host.retain(|_, links| links.len() >= 3 && links.iter().all(|it| slow.contains_key(it)));
    let finding = |(host, links): (&str, Vec<usize>)| {
        let expected = links.iter().filter_map(|it| slow.remove(it)).last()?.0;
        let line = |&link: &usize| {
            Some(format!("{}: {}", both_ends(graph, link), graph.fabric.links[link].rate()?))
        };
        let summary =
            format!("All {} links of {host} are slower than {}", links.len(), expected.title());
        let step = format!(
            "Compare its adapters' settings, firmware and kind of cable with the other hosts'. On {}",
            shell::name(host, "the host")
        );
        let finding = Finding::warning("fabric.slow-host", Cause::LINK_DEGRADED, summary)
            .confidence(Confidence::Likely)
            .evidence_lines(first_lines(links.iter().filter_map(line)))
            .next_command(step, "rdmalens doctor");
        Some(Located::at_links(finding, links))
    };
    by_host.into_iter().filter_map(finding).collect()
}

/// At least half of a switch's links, or all of those to other switches, are counting errors.
pub(super) fn switch_with_errors(
    graph: &FabricGraph<'_>,
    switch: usize,
    rising: &mut BTreeSet<usize>,
    line: impl Fn(usize) -> Option<String>,
) -> Option<Located> {
    let all = &graph.neighbours[switch];
    let links =
        all.iter().map(|it| it.link).filter(|it| rising.contains(it)).unique().collect_vec();
    let to_switches = graph.switches_of(switch).filter(|it| rising.contains(&it.link)).count();
    let are_all_to_switches =
        to_switches >= LEAST_LINKS_WITH_ERRORS && to_switches == graph.switches_of(switch).count();
    if links.len() < LEAST_LINKS_WITH_ERRORS
        || (2 * links.len() < all.len() && !are_all_to_switches)
    {
        return None;
    }
    rising.retain(|it| !links.contains(it));
    let summary = format!("{} links of {} are counting errors", links.len(), graph.title(switch));
    let finding = Finding::warning("fabric.switch-errors", Cause::CABLE_FAULT, summary)
        .confidence(Confidence::Likely)
        .evidence_lines(first_lines(links.iter().filter_map(|&it| line(it))))
        .evidence_lines(hosts_behind(graph, switch))
        .next("So many cables rarely fail together. Look at that switch's log, temperature, fans and power");
    Some(Located { switches: vec![switch], ..Located::at_links(finding, links) })
}
