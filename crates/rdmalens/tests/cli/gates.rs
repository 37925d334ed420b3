//! Tests of the limits that make a run fail, and of `check`.

use serde_json::{Value, json};

use crate::figures::*;
use crate::harness::*;
use crate::results::*;

#[test]
fn each_limit_passes_at_the_figure_and_fails_past_it() {
    let folder = Folder::with(&[("a", &steady())]);
    for (flag, met, missed) in [
        ("--max-latency", "10us", "9999ns"),
        ("--max-p99", "20us", "19us"),
        ("--min-bandwidth", "80Gb/s", "80.001G"),
        ("--min-bandwidth", "80%", "80.1%"),
        ("--min-message-rate", "1M", "1000001"),
        ("--max-connect-time", "10us", "9us"),
        ("--min-connect-rate", "1000", "1001"),
    ] {
        // The rows over TCP are far slower, and are not judged.
        assert!(
            causes(&folder.run(&format!("report a {flag} {met} --json")).report())
                .contains(&"limit-met")
        );
        let finished = folder.run(&format!("report a {flag} {missed} --json"));
        let report: Value = serde_json::from_str(&finished.stdout).unwrap();
        assert_eq!(
            (finished.status, causes(&report)[0], &report["ok"]),
            (Some(1), "limit-not-met", &json!(false))
        );
    }
    assert!(
        folder
            .run("report a --max-latency 9999ns")
            .stdout
            .contains("is 10,000 ns; --max-latency asks for at most")
    );
}

#[test]
fn a_limit_that_cannot_be_judged_is_not_met() {
    let report = run(rdmalens("bandwidth --via tcp --count 10 --min-bandwidth 1% --json"))
        .failure("limit-not-met");
    assert!(report["findings"][0]["evidence"][0].as_str().unwrap().contains("No wire"));
    assert_eq!(
        Folder::with(&[("a", &sample("connect"))]).run("report a --max-latency 1s").status,
        Some(1)
    );
    let refused = run(rdmalens("connect --max-latency 1s"));
    assert!(
        refused.status == Some(2) && refused.stderr.contains("rdmalens latency"),
        "{refused:#?}"
    );
}

#[test]
fn a_saved_miss_is_judged_afresh_and_a_saved_failure_is_not() {
    let folder = Folder::with(&[]);
    folder
        .run("latency --via tcp --count 20 --max-latency 1ns --save missed --json")
        .failure("limit-not-met");
    assert_eq!(folder.run("report missed").status, Some(0));
    assert_eq!(
        causes(&folder.run("report missed --max-latency 10s --json").report()),
        ["limit-met"]
    );
    let mut failed = read(&folder.path("missed"));
    failed["findings"][0]["cause"] = json!("peer-lost");
    folder.write("failed", &failed.to_string());
    assert_eq!(folder.run("report failed --max-latency 10s").status, Some(1));
}

fn states(report: &Value) -> Vec<String> {
    let parts = report["check"]["parts"].as_array().unwrap().iter();
    parts.map(|it| format!("{} {}", it["name"], it["state"]).replace('"', "")).collect()
}

#[test]
fn a_part_of_check_that_fails_says_why_and_the_others_run() {
    let server = Server::start("--max-connections 10");
    let folder = Folder::with(&[]);
    let mut command = server.client("check");
    command.arg("--save").arg(folder.path("a"));
    let report = run(command).failure("server-limit");
    assert_eq!(states(&report)[1..4], ["connect failed", "latency done", "bandwidth done"]);
    assert_eq!(report["check"]["parts"][1]["why"], report["findings"][0]["summary"]);
    let shown = folder.run("report a").stdout;
    assert!(shown.lines().next().unwrap().ends_with("failed in part: connections."), "{shown}");
    assert!(shown.contains("Not measured") && !shown.contains("(partial)"), "{shown}");
}

#[test]
fn what_cannot_be_read_of_a_newer_result_cannot_pass() {
    for (place, value) in [("/via", "warp"), ("/latency/1/op", "teleport")] {
        let newer = edited(steady(), &[("/version", json!("9.0")), (place, json!(value))]);
        let folder = Folder::with(&[("a", &newer)]);
        folder.run("report a --json").report();
        for command in ["report a --min-bandwidth 1Mb/s", "compare a a --max-regression 10%"] {
            assert_eq!(folder.run(command).status, Some(1), "{command}, {place}");
        }
    }
}

