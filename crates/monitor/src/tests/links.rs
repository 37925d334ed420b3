use std::time::Duration;

use model::expected_rails::ExpectedRails;
use model::snapshot::{DeviceSnapshot, PcieLink, PcieRate, SnapshotPart};

use super::node::*;
use crate::MonitorOptions;

const NOTHING: [&str; 0] = [];
const WENT_DOWN: &str = "started [link-down] hca2 port 1 went down and came up again";
const FLAPPING: &str = "started 503 [link-flapping] hca2 port 1 is flapping";

#[test]
fn flaps_between_samples_condemn_a_rail_from_the_third_until_the_hold_has_passed() {
    let mut node = TestNode::new();
    let mut flap = || {
        node.raise(2, "link_downed", 1);
        node.run(20)
    };
    assert_eq!([flap(), flap(), flap(), flap()], [vec![WENT_DOWN], vec![], vec![FLAPPING], vec![]]);
    assert_eq!(
        node.run(HOLD - 20),
        ["cleared [link-down] hca2 port 1 went down and came up again"]
    );
    assert!(!node.is_healthy());
    assert_eq!(node.run(1), ["cleared [link-flapping] hca2 port 1 is flapping"]);
    assert!(node.is_healthy());
}

#[test]
fn one_event_that_three_sources_show_in_different_samples_is_counted_once() {
    let mut node = TestNode::new();
    node.port(2).state = "down".into();
    node.sample();
    node.raise(2, "interface/carrier_down_count", 1);
    node.port(2).state = "active".into();
    node.sample();
    node.raise(2, "link_downed", 1);
    node.raise(2, "symbol_error", 5000);
    assert_eq!(node.run(30), [WENT_DOWN]);
    assert_eq!(node.tracker.history().ports[&name(2)].downs.total, 1);
    assert!(node.is_healthy());
}

#[test]
fn flaps_are_counted_by_the_state_where_the_counter_is_stuck() {
    let mut node = TestNode::unsampled(MonitorOptions::default());
    node.raise(2, "link_downed", 255);
    assert!(
        node.run(2)[0].starts_with("started [link-flapping] On hca2 port 1, link_downed is stuck")
    );
    let toggle = |node: &mut TestNode| {
        node.port(2).state = if node.port(2).is_active() { "down" } else { "active" }.into()
    };
    assert_eq!(node.run_with(6, toggle), [WENT_DOWN, FLAPPING]);
}

#[test]
fn a_rail_that_fails_every_quarter_of_an_hour_is_not_restored_in_between() {
    let mut node = TestNode::new();
    node.interval = Duration::from_secs(10);
    let mut restored = 0;
    for _ in 0..20 {
        node.port(2).state = "down".into();
        node.run(3);
        assert!(!node.is_healthy());
        node.port(2).state = "active".into();
        node.run(87);
        restored += u32::from(node.is_healthy());
    }
    assert_eq!(restored, 1);
}

#[test]
fn a_port_that_is_no_rail_gets_warnings_and_does_not_condemn_the_node() {
    let mut node = TestNode::new();
    node.port(STORAGE).state = "down".into();
    assert_eq!(node.run(5), ["started [link-down] hca8 port 1 is down"]);
    node.port(STORAGE).state = "active".into();
    node.raise(STORAGE, "link_downed", 4);
    assert_eq!(node.run(5), ["started [link-flapping] hca8 port 1 is flapping"]);
    node.snapshot.machine.ports.pop();
    assert_eq!(node.run(5), ["started [adapter-failure] hca8 port 1 has vanished"]);
}

#[test]
fn rails_that_all_come_back_slower_are_named_though_none_is_slower_than_another() {
    let mut node = TestNode::new();
    (0..8).for_each(|it| node.port(it).bits_per_second = Some(200_000_000_000));
    let found = node.run(3);
    assert_eq!(found.len(), 8);
    assert_eq!(
        found[0],
        "started 503 [link-degraded] hca0 port 1 runs at 200 Gb/s, and ran at 400 Gb/s before"
    );
}

#[test]
fn one_slower_rail_is_one_finding_and_it_is_doctors() {
    let mut node = TestNode::new();
    node.port(3).bits_per_second = Some(200_000_000_000);
    let found =
        "started 503 [link-degraded] hca3 port 1 runs at 200 Gb/s, and other rails at 400 Gb/s";
    assert_eq!(node.run(3), [found]);
}

#[test]
fn a_rail_that_vanishes_is_missed_unless_it_was_renamed_or_a_container_may_have_it() {
    let mut node = TestNode::new();
    node.snapshot.machine.ports.remove(3);
    assert_eq!(node.run(2 * HOLD), ["started 503 [adapter-failure] hca3 port 1 has vanished"]);

    let mut node = TestNode::new();
    node.port(3).name.device = "ibp3".into();
    assert_eq!(node.run(5), NOTHING);

    let mut node = TestNode::new();
    node.snapshot.machine.ports.remove(3);
    node.snapshot.unread.push(SnapshotPart::OtherPorts);
    assert!(node.run(5)[0].contains("may have been given to a container"));
    assert!(node.is_healthy());
}

