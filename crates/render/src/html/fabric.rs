//! A fabric's switches in their tiers, with the faults marked.
//!
//! A tier that is too long for one row wraps. Sound links are drawn only while they can be told
//! apart, and hosts are a count on their leaf, so the page stays small for any fabric.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use maud::{Markup, html};
use model::Severity;
use model::fabric::FabricGraph;
use model::text::{counted, printable};

use crate::page::shortened;
use crate::sections::fabric::{switch_label, tier_name};

const WIDTH: f64 = 860.0;
/// Up to this many switches in the longest tier, each box has room for its name.
const MOST_NAMED: usize = 8;
/// The most boxes in one row.
const MOST_IN_A_ROW: usize = 48;
const MOST_SOUND_LINES: usize = 600;
/// Beyond this many switches, only those with a fault say their names under the mouse.
const MOST_WITH_TOOLTIPS: usize = 5000;
/// Beyond this many faults, the marks would hide the switches.
const MOST_NUMBERED: usize = 60;
const TIER_GAP: f64 = 76.0;

/// Where each switch is drawn.
struct Layout {
    /// The middle of each switch's box.
    places: Vec<(f64, f64)>,
    size: (f64, f64),
    /// The title of each tier, and the height at which it stands.
    titles: Vec<(String, f64)>,
    has_names: bool,
    height: f64,
}

impl Layout {
    fn new(graph: &FabricGraph<'_>) -> Self {
        let mut tiers = BTreeMap::<u8, Vec<usize>>::new();
        graph.switches().for_each(|it| tiers.entry(graph.tier(it)).or_default().push(it));
        let longest = tiers.values().map(Vec::len).max().unwrap_or(1);
        let has_names = longest <= MOST_NAMED;
        let step = (WIDTH / longest.min(MOST_IN_A_ROW) as f64).min(180.0);
        let size = (step * if has_names { 0.92 } else { 0.8 }, if has_names { 26.0 } else { 14.0 });
        let (mut places, mut titles, mut y) =
            (vec![(0.0, 0.0); graph.tiers.len()], Vec::new(), 14.0);
        for (&tier, all) in tiers.iter().rev() {
            titles
                .push((format!("{}: {}", tier_name(tier), counted(all.len() as u64, "switch")), y));
            y += 16.0;
            // A tier of one row is spread over the whole width, and a longer one fills its rows.
            let step = WIDTH / all.len().min(MOST_IN_A_ROW) as f64;
            for row in all.chunks(MOST_IN_A_ROW) {
                for (column, &switch) in row.iter().enumerate() {
                    places[switch] = (((column as f64 + 0.5) * step).round(), y + size.1 / 2.0);
                }
                y += size.1 + 12.0;
            }
            y += TIER_GAP - 28.0;
        }
        Self { places, size, titles, has_names, height: y - TIER_GAP + 48.0 }
    }

    /// A line between two switches. Within a tier it is an arc, so that it does not cross the boxes.
    fn line(&self, [a, b]: [usize; 2]) -> String {
        let ((x1, y1), (x2, y2)) = (self.places[a], self.places[b]);
        match y1 == y2 {
            true => format!("M{x1} {y1}Q{} {} {x2} {y2}", (x1 + x2) / 2.0, y1 - 2.0 * self.size.1),
            false => format!("M{x1} {y1}L{x2} {y2}"),
        }
    }
}

/// What is drawn for one fault.
struct Mark {
    /// The switches that are at fault, or that a bad host's link is on.
    switches: BTreeSet<usize>,
    bad: BTreeSet<[usize; 2]>,
    missing: Vec<[usize; 2]>,
}

/// A saved result may have been edited, so numbers that are no switch's or link's are left out.
fn marks(graph: &FabricGraph<'_>) -> Vec<Mark> {
    let are_switches = |pair: &[usize; 2]| pair.iter().all(|&it| graph.is_switch(it));
    let mark = |fault: &model::fabric::FabricFault| {
        let links = fault.links.iter().filter_map(|&it| *graph.link_nodes.get(it)?);
        let (bad, of_hosts): (BTreeSet<_>, BTreeSet<_>) = links.partition(are_switches);
        let nodes = fault.switches.iter().copied().chain(of_hosts.into_iter().flatten());
        let missing = fault.missing_links.iter().copied().filter(are_switches).collect();
        Mark { switches: nodes.filter(|&it| graph.is_switch(it)).collect(), bad, missing }
    };
    graph.fabric.faults.iter().map(mark).collect()
}

