//! Latency and bandwidth as charts.

use maud::{Markup, html};
use model::grouping::group_in_order;
use model::transfer::{BandwidthRow, Interval, LatencyRow, Setting};
use model::{Report, units};

use super::plot::{self, Axis, PlotLine};

/// More lines than this cannot be told apart. The tables have every row.
const MOST_LINES: usize = 12;

pub(super) fn time(ns: f64) -> String {
    units::time(ns.round() as u64)
}

/// Groups the rows that differ only in size. Each group has a title, and starts with its smallest.
fn sweeps<'a, Row>(
    report: &Report,
    rows: &'a [Row],
    setting: fn(&Row) -> &Setting,
) -> Vec<(String, Vec<&'a Row>)> {
    let mut sweeps = group_in_order(rows.iter().map(|row| (report.sweep_title(setting(row)), row)));
    sweeps.iter_mut().for_each(|(_, sweep)| sweep.sort_by_key(|row| setting(row).bytes));
    sweeps.truncate(MOST_LINES);
    sweeps
}

fn range(lines: &[PlotLine], of: fn(&(f64, f64)) -> f64) -> (f64, f64) {
    let values = || lines.iter().flat_map(|line| &line.points).map(of);
    (values().reduce(f64::min).unwrap_or(0.0), values().reduce(f64::max).unwrap_or(0.0))
}

fn round_trip_axis(lines: &[PlotLine]) -> Axis {
    let (least, most) = range(lines, |point| point.1);
    match most > 10.0 * least {
        true => Axis::log("round trip (log scale)", 10.0, (least, most), time),
        false => Axis::linear("round trip", most, time),
    }
}

/// Draws nothing unless a line has several sizes. Size 0 is left out, since the scale is logarithmic.
fn against_size(title: &str, mut lines: Vec<PlotLine>, y: impl Fn(&[PlotLine]) -> Axis) -> Markup {
    lines.iter_mut().for_each(|line| line.points.retain(|point| point.0 > 0.0));
    if lines.iter().all(|line| line.points.len() < 2) {
        return html! {};
    }
    let size = |bytes: f64| units::size(bytes.round() as u64);
    let x = Axis::log("message size (log scale)", 2.0, range(&lines, |point| point.0), size);
    plot::draw(title, &x, &y(&lines), &lines)
}

pub(super) fn latency(report: &Report) -> Markup {
    let sweeps = sweeps(report, &report.latency, |row| &row.setting);
    let by_size = sweeps.iter().flat_map(|(name, rows)| {
        let line = |title: &str, of: fn(&LatencyRow) -> u64| PlotLine {
            name: format!("{name}, {title}"),
            points: rows.iter().map(|row| (row.setting.bytes as f64, of(row) as f64)).collect(),
        };
        [line("median", |row| row.round_trip_ns.p50), line("p99", |row| row.round_trip_ns.p99)]
    });
    // A sweep shows only its smallest and its largest size, to keep the chart readable.
    let ends = sweeps.iter().flat_map(|(_, rows)| rows.first().into_iter().chain(rows[1..].last()));
    let percentiles = |row: &&LatencyRow| {
        let ns = &row.round_trip_ns;
        // With few samples a high percentile would only be the maximum again.
        let points =
            [(0, ns.min), (0, ns.p50), (10, ns.p90), (100, ns.p99), (1000, ns.p999), (0, ns.max)];
        let known = points.into_iter().enumerate().filter(|(_, (fewest, _))| ns.count > *fewest);
        let points = known.map(|(at, (_, ns))| (at as f64, ns as f64)).collect();
        PlotLine { name: report.title_of(&row.setting), points }
    };
    let lines: Vec<PlotLine> = ends.take(MOST_LINES).map(percentiles).collect();
    let x = Axis::named("percentile", &["min", "median", "p90", "p99", "p99.9", "max"]);
    html! {
        (against_size("Round trip against size", by_size.take(MOST_LINES).collect(), round_trip_axis))
        (plot::draw("Round trip by percentile", &x, &round_trip_axis(&lines), &lines))
    }
}

pub(super) fn bandwidth(report: &Report) -> Markup {
    let sweeps = sweeps(report, &report.bandwidth, |row| &row.setting);
    let bits = |lines: &[PlotLine]| {
        Axis::linear("bandwidth", range(lines, |point| point.1).1, units::bit_rate)
    };
    let by_size = sweeps.iter().map(|(name, rows)| PlotLine {
        name: name.clone(),
        points: rows.iter().map(|row| (row.setting.bytes as f64, row.bits_per_second)).collect(),
    });
    let has_intervals = |row: &&&BandwidthRow| row.intervals.len() > 1;
    let largest: Vec<_> = sweeps.iter().filter_map(|it| it.1.iter().rfind(has_intervals)).collect();
    let is_empty = largest.iter().all(|row| row.setting.bytes == 0);
    let point = |it: &Interval| {
        let rate = if is_empty { it.messages_per_second } else { it.bits_per_second };
        (it.start_ns as f64 + it.ns as f64 / 2.0, rate)
    };
    let over_time = |row: &&BandwidthRow| PlotLine {
        name: report.title_of(&row.setting),
        points: row.intervals.iter().map(point).collect(),
    };
    let lines: Vec<PlotLine> = largest.into_iter().map(over_time).collect();
    let x = Axis::linear("time into the run", range(&lines, |point| point.0).1, time);
    let y = match is_empty {
        true => Axis::linear("messages a second", range(&lines, |point| point.1).1, units::rate),
        false => bits(&lines),
    };
    html! {
        (against_size("Bandwidth against size", by_size.collect(), bits))
        @if lines.iter().any(|line| line.points.len() > 1) { (plot::draw("Bandwidth over time", &x, &y, &lines)) }
    }
}
