//! The parts of all ranks, added up for the rules.

use std::collections::BTreeMap;

use model::profile::{Calls, CountedCall, Part, Phase, Site, Time};

use super::percent;

pub(super) struct JobProfile<'a> {
    pub parts: &'a [Part],
    pub sites: &'a [Site],
    /// The steady run, where it is known apart from start-up.
    pub main: Phase,
}

impl<'a> JobProfile<'a> {
    pub fn of(parts: &'a [Part], sites: &'a [Site]) -> Self {
        Self { parts, sites, main: Phase::of_parts(parts, |part| Some(part.main_phase())) }
    }

    pub fn sum(&self, of: impl Fn(&Part) -> u64) -> f64 {
        self.parts.iter().map(|part| of(part) as f64).sum()
    }

    pub fn of_calls(&self, of: impl Fn(&Calls) -> u64) -> f64 {
        self.sum(|part| part.calls.as_ref().map_or(0, &of))
    }

    /// How many times all ranks called these functions, and the nanoseconds that they took.
    pub fn calls(&self, wanted: &[CountedCall]) -> (f64, f64) {
        (self.of_calls(|calls| calls.of(wanted).0), self.of_calls(|calls| calls.of(wanted).1))
    }

    pub fn has_calls(&self) -> bool {
        self.parts.iter().any(|part| part.calls.is_some())
    }

    /// A part with neither samples nor waits has no time of its own, so its wall time stands in.
    pub fn unseen_ns(&self) -> f64 {
        self.sum(|part| if part.has_waits || part.samples > 0 { 0 } else { part.wall_ns })
    }

    /// How many CPUs were busy with RDMA work outside the program, on the mean host.
    pub fn busy_outside(&self) -> f64 {
        let recorded_ns = self.sum(|part| if part.has_outside { part.main_wall_ns() } else { 0 });
        if recorded_ns > 0.0 { self.main.total(Time::Outside) as f64 / recorded_ns } else { 0.0 }
    }

    /// A line of evidence that names the call site with the most time in all ranks together.
    pub fn heaviest_site(&self) -> Option<String> {
        let (site, ns) = heaviest(self.sites.iter().map(|site| (site, site.ns as f64)))?;
        let share = percent((ns / self.main.program_ns().max(1) as f64).min(1.0));
        Some(format!("the heaviest call is {}: {share}", site.title()))
    }
}

/// The place whose weights add up to the most, and that sum.
pub(super) fn heaviest<'a>(
    weights: impl Iterator<Item = (&'a Site, f64)>,
) -> Option<(&'a Site, f64)> {
    let mut sums = BTreeMap::new();
    weights.for_each(|(site, weight)| sums.entry(site.place()).or_insert((site, 0.0)).1 += weight);
    sums.into_values().max_by(|a, b| a.1.total_cmp(&b.1))
}
