//! One finding for each bad link, whether it is slow, counts errors, or both.

use std::collections::BTreeMap;

use itertools::Itertools;
use knowledge::counters::CounterClass;
use model::fabric::{FabricGraph, LinkRate};
use model::text::counted;
use model::{Cause, Confidence, Finding, NextStep, Severity};

use super::link_errors::{self, PortCounter};
use super::link_rates::{self, RateVerdict};
use super::located::Located;
use super::names::{address, both_ends, hosts_behind, lower_first};
use super::subnets::Subnets;
use crate::evidence::first_lines;

const RESEAT: &str = "Clean and reseat that cable at both ends, or swap it";

/// The rate that a slow link should have, and how many links like it have that.
type Shortfall = (LinkRate, usize);

pub(super) fn judge(graph: &FabricGraph<'_>, subnets: &Subnets) -> Vec<Located> {
    let verdicts = link_rates::judge(graph, subnets);
    let shortfall = |(&link, verdict): (&usize, &RateVerdict)| match *verdict {
        RateVerdict::Slow { expected, faster_likes } => Some((link, (expected, faster_likes))),
        _ => None,
    };
    let mut slow: BTreeMap<usize, Shortfall> = verdicts.iter().filter_map(shortfall).collect();
    let mut found: Vec<Located> =
        graph.switches().filter_map(|it| slow_switch(graph, it, &mut slow)).collect();
    let mut other_counters = Vec::new();
    for link in 0..graph.fabric.links.len() {
        let counters = link_errors::of_link(graph, link);
        match bad_link(graph, link, slow.get(&link).copied(), &counters) {
            Some(finding) => found.push(Located::at_links(finding, [link])),
            None => other_counters.extend(counters),
        }
    }
    found.extend(link_errors::of_other_links(graph, other_counters));
    found.extend(notes_on_rates(graph, &verdicts).map(Located::from));
    found
}

