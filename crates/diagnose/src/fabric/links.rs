//! One finding for each bad link, whether it is slow, counts errors, or both.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use knowledge::counters::CounterClass;
use model::fabric::{FabricGraph, LinkRate};
use model::text::counted;
use model::{Cause, Confidence, Finding, NextStep};

use super::link_errors::{self, PortCounter};
use super::link_rates::{self, RateVerdict, Shortfall};
use super::located::Located;
use super::names::{address, both_ends, hosts_behind, lower_first};
use super::shared_faults;
use super::subnets::Subnets;
use crate::evidence::first_lines;

const OTHER_MODEL: &str =
    "Compare the model and the firmware at both ends with the others'. The cable is not at fault";
const RESEAT: &str = "Clean and reseat that cable at both ends, or swap it";

pub(super) fn judge(graph: &FabricGraph<'_>, subnets: &Subnets) -> Vec<Located> {
    let verdicts = link_rates::judge(graph, subnets);
    let shortfall = |(&link, verdict): (&usize, &RateVerdict)| match *verdict {
        RateVerdict::Slow { expected, faster_likes } => Some((link, (expected, faster_likes))),
        _ => None,
    };
    let mut slow: BTreeMap<usize, Shortfall> = verdicts.iter().filter_map(shortfall).collect();
    let all = 0..graph.fabric.links.len();
    let counters: Vec<_> = all.clone().map(|it| link_errors::of_link(graph, it)).collect();
    let first_rising =
        |link: usize| counters[link].iter().find(|it| it.is_of_cable() && it.is_rising(graph));
    let mut rising: BTreeSet<usize> =
        all.clone().filter(|&it| first_rising(it).is_some()).collect();
    let lossy = all.clone().filter(|&it| graph.fabric.links[it].loses_queries);
    let bad: BTreeSet<usize> = lossy.chain(slow.keys().chain(&rising).copied()).collect();

    let mut found = shared_faults::slow_hosts(graph, &mut slow);
    for switch in graph.switches() {
        found.extend(shared_faults::slow_switch(graph, switch, &mut slow));
        let line = |link| Some(first_rising(link)?.line(graph));
        found.extend(shared_faults::switch_with_errors(graph, switch, &mut rising, line));
    }
    let (mut other_counters, mut behind) = (Vec::new(), HashMap::new());
    for link in all {
        let is_explained = first_rising(link).is_some() && !rising.contains(&link);
        let own = if is_explained { &[][..] } else { &counters[link] };
        let Some(finding) = bad_link(graph, link, slow.get(&link).copied(), own) else {
            other_counters.extend(own);
            continue;
        };
        let lower = graph.node_at(lower_first(graph, link)[0]);
        let hosts = behind.entry(lower).or_insert_with(|| hosts_behind(graph, lower?)).clone();
        found.push(Located::at_links(
            finding.evidence_lines(hosts).next_steps(disable_step(graph, link, &bad)),
            [link],
        ));
    }
    found.extend(link_errors::of_other_links(graph, other_counters));
    found.extend(note_on_rates(graph, &verdicts).map(Located::from));
    found
}

/// Routing avoids an uplink that is disabled, but not one that is slow or loses packets. The step
/// is given only if most of the switch's uplinks are sound, so that following it for each of the
/// `bad` links cuts nothing off.
fn disable_step(graph: &FabricGraph<'_>, link: usize, bad: &BTreeSet<usize>) -> Option<NextStep> {
    let [lower, _] = lower_first(graph, link);
    let switch = graph.node_at(lower).filter(|&it| graph.is_switch(it) && bad.contains(&link))?;
    let (unsound, sound): (Vec<_>, Vec<_>) =
        graph.uplinks(switch).map(|it| it.link).partition(|it| bad.contains(it));
    let text =
        "Until then, traffic takes the other uplinks if you disable this one. `enable` undoes it";
    let command = format!("ibportstate {} disable", address(lower)?);
    (unsound.contains(&link) && sound.len() > unsound.len())
        .then(|| NextStep::with_command(text, command))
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
    let is_lossy = graph.fabric.links[link].loses_queries;
    let subject = || format!("The link between {}", both_ends(graph, link));
    let finding = if let Some(shortfall) = shortfall {
        let more = if rising.is_empty() { "" } else { ", and it is counting errors" };
        slow_link(graph, link, shortfall, &subject(), more)?
    } else if is_lossy {
        let summary = format!("{} is up, and loses packets", subject());
        Finding::warning("fabric.lossy-link", Cause::CABLE_FAULT, summary)
            .confidence(Confidence::Likely)
            .next(RESEAT)
    } else if has_downs(&rising) {
        let summary = format!("{} went down during the reading", subject());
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
    let lines = counters.iter().sorted_by_key(|it| (!it.is_rising(graph), !it.is_stuck()));
    let lost = is_lossy
        .then_some("queries across it were lost, while both switches answered by other ways");
    Some(finding.evidence_lines(lost).evidence_lines(first_lines(lines.map(|it| it.line(graph)))))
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
    let is_unable = it.supported.is_some() && supported.is_none();
    let is_limited = it.enabled.is_some() && enabled.is_none() && !is_unable;
    let ends = match supported {
        Some(best) if is_limited => Some(format!(
            "both ends support {best}, but the settings of one allow no more than it has"
        )),
        Some(best) => Some(format!("both ends support {best}")),
        None => is_unable.then(|| "one of its ends supports no more than that".into()),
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
    Some(
        finding
            .evidence_lines(likes)
            .evidence_lines(ends)
            .next_steps(settings)
            .next(if is_unable { OTHER_MODEL } else { RESEAT }),
    )
}

/// The links that are slower than they might be, which is probably no fault.
fn note_on_rates(
    graph: &FabricGraph<'_>,
    verdicts: &BTreeMap<usize, RateVerdict>,
) -> Option<Finding> {
    let line = |(&link, verdict): (&usize, &RateVerdict)| {
        let RateVerdict::CouldBeFaster(better) = verdict else { return None };
        Some(format!(
            "{}: {}, not {better}",
            both_ends(graph, link),
            graph.fabric.links[link].rate()?
        ))
    };
    let lines: Vec<String> = verdicts.iter().filter_map(line).collect();
    let summary = format!(
        "{} could have a higher rate, and may be slower by design",
        counted(lines.len() as u64, "link")
    );
    let finding = Finding::info("fabric.could-be-faster", Cause::RATE_CEILING, summary)
        .next("If not, look at the rate that the cables and the cards are sold for");
    (!lines.is_empty()).then(|| finding.evidence_lines(first_lines(lines)))
}
