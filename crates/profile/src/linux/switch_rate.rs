//! Decides when a program switches so often that a stack at every switch would slow it.

/// At each switch the time is always recorded. Above this many a second, the stack is recorded only
/// at one in `THINNED_PERIOD`, until the rate has halved.
const MOST_A_SECOND: u64 = 25_000;
/// A prime, so that it does not keep step with a program's loop.
pub(super) const THINNED_PERIOD: u64 = 61;
/// The rate is judged after this many switches, or after this long.
const ENOUGH_SWITCHES: u64 = 500;
const LONGEST_WINDOW_NS: u64 = 100_000_000;

#[derive(Default)]
pub(super) struct SwitchRate {
    since_ns: u64,
    switches: u64,
    pub is_thinned: bool,
    pub was_ever_thinned: bool,
}

impl SwitchRate {
    pub fn new(now_ns: u64) -> Self {
        Self { since_ns: now_ns, ..Self::default() }
    }

    /// Counts more switches. Returns whether `is_thinned` has changed.
    pub fn count(&mut self, switches: u64, now_ns: u64) -> bool {
        self.switches += switches;
        let window_ns = now_ns.saturating_sub(self.since_ns).max(1);
        if self.switches < ENOUGH_SWITCHES && window_ns < LONGEST_WINDOW_NS {
            return false;
        }
        let limit = if self.is_thinned { MOST_A_SECOND / 2 } else { MOST_A_SECOND };
        let is_too_high = self.switches * 1_000_000_000 / window_ns > limit;
        (self.since_ns, self.switches) = (now_ns, 0);
        self.was_ever_thinned |= is_too_high;
        std::mem::replace(&mut self.is_thinned, is_too_high) != is_too_high
    }
}

#[test]
fn stacks_are_thinned_only_while_the_rate_is_high() {
    let (mut rate, mut now_ns) = (SwitchRate::new(0), 0);
    let mut after = |switches, ms: u64| {
        now_ns += ms * 1_000_000;
        (rate.count(switches, now_ns), rate.is_thinned)
    };
    let states = [after(400, 1), after(400, 99), after(1000, 10), after(2000, 100), after(9, 100)];
    assert_eq!(
        states,
        [(false, false), (false, false), (true, true), (false, true), (true, false)]
    );
}
