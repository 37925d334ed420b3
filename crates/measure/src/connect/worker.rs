//! The one loop: a thread's connections, through each phase, over any transport.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use model::fault::observe;
use model::path::Negotiated;
use model::{Fault, Observation, Role, units};

use super::{Event, Setup, Steps, Transport};
use crate::Progress;
use crate::stop::StopFlags;

#[derive(Debug, Default)]
pub struct Tally {
    pub established: u64,
    pub closed: u64,
    pub strangers: u64,
    /// Connections that could not be made or could not carry a message, by fault.
    pub failures: Vec<Observation>,
    /// Faults of connections that had been working.
    pub later_faults: Vec<Observation>,
    /// From the first dial to the last established connection.
    pub span: Option<Range<Instant>>,
    /// For each connection made: from its dial, and with its preparation added.
    pub connect_ns: Vec<u64>,
    pub full_ns: Vec<u64>,
    /// Polls that found nothing.
    pub empty_polls: u64,
    pub negotiated: Option<Negotiated>,
    pub provider: Option<String>,
}

impl Tally {
    pub fn failed(&self) -> u64 {
        self.failures.iter().map(|seen| seen.count).sum()
    }

    pub fn merge(&mut self, other: Self) {
        self.established += other.established;
        self.closed += other.closed;
        self.strangers += other.strangers;
        self.empty_polls += other.empty_polls;
        for (ours, theirs) in
            [(&mut self.failures, other.failures), (&mut self.later_faults, other.later_faults)]
        {
            theirs.into_iter().for_each(|seen| observe(ours, seen.role, seen.fault, seen.count));
        }
        let spans = self.span.take().into_iter().chain(other.span);
        self.span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        self.connect_ns.extend(other.connect_ns);
        self.full_ns.extend(other.full_ns);
        self.negotiated = self.negotiated.or(other.negotiated);
        self.provider = other.provider;
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Prepared,
    Dialing,
    Connected,
    Sending,
    Closing,
    Over,
}

impl State {
    /// What a connection in this state is waiting for, if anything.
    fn awaits(self) -> Option<&'static str> {
        match self {
            Self::Dialing => Some("connecting"),
            Self::Sending => Some("sending a connection's first message"),
            Self::Closing => Some("disconnecting"),
            _ => None,
        }
    }
}

struct Slot {
    state: State,
    preparation: Duration,
    dialed: Instant,
}

pub struct Worker<'a, T> {
    transport: T,
    setup: Setup,
    slots: Vec<Slot>,
    in_flight: usize,
    /// Ours, or at a client the server's.
    pub ports: Vec<u16>,
    pub steps: Steps,
    pub tally: Tally,
    watch: &'a StopFlags,
    progress: &'a Progress,
}

impl<'a, T: Transport> Worker<'a, T> {
    pub fn open(setup: Setup, watch: &'a StopFlags, progress: &'a Progress) -> Result<Self, Fault> {
        let room = setup.capacity;
        let mut steps = Steps::new(room);
        let (connect_ns, full_ns) = (Vec::with_capacity(room), Vec::with_capacity(room));
        Ok(Self {
            transport: T::open(&setup, &mut steps)?,
            setup,
            slots: Vec::with_capacity(room),
            in_flight: 0,
            ports: Vec::new(),
            steps,
            tally: Tally { connect_ns, full_ns, ..Tally::default() },
            watch,
            progress,
        })
    }

    pub fn all(&self) -> Range<usize> {
        0..self.setup.capacity
    }

    /// Where clients reach us, with port 0.
    pub fn address(&self) -> SocketAddr {
        self.transport.address().unwrap_or(self.setup.address)
    }

    pub fn listen(&mut self, port: u16) -> Result<(), Fault> {
        self.ports.push(self.transport.listen(port, &mut self.steps)?);
        Ok(())
    }

    /// Connections take turns over `ports`, which must not be empty.
    pub fn aim(&mut self, ports: &[u16]) -> Result<(), Fault> {
        self.ports = ports.to_vec();
        self.transport.aim(ports, self.watch)
    }

