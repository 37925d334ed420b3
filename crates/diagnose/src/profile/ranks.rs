//! Finds the ranks that spend their time differently from the rest.

use itertools::Itertools;
use model::profile::{Layer, Part, Phase, Time};
use model::{Cause, Confidence, Finding};

use super::percent;

/// How far a rank's share of a layer must exceed the median. Ranks that do the same work differ by
/// a few percentage points.
const ODD_BY: f64 = 0.2;
const MOST_NAMED: usize = 5;

pub(super) fn odd_one_out(parts: &[Part]) -> Option<Finding> {
    // A script around the launcher is no rank, and is bound to differ.
    let has_ranks = parts.iter().any(|part| part.rank.is_some());
    let parts = parts.iter().filter(|part| part.rank.is_some() || !has_ranks).collect_vec();
    let phases: Vec<Phase> = parts.iter().map(|part| part.main_totals()).collect();
    // Of two ranks that differ, either may be the odd one.
    if parts.len() < 3 {
        return None;
    }
    let mut gaps: Vec<Option<(f64, String)>> = vec![None; parts.len()];
    for (&layer, time) in Layer::ALL
        .iter()
        .filter(|it| **it != Layer::Profiler)
        .cartesian_product([Time::Cpu, Time::Wait])
    {
        let share =
            |it: &Phase| it.of_layers(time, &[layer]) as f64 / it.program_ns().max(1) as f64;
        let shares: Vec<f64> = phases.iter().map(share).collect();
        let mut sorted = shares.clone();
        sorted.sort_by(f64::total_cmp);
        let median = sorted[sorted.len() / 2];
        for (gap, share) in gaps.iter_mut().zip(shares) {
            let is_widest = gap.as_ref().is_none_or(|(widest, _)| share - median > *widest);
            if share - median >= ODD_BY && is_widest {
                let how = if time == Time::Cpu { "running" } else { "blocked" };
                let (own, usual) = (percent(share), percent(median));
                let text = format!(
                    "{own} of its time {how} in {layer}, where the median rank spends {usual}"
                );
                *gap = Some((share - median, text));
            }
        }
    }
    let mut odd: Vec<_> =
        parts.iter().zip(gaps).filter_map(|(part, gap)| Some((part.title(), gap?))).collect();
    odd.sort_by(|(_, a), (_, b)| b.0.total_cmp(&a.0));
    let (oddest, _) = odd.first().filter(|_| odd.len() * 2 < parts.len())?;
    let others =
        if odd.len() > 1 { format!(", and so do {} more", odd.len() - 1) } else { String::new() };
    let summary = format!("{} spends its time unlike the rest{others}", crate::capital(oddest));
    let step = "Ranks that wait for each other move at the slowest one's pace. Read its own file";
    let finding = Finding::warning("profile.odd-rank", Cause::ODD_RANK, summary)
        .confidence(Confidence::Likely)
        .next_command(step, "rdmalens report FILE");
    let lines = odd.iter().take(MOST_NAMED).map(|(title, (_, how))| format!("{title}: {how}"));
    Some(finding.evidence_lines(lines))
}
