//! How far a counter rose between readings. Where that is in doubt, no rise is given.

use std::collections::VecDeque;
use std::time::Duration;

use super::sample::Reading;

/// The rise between two readings.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rise {
    /// The difference of the values.
    pub count: u64,
    /// The time between the readings. It is never zero.
    pub time: Duration,
}

impl Rise {
    /// The rate over that time.
    pub fn per_second(self) -> f64 {
        self.count as f64 / self.time.as_secs_f64()
    }
}

/// Recent rises, added up in periods of ten seconds. It has a fixed largest size.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RiseLog(VecDeque<(Duration, u64)>);

impl RiseLog {
    const PERIOD: Duration = Duration::from_secs(10);
    /// Enough for an hour in which the counter never rests. Rare rises are kept for longer.
    const MOST_PERIODS: usize = 360;

    /// Notes a rise. One of 0 takes no room.
    pub fn add(&mut self, at: Duration, count: u64) {
        match self.0.back_mut() {
            _ if count == 0 => {}
            Some((start, sum)) if at < *start + Self::PERIOD => *sum = sum.saturating_add(count),
            _ => {
                if self.0.len() == Self::MOST_PERIODS {
                    self.0.pop_front();
                }
                self.0.push_back((at, count));
            }
        }
    }

    /// The count of each period that had a rise, and began in the `window` before `now`.
    pub fn periods(&self, now: Duration, window: Duration) -> impl Iterator<Item = u64> {
        self.0.iter().rev().take_while(move |(start, _)| *start + window >= now).map(|it| it.1)
    }

    /// The sum of those periods.
    pub fn sum(&self, now: Duration, window: Duration) -> u64 {
        self.periods(now, window).fold(0, u64::saturating_add)
    }
}

/// One counter of one port, over time.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CounterSeries {
    last: Option<Reading>,
    /// The value before the counter fell and the time of the fall, while it may still return there.
    fell_from: Option<Reading>,
    /// The value in the latest sample. It is `None` if that could not be read, or is in doubt.
    pub value: Option<u64>,
    /// The rise in the latest sample, if it is known exactly.
    pub rise: Option<Rise>,
    /// The least that the counter has surely risen in the latest sample.
    pub risen: u64,
    /// Whether it has stopped at its largest value.
    pub is_stuck: bool,
    /// The sum of the known rises.
    pub total: u64,
    /// The rises that count against the port. Its owner decides which those are.
    pub log: RiseLog,
}

impl CounterSeries {
    /// Some drivers give 0 while their firmware does not answer. For this long after a fall, that
    /// cannot be told from a reset.
    const DOUBT: Duration = Duration::from_secs(60);

    /// Takes the next sample's reading, or `None` if it has none. Returns whether the counter fell.
    pub fn record(&mut self, reading: Option<Reading>) -> bool {
        (self.rise, self.risen) = (None, 0);
        if reading.is_some() && reading == self.last {
            // A costly counter is not read in every sample.
            return false;
        }
        // All ones is the top of a traffic counter, or the answer of an adapter that is gone.
        let reading = reading.filter(|it| ![u32::MAX.into(), u64::MAX].contains(&it.value));
        self.value = reading.map(|it| it.value);
        let Some(now) = reading else { return false };
        let Some(before) = self.last.replace(now) else { return false };
        // A wrap cannot be told from a reset, so neither gives a rise.
        let Some(count) = now.value.checked_sub(before.value) else {
            (self.fell_from, self.value) = (Some(Reading { at: now.at, ..before }), None);
            return true;
        };
        let time = now.at.saturating_sub(before.at);
        match self.fell_from.take().filter(|fall| before.at < fall.at + Self::DOUBT) {
            Some(fall) if now.value == 0 => (self.fell_from, self.value) = (Some(fall), None),
            Some(fall) if now.value >= fall.value => self.risen = now.value - fall.value,
            _ if time.is_zero() => {}
            _ => (self.rise, self.risen) = (Some(Rise { count, time }), count),
        }
        self.total = self.total.saturating_add(self.risen);
        false
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The rates that readings a second apart give.
    fn rates(values: &[Option<u64>]) -> Vec<Option<f64>> {
        let mut series = CounterSeries::default();
        let rate = |(second, value): (u64, &Option<u64>)| {
            series.record(value.map(|value| Reading { value, at: Duration::from_secs(second) }));
            series.rise.map(Rise::per_second)
        };
        (0..).zip(values).map(rate).skip(1).collect()
    }

    #[test]
    fn a_wrap_or_a_reset_gives_no_rate_for_one_interval() {
        let top = u64::from(u32::MAX);
        let wrapped = rates(&[top - 30, top - 10, 9, 29].map(Some));
        assert_eq!(wrapped, [Some(20.0), None, Some(20.0)]);
        assert_eq!(rates(&[500, 0, 0, 7].map(Some)), [None, None, Some(7.0)]);
    }

    #[test]
    fn a_counter_that_reads_zero_for_a_while_does_not_rise_by_its_whole_value() {
        let values = [9000, 0, 0, 9003, 9004].map(Some);
        assert_eq!(rates(&values), [None, None, None, Some(1.0)]);
    }

    #[test]
    fn after_a_reset_the_value_is_held_back_and_only_the_sure_part_of_a_rise_counts_for_a_minute() {
        let risen_after = |seconds: u64| {
            let mut series = CounterSeries::default();
            let mut record = |value, second| {
                series.record(Some(Reading { value, at: Duration::from_secs(second) }));
                (series.value, series.risen)
            };
            record(2, 0);
            let while_zero = (1..seconds).map(|second| record(0, second).0).last().unwrap();
            (while_zero, record(4, seconds).1)
        };
        assert_eq!([risen_after(5), risen_after(100)], [(None, 2), (Some(0), 4)]);
    }

    #[test]
    fn a_gap_is_bridged_over_its_whole_time() {
        assert_eq!(rates(&[Some(0), None, Some(u64::MAX), Some(30)]), [None, None, Some(10.0)]);
    }

    #[test]
    fn a_traffic_counter_at_its_top_gives_no_rate_of_zero() {
        let top = Some(u32::MAX.into());
        assert_eq!(rates(&[Some(5), top, top]), [None, None]);
    }

    #[test]
    fn the_log_forgets_what_is_outside_the_window() {
        let (mut log, second) = (RiseLog::default(), Duration::from_secs(1));
        (0..10_000).for_each(|at| log.add(at * second, 1));
        assert_eq!(log.sum(10_000 * second, 60 * second), 60);
        assert_eq!(log.sum(10_000 * second, 86_400 * second), 3600);
        assert_eq!(log.sum(10_100 * second, 60 * second), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_mishap_of_a_reading_gives_more_than_the_true_rate(
            start in 1u64..1 << 31,
            steps in prop::collection::vec((0u64..1000, 0..8), 1..40),
        ) {
            let mut truth = start;
            let read = |(step, mishap): (u64, i32)| {
                truth += step;
                match mishap {
                    0 => None,
                    1 => Some(0),
                    2 => Some(u64::MAX),
                    _ => Some(truth),
                }
            };
            let values: Vec<_> = [Some(start)].into_iter().chain(steps.into_iter().map(read)).collect();
            prop_assert!(rates(&values).into_iter().flatten().all(|rate| rate < 1000.0));
        }
    }
}
