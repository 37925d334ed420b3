//! What a running test must notice: a signal, the other end stopping, or its going away.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use model::Fault;
use protocol::Message;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::cpu_log::CpuLog;

/// Set from outside, by a signal handler for one, to end a run early.
pub type Interrupt = Arc<AtomicBool>;

/// No sleep is longer, so that an interrupt is seen and a heartbeat earned.
const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// The ends take turns, so a longer queue is a flood.
const MOST_MAIL: usize = 32;

#[derive(Default)]
struct State {
    mail: VecDeque<Message>,
    /// For good.
    lost: Option<Fault>,
    /// Until the next test.
    given_up: Option<Fault>,
    deadline: Option<(Instant, Fault)>,
}

impl State {
    fn alarm(&self) -> Option<Fault> {
        let stopped = self.mail.contains(&Message::Stop).then_some(Fault::Stopped);
        self.given_up.clone().or(stopped).or_else(|| self.lost.clone())
    }
}

pub struct Watch {
    state: Mutex<State>,
    /// Copies of the state, for loops that must not take a lock.
    alarmed: AtomicBool,
    has_mail: AtomicBool,
    /// Readable while either is set.
    bell: OwnedFd,
    /// Set by the test and taken by the heartbeat, so that an end stuck in a call falls silent.
    pulse: AtomicBool,
    interrupt: Interrupt,
    /// Here because every thread of a test has the watch.
    pub cpus: CpuLog,
}

impl Watch {
    pub fn new(interrupt: Interrupt) -> Result<Self, Fault> {
        let bell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self {
            state: Mutex::default(),
            alarmed: false.into(),
            has_mail: false.into(),
            bell: bell.map_err(|errno| Fault::call("eventfd", errno))?,
            pulse: true.into(),
            interrupt,
            cpus: CpuLog::default(),
        })
    }

    /// Whether to go on. Cheap enough for every turn of a loop.
    #[inline]
    pub fn check(&self) -> Result<(), Fault> {
        self.pulse();
        if self.alarmed.load(Relaxed) || self.is_interrupted() { self.why() } else { Ok(()) }
    }

    /// Whether another test may follow. That the last one was given up does not matter.
    pub fn check_connection(&self) -> Result<(), Fault> {
        let interrupted = self.is_interrupted().then_some(Fault::Interrupted);
        interrupted.or_else(|| self.state.lock().unwrap().lost.clone()).map_or(Ok(()), Err)
    }

    #[cold]
    fn why(&self) -> Result<(), Fault> {
        let interrupted = self.is_interrupted().then_some(Fault::Interrupted);
        interrupted.or_else(|| self.state.lock().unwrap().alarm()).map_or(Ok(()), Err)
    }

    /// Shows life during work that must be finished whatever happens.
    #[inline]
    pub fn pulse(&self) {
        // Threads would fight over the cache line if each wrote every time.
        if !self.pulse.load(Relaxed) {
            self.pulse.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Relaxed)
    }

    /// Sleeps until one of at most three descriptors is readable, there is news, or a nap is over.
    /// Returns whether the first of them is readable.
    pub fn sleep(&self, on: &[BorrowedFd<'_>]) -> bool {
        let fd = |index| on.get(index).copied().unwrap_or(self.bell.as_fd());
        let mut fds: [_; 4] =
            std::array::from_fn(|i| PollFd::from_borrowed_fd(fd(i), PollFlags::IN));
        // Being woken early by a signal is harmless: every caller loops.
        let _ = rustix::event::poll(&mut fds[..=on.len()], Some(&NAP));
        !on.is_empty() && !fds[0].revents().is_empty()
    }

    /// Calls `poll` until it gives something. `poll` does its own sleeping, for a nap at most.
    pub fn await_within<T>(
        &self,
        patience: Duration,
        doing: &str,
        mut poll: impl FnMut() -> Result<Option<T>, Fault>,
    ) -> Result<T, Fault> {
        let start = Instant::now();
        while start.elapsed() < patience {
            self.check()?;
            if let Some(found) = poll()? {
                return Ok(found);
            }
        }
        Err(Fault::NoAnswer { doing: doing.into(), ns: model::units::nanos(patience) })
    }

    /// Makes `check` fail in every thread of this test.
    pub fn give_up(&self, fault: Fault) {
        self.update(|state| _ = state.given_up.get_or_insert(fault));
    }

    /// Starts afresh, to give up with `fault` once `limit` has passed.
    pub fn restart(&self, limit: Option<(Duration, Fault)>) {
        let deadline =
            limit.and_then(|(after, fault)| Some((Instant::now().checked_add(after)?, fault)));
        self.update(|state| (state.given_up, state.deadline) = (None, deadline));
    }

    #[inline]
    fn is_interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }

    pub(super) fn take_pulse(&self) -> bool {
        self.pulse.swap(false, Relaxed)
    }

    pub(super) fn enforce_deadline(&self) {
        let passed = self.state.lock().unwrap().deadline.take_if(|(at, _)| *at <= Instant::now());
        if let Some((_, fault)) = passed {
            self.give_up(fault);
        }
    }

    pub(super) fn deliver(&self, message: Message) -> Result<(), Fault> {
        self.update(|state| {
            if state.mail.len() >= MOST_MAIL {
                return Err(Fault::protocol("it sent control messages out of turn"));
            }
            state.mail.push_back(message);
            Ok(())
        })
    }

    pub(super) fn lose(&self, fault: Fault) {
        self.update(|state| _ = state.lost.get_or_insert(fault));
    }

    /// What arrived before the connection was lost can still be read.
    pub(super) fn take_mail(&self) -> Result<Option<Message>, Fault> {
        self.update(|state| match state.mail.pop_front() {
            None => state.lost.clone().map_or(Ok(None), Err),
            message => Ok(message),
        })
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock().unwrap();
        let was_ringing = self.alarmed.load(Relaxed) || self.has_mail();
        let result = change(&mut state);
        let (alarmed, has_mail) = (state.alarm().is_some(), !state.mail.is_empty());
        self.alarmed.store(alarmed, Relaxed);
        self.has_mail.store(has_mail, Relaxed);
        // Neither call can fail on an eventfd that holds 0 or 1.
        let _ = match (was_ringing, alarmed || has_mail) {
            (false, true) => rustix::io::write(&self.bell, &1u64.to_ne_bytes()),
            (true, false) => rustix::io::read(&self.bell, &mut [0; 8]),
            _ => Ok(0),
        };
        result
    }
}
