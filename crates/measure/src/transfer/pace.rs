//! What the loops share: the clock, when to stop, the rate limit, and what to do when idle.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use model::Fault;

use super::channel::Sleep;
use crate::stop::StopFlags;

/// The CPU's own counter where that is steady, calibrated once; else the system's monotonic clock.
static CLOCK: LazyLock<quanta::Clock> = LazyLock::new(quanta::Clock::new);

#[derive(Clone, Copy)]
pub(super) struct Stopwatch {
    clock: &'static quanta::Clock,
    start: u64,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { clock: &CLOCK, start: CLOCK.raw() }
    }

    #[inline]
    pub fn ns(&self) -> u64 {
        self.clock.delta_as_nanos(self.start, self.clock.raw())
    }
}

/// How many messages the other end's thread sent, once it has said.
pub(super) struct Expected(AtomicU64);

impl Expected {
    pub fn unknown() -> Self {
        Self(u64::MAX.into())
    }

    pub fn set(&self, messages: u64) {
        self.0.store(messages.min(u64::MAX - 1), Relaxed);
    }

    #[inline]
    pub fn get(&self) -> Option<u64> {
        Some(self.0.load(Relaxed)).filter(|&messages| messages != u64::MAX)
    }
}

/// One thread's terms for one pass. Times are on `clock`, which all of an end's threads share.
#[derive(Clone, Copy)]
pub(super) struct Pace<'a> {
    pub clock: Stopwatch,
    /// The pass ends at whichever comes first.
    pub count: u64,
    pub time_ns: u64,
    /// Between messages, under a rate limit.
    pub gap_ns: Option<f64>,
    pub lanes: usize,
    pub reliable: bool,
    /// The longest that nothing may happen while something should.
    pub patience_ns: u64,
    pub lost_after_ns: u64,
    pub idle: Idle,
    pub watch: &'a StopFlags,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Idle {
    Sleep,
    /// Poll, and offer the CPU to others after this many empty polls in a row.
    Poll {
        yield_after: u32,
    },
}

impl Idle {
    /// A software device's work is done by kernel threads, which may need this very CPU. With an
    /// adapter, a yield would only add to a round trip.
    pub fn new(wait: bool, device: Option<&str>) -> Self {
        match device.map(inventory::is_software) {
            _ if wait => Self::Sleep,
            Some(true) => Self::Poll { yield_after: 1 },
            Some(false) => Self::Poll { yield_after: 1 << 14 },
            None => Self::Poll { yield_after: 1 << 6 },
        }
    }
}

impl Pace<'_> {
    /// How many messages may have been started `ns` into the pass.
    #[inline]
    pub fn allowance(&self, ns: u64) -> u64 {
        self.gap_ns.map_or(u64::MAX, |gap| ((ns as f64 / gap) as u64).saturating_add(1))
    }

    /// After the `misses`-th empty poll in a row.
    #[inline]
    pub fn rest(&self, channel: &mut impl Sleep, misses: u32) -> Result<(), Fault> {
        self.watch.check()?;
        match self.idle {
            Idle::Sleep => return channel.sleep(self.watch),
            Idle::Poll { yield_after } if misses & (yield_after - 1) == 0 => {
                std::thread::yield_now()
            }
            Idle::Poll { .. } => {}
        }
        Ok(())
    }

    /// While the rate limit holds the next message back.
    pub fn dawdle(&self) -> Result<(), Fault> {
        match self.idle {
            Idle::Sleep => {
                let quarter = self.gap_ns.unwrap_or(0.0) / 4.0;
                std::thread::sleep(Duration::from_nanos(quarter.min(1e7) as u64));
            }
            Idle::Poll { .. } => std::thread::yield_now(),
        }
        self.watch.check()
    }

    pub fn no_answer(&self, doing: &str) -> Fault {
        Fault::NoAnswer { doing: doing.into(), ns: self.patience_ns }
    }
}
