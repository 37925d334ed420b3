//! Why each layer is busy.

use itertools::Itertools;
use model::profile::{Phase, Share, Time};

use crate::page::{Page, shortened};

/// A layer with less than this share of the time gets no details.
const BUSY: f64 = 0.05;
const SHOWN: usize = 3;

/// Lists the largest few of `shares` that are of this kind of time, as percentages of `ns`.
fn list(shares: &[Share], time: Time, ns: u64) -> String {
    let of_kind =
        shares.iter().filter(|share| share.time == time && share.ns >= ns / 50).take(SHOWN);
    of_kind
        .map(|share| {
            format!("{} {:.0}%", shortened(&share.name, 70), 100.0 * share.ns as f64 / ns as f64)
        })
        .join(", ")
}

pub(super) fn details(page: &mut dyn Page, phase: &Phase) {
    let is_busy = |ns: u64| ns > 0 && ns as f64 >= BUSY * phase.program_ns() as f64;
    for layer in
        phase.layers.iter().filter(|layer| Time::ALL.iter().any(|&time| is_busy(layer.ns(time))))
    {
        page.heading(&layer.name);
        for (time, label) in
            [(Time::Cpu, "on CPU"), (Time::Wait, "waits for"), (Time::Outside, "outside")]
        {
            if !is_busy(layer.ns(time)) {
                continue;
            }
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
    let share = |ns: u64, of: u64| format!("{:.0}%", 100.0 * ns as f64 / of.max(1) as f64);
    for layer in &phase.layers {
        let why = layer.reasons.iter().find(|it| it.time == Time::Wait).map_or("", |it| &it.name);
        parts.push((
            layer.cpu_ns,
            format!("{} {}", layer.name, share(layer.cpu_ns, phase.program_ns())),
        ));
        parts.push((
            layer.wait_ns,
            format!(
                "{} waiting for {why} {}",
                layer.name,
                share(layer.wait_ns, phase.program_ns())
            ),
        ));
    }
    parts.retain(|(ns, _)| *ns > 0 && *ns as f64 >= BUSY * phase.program_ns() as f64);
    parts.sort_by_key(|(ns, _)| std::cmp::Reverse(*ns));
    let line = parts.into_iter().take(SHOWN).map(|(_, text)| text).join(", ");
    match phase
        .layers
        .iter()
        .max_by_key(|layer| layer.outside_ns)
        .filter(|it| it.outside_ns as f64 > BUSY * phase.wall_ns as f64)
    {
        Some(busiest) => format!(
            "{line}; outside, {} {} of a CPU",
            busiest.name,
            share(busiest.outside_ns, phase.wall_ns)
        ),
        None => line,
    }
}
