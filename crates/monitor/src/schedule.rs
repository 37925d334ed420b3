//! When the next sample is due.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use model::Interrupt;

/// Moments one interval apart.
pub struct Schedule {
    interval: Duration,
    due: Instant,
}

impl Schedule {
    /// How long a wait may go on before it looks for a signal.
    const LONGEST_SLEEP: Duration = Duration::from_millis(250);

    /// The first moment is one interval from now.
    pub fn new(interval: Duration) -> Self {
        Self { interval, due: Instant::now() + interval }
    }

    /// Waits for the next moment. Returns false if a signal came first.
    pub fn wait(&mut self, interrupt: &Interrupt) -> bool {
        self.wait_with(interrupt, std::thread::sleep)
    }

    /// Like [`Self::wait`], but calls `sleep` to pass the time. That may return early.
    pub fn wait_with(&mut self, interrupt: &Interrupt, mut sleep: impl FnMut(Duration)) -> bool {
        while !interrupt.load(Relaxed) {
            let now = Instant::now();
            if now >= self.due {
                // After a delay we do not catch up, as very short intervals give poor rates.
                self.due = (self.due + self.interval).max(now + self.interval / 2);
                return true;
            }
            sleep((self.due - now).min(Self::LONGEST_SLEEP));
        }
        false
    }
}
