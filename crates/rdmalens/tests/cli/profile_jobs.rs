//! Profiles of many ranks, which stand-ins for a launcher's variables start.

use serde_json::{Value, json};

use crate::harness::*;
use crate::results::{Folder, sample};

fn parts(report: &Value) -> &[Value] {
    report["profile"]["parts"].as_array().unwrap()
}

#[test]
fn with_many_ranks_on_a_host_each_thread_has_a_ring_and_one_rank_sees_outside() {
    let (finished, folder) = shell(
        "set -e; cc -O1 -pthread $1/threads.c -o threads; export PMI_SIZE=128 MPI_LOCALNRANKS=128
         for rank in 0 1; do
           PMI_RANK=$rank MPI_LOCALRANKID=$rank $0 profile -v --save %r.json -- sh -c './threads 3 150000; true'
         done",
    );
    assert_eq!(finished.status, Some(0), "{finished:?}");
    let report = saved(&folder, "1.json");
    let part = &parts(&report)[0];
    if part["sample_ns"] == 0 {
        return lab::skip("a test of many ranks", "perf events are refused");
    }
    assert!(
        finished.stderr.contains("a ring for each thread")
            && !finished.stderr.contains("for each CPU"),
        "{finished:?}"
    );
    assert_eq!(part["has_outside"], false);
    let spin = part["compute_functions"].as_array().unwrap().iter().find(|it| it["name"] == "spin");
    assert!(spin.is_some_and(|it| it["ns"].as_f64() > Some(300e6)), "{part:#}");
}

#[test]
fn a_ranks_missing_or_broken_file_is_named_and_the_rest_are_merged() {
    let (finished, _folder) = shell(
        "for rank in 0 1 3; do PMI_SIZE=5 PMI_RANK=$rank $0 profile --save r%r.json -- true; done
         head -c 99 r0.json > r2.json; $0 report --json r0.json r1.json r2.json r3.json r4.json",
    );
    let report = finished.report();
    assert_eq!((parts(&report).len(), &report["partial"]), (3, &json!(true)));
    let missing =
        report["findings"].as_array().unwrap().iter().find(|it| it["cause"] == "ranks-missing");
    assert_eq!(missing.unwrap()["summary"], "The profile lacks 2 of 5 ranks: rank 2, rank 4");
    assert!(missing.unwrap()["evidence"][0].as_str().unwrap().contains("r2.json is cut short"));
    assert_eq!(shell("$0 report absent lost").0.status, Some(2));
}

#[test]
fn released_profiles_merge_with_each_other_and_with_new_ones() {
    let of_rank = |name: &str, rank: u32| {
        let mut report = sample(name);
        report["profile"]["parts"].as_array_mut().unwrap().truncate(1);
        report["profile"]["parts"][0]["rank"] = json!(rank);
        report
    };
    let files = [of_rank("profile", 0), of_rank("profile", 1), of_rank("profile-ranks", 2)];
    let folder = Folder::with(&[("a", &files[0]), ("b", &files[1]), ("c", &files[2])]);
    let merged =
        folder.run("report a b c --json --html page --firefox firefox --folded folded").report();
    assert_eq!(merged["profile"]["ranks"].as_array().unwrap().len(), 3);
    for (part, file) in parts(&merged).iter().zip(&files) {
        assert_eq!(part["layers"], parts(file)[0]["layers"]);
    }
}
