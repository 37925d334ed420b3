//! A cluster, on one screen whatever its size.

use std::time::Duration;

use itertools::Itertools;
use model::cluster::{ClusterFault, ClusterResult, Follows, NodeState, Pair};
use model::text::counted;
use model::{Report, Severity, units};

use crate::page::{Page, Picture, Table, on, shortened};

const MOST_GROUPS: usize = 3;
const LONGEST_LIST: usize = 80;

/// One kind of figure that is measured for each pair of nodes.
pub(crate) struct PairFigure {
    pub title: &'static str,
    /// Reads a pair's figure from its first node to its second, and then the other way.
    pub of: fn(&Pair) -> [Option<f64>; 2],
    /// Whether one figure stands for both directions.
    pub is_symmetric: bool,
    pub more_is_better: bool,
    pub show: fn(f64) -> String,
}

pub(crate) const PAIR_FIGURES: [PairFigure; 3] = [
    PairFigure {
        title: "bandwidth",
        of: |pair| [pair.reading.bits_per_second, pair.reading.reverse_bits_per_second],
        is_symmetric: false,
        more_is_better: true,
        show: units::bit_rate,
    },
    PairFigure {
        title: "round trip",
        of: |pair| [pair.reading.round_trip_ns.map(|ns| ns as f64), None],
        is_symmetric: true,
        more_is_better: false,
        show: |ns| units::time(ns as u64),
    },
    PairFigure {
        title: "connections/s",
        of: |pair| [pair.reading.connections_per_second, None],
        is_symmetric: true,
        more_is_better: true,
        show: units::rate,
    },
];

impl PairFigure {
    /// All figures, the best first, each with its pair and whether it is of the reverse direction.
    pub fn ranked<'a>(&self, pairs: impl Iterator<Item = &'a Pair>) -> Vec<(f64, &'a Pair, bool)> {
        let both = |pair: &'a Pair| {
            let ways = (self.of)(pair).into_iter().zip([false, true]);
            ways.filter_map(move |(it, back)| Some((it?, pair, back)))
        };
        let mut figures: Vec<_> = pairs.flat_map(both).collect();
        figures.sort_unstable_by(|a, b| {
            if self.more_is_better { b.0.total_cmp(&a.0) } else { a.0.total_cmp(&b.0) }
        });
        figures
    }
}

/// The pairs of each rail, in the order in which the rails ran.
pub(crate) fn rails(result: &ClusterResult) -> impl Iterator<Item = &[Pair]> {
    result.pairs.chunk_by(|a, b| a.rail == b.rail)
}

pub(super) fn headline(report: &Report, result: &ClusterResult) -> String {
    let nodes = counted(result.nodes.len() as u64, "node");
    let count = |follows| result.faults.iter().filter(|it| it.follows == follows).count() as u64;
    let bad = result.nodes.iter().filter(|node| !node.ok);
    let names =
        shortened(&model::hostlist::compress(bad.clone().map(|node| &*node.name)), LONGEST_LIST);
    let pairs = Some(count(Follows::Pair)).filter(|&it| it > 0).map(|it| counted(it, "bad pair"));
    let warnings = report.of_severity(Severity::Warning).count() as u64;
    let is_open = report.findings.iter().any(|it| it.cause == model::Cause::INCONCLUSIVE);
    let mut text = match (bad.count(), pairs) {
        _ if result.nodes.iter().all(|node| node.state == NodeState::Absent) => {
            format!("None of the {nodes} could take part.")
        }
        _ if count(Follows::All) > 0 => format!("All {nodes} are slower than expected."),
        (0, Some(pairs)) => format!("No one node is at fault, but the {nodes} have {pairs}."),
        (0, None) if report.partial => "No bad node was found in what did run.".to_owned(),
        (0, None) if is_open && report.failure().is_none() => {
            format!("The {nodes} work, but not every pair was shown to meet the limits.")
        }
        (0, None) if !report.ok && report.failure().is_none() && !report.tcp_fallback => {
            let missed = report.of_severity(Severity::Error).count() as u64;
            format!("The {nodes} work, but miss {}.", counted(missed, "limit"))
        }
        (0, None) if !report.ok => {
            format!("The run on {nodes} failed, and no one node is at fault.")
        }
        (0, None) if warnings > 0 => format!(
            "No bad node or link among {nodes}, but see the {}.",
            counted(warnings, "warning").trim_start_matches("1 ")
        ),
        (0, None) => format!("No bad node or link among {nodes}."),
        (1, None) => format!("1 of {nodes} is bad: {names}."),
        (bad, None) => format!("{bad} of {nodes} are bad: {names}."),
        (bad, Some(pairs)) => format!("Of {nodes}, {bad} bad: {names}; and {pairs}."),
    };
    if let Some(switches) = bad_switches(result) {
        text = match result.faults.iter().all(|it| it.follows == Follows::Switch) {
            true => format!("None of the {nodes} is at fault, but the fabric is, {switches}."),
            false => format!("{text} The fabric is at fault too, {switches}."),
        };
    }
    if let Some(soak) = &result.soak {
        let passes = counted(soak.passes.into(), "pass");
        text += &match soak.intermittent.len() as u64 {
            0 => format!(" The soak had {passes}."),
            count => format!(" In {passes}, {} came and went.", counted(count, "fault")),
        };
    }
    if report.tcp_fallback {
        text = format!("RDMA does not work, so the figures are TCP's. {text}");
    }
    let (done, rounds) = (result.rounds_done, counted(result.rounds.into(), "round"));
    match (report.partial, &result.soak) {
        (false, _) => text,
        (true, None) => format!("Interrupted after {done} of {rounds}. {text}"),
        (true, Some(_)) => format!("Interrupted. {text}"),
    }
}

