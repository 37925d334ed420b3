//! The bandwidth loops. On a real adapter, their own cost limits the message rate that can be
//! measured. So each iteration handles as many messages as it can.

use model::Fault;

use super::loop_control::{LoopControl, PeerSentCount};
use super::stats::PassStats;
use super::transport::MessageStream;

/// Once the sender has finished, the remaining unreliable messages are counted as lost after this
/// long without an arrival.
const LATE_ARRIVAL_NS: u64 = 250_000_000;

/// Keeps the queues full until the pass is over, and then waits for every message to complete.
pub(super) fn send(
    transport: &mut impl MessageStream,
    control: &LoopControl<'_>,
    stats: &mut PassStats,
) -> Result<(), Fault> {
    let start = control.clock.ns();
    stats.start(start);
    // Under a rate limit, each message has its own span of time. Send only those whose span fits in
    // the pass.
    let fitting = control.allowed_by_rate(control.time_ns).saturating_sub(1).max(1);
    let (mut limit, mut now, mut moved, mut misses) =
        (control.count.min(fitting), start, start, 0u32);
    while stats.messages < limit {
        let allowed = control.allowed_by_rate(now - start).min(limit).saturating_sub(stats.sent);
        let (pushed, completed) = post_and_poll(transport, allowed)?;
        // The deadline restarts here only if nothing was in flight. Posting alone is not progress:
        // a queue may accept requests for minutes after its link has gone down.
        if stats.sent == stats.messages && (pushed > 0 || allowed == 0) {
            moved = now;
        }
        stats.sent += pushed;
        now = control.clock.ns().max(now);
        if now - start >= control.time_ns {
            limit = stats.sent.max(1);
        }
        if completed > 0 {
            stats.count(completed, now);
            moved = now;
        }
        if now - moved >= control.timeout_ns {
            return Err(control.no_answer("waiting for messages to complete"));
        } else if pushed + completed > 0 {
            misses = 0;
            control.stop.check()?;
        } else if allowed == 0 && stats.messages == stats.sent {
            control.wait_for_rate_limit()?;
        } else {
            misses = misses.wrapping_add(1);
            control.wait_after_empty_poll(transport, misses)?;
        }
    }
    transport.flush()?;
    // If the thread was held up with nothing in flight, that time still belongs to the pass.
    stats.count(0, now);
    let due = control.gap_ns.map_or(0, |gap| (gap * stats.sent as f64).ceil() as u64);
    while now - start < due.min(control.time_ns) {
        control.wait_for_rate_limit()?;
        now = control.clock.ns().max(now);
        stats.count(0, now);
    }
    Ok(())
}

/// Posts and polls, and returns how many messages were started and how many completed. It repeats
/// while many complete at once, because the clock and the counting would otherwise be a tenth of
/// the cost.
#[inline]
fn post_and_poll(transport: &mut impl MessageStream, allowed: u64) -> Result<(u64, u64), Fault> {
    const MOST_REPEATS: usize = 8;
    const BUSY_COMPLETIONS: u64 = 64;
    let (mut pushed, mut completed) = (0, 0);
    for _ in 0..MOST_REPEATS {
        if pushed < allowed {
            pushed += transport.push(allowed - pushed)?;
        }
        let polled = transport.poll_completed()?;
        completed += polled;
        if polled < BUSY_COMPLETIONS {
            break;
        }
    }
    Ok((pushed, completed))
}

/// Counts arrivals until every message that was sent has arrived or is lost.
pub(super) fn receive(
    transport: &mut impl MessageStream,
    control: &LoopControl<'_>,
    peer_sent: &PeerSentCount,
    stats: &mut PassStats,
) -> Result<(), Fault> {
    let (mut quiet_since, mut misses) = (None, 0u32);
    loop {
        let arrived = transport.poll_completed()?;
        if arrived > 0 {
            stats.count(arrived, control.clock.ns());
            (quiet_since, misses) = (None, 0);
            control.stop.check()?;
            continue;
        }
        // Until the sender has finished, its own deadlines bound this wait.
        if let Some(peer_sent) = peer_sent.get() {
            let now = control.clock.ns();
            let quiet = now.saturating_sub(*quiet_since.get_or_insert(now));
            if stats.messages >= peer_sent || !control.reliable && quiet >= late_arrival_ns(stats) {
                return Ok(());
            } else if control.reliable && quiet >= control.timeout_ns {
                return Err(control.no_answer("waiting for the last messages"));
            }
        }
        misses = misses.wrapping_add(1);
        control.wait_after_empty_poll(transport, misses)?;
    }
}

/// How long to wait for a late message. It is longer on a link so slow that messages arrive far
/// apart.
fn late_arrival_ns(stats: &PassStats) -> u64 {
    let span = stats.span.as_ref().map_or(0, |span| span.end.saturating_sub(span.start));
    LATE_ARRIVAL_NS + 4 * span / stats.messages.max(1)
}
