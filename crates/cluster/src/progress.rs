//! Counts the rounds of all rails, and tells the user how far the run has come.

use std::time::{Duration, Instant};

use model::units::grouped;

/// A run of up to this many rounds reports every one.
const FEW_ROUNDS: usize = 12;
/// A longer run reports a round at most this often.
const SHORTEST_GAP: Duration = Duration::from_secs(5);

pub(crate) struct RoundProgress<'a> {
    pub planned: usize,
    pub done: usize,
    pub show: &'a dyn Fn(&str),
    spent: Duration,
    last_shown: Instant,
}

impl<'a> RoundProgress<'a> {
    pub fn new(show: &'a dyn Fn(&str)) -> Self {
        Self { planned: 0, done: 0, show, spent: Duration::ZERO, last_shown: Instant::now() }
    }

    pub fn finish_round(&mut self, took: Duration, failed_pairs: usize) {
        (self.done, self.spent) = (self.done + 1, self.spent + took);
        let Self { planned, done, .. } = *self;
        if planned > FEW_ROUNDS && done < planned && self.last_shown.elapsed() < SHORTEST_GAP {
            return;
        }
        self.last_shown = Instant::now();
        let mut line = format!("Round {} of {}", grouped(done as u64), grouped(planned as u64));
        let left = self.spent.mul_f64((planned - done) as f64 / done as f64);
        if !left.is_zero() {
            line += &format!(", about {} left", roughly(left));
        }
        if failed_pairs > 0 {
            line += &format!("; {failed_pairs} of its pairs failed");
        }
        (self.show)(&line);
    }
}

/// Writes a time as `45 s`, `12 min` or `3.5 h`.
pub(crate) fn roughly(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..100.0 => format!("{} s", seconds.ceil()),
        seconds @ ..6000.0 => format!("{:.0} min", seconds / 60.0),
        seconds => format!("{:.1} h", seconds / 3600.0),
    }
}