/// `at leaf1 or leaf2`, if any fault is a switch's.
fn bad_switches(result: &ClusterResult) -> Option<String> {
    let faults = result.faults.iter().filter(|it| it.follows == Follows::Switch);
    let place = |it: &ClusterFault| match it.switches[..] {
        [] => "between the leaves".into(),
        _ => format!("at {}", it.switches.join(" or ")),
    };
    let places = faults.map(place).unique().join(", and ");
    (!places.is_empty()).then(|| shortened(&places, 2 * LONGEST_LIST))
}

pub(super) fn write(page: &mut dyn Page, report: &Report, result: &ClusterResult) {
    if !result.bad_nodes.is_empty() {
        page.heading("To take the bad nodes out of service");
        let nodes = model::shell::word(&result.bad_nodes);
        page.command(&format!("scontrol update NodeName={nodes} State=DRAIN Reason=rdmalens"));
    }
    if !result.pairs.is_empty() {
        figures(page, report, result);
        page.picture(Picture::HeatMaps(result));
    }
    let [usual, others @ ..] = &result.groups[..] else { return };
    if others.is_empty() {
        return;
    }
    page.heading(&format!("Set-up: unlike {}", shortened(&usual.nodes, LONGEST_LIST)));
    for group in others.iter().take(MOST_GROUPS) {
        let differences = shortened(&group.differences(usual).join("; "), 150);
        page.note(&format!("{}: {differences}", shortened(&group.nodes, 40)));
    }
    if others.len() > MOST_GROUPS {
        page.note(&format!("and {}", counted((others.len() - MOST_GROUPS) as u64, "more group")));
    }
}

fn figures(page: &mut dyn Page, report: &Report, result: &ClusterResult) {
    let via = report.via.map_or(String::new(), |via| format!(" via {}", via.title()));
    let failed = result.pairs.iter().filter(|pair| pair.reading.failure.is_some()).count() as u64;
    let failed =
        if failed == 0 { String::new() } else { format!(", {} failed", units::grouped(failed)) };
    let pairs = counted(result.pairs.len() as u64, "pair");
    let rounds = counted(result.rounds_done.into(), "round");
    let extent = match &result.soak {
        Some(soak) => format!(
            "{rounds} in {}; the worst pass had {pairs}",
            units::rough_time(Duration::from_nanos(soak.duration_ns))
        ),
        None => format!("{pairs} in {rounds}"),
    };
    page.heading(&format!("Pattern {}{via}: {extent}{failed}", result.pattern));
    let is_loaded = result.pattern.is_loaded();
    let mut table = Table::new(&["", "best", "median", "worst", "worst pair"]);
    let mut totals = Vec::new();
    for measure in &PAIR_FIGURES {
        // With many rails, a row for each would not fit the screen. The page has a map of each.
        let groups: Vec<&[Pair]> =
            if rails(result).count() > 2 { vec![&result.pairs] } else { rails(result).collect() };
        for pairs in &groups {
            let figures = measure.ranked(pairs.iter());
            let Some(&(_, pair, is_back)) = figures.last() else { continue };
            let [from, to] = if is_back { [&pair.to, &pair.from] } else { [&pair.from, &pair.to] };
            // The rail is named in the row's label if each has a row, and else after the worst pair.
            let [own, theirs] = [groups.len() > 1, groups.len() == 1]
                .map(|is_named| on(pair.rail.as_ref().filter(|_| is_named)));
            let places = [0, figures.len() / 2, figures.len() - 1];
            let [best, median, worst] = places.map(|place| (measure.show)(figures[place].0));
            let label = format!("{}{own}", measure.title);
            table.rows.push(vec![label, best, median, worst, format!("{from} to {to}{theirs}")]);
            if is_loaded && !measure.is_symmetric && groups.len() == rails(result).count() {
                totals.push((measure.show)(figures.iter().map(|it| it.0).sum()) + &own);
            }
        }
    }
    if !table.rows.is_empty() {
        page.table(&table);
    }
    if !totals.is_empty() {
        page.fact("together", 8, &totals.join(", "));
    }
    if let Some(ns) = result.wire_up_ns {
        let retried = match result.has_cm_retries() {
            true => "; connection managers sent messages again, which takes seconds",
            false => "",
        };
        let text = format!("{} until every connection was up{retried}", units::time(ns));
        page.fact("wire-up", 8, &text);
    }
    if !result.switches.is_empty() {
        let leaves = result.switches.iter().map(|it| &it.name).unique().count();
        page.fact("topology", 8, &format!("the nodes are on {}", counted(leaves as u64, "switch")));
    }
    page.fact("each ran", 8, &result.tests.join(", "));
    if let Some(remark) = &result.remark {
        page.fact("note", 8, remark);
    }
}
