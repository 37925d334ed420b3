//! The time that each step of each connection took.

use std::time::{Duration, Instant};

use model::connect::{Step, StepTime};
use model::{Distribution, Fault, Role, units};

/// Every timing of every step. The size of a round is known in advance, so all are kept and the
/// summaries are exact.
#[derive(Default)]
pub struct StepTimings([Vec<u64>; Step::ALL.len()]);

impl StepTimings {
    /// Reserves room for `connections` timings of each step, so that recording one allocates
    /// nothing. Pages that are not used are never touched.
    pub fn new(connections: usize) -> Self {
        Self(std::array::from_fn(|_| Vec::with_capacity(connections)))
    }

    /// Adds one timing of `step`.
    pub fn record(&mut self, step: Step, took: Duration) {
        self.0[step as usize].push(units::nanos(took));
    }

    /// Times a call. A call that fails is not recorded.
    pub fn time<T>(
        &mut self,
        step: Step,
        call: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let start = Instant::now();
        let made = call()?;
        self.record(step, start.elapsed());
        Ok(made)
    }

    /// Times a call that cannot fail.
    pub fn time_always<T>(&mut self, step: Step, call: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = call();
        self.record(step, start.elapsed());
        result
    }

    /// Times the freeing of `resource`, if there is one.
    pub fn time_drop<T>(&mut self, step: Step, resource: Option<T>) {
        if let Some(resource) = resource {
            self.time_always(step, || drop(resource));
        }
    }

    /// Adds another thread's timings.
    pub fn merge(&mut self, other: Self) {
        for (ours, theirs) in self.0.iter_mut().zip(other.0) {
            ours.extend(theirs);
        }
    }

    /// The distribution of each step that has any timings, in the order of the steps.
    pub fn summary(&mut self, role: Role) -> Vec<StepTime> {
        let summary = |(step, samples): (&Step, &mut Vec<u64>)| {
            Some(StepTime { role, name: step.name().to_owned(), ns: Distribution::of(samples)? })
        };
        Step::ALL.iter().zip(&mut self.0).filter_map(summary).collect()
    }
}
