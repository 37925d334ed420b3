use super::node::*;
use crate::{top_result, watch_status};

const NOTHING: [&str; 0] = [];

#[test]
fn bit_errors_condemn_a_rail_only_above_their_limit_for_an_hour() {
    let mut node = TestNode::new();
    node.interval *= 60;
    assert_eq!(node.run_with(300, |it| it.raise(1, "symbol_error", 1)), NOTHING);
    let found = node.run_with(60, |it| it.raise(1, "symbol_error", 3));
    assert_eq!(found, ["started 503 [cable-fault] The link of hca1 port 1 has bit errors"]);
}

#[test]
fn steady_errors_are_one_finding_that_grows_worse() {
    let found = TestNode::new().run_with(300, |it| it.raise(1, "port_rcv_errors", 5));
    let summary = "[cable-fault] The link of hca1 port 1 has bit errors";
    assert_eq!(found, [format!("started {summary}"), format!("changed 503 {summary}")]);
}

#[test]
fn a_counter_that_errors_drive_to_its_top_does_not_make_the_link_good() {
    let mut node = TestNode::new();
    node.raise(1, "symbol_error", 65_535);
    assert_eq!(node.run(3 * HOLD).len(), 2);
    assert!(!node.is_healthy());
    let status = watch_status(&node.tracker);
    assert_eq!(
        status.ports[1].counters.iter().find(|it| it.name == "symbol_error").unwrap().value,
        None
    );
    node.counters[1].insert("symbol_error", 0);
    node.run(HOLD + 1);
    assert_eq!(node.tracker.conditions(), []);
}

#[test]
fn programs_congestion_and_other_links_never_condemn_the_node() {
    for (counter, cause) in [
        ("rnr_nak_retry_err", "receiver-not-ready"),
        ("out_of_buffer", "receiver-not-ready"),
        ("local_ack_timeout_err", "packet-loss"),
        ("port_rcv_remote_physical_errors", "packet-loss"),
        ("np_cnp_sent", "congestion"),
        ("ethtool/rx_prio3_pause", "congestion"),
    ] {
        let found = TestNode::new().run_with(120, |it| it.raise(4, counter, 500));
        assert_eq!(found.len(), 1, "{found:?}");
        assert!(found[0].starts_with(&format!("started [{cause}] hca4 port 1")), "{found:?}");
    }
}

#[test]
fn the_retries_of_a_job_that_is_killed_are_no_finding() {
    let mut node = TestNode::new();
    assert_eq!(node.run_with(8, |it| it.raise(4, "local_ack_timeout_err", 5000)), NOTHING);
    assert_eq!(
        top_result(&node.tracker).ports[4].retries.map(|it| (it.now, it.total)),
        Some((5000, 40_000))
    );
}

#[test]
fn a_ports_rate_is_of_four_byte_words_and_is_unknown_where_a_counter_misbehaves() {
    let mut node = TestNode::new();
    let mut rate_after = |value: Option<u64>| {
        match value {
            Some(value) => node.counters[0].insert("port_xmit_data", value),
            None => node.counters[0].remove("port_xmit_data"),
        };
        assert_eq!(node.run(1), NOTHING);
        top_result(&node.tracker).ports[0].sent_bits_per_second
    };
    assert_eq!(rate_after(Some(10_000_000_000)), Some(320e9));
    assert_eq!(rate_after(None), None);
    assert_eq!(rate_after(Some(20_000_000_000)), Some(160e9));
    assert_eq!(rate_after(Some(5)), None);
    assert_eq!(rate_after(Some(105)), Some(3200.0));
    assert_eq!(rate_after(Some(1 << 50)), None);
}

#[test]
fn a_port_that_counts_bytes_twice_or_in_parts_has_the_right_rate() {
    let rate = |counters: &[&'static str]| {
        let mut node = TestNode::unsampled(Default::default());
        node.counters[0] = counters.iter().map(|&name| (name, 0)).collect();
        node.run_with(2, |node| counters.iter().for_each(|it| node.raise(0, it, 1000)));
        top_result(&node.tracker).ports[0].sent_bits_per_second
    };
    assert_eq!(rate(&["port_xmit_data", "tx_bytes"]), Some(32_000.0));
    assert_eq!(rate(&["tx_bytes"]), Some(8000.0));
    assert_eq!(rate(&["ip4OutOctets", "ip6OutOctets"]), Some(16_000.0));
    assert_eq!(rate(&["sent_pkts", "interface/tx_bytes", "interface/tx_packets"]), Some(8000.0));
    assert_eq!(rate(&["sent_pkts"]), None);
}

#[test]
fn retries_that_late_receives_explain_are_no_loss() {
    let found = |retries| {
        TestNode::new().run_with(60, |it| {
            it.raise(4, "rnr_nak_retry_err", 50);
            it.raise(4, "local_ack_timeout_err", retries);
        })
    };
    assert!(matches!(&found(50)[..], [only] if only.contains("[receiver-not-ready]")));
    assert_eq!(found(500).len(), 2);
}

#[test]
fn each_stuck_counter_is_a_finding_of_its_own_and_is_not_shown_as_no_errors() {
    let mut node = TestNode::unsampled(Default::default());
    node.raise(6, "symbol_error", 65_535);
    node.raise(6, "link_downed", 255);
    node.raise(0, "symbol_error", 65_530);
    assert_eq!(node.run(5).len(), 2);
    assert_eq!(top_result(&node.tracker).ports[6].errors, None);
    node.raise(0, "symbol_error", 5);
    assert!(
        matches!(&node.run(5)[..], [only] if only.starts_with("started [packet-loss] On hca0 port 1"))
    );
}
