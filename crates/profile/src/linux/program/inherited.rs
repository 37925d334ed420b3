//! The signal settings and standard streams that this process started with, before Rust's runtime
//! and our own code changed them. The profiled program gets the originals.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use rustix::process::{Signal, set_parent_process_death_signal};

const LAST_SIGNAL: c_int = 64;

/// The kernel's `sigaction`, whose first word is the handler. We make the system calls ourselves,
/// because the C library refuses the two signals that it reserves, and those are inherited too.
type Action = [usize; 4];

#[derive(Clone, Copy)]
struct Inherited {
    /// A bit for each signal. Bit 0 is signal 1.
    ignored: u64,
    blocked: u64,
    /// Whether standard input, output and error were closed. Rust's runtime opens /dev/null for
    /// them.
    is_closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// The C library calls this before `main`, and so before Rust's runtime sets SIGPIPE to be ignored.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = note;

extern "C" fn note() {
    let (mut ignored, mut blocked) = (0, 0u64);
    // SAFETY: the calls change nothing, and write only to places of the size that they expect.
    let is_closed = unsafe {
        for signal in 1..=LAST_SIGNAL {
            let (mut action, new) = (Action::default(), null::<Action>());
            libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut action, 8usize);
            ignored |= u64::from(action[0] == libc::SIG_IGN) << (signal - 1);
        }
        let mask = libc::SYS_rt_sigprocmask;
        libc::syscall(mask, libc::SIG_BLOCK, null::<u64>(), &raw mut blocked, 8usize);
        [0, 1, 2].map(|fd| libc::fcntl(fd, libc::F_GETFD) < 0)
    };
    let _ = INHERITED.set(Inherited { ignored, blocked, is_closed });
}

/// Whether whoever started us chose to have this signal ignored, as nohup does with SIGHUP.
pub fn was_ignored(signal: c_int) -> bool {
    INHERITED.get().is_some_and(|inherited| inherited.ignores(signal))
}

pub(super) fn restore_in(command: &mut Command) {
    let inherited = INHERITED.get().copied();
    let restore = move || {
        // SIGKILL cannot be caught and passed on, so the kernel is asked to kill the program with
        // us.
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        inherited.iter().for_each(Inherited::restore);
        Ok(())
    };
    // SAFETY: between fork and exec it only makes system calls.
    unsafe { command.pre_exec(restore) };
}

impl Inherited {
    fn ignores(&self, signal: c_int) -> bool {
        self.ignored >> (signal - 1) & 1 == 1
    }

    fn restore(&self) {
        // SAFETY: neither action runs code, and the exec that follows needs no standard descriptor.
        unsafe {
            for signal in 1..=LAST_SIGNAL {
                let handler = if self.ignores(signal) { libc::SIG_IGN } else { libc::SIG_DFL };
                let (action, old): (Action, *mut Action) = ([handler, 0, 0, 0], null_mut());
                libc::syscall(libc::SYS_rt_sigaction, signal, &raw const action, old, 8usize);
            }
            let (mask, old) = (libc::SYS_rt_sigprocmask, null_mut::<u64>());
            libc::syscall(mask, libc::SIG_SETMASK, &raw const self.blocked, old, 8usize);
            for (fd, _) in (0..).zip(self.is_closed).filter(|(_, is_closed)| *is_closed) {
                libc::close(fd);
            }
        }
    }
}
