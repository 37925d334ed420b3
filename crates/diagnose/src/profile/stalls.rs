//! Reports the times in which requests were posted and then nothing moved.

use itertools::Itertools;
use model::profile::{Part, Stall};
use model::{Cause, Finding, Severity, units};

use super::budget::{Pool, TimeBudget};
use super::job::JobProfile;
use super::with_share;

const MOST_LISTED: usize = 5;

fn length_ns(stall: &Stall) -> u64 {
    stall.end_ns.saturating_sub(stall.start_ns)
}

/// How long at least one of a part's queues was stalled. Several often stall together.
fn stalled_ns(part: &Part) -> u64 {
    let add = |(sum, covered_ns): (u64, u64), stall: &Stall| {
        (
            sum.saturating_add(stall.end_ns.saturating_sub(stall.start_ns.max(covered_ns))),
            covered_ns.max(stall.end_ns),
        )
    };
    part.stalls.iter().fold((0, 0), add).0
}

fn queue_pair(stall: &Stall) -> String {
    let name =
        stall.qpn.map_or("a queue pair".to_owned(), |qpn| format!("queue pair {qpn} ({qpn:#x})"));
    stall.device.iter().fold(name, |name, device| format!("{name} of {device}"))
}

pub(super) fn stalled(job: &JobProfile<'_>, budget: &mut TimeBudget) -> Option<Finding> {
    let all = job.parts.iter().flat_map(|part| part.stalls.iter().map(move |stall| (part, stall)));
    let all = all.sorted_by_key(|(_, stall)| std::cmp::Reverse(length_ns(stall))).collect_vec();
    let &(_, longest) = all.first()?;
    let pools = [Pool::Progress, Pool::Spinning, Pool::Asleep, Pool::ReadyInCall];
    let share = budget.take_evenly(job.sum(stalled_ns) / budget.total_ns, &pools);
    let [length, start] = [length_ns(longest), longest.start_ns].map(units::time);
    let summary = format!(
        "Traffic stalled for {length} on {}, from {start} into the run",
        queue_pair(longest)
    );
    let line = |&(part, stall): &(&Part, &Stall)| {
        let [start, end] = [stall.start_ns, stall.end_ns].map(units::time);
        let requests = model::text::counted(stall.requests, "request");
        let then = if stall.recovered { "then it moved again" } else { "it did not recover" };
        format!(
            "{}: from {start} to {end}, {} had {requests} in flight and completed none; {then}",
            part.title(),
            queue_pair(stall)
        )
    };
    let more = all.len().checked_sub(MOST_LISTED).filter(|&more| more > 0);
    let found = Finding {
        summary,
        ..with_share("profile.traffic-stalled", Cause::TRAFFIC_STALLED, share, "")
    }
    .severity(Severity::Warning)
    .evidence_lines(all.iter().take(MOST_LISTED).map(line))
    .evidence_lines(more.map(|more| format!("and {more} shorter")))
    .next("See what the other end did then: it may have been stopped, or had no receive posted")
    .next_command(
        "Look for a link that went down, lost packets or pause frames, at both ends",
        "rdmalens doctor",
    );
    Some(found)
}
