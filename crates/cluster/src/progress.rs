//! Counts the rounds of all rails, and tells the user how far the run has come.

use std::time::{Duration, Instant};

use model::units::grouped;

use crate::plan::Repeat;

/// A run of up to this many rounds reports every one.
const FEW_ROUNDS: usize = 12;
/// A longer run reports a round at most this often.
const SHORTEST_GAP: Duration = Duration::from_secs(5);
/// The same for a soak, while no pair fails.
const SOAK_GAP: Duration = Duration::from_secs(30);

pub(crate) struct RoundProgress<'a> {
    pub planned: usize,
    pub done: usize,
    pub show: &'a dyn Fn(&str),
    spent: Duration,
    last_shown: Instant,
    /// For a soak: its length, when it began, and the rounds of one pass.
    soak: Option<(Repeat, Instant, usize)>,
}

impl<'a> RoundProgress<'a> {
    pub fn new(show: &'a dyn Fn(&str)) -> Self {
        Self {
            planned: 0,
            done: 0,
            show,
            spent: Duration::ZERO,
            last_shown: Instant::now(),
            soak: None,
        }
    }

    /// Call this before the first round, once the rounds of one pass are planned.
    pub fn start(&mut self, repeat: Option<Repeat>) {
        self.soak = repeat.map(|it| (it, Instant::now(), self.planned));
    }

    /// A soak would say so in every pass, so it never does.
    pub fn begin_retests(&self) {
        if self.soak.is_none() {
            (self.show)("Retesting what stood out");
        }
    }

    pub fn finish_round(&mut self, took: Duration, failed_pairs: usize) {
        (self.done, self.spent) = (self.done + 1, self.spent + took);
        let Self { planned, done, .. } = *self;
        let gap = match self.soak {
            Some(_) if failed_pairs == 0 => SOAK_GAP,
            None if planned <= FEW_ROUNDS || done >= planned => Duration::ZERO,
            _ => SHORTEST_GAP,
        };
        if self.last_shown.elapsed() < gap {
            return;
        }
        self.last_shown = Instant::now();
        let (all, left) = match self.soak {
            None => (Some(planned), self.spent.mul_f64((planned - done) as f64 / done as f64)),
            Some((Repeat::Time(time), began, _)) => (None, time.saturating_sub(began.elapsed())),
            Some((Repeat::Passes(passes), began, rounds)) => {
                let all = rounds * passes as usize;
                (Some(all), began.elapsed().mul_f64(all.saturating_sub(done) as f64 / done as f64))
            }
        };
        let mut line = format!("Round {}", grouped(done as u64));
        line.extend(all.map(|all| format!(" of {}", grouped(all as u64))));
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
