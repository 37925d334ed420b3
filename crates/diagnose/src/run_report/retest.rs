//! Which rails of a `check` look slow, and what their retests show.

use model::run_record::RunRecord;
use model::{Finding, Role};

use crate::rails::{RetestedRail, SlowRails};

/// Compares the rails' first bandwidths. The indices in the `SlowRails` refer to the returned list,
/// which holds indices of the record's rails.
fn slow_rails(record: &RunRecord) -> Option<(SlowRails, Vec<usize>)> {
    let first_run = |index: usize| record.rails[index].bandwidth_runs.first();
    let compared: Vec<usize> =
        (0..record.rails.len()).filter(|&it| first_run(it).is_some()).collect();
    let rates: Vec<f64> =
        compared.iter().flat_map(|&it| first_run(it)).map(|row| row.bits_per_second).collect();
    let ends = compared.iter().filter_map(|&it| record.ports_of(record.rails[it].path.as_ref()?));
    let is_software = ends.flatten().any(|(_, port)| port.is_software());
    Some((SlowRails::among(&rates, is_software)?, compared))
}

/// The rails whose bandwidth must be measured again, in that order, as indices of the record's
/// rails. Each rail that looks slow takes turns with a sound one. It is empty if none looks slow.
pub fn rails_to_retest(record: &RunRecord) -> Vec<usize> {
    let Some((slow, compared)) = slow_rails(record) else { return Vec::new() };
    let round = slow.suspects.iter().chain([&slow.reference]).map(|&it| compared[it]);
    round.collect::<Vec<_>>().repeat(SlowRails::RETESTS)
}

/// Gives each rail's finding, by index. A rail that looked slow gets its median run as its figure,
/// since something may have disturbed the first run.
pub(super) fn judge(record: &mut RunRecord) -> Vec<Option<Finding>> {
    let mut findings = vec![None; record.rails.len()];
    let Some((slow, compared)) = slow_rails(record) else { return findings };
    let name = |index: usize| record.rails[index].path.as_ref()?.device(Role::Client);
    let names: Vec<String> = compared.iter().map(|&it| name(it).unwrap_or_default()).collect();
    let runs = |place: usize| &record.rails[compared[place]].bandwidth_runs;
    let retested = |place: usize| RetestedRail {
        name: &names[place],
        bits_per_second: runs(place).iter().map(|row| row.bits_per_second).collect(),
    };
    for &suspect in &slow.suspects {
        findings[compared[suspect]] =
            Some(slow.judge(&retested(suspect), &retested(slow.reference)));
        let mut sorted = runs(suspect).clone();
        sorted.sort_by(|a, b| a.bits_per_second.total_cmp(&b.bits_per_second));
        if let Some(row) = record.bandwidth.iter_mut().find(|row| **row == runs(suspect)[0]) {
            *row = sorted.swap_remove((sorted.len() - 1) / 2);
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use model::Cause;
    use model::run_record::RailRecord;
    use model::transfer::BandwidthRow;

    use super::*;

    /// Synthetic: each rail has these bandwidths, of which the first is also the record's row.
    fn record(rails: &[&[f64]]) -> RunRecord {
        let sample = include_str!("../../../rdmalens/tests/samples/schema-1-check-parts.json");
        let row = serde_json::from_str::<model::Report>(sample).unwrap().bandwidth.remove(0);
        let row = |&bits_per_second: &f64| BandwidthRow { bits_per_second, ..row.clone() };
        let rail = |runs: &&[f64]| RailRecord {
            bandwidth_runs: runs.iter().map(row).collect(),
            ..Default::default()
        };
        let bandwidth = rails.iter().filter_map(|runs| runs.first()).map(row).collect();
        RunRecord { rails: rails.iter().map(rail).collect(), bandwidth, ..Default::default() }
    }

    #[test]
    fn a_slow_rail_takes_turns_with_a_sound_one_and_gets_its_median() {
        // The first rail is not compared, so the others' indices must not shift.
        assert_eq!(rails_to_retest(&record(&[&[], &[390.0], &[100.0]])), [2, 1, 2, 1]);
        assert!(rails_to_retest(&record(&[&[390.0], &[380.0]])).is_empty());
        let mut retested = record(&[&[], &[390.0; 3], &[100.0, 120.0, 110.0]]);
        let causes: Vec<_> = judge(&mut retested).into_iter().map(|it| Some(it?.cause)).collect();
        assert_eq!(causes, [None, None, Some(Cause::BELOW_LINE_RATE)]);
        assert_eq!(retested.bandwidth[1].bits_per_second, 110.0);
    }
}
