//! The latency loops.

use model::Fault;

use super::channel::Rally;
use super::pace::{Expected, Idle, Pace};
use super::tally::Tally;

/// Polls between looks at the clock.
const GLANCE: u32 = 64;

/// Sends one message at a time, and times each answer.
pub(super) fn lead(
    channel: &mut impl Rally,
    pace: &Pace<'_>,
    tally: &mut Tally,
) -> Result<(), Fault> {
    let start = pace.clock.ns();
    tally.start(start);
    let (mut now, mut silent_ns, mut lane) = (start, 0, 0);
    while tally.sent < pace.count && (now - start < pace.time_ns || tally.sent == 0) {
        if tally.sent >= pace.allowance(now - start) {
            pace.dawdle()?;
            now = pace.clock.ns().max(now);
            continue;
        }
        pace.watch.check()?;
        tally.sent += 1;
        let sent = pace.clock.ns();
        channel.send(lane)?;
        let came = await_answer(channel, pace, sent)?;
        now = pace.clock.ns().max(sent).max(now);
        silent_ns = if came { 0 } else { silent_ns + now - sent };
        if came {
            tally.count(1, now);
            tally.time_round_trip(now - sent);
        } else if pace.reliable || silent_ns >= pace.patience_ns {
            return Err(pace.no_answer("waiting for a round trip"));
        } else {
            tally.unanswered += 1;
        }
        lane = if lane + 1 == pace.lanes { 0 } else { lane + 1 };
    }
    Ok(())
}

/// Whether it came in time.
#[inline]
fn await_answer(channel: &mut impl Rally, pace: &Pace<'_>, sent: u64) -> Result<bool, Fault> {
    let longest =
        if pace.reliable { pace.patience_ns } else { pace.lost_after_ns.min(pace.patience_ns) };
    let mut misses = 0u32;
    while channel.receive()?.is_none() {
        misses = misses.wrapping_add(1);
        let glances = misses.is_multiple_of(GLANCE) || pace.idle == Idle::Sleep;
        if glances && pace.clock.ns().saturating_sub(sent) >= longest {
            return Ok(false);
        }
        pace.rest(channel, misses)?;
    }
    Ok(true)
}

/// Answers each message until the other end has finished. Its deadlines bound this wait.
pub(super) fn follow(
    channel: &mut impl Rally,
    pace: &Pace<'_>,
    expected: &Expected,
) -> Result<(), Fault> {
    let mut misses = 0u32;
    while expected.get().is_none() {
        if let Some(lane) = channel.receive()? {
            channel.send(lane)?;
            pace.watch.check()?;
            misses = 0;
        } else {
            misses = misses.wrapping_add(1);
            pace.rest(channel, misses)?;
        }
    }
    Ok(())
}

/// Answers `pace.count` messages from a program that has no control connection, and so gives no
/// other sign of life.
pub(super) fn follow_counted(
    channel: &mut impl Rally,
    pace: &Pace<'_>,
    tally: &mut Tally,
) -> Result<(), Fault> {
    let mut now = pace.clock.ns();
    tally.start(now);
    while tally.messages < pace.count {
        pace.watch.check()?;
        if !await_answer(channel, pace, now)? {
            return Err(pace.no_answer("waiting for a message"));
        }
        channel.send(0)?;
        now = pace.clock.ns();
        tally.count(1, now);
    }
    Ok(())
}