#[test]
fn links_that_are_late_after_a_boot_do_not_hold_the_node() {
    let is_healthy_once_up = |uptime| {
        let mut node = TestNode::unsampled(MonitorOptions::default());
        node.now = Duration::from_secs(uptime);
        node.port(0).state = "down".into();
        assert!(node.run(5)[0].starts_with("started 503 [link-down]"));
        node.port(0).state = "init".into();
        assert!(node.run(30)[0].starts_with("started 503 [no-subnet-manager]"));
        node.port(0).state = "active".into();
        node.run(1);
        node.is_healthy()
    };
    assert_eq!([is_healthy_once_up(40), is_healthy_once_up(4000)], [true, false]);
}

#[test]
fn a_dead_queue_pair_stands_through_a_flap_and_clears_as_soon_as_it_is_mended() {
    let mut node = TestNode::new();
    node.snapshot.ports[2].management_queue = Some("ERR".into());
    assert!(node.run(3)[0].starts_with("started 503 [management-queue-dead]"));
    node.port(2).state = "down".into();
    assert_eq!(node.run(1), NOTHING);
    node.port(2).state = "active".into();
    assert_eq!(node.run(5), [WENT_DOWN]);
    node.snapshot.ports[2].management_queue = Some("RTS".into());
    assert!(node.run(1)[0].starts_with("cleared [management-queue-dead]"));
}

#[test]
fn expectations_count_only_the_chosen_rails() {
    let expected = ExpectedRails { count: Some(8), bits_per_second: None };
    let found = |list: &str| {
        let mut node = TestNode::unsampled(MonitorOptions {
            ports: list.parse().unwrap(),
            expected,
            ..Default::default()
        });
        node.port(3).state = "down".into();
        node.run(1)
    };
    assert_eq!(
        found("^hca3"),
        ["started 503 [no-rdma-device] 7 rails are up, and --expect-ports is 8"]
    );
    assert_eq!(found("all,hca8"), ["started 503 [link-down] hca3 port 1 is down"]);
}

#[test]
fn a_rate_that_is_higher_only_for_a_moment_is_not_the_ports_best() {
    let mut node = TestNode::new();
    for (seconds, found) in [(1, 0), (20, 1)] {
        node.port(STORAGE).bits_per_second = Some(800_000_000_000);
        node.run(seconds);
        node.port(STORAGE).bits_per_second = Some(400_000_000_000);
        assert_eq!(node.run(20).len(), found);
    }
}

#[test]
fn two_rails_that_become_one_bond_have_not_vanished() {
    let mut node = TestNode::unsampled(MonitorOptions::default());
    node.snapshot.machine.gpu_count = 0;
    node.port(1).adapter.pci_address = Some("0000:10:00.1".into());
    node.run(2);
    node.snapshot.machine.ports.remove(1);
    node.port(0).name.device = "bond0".into();
    assert_eq!(node.run(5), NOTHING);
}

#[test]
fn a_named_port_that_is_late_is_a_fault_until_it_comes() {
    let mut node = TestNode::unsampled(MonitorOptions {
        ports: "hca0,hca3".parse().unwrap(),
        ..Default::default()
    });
    let late = node.snapshot.machine.ports.remove(3);
    assert_eq!(
        node.run(2),
        ["started 503 [no-rdma-device] --device names hca3, which this node does not have"]
    );
    node.snapshot.machine.ports.push(late);
    node.run(HOLD);
    assert!(node.is_healthy());
}

#[test]
fn a_slow_slot_condemns_a_rail_only_if_it_has_trained_below_what_it_can_do() {
    let is_healthy = |slot_speed: u64| {
        let rate = |giga: u64| PcieRate { transfers_per_second: giga * 1_000_000_000, lanes: 16 };
        let mut node = TestNode::unsampled(MonitorOptions::default());
        let link = PcieLink {
            address: "0000:10:00.0".into(),
            current: rate(16),
            most: rate(32),
            slot_most: Some(rate(slot_speed)),
        };
        node.snapshot.devices.push(DeviceSnapshot {
            name: "hca0".into(),
            pcie: Some(link),
            ..Default::default()
        });
        assert!(node.run(2)[0].contains("[pcie-degraded]"));
        node.is_healthy()
    };
    assert_eq!([is_healthy(16), is_healthy(32)], [true, false]);
}

#[test]
fn a_driver_that_drops_its_carrier_to_change_a_setting_has_not_flapped() {
    let mut node = TestNode::new();
    node.counters[2].insert("interface/link_down_events_phy", 7);
    node.run(1);
    assert_eq!(node.run_with(5, |it| it.raise(2, "interface/carrier_down_count", 1)), NOTHING);
    node.raise(2, "interface/link_down_events_phy", 3);
    assert_eq!(node.run(1), [FLAPPING]);
}
