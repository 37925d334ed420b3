//! Simulated soaks, with faults that show in only some passes.

use model::{Report, Severity};

use super::switch_tests::{Cluster, blamed, crosses, lost, slow_if};
use super::tests::{Defect, fail_if, slow_at};

const SOUND: Defect = |_, _, _| {};

/// 20 passes of all pairs of 16 nodes. Every fifth has these defects in its pattern and its retests.
fn soak(noise: f64, seed: u64, defects: [Defect; 2]) -> Report {
    let mut cluster = Cluster::new(16);
    for pass in 1..=20 {
        cluster.report.begin_pass(format!("pass {pass}"));
        cluster.run(
            &Vec::from_iter(1..16),
            noise,
            100 * seed + pass,
            if pass % 5 == 0 { defects } else { [SOUND; 2] },
        );
    }
    cluster.finish()
}

/// The summary and the severity of each finding above a note.
fn problems(report: &Report) -> Vec<(&str, Severity)> {
    report
        .findings
        .iter()
        .filter(|it| it.severity != Severity::Info)
        .map(|it| (&*it.summary, it.severity))
        .collect()
}

#[test]
fn a_fault_that_retests_confirm_in_some_passes_is_one_finding() {
    let report = soak(0.01, 0, [|pair, _, it| slow_at(6, 3.0, pair, it); 2]);
    assert_eq!(
        problems(&report),
        [("n6 is slow with every partner, in 4 of 20 passes", Severity::Error)]
    );
    let result = report.cluster.unwrap();
    let seen = &result.soak.unwrap().intermittent[0];
    assert_eq!(
        (seen.passes, &*seen.first, &*seen.last, &*result.bad_nodes),
        (4, "pass 5", "pass 20", "n6")
    );
    // Only the worst pass is kept.
    assert_eq!((result.pairs.len(), result.pairs.iter().filter(|it| !it.ok).count()), (120, 15));
}

#[test]
fn failures_that_no_retest_sees_are_traced_to_what_they_share() {
    let of = |defect: Defect| soak(0.01, 0, [defect, SOUND]);
    let node = of(|pair, _, it| fail_if(pair == [2, 9] || pair == [9, 14], it));
    assert_eq!(problems(&node), [("n9 failed now and then, in 4 of 20 passes", Severity::Error)]);
    assert_eq!(blamed(&node), ["n9"]);
    assert_eq!(
        blamed(&of(|pair, _, it| fail_if(crosses(4, 1, pair) && pair[0] ^ pair[1] > 7, it))),
        ["leaf1"]
    );

    let pair = of(|pair, _, it| fail_if(pair == [2, 9], it));
    assert_eq!(
        problems(&pair),
        [("n2 and n9 failed with each other in 4 of 20 passes", Severity::Error)]
    );
    let whole_round =
        of(|pair, _, it| fail_if(pair[0] ^ pair[1] == 5 || pair[0] ^ pair[1] == 10, it));
    assert!(blamed(&pair).is_empty() && blamed(&whole_round).is_empty() && !whole_round.ok);
}

#[test]
fn slowness_that_no_retest_sees_is_a_warning_and_noise_is_none() {
    let report = soak(0.01, 0, [|pair, _, it| slow_if(pair.contains(&3), pair, it), SOUND]);
    assert_eq!(
        problems(&report),
        [("n3 was slow now and then, in 4 of 20 passes", Severity::Warning)]
    );
    assert!(report.ok && blamed(&report).is_empty());
    let pair = soak(0.01, 0, [|pair, _, it| slow_if(pair == [0, 1], pair, it), SOUND]);
    assert_eq!(
        problems(&pair),
        [("n0 to n1 was slow in 4 of 20 passes, and not when retested alone", Severity::Warning)]
    );
    for seed in 0..10 {
        assert_eq!(problems(&soak(0.25, seed, [SOUND; 2])), [], "seed {seed}");
    }
}

#[test]
fn two_failures_that_share_a_node_drain_none() {
    let mut cluster = Cluster::new(16);
    cluster.report.begin_pass("now".into());
    cluster.run(
        &Vec::from_iter(1..16),
        0.01,
        1,
        [|pair, _, it| fail_if(pair == [2, 9] || pair == [9, 14], it), SOUND],
    );
    let report = cluster.finish();
    assert!(
        blamed(&report).is_empty()
            && report.findings[0].summary.starts_with("2 pairs of n9 failed")
    );
}

#[test]
fn a_fault_is_not_intermittent_because_its_node_was_lost_later() {
    let mut cluster = Cluster::new(16);
    for defect in [(|pair, _, it| slow_at(6, 3.0, pair, it)) as Defect, SOUND] {
        cluster.report.begin_pass("now".into());
        cluster.run(&Vec::from_iter(1..16), 0.01, 1, [defect; 2]);
        cluster.facts.nodes[6].dropout = lost();
    }
    assert_eq!(cluster.finish().cluster.unwrap().soak.unwrap().intermittent, []);
}

#[test]
fn wrong_data_in_one_pass_is_reported_although_its_node_has_another_fault() {
    let corrupt: Defect = |pair, _, it| {
        if pair == [2, 6] {
            *it = model::cluster::Reading::failed(model::Cause::DATA_CORRUPT, "byte 7 differs");
        }
    };
    let mut cluster = Cluster::new(16);
    let slow: Defect = |pair, _, it| slow_at(6, 3.0, pair, it);
    for defects in [[corrupt, SOUND], [slow; 2]] {
        cluster.report.begin_pass("now".into());
        cluster.run(&Vec::from_iter(1..16), 0.01, 1, defects);
    }
    let damaged =
        ("Data arrived damaged, first between n2 and n6, in 1 of 2 passes", Severity::Error);
    assert!(problems(&cluster.finish()).contains(&damaged));
}
