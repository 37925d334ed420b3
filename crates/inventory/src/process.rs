//! This process: where it runs, what it has loaded and what it may hold.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use model::machine::ProcessLimits;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities};

pub(super) fn name_and_kernel() -> (String, String) {
    let uname = rustix::system::uname();
    (uname.nodename().to_string_lossy().into(), uname.release().to_string_lossy().into())
}

pub fn host_name() -> String {
    name_and_kernel().0
}

pub(super) fn limits() -> ProcessLimits {
    ProcessLimits {
        memlock_bytes: getrlimit(Resource::Memlock).current.filter(|_| !may_lock_anything()),
        open_files: getrlimit(Resource::Nofile).current,
    }
}

/// As they were ahead of `raise_soft_limits`, and so as other programs get them.
pub(super) fn inherited_limits() -> ProcessLimits {
    static INHERITED: OnceLock<ProcessLimits> = OnceLock::new();
    *INHERITED.get_or_init(limits)
}

fn may_lock_anything() -> bool {
    has_any(CapabilitySet::IPC_LOCK)
}

pub(super) fn may_profile_anything() -> bool {
    has_any(CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN)
}

/// These count only outside a user namespace, where every user id maps to itself.
fn has_any(wanted: CapabilitySet) -> bool {
    let has_it = |sets: CapabilitySets| sets.effective.intersects(wanted);
    let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    capabilities(None).is_ok_and(has_it) && (map.is_empty() || map.contains("4294967295"))
}

const RAISED: [Resource; 2] = [Resource::Nofile, Resource::Memlock];
static UNRAISED: LazyLock<[Rlimit; 2]> = LazyLock::new(|| RAISED.map(getrlimit));

/// So that another program runs, or fails, as it would have from the same shell.
pub fn restore_limits_in(command: &mut Command) {
    let limits = *UNRAISED;
    let restore = move || {
        RAISED
            .into_iter()
            .zip(limits)
            .try_for_each(|(resource, limit)| Ok(setrlimit(resource, limit)?))
    };
    #[allow(unsafe_code)]
    // SAFETY: between fork and exec it only makes system calls.
    unsafe {
        command.pre_exec(restore)
    };
}

/// The user and system time of the children that have been waited for.
pub fn children_cpu_ns() -> [u64; 2] {
    #[allow(unsafe_code)]
    // SAFETY: all zeros is a valid `rusage`, and the call only writes it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .map(|time| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000)
}

/// Takes all the files and locked memory that this process is entitled to. The usual soft limit of
/// 1,024 files is there for programs that call `select`, and would stop 1,000 TCP connections.
pub fn raise_soft_limits() {
    inherited_limits();
    LazyLock::force(&UNRAISED);
    for resource in RAISED {
        let maximum = getrlimit(resource).maximum;
        // If this fails the limit stays, and is named should it be reached.
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
}

/// Call before the first thread starts, so that `return_free_memory` can reach what threads free.
/// glibc would give them up to eight heaps a core. Those stay mapped at their largest, and the
/// kernel may fill them with huge pages.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: it may be called at any time, from any thread.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // The default, which glibc raises whenever a large block is freed, unless it was set.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 10);
    }
}

/// glibc keeps what has been freed, so a server would stay as large as its busiest moment.
pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: it may be called at any time, from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The versions of the RDMA libraries loaded so far.
pub fn libraries() -> BTreeMap<String, String> {
    versions(&std::fs::read_to_string("/proc/self/maps").unwrap_or_default())
}

/// rdma-core has no call for its version, but puts it in the file's name.
fn versions(maps: &str) -> BTreeMap<String, String> {
    let files = maps.lines().filter_map(|line| line.rsplit_once('/')?.1.split_once(".so."));
    files
        .filter(|(name, _)| matches!(*name, "libibverbs" | "librdmacm" | "libdat2"))
        .map(|(name, version)| (name.to_owned(), version.to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_come_from_file_names() {
        let maps = "7f00-7f01 r-xp 0 08:01 1 /usr/lib/libibverbs.so.1.14.44.0\n\
                    7f02-7f03 r-xp 0 08:01 2 /usr/lib/libc.so.6\n7f04-7f05 rw-p 0 00:00 0\n";
        let found: Vec<_> = super::versions(maps).into_iter().collect();
        assert_eq!(found, [("libibverbs".to_owned(), "1.14.44.0".to_owned())]);
    }
}
