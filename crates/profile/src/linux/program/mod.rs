//! Runs a program as our child, so that it notices us as little as possible.
//!
//! The program starts with the signal settings that we started with (`inherited`). Signals that are
//! sent to us are passed on (`relay`), unless they went to the whole process group and the program
//! has had them already (`group`).

#![allow(unsafe_code)]

mod group;
mod inherited;
mod relay;
mod signals;

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use group::GroupWatcher;
pub use inherited::was_ignored;
use relay::SignalRelay;
use rustix::process::{Pid, WaitOptions, getpgid, getpgrp, getpid, set_child_subreaper, wait};

use super::now_ns;
use super::processes::our_children;

/// A helper process that ends because the program did needs a moment to do so.
const LAST_CHILDREN_NS: u64 = 200_000_000;

/// Starts one program, passes signals on to it, and waits for it.
pub(super) struct Supervisor {
    watcher: Option<GroupWatcher>,
    relay: SignalRelay,
}

/// What `wait` has reported about the program so far.
struct Program {
    pid: Pid,
    stopped_by: Option<i32>,
    status: Option<ExitStatus>,
}

impl Supervisor {
    /// Call it on the main thread, before any other starts. From then on no signal but SIGKILL ends
    /// this process, so the result is written whatever becomes of the program.
    pub fn prepare() -> Self {
        signals::block_all();
        keep_childrens_statuses();
        // The program's orphans become our children, which is how we know of them.
        let _ = set_child_subreaper(Some(getpid()));
        let log = |error: &_| log::debug!("cannot watch the process group's signals: {error}");
        Self { watcher: GroupWatcher::start().inspect_err(log).ok(), relay: SignalRelay::default() }
    }

    /// Runs `command` to its end. Returns its status, and the names and ids of the processes that
    /// it started and that still run. Those are left running.
    pub fn run(mut self, command: &mut Command) -> io::Result<(ExitStatus, Vec<(String, i32)>)> {
        // A shell that started us with `exec` leaves us its own children, which are not the
        // program's.
        let not_the_programs = our_children();
        inherited::restore_in(command);
        let early: Vec<_> = signals::pending().filter(|it| it.is_for_the_program()).collect();
        let pid = Pid::from_child(&command.spawn()?);
        early.iter().for_each(|signal| signal.send_to(pid));

        let mut program = Program { pid, stopped_by: None, status: None };
        let status = loop {
            self.receive_until(self.relay.next_due_ns());
            self.pass_on_what_is_due(pid);
            // Both of those may have taken a SIGCHLD, so this comes after them.
            self.reap(&mut program);
            if let Some(status) = program.status {
                break status;
            }
            // The shell learns that its job has stopped only if we stop too.
            if let Some(signal) = program.stopped_by.filter(|_| self.relay.wants_stop(now_ns())) {
                signals::stop_ourselves(signal);
            }
        };

        self.watcher.take().into_iter().for_each(GroupWatcher::end);
        let deadline_ns = now_ns() + LAST_CHILDREN_NS;
        loop {
            let has_children = self.reap(&mut program);
            let mut still_running = if has_children { our_children() } else { Vec::new() };
            still_running.retain(|child| not_the_programs.iter().all(|other| other.1 != child.1));
            if still_running.is_empty() || now_ns() >= deadline_ns {
                return Ok((status, still_running));
            }
            signals::next(Some(deadline_ns));
        }
    }

    /// Waits until a signal comes or the deadline passes, and gives the relay all that have come.
    fn receive_until(&mut self, deadline_ns: Option<u64>) {
        let arrived = signals::next(deadline_ns).into_iter().chain(signals::pending());
        arrived.filter(|it| it.is_for_the_program()).for_each(|it| self.relay.received(it));
    }

    /// Collects the status of every child that has changed state. Returns whether we still have a
    /// child.
    fn reap(&mut self, program: &mut Program) -> bool {
        loop {
            match wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED) {
                Ok(Some((pid, status))) => {
                    let has_ended = status.exited() || status.signaled();
                    self.watcher.take_if(|watcher| has_ended && watcher.pid == pid);
                    if pid == program.pid {
                        program.stopped_by = status.stopping_signal();
                        program.status = has_ended.then(|| ExitStatus::from_raw(status.as_raw()));
                    }
                }
                other => return other.is_ok(),
            }
        }
    }

    fn pass_on_what_is_due(&mut self, program: Pid) {
        let now = now_ns();
        if self.relay.next_due_ns().is_none_or(|due_ns| due_ns > now) {
            return;
        }
        self.relay.seen_in_group(self.watcher.iter_mut().flat_map(GroupWatcher::seen));
        // Our own copies of the group's signals must reach the relay now. If they came later, they
        // would seem to have been sent to us alone.
        self.receive_until(Some(0));
        let shares_our_group = getpgid(Some(program)) == Ok(getpgrp());
        self.relay.due(now, shares_our_group).iter().for_each(|signal| signal.send_to(program));
    }
}

/// Restores the default action of SIGCHLD. A process can inherit it ignored, and the kernel then
/// discards the exit statuses of its children.
pub fn keep_childrens_statuses() {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}
