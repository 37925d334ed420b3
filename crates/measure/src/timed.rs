//! When a test's timed parts ran, for a profiler on another thread.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use rustix::time::{ClockId, clock_gettime};

/// The timed parts of a test, as ranges of CLOCK_MONOTONIC in nanoseconds. A part that is still
/// running ends at `u64::MAX`. Clones share one list.
#[derive(Clone, Default)]
pub struct TimedSpans(Arc<Mutex<Vec<Range<u64>>>>);

fn now_ns() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl TimedSpans {
    /// Runs `work`, and records it as a timed part.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.lock().unwrap().push(now_ns()..u64::MAX);
        let result = work();
        self.0.lock().unwrap().last_mut().into_iter().for_each(|stretch| stretch.end = now_ns());
        result
    }

    /// Forgets all the parts so far.
    pub fn clear(&self) {
        self.0.lock().unwrap().clear();
    }

    /// How many nanoseconds of `span` lie in timed parts.
    pub fn overlap(&self, span: Range<u64>) -> u64 {
        let common = |timed: &Range<u64>| {
            timed.end.min(span.end).saturating_sub(timed.start.max(span.start))
        };
        self.0.lock().unwrap().iter().map(common).sum()
    }
}
