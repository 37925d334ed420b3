//! A cluster's pairs as a grid: a bad node is a row or a column, a bad pair a dot.
//!
//! With a topology, the nodes are in the order of their leaves, so a bad uplink is a pair of bands.

use std::collections::HashMap;
use std::ops::Range;

use maud::{Markup, html};
use model::cluster::{ClusterNode, ClusterResult, ClusterSwitch, Pair};
use model::text::printable;

use crate::page::{on, shortened};
use crate::sections::cluster::{PAIR_FIGURES, PairFigure, rails};
use crate::sections::fabric::switch_label;

/// The most cells along one side. With more nodes, several share a cell, to keep the page small.
const MOST_CELLS: usize = 128;
/// With up to this many cells along one side, each shows its figure under the mouse.
const MOST_WITH_TOOLTIPS: usize = 32;
const MOST_LABELS: usize = 32;
const MARGIN: f64 = 130.0;
const LARGEST_SIDE: f64 = 640.0;
/// A cell takes the next shade when its figure is this many times worse than the median.
const SHADES: [f64; 4] = [1.15, 1.5, 3.0, 10.0];

#[derive(Clone, Copy)]
struct HeatCell {
    /// How many of `SHADES` the figure is past. A failure has the shade after the last of those.
    shade: usize,
    figure: Option<f64>,
}

pub(super) fn draw(result: &ClusterResult) -> Markup {
    html! { @for pairs in rails(result).take(16) { @for measure in &PAIR_FIGURES { (map(result, pairs, measure)) } } }
}

fn map(result: &ClusterResult, pairs: &[Pair], measure: &PairFigure) -> Markup {
    let ranked = measure.ranked(pairs.iter());
    let Some(&(median, ..)) = ranked.get(ranked.len() / 2).filter(|_| !result.nodes.is_empty())
    else {
        return html! {};
    };
    let together = result.nodes.len().div_ceil(MOST_CELLS);
    let side = result.nodes.len().div_ceil(together);
    let (nodes, leaves) = by_leaf(result, pairs[0].rail.as_deref());
    // If most pairs cross a slow uplink, their median is the fault's figure.
    let of_leaves = median_within(&nodes, &leaves, pairs, measure)
        .filter(|&it| measure.more_is_better && it > median * SHADES[0]);
    let (median, which) = of_leaves.map_or((median, ""), |it| (it, " within leaves"));
    let cells = cells(&nodes, pairs, measure, median, together);
    let at = |place: usize| (place % side, place / side);
    let step = (LARGEST_SIDE / side as f64).min(36.0);
    let name = |cell: usize| shortened(&printable(&nodes[cell * together].name), 16);
    let edge = |factor: f64| {
        (measure.show)(if measure.more_is_better { median / factor } else { median * factor })
    };
    let (rail, usual) = (on(pairs[0].rail.as_ref()), (measure.show)(median));
    let title =
        format!("Each pair's {}{}; the median{which} is {usual}", measure.title, printable(&rail));
    let (extent, worse) =
        (MARGIN + step * side as f64, if measure.more_is_better { "below" } else { "above" });
    html! {
        figure {
            figcaption { (title) }
            svg.chart.heat viewBox={ "0 0 860 " (extent + 4.0) } role="img" aria-label=(title) {
                text.axis x="0" y=(MARGIN - 10.0) { "from ↓  to →" }
                @for cell in (0..side).step_by(side.div_ceil(MOST_LABELS)) {
                    @let middle = (MARGIN + (cell as f64 + 0.5) * step + 4.0).round();
                    @let is_bad = together == 1 && !nodes[cell].ok;
                    text.bad[is_bad] x=(MARGIN - 6.0) y=(middle) text-anchor="end" { (name(cell)) }
                    text.bad[is_bad] transform={ "translate(" (middle) " " (MARGIN - 6.0) ") rotate(-90)" } { (name(cell)) }
                }
                g transform={ "translate(" (MARGIN) " " (MARGIN) ") scale(" (step) ")" } {
                    path.unmeasured d={ "M0 0h" (side) "v" (side) "H0z" } {}
                    @if side <= MOST_WITH_TOOLTIPS {
                        @for (place, cell) in cells.iter().enumerate() { @if let Some(cell) = cell {
                            @let (x, y) = at(place);
                            path class={ "h" (cell.shade) } d={ "M" (x) " " (y) "h.94v.94h-.94z" } {
                                title { (name(y)) " to " (name(x)) ": " (cell.figure.map_or("failed".into(), measure.show)) }
                            }
                        } }
                    } @else {
                        @for shade in 0..SHADES.len() + 2 { path class={ "h" (shade) } d=(runs(&cells, side, shade)) {} }
                    }
                }
                @for &(leaf, ref range) in leaves.iter().filter(|_| leaves.len() <= MOST_CELLS / 2) {
                    @let [start, end] = [range.start, range.end].map(|it| (MARGIN + it as f64 / together as f64 * step).round());
                    @let is_bad = result.faults.iter().any(|it| it.rail == leaf.rail && it.switches.contains(&leaf.name));
                    path.leaf d={ "M" (MARGIN) " " (end) "H" (extent) "M" (end) " " (MARGIN) "V" (extent) } {}
                    @if is_bad || end - start >= 12.0 {
                        text.bad[is_bad] x=(extent + 5.0) y=((start + end) / 2.0 + 4.0) {
                            title { (printable(&leaf.name)) } (printable(&switch_label(&leaf.name, ((860.0 - extent) / 7.5) as usize)))
                        }
                    }
                }
            }
            p.legend {
                span.h0 { i.key {} "usual" }
                @for (place, factor) in SHADES.iter().enumerate() { span class={ "h" (place + 1) } { i.key {} (worse) " " (edge(*factor)) } }
                span class={ "h" (SHADES.len() + 1) } { i.key {} "failed" }
                span.unmeasured { i.key {} "not measured" }
            }
            @if together > 1 { p.legend { "A cell is " (together) " nodes by " (together) ", and shows the worst of their pairs." } }
        }
    }
}

