//! Waiting while something else is recorded.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use model::Interrupt;

const GLANCE: Duration = Duration::from_millis(20);

pub(super) fn watch(time: Duration, interrupt: &Interrupt, mut goes_on: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed() < time && !interrupt.load(Relaxed) && goes_on() {
        std::thread::sleep(GLANCE.min(time.saturating_sub(start.elapsed())));
    }
}
