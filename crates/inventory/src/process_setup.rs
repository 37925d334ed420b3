//! Prepares our own process: its limits, and how its allocator keeps memory.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const RAISED: [Resource; 2] = [Resource::Nofile, Resource::Memlock];
/// The limits of `RAISED` as they were before we raised them.
static UNRAISED: LazyLock<[Rlimit; 2]> = LazyLock::new(|| RAISED.map(getrlimit));

/// Raises the soft limits on open files and locked memory to the hard limits.
///
/// The usual soft limit of 1,024 files protects programs that call `select`. It would stop a test
/// with 1,000 TCP connections.
pub fn raise_soft_limits() {
    // Both remember the limits at their first call, so they must be called before the change.
    crate::process::inherited_limits();
    LazyLock::force(&UNRAISED);
    for resource in RAISED {
        let maximum = getrlimit(resource).maximum;
        // If this fails the limit stays, and a finding names it should a run reach it.
        if let Err(error) = setrlimit(resource, Rlimit { current: maximum, maximum }) {
            log::debug!("cannot raise the limit {resource:?}: {error}");
        }
    }
}

/// Undoes [`raise_soft_limits`] for a child, so that it runs, or fails, as it would from the shell.
pub fn restore_limits_in(command: &mut Command) {
    let limits = *UNRAISED;
    let restore = move || {
        let mut each = RAISED.into_iter().zip(limits);
        each.try_for_each(|(resource, limit)| Ok(setrlimit(resource, limit)?))
    };
    // SAFETY: between fork and exec it only makes system calls.
    unsafe { command.pre_exec(restore) };
}

/// Makes all threads use one heap, so that [`return_free_memory`] can reach what they free. Call it
/// before the first thread starts.
///
/// glibc would make up to eight heaps for each core. Those stay mapped at their largest size, and
/// the kernel may fill them with huge pages.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it may be called at any time, from any thread.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // This is the default. Setting it stops glibc from raising it when a large block is freed.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 10);
    }
}

/// Gives freed memory back to the kernel. Without this, a server would stay as large as it was at
/// its busiest moment.
pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it may be called at any time, from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}