/// A leaf, and the places of its nodes along a side of the map.
type LeafPlaces<'a> = (&'a ClusterSwitch, Range<usize>);

/// The nodes in the order of this rail's leaves. Those whose leaf is not known come last.
fn by_leaf<'a>(
    result: &'a ClusterResult,
    rail: Option<&str>,
) -> (Vec<&'a ClusterNode>, Vec<LeafPlaces<'a>>) {
    let leaves: Vec<_> = result.switches.iter().filter(|it| it.rail.as_deref() == rail).collect();
    let names = leaves
        .iter()
        .enumerate()
        .flat_map(|(leaf, it)| it.nodes.iter().map(move |name| (name, leaf)));
    let leaf_of: HashMap<&String, usize> = names.collect();
    let place = |node: &&ClusterNode| leaf_of.get(&node.name).copied().unwrap_or(usize::MAX);
    let mut nodes: Vec<_> = result.nodes.iter().collect();
    nodes.sort_by_key(place);
    let start_of = |leaf: usize| nodes.partition_point(|it| place(it) < leaf);
    let places = leaves
        .iter()
        .enumerate()
        .map(|(leaf, &it)| (it, start_of(leaf)..start_of(leaf + 1)))
        .collect();
    (nodes, places)
}

fn median_within(
    nodes: &[&ClusterNode],
    leaves: &[LeafPlaces<'_>],
    pairs: &[Pair],
    measure: &PairFigure,
) -> Option<f64> {
    let names = leaves
        .iter()
        .flat_map(|(_, places)| nodes[places.clone()].iter().map(|it| (&*it.name, places.start)));
    let leaf_of: HashMap<&str, usize> = names.collect();
    let is_within =
        |it: &&Pair| leaf_of.get(&*it.from).is_some_and(|leaf| leaf_of.get(&*it.to) == Some(leaf));
    let ranked = measure.ranked(pairs.iter().filter(is_within));
    Some(ranked.get(ranked.len() / 2)?.0)
}

/// The grid, row by row. `together` nodes share a row, and a cell keeps the worst of its pairs.
fn cells(
    nodes: &[&ClusterNode],
    pairs: &[Pair],
    measure: &PairFigure,
    median: f64,
    together: usize,
) -> Vec<Option<HeatCell>> {
    let places: HashMap<_, _> =
        nodes.iter().enumerate().map(|(place, node)| (&*node.name, place / together)).collect();
    let side = nodes.len().div_ceil(together);
    let mut cells: Vec<Option<HeatCell>> = vec![None; side * side];
    for pair in pairs {
        let (Some(&from), Some(&to)) = (places.get(&*pair.from), places.get(&*pair.to)) else {
            continue;
        };
        let [there, back] = (measure.of)(pair);
        let back = if measure.is_symmetric { there } else { back };
        for (place, figure) in [(from * side + to, there), (to * side + from, back)] {
            let times =
                figure.map(|it| if measure.more_is_better { median / it } else { it / median });
            let shade = match times {
                Some(times) => SHADES.iter().filter(|&&edge| times > edge).count(),
                None if pair.reading.failure.is_some() => SHADES.len() + 1,
                None => continue,
            };
            if cells[place].is_none_or(|known| known.shade < shade) {
                cells[place] = Some(HeatCell { shade, figure });
            }
        }
    }
    cells
}

/// The cells of one shade as a path, with neighbours in a row joined.
fn runs(cells: &[Option<HeatCell>], side: usize, shade: usize) -> String {
    let (mut path, has) =
        (String::new(), |cell: &Option<HeatCell>| cell.is_some_and(|it| it.shade == shade));
    for (y, row) in cells.chunks(side).enumerate() {
        let mut x = 0;
        for run in row.chunk_by(|a, b| has(a) == has(b)) {
            if has(&run[0]) {
                path += &format!("M{x} {y}h{}v1H{x}z", run.len());
            }
            x += run.len();
        }
    }
    path
}
