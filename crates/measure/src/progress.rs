//! How far a run has come, for another thread to show.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The current stage of a test and how much of it is done. The test writes it, and any thread may
/// read it.
#[derive(Default)]
pub struct Progress {
    stage: Mutex<(String, u64)>,
    done: AtomicU64,
    /// When the timed parts of the test ran.
    pub timed: crate::TimedSpans,
}

impl Progress {
    /// Starts a new stage of `total` units. `total` is 0 if the stage has nothing to count.
    pub fn begin(&self, stage: impl Into<String>, total: u64) {
        *self.stage.lock().unwrap() = (stage.into(), total);
        self.done.store(0, Relaxed);
    }

    /// Marks more units as done. It takes no lock, so a timed loop may call it.
    #[inline]
    pub fn advance(&self, by: u64) {
        self.done.fetch_add(by, Relaxed);
    }

    /// Returns the stage's name, how many units are done, and their total.
    pub fn snapshot(&self) -> (String, u64, u64) {
        let (stage, total) = self.stage.lock().unwrap().clone();
        (stage, self.done.load(Relaxed).min(total), total)
    }
}
