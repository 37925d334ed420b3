//! The rules on synthetic fabrics, for the designs and faults that ibsim cannot show.

use model::fabric::*;

use super::*;

/// Adds a link such as `cable(fabric, "gpu1 mlx5_0:1", "leaf1:1", "4xHDR")`, and its nodes if they
/// are new. A name with a blank is an adapter's.
pub(crate) fn cable<'a>(
    fabric: &'a mut FabricResult,
    from: &str,
    to: &str,
    rate: &str,
) -> &'a mut Link {
    let [from, to] = [from, to].map(|text| {
        let (name, port) = text.split_once(':').unwrap();
        let guid =
            Some(Guid(name.bytes().fold(0, |all, it| all.wrapping_mul(131) ^ u64::from(it))));
        let nodes = if name.contains(' ') { &mut fabric.adapters } else { &mut fabric.switches };
        if nodes.iter().all(|it| it.name != name) {
            nodes.push(FabricNode {
                guid,
                name: name.into(),
                device_id: Some(1),
                ..FabricNode::default()
            });
        }
        LinkEnd { name: name.into(), guid, port: port.parse().unwrap(), ..LinkEnd::default() }
    });
    let (width, speed) = rate.split_once('x').unwrap();
    fabric.links.push(
        Link { from, to, ..Link::default() }.with_rate(width.parse().ok(), speed.parse().ok()),
    );
    fabric.links.last_mut().unwrap()
}

/// Leaf N has `hosts[N]` hosts of one rail, and two links to each of four spines on ports 21 to 28.
fn tree(hosts: &[u8]) -> FabricResult {
    let mut fabric = FabricResult::default();
    for (leaf, &count) in hosts.iter().enumerate() {
        for host in 1..=count {
            cable(
                &mut fabric,
                &format!("n{leaf}{host} HCA-1:1"),
                &format!("leaf{leaf}:{host}"),
                "4xHDR",
            );
        }
        for it in 0..8 {
            let spine = format!("spine{}:{}", it / 2, 1 + 2 * leaf + it % 2);
            cable(&mut fabric, &format!("leaf{leaf}:{}", 21 + it), &spine, "4xHDR");
        }
    }
    fabric
}

fn set_rate(
    fabric: &mut FabricResult,
    width: u8,
    speed: LaneSpeed,
    is_wanted: impl Fn(&Link) -> bool,
) {
    for link in fabric.links.iter_mut().filter(|it| is_wanted(it)) {
        *link = link.clone().with_rate(Some(width), Some(speed));
    }
}

/// Each finding's rule and severity.
fn rules(fabric: FabricResult) -> Vec<String> {
    report(fabric).findings.iter().map(|it| format!("{} {}", it.rule.id(), it.severity)).collect()
}

const NONE: [&str; 0] = [];
const FOUR_HDR: Option<LinkRate> = Some(LinkRate { width: 4, speed: LaneSpeed::Hdr });

#[test]
fn a_slower_host_is_at_fault_only_if_its_chip_is_the_others() {
    let slowed = || {
        let mut fabric = tree(&[8; 4]);
        set_rate(&mut fabric, 4, LaneSpeed::Edr, |it| it.from.name == "n01 HCA-1");
        fabric
    };
    assert_eq!(rules(slowed()), ["fabric.slow-link warning"]);
    let (mut other_chip, mut unable, mut equal) = (slowed(), slowed(), tree(&[8; 4]));
    other_chip.adapters[0].device_id = Some(2);
    assert_eq!(rules(other_chip), NONE);
    unable.links[0].supported = unable.links[0].rate();
    assert!(report(unable).findings[0].next_steps[0].text.ends_with("The cable is not at fault"));
    // Split ports and older cables give the same rate in two ways.
    set_rate(&mut equal, 2, LaneSpeed::Hdr, |it| it.from.name.starts_with('n'));
    set_rate(&mut equal, 4, LaneSpeed::Edr, |it| it.from.name == "n01 HCA-1");
    assert_eq!(rules(equal), NONE);
}

#[test]
fn a_link_without_a_like_is_judged_by_what_its_ends_allow() {
    for (rate, expected) in [
        ("4xEDR", "fabric.could-be-faster info"),
        ("4xFDR", "fabric.slow-link warning"),
        ("1xHDR", "fabric.slow-link warning"),
    ] {
        let mut fabric = tree(&[8; 2]);
        let link = cable(&mut fabric, "ufm HCA-1:1", "leaf0:10", rate);
        (link.supported, link.enabled) = (FOUR_HDR, FOUR_HDR);
        assert_eq!(rules(fabric), [expected], "{rate}");
    }
}

