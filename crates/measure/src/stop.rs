//! The flags that tell a running test to stop.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use model::{Fault, Interrupt};
use rdma::verbs::CompletionQueue;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::cpu_log::CpuLog;

/// The longest sleep. It is short so that an interrupt is seen soon, and heartbeats go on.
pub(crate) const MAX_SLEEP: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

#[derive(Default)]
struct State {
    /// Why this end gave up the current test. The next test clears it.
    given_up: Option<Fault>,
    /// The other end has sent `Stop`, and nobody has read that message yet.
    peer_stopped: bool,
    /// Why the control connection ended. It is never cleared.
    connection_lost: Option<Fault>,
    /// When to give up the current test, and with which fault.
    deadline: Option<(Instant, Fault)>,
}

impl State {
    fn reason_to_stop(&self) -> Option<Fault> {
        let stopped = self.peer_stopped.then_some(Fault::Stopped);
        self.given_up.clone().or(stopped).or_else(|| self.connection_lost.clone())
    }
}

/// Tells every thread of a test when to stop: on a signal, when one thread gives up, when the other
/// end stops or goes away, or when a deadline passes.
///
/// A loop calls [`check`](Self::check) on each turn, and [`sleep`](Self::sleep) when it is idle. The
/// thread that reads the control connection sets the flags that concern the other end. A test that
/// has no control connection uses the flags alone.
pub struct StopFlags {
    state: Mutex<State>,
    /// Whether `state` holds a reason to stop. Loops read this, since they must not take a lock.
    must_stop: AtomicBool,
    has_message: AtomicBool,
    /// An eventfd that is readable while `must_stop` or `has_message` is set.
    wakeup: OwnedFd,
    /// The test sets it, and each heartbeat clears it. So an end that is stuck in a call sends no
    /// more heartbeats, and the other end notices.
    is_alive: AtomicBool,
    interrupt: Interrupt,
    /// The CPUs on which the test ran. It is kept here because every thread of a test has the flags.
    pub cpus: CpuLog,
}

