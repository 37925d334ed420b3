//! What a thread counts during a pass. The memory for this does not grow with the length of the
//! pass.

use std::ops::Range;

use model::histogram::Histogram;
use model::transfer::Flow;

use super::timeline::{self, Timeline};

/// When a pass reaches this many intervals, neighbouring ones are merged in pairs.
const MOST_INTERVALS: usize = 1024;

#[derive(Default)]
pub(super) struct PassStats {
    /// Messages that this end has started.
    pub sent: u64,
    /// Messages that have completed, been answered or arrived.
    pub messages: u64,
    pub unanswered: u64,
    /// From the first post or arrival to the last message counted.
    pub span: Option<Range<u64>>,
    round_trips: Option<Histogram>,
    /// One timeline for each thread that timed round trips.
    timelines: Vec<Timeline>,
    /// How many times messages were counted. One completion may stand for many messages.
    events: u64,
    interval_ns: u64,
    /// The number of messages in each interval.
    intervals: Vec<u64>,
    /// When the last of `intervals` ends, counted from the start of `span`.
    covered_ns: u64,
}

impl PassStats {
    pub fn new(interval_ns: u64, with_round_trips: bool) -> Self {
        Self {
            round_trips: with_round_trips.then(Histogram::default),
            timelines: with_round_trips.then(Timeline::default).into_iter().collect(),
            interval_ns,
            intervals: Vec::with_capacity(MOST_INTERVALS),
            ..Self::default()
        }
    }

    pub fn start(&mut self, now: u64) {
        self.span = Some(now..now);
    }

    /// Counts `messages` at the time `now`, and extends the span to then.
    #[inline]
    pub fn count(&mut self, messages: u64, now: u64) {
        let span = self.span.get_or_insert(now..now);
        span.end = now;
        let into = now.saturating_sub(span.start);
        while into >= self.covered_ns {
            self.open_interval();
        }
        self.messages += messages;
        self.events += u64::from(messages > 0);
        if let Some(last) = self.intervals.last_mut() {
            *last += messages;
        }
    }

    #[inline]
    pub fn time_round_trip(&mut self, ns: u64) {
        if let (Some(round_trips), [timeline]) = (&mut self.round_trips, &mut self.timelines[..]) {
            round_trips.record(ns);
            timeline.record(ns);
        }
    }

    #[cold]
    fn open_interval(&mut self) {
        if self.intervals.len() == MOST_INTERVALS {
            self.widen();
        }
        self.intervals.push(0);
        self.covered_ns = self.interval_ns.saturating_mul(self.intervals.len() as u64);
    }

    /// Merges the intervals in pairs, which doubles their length.
    fn widen(&mut self) {
        let halved = self.intervals.len().div_ceil(2);
        for index in 0..halved {
            self.intervals[index] = self.intervals[2 * index..].iter().take(2).sum();
        }
        self.intervals.truncate(halved);
        self.interval_ns *= 2;
    }

    /// Adds the counts of another thread.
    pub fn merge(mut self, mut other: Self) -> Self {
        while self.interval_ns != other.interval_ns {
            if self.interval_ns < other.interval_ns { self.widen() } else { other.widen() }
        }
        self.intervals.resize(self.intervals.len().max(other.intervals.len()), 0);
        self.intervals.iter_mut().zip(other.intervals).for_each(|(ours, theirs)| *ours += theirs);
        self.messages += other.messages;
        self.events += other.events;
        self.unanswered += other.unanswered;
        let spans = self.span.take().into_iter().chain(other.span);
        self.span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        if let (Some(ours), Some(theirs)) = (&mut self.round_trips, &other.round_trips) {
            ours.merge(theirs);
        }
        self.timelines.append(&mut other.timelines);
        self
    }

    /// Lengthens the intervals until each has enough completions. With only a few in each, they
    /// would show dips and peaks that the link never had.
    pub fn smoothed(mut self) -> Self {
        const EVENTS_AN_INTERVAL: u64 = 10;
        while self.intervals.len() > 1
            && self.events < EVENTS_AN_INTERVAL * self.intervals.len() as u64
        {
            self.widen();
        }
        self
    }

    pub fn into_flow(self) -> Flow {
        let lossy = self.round_trips.as_ref().filter(|_| self.unanswered > 0);
        Flow {
            messages: self.messages,
            ns: self.span.map_or(0, |span| span.end.saturating_sub(span.start)),
            interval_ns: self.interval_ns,
            intervals: self.intervals,
            round_trip_ns: self.round_trips.as_ref().and_then(Histogram::summary),
            with_lost_ns: lossy.map(|histogram| histogram.with_lost(self.unanswered)),
            slice_medians_ns: timeline::slice_medians(&self.timelines),
            unanswered: self.unanswered,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steady(from: u64, to: u64) -> PassStats {
        let mut stats = PassStats::new(10, false);
        (from..to).for_each(|now| stats.count(1, now));
        stats
    }

    #[test]
    fn a_silence_leaves_empty_intervals() {
        let mut stats = steady(100, 115);
        stats.count(7, 141);
        let flow = stats.into_flow();
        assert_eq!((flow.messages, flow.ns, flow.intervals), (22, 41, vec![10, 5, 0, 0, 7]));
    }

    #[test]
    fn every_threads_lost_requests_count_in_the_percentiles() {
        let thread = |unanswered| {
            let mut stats = PassStats { unanswered, ..PassStats::new(10, true) };
            (1..=50).for_each(|ns| stats.time_round_trip(ns));
            stats
        };
        let with_lost = thread(0).merge(thread(3)).into_flow().with_lost_ns.unwrap();
        assert_eq!((with_lost.p50, with_lost.p99), (Some(26), None));
        assert_eq!(thread(0).into_flow().with_lost_ns, None);
    }

    #[test]
    fn rare_completions_get_longer_intervals() {
        let mut stats = PassStats::new(10, false);
        (0..32).for_each(|event| stats.count(4, event * 10));
        let flow = stats.smoothed().into_flow();
        assert_eq!((flow.interval_ns, flow.intervals), (160, vec![64, 64]));
    }

    #[test]
    fn a_long_run_gets_longer_intervals_and_no_more_memory() {
        let long = steady(0, 80_000);
        assert_eq!(long.intervals.capacity(), MOST_INTERVALS);
        let flow = steady(0, 100).merge(long).into_flow();
        assert_eq!((flow.interval_ns, flow.messages, flow.ns), (80, 80_100, 79_999));
        assert_eq!((&flow.intervals[..3], flow.intervals.len()), (&[160, 100, 80][..], 1000));
    }
}
