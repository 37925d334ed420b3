//! Each fault that ibsim can show is planted, and must be the only finding.

use std::fmt::Write;

use super::*;

/// Plants a fault with ibsim.sh's `flags` and then with `script`, and reads the fabric.
fn reading(flags: &[&str], script: &str) -> Option<Value> {
    Some(read(&on_fabric(flags, &format!("{script}\nfabric live"))?.path("live")))
}

/// Eight hosts with four rails, and a leaf for each rail. `leaf_of` gives a host's and a rail's
/// leaf. As in real fabrics, there are aggregation nodes, free ports, a slower adapter for storage
/// in each host, and slower management hosts, one of them on a spine.
fn rail_optimised(leaf_of: fn(usize, usize) -> usize) -> Folder {
    let mut cables = Vec::new();
    for leaf in 0..4 {
        let name = format!("leaf{leaf}");
        cables.extend((0..4).map(|it| {
            (name.clone(), 20 + it, format!("spine{}", it % 2), 1 + 2 * leaf + it / 2, "4xHDR")
        }));
        cables.push((format!("s{leaf} Aggregation Node"), 1, name, 41, "4xHDR"));
    }
    for host in 1..=8 {
        let rail = |rail| {
            (
                format!("gpu{host} mlx5_{rail}"),
                1,
                format!("leaf{}", leaf_of(host, rail)),
                host,
                "4xHDR",
            )
        };
        cables.extend((0..4).map(rail));
        cables.push((format!("gpu{host} mlx5_8"), 1, "leaf0".into(), 10 + host, "4xEDR"));
    }
    cables.push(("ufm1 HCA-1".into(), 1, "spine0".into(), 30, "4xEDR"));
    cables.push(("login mlx5_0".into(), 1, "leaf1".into(), 10, "2xHDR"));
    let mut nodes = std::collections::BTreeMap::<String, String>::new();
    for (a, p, b, q, rate) in cables {
        writeln!(
            nodes.entry(a.clone()).or_default(),
            "[{p}]\t\"{b}\"[{q}]\t# lid 0 lmc 0 \"{b}\" lid 0 {rate}"
        )
        .unwrap();
        writeln!(
            nodes.entry(b).or_default(),
            "[{q}]\t\"{a}\"[{p}]\t# lid 0 lmc 0 \"{a}\" lid 0 {rate}"
        )
        .unwrap();
    }
    let record = |(name, ports): (String, String)| {
        let kind = if name.contains(' ') { "Ca\t1" } else { "Switch\t41" };
        format!("{kind} \"{name}\"\t# \"{name}\"\n{ports}\n")
    };
    let folder = Folder::with(&[]);
    folder.write("topology", &nodes.into_iter().map(record).collect::<String>());
    folder
}

#[test]
fn a_sound_fabric_raises_no_alarm() {
    let Some(tree) = reading(&["--hosts", "100"], "") else { return };
    assert_eq!(
        (&tree["findings"], &tree["fabric"]["counters"]["ports_read"]),
        (&serde_json::json!([]), &408.into())
    );
    let script = r#"simctl 'PerformanceSet "leaf1"[20] PortCounters.SymbolErrorCounter=12' \
            'PerformanceSet "leaf1"[2] PortCounters.LinkDownedCounter=3' 'PerformanceSet "leaf1"[3] PortCounters.VL15Dropped=65535'
        fabric live --interval 100ms; ibnetdiscover >saved; iblinkinfo >info"#;
    let folder =
        on_fabric_in(rail_optimised(|_, rail| rail), &["--topology", "topology"], script).unwrap();
    for file in ["live", "saved", "info", "topology"] {
        assert_faults(&folder.run(&format!("fabric {file} --json")).report(), &[]);
    }
}

#[test]
fn two_swapped_rails_are_one_finding() {
    let swapped = rail_optimised(|host, rail| if host == 5 && rail > 1 { 5 - rail } else { rail });
    let Some(folder) = on_fabric_in(swapped, &["--topology", "topology"], "fabric live") else {
        return;
    };
    let pieces = ["gpu5 mlx5_2 and gpu5 mlx5_3 are swapped", "gpu5 mlx5_2 port 1 and leaf3 port 5"];
    assert_faults(&read(&folder.path("live")), &[("miscabled", &pieces)]);
}

