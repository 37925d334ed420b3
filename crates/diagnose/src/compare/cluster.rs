//! The figures of a cluster's result: those of each pair, and their medians.

use model::Report;
use model::cluster::{ClusterResult, Pair};
use model::compare::Unit;

use super::figures::{Figure, Judged};
use super::noise;

const ROUND_TRIP: &str = "round trip";
const BANDWIDTH: &str = "bandwidth";
const CONNECTION_RATE: &str = "connection rate";

pub(super) fn figures(report: &Report, result: &ClusterResult) -> Vec<Figure> {
    let is_on_adapters = result.remark.is_none() && report.via.is_some_and(|via| via.is_rdma());
    let of_pairs: Vec<Figure> =
        result.pairs.iter().flat_map(|it| of_pair(it, is_on_adapters)).collect();
    let median = |group: &'static str| {
        let mut all: Vec<&Figure> = of_pairs.iter().filter(|it| it.group == Some(group)).collect();
        all.sort_by(|a, b| a.value.total_cmp(&b.value));
        let middle = all.get(all.len() / 2).filter(|_| result.pairs.len() > 2)?;
        let name = format!("{group}, median of all pairs");
        let error = noise::of_median_of_pairs(middle.error, all.iter().map(|it| it.value));
        Some(Figure::new(name, middle.unit, middle.value, error, Judged::Always))
    };
    let medians: Vec<Figure> =
        [ROUND_TRIP, BANDWIDTH, CONNECTION_RATE].into_iter().filter_map(median).collect();
    medians.into_iter().chain(of_pairs).collect()
}

fn of_pair(pair: &Pair, is_on_adapters: bool) -> Vec<Figure> {
    let reading = &pair.reading;
    // Which of two nodes is the client depends on their order in the list of hosts.
    let either_way = pair.title(pair.from > pair.to);
    let figure = |group, place: &str, unit, value: Option<f64>, error| {
        let figure = Figure::new(format!("{group}, {place}"), unit, value?, error, Judged::Always);
        Some(Figure { group: Some(group), ..figure })
    };
    let error = Some(noise::of_pair(is_on_adapters));
    let of_round_trip = error.filter(|_| !reading.hides_unanswered());
    let of_connects = Some(noise::of_pairs_connections());
    let p99 = reading.p99().filter(|_| reading.unanswered.is_some()).map(|ns| {
        let figure =
            Figure::new(format!("p99, {either_way}"), Unit::Ns, ns, None, Judged::IfEndless);
        Figure { unanswered: reading.unanswered, ..figure }
    });
    let figures = [
        figure(ROUND_TRIP, &either_way, Unit::Ns, reading.median(), of_round_trip),
        p99,
        figure(BANDWIDTH, &pair.title(false), Unit::BitsPerSecond, reading.bits_per_second, error),
        figure(
            BANDWIDTH,
            &pair.title(true),
            Unit::BitsPerSecond,
            reading.reverse_bits_per_second,
            error,
        ),
        figure(
            CONNECTION_RATE,
            &either_way,
            Unit::PerSecond,
            reading.connections_per_second,
            of_connects,
        ),
    ];
    figures.into_iter().flatten().collect()
}