    pub fn prepare(&mut self) -> Result<(), Fault> {
        for _ in self.all() {
            self.watch.check()?;
            let start = Instant::now();
            self.transport.prepare(&mut self.steps)?;
            self.slots.push(Slot {
                state: State::Prepared,
                preparation: start.elapsed(),
                dialed: start,
            });
            self.progress.advance(1);
        }
        Ok(())
    }

    pub fn connect(&mut self, slots: Range<usize>, window: usize) -> Result<(), Fault> {
        self.drive(slots, window, State::Prepared, State::Dialing, |worker, slot| {
            worker.slots[slot].dialed = Instant::now();
            let port = worker.ports[slot % worker.ports.len()];
            worker.transport.dial(slot, port, &mut worker.steps).map(|()| true)
        })
    }

    pub fn send_first(&mut self, slots: Range<usize>, window: usize) -> Result<(), Fault> {
        self.drive(slots, window, State::Connected, State::Sending, |worker, slot| {
            worker.transport.send_first(slot).map(|()| true)
        })
    }

    pub fn hang_up(&mut self, window: usize) -> Result<(), Fault> {
        self.drive(self.all(), window, State::Connected, State::Closing, |worker, slot| {
            worker.transport.hang_up(slot, &mut worker.steps)
        })
    }

    /// Keeps the connections open for a time, asleep, and notices any that are dropped.
    pub fn hold(&mut self, time: Duration) -> Result<(), Fault> {
        let start = Instant::now();
        while start.elapsed() < time {
            if self.turn()?.is_none() {
                self.transport.sleep(self.watch)?;
            }
        }
        Ok(())
    }

    /// Answers the client until `done` and nothing is left to handle. With `patience`, gives up
    /// after that long without an event.
    pub fn serve(
        &mut self,
        done: impl Fn(&Tally) -> bool,
        patience: Option<Duration>,
    ) -> Result<(), Fault> {
        let mut quiet_since = None;
        loop {
            let finished = done(&self.tally);
            if self.turn()?.is_some() {
                quiet_since = None;
            } else if finished {
                return Ok(());
            } else if patience.is_some_and(|most| quiet_for(&mut quiet_since) >= most) {
                let ns = units::nanos(patience.unwrap_or_default());
                return Err(Fault::NoAnswer { doing: "waiting for the client".into(), ns });
            } else {
                self.idle()?;
            }
        }
    }

    /// Frees everything, however the round ended.
    pub fn tear_down(&mut self) {
        for slot in 0..std::mem::take(&mut self.slots).len() {
            self.watch.mark_alive();
            self.transport.destroy(slot, &mut self.steps);
            self.progress.advance(1);
        }
    }

    pub fn close(mut self) -> (Steps, Tally) {
        self.tear_down();
        self.tally.negotiated = self.transport.negotiated();
        self.tally.provider = self.transport.provider();
        self.transport.close(&mut self.steps);
        (self.steps, self.tally)
    }

    /// Starts each of `slots` that is in state `from`, keeping `window` of them in flight. `start`
    /// says whether an answer will come.
    fn drive(
        &mut self,
        slots: Range<usize>,
        window: usize,
        from: State,
        to: State,
        start: impl Fn(&mut Self, usize) -> Result<bool, Fault>,
    ) -> Result<(), Fault> {
        let (mut next, mut quiet_since) = (slots.start, None);
        while next < slots.end || self.in_flight > 0 {
            while next < slots.end && self.in_flight < window {
                self.watch.check()?;
                if self.slots[next].state == from {
                    self.set(next, to);
                    match start(self, next) {
                        Ok(true) => {}
                        Ok(false) => self.set(next, State::Over),
                        Err(fault) => self.fail(next, fault),
                    }
                }
                next += 1;
            }
            let was_in_flight = (self.in_flight, self.tally.failed());
            let had_event = self.turn()?.is_some();
            // Only a success shows that the other end is there: failures alone run the clock down.
            if self.in_flight < was_in_flight.0 && self.tally.failed() == was_in_flight.1 {
                quiet_since = None;
            } else if self.in_flight > 0 && quiet_for(&mut quiet_since) >= self.setup.timeout {
                self.time_out();
                return Err(Fault::Stopped);
            } else if !had_event && self.in_flight > 0 {
                self.idle()?;
            }
        }
        Ok(())
    }

