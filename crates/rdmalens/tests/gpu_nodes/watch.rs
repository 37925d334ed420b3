//! Tests of `watch`. The rules' own tests are in the crate `monitor`, with a synthetic clock.

use serde_json::Value;

use crate::harness::{WATCHING, on};

/// Returns what the script printed, once it has succeeded.
#[track_caller]
fn watching(scenario: &str, script: &str) -> String {
    let run = on(scenario, &format!("{WATCHING}{script}"));
    assert_eq!(run.status, 0, "{run}");
    run.stdout
}

#[test]
fn flaps_and_a_vanished_device_give_503_and_one_line_when_they_start_and_clear() {
    let script = r#"
        watch --json --hold 1s
        get /healthz
        echo 5 > $PORTS/mlx5_2/ports/1/counters/link_downed
        await grep -q cleared $LOG
        mv $PORTS/mlx5_6 $FAKE_CONNECTX
        await grep -q vanished $LOG
        get /healthz
        mv $FAKE_CONNECTX/mlx5_6 $PORTS
        await 'get /healthz | grep -q ^200'
        kill $WATCH; wait $WATCH; cat $LOG"#;
    let output = watching("healthy --nodes 1", script);
    let (answers, log) = output.split_at(output.find('{').unwrap());
    assert_eq!(answers, "ok: 8 rails up\n200\nmlx5_6 port 1 has vanished [adapter-failure]\n503\n");
    let brief = |line| {
        let it: Value = serde_json::from_str(line).unwrap();
        assert_eq!((&it["unhealthy"], &it["host"]), (&true.into(), &"node1".into()));
        ["event", "cause", "device"].map(|field| it[field].as_str().unwrap().to_owned()).join(" ")
    };
    let expected = [
        "started link-flapping mlx5_2",
        "cleared link-flapping mlx5_2",
        "started adapter-failure mlx5_6",
        "cleared adapter-failure mlx5_6",
    ];
    assert_eq!(log.lines().map(brief).collect::<Vec<_>>(), expected);
}

#[test]
fn top_watch_and_doctor_find_the_same_faults() {
    for (scenario, flags) in [
        ("rails-down", "--expect-ports 8"),
        ("slow-rails", "--expect-rate 400G"),
        ("slow-uplink", ""),
    ] {
        let script = format!(
            "rdmalens doctor --json {flags} || :; rdmalens top --json --count 1 --interval 100ms {flags} || :
             watch --json {flags}; get /healthz | grep -q ^503; await test -s $LOG; cat $LOG"
        );
        let output = watching(scenario, &script);
        let all: Vec<Value> =
            serde_json::Deserializer::from_str(&output).into_iter().map(Result::unwrap).collect();
        let problems = |findings: &[Value]| {
            // This shell's limits are no fault of the node.
            let of_node = findings
                .iter()
                .filter(|it| it["severity"] != "info" && it["rule"] != "user.memlock");
            of_node.map(|it| it["summary"].to_string()).collect::<std::collections::BTreeSet<_>>()
        };
        let [doctor, top] = [0, 1].map(|at| problems(all[at]["findings"].as_array().unwrap()));
        assert!(!doctor.is_empty());
        assert_eq!([&top, &problems(&all[2..])], [&doctor; 2]);
        assert_eq!([&all[0]["ok"], &all[1]["ok"]], [flags.is_empty(); 2]);
    }
}

#[test]
fn expectations_catch_a_node_whose_rails_are_all_alike() {
    let script = "for flags in '--expect-ports 8 --expect-rate 400Gb/s' '--expect-ports 9' '--expect-rate 800G' '--expect-rate 400'
        do rdmalens doctor $flags > /dev/null 2>&1 && echo 0 || echo $?; done";
    assert_eq!(watching("healthy --nodes 1", script), "0\n1\n1\n2\n");
}