#[test]
fn a_switch_whose_uplinks_are_all_slow_is_one_finding() {
    for leaves in [2, 5] {
        let mut fabric = tree(&vec![8; leaves]);
        set_rate(&mut fabric, 4, LaneSpeed::Edr, |it| it.from.name == "leaf1");
        let found = report(fabric).findings;
        assert!(
            found.len() == 1 && found[0].summary.starts_with("All 8 links of leaf1 to other"),
            "{found:#?}"
        );
    }
}

#[test]
fn a_partly_filled_leaf_may_have_fewer_uplinks_and_a_full_one_may_not() {
    for (hosts, expected) in [(4, &NONE[..]), (0, &NONE), (8, &["fabric.missing-uplinks warning"])]
    {
        let mut fabric = tree(&[8, 8, 8, hosts]);
        fabric.links.retain(|it| it.from.name != "leaf3" || it.from.port % 2 == 0);
        assert_eq!(rules(fabric), expected, "{hosts} hosts");
    }
}

#[test]
fn a_spine_that_many_leaves_lack_is_one_finding() {
    let mut fabric = tree(&[8; 8]);
    fabric.links.retain(|it| it.to.name != "spine2" || it.to.port > 8);
    let found = report(fabric).findings;
    assert!(
        found.len() == 1 && found[0].summary.starts_with("spine2 lacks 8 links, to 4"),
        "{found:#?}"
    );
}

/// Hosts with four rails on the leaves that `leaf_of` gives, if it gives one.
pub(crate) fn rails_on(leaf_of: impl Fn(u8, u8) -> Option<u8>) -> FabricResult {
    let mut fabric = tree(&[0; 8]);
    for (host, rail) in (0..12).cartesian_product(0..4) {
        let Some(leaf) = leaf_of(host, rail) else { continue };
        cable(
            &mut fabric,
            &format!("gpu{host} mlx5_{rail}:1"),
            &format!("leaf{leaf}:{}", 30 + 4 * host + rail),
            "4xHDR",
        );
    }
    fabric
}

#[test]
fn rails_are_judged_only_where_leaves_are_for_rails() {
    let usual = |host: u8, rail: u8| Some(host / 6 * 4 + rail);
    assert_eq!(rules(rails_on(usual)), NONE);
    assert_eq!(rules(rails_on(|host, _| Some(host / 2))), NONE);
    assert_eq!(rules(rails_on(|host, rail| Some((host * 7 + rail * host + rail) % 4))), NONE);
    // A leaf that is full sends its last host to the next leaf of the same rail.
    assert_eq!(
        rules(rails_on(|host, rail| usual(if (host, rail) == (5, 0) { 6 } else { host }, rail))),
        NONE
    );

    let moved = rails_on(|host, rail| usual(host, if (host, rail) == (2, 1) { 3 } else { rail }));
    assert_eq!(rules(moved), ["fabric.wrong-leaf warning"]);
    let between_hosts = rails_on(|host, rail| {
        usual(
            host,
            match (host, rail) {
                (1, 0) => 1,
                (2, 1) => 0,
                _ => rail,
            },
        )
    });
    assert_eq!(rules(between_hosts), ["fabric.wrong-leaf warning"]);
    let missing = rails_on(|host, rail| usual(host, rail).filter(|_| (host, rail) != (2, 1)));
    assert_eq!(rules(missing), ["fabric.missing-rail warning"]);
}

#[test]
fn each_subnet_has_its_own_lids_and_master_and_the_planes_of_xdr_are_one() {
    let manager =
        |at: LinkEnd| SubnetManager { at, state: Some(ManagerState::Master), priority: Some(0) };
    let mut fabric = FabricResult::default();
    for port in [1, 2] {
        for host in [1, 2] {
            let link = cable(
                &mut fabric,
                &format!("n{host} HCA-1:{port}"),
                &format!("plane{port}:{host}"),
                "1xXDR",
            );
            (link.from.lid, link.from.port_guid) =
                (Some(host), Some(Guid((10 * host + port).into())));
        }
    }
    let mut planes = fabric.clone();
    fabric.subnet_managers =
        Some([0, 2].map(|link| manager(fabric.links[link].from.clone())).into());
    assert_eq!(rules(fabric), NONE);

    planes.links.iter_mut().for_each(|it| it.from.port_guid = it.from.guid);
    planes.subnet_managers =
        Some([0, 2].map(|link| manager(planes.links[link].from.clone())).into());
    assert_eq!(rules(planes), NONE);
}