impl StopFlags {
    /// Flags that are all clear. Setting `interrupt` stops the test with [`Fault::Interrupted`].
    pub fn new(interrupt: Interrupt) -> Result<Self, Fault> {
        let wakeup = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self {
            state: Mutex::default(),
            must_stop: false.into(),
            has_message: false.into(),
            wakeup: wakeup.map_err(|errno| Fault::call("eventfd", errno))?,
            is_alive: true.into(),
            interrupt,
            cpus: CpuLog::default(),
        })
    }

    /// Fails if the test must stop. It is cheap enough for every turn of a timed loop.
    #[inline]
    pub fn check(&self) -> Result<(), Fault> {
        self.mark_alive();
        if self.must_stop.load(Relaxed) || self.interrupt.load(Relaxed) {
            return self.fail_on(State::reason_to_stop);
        }
        Ok(())
    }

    /// Fails if no further test can run: there was a signal, or the control connection is lost.
    pub fn check_connection(&self) -> Result<(), Fault> {
        self.fail_on(|state| state.connection_lost.clone())
    }

    #[cold]
    fn fail_on(&self, reason: fn(&State) -> Option<Fault>) -> Result<(), Fault> {
        let interrupted = self.interrupt.load(Relaxed).then_some(Fault::Interrupted);
        interrupted.or_else(|| reason(&self.state.lock().unwrap())).map_or(Ok(()), Err)
    }

    /// Keeps the heartbeats going during work that must finish even if the test has stopped.
    #[inline]
    pub fn mark_alive(&self) {
        // If every thread wrote each time, they would fight over the cache line.
        if !self.is_alive.load(Relaxed) {
            self.is_alive.store(true, Relaxed);
        }
    }

    /// Whether a control message from the other end is waiting to be received.
    #[inline]
    pub fn has_message(&self) -> bool {
        self.has_message.load(Relaxed)
    }

    /// Sleeps for at most 20 ms. It wakes early if one of `on` (at most three) is readable, a message
    /// arrives, or the test must stop. Returns whether the first of `on` is readable.
    pub fn sleep(&self, on: &[BorrowedFd<'_>]) -> bool {
        let fd = |index| on.get(index).copied().unwrap_or(self.wakeup.as_fd());
        let mut fds: [_; 4] =
            std::array::from_fn(|i| PollFd::from_borrowed_fd(fd(i), PollFlags::IN));
        // A signal may end the sleep early. That is harmless, since every caller loops.
        let _ = rustix::event::poll(&mut fds[..=on.len()], Some(&MAX_SLEEP));
        !on.is_empty() && !fds[0].revents().is_empty()
    }

    /// Like [`sleep`](Self::sleep), and wakes when `queue` has an event or `other` is readable. A
    /// queue that was not made for sleeping is left out. The caller must poll after each call.
    pub(crate) fn sleep_on_queue(
        &self,
        queue: &CompletionQueue,
        other: Option<BorrowedFd<'_>>,
    ) -> Result<(), Fault> {
        match queue.fd() {
            None => _ = self.sleep(other.as_slice()),
            // Do not sleep yet: a completion that came before the arming causes no event.
            Some(_) if !queue.was_armed() => queue.arm()?,
            Some(fd) => {
                if self.sleep(&[fd, other.unwrap_or(fd)]) && queue.take_event()? {
                    queue.arm()?;
                }
            }
        }
        Ok(())
    }

    /// Calls `poll` until it returns something, the test must stop, or `timeout` passes. `poll` does
    /// its own sleeping, for no longer than [`sleep`](Self::sleep). `doing` describes the wait.
    pub fn await_within<T>(
        &self,
        timeout: Duration,
        doing: &str,
        mut poll: impl FnMut() -> Result<Option<T>, Fault>,
    ) -> Result<T, Fault> {
        let start = Instant::now();
        while start.elapsed() < timeout {
            self.check()?;
            if let Some(found) = poll()? {
                return Ok(found);
            }
        }
        Err(Fault::NoAnswer { doing: doing.into(), ns: model::units::nanos(timeout) })
    }

    /// Makes [`check`](Self::check) fail in every thread of this test. The first fault is kept.
    pub fn give_up(&self, fault: Fault) {
        self.update(|state| _ = state.given_up.get_or_insert(fault));
    }

    /// Forgets that the last test was given up. With a `limit`, the next test is given up with that
    /// fault once that time has passed.
    pub fn restart(&self, limit: Option<(Duration, Fault)>) {
        let deadline =
            limit.and_then(|(after, fault)| Some((Instant::now().checked_add(after)?, fault)));
        self.update(|state| (state.given_up, state.deadline) = (None, deadline));
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock().unwrap();
        let is_set = || self.must_stop.load(Relaxed) || self.has_message();
        let was_set = is_set();
        change(&mut state);
        self.must_stop.store(state.reason_to_stop().is_some(), Relaxed);
        // Neither call can fail on an eventfd that holds 0 or 1.
        let _ = match (was_set, is_set()) {
            (false, true) => rustix::io::write(&self.wakeup, &1u64.to_ne_bytes()),
            (true, false) => rustix::io::read(&self.wakeup, &mut [0; 8]),
            _ => Ok(0),
        };
    }
}

/// For the owner of the control connection. The loops call none of these.
impl StopFlags {
    /// Whether the test has shown that it is alive since the last call.
    pub fn take_alive(&self) -> bool {
        self.is_alive.swap(false, Relaxed)
    }

    /// Gives up the test if the limit of [`restart`](Self::restart) has passed.
    pub fn enforce_deadline(&self) {
        let passed = self.state.lock().unwrap().deadline.take_if(|(at, _)| *at <= Instant::now());
        if let Some((_, fault)) = passed {
            self.give_up(fault);
        }
    }

    /// Records whether any message is waiting to be received, and whether `Stop` is among them.
    pub fn set_waiting_messages(&self, has_message: bool, has_stop: bool) {
        self.update(|state| {
            state.peer_stopped = has_stop;
            self.has_message.store(has_message, Relaxed);
        });
    }

    /// Stops this test and all later ones with `fault`.
    pub fn set_connection_lost(&self, fault: Fault) {
        self.update(|state| _ = state.connection_lost.get_or_insert(fault));
    }

    /// Why the control connection ended, if it has.
    pub fn connection_lost(&self) -> Option<Fault> {
        self.state.lock().unwrap().connection_lost.clone()
    }
}