    fn time_out(&mut self) {
        for slot in 0..self.slots.len() {
            if let Some(doing) = self.slots[slot].state.awaits() {
                let ns = units::nanos(self.setup.timeout);
                self.fail(slot, Fault::NoAnswer { doing: doing.into(), ns });
            }
        }
    }

    fn idle(&mut self) -> Result<(), Fault> {
        if self.setup.wait {
            return self.transport.sleep(self.watch);
        }
        self.tally.empty_polls += 1;
        // The kernel's workers do much of a handshake, and may need this very CPU.
        std::thread::yield_now();
        Ok(())
    }

    /// Handles one event, if there is one.
    fn turn(&mut self) -> Result<Option<()>, Fault> {
        self.watch.check()?;
        let Some(event) = self.transport.next_event(&mut self.steps)? else { return Ok(None) };
        match (self.setup.role, event) {
            (_, Event::Advanced) | (Role::Server, Event::Echoed(_)) => {}
            (_, Event::Stranger) => self.tally.strangers += 1,
            (Role::Server, Event::Established(_)) => self.tally.established += 1,
            (Role::Server, Event::Closed(_)) => self.tally.closed += 1,
            (Role::Server, Event::Failed(_, fault)) => {
                observe(&mut self.tally.failures, Role::Server, fault, 1);
            }
            (Role::Client, Event::Established(slot)) => self.establish(slot),
            (Role::Client, Event::Echoed(slot)) if self.slots[slot].state == State::Sending => {
                self.set(slot, State::Connected);
            }
            (Role::Client, Event::Echoed(_)) => {}
            (Role::Client, Event::Closed(slot)) if self.slots[slot].state == State::Closing => {
                self.tally.closed += 1;
                self.set(slot, State::Over);
            }
            (Role::Client, Event::Closed(slot)) => {
                self.fail(slot, Fault::peer_lost("it closed a data connection"));
            }
            (Role::Client, Event::Failed(slot, fault)) => self.fail(slot, fault),
        }
        Ok(Some(()))
    }

    fn establish(&mut self, slot: usize) {
        let Slot { state: State::Dialing, preparation, dialed } = self.slots[slot] else { return };
        let now = Instant::now();
        self.tally.established += 1;
        self.tally.connect_ns.push(units::nanos(now - dialed));
        self.tally.full_ns.push(units::nanos(now - dialed + preparation));
        self.tally.span = Some(self.slots[0].dialed..now);
        self.set(slot, State::Connected);
    }

    fn fail(&mut self, slot: usize, fault: Fault) {
        let list = match self.slots[slot].state {
            State::Over => return,
            State::Prepared | State::Dialing => &mut self.tally.failures,
            State::Sending => {
                self.tally.established -= 1;
                &mut self.tally.failures
            }
            State::Connected | State::Closing => &mut self.tally.later_faults,
        };
        observe(list, Role::Client, fault, 1);
        self.set(slot, State::Over);
    }

    fn set(&mut self, slot: usize, state: State) {
        let was = std::mem::replace(&mut self.slots[slot].state, state);
        if was.awaits().is_some() {
            self.in_flight -= 1;
            self.progress.advance(1);
        }
        self.in_flight += usize::from(state.awaits().is_some());
    }
}

/// How long it has been quiet, starting the clock at the first asking.
fn quiet_for(since: &mut Option<Instant>) -> Duration {
    since.get_or_insert_with(Instant::now).elapsed()
}
