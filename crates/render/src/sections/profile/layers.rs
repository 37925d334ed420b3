//! Why each layer is busy.

use itertools::Itertools;
use model::profile::{Phase, Share, Time};

use super::percent_of;
use crate::page::{Page, shortened};

/// A layer with less than this share of the time gets no details.
const BUSY: f64 = 0.05;
const SHOWN: usize = 3;

/// Lists the largest few of `shares` that are of this kind of time, as percentages of `ns`.
fn list(shares: &[Share], time: Time, ns: u64) -> String {
    let of_kind = shares.iter().filter(|share| share.time == time && share.ns >= ns / 50);
    let show = |it: &Share| format!("{} {}", shortened(&it.name, 70), percent_of(it.ns, ns));
    of_kind.take(SHOWN).map(show).join(", ")
}

pub(super) fn details(page: &mut dyn Page, phase: &Phase) {
    let is_busy = |ns: u64| ns > 0 && ns as f64 >= BUSY * phase.program_ns() as f64;
    let kinds = [(Time::Cpu, "on CPU"), (Time::Wait, "waits for"), (Time::Outside, "outside")];
    for layer in phase.layers.iter().filter(|it| kinds.iter().any(|kind| is_busy(it.ns(kind.0)))) {
        page.heading(&layer.name);
        for (time, label) in kinds.into_iter().filter(|kind| is_busy(layer.ns(kind.0))) {
            page.fact(label, 9, &list(&layer.reasons, time, layer.ns(time)));
            let functions = list(&layer.functions, time, layer.ns(time));
            if !functions.is_empty() {
                page.fact("  in", 9, &functions);
            }
        }
    }
}

/// The busiest layers in one line: `provider 61%, application 20%; outside, driver 80% of a CPU`.
pub(super) fn in_a_line(phase: &Phase) -> String {
    let mut parts: Vec<(u64, String)> = Vec::new();

    for layer in &phase.layers {
        let why = layer.reasons.iter().find(|it| it.time == Time::Wait).map_or("", |it| &it.name);
        let [cpu, wait] =
            [layer.cpu_ns, layer.wait_ns].map(|ns| percent_of(ns, phase.program_ns()));
        parts.push((layer.cpu_ns, format!("{} {cpu}", layer.name)));
        parts.push((layer.wait_ns, format!("{} waiting for {why} {wait}", layer.name)));
    }
    parts.retain(|(ns, _)| *ns > 0 && *ns as f64 >= BUSY * phase.program_ns() as f64);
    parts.sort_by_key(|(ns, _)| std::cmp::Reverse(*ns));
    let line = parts.into_iter().take(SHOWN).map(|(_, text)| text).join(", ");
    let busiest = phase.layers.iter().max_by_key(|layer| layer.outside_ns);
    let busiest = busiest.filter(|it| it.outside_ns as f64 > BUSY * phase.wall_ns as f64);
    let Some(busiest) = busiest else { return line };
    let share = percent_of(busiest.outside_ns, phase.wall_ns);
    format!("{line}; outside, {} {share} of a CPU", busiest.name)
}
