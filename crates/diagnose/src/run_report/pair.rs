//! Sums up the run of one pair of a cluster's nodes.

use model::cluster::Reading;
use model::transfer::Op;
use model::{Cause, Report, Role, Severity};

/// The pair's figures, or the reason why it failed. Of several round trips, the worst is taken.
pub fn pair_reading(report: &Report) -> Reading {
    let sent_by = |role| {
        let rows = report.bandwidth.iter();
        let mut rows =
            rows.filter(|row| (row.setting.initiator == role) != (row.setting.op == Op::Read));
        rows.next().map(|row| row.bits_per_second.round())
    };
    let lost = report.latency.iter().map(|row| row.lost);
    let lost = lost.chain(report.bandwidth.iter().map(|row| row.lost));
    let slowest = report.latency.iter().max_by(|a, b| a.median().most.total_cmp(&b.median().most));
    let highest_p99 = report.latency.iter().map(|row| row.p99().most).reduce(f64::max);
    let finite = |ns: f64| ns.is_finite().then_some(ns as u64);
    let unanswered = report.latency.iter().filter_map(|row| row.unanswered());
    let unanswered = unanswered.max_by(|a, b| a.share().total_cmp(&b.share()));
    let setting = report.bandwidth.first().map(|row| &row.setting);
    let figures = Reading {
        round_trip_ns: slowest.and_then(|row| finite(row.median().most)),
        p99_ns: highest_p99.and_then(finite),
        unanswered,
        message_bytes: setting.map(|it| it.bytes),
        link_bits_per_second: setting.and_then(|it| report.link_rate(it)),
        bits_per_second: sent_by(Role::Client),
        reverse_bits_per_second: sent_by(Role::Server),
        connections_per_second: report.connect.as_ref().and_then(|it| it.per_second),
        lost: lost.flatten().reduce(u64::saturating_add),
        failure: None,
    };
    // If most requests got no answer there is no median, and the pair would pass every limit on it.
    let figures = match (unanswered, figures.round_trip_ns) {
        (Some(most), None) => Reading::failed(Cause::PACKET_LOSS, most.to_string()),
        _ => figures,
    };
    // Corrupt data matters more than any other error.
    let error =
        report.of_severity(Severity::Error).min_by_key(|it| it.cause != Cause::DATA_CORRUPT);
    error.map_or(figures, |it| Reading::failed(it.cause.clone(), &it.summary))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Synthetic: round trips of 1 to 100 ns, and `lost` more requests.
    fn reading(lost: u64) -> Reading {
        let cpu = serde_json::json!({"threads": 1.0});
        let row = serde_json::json!({
            "via": "udp", "op": "send", "bytes": 8, "initiator": "client", "queue_pairs": 1,
            "threads": 1, "immediate": false, "inline": false, "srq": false, "wait": false,
            "verified": false, "client_cpu": cpu, "server_cpu": cpu, "lost": lost,
            "round_trip_ns": model::Distribution::of(&mut (1..=100).collect::<Vec<_>>()),
        });
        let latency = vec![serde_json::from_value(row).unwrap()];
        pair_reading(&Report { latency, ..Report::default() })
    }

    #[test]
    fn a_pairs_round_trips_count_the_requests_that_got_no_answer() {
        assert_eq!((reading(0).round_trip_ns, reading(0).p99()), (Some(50), Some(99.0)));
        assert_eq!((reading(80).round_trip_ns, reading(80).p99()), (Some(90), Some(f64::INFINITY)));
        assert_eq!(reading(101).failure.unwrap().summary, "101 of 201 requests got no answer");
    }
}
