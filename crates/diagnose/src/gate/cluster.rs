//! The figures of a cluster's pairs that a limit applies to. Retests are not among them.

use std::collections::HashSet;

use model::cluster::{ClusterResult, Pair, Reading};
use model::distribution::Bounds;
use model::text::counted;
use model::{Cause, Report, Severity, hostlist};

use super::figures::{GateFigures, Quantity};

pub(super) fn figures(quantity: Quantity, report: &Report, result: &ClusterResult) -> GateFigures {
    let mut figures = GateFigures::default();
    let any_has = |figure: fn(&Reading) -> Option<f64>| {
        result.pairs.iter().any(|pair| figure(&pair.reading).is_some())
    };
    let directions = [any_has(|it| it.bits_per_second), any_has(|it| it.reverse_bits_per_second)];
    for pair in &result.pairs {
        match &pair.reading.failure {
            None => add_pair(&mut figures, quantity, pair, directions),
            Some(failure) => {
                figures.gaps.push(format!("{} failed [{}]", pair.title(false), failure.cause));
            }
        }
    }
    let readings = || result.pairs.iter().map(|pair| &pair.reading);
    let explains_itself = readings().all(|it| it.failure.is_some())
        || (quantity == Quantity::Median && readings().any(Reading::hides_unanswered));
    if figures.measured.is_empty() && !explains_itself {
        // No pair ran this test, so there is no point in listing each pair as a gap.
        return GateFigures::default();
    }
    figures.gaps.extend(pairs_not_run(report, result));
    figures
}

/// `directions` says whether the run measured bandwidth from client to server, and from server to
/// client.
fn add_pair(figures: &mut GateFigures, quantity: Quantity, pair: &Pair, directions: [bool; 2]) {
    let reading = &pair.reading;
    let mut add_each_way = |divisor: Option<f64>| {
        let ways = [(false, reading.bits_per_second), (true, reading.reverse_bits_per_second)];
        for ((is_back, bits), _) in ways.into_iter().zip(directions).filter(|it| it.1) {
            let value = bits.zip(divisor.filter(|it| *it > 0.0)).map(|(bits, by)| bits / by);
            figures.add(pair.title(is_back), value);
        }
    };
    match quantity {
        Quantity::Bandwidth => add_each_way(Some(1.0)),
        Quantity::LinkShare => add_each_way(reading.link_bits_per_second.map(|it| it as f64)),
        Quantity::MessageRate => add_each_way(reading.message_bytes.map(|it| it as f64 * 8.0)),
        Quantity::ConnectRate => figures.add(pair.title(false), reading.connections_per_second),
        // A cluster does not time single connections.
        Quantity::ConnectTime => {}
        Quantity::Median => add_round_trip(figures, pair, reading.median()),
        Quantity::P99 => add_round_trip(figures, pair, reading.p99()),
    }
}

fn add_round_trip(figures: &mut GateFigures, pair: &Pair, ns: Option<f64>) {
    let (name, reading) = (pair.title(false), &pair.reading);
    match ns {
        Some(_) if reading.hides_unanswered() => figures.gaps.push(format!(
            "{name} lost messages, and the result does not say how many were timed requests"
        )),
        Some(ns) => figures.add_round_trip(name, Bounds::exactly(ns), reading.unanswered),
        None => figures.add(name, None),
    }
}

fn pairs_not_run(report: &Report, result: &ClusterResult) -> Vec<String> {
    // Errors with these causes say that pairs were left out: some nodes are not on a rail, or a
    // node kept failing and its pairs were skipped.
    let causes = [Cause::LINK_DOWN, Cause::GID_UNUSABLE, Cause::UNCONFIRMED];
    let left_out = report.of_severity(Severity::Error).filter(|it| causes.contains(&it.cause));
    let mut gaps: Vec<String> = left_out.map(|it| it.summary.clone()).collect();
    let paired: HashSet<&str> = result.pairs.iter().flat_map(|it| [&*it.from, &*it.to]).collect();
    let names = || result.nodes.iter().map(|node| &*node.name);
    let alone = hostlist::compress(names().filter(|name| !paired.contains(name)));
    gaps.extend((!alone.is_empty()).then(|| format!("no pair with {alone} was run")));
    if let left @ 1.. = result.rounds.saturating_sub(result.rounds_done) {
        gaps.push(format!("{} did not run", counted(left.into(), "round")));
    }
    gaps
}