fn bad_link(
    graph: &FabricGraph<'_>,
    link: usize,
    shortfall: Option<Shortfall>,
    counters: &[PortCounter<'_>],
) -> Option<Finding> {
    let rising: Vec<_> =
        counters.iter().filter(|it| it.is_of_cable() && it.is_rising(graph)).collect();
    let stuck: Vec<_> = counters.iter().filter(|it| it.is_of_cable() && it.is_stuck()).collect();
    let has_downs =
        |all: &[&PortCounter<'_>]| all.iter().any(|it| it.class == CounterClass::LinkDowned);
    let subject = || format!("The link between {}", both_ends(graph, link));
    let finding = if let Some(shortfall) = shortfall {
        let more = if rising.is_empty() { "" } else { ", and it is counting errors" };
        slow_link(graph, link, shortfall, &subject(), more)?
    } else if has_downs(&rising) {
        let summary = format!("{} has just gone down and come back", subject());
        Finding::warning("fabric.flapping-link", Cause::LINK_FLAPPING, summary)
            .next(format!("{RESEAT}, unless one of its ends was being restarted"))
    } else if !rising.is_empty() {
        let summary = format!("{} is counting errors", subject());
        Finding::warning("fabric.rising-errors", Cause::CABLE_FAULT, summary).next(RESEAT)
    } else {
        let first = stuck.first()?;
        let cause = if has_downs(&stuck) { Cause::LINK_FLAPPING } else { Cause::CABLE_FAULT };
        let summary = format!("{} has an error counter that is stuck at its top", subject());
        let text = "The errors may be old, and new ones do not show. Clear the counters, and read the fabric again";
        Finding::warning("fabric.stuck-errors", cause, summary)
            .confidence(Confidence::Possible)
            .next(NextStep { text: text.into(), command: first.reset_command() })
            .next("If they rise again, clean and reseat that cable at both ends, or swap it")
    };
    let [lower, _] = lower_first(graph, link);
    let lower_node = graph.node_at(lower)?;
    // Routing avoids a link that is disabled, but not one that is slow or loses packets.
    let has_spare = graph.is_switch(lower_node) && graph.uplinks(lower_node).count() > 2;
    let is_surely_bad = shortfall.is_some() || !rising.is_empty();
    let disable = address(lower).filter(|_| has_spare && is_surely_bad).map(|port| {
        let text = "Until then, traffic takes the other uplinks if you disable this one";
        NextStep::with_command(text, format!("ibportstate {port} disable"))
    });
    let lines = counters.iter().sorted_by_key(|it| (!it.is_rising(graph), !it.is_stuck()));
    let finding = finding.evidence_lines(first_lines(lines.map(|it| it.line(graph))));
    Some(finding.evidence_lines(hosts_behind(graph, lower_node)).next_steps(disable))
}

fn slow_link(
    graph: &FabricGraph<'_>,
    link: usize,
    (expected, faster_likes): Shortfall,
    subject: &str,
    more: &str,
) -> Option<Finding> {
    let it = &graph.fabric.links[link];
    let rate = it.rate()?;
    let is_better = |it: &LinkRate| it.capacity() > rate.capacity();
    let (supported, enabled) = (it.supported.filter(is_better), it.enabled.filter(is_better));
    let summary = format!("{subject} runs at {}, not {}{more}", rate.title(), expected.title());
    let likes = (faster_likes > 0).then(|| {
        format!("{expected} is the rate of {} like it", counted(faster_likes as u64, "link"))
    });
    let is_limited = it.enabled.is_some() && enabled.is_none();
    let ends = match supported {
        Some(best) if is_limited => Some(format!(
            "both ends support {best}, but the settings of one allow no more than it has"
        )),
        Some(best) => Some(format!("both ends support {best}")),
        None => None,
    };
    let settings = address(lower_first(graph, link)[1]).filter(|_| is_limited).map(|port| {
        NextStep::with_command(
            "See which widths and speeds each end has enabled",
            format!("ibportstate {port} query"),
        )
    });
    let is_certain = faster_likes > 0 && enabled.is_some();
    let finding = Finding::warning("fabric.slow-link", Cause::LINK_DEGRADED, summary)
        .confidence(if is_certain { Confidence::Certain } else { Confidence::Likely });
    Some(finding.evidence_lines(likes).evidence_lines(ends).next_steps(settings).next(RESEAT))
}

/// If all of a switch's links to hosts, or all to switches, are slow, the cables are not to blame
/// one by one. Those links are then taken out of `slow`.
fn slow_switch(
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

/// The links that are slower than they might be, for reasons that are probably no fault.
fn notes_on_rates(
    graph: &FabricGraph<'_>,
    verdicts: &BTreeMap<usize, RateVerdict>,
) -> impl Iterator<Item = Finding> {
    let (mut older, mut could) = (Vec::new(), Vec::new());
    for (&link, verdict) in verdicts {
        let (lines, better) = match verdict {
            RateVerdict::OlderHardware(usual) => (&mut older, usual),
            RateVerdict::CouldBeFaster(allowed) => (&mut could, allowed),
            RateVerdict::Slow { .. } => continue,
        };
        let rate = graph.fabric.links[link].rate();
        lines.extend(rate.map(|rate| format!("{}: {rate}, not {better}", both_ends(graph, link))));
    }
    let links = |lines: &[String]| counted(lines.len() as u64, "link");
    let summary =
        format!("The hardware of {} supports less than the others like it run at", links(&older));
    let of_older = Finding::info("fabric.older-hardware", Cause::ENDS_DIFFER, summary);
    let summary =
        format!("Both ends of {} allow a higher rate, which may be by design", links(&could));
    let of_could = Finding::info("fabric.could-be-faster", Cause::RATE_CEILING, summary)
        .next("If not, look at the rate that the cables and the cards are sold for");
    let notes = [(of_older, older), (of_could, could)].into_iter().filter(|it| !it.1.is_empty());
    notes.map(|(finding, lines)| finding.evidence_lines(first_lines(lines)))
}
