//! The figures of a cluster's result: those of each pair, and their medians.

use model::Report;
use model::cluster::{ClusterResult, Pair};

use super::figure::FigureKind::{Bandwidth, ConnectRate, P99, RoundTrip};
use super::figure::{FigureKind, RunFigure};
use super::noise;

pub(super) fn figures(report: &Report, result: &ClusterResult) -> Vec<RunFigure> {
    let is_on_adapters = result.remark.is_none() && report.via.is_some_and(|via| via.is_rdma());
    let of_pairs: Vec<RunFigure> =
        result.pairs.iter().flat_map(|it| of_pair(it, is_on_adapters)).collect();
    let median = |group: FigureKind| {
        let mut all: Vec<&RunFigure> =
            of_pairs.iter().filter(|it| it.group == Some(group)).collect();
        all.sort_by(|a, b| a.value.total_cmp(&b.value));
        let middle = all.get(all.len() / 2).filter(|_| result.pairs.len() > 2)?;
        let error =
            middle.error.map(|it| noise::of_median_of_pairs(it, all.iter().map(|it| it.value)));
        Some(RunFigure::of(group, "median of all pairs", middle.value, error))
    };
    let medians: Vec<RunFigure> =
        [RoundTrip, Bandwidth, ConnectRate].into_iter().filter_map(median).collect();
    medians.into_iter().chain(of_pairs).collect()
}

fn of_pair(pair: &Pair, is_on_adapters: bool) -> Vec<RunFigure> {
    let reading = &pair.reading;
    // Which of two nodes is the client depends on their order in the list of hosts. So a figure
    // that has no direction is named with the nodes in sorted order.
    let either_way = pair.title(pair.from > pair.to);
    let figure = |group: FigureKind, place: &str, value: Option<f64>, error| {
        Some(RunFigure { group: Some(group), ..RunFigure::of(group, place, value?, error) })
    };
    let error = Some(noise::of_pair(is_on_adapters));
    let of_round_trip = error.filter(|_| !reading.hides_unanswered());
    let of_connects = Some(noise::OF_PAIRS_CONNECTIONS);
    let p99 = reading.p99().filter(|_| reading.unanswered.is_some());
    let p99 = p99.map(|ns| RunFigure::of(P99, &either_way, ns, None));
    let figures = [
        figure(RoundTrip, &either_way, reading.median(), of_round_trip),
        p99.map(|figure| RunFigure { unanswered: reading.unanswered, ..figure }),
        figure(Bandwidth, &pair.title(false), reading.bits_per_second, error),
        figure(Bandwidth, &pair.title(true), reading.reverse_bits_per_second, error),
        figure(ConnectRate, &either_way, reading.connections_per_second, of_connects),
    ];
    figures.into_iter().flatten().collect()
}
