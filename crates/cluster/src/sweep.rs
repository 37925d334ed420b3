//! One rail: the pattern's rounds, then the retests.

use std::time::{Duration, Instant};

use diagnose::cluster::{Bench, Ends, Swept};
use model::cluster::Reading;
use model::units::grouped;

use super::fleet::Fleet;
use super::rails::Rail;

/// A node whose pairs fail so often in a row sits out the rest, since each may cost a timeout.
const MOST_FAILURES: u32 = 3;
/// A long run tells of its rounds no more often.
const NEWS: Duration = Duration::from_secs(5);
const FEW_ROUNDS: usize = 12;

/// `45 s`, `12 min` or `3.5 h`.
pub(super) fn roughly(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ ..100.0 => format!("{} s", seconds.ceil()),
        seconds @ ..6000.0 => format!("{:.0} min", seconds / 60.0),
        seconds => format!("{:.1} h", seconds / 3600.0),
    }
}

/// Counts the rounds of all rails, and tells of them.
pub(super) struct Rounds<'a> {
    pub all: usize,
    pub done: usize,
    pub say: &'a dyn Fn(&str),
    spent: Duration,
    told: Instant,
}

impl<'a> Rounds<'a> {
    pub fn new(all: usize, say: &'a dyn Fn(&str)) -> Self {
        Self { all, done: 0, say, spent: Duration::ZERO, told: Instant::now() }
    }

    fn finish_one(&mut self, took: Duration, failed: usize) {
        (self.done, self.spent) = (self.done + 1, self.spent + took);
        if self.all <= FEW_ROUNDS || self.told.elapsed() >= NEWS || self.done == self.all {
            self.told = Instant::now();
            let left = self.spent.mul_f64((self.all - self.done) as f64 / self.done as f64);
            let left = if left.is_zero() {
                String::new()
            } else {
                format!(", about {} left", roughly(left))
            };
            let failed =
                if failed == 0 { String::new() } else { format!("; {failed} of its pairs failed") };
            (self.say)(&format!(
                "Round {} of {}{left}{failed}",
                grouped(self.done as u64),
                grouped(self.all as u64)
            ));
        }
    }
}

pub(super) struct OnRail<'a, 'b> {
    pub fleet: &'a mut Fleet<'b>,
    pub rail: &'a Rail,
    /// Nodes with the same number are one machine.
    pub machines: &'a [usize],
    pub say: &'a dyn Fn(&str),
    pub retests: Vec<Swept>,
    /// Pairs that were not run, since a node of theirs kept failing.
    pub skipped: Vec<Ends>,
}

impl OnRail<'_, '_> {
    /// Of an interrupted run, the rounds that were finished.
    pub fn sweep(
        &mut self,
        pattern: &[Vec<Ends>],
        is_loaded: bool,
        rounds: &mut Rounds<'_>,
    ) -> Vec<Swept> {
        let (mut sweep, mut failures) = (Vec::new(), vec![0; self.machines.len()]);
        for round in pattern {
            let present = round.iter().filter(|ends| ends.iter().all(|&node| self.is_up(node)));
            let (pairs, skipped): (Vec<Ends>, Vec<Ends>) =
                present.partition(|ends| ends.iter().all(|&node| failures[node] < MOST_FAILURES));
            let start = Instant::now();
            let Some(readings) = self.fleet.run(&pairs, self.rail, is_loaded) else { break };
            self.skipped.extend(skipped);
            let failed = readings.iter().filter(|it| it.failure.is_some()).count();
            rounds.finish_one(start.elapsed(), failed);
            for (ends, reading) in pairs.into_iter().zip(readings) {
                if ends.iter().all(|&node| self.is_up(node)) {
                    ends.iter().for_each(|&node| {
                        failures[node] =
                            if reading.failure.is_some() { failures[node] + 1 } else { 0 }
                    });
                }
                sweep.push(Swept { ends, round: rounds.done as u32, reading });
            }
        }
        sweep
    }
}

impl Bench for OnRail<'_, '_> {
    fn run(&mut self, pairs: &[Ends]) -> Option<Vec<Reading>> {
        if self.retests.is_empty() && !self.fleet.is_interrupted() {
            (self.say)("Retesting what stood out");
        }
        let readings = self.fleet.run(pairs, self.rail, pairs.len() > 1)?;
        let round = self.retests.last().map_or(1, |it| it.round + 1);
        self.retests.extend(pairs.iter().zip(&readings).map(|(&ends, it)| Swept {
            ends,
            round,
            reading: it.clone(),
        }));
        Some(readings)
    }

    fn is_up(&self, node: usize) -> bool {
        self.fleet.is_up(node) && self.rail.has(node)
    }

    fn is_one_machine(&self, [from, to]: Ends) -> bool {
        self.machines[from] == self.machines[to]
    }
}
