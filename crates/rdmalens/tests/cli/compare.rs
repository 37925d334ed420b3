//! `compare`, and its gate `--max-regression`.

use serde_json::{Value, json};

use crate::figures::*;
use crate::harness::*;
use crate::results::*;

fn figure<'a>(report: &'a Value, start: &str) -> &'a Value {
    let figures = report["compare"]["figures"].as_array().unwrap();
    figures.iter().find(|it| it["name"].as_str().unwrap().starts_with(start)).unwrap()
}

#[test]
fn compare_tells_a_change_from_noise_and_names_what_else_changed() {
    let new = edited(
        steady(),
        &[
            ("/latency/0/round_trip_ns/p50", json!(12_000)),
            ("/connect/per_second", json!(1020.0)),
            ("/bandwidth/0/bits_per_second", json!(1e11)),
            ("/hosts/1/kernel", json!("7.0.1")),
            ("/hosts/0/firmware", json!("20.1")),
            ("/hosts/0/mtu_bytes", json!(1024)),
        ],
    );
    let noisy = edited(new.clone(), &[("/latency/0/round_trip_ns/p90", json!(19_000))]);
    let folder = Folder::with(&[("old", &steady()), ("new", &new), ("noisy", &noisy)]);
    let report = folder.run("compare old new --json").report();
    let verdicts = ["round trip, RC", "connection rate", "bandwidth, RC"]
        .map(|it| &figure(&report, it)["verdict"]);
    assert_eq!(verdicts, ["worse", "within-noise", "better"]);
    assert_eq!(figure(&report, "bandwidth, RC")["change"], 0.25);
    let setup: Vec<_> =
        report["compare"]["setup"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(setup, ["client MTU", "server kernel", "client firmware"]);
    assert_eq!(
        figure(&folder.run("compare old noisy --json").report(), "round trip, RC")["verdict"],
        "within-noise"
    );

    folder.run("compare old new --max-regression 20% --json").report();
    folder.run("compare old new --max-regression 19% --json").failure("regression");
    let unclear =
        folder.run("compare old noisy --max-regression 19% --json").failure("inconclusive");
    assert_eq!(causes(&unclear), ["inconclusive"]);
    // From 100 Gb/s to 80 is 20% worse.
    folder.run("compare new old --max-regression 19% --json").failure("regression");
    folder.run("compare new old --max-regression 20% --json").report();
}

#[test]
fn a_comparison_does_not_pass_for_want_of_figures() {
    let without = edited(steady(), &[("/bandwidth", json!([]))]);
    let folder = Folder::with(&[
        ("old", &steady()),
        ("without", &without),
        ("doctor", &sample("doctor")),
        ("log", &sample("explain")),
    ]);
    folder.run("latency --device none --save failed");
    for (pair, cause) in [
        ("old without", "regression"),
        ("old failed", "regression"),
        ("doctor doctor", "inconclusive"),
    ] {
        folder.run(&format!("compare {pair} --json")).report();
        folder.run(&format!("compare {pair} --max-regression 50% --json")).failure(cause);
    }
    folder.run("compare without old --max-regression 0 --json").report();
    assert_eq!(folder.run("compare old log").status, Some(2));
}

#[test]
fn compare_shows_time_that_moved_between_layers() {
    let folder = Folder::with(&[]);
    for (name, stacks) in
        [("old", "main 9000\nmain;ibv_reg_mr 1000\n"), ("new", "main 4000\nmain;ibv_reg_mr 6000\n")]
    {
        folder.write("stacks", stacks);
        folder.run(&format!("profile --import stacks --save {name}"));
    }
    let layers = &folder.run("compare old new --json").report()["compare"]["layers"];
    assert_eq!(
        ["name", "old", "new", "verdict"].map(|field| layers[1][field].clone()),
        [json!("libibverbs on CPU"), json!(0.1), json!(0.6), json!("changed")]
    );
}

#[test]
fn a_crashed_program_and_a_failed_baseline_pass_no_comparison() {
    let no_path = edited(
        steady(),
        &[("/via", json!(null)), ("/connect", json!(null)), ("/ok", json!(false))],
    );
    let folder = Folder::with(&[("good", &steady()), ("no_path", &no_path)]);
    folder.run("profile --save slept -- sleep 0.2");
    assert!(
        folder
            .run("profile --save crashed -- false")
            .stderr
            .trim_start()
            .starts_with("The program ended")
    );
    for (pair, cause) in [("slept crashed", "regression"), ("no_path good", "inconclusive")] {
        folder.run(&format!("compare {pair} --max-regression 10% --json")).failure(cause);
    }
    assert!(
        folder
            .run("report no_path")
            .stdout
            .starts_with("RDMA does not work between node1 and node2, though TCP does.")
    );
}

/// Returns the result of comparing with `--max-regression 10%`. It has no findings if the
/// comparison passes.
#[track_caller]
fn gate(old: &Value, new: &Value) -> Value {
    let finished = Folder::with(&[("old", old), ("new", new)])
        .run("compare old new --max-regression 10% --json");
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!(finished.status, Some(i32::from(!causes(&report).is_empty())), "{finished:#?}");
    report
}

fn finding_text(report: &Value) -> String {
    report["findings"].to_string()
}

fn with_round_trip(p50: u64, slices: [u64; 2]) -> Value {
    let mut result = edited(steady(), &[("/latency/0/round_trip_ns/p50", json!(p50))]);
    result["latency"][0]["slice_medians_ns"] = json!(slices.repeat(5));
    result
}

#[test]
fn noise_gives_neither_a_regression_nor_a_pass() {
    let (even, uneven) = ([10_000, 10_010], [7000, 13_000]);
    for (p50, slices, expected) in [
        (10_500, even, &[][..]),
        (13_000, even, &["regression"]),
        (13_000, uneven, &["inconclusive"]),
        (10_500, uneven, &["inconclusive"]),
        (30_000, uneven, &["regression"]),
        (5000, uneven, &[]),
    ] {
        let report = gate(&with_round_trip(10_000, even), &with_round_trip(p50, slices));
        assert_eq!(causes(&report), expected, "{p50}, {slices:?}");
    }
}

#[test]
fn a_steady_run_that_was_short_of_cpu_is_not_trusted() {
    let with_cpu = |p50, cpu: f64| {
        let edits = [
            ("/hosts/0/driver", json!("mlx5_core")),
            ("/hosts/1/driver", json!("mlx5_core")),
            ("/latency/0/client_cpu/threads", json!(cpu)),
        ];
        edited(with_round_trip(p50, [p50; 2]), &edits)
    };
    assert_eq!(causes(&gate(&with_cpu(10_000, 1.0), &with_cpu(13_000, 1.0))), ["regression"]);
    assert_eq!(causes(&gate(&with_cpu(10_000, 1.0), &with_cpu(13_000, 0.4))), ["inconclusive"]);
}

#[test]
fn a_live_run_records_its_medians_by_slice() {
    let report = run(rdmalens("latency --via tcp --count 100 --json")).report();
    let row = &report["latency"][0];
    let slices = row["slice_medians_ns"].as_array().unwrap();
    let [min, max] = ["min", "max"].map(|it| row["round_trip_ns"][it].as_u64());
    assert!(
        slices.len() == 10 && slices.iter().all(|it| (min..=max).contains(&it.as_u64())),
        "{row}"
    );
}

#[test]
fn a_baseline_that_failed_or_cannot_be_read_shows_no_regression() {
    let slower = with_round_trip(30_000, [30_000; 2]);
    let cut_short = edited(steady(), &[("/partial", json!(true)), ("/ok", json!(false))]);
    let newer =
        edited(steady(), &[("/version", json!("9.0")), ("/latency/1/op", json!("teleport"))]);
    assert_eq!(causes(&gate(&cut_short, &slower)), ["inconclusive"]);
    assert_eq!(causes(&gate(&newer, &slower)), ["inconclusive", "newer-result"]);
}

#[test]
fn tcp_is_not_set_against_rdma() {
    let report = gate(&steady(), &fallen_back());
    assert_eq!(causes(&report), ["regression"]);
    assert!(finding_text(&report).contains("new measured TCP, and old measured RDMA"));
    for list in ["figures", "steps", "layers"] {
        assert_eq!(report["compare"][list], json!([]), "{list}");
    }
    assert_eq!(causes(&gate(&fallen_back(), &steady())), ["inconclusive"]);
    assert_eq!(causes(&gate(&fallen_back(), &fallen_back())), [""; 0]);
    assert_eq!(
        causes(&gate(&cluster(3), &edited(cluster(3), &[("/via", json!("tcp"))]))),
        ["regression"]
    );
}

#[test]
fn requests_with_no_answer_are_a_regression() {
    for lost in [301, 20_000] {
        let report = gate(&losing(0), &losing(lost));
        assert_eq!(causes(&report), ["regression"]);
        assert!(
            finding_text(&report).contains("p99, RC send, 8 B: 20.0 us to endless"),
            "{}",
            finding_text(&report)
        );
    }
    assert_eq!(causes(&gate(&losing(301), &losing(302))), [""; 0]);
    assert_eq!(causes(&gate(&losing(20_000), &losing(0))), [""; 0]);
    assert_eq!(causes(&gate(&losing(20_000), &losing(20_001))), ["inconclusive"]);
}

#[test]
fn rails_are_compared_one_by_one() {
    let slow =
        |rail| edited(rails(8), &[(&format!("/bandwidth/{rail}/bits_per_second"), json!(4e10))]);
    let report = gate(&rails(8), &slow(5));
    assert_eq!(report["findings"][0]["evidence"].as_array().unwrap().len(), 1);
    assert!(finding_text(&report).contains("rxe5:1: bandwidth"));
    let few_connections = edited(rails(8), &[("/other_connects/2/per_second", json!(300.0))]);
    assert!(finding_text(&gate(&rails(8), &few_connections)).contains("rxe3:1: connection rate"));

    let report = gate(&rails(8), &with_last_rail_down(rails(8)));
    assert_eq!(causes(&report), ["regression"]);
    assert!(
        finding_text(&report).contains("Rail rxe7:1 worked in old, and in new it is down on node2")
    );
    let no_address =
        [("/rails/7/state", json!("no-address")), ("/rails/7/why", json!("has no IP address"))];
    let report = gate(&rails(8), &edited(with_last_rail_down(rails(8)), &no_address));
    assert_eq!(causes(&report), ["regression"]);
    assert!(
        finding_text(&report)
            .contains("Rail rxe7:1 worked in old, and in new it has no IP address")
    );

    // The baseline has only rxe0.
    assert_eq!(causes(&gate(&steady(), &slow(5))), [""; 0]);
    assert_eq!(causes(&gate(&steady(), &slow(0))), ["regression"]);
    assert_eq!(causes(&gate(&rails(8), &steady())), ["regression"]);
    let on_bond = edited(steady(), &[("/hosts/0/device", json!("bond"))]);
    assert_eq!(causes(&gate(&on_bond, &rails(8))), ["inconclusive"]);
}

/// Adds random noise to each figure, of up to the fraction `part` in either direction.
fn scattered(mut result: Value, part: f64, seed: u64) -> Value {
    let mut random = fastrand::Rng::with_seed(seed);
    for pair in result["cluster"]["pairs"].as_array_mut().unwrap() {
        for field in ["round_trip_ns", "bits_per_second", "reverse_bits_per_second"] {
            let factor = 1.0 + part * (2.0 * random.f64() - 1.0);
            pair[field] = json!((pair[field].as_f64().unwrap() * factor) as u64);
        }
    }
    result
}

#[test]
fn a_clusters_pairs_are_compared_one_by_one() {
    let [old, new] = [1, 2].map(|seed| scattered(cluster(12), 0.02, seed));
    assert_eq!(causes(&gate(&old, &new)), [""; 0]);
    let slow = edited(new.clone(), &[("/cluster/pairs/67/reverse_bits_per_second", json!(6.6e10))]);
    let report = gate(&old, &slow);
    assert_eq!(causes(&report), ["regression"]);
    assert!(
        finding_text(&report).contains("bandwidth, node3 to node1 on mlx5_1:1"),
        "{}",
        finding_text(&report)
    );

    let mut fewer = new.clone();
    fewer["cluster"]["pairs"].as_array_mut().unwrap().pop();
    assert!(finding_text(&gate(&old, &fewer)).contains("lacks 3 figures"));
    let other_size = edited(new, &[("/cluster/tests/0", json!("bandwidth 1 KiB (400 ms)"))]);
    assert_eq!(causes(&gate(&old, &other_size)), ["inconclusive"]);

    let [old, new] = [1, 2].map(|seed| scattered(cluster(12), 0.2, seed));
    assert_eq!(causes(&gate(&old, &new)), ["inconclusive"]);
}

#[test]
fn clusters_are_not_compared_across_types_of_queue_pair() {
    let [mut rc, mut ud, unrecorded] = [3; 3].map(cluster);
    rc["cluster"]["qp_type"] = json!("rc");
    ud["cluster"]["qp_type"] = json!("ud");
    let report = gate(&rc, &ud);
    assert_eq!(causes(&report), ["inconclusive"]);
    assert!(finding_text(&report).contains("another type of queue pair"));
    assert_eq!(report["compare"]["figures"], json!([]));
    for (old, new) in [(&ud, &ud), (&unrecorded, &ud), (&rc, &unrecorded)] {
        assert_eq!(causes(&gate(old, new)), [""; 0]);
    }
}

#[test]
fn the_few_connections_of_check_do_not_keep_it_from_passing() {
    let brief = |rate: f64| {
        let edits = [("/connect/established", json!(200)), ("/connect/per_second", json!(rate))];
        edited(steady(), &edits)
    };
    let alone = |rate| edited(brief(rate), &[("/check", Value::Null)]);
    let folder = Folder::with(&[
        ("old", &brief(90_000.0)),
        ("new", &brief(88_000.0)),
        ("old-alone", &alone(90_000.0)),
        ("new-alone", &alone(88_000.0)),
    ]);
    folder.run("compare old new --max-regression 10% --json").report();
    folder.run("compare old-alone new-alone --max-regression 10% --json").failure("inconclusive");
}
