//! Counters that rise too fast. Only errors of a rail's own link condemn the node.

use std::time::Duration;

use itertools::Itertools;
use knowledge::counters::{CounterClass, class, find};
use model::monitor::condition::Condition;
use model::monitor::history::PortHistory;
use model::monitor::series::CounterSeries;
use model::{Severity, units};

use super::{DAY, HOUR, MINUTE, event};
use crate::doctor::{LATE_RECEIVES_STEP, bit_errors};
use crate::losses;

/// A job that is killed leaves a burst of retries. So a counter must rise by this much in a minute,
/// and in this many of the minute's six periods.
const LEAST_IN_A_MINUTE: u64 = 60;
const LEAST_PERIODS: usize = 3;

pub(super) fn rising(port: &PortHistory, now: Duration) -> Vec<Condition> {
    let bad_link = bad_link(port, now);
    let is_steady = |series: &CounterSeries| {
        series.risen() > 0
            && series.log.sum(now, MINUTE) >= LEAST_IN_A_MINUTE
            && series.log.periods(now, MINUTE).count() >= LEAST_PERIODS
    };
    let steady = port.counters.iter().filter(|(_, series)| is_steady(series));
    let classes = steady.filter_map(|(name, _)| class(name)).sorted().dedup();
    let is_covered = |class: &CounterClass| {
        *class == CounterClass::LinkDowned || (*class == CounterClass::Damage && bad_link.is_some())
    };
    let mut found: Vec<_> =
        classes.filter(|it| !is_covered(it)).map(|it| steady_rise(port, it, now)).collect();
    found.extend(bad_link);
    found
}

fn bad_link(port: &PortHistory, now: Duration) -> Option<Condition> {
    let line = |(name, series): (&String, &CounterSeries)| {
        // A counter that has reached its top counts no more, which does not make the link good.
        let (window, words) = match (series.is_stuck, series.risen()) {
            (true, _) => (DAY, "to its top in the last day"),
            (false, 1..) => (HOUR, "in the last hour"),
            (false, 0) => return None,
        };
        let (most, count) = (find(name)?.most_per_hour?, series.log.sum(now, window));
        let sound = if most == 0 {
            "none".to_owned()
        } else {
            format!("at most {} an hour", units::grouped(most))
        };
        (count > most).then(|| {
            format!(
                "{name} rose by {} {words}, and a sound link has {sound}",
                units::grouped(count)
            )
        })
    };
    let lines: Vec<String> = port.counters.iter().filter_map(line).collect();
    if lines.is_empty() {
        return None;
    }
    let mut finding = bit_errors().about(&port.port.name).evidence_lines(lines);
    finding.summary = format!("The link of {} has bit errors", port.port.name);
    Some(event(finding, port.is_rail))
}

fn steady_rise(port: &PortHistory, wanted: CounterClass, now: Duration) -> Condition {
    let line = |(name, series): (&String, &CounterSeries)| {
        let count = series.log.sum(now, MINUTE);
        (count > 0).then(|| format!("{name} rose by {} in the last minute", units::grouped(count)))
    };
    let counters = port.counters.iter().filter(|(name, _)| class(name) == Some(wanted));
    let mut finding =
        losses::of_class(wanted).about(&port.port.name).evidence_lines(counters.filter_map(line));
    finding.summary = format!("{}: {}", port.port.name, finding.summary);
    let finding = match wanted {
        CounterClass::NotReady => finding.next(LATE_RECEIVES_STEP),
        // A sound network does both whenever jobs share a link.
        CounterClass::Pause | CounterClass::CongestionNotice => finding.severity(Severity::Info),
        _ => finding,
    };
    event(finding, false)
}
