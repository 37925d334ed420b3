//! Guesses where a thread waited for a CPU, if no stack was taken at the switch.
//!
//! A thread that is preempted stops at a random place in its work, so its latest sample serves as
//! well. But a rank that shares its CPU also yields while it waits in MPI. It then runs for a few
//! microseconds at a time, is hardly ever sampled there, and waits there the longest.

use model::profile::Reason;

use crate::stack_times::{Span, StackId};

/// A thread that leaves its CPU this soon, and stays ready, has probably yielded.
const BRIEF_RUN_NS: u64 = 300_000;
/// How many waits are held back until the thread is seen in a call.
const MOST_HELD: usize = 4096;

/// A wait for a CPU, with its reason and its stack. The stack is `None` if there is no good guess.
pub(super) type PlacedWait = (Span, Reason, Option<StackId>);

#[derive(Default)]
pub(super) struct Preemptions {
    /// How many runs ended with the thread still ready, and how many of those were brief.
    runs: u64,
    brief_runs: u64,
    was_last_run_brief: bool,
    sample_in_this_run: Option<StackId>,
    latest_sample: Option<StackId>,
    latest_in_call: Option<StackId>,
    /// The latest stack that was seen in a brief run.
    latest_in_brief_run: Option<StackId>,
    /// The wait before the current run, with the sample before it. That run's length decides.
    undecided: Vec<PlacedWait>,
    held_yields: Vec<(Span, Reason)>,
}

impl Preemptions {
    pub fn sampled(&mut self, stack: StackId, is_in_call: bool) {
        (self.sample_in_this_run, self.latest_sample) = (Some(stack), Some(stack));
        self.latest_in_call = is_in_call.then_some(stack).or(self.latest_in_call);
    }

    /// Any thread is now and then preempted just after it began to run.
    fn yields_often(&self) -> bool {
        self.brief_runs * 4 >= self.runs
    }

    /// The undecided waits are yields if they lie beside a brief run of a thread that often yields.
    fn hold_yields(&mut self, is_beside_brief_run: bool) {
        if is_beside_brief_run && self.yields_often() {
            self.held_yields.extend(self.undecided.drain(..).map(|(span, why, _)| (span, why)));
        }
    }

    /// Adds a wait that has just ended.
    pub fn waited(&mut self, span: Span, why: Reason) {
        self.undecided.push((span, why, self.latest_sample));
    }

    /// Notes the end of a run, with its stack if one was taken. Returns the waits that can now be
    /// placed.
    pub fn ran(&mut self, ns: u64, was_preempted: bool, seen: Option<StackId>) -> Vec<PlacedWait> {
        let is_brief = was_preempted && ns < BRIEF_RUN_NS;
        let in_run = seen.or(self.sample_in_this_run.take());
        self.latest_in_brief_run = in_run.filter(|_| is_brief).or(self.latest_in_brief_run);
        self.runs += u64::from(was_preempted);
        self.brief_runs += u64::from(is_brief);
        let is_beside_brief_run =
            std::mem::replace(&mut self.was_last_run_brief, is_brief) || is_brief;
        self.hold_yields(is_beside_brief_run);
        let mut placed = std::mem::take(&mut self.undecided);
        let stack = self.latest_in_brief_run.or(self.latest_in_call);
        if stack.is_some() || self.held_yields.len() > MOST_HELD {
            placed.extend(self.held_yields.drain(..).map(|(span, why)| (span, why, stack)));
        }
        placed
    }

    /// Returns all waits that are left.
    pub fn rest(&mut self) -> Vec<PlacedWait> {
        let stack = self.latest_in_brief_run.or(self.latest_in_call);
        self.hold_yields(self.was_last_run_brief);
        let yields = self.held_yields.drain(..).map(|(span, why)| (span, why, stack));
        self.undecided.drain(..).chain(yields).collect()
    }

    pub fn held_spans(&mut self) -> impl Iterator<Item = &mut Span> {
        self.undecided
            .iter_mut()
            .map(|it| &mut it.0)
            .chain(self.held_yields.iter_mut().map(|it| &mut it.0))
    }
}
