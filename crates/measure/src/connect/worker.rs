//! The loop that takes one thread's connections through each phase, over any transport.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use model::fault::observe;
use model::path::Negotiated;
use model::{Fault, Observation, Role, units};

use super::{ConnectSetup, ConnectTransport, ConnectionEvent, StepTimings};
use crate::Progress;
use crate::stop::StopFlags;

/// What became of the connections of one thread, or of several after [`Self::merge`].
#[derive(Debug, Default)]
pub struct ConnectionStats {
    /// Connections that were made. At a client, those that then failed to carry a message are left
    /// out.
    pub established: u64,
    /// Connections that were closed in good order.
    pub closed: u64,
    /// Requests and datagrams that were refused, because they were not the test's or were too many.
    pub rejected: u64,
    /// Connections that could not be made or could not carry a message, by fault.
    pub failures: Vec<Observation>,
    /// Faults of connections that had been working.
    pub later_faults: Vec<Observation>,
    /// The time from starting the first connection until the last one was established.
    pub span: Option<Range<Instant>>,
    /// For each connection that was made, the time from its start until it was established.
    pub connect_ns: Vec<u64>,
    /// The same times, each with the time for preparing that connection added.
    pub full_ns: Vec<u64>,
    /// Polls that found nothing.
    pub empty_polls: u64,
    /// The path settings that the connections really got, where they are known.
    pub negotiated: Option<Negotiated>,
    /// The dat.conf entry that was used, with uDAPL.
    pub provider: Option<String>,
}

impl ConnectionStats {
    /// How many connections failed.
    pub fn failed(&self) -> u64 {
        self.failures.iter().map(|seen| seen.count).sum()
    }

    /// Adds another thread's.
    pub fn merge(&mut self, other: Self) {
        self.established += other.established;
        self.closed += other.closed;
        self.rejected += other.rejected;
        self.empty_polls += other.empty_polls;
        observe_all(&mut self.failures, other.failures);
        observe_all(&mut self.later_faults, other.later_faults);
        let spans = self.span.take().into_iter().chain(other.span);
        self.span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        self.connect_ns.extend(other.connect_ns);
        self.full_ns.extend(other.full_ns);
        self.negotiated = self.negotiated.or(other.negotiated);
        self.provider = other.provider;
    }
}

/// Adds `more` to the faults that were `seen`.
pub(super) fn observe_all(seen: &mut Vec<Observation>, more: Vec<Observation>) {
    more.into_iter().for_each(|it| observe(seen, it.role, it.fault, it.count));
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Prepared,
    Connecting,
    Connected,
    Sending,
    Closing,
    Over,
}

impl State {
    /// What a connection in this state is waiting for, if anything.
    fn awaits(self) -> Option<&'static str> {
        match self {
            Self::Connecting => Some("connecting"),
            Self::Sending => Some("sending a connection's first message"),
            Self::Closing => Some("disconnecting"),
            _ => None,
        }
    }
}

struct Slot {
    state: State,
    preparation: Duration,
    started: Instant,
}

/// One thread's connections, at either end.
///
/// A client calls `set_server_ports`, `prepare`, `connect`, `send_first` and `disconnect`, in that
/// order. A server calls `listen`, `prepare` and `serve`. Both end with `close`. The failure of one
/// connection is counted in [`Self::stats`], and only a fault that ends the whole round is
/// returned.
pub struct ConnectWorker<'a, T> {
    transport: T,
    setup: ConnectSetup,
    slots: Vec<Slot>,
    in_flight: usize,
    /// The ports on which the server listens.
    pub ports: Vec<u16>,
    /// The counts and the faults so far.
    pub stats: ConnectionStats,
    stop: &'a StopFlags,
    progress: &'a Progress,
}