#[test]
fn one_error_in_three_seconds_is_chance_and_damage_from_elsewhere_blames_no_cable() {
    let with_rise = |counter: &str, rise: u64| {
        let mut fabric = tree(&[8; 2]);
        fabric.counters =
            Some(CounterCoverage { interval_ns: Some(3_000_000_000), ..Default::default() });
        let end = &mut fabric.links[0].to;
        (end.counters, end.rises) =
            ([(counter.into(), 100)].into(), [(counter.into(), rise)].into());
        rules(fabric)
    };
    assert_eq!(with_rise("symbol_error", 1), NONE);
    assert_eq!(with_rise("symbol_error", 5), ["fabric.rising-errors warning"]);
    assert_eq!(with_rise("port_rcv_remote_physical_errors", 50), NONE);
    assert_eq!(with_rise("port_xmit_discards", 50), ["fabric.discards warning"]);
}

#[test]
fn a_worse_fault_is_no_less_of_a_finding() {
    let mut most_leaves = tree(&[8; 8]);
    most_leaves.links.retain(|it| it.to.name != "spine2" || it.to.port > 12 || it.to.port % 2 == 0);
    assert_eq!(rules(most_leaves), ["fabric.missing-downlinks warning"]);

    let mut half_at_sdr = tree(&[8; 2]);
    set_rate(&mut half_at_sdr, 4, LaneSpeed::Sdr, |it| {
        it.from.name.starts_with('n') && it.to.port % 2 == 0
    });
    assert_eq!(rules(half_at_sdr), ["fabric.slow-link warning"; 8]);

    let usual = |host: u8, rail: u8| Some(host / 6 * 4 + rail);
    let one_rail_left = rails_on(|host, rail| usual(host, rail).filter(|_| host != 2 || rail == 0));
    assert_eq!(rules(one_rail_left), ["fabric.missing-rail warning"]);
    let mut dead_leaf = rails_on(|host, rail| usual(host, rail).filter(|&it| it != 5));
    dead_leaf.links.retain(|it| it.from.name != "leaf5");
    let found = report(dead_leaf).findings;
    assert!(found.len() == 1 && found[0].summary.ends_with("have 4: gpu[6-11]"), "{found:#?}");
}

#[test]
fn links_that_are_bad_together_are_one_finding_and_none_is_disabled() {
    let mut slow_host = rails_on(|host, rail| Some(host / 6 * 4 + rail));
    set_rate(&mut slow_host, 4, LaneSpeed::Edr, |it| it.from.name.starts_with("gpu3 "));
    assert_eq!(rules(slow_host), ["fabric.slow-host warning"]);

    let with_errors = |ports: std::ops::Range<u8>| {
        let mut fabric = tree(&[16; 4]);
        for link in fabric
            .links
            .iter_mut()
            .filter(|it| it.from.name == "leaf1" && ports.contains(&it.from.port))
        {
            link.from.counters = [("symbol_error".into(), 900)].into();
            link.from.rises = link.from.counters.clone();
        }
        let findings = report(fabric).findings;
        let disabled =
            findings.iter().flat_map(|it| &it.next_steps).filter(|it| it.command.is_some()).count();
        (findings.len(), disabled)
    };
    assert_eq!([21..22, 21..26, 21..29].map(with_errors), [(1, 1), (5, 0), (1, 0)]);
}

#[test]
fn a_management_leaf_may_be_cabled_unlike_the_others() {
    for uplinks in [2, 8] {
        let mut fabric = tree(&[8; 6]);
        (1..=4).for_each(|it| {
            _ = cable(&mut fabric, &format!("login{it} HCA-1:1"), &format!("other:{it}"), "4xHDR")
        });
        (0..uplinks).for_each(|it| {
            _ = cable(
                &mut fabric,
                &format!("other:{}", 21 + it),
                &format!("spine0:{}", 30 + it),
                "4xHDR",
            )
        });
        assert_eq!(rules(fabric), NONE, "{uplinks} uplinks");
    }
}

#[test]
fn an_uplink_on_the_wrong_spine_is_miscabled() {
    let mut fabric = tree(&[8; 6]);
    fabric.links.retain(|it| (&*it.from.name, it.from.port) != ("leaf2", 21));
    cable(&mut fabric, "leaf2:21", "spine3:30", "4xHDR");
    assert_eq!(rules(fabric), ["fabric.wrong-spine warning"]);
}
