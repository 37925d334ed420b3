//! Latency and bandwidth over TCP and UDP.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;

fn rows<'a>(report: &'a Value, section: &str) -> &'a [Value] {
    report[section].as_array().unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn every_message_is_counted_and_checked_in_every_mode() {
    for via in ["tcp", "udp"] {
        // Loopback drops datagrams only if the receiver's buffer fills, and these are too small to
        // fill it.
        let sizes: &[u64] = if via == "tcp" { &[1, 4097, 3 << 20] } else { &[1, 16, 1473] };
        let list = sizes.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        for (mode, initiators) in [
            ("", &["client"][..]),
            ("--wait --reverse --qps 3", &["server"]),
            ("--wait --both --threads 2 --qps 3", &["client", "server"]),
        ] {
            for kind in ["latency", "bandwidth"] {
                let arguments =
                    format!("{kind} --via {via} --size {list} --count 21 --verify {mode} --json");
                let report = run(rdmalens(&arguments)).report();
                let expected =
                    sizes.iter().flat_map(|size| initiators.iter().map(move |who| (size, who)));
                assert_eq!(rows(&report, kind).len(), expected.clone().count());
                for (row, (size, who)) in rows(&report, kind).iter().zip(expected) {
                    assert_eq!(
                        (&row["bytes"], &row["initiator"]),
                        (&(*size).into(), &(*who).into())
                    );
                    let count = row.get("messages").unwrap_or(&row["round_trip_ns"]["count"]);
                    assert_eq!(count, 21, "{arguments}");
                    assert_eq!(row["lost"], if via == "udp" { 0.into() } else { Value::Null });
                }
            }
        }
    }
}

#[test]
fn a_timed_run_has_percentiles_intervals_and_figures_that_agree() {
    let server = Server::start("");
    let report = run(server.client("latency --time 300ms --wait")).report();
    let row = &rows(&report, "latency")[0];
    let ns = ["min", "p50", "p90", "p99", "p999", "max"]
        .map(|field| number(&row["round_trip_ns"][field]));
    assert!(ns.is_sorted() && ns[0] > 0.0, "{ns:?}");
    assert_eq!(number(&row["half_round_trip_ns"]), ns[1] / 2.0);

    let report = run(server.client("bandwidth --time 500ms --size 1000 --rate 8M --wait")).report();
    let row = &rows(&report, "bandwidth")[0];
    let (bits, messages) = (number(&row["bits_per_second"]), number(&row["messages"]));
    assert!((bits - messages * 8e12 / number(&row["ns"])).abs() < 1.0);
    assert!(bits <= 8e6 + 1.0, "past the limit: {bits}");
    let in_intervals: f64 = rows(row, "intervals")
        .iter()
        .map(|it| number(&it["messages_per_second"]) * number(&it["ns"]) / 1e9)
        .sum();
    assert!((in_intervals - messages).abs() < 0.01, "{in_intervals} of {messages}");
}

#[test]
fn a_size_that_is_too_large_keeps_those_that_fit() {
    let finished = run(rdmalens("latency --via udp --size 8,65508,65507 --count 3 --json"));
    let report = finished.failure("message-too-large");
    assert_eq!(
        rows(&report, "latency").iter().map(|row| &row["bytes"]).collect::<Vec<_>>(),
        [8, 65507]
    );
    assert_eq!(report["partial"], true);
    run(rdmalens("bandwidth --via tcp --size 3G --json")).failure("message-too-large");
    run(rdmalens("bandwidth --via tcp --cpu 1023 --json")).failure("unsupported");
}

#[test]
fn the_servers_limits_on_memory_and_time_hold() {
    let server = Server::start("--max-memory 16M --max-time 1s");
    run(server.client("bandwidth --size 16M")).failure("server-limit");
    run(server.client("latency --size 1..8 --time 500ms")).failure("server-limit");
    run(server.client("latency --count 1000000000000 --wait")).failure("server-limit");
    server.assert_serves();
}

/// A client that has finished its first size and is in the timed pass of a second, which at this
/// rate would take a minute.
fn under_way(server: &Server, kind: &str) -> Running {
    let flags = "--size 1,60000 --count 100 --rate 800k --warmup 0 --wait --timeout 2s";
    let client = Running::start(server.client(&format!("{kind} {flags}")));
    // The four threads are main, signals, the control connection, and a worker.
    eventually(|| client.status("Threads") >= 4);
    std::thread::sleep(std::time::Duration::from_secs(2));
    client
}

#[test]
fn ctrl_c_keeps_the_size_under_way_and_a_dead_server_only_those_before() {
    for kind in ["latency", "bandwidth"] {
        let server = Server::start("");
        let client = under_way(&server, kind);
        client.signal(Signal::INT);
        let report = client.finish().failure("interrupted");
        assert_eq!((&report["partial"], rows(&report, kind).len()), (&true.into(), 2));

        let client = under_way(&server, kind);
        server.process.signal(Signal::KILL);
        assert_eq!(rows(&client.finish().failure("peer-lost"), kind).len(), 1);
    }
}

#[test]
fn memory_does_not_grow_with_the_count() {
    let server = Server::start("");
    let peak_after = |count| {
        run(server.client(&format!("latency --reverse --wait --count {count}"))).report();
        server.process.status("VmHWM")
    };
    let before = peak_after(1000).max(peak_after(1000));
    // Keeping each timing would take 1,200 KiB more.
    assert!(peak_after(150_000) < before + 800);
}

#[test]
fn a_stall_that_outlasts_a_paced_run_counts_against_its_rate() {
    let server = Server::start("");
    let flags = "bandwidth --time 2s --size 1000 --rate 80k --warmup 0 --wait --timeout 60s";
    let client = Running::start(server.client(flags));
    std::thread::sleep(std::time::Duration::from_millis(700));
    client.signal(Signal::STOP);
    std::thread::sleep(std::time::Duration::from_secs(2));
    client.signal(Signal::CONT);
    let report = client.finish().report();
    assert!(number(&rows(&report, "bandwidth")[0]["ns"]) >= 1.5e9, "{report:#}");
}
