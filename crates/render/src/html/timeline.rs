//! The layers over time, with a row for each rank.

use std::collections::BTreeMap;
use std::fmt::Write;

use itertools::Itertools;
use maud::{Markup, html};
use model::profile::{Layer, Part, ProfileResult, Time, Timeline, timeline_offsets};
use model::text::printable;

use super::blocks::colour;
use super::charts::time;
use super::plot::Axis;
use crate::page::shortened;

const WIDTH: f64 = 860.0;
const EDGES: [f64; 2] = [86.0, WIDTH - 24.0];
const TOP: f64 = 20.0;
const TITLE: &str = "Timeline: each layer's share of the threads' time";
/// The most columns in one row, and in all rows together. The second keeps a page small.
const MOST_COLUMNS: usize = 150;
const MOST_CELLS: usize = 16_000;
/// In a thinner row, the layers of a column lie side by side.
const THINNEST_STACKED: f64 = 10.0;

/// A layer's order and name, and whether the time is blocked.
type Band<'a> = (usize, &'a str, bool);

/// Where the rows and columns lie.
struct Grid {
    columns: usize,
    column_ns: f64,
    column_width: f64,
    row_height: f64,
}

/// Adds one row's rectangles to the outline of each band.
fn add_row<'a>(
    outlines: &mut BTreeMap<Band<'a>, String>,
    grid: &Grid,
    timeline: &'a Timeline,
    offset_ns: u64,
    top: f64,
) {
    let mut bands: BTreeMap<Band<'a>, Vec<f64>> = BTreeMap::new();
    for track in timeline.tracks.iter().filter(|track| track.time != Time::Outside) {
        let band = (Layer::order(&track.layer), &*track.layer, track.time == Time::Wait);
        timeline.spread(
            track,
            offset_ns,
            grid.column_ns,
            bands.entry(band).or_insert_with(|| vec![0.0; grid.columns]),
        );
    }
    let height =
        grid.row_height - if grid.row_height > 3.0 { 1.0 + grid.row_height / 12.0 } else { 0.0 };
    let is_stacked = grid.row_height >= THINNEST_STACKED;
    let least_share = if is_stacked { 0.2 / height } else { 0.03 };
    for column in 0..grid.columns {
        let times =
            bands.iter().map(|(band, columns)| (*band, columns[column])).filter(|it| it.1 > 0.0);
        let all: f64 = times.clone().map(|it| it.1).sum();
        let (mut x, mut y) = (EDGES[0] + column as f64 * grid.column_width, top);
        for (band, share) in
            times.map(|(band, ns)| (band, ns / all)).filter(|it| it.1 >= least_share)
        {
            let (wide, tall) = if is_stacked {
                (grid.column_width, height * share)
            } else {
                (grid.column_width * share, height)
            };
            let _ = write!(
                outlines.entry(band).or_default(),
                "M{x:.1} {y:.1}h{0:.1}v{tall:.1}h-{0:.1}z",
                wide + 0.1
            );
            if is_stacked { y += tall } else { x += wide }
        }
    }
}

fn row_name(part: &Part) -> String {
    let other = || {
        if part.host.is_empty() { "program".into() } else { shortened(&printable(&part.host), 10) }
    };
    part.rank.map_or_else(other, |rank| format!("rank {rank}"))
}

pub(super) fn draw(result: &ProfileResult) -> Markup {
    let rows =
        result.parts.iter().filter_map(|part| Some((part, part.timeline.as_ref()?))).collect_vec();
    let Some(end_ns) =
        result.phases.last().map(|it| it.end_ns as f64).filter(|&ns| ns > 0.0 && !rows.is_empty())
    else {
        return html! {};
    };
    let offsets = timeline_offsets(&rows.iter().map(|it| it.1).collect_vec());
    let axis = Axis::linear("time", end_ns, time);
    let across =
        |ns: f64| ((EDGES[0] + axis.place(ns) * (EDGES[1] - EDGES[0])) * 10.0).round() / 10.0;
    let columns = (MOST_CELLS / rows.len()).clamp(8, MOST_COLUMNS);
    let grid = Grid {
        columns,
        column_ns: end_ns / columns as f64,
        column_width: (across(end_ns) - EDGES[0]) / columns as f64,
        row_height: (480 / rows.len()).clamp(1, 60) as f64,
    };
    let top_of = |row: usize| TOP + row as f64 * grid.row_height;
    let mut outlines = BTreeMap::new();
    for (row, (&(_, timeline), &offset_ns)) in rows.iter().zip(&offsets).enumerate() {
        add_row(&mut outlines, &grid, timeline, offset_ns, top_of(row));
    }
    let (bottom, named_every) = (top_of(rows.len()), (14.0 / grid.row_height).ceil() as usize);
    html! {
        figure {
            figcaption { (TITLE) }
            svg.chart.timeline viewBox={ "0 0 " (WIDTH) " " (bottom + 50.0) } role="img" aria-label=(TITLE) {
                (axis.horizontal(EDGES, [TOP, bottom]))
                @for ((_, name, is_wait), outline) in &outlines {
                    g class=(colour(name)) {
                        path.wait[*is_wait] d=(outline) { title { (printable(name)) (if *is_wait { ", blocked" } else { ", on CPU" }) } }
                    }
                }
                @for (row, ((part, _), &offset_ns)) in rows.iter().zip(&offsets).enumerate() {
                    @if row % named_every == 0 {
                        text x=(EDGES[0] - 8.0) y=(top_of(row) + grid.row_height / 2.0 + 3.0) text-anchor="end" { (row_name(part)) }
                    }
                    @for stall in &part.stalls {
                        @let [x1, x2] = [stall.start_ns, stall.end_ns].map(|ns| across(offset_ns as f64 + ns as f64));
                        line.stall x1=(x1) x2=(x2) y1=(top_of(row) + 2.0) y2=(top_of(row) + 2.0) { title { "traffic stalled" } }
                    }
                }
                @for (phase, number) in result.phases.iter().zip(1..).filter(|_| result.phases.len() > 1) {
                    @let x = across(phase.start_ns as f64);
                    line.edge x1=(x) x2=(x) y1="2" y2=(bottom) {}
                    text.axis x=(x + 4.0) y="14" { (number) }
                }
            }
            p.legend { @for name in outlines.keys().map(|band| band.1).dedup() { span class=(colour(name)) { i.key {} (printable(name)) } } }
            p.legend {
                "Pale is blocked. "
                @if result.phases.len() > 1 { "Each dashed line begins a phase. " }
                @if rows.iter().any(|it| !it.0.stalls.is_empty()) { "A red line marks a stall. " }
                @if grid.row_height < THINNEST_STACKED { "Within each step of time, the layers lie side by side." }
            }
        }
    }
}
