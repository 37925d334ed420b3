//! Receives signals by keeping them blocked and taking them one by one. This shows who sent each,
//! needs no handlers, and works even for a signal that is ignored.

use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use libc::{SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH};
use rustix::process::Pid;

use crate::linux::now_ns;

/// One signal. It has no padding, so that the watcher can send it to us as bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct ReceivedSignal {
    pub number: c_int,
    /// `si_code`, which is positive if the kernel sent it.
    pub code: c_int,
    /// The sender's process id, or 0 for the kernel.
    pub sender: i64,
    /// What `sigqueue` sent with it.
    pub value: u64,
    pub at_ns: u64,
}

impl ReceivedSignal {
    /// False for signals about ourselves: our children, our failed writes and our CPU limit.
    pub fn is_for_the_program(&self) -> bool {
        let is_about_us = self.code > 0 && [libc::SIGCHLD, libc::SIGXCPU].contains(&self.number);
        !is_about_us && self.sender != i64::from(std::process::id())
    }

    /// A terminal sends these to its whole foreground group.
    pub fn is_from_a_terminal(&self) -> bool {
        let of_keys = [SIGINT, SIGQUIT, SIGWINCH].contains(&self.number);
        self.code == libc::SI_KERNEL && (of_keys || self.is_stop())
    }

    pub fn is_stop(&self) -> bool {
        [SIGTSTP, SIGTTIN, SIGTTOU].contains(&self.number)
    }

    /// The kernel queues every real-time signal, while it may merge two of any other kind.
    pub fn is_real_time(&self) -> bool {
        self.number >= libc::SIGRTMIN()
    }

    /// `pid` must be a child that has not been waited for, so that no other process can have its
    /// id.
    pub fn send_to(&self, pid: Pid) {
        let (pid, value) = (pid.as_raw_pid(), libc::sigval { sival_ptr: self.value as _ });
        // SAFETY: the value is only carried, and never read as an address.
        unsafe {
            match self.code {
                libc::SI_QUEUE => libc::sigqueue(pid, self.number, value),
                _ => libc::kill(pid, self.number),
            }
        };
    }
}

fn all() -> libc::sigset_t {
    // SAFETY: all zeros is a valid set, and the call only fills it.
    unsafe {
        let mut set = zeroed();
        libc::sigfillset(&mut set);
        set
    }
}

/// Blocks all signals in this thread and in those that it starts. A crash of our own still ends us.
pub(super) fn block_all() {
    // SAFETY: the set is initialised.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &all(), null_mut()) };
}

/// Waits for a signal. Returns `None` at the deadline, or if this process was stopped and
/// continued.
pub(super) fn next(deadline_ns: Option<u64>) -> Option<ReceivedSignal> {
    let timeout = deadline_ns.map(|ns| ns.saturating_sub(now_ns())).map(|ns| libc::timespec {
        tv_sec: (ns / 1_000_000_000) as _,
        tv_nsec: (ns % 1_000_000_000) as _,
    });
    // SAFETY: all zeros is a valid `siginfo_t`, and its fields are plain numbers.
    unsafe {
        let mut info: libc::siginfo_t = zeroed();
        let number =
            libc::sigtimedwait(&all(), &mut info, timeout.as_ref().map_or(null(), |it| it));
        (number > 0).then(|| ReceivedSignal {
            number,
            code: info.si_code,
            sender: if info.si_code > 0 { 0 } else { info.si_pid().into() },
            value: info.si_value().sival_ptr as u64,
            at_ns: now_ns(),
        })
    }
}

/// The signals that have already arrived. Their number is limited, so that a flood cannot hold the
/// caller for ever.
pub(super) fn pending() -> impl Iterator<Item = ReceivedSignal> {
    std::iter::from_fn(|| next(Some(0))).take(1024)
}

/// Stops this process with `signal`, and returns when it is continued.
pub(super) fn stop_ourselves(signal: c_int) {
    // SAFETY: all zeros is an empty set, and the default action runs no code of ours.
    unsafe {
        let mut set = zeroed();
        libc::sigaddset(&mut set, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
    }
    block_all();
}