/// Runs `report` with a limit that must be missed, and returns the summary of the first finding.
#[track_caller]
fn miss(result: &Value, flags: &str) -> String {
    let finished = Folder::with(&[("a", result)]).run(&format!("report a {flags} --json"));
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!((finished.status, &report["ok"]), (Some(1), &json!(false)), "{flags}");
    let missed = findings(&report).into_iter().find(|it| it["cause"] == "limit-not-met");
    missed.expect(flags)["summary"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_meets(result: &Value, flags: &str) {
    let report = Folder::with(&[("a", result)]).run(&format!("report a {flags} --json")).report();
    assert!(causes(&report).contains(&"limit-met"), "{flags}");
    assert!(findings(&report).iter().all(|it| it["severity"] != "error"), "{flags}");
}

#[test]
fn a_request_with_no_answer_counts_as_endlessly_slow() {
    assert_eq!(
        miss(&losing(301), "--max-p99 100s"),
        "The p99 round trip is endless, since 301 of 10,300 requests got no answer; --max-p99 asks for at most 100 s"
    );
    assert!(miss(&losing(10_000), "--max-latency 100s").contains("is endless"));
    assert_meets(&losing(301), "--max-latency 10.1us");
    assert!(miss(&losing(301), "--max-latency 10us").contains("between 10.0 us and 10.1 us"));
    assert_meets(&losing(10), "--max-p99 30us");
    assert!(miss(&losing(10), "--max-p99 20us").contains("10 of 10,009 requests"));

    let mut recorded = losing(10);
    recorded["latency"][0]["with_lost_ns"] = json!({"p50": 10_001, "p99": 20_500});
    assert_meets(&recorded, "--max-p99 20.5us");
    miss(&recorded, "--max-p99 20.4us");
}

#[test]
fn a_connection_that_failed_misses_the_limits_on_connections() {
    let result = edited(steady(), &[("/connect/failed", json!(2))]);
    miss(&result, "--max-connect-time 1s");
    miss(&result, "--min-connect-rate 1");
}

#[test]
fn a_saved_fall_back_to_tcp_is_judged_by_its_figures() {
    let result = fallen_back();
    assert_meets(&result, "--min-bandwidth 1Mb/s");
    miss(&result, "--min-bandwidth 1Gb/s");
}

#[test]
fn every_rail_is_judged_by_its_own_ports() {
    let mut result = rails(3);
    assert_meets(&result, "--min-bandwidth 80% --min-connect-rate 1000 --max-connect-time 10us");
    result["other_connects"][1]["per_second"] = json!(10.0);
    assert!(miss(&result, "--min-connect-rate 1000").contains("at worst (rxe2:1)"));
    // Make the second rail's ports twice as fast, but leave its measured traffic as it is.
    for host in [2, 3] {
        result["hosts"][host]["link_bits_per_second"] = json!(200_000_000_000u64);
    }
    assert!(miss(&result, "--min-bandwidth 80%").contains("40.0% at worst (rxe1:1, RC write"));
    for flags in ["--max-latency 1s", "--min-bandwidth 1%", "--min-connect-rate 1"] {
        assert!(miss(&with_last_rail_down(rails(3)), flags).ends_with("rxe2:1 is down on node2"));
    }
}

#[test]
fn a_released_clusters_pairs_are_judged() {
    let summary = miss(&sample("cluster"), "--min-bandwidth 50Mb/s");
    assert!(summary.starts_with("Bandwidth is 6.83 Mb/s at worst (node3 to node4)"), "{summary}");
    assert!(miss(&sample("cluster"), "--max-latency 1s").contains("was not measured"));
}

#[test]
fn every_pair_of_a_cluster_must_meet_the_limit() {
    let sound = cluster(4);
    assert_meets(
        &sound,
        "--max-latency 3us --max-p99 5us --min-bandwidth 90% --min-message-rate 100k",
    );
    let with = |field: &str, value: Value| {
        let mut result = sound.clone();
        result["cluster"]["pairs"][7][field] = value;
        result
    };
    let slow = with("reverse_bits_per_second", json!(5e10));
    assert!(
        miss(&slow, "--min-bandwidth 90%").contains("50.0% at worst (node3 to node1 on mlx5_1:1)")
    );
    let shown = Folder::with(&[("a", &slow)]).run("report a --min-bandwidth 90%").stdout;
    assert!(shown.starts_with("The 4 nodes work, but miss 1 limit."), "{shown}");

    let failed = with("failure", json!({"cause": "peer-unreachable", "summary": "no answer"}));
    assert!(miss(&failed, "--max-latency 1s").contains("node1 to node3 on mlx5_1:1 failed"));
    assert!(miss(&with("lost", json!(5)), "--max-latency 1s").contains("lost messages"));
    let mut lossy = with("unanswered", json!({"lost": 3, "of": 91}));
    lossy["cluster"]["pairs"][7]["p99_ns"] = json!(null);
    assert!(miss(&lossy, "--max-p99 1s").contains("3 of 91 requests got no answer"));

    let mut unpaired = sound.clone();
    let pairs = unpaired["cluster"]["pairs"].as_array_mut().unwrap();
    pairs.retain(|pair| pair["to"] != "node4");
    assert!(miss(&unpaired, "--min-bandwidth 1%").contains("no pair with node4"));
}

#[test]
fn a_live_clusters_result_holds_what_each_limit_needs() {
    let servers = [Server::start(""), Server::start("")];
    let [a, b] = servers.each_ref().map(|it| it.port);
    // Without a rate, one direction of loopback may be so much faster that the other is a fault.
    let flags = "--via tcp --count 50 --rate 500M --json";
    let command = format!("cluster --hosts 127.0.0.1:{a},127.0.0.1:{b} {flags}");
    let result = run(rdmalens(&command)).report();
    assert_meets(
        &result,
        "--max-latency 10s --max-p99 10s --min-bandwidth 1kb/s --min-message-rate 0.1",
    );
    miss(&result, "--max-p99 1ns");
    Folder::with(&[("a", &result)]).run("compare a a --max-regression 10% --json").report();
}

#[test]
fn a_saved_fallback_says_first_that_rdma_did_not_work() {
    let mut nodes = edited(cluster(3), &[("/via", json!("tcp"))]);
    nodes["tcp_fallback"] = json!(true);
    let folder = Folder::with(&[("a", &fallen_back()), ("nodes", &nodes)]);
    for command in [
        "report a",
        "report a --min-bandwidth 1Mb/s",
        "report nodes --min-bandwidth 1Mb/s",
        "compare a a --max-regression 10%",
    ] {
        let Finished { status, stdout, .. } = folder.run(command);
        let is_reported =
            ["RDMA does not work", "RDMA did not work"].iter().any(|it| stdout.starts_with(it));
        assert!(status == Some(0) && is_reported, "{command}: {stdout}");
    }
}

#[test]
fn a_newer_run_that_is_only_incomplete_is_no_regression() {
    let partial = edited(steady(), &[("/partial", json!(true))]);
    let finished = Folder::with(&[("a", &steady()), ("b", &partial)])
        .run("compare a b --max-regression 10% --json");
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!((finished.status, causes(&report)), (Some(1), vec!["inconclusive"]));
}

#[test]
fn a_cluster_that_left_a_limit_open_can_be_judged_by_another() {
    let finding = json!({"cause": "inconclusive", "severity": "error", "confidence": "certain", "summary": "no retest", "evidence": [], "next_steps": []});
    let open = edited(cluster(3), &[("/ok", json!(false)), ("/findings", json!([finding]))]);
    assert_meets(&open, "--min-bandwidth 1Mb/s");
}

#[test]
fn a_relayed_run_fell_back_if_it_measured_sockets_unasked() {
    use model::Via::{Tcp, Udp};
    let over = |via| model::Report { via, ..Default::default() };
    assert!(over(Some(Tcp)).with_fallback_noted(None).tcp_fallback);
    for (via, asked) in [(Some(Tcp), Some(Tcp)), (Some(Udp), Some(Udp)), (None, None)] {
        assert!(!over(via).with_fallback_noted(asked).tcp_fallback);
    }
}
