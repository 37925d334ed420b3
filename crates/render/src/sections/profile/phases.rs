//! The phases of a run, each with its busiest layers.

use itertools::Itertools;
use model::profile::{ProfileResult, TimedPhase};
use model::units;

use super::percent_of;
use crate::page::{Page, Picture};

pub(super) fn write(page: &mut dyn Page, result: &ProfileResult) {
    // One phase would only repeat the table of layers.
    if result.phases.len() > 1 {
        page.heading("Phases of the whole run");
        let label = |it: &TimedPhase| {
            format!("from {}", if it.start_ns == 0 { "0".into() } else { units::time(it.start_ns) })
        };
        let width = result.phases.iter().map(|phase| label(phase).len()).max().unwrap_or(0);
        result.phases.iter().for_each(|phase| page.fact(&label(phase), width + 1, &layers(phase)));
    }
    page.picture(Picture::Timeline(result));
}

fn layers(phase: &TimedPhase) -> String {
    let all_ns = phase.layers.iter().map(|layer| layer.ns).fold(0, u64::saturating_add);
    let busy = phase
        .layers
        .iter()
        .filter(|it| it.ns > all_ns / 20)
        .sorted_by_key(|it| std::cmp::Reverse(it.ns));
    let shares = busy.take(3).map(|it| {
        format!(
            "{} {}{}",
            it.name,
            percent_of(it.ns, all_ns),
            if it.wait_ns > it.cpu_ns { " (mostly blocked)" } else { "" }
        )
    });
    Some(shares.collect_vec().join(", "))
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| "nothing was recorded".into())
}