impl<'a, T: ConnectTransport> ConnectWorker<'a, T> {
    /// Opens the transport, and reserves all the memory that the timed phases need.
    pub fn open(
        setup: ConnectSetup,
        stop: &'a StopFlags,
        progress: &'a Progress,
    ) -> Result<Self, Fault> {
        let room = setup.capacity;
        let (connect_ns, full_ns) = (Vec::with_capacity(room), Vec::with_capacity(room));
        Ok(Self {
            transport: T::open(&setup, &mut StepTimings::new(room))?,
            setup,
            slots: Vec::with_capacity(room),
            in_flight: 0,
            ports: Vec::new(),
            stats: ConnectionStats { connect_ns, full_ns, ..ConnectionStats::default() },
            stop,
            progress,
        })
    }

    /// The slots of all the connections.
    pub fn all(&self) -> Range<usize> {
        0..self.setup.capacity
    }

    /// The address at which clients reach us, with port 0.
    pub fn address(&self) -> SocketAddr {
        self.transport.address().unwrap_or(self.setup.address)
    }

    /// Adds a listener on `port`, or on any free port if that is 0.
    pub fn listen(&mut self, port: u16) -> Result<(), Fault> {
        self.ports.push(self.transport.listen(port)?);
        Ok(())
    }

    /// Sets the ports to connect to, which the connections use in turn. There must be at least one.
    pub fn set_server_ports(&mut self, ports: &[u16]) -> Result<(), Fault> {
        self.ports = ports.to_vec();
        self.transport.set_server_ports(ports, self.stop)
    }

    /// Makes the id and the queue pair or socket of every connection.
    pub fn prepare(&mut self) -> Result<(), Fault> {
        for _ in self.all() {
            self.stop.check()?;
            let started = Instant::now();
            self.transport.prepare()?;
            let preparation = started.elapsed();
            self.slots.push(Slot { state: State::Prepared, preparation, started });
            self.progress.advance(1);
        }
        Ok(())
    }

    /// Connects `slots`, with at most `window` of them in flight.
    pub fn connect(&mut self, slots: Range<usize>, window: usize) -> Result<(), Fault> {
        self.drive(slots, window, State::Prepared, State::Connecting, |worker, slot| {
            worker.slots[slot].started = Instant::now();
            let port = worker.ports[slot % worker.ports.len()];
            worker.transport.start_connect(slot, port).map(|()| true)
        })
    }

    /// Sends a first message on each connected one of `slots` and waits for its echo, with at most
    /// `window` in flight.
    pub fn send_first(&mut self, slots: Range<usize>, window: usize) -> Result<(), Fault> {
        self.drive(slots, window, State::Connected, State::Sending, |worker, slot| {
            worker.transport.send_first(slot).map(|()| true)
        })
    }

    /// Closes every connection that is open, with at most `window` in flight.
    pub fn disconnect(&mut self, window: usize) -> Result<(), Fault> {
        self.drive(self.all(), window, State::Connected, State::Closing, |worker, slot| {
            worker.transport.disconnect(slot)
        })
    }

    /// Sleeps for `time` with the connections open, and records any that the other end drops.
    pub fn hold(&mut self, time: Duration) -> Result<(), Fault> {
        let start = Instant::now();
        while start.elapsed() < time {
            if !self.handle_event()? {
                self.transport.sleep(self.stop)?;
            }
        }
        Ok(())
    }

    /// Answers the client until `done` returns true and no event is left. With a `timeout`, it
    /// fails after that long without an event.
    pub fn serve(
        &mut self,
        done: impl Fn(&ConnectionStats) -> bool,
        timeout: Option<Duration>,
    ) -> Result<(), Fault> {
        let mut quiet_since = None;
        loop {
            let finished = done(&self.stats);
            if self.handle_event()? {
                quiet_since = None;
            } else if finished {
                return Ok(());
            } else if timeout.is_some_and(|most| quiet_for(&mut quiet_since) >= most) {
                let ns = units::nanos(timeout.unwrap_or_default());
                return Err(Fault::NoAnswer { doing: "waiting for the client".into(), ns });
            } else {
                self.idle()?;
            }
        }
    }

