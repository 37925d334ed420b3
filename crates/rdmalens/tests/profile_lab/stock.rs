//! Debian's own programs, stripped and unmodified.

use lab::Lab;
use serde_json::Value;

use crate::harness::*;
use crate::{profile, time};

const WRITE_BW: &str = "ib_write_bw -d rxe0 -x 1 -D 4";

#[track_caller]
fn assert_little_is_unknown(report: &Value) {
    let (layers, all) = (&report["profile"]["layers"], ["cpu", "wait", "outside"]);
    assert!(
        time(layers, "unknown", &all) < 0.05 * time(layers, "", &["cpu", "wait"]),
        "{layers:#}"
    );
}

fn against(lab: &Lab, server: &str, port: u16, client: &str) -> Value {
    let _server = lab.node(2).spawn(server);
    lab.node(2).wait_for_tcp_listener(port);
    let report = profile(lab, "rdmalens profile", &format!("-- {client}"));
    assert_little_is_unknown(&report);
    report
}

#[test]
fn pingpong_dtestcm_and_libfabric() {
    two_guests(|lab| {
        let pingpong = "ibv_rc_pingpong -d rxe0 -g 1 -n 300";
        let report = against(lab, pingpong, 18515, &format!("{pingpong} node2"));
        assert_eq!(report["profile"]["parts"][0]["calls"]["traffic"]["requests"], 300);

        let dtestcm = "env DAT_OVERRIDE=/run/lab/dat.conf /usr/bin/dtestcm -P ofa-v2-cma -c 30";
        let report = against(lab, dtestcm, 15828, &format!("{dtestcm} -h 192.0.2.2"));
        assert!(
            time(&report["profile"]["layers"], "connection-manager", &["cpu", "wait", "outside"])
                > 0.0
        );

        let libfabric = "fi_pingpong -p verbs -e msg -S 1024 -I 300";
        let report = against(lab, libfabric, 47592, &format!("{libfabric} 192.0.2.2"));
        assert!(time(&report["profile"]["layers"], "middleware", &["cpu"]) > 0.0);
        assert!(
            report["profile"]["parts"][0]["calls"]["traffic"]["requests"].as_u64().unwrap() >= 300
        );
    });
}

#[test]
fn the_drivers_work_outside_is_what_perf_sees_and_perfs_files_import() {
    two_guests(|lab| {
        let _server = lab.node(2).spawn(WRITE_BW);
        lab.node(2).wait_for_tcp_listener(18515);
        let perf = "perf record -q -a -g -e cpu-clock -F 251 -o /tmp/perf.data --no-buildid --";
        let report = profile(lab, "rdmalens profile", &format!("-- {perf} {WRITE_BW} node2"));
        assert_little_is_unknown(&report);
        let outside = |report: &Value| time(&report["profile"]["layers"], "driver", &["outside"]);

        // Count the samples in perf's own text, so that the expected value does not depend on our
        // code.
        let count = r"perf script -i /tmp/perf.data > /tmp/perf.txt; awk -v RS= '/rxe_/ && /kthread|softirq|tasklet/ { n++ } END { print n }' /tmp/perf.txt";
        let perfs_ns = lab
            .node(1)
            .run_within(count, 3 * lab::DEFAULT_LIMIT)
            .success()
            .stdout
            .trim()
            .parse::<f64>()
            .unwrap()
            * 1e9
            / 251.0;
        assert!(perfs_ns > 1e9);
        let imported = ["perf.data", "perf.txt"]
            .map(|file| profile(lab, "rdmalens profile", &format!("--import /tmp/{file}")));
        let wall_ns = imported[0]["profile"]["parts"][0]["wall_ns"].as_f64().unwrap();
        for ours in imported.iter().chain([&report]).map(outside) {
            eprintln!(
                "{:.1}% of the run, and {:.1}% by perf",
                100.0 * ours / wall_ns,
                100.0 * perfs_ns / wall_ns
            );
            assert!((ours - perfs_ns).abs() < 0.05 * wall_ns);
        }
        lab.node(1)
            .run("head -c $(($(wc -c < /tmp/perf.data) * 3 / 4)) /tmp/perf.data > /tmp/cut.data")
            .success();
        let cut = profile(lab, "rdmalens profile", "--import /tmp/cut.data");
        assert!(cut["partial"] == true && outside(&cut) > 0.0);
    });
}

#[test]
fn a_running_process_the_whole_machine_and_both_ends_of_our_own_test() {
    two_guests(|lab| {
        let _server = serve(lab);
        let report = report(lab, "bandwidth node2 --time 1s --profile");
        for part in report["profile"]["parts"].as_array().unwrap() {
            assert!(time(&part["layers"], "driver", &["outside"]) > 1e8, "{:#}", part["layers"]);
        }
        let _traffic = lab.node(1).spawn("rdmalens bandwidth node2 --time 50s --wait");
        wait_for_queue_pairs(lab, 1, 0);
        for target in ["--pid $(pgrep -x rdmalens)", "--all"] {
            let report = profile(lab, "rdmalens profile", &format!("{target} --time 1s"));
            assert_little_is_unknown(&report);
            assert!(time(&report["profile"]["layers"], "driver", &["outside"]) > 1e8, "{target}");
        }
    });
}