#[test]
fn a_missing_uplink_is_named_at_both_ends() {
    let Some(result) = reading(&["--do", r#"Unlink "leaf3"[12]"#], "") else { return };
    assert_faults(
        &result,
        &[(
            "link-down",
            &["leaf3 has 7 uplinks", "leaf3 port 12 and spine4 port 5", "host[17-24]"],
        )],
    );
}

#[test]
fn errors_that_rise_or_are_stuck_name_their_links() {
    // The reading must begin after the count has left 0, and the count must rise until it has ended.
    let script = r#"set_count() { simctl "PerformanceSet $1 PortCounters.$2=$3" >/dev/null; }
        set_count '"host7"[1]' SymbolErrorCounter 65535
        set_count '"leaf1"[10]' PortRcvErrors 10; set_count '"leaf2"[11]' PortRcvErrors 10; set_count '"leaf4"[1]' LinkDownedCounter 1
        for count in $(seq 2 250); do
            [ ! -e over ] || break
            set_count '"leaf1"[10]' PortRcvErrors ${count}0; set_count '"leaf2"[11]' PortRcvErrors ${count}0
            set_count '"leaf4"[1]' LinkDownedCounter "$count"; sleep 0.2
        done &
        fabric live; touch over; wait"#;
    let Some(folder) = on_fabric(&["--link", "leaf1:10=1xHDR"], script) else { return };
    assert_faults(
        &read(&folder.path("live")),
        &[
            (
                "cable-fault",
                &["host7 mlx5_0 port 1 and leaf1 port 7", "stuck at its top of 65,535"],
            ),
            (
                "cable-fault",
                &["leaf2 port 11 and spine3 port 3", "port_rcv_errors rose", "host[9-16]"],
            ),
            ("link-flapping", &["host25 mlx5_0 port 1 and leaf4 port 1"]),
            (
                "link-degraded",
                &["leaf1 port 10 and spine2 port 1", "1x HDR", "port_rcv_errors rose"],
            ),
        ],
    );
}

#[test]
fn a_node_that_does_not_answer_is_one_finding_and_the_walk_goes_on() {
    let cases: [(&str, &[&str], usize); 4] = [
        (
            r#"Error "leaf2" 100"#,
            &["The switch leaf2 does not answer", "host[9-16]", "spine1 port 3"],
            112,
        ),
        (r#"Error "spine2" 100"#, &["The switch spine2 does not answer", "leaf1 port 10"], 112),
        (r#"Error "spine2" 100 21"#, &["spine2 gives its GUID"], 128),
        (r#"Error "host7" 100"#, &["host7 mlx5_0, on leaf1 port 7"], 127),
    ];
    for (fault, pieces, links) in cases {
        let Some(result) = reading(&["--do", fault], "") else { return };
        assert_faults(&result, &[("node-silent", pieces)]);
        assert_eq!(result["fabric"]["links"].as_array().unwrap().len(), links, "{fault}");
    }
}

#[test]
fn a_link_that_loses_queries_is_blamed_and_not_its_switches() {
    // The walk first reaches spine1 at its port 1, and leaf3 at its port 9.
    let cases: [(&[&str], &str); 4] = [
        (&["--do", r#"Error "spine1"[5] 100"#], "leaf3 port 9 and spine1 port 5"),
        (
            &["--do", r#"Error "spine1"[5] 100"#, "--do", r#"Error "leaf3"[9] 100"#],
            "leaf3 port 9 and spine1 port 5",
        ),
        (&["--do", r#"Error "spine1"[1] 85"#], "leaf1 port 9 and spine1 port 1"),
        (&["--do", r#"Error "leaf3"[9] 85"#], "leaf3 port 9 and spine1 port 5"),
    ];
    for (flags, ends) in cases {
        let Some(result) = reading(flags, "") else { return };
        assert_faults(&result, &[("cable-fault", &[ends, "loses packets"])]);
        assert_eq!(result["fabric"]["links"].as_array().unwrap().len(), 128, "{flags:?}");
    }
}

#[test]
fn no_subnet_manager_and_one_that_has_died_are_errors() {
    let Some(none) = reading(&["--no-sm"], "") else { return };
    assert_faults(&none, &[("no-subnet-manager", &["no link has been set up"])]);
    assert_eq!(
        (&none["ok"], none["fabric"]["links"].as_array().unwrap().len()),
        (&false.into(), 128)
    );
    // A silent host must not hide it.
    let hung =
        reading(&["--hosts", "16", "--do", r#"Error "host7" 100"#], "kill -KILL $SM_PID").unwrap();
    assert_faults(&hung, &[("no-subnet-manager", &["has no"]), ("node-silent", &["leaf1 port 7"])]);
}

#[test]
fn two_masters_are_named() {
    // Managers with different keys ignore each other.
    let script = "mkdir second; cd second
        OSM_CACHE_DIR=. OSM_TMP_DIR=. SIM_HOST=host9 opensm -F /dev/null -d 2 -k 0x77 -f ./log >/dev/null 2>&1 &
        trap \"kill -KILL $!\" EXIT
        until grep -qs 'SUBNET UP' log; do sleep 0.05; done; cd ..";
    let Some(result) = reading(&["--hosts", "16"], script) else { return };
    assert_faults(&result, &[("several-masters", &["host1 mlx5_0", "host9 mlx5_0"])]);
}

#[test]
fn nodes_with_one_guid_or_one_lid_are_both_named() {
    let cases: [(&str, &[&str]); 3] = [
        (
            r#"Guid "host3" 0x100010"#,
            &["host3 mlx5_0, host9 mlx5_0", "leaf1 port 3", "leaf2 port 1"],
        ),
        (r#"Guid "leaf3" 0x200001"#, &["leaf2, leaf3", "host[17-24]"]),
        (r#"Guid "spine1" 0x200009"#, &["spine1, spine2"]),
    ];
    for (fault, pieces) in cases {
        let Some(result) = reading(&[], &format!("simctl '{fault}'")) else { return };
        assert_faults(&result, &[("duplicate-address", pieces)]);
        assert_eq!(result["fabric"]["links"].as_array().unwrap().len(), 128, "{fault}");
    }
    // A running manager would mend it at once.
    let script = r#"kill -STOP $SM_PID
        simctl "Baselid \"host3\"[1] $(smpquery -D portinfo 0,1,2 1 | sed -n 's/^Lid:\.*//p')""#;
    let expected: [(&str, &[&str]); 2] =
        [("duplicate-address", &["LID", "host2 mlx5_0, host3 mlx5_0"]), ("no-subnet-manager", &[])];
    assert_faults(&reading(&[], script).unwrap(), &expected);
}
