//! Counters that rise too fast. Only errors of a rail's own link condemn the node.

use std::time::Duration;

use itertools::Itertools;
use knowledge::counters::{CounterClass, class, find};
use model::monitor::condition::{Condition, ConditionKind};
use model::monitor::history::PortHistory;
use model::monitor::series::CounterSeries;
use model::{Confidence, Finding, Severity, units};

use super::{DAY, HOUR, MINUTE, event};
use crate::doctor::{LATE_RECEIVES_STEP, bit_errors, stuck_counter};
use crate::losses;

/// A job that is killed leaves a burst of retries. So a counter must rise by this much in a minute,
/// and in this many of the minute's six periods.
const LEAST_IN_A_MINUTE: u64 = 60;
const LEAST_PERIODS: usize = 3;

pub(super) fn rising(port: &PortHistory, now: Duration) -> Vec<Condition> {
    let steady = port.counters.iter().filter(|(_, series)| is_steady(series, now));
    let classes =
        steady.filter(|(name, _)| link_limit(name).is_none()).filter_map(|(name, _)| class(name));
    let of_minute = port.counters.iter().map(|(name, it)| (name.as_str(), it.log.sum(now, MINUTE)));
    let is_shown = |class: &CounterClass| {
        *class != CounterClass::LinkDowned && losses::classes(of_minute.clone()).contains(class)
    };
    let classes = classes.sorted().dedup().filter(is_shown);
    classes.map(|it| steady_rise(port, it, now)).chain(bad_link(port, now)).collect()
}

/// `doctor` names all ports with the same stuck counter in one finding. Here each has its own, so that
/// one port's does not clear when another's starts.
pub(super) fn stuck(it: &PortHistory) -> impl Iterator<Item = Condition> {
    let is_in_use = it.is_rail || it.was_active;
    let stuck = it.counters.iter().filter(move |(_, series)| is_in_use && series.is_stuck);
    stuck.filter_map(|(name, series)| {
        let finding = stuck_counter(name, series.value?, &[&it.port]).about(&it.port.name);
        Some(Condition { kind: ConditionKind::Lasting, ..event(finding, false) })
    })
}

fn is_steady(series: &CounterSeries, now: Duration) -> bool {
    series.risen > 0
        && series.log.sum(now, MINUTE) >= LEAST_IN_A_MINUTE
        && series.log.periods(now, MINUTE).count() >= LEAST_PERIODS
}

fn link_limit(counter: &str) -> Option<u64> {
    find(counter)?.most_per_hour
}

/// Errors that rise steadily are a warning at once, and condemn the node when they pass their limit.
fn bad_link(port: &PortHistory, now: Duration) -> Option<Condition> {
    let (mut lines, mut is_new, mut is_over) = (Vec::new(), false, false);
    for (name, series) in port.counters.iter().filter(|(_, series)| series.total > 0) {
        let Some(most) = link_limit(name) else { continue };
        // A counter that has reached its top counts no more, which does not make the link good.
        let (window, when) = match series.is_stuck {
            true => (DAY, "to its top in the last day"),
            false => (HOUR, "in the last hour"),
        };
        let count = series.log.sum(now, window);
        is_over |= count > most;
        is_new |= is_steady(series, now) || (count > most && (series.is_stuck || series.risen > 0));
        let sound = if most == 0 {
            "none".to_owned()
        } else {
            format!("at most {} an hour", units::grouped(most))
        };
        lines.extend((count > 0).then(|| {
            format!("{name} rose by {} {when}, and a sound link has {sound}", units::grouped(count))
        }));
    }
    is_new.then(|| {
        let mut finding = bit_errors().about(&port.port.name).evidence_lines(lines);
        finding.summary = format!("The link of {} has bit errors", port.port.name);
        event(finding, is_over && port.is_rail)
    })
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
        // The counters that only our own link can raise have the rule above.
        CounterClass::Damage => Finding {
            summary: format!("{} receives damaged packets", port.port.name),
            next_steps: vec!["Any link on their way may have damaged them. Look for a switch port whose own errors rise, beginning with this port's".into()],
            ..finding.confidence(Confidence::Possible)
        },
        CounterClass::NotReady => finding.next(LATE_RECEIVES_STEP),
        // A sound network does both whenever jobs share a link.
        CounterClass::Pause | CounterClass::CongestionNotice => finding.severity(Severity::Info),
        _ => finding,
    };
    event(finding, false)
}
