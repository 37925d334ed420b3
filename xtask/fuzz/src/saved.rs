//! Fuzzes the reader of saved results, and all that `report` and `compare` do with them.

use std::sync::LazyLock;

use model::Report;
use model::compare::ChangeVerdict;
use model::gate::{Floor, Gates};
use profile::{export, trim};

use crate::shown;

/// A sample result that has figures of every kind of test.
pub(crate) static CHECK: LazyLock<Report> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../seeds/saved/schema-1-check.json")).unwrap()
});

const GATES: Gates = Gates {
    max_latency_ns: Some(2_000_000),
    max_p99_ns: Some(5_000_000),
    min_bandwidth: Some(Floor::Share(0.05)),
    min_message_rate: Some(100.0),
    max_connect_ns: Some(9_000_000),
    min_connect_rate: Some(100.0),
};

/// Opens the input as a saved result, then shows and compares it. Returns whether it opened.
pub fn saved(bytes: &[u8]) -> bool {
    let Ok(saved) = input::saved::parse("saved", bytes) else { return false };
    let mut report = saved.report;
    saved.left_out.inspect(|it| diagnose::warn_of_newer_result(&mut report, "saved", it));
    shown::report(&report);
    compare(&report);
    merge(&report);
    let has_failed = report.failure().is_some();
    diagnose::judge(&GATES, &mut report);
    assert!(!(has_failed && report.ok), "a failed run met its limits");
    shown::findings(&report.findings);
    true
}

fn compare(report: &Report) {
    let compared = |old, new| diagnose::compare(("old", old), ("new", new), Some(0.1));
    let with_itself = compared(report, report);
    let mut changes = with_itself.compare.iter().flat_map(|it| it.figures.iter().chain(&it.steps));
    assert!(changes.all(|it| it.verdict == ChangeVerdict::WithinNoise), "it differs from itself");
    [with_itself, compared(&CHECK, report), compared(report, &CHECK)]
        .iter()
        .for_each(shown::report);
}

fn merge(report: &Report) {
    let Some(profile) = &report.profile else { return };
    export::folded(profile).lines().for_each(shown::line);
    export::firefox(profile);
    let mut rank = report.clone();
    rank.profile.iter_mut().flat_map(|it| &mut it.parts).for_each(|part| trim(part, 10));
    shown::report(&diagnose::profile::merged(vec![rank; 2], &[]));
}
