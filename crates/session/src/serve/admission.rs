//! Holding clients and their tests to the server's limits, and noting who shared it with whom.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use measure::StopFlags;
use model::limits::{Demand, Limit, Limits};
use model::{Fault, Test};

#[derive(Default)]
struct Ledger {
    clients: u64,
    in_use: [u64; 3],
    running: u64,
    ever_started: u64,
}

pub(super) struct Admission {
    pub limits: Limits,
    ledger: Mutex<Ledger>,
}

const SHARED: [Limit; 3] = [Limit::Connections, Limit::Memory, Limit::Threads];

fn amounts(demand: Demand) -> [u64; 3] {
    [demand.connections, demand.memory_bytes, demand.threads]
}

/// A client's place, until dropped.
pub(super) struct Seat<'a>(&'a Admission);

/// A test's share, until dropped.
pub(super) struct Ticket<'a> {
    admission: &'a Admission,
    held: [u64; 3],
    /// Tests that had ended before this one began.
    ended_before: u64,
    pub waited: Duration,
}

impl Admission {
    pub fn new(limits: Limits) -> Self {
        Self { limits, ledger: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.ledger.lock().unwrap().clients == 0
    }

    pub fn seat(&self) -> Result<Seat<'_>, Fault> {
        let (mut ledger, allowed) = (self.ledger.lock().unwrap(), self.limits.clients);
        if ledger.clients >= allowed {
            let in_use = ledger.clients;
            return Err(Fault::OverLimit {
                limit: Limit::Clients,
                asked: in_use + 1,
                allowed,
                in_use,
            });
        }
        ledger.clients += 1;
        Ok(Seat(self))
    }

    /// Refuses at once what could never fit, and waits up to `patience` for room for the rest.
    pub fn admit(
        &self,
        test: &Test,
        watch: &StopFlags,
        patience: Duration,
    ) -> Result<Ticket<'_>, Fault> {
        if test.least_ns() >= self.limits.time_ns {
            return Err(self.overtime(test.least_ns()));
        }
        let held = amounts(test.demand());
        self.fits(held, [0; 3])?;
        let (start, mut waited) = (Instant::now(), Duration::ZERO);
        loop {
            let mut ledger = self.ledger.lock().unwrap();
            match self.fits(held, ledger.in_use) {
                Ok(()) => {
                    let ended_before = ledger.ever_started - ledger.running;
                    ledger.in_use.iter_mut().zip(held).for_each(|(in_use, held)| *in_use += held);
                    ledger.running += 1;
                    ledger.ever_started += 1;
                    return Ok(Ticket { admission: self, held, ended_before, waited });
                }
                Err(fault) if waited >= patience => return Err(fault),
                Err(_) => drop(ledger),
            }
            watch.check()?;
            watch.sleep(&[]);
            waited = start.elapsed();
        }
    }

    pub fn overtime(&self, asked: u64) -> Fault {
        Fault::OverLimit { limit: Limit::Time, asked, allowed: self.limits.time_ns, in_use: 0 }
    }

    fn fits(&self, asked: [u64; 3], in_use: [u64; 3]) -> Result<(), Fault> {
        let allowed = amounts(self.limits.total);
        match (0..SHARED.len()).find(|&i| asked[i].saturating_add(in_use[i]) > allowed[i]) {
            Some(i) => Err(Fault::OverLimit {
                limit: SHARED[i],
                asked: asked[i],
                allowed: allowed[i],
                in_use: in_use[i],
            }),
            None => Ok(()),
        }
    }
}

impl Ticket<'_> {
    /// How many other tests have run at some time during this one.
    pub fn shared_with(&self) -> u64 {
        self.admission.ledger.lock().unwrap().ever_started - self.ended_before - 1
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut ledger = self.admission.ledger.lock().unwrap();
        ledger.in_use.iter_mut().zip(self.held).for_each(|(in_use, held)| *in_use -= held);
        ledger.running -= 1;
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.ledger.lock().unwrap().clients -= 1;
    }
}
