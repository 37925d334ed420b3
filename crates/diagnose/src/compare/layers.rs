//! Each layer's share of a profile's time.

use std::collections::BTreeSet;

use model::compare::Unit;
use model::profile::{Layer, Part, Phase, Time};
use model::{Report, Role};

use super::figure::{Judged, RunFigure};

/// The recordings of one end of a test, or with no `role`, those of a profiled program.
pub(super) fn parts(report: &Report, role: Option<Role>) -> impl Iterator<Item = &Part> {
    let all = report.profile.iter().flat_map(|profile| &profile.parts);
    all.filter(move |part| part.role == role && !part.layers.is_empty())
}

/// The shares in `report`. A layer that only `other` has is listed with a share of zero, so that it
/// shows as a change.
pub(super) fn shares(report: &Report, other: &Report) -> Vec<RunFigure> {
    let mut figures = Vec::new();
    for role in [None, Some(Role::Client), Some(Role::Server)] {
        let [own, others] = [report, other]
            .map(|it| Phase::of_parts(parts(it, role), |part| Some(part.main_phase())));
        let samples: f64 = parts(report, role).map(|part| part.samples as f64).sum();
        let wall_ns: f64 = parts(report, role)
            .filter(|part| part.has_outside)
            .map(|part| part.main_wall_ns() as f64)
            .sum();
        let both = || own.layers.iter().chain(&others.layers);
        let names: BTreeSet<_> = both().map(|it| (Layer::order(&it.name), &*it.name)).collect();
        // If one run could not record a kind of time, that kind is left out. It must not look as if
        // it had dropped to zero.
        let is_seen = |time| {
            [report, other].into_iter().all(|it| match time {
                Time::Cpu => true,
                Time::Wait => parts(it, role).all(|part| part.has_waits),
                // One rank records it for its whole host.
                Time::Outside => {
                    parts(it, role).any(|part| part.has_outside) || parts(it, role).next().is_none()
                }
            })
        };
        let own_ns = own.total(Time::Cpu) as f64
            + if is_seen(Time::Wait) { own.total(Time::Wait) as f64 } else { 0.0 };
        let kinds = [
            (Time::Cpu, "on CPU", own_ns),
            (Time::Wait, "blocked", own_ns),
            (Time::Outside, "outside, of one CPU", wall_ns),
        ];
        let kinds: Vec<_> = kinds.into_iter().filter(|it| it.2 > 0.0 && is_seen(it.0)).collect();
        for (_, name) in names {
            for &(time, title, whole) in &kinds {
                if both().all(|it| it.name != name || it.ns(time) == 0) {
                    continue;
                }
                let layer = own.layers.iter().find(|it| it.name == name);
                let value = layer.map_or(0, |it| it.ns(time)) as f64 / whole;
                let variance = value.min(1.0) * (1.0 - value.min(1.0));
                let end = role.map_or(String::new(), |it| format!("{it}: "));
                let error = (samples > 0.0).then(|| (variance / samples).sqrt());
                let name = format!("{end}{name} {title}");
                figures.push(RunFigure::new(name, Unit::Share, value, error, Judged::Never));
            }
        }
    }
    figures
}
