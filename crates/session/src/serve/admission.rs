//! Holds clients and their tests to the server's limits, and counts the tests that ran together.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use itertools::izip;
use measure::{PeerLink, StopFlags};
use model::limits::{Demand, Limit, Limits};
use model::{Fault, Test};

#[derive(Default)]
struct Usage {
    clients: u64,
    /// What the running tests hold of each of [`SHARED`].
    in_use: [u64; 3],
    running: u64,
    ever_started: u64,
}

pub(super) struct Admission {
    limits: Limits,
    usage: Mutex<Usage>,
}

/// The limits that apply to all running tests together.
const SHARED: [Limit; 3] = [Limit::Connections, Limit::Memory, Limit::Threads];

fn amounts(demand: Demand) -> [u64; 3] {
    [demand.connections, demand.memory_bytes, demand.threads]
}

/// Counts as one client until it is dropped.
pub(super) struct ClientSlot<'a>(&'a Admission);

/// Holds a test's share of the limits until it is dropped.
pub(super) struct Reservation<'a> {
    admission: &'a Admission,
    held: [u64; 3],
    /// 1, or 0 for a probe, which is too small to disturb another test.
    tests: u64,
    /// How many tests had ended before this one began.
    ended_before: u64,
    /// How long the test waited for room.
    pub waited: Duration,
}

impl Admission {
    pub fn new(limits: Limits) -> Self {
        Self { limits, usage: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.usage.lock().unwrap().clients == 0
    }

    pub fn admit_client(&self) -> Result<ClientSlot<'_>, Fault> {
        let (mut usage, allowed) = (self.usage.lock().unwrap(), self.limits.clients);
        if usage.clients >= allowed {
            let (in_use, asked) = (usage.clients, usage.clients + 1);
            return Err(Fault::OverLimit { limit: Limit::Clients, asked, allowed, in_use });
        }
        usage.clients += 1;
        Ok(ClientSlot(self))
    }

    /// Reserves what `test` needs. A test that could never fit is refused at once. Any other waits
    /// for room, for as long as the link's timeout.
    pub fn admit(&self, test: &Test, link: &dyn PeerLink) -> Result<Reservation<'_>, Fault> {
        let (flags, timeout) = (link.stop_flags(), link.timeout());
        if test.least_ns() >= self.limits.time_ns {
            return Err(self.overtime(test.least_ns()));
        }
        let held = amounts(test.demand());
        self.fits(held, [0; 3])?;
        let (start, mut waited) = (Instant::now(), Duration::ZERO);
        loop {
            let mut usage = self.usage.lock().unwrap();
            match self.fits(held, usage.in_use) {
                Ok(()) => {
                    let ended_before = usage.ever_started - usage.running;
                    usage.in_use.iter_mut().zip(held).for_each(|(in_use, held)| *in_use += held);
                    let tests = u64::from(!test.is_probe());
                    usage.running += tests;
                    usage.ever_started += tests;
                    return Ok(Reservation { admission: self, held, tests, ended_before, waited });
                }
                Err(fault) if waited >= timeout => return Err(fault),
                Err(_) => drop(usage),
            }
            flags.check()?;
            flags.sleep(&[]);
            waited = start.elapsed();
        }
    }

    /// Reserves what all of `tests` need, or nothing.
    pub fn admit_all(
        &self,
        tests: &[Test],
        link: &dyn PeerLink,
    ) -> Result<Vec<Reservation<'_>>, Fault> {
        tests.iter().map(|test| self.admit(test, link)).collect()
    }

    /// From now on, `flags` stop the test when it reaches the time limit.
    pub fn start_time_limit(&self, flags: &StopFlags) {
        let most = self.limits.time_ns;
        flags.restart(Some((Duration::from_nanos(most), self.overtime(most))));
    }

    fn overtime(&self, asked: u64) -> Fault {
        Fault::OverLimit { limit: Limit::Time, asked, allowed: self.limits.time_ns, in_use: 0 }
    }

    fn fits(&self, asked: [u64; 3], in_use: [u64; 3]) -> Result<(), Fault> {
        let allowed = amounts(self.limits.total);
        for (limit, asked, allowed, in_use) in izip!(SHARED, asked, allowed, in_use) {
            if asked.saturating_add(in_use) > allowed {
                return Err(Fault::OverLimit { limit, asked, allowed, in_use });
            }
        }
        Ok(())
    }
}

impl Reservation<'_> {
    /// How many other tests have run at some time during this one.
    pub fn shared_with(&self) -> u64 {
        self.admission.usage.lock().unwrap().ever_started - self.ended_before - self.tests
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut usage = self.admission.usage.lock().unwrap();
        usage.in_use.iter_mut().zip(self.held).for_each(|(in_use, held)| *in_use -= held);
        usage.running -= self.tests;
    }
}

impl Drop for ClientSlot<'_> {
    fn drop(&mut self) {
        self.0.usage.lock().unwrap().clients -= 1;
    }
}