#[test]
fn its_own_limits_and_counters_that_cannot_be_read_are_no_fault_of_the_node() {
    let script = r#"
        rm -r $FAKE_CONNECTX/dev/infiniband/*
        echo 'N/A (no PMA)' > $PORTS/mlx5_0/ports/1/counters/port_xmit_data
        ulimit -l 0
        watch --peers 127.0.0.2
        await grep -q probed $LOG
        get /healthz; get /metrics | grep ^rdmalens_port_sent_bytes_total"#;
    let expected =
        "ok: 2 rails up\n200\nrdmalens_port_sent_bytes_total{device=\"mlx5_1\",port=\"1\"} 0\n";
    assert_eq!(watching("healthy --nodes 2 --rails 2", script), expected);
}

#[test]
fn probes_cover_every_rail_and_a_peers_dead_rail_is_the_peers() {
    let script = r#"
        watch --peers '127.0.0.[1-3]'
        await grep -q Warning $LOG
        get /healthz; grep Warning $LOG | cut -d ' ' -f 2-
        get /metrics | grep ^rdmalens_probe_round_trip | cut -d '"' -f 2,6 | sort | xargs -d '\n'
        grep -c latency $FAKE_CONNECTX/../node2.log || :"#;
    let expected = "ok: 2 rails up\n200\n\
        Warning: On 127.0.0.3, the port that is on the rail of mlx5_1 port 1 is down [peer-unreachable]\n\
        mlx5_0\"127.0.0.2 mlx5_0\"127.0.0.3 mlx5_1\"127.0.0.2\n0\n";
    assert_eq!(watching("dead-rail --rails 2", script), expected);
}

#[test]
fn probes_work_on_efas_and_need_the_key() {
    let script = r#"
        RDMALENS_KEY=wrong rdmalens watch --peers 127.0.0.2 --interval 100ms > $LOG.2 2>&1 &
        OTHERS=$!
        watch --peers 127.0.0.2
        await 'get /metrics | grep -q ^rdmalens_probe_round_trip'
        await grep -q wrong-key $LOG.2
        get /metrics | grep ^rdmalens_probes_lost; cat $LOG
        env -u RDMALENS_KEY XDG_CONFIG_HOME=$FAKE_CONNECTX/none rdmalens watch --peers 127.0.0.2 2>&1 | grep -c key-unusable
        test ! -e $FAKE_CONNECTX/none"#;
    let expected =
        "rdmalens_probes_lost_total{device=\"rdmap16s0\",port=\"1\",peer=\"127.0.0.2\"} 0\n1\n";
    assert_eq!(watching("efa --rails 1", script), expected);
}

#[test]
fn idle_huge_and_malformed_requests_hold_up_neither_a_scrape_nor_the_sampling() {
    let script = r#"
        watch
        python3 - <<'END'
import socket
def connect(data):
    client = socket.create_connection(("127.0.0.1", 18521), timeout=60)
    try:
        client.sendall(data)
    except OSError:
        pass
    return client
def sampled():
    text = connect(b"GET /metrics HTTP/1.0\r\n\r\n").makefile().read()
    return [line for line in text.splitlines() if line.startswith("rdmalens_last_sample")][0]
slow = [connect(b"GET /metrics HTTP/1.1\r\nHost: a") for _ in range(200)]
connect(b"GET /" + b"a" * 20_000_000)
print(connect(b"\x16\x03\x01\x00\xff\r\n\r\n").recv(12).decode())
first = sampled()
while sampled() == first:
    pass
print("closed" if slow[-1].recv(1) == b"" else "answered")
END
        get /nothing | tail -n 1
        ss -Hltn | awk '{print $4}'"#;
    assert_eq!(
        watching("healthy --nodes 1 --rails 1", script),
        "HTTP/1.1 400\nclosed\n404\n127.0.0.1:18521\n"
    );
}

#[test]
fn it_listens_nowhere_unless_told_and_says_why_it_cannot() {
    let script = r#"
        rdmalens watch 2> $LOG.2 &
        OTHERS=$!
        await test -s $LOG.2
        ss -Hltun | wc -l
        watch
        rdmalens watch --metrics 127.0.0.1:18521 2>&1 | grep -c 'metrics 127.0.0.1:18521: .*in use'
        for flags in '--metrics 18521' '--interval 1ms' '--peers node[1-999]'; do rdmalens watch $flags 2> /dev/null || echo $?; done"#;
    assert_eq!(watching("healthy --nodes 1 --rails 1", script), "0\n1\n2\n2\n2\n");
}

#[test]
fn in_exclusive_mode_a_rail_that_a_container_may_have_counts_as_up() {
    let script = r#"
        mkdir -p $FAKE_CONNECTX/sys/module/ib_core/parameters
        echo N > $FAKE_CONNECTX/sys/module/ib_core/parameters/netns_mode
        rm -r "$(realpath $PORTS/mlx5_3)" $PORTS/mlx5_3
        for count in 8 9; do rdmalens top --count 1 --interval 100ms --expect-ports $count | grep -c Failed || :; done"#;
    assert_eq!(watching("healthy --nodes 1", script), "0\n1\n");
}

#[test]
fn doctor_does_not_call_rails_down_that_it_may_not_open() {
    let script =
        "rm $FAKE_CONNECTX/dev/infiniband/uverbs[0-5]; rdmalens doctor --expect-ports 8 --json";
    let report = on("healthy --nodes 1", script).report();
    crate::harness::assert_failed(&report, "device-access", "2 rails can be used here");
}