    /// Frees every connection, whatever its state.
    pub fn tear_down(&mut self) {
        for slot in 0..std::mem::take(&mut self.slots).len() {
            self.stop.mark_alive();
            self.transport.destroy(slot);
            self.progress.advance(1);
        }
    }

    /// Frees everything that is left, and returns what was measured.
    pub fn close(mut self) -> (StepTimings, ConnectionStats) {
        self.tear_down();
        self.stats.negotiated = self.transport.negotiated();
        self.stats.provider = self.transport.provider();
        (self.transport.close(), self.stats)
    }

    /// Calls `start` for each of `slots` that is in state `from`, and moves it to state `to`. It
    /// keeps at most `window` in flight, and returns when none is. `start` returns whether an
    /// answer will come.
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
                self.stop.check()?;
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
            let was_in_flight = (self.in_flight, self.stats.failed());
            let had_event = self.handle_event()?;
            // Only a success restarts the deadline, because a failure does not show that the other
            // end is there.
            if self.in_flight < was_in_flight.0 && self.stats.failed() == was_in_flight.1 {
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
            return self.transport.sleep(self.stop);
        }
        self.stats.empty_polls += 1;
        // Kernel threads do much of a handshake, and may need our CPU.
        std::thread::yield_now();
        Ok(())
    }

    /// Handles one event, and returns whether there was one.
    fn handle_event(&mut self) -> Result<bool, Fault> {
        self.stop.check()?;
        let Some(event) = self.transport.next_event()? else { return Ok(false) };
        let is_server = self.setup.role == Role::Server;
        let state = |slot: usize| self.slots[slot].state;
        match event {
            ConnectionEvent::Rejected => self.stats.rejected += 1,
            ConnectionEvent::Established(_) if is_server => self.stats.established += 1,
            ConnectionEvent::Closed(_) if is_server => self.stats.closed += 1,
            ConnectionEvent::Failed(_, fault) if is_server => {
                observe(&mut self.stats.failures, Role::Server, fault, 1);
            }
            ConnectionEvent::Established(slot) => self.establish(slot),
            ConnectionEvent::Echoed(slot) if !is_server && state(slot) == State::Sending => {
                self.set(slot, State::Connected);
            }
            ConnectionEvent::Closed(slot) if state(slot) == State::Closing => {
                self.stats.closed += 1;
                self.set(slot, State::Over);
            }
            ConnectionEvent::Closed(slot) => self.fail(slot, crate::closed_by_peer()),
            ConnectionEvent::Failed(slot, fault) => self.fail(slot, fault),
            ConnectionEvent::Advanced | ConnectionEvent::Echoed(_) => {}
        }
        Ok(true)
    }

    fn establish(&mut self, slot: usize) {
        let Slot { state: State::Connecting, preparation, started } = self.slots[slot] else {
            return;
        };
        let now = Instant::now();
        self.stats.established += 1;
        self.stats.connect_ns.push(units::nanos(now - started));
        self.stats.full_ns.push(units::nanos(now - started + preparation));
        self.stats.span = Some(self.slots[0].started..now);
        self.set(slot, State::Connected);
    }

    fn fail(&mut self, slot: usize, fault: Fault) {
        let list = match self.slots[slot].state {
            State::Over => return,
            State::Prepared | State::Connecting => &mut self.stats.failures,
            State::Sending => {
                self.stats.established -= 1;
                &mut self.stats.failures
            }
            State::Connected | State::Closing => &mut self.stats.later_faults,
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

/// The time since `since`, which is set to now if it is empty.
fn quiet_for(since: &mut Option<Instant>) -> Duration {
    since.get_or_insert_with(Instant::now).elapsed()
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;
    use crate::connect::transport::HandshakeData;

    /// Answers every request with the next event, except on these two ports.
    const REFUSING_PORT: u16 = 1;
    const SILENT_PORT: u16 = 2;

    #[derive(Default)]
    struct NullTransport {
        events: VecDeque<ConnectionEvent>,
        most_in_flight: usize,
    }

    impl ConnectTransport for NullTransport {
        fn open(_: &ConnectSetup, _: &mut StepTimings) -> Result<Self, Fault> {
            Ok(Self::default())
        }

        fn listen(&mut self, port: u16) -> Result<u16, Fault> {
            Ok(port)
        }

        fn prepare(&mut self) -> Result<(), Fault> {
            Ok(())
        }

        fn start_connect(&mut self, slot: usize, port: u16) -> Result<(), Fault> {
            self.events.extend(match port {
                SILENT_PORT => None,
                REFUSING_PORT => Some(ConnectionEvent::Failed(slot, Fault::protocol("refused"))),
                _ => Some(ConnectionEvent::Established(slot)),
            });
            self.most_in_flight = self.most_in_flight.max(self.events.len());
            Ok(())
        }

        fn send_first(&mut self, slot: usize) -> Result<(), Fault> {
            self.events.push_back(ConnectionEvent::Echoed(slot));
            Ok(())
        }

        fn disconnect(&mut self, slot: usize) -> Result<bool, Fault> {
            self.events.push_back(ConnectionEvent::Closed(slot));
            Ok(true)
        }

        fn next_event(&mut self) -> Result<Option<ConnectionEvent>, Fault> {
            Ok(self.events.pop_front())
        }

        fn sleep(&mut self, _: &StopFlags) -> Result<(), Fault> {
            Ok(())
        }

        fn destroy(&mut self, _: usize) {}

        fn close(self) -> StepTimings {
            StepTimings::default()
        }
    }

    /// Takes 100 connections through every phase, 7 at a time. Also returns the most in flight.
    fn run(ports: &[u16], timeout: Duration) -> (Result<(), Fault>, ConnectionStats, usize) {
        let address = SocketAddr::from(([127, 0, 0, 1], 0));
        let setup = ConnectSetup {
            role: Role::Client,
            qp_type: model::QpType::Rc,
            capacity: 100,
            wait: false,
            timeout,
            address,
            peer_address: address,
            port: None,
            peer_port: None,
            service: Default::default(),
            provider: None,
            handshake_data: HandshakeData { request: Vec::new(), reply: Vec::new() },
            first_message: None,
        };
        let (stop, progress) = (StopFlags::new(Default::default()).unwrap(), Progress::default());
        let mut worker = ConnectWorker::<NullTransport>::open(setup, &stop, &progress).unwrap();
        worker.set_server_ports(ports).and_then(|()| worker.prepare()).unwrap();
        let sent = worker.connect(0..100, 7).and_then(|()| worker.send_first(0..100, 7));
        let ended = sent.and_then(|()| worker.disconnect(7));
        let most_in_flight = worker.transport.most_in_flight;
        (ended, worker.close().1, most_in_flight)
    }

    #[test]
    fn the_window_is_kept_and_a_refusal_costs_only_its_own_connection() {
        let (ended, stats, most_in_flight) = run(&[10, 11, 12, REFUSING_PORT], Duration::MAX);
        assert_eq!((ended, most_in_flight), (Ok(()), 7));
        assert_eq!((stats.established, stats.connect_ns.len()), (75, 75));
        assert_eq!((stats.closed, stats.failed()), (75, 25));
    }

    #[test]
    fn silence_fails_the_connections_in_flight_and_starts_no_more() {
        let (ended, stats, _) = run(&[SILENT_PORT], Duration::from_millis(1));
        assert_eq!((ended, stats.established, stats.failed()), (Err(Fault::Stopped), 0, 7));
        assert!(matches!(stats.failures[0].fault, Fault::NoAnswer { .. }));
    }
}