pub(super) fn draw(graph: &FabricGraph<'_>) -> Markup {
    if graph.tiers.is_empty() {
        return html! {};
    }
    let (layout, marks, faults) = (Layout::new(graph), marks(graph), &graph.fabric.faults);
    let pairs = graph.switches().flat_map(|it| graph.switches_of(it).map(move |to| [it, to.node]));
    let sound: BTreeSet<[usize; 2]> = pairs.filter(|[a, b]| a < b).collect();
    let has_sound_lines = sound.len() <= MOST_SOUND_LINES;
    // The faults are in the order of severity, so the first at a switch gives it its colour.
    let mut at_switch = BTreeMap::<usize, (Severity, Vec<usize>)>::new();
    for (index, mark) in marks.iter().enumerate() {
        let lower_ends =
            mark.bad.iter().filter_map(|it| it.iter().min_by_key(|&&it| graph.tier(it)));
        for &switch in
            mark.switches.iter().chain(lower_ends.filter(|_| mark.switches.is_empty())).unique()
        {
            at_switch
                .entry(switch)
                .or_insert((faults[index].severity, Vec::new()))
                .1
                .push(index + 1);
        }
    }
    let (width, height) = layout.size;
    let path =
        |pairs: &mut dyn Iterator<Item = &[usize; 2]>| pairs.map(|&it| layout.line(it)).join("");
    html! {
        figure {
            figcaption { "The switches in their tiers" }
            svg.chart.fabric viewBox={ "0 0 " (WIDTH) " " (layout.height) } role="img" aria-label="The switches in their tiers" {
                @if has_sound_lines { path.sound d=(path(&mut sound.iter())) {} }
                @for (mark, fault) in marks.iter().zip(faults) {
                    @if !mark.bad.is_empty() { path class=(fault.severity) d=(path(&mut mark.bad.iter())) { title { (printable(&fault.summary)) } } }
                    @if !mark.missing.is_empty() { path class={ "missing " (fault.severity) } d=(path(&mut mark.missing.iter())) { title { (printable(&fault.summary)) } } }
                }
                @for (title, y) in &layout.titles { text.axis x="0" y=(y) { (title) } }
                @for switch in graph.switches() {
                    @let ((x, y), at_fault) = (layout.places[switch], at_switch.get(&switch));
                    g class=[at_fault.map(|it| it.0)] {
                        @if at_fault.is_some() || graph.tiers.len() <= MOST_WITH_TOOLTIPS { title { (printable(&describe(graph, switch))) } }
                        rect x=((x - width / 2.0).round()) y=(y - height / 2.0) width=(width.round()) height=(height) {}
                        @if layout.has_names { (name_and_hosts(graph, switch, (x, y), width)) }
                        @if let Some((_, numbers)) = at_fault.filter(|it| it.1[0] <= MOST_NUMBERED) {
                            text.number x=(x) y=(if layout.has_names { y - 17.0 } else { y + 4.0 }) {
                                (numbers.iter().take(if layout.has_names { 6 } else { 1 }).join(", "))
                            }
                        }
                    }
                }
            }
            p.legend {
                "Point at a switch for its name. "
                @if !has_sound_lines { "Sound links are too many to draw. " }
                @if !faults.is_empty() { "A coloured line is a bad link, and a dashed one a missing link. A host's fault is marked on its leaf." }
            }
            @if !faults.is_empty() {
                ol.legend { @for fault in faults.iter().take(MOST_NUMBERED) { li { (printable(&fault.summary)) } } }
            }
        }
    }
}

fn name_and_hosts(
    graph: &FabricGraph<'_>,
    switch: usize,
    (x, y): (f64, f64),
    width: f64,
) -> Markup {
    let shown = switch_label(&graph.nodes[switch].name, (width / 7.0) as usize);
    html! {
        text x=(x) y=(y + 4.0) { (printable(&shown)) }
        @if let adapters @ 1.. = graph.adapters_of(switch).count() {
            text.axis x=(x) y=(y + 28.0) { (counted(adapters as u64, "adapter")) }
        }
    }
}

fn describe(graph: &FabricGraph<'_>, switch: usize) -> String {
    let counts = [
        (graph.uplinks(switch).count(), "uplink"),
        (graph.downlinks(switch).count(), "downlink"),
        (graph.adapters_of(switch).count(), "adapter"),
    ];
    let counts =
        counts.iter().filter(|it| it.0 > 0).map(|&(count, noun)| counted(count as u64, noun));
    format!("{}: {}", shortened(&graph.title(switch), 90), counts.format(", "))
}
