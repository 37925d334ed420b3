//! TCP between network namespaces. They share this machine's CPUs, which makes them noisy nodes.

use crate::*;

fn on_nodes(count: &str, script: &str) -> Option<Vec<Value>> {
    let _machine = alone()?;
    isolated(&[&format!("{PROGRAMS}/namespaces.sh"), count, script])
}

#[test]
fn of_32_nodes_the_killed_one_and_the_one_with_a_slow_link_are_named() {
    let script = r"
        tc -n n7 qdisc add dev eth0 root tbf rate 20mbit burst 32k latency 20ms
        { until grep -q 'bandwidth.*done' /run/n20; do sleep 0.1; done; sleep 2; kill -KILL ${server[20]}; } &
        ! rdmalens cluster --hosts 'n[1-32]' --via tcp --test bandwidth --time 100ms --json";
    let Some(reports) = on_nodes("32", script) else { return };
    let (report, cluster) = (&reports[0], &reports[0]["cluster"]);
    assert_eq!(
        faults(report),
        ["node n20 peer-lost", "sending n7 slow-node"],
        "{:#}",
        report["findings"]
    );
    assert_eq!((&cluster["bad_nodes"], &cluster["rounds_done"]), (&"n[7,20]".into(), &31.into()));
    let is_of_others =
        |pair: &&Value| [&pair["from"], &pair["to"]].iter().all(|it| *it != "n7" && *it != "n20");
    let others: Vec<_> = cluster["pairs"].as_array().unwrap().iter().filter(is_of_others).collect();
    assert!(others.len() == 30 * 29 / 2 && others.iter().all(|pair| pair["ok"] == true));
}

#[test]
fn ten_healthy_runs_in_a_row_find_no_bad_node() {
    let script = "for run in {1..10}; do rdmalens cluster --hosts 'n[1-8]' --via tcp --time 50ms --json || true; done";
    let Some(reports) = on_nodes("8", script) else { return };
    assert_eq!(reports.len(), 10);
    reports.iter().for_each(|report| assert_healthy(report, 8));
}

#[test]
fn pairs_that_cross_a_thin_uplink_share_a_link_and_are_not_at_fault() {
    // Move n3 and n4 to a second bridge. All links have the same rate, so one pair alone can fill
    // the uplink.
    let script = r"
        ip link add far up type bridge
        ip link add up1 type veth peer up2
        ip link set up1 master fabric up; ip link set up2 master far up
        ip link set n3 master far; ip link set n4 master far
        for port in n1 n2 n3 n4 up1 up2; do tc qdisc add dev $port root tbf rate 200mbit burst 64k latency 10ms; done
        rdmalens cluster --hosts 'n[1-4]' --via tcp --test bandwidth --rate 190M --time 500ms --json";
    let Some(reports) = on_nodes("4", script) else { return };
    assert_healthy(&reports[0], 4);
    assert_eq!(reports[0]["findings"][0]["cause"], "shared-link", "{:#}", reports[0]["cluster"]);
}

#[test]
fn with_a_topology_a_throttled_uplink_is_blamed_and_no_node() {
    let script = r"
        ip link add far up type bridge
        ip link add up1 type veth peer up2
        ip link set up1 master fabric up; ip link set up2 master far up
        for node in n2 n4 n6; do ip link set $node master far; done
        for port in up1 up2; do tc qdisc add dev $port root tbf rate 50mbit burst 64k latency 10ms; done
        printf 'SwitchName=%s\n' 'near Nodes=n[1,3,5]' 'far Nodes=n[2,4,6]' 'top Switches=near,far' >/run/topology.conf
        for pattern in all-pairs quick; do
            ! rdmalens cluster --hosts 'n[1-6]' --via tcp --test bandwidth --rate 500M --time 100ms \
                --pattern $pattern --topology /run/topology.conf --json
        done";
    let Some(reports) = on_nodes("6", script) else { return };
    assert_eq!(reports.len(), 2);
    for report in &reports {
        let cluster = &report["cluster"];
        assert_eq!(faults(report), ["switch  slow-switch"], "{:#}", report["findings"]);
        assert_eq!(cluster["accusations"][0]["switches"], serde_json::json!(["near", "far"]));
        assert!(cluster["nodes"].as_array().unwrap().iter().all(|it| it["ok"] == true));
        assert_eq!(cluster["bad_nodes"], "");
    }
}

#[test]
fn a_soak_names_a_node_that_is_slow_in_only_one_pass() {
    // The link is slow from the end of the first pass until the retests have confirmed it.
    let script = r"
        { ! rdmalens cluster --hosts 'n[1-4]' --via tcp --test bandwidth --rate 500M --time 100ms --repeat 4 --json -v; } 2>/run/log &
        after() { until grep -qs $1 /run/log; do sleep 0.02; done; }
        after round.3:; tc -n n3 qdisc add dev eth0 root tbf rate 20mbit burst 32k latency 20ms
        after confirmed; tc -n n3 qdisc del dev eth0 root
        wait $!";
    let Some(reports) = on_nodes("4", script) else { return };
    let report = &reports[0];
    assert_eq!(faults(report), ["sending n3 slow-node"], "{:#}", report["findings"]);
    let seen = &report["cluster"]["soak"]["intermittent"][0];
    assert!(seen["nodes"][0] == "n3" && seen["passes"] == 1, "{seen:#}");
}

#[test]
fn a_node_on_the_coordinators_machine_is_reached_from_the_others() {
    // The stand-in for ssh logs in to this machine by loopback, and to the others by their address.
    let script = r#"
        cat >/run/ssh <<'END'
host=${@: -2:1}
[ $host = head ] && SSH_CONNECTION='- - 127.0.0.1 22' exec sh -c "${@: -1}"
SSH_CONNECTION="- - 192.0.2.${host#n} 22" exec ip netns exec $host sh -c "${@: -1}"
END
        echo '192.0.2.254 head' >>/run/hosts
        short='--via tcp --time 20ms --json'
        rdmalens cluster --hosts head,n1,n2 --test latency --ssh-command 'bash /run/ssh' $short
        export PMI_SIZE=3 RDMALENS_JOB=local
        for rank in 1 2; do
            PMI_RANK=$rank ip netns exec n$rank rdmalens cluster --coordinator 192.0.2.254 --shared /run &
        done
        PMI_RANK=0 rdmalens cluster --coordinator 192.0.2.254 --shared /run --test bandwidth $short
        rdmalens latency head --from n2 --ssh-command 'bash /run/ssh' $short"#;
    let Some(reports) = on_nodes("2", script) else { return };
    reports[..2].iter().for_each(|report| assert_healthy(report, 3));
    assert_eq!(reports[2]["ok"], true);
}
