//! Facts about this process: where it runs, which libraries it has loaded, and its limits.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use model::machine::ProcessLimits;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities};

pub fn name_and_kernel() -> (String, String) {
    let uname = rustix::system::uname();
    (uname.nodename().to_string_lossy().into(), uname.release().to_string_lossy().into())
}

/// The machine's name as `uname` gives it, without asking DNS.
pub fn host_name() -> String {
    name_and_kernel().0
}

pub fn limits() -> ProcessLimits {
    let may_lock_anything = has_any(CapabilitySet::IPC_LOCK);
    ProcessLimits {
        memlock_bytes: getrlimit(Resource::Memlock).current.filter(|_| !may_lock_anything),
        open_files: getrlimit(Resource::Nofile).current,
    }
}

/// The limits before `raise_soft_limits` changed them. Other programs of this user get these.
pub fn inherited_limits() -> ProcessLimits {
    static INHERITED: OnceLock<ProcessLimits> = OnceLock::new();
    *INHERITED.get_or_init(limits)
}

pub fn may_profile_anything() -> bool {
    has_any(CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN)
}

/// The kernel honours these capabilities only outside a user namespace. There, `uid_map` has one
/// range that covers every user id.
fn has_any(wanted: CapabilitySet) -> bool {
    let has_it = |sets: CapabilitySets| sets.effective.intersects(wanted);
    let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    capabilities(None).is_ok_and(has_it) && (map.is_empty() || map.contains("4294967295"))
}

/// The user time and the system time, in that order, of the children that have been waited for.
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

/// The version of each RDMA library that this process has loaded so far, by its name.
pub fn libraries() -> BTreeMap<String, String> {
    versions(&std::fs::read_to_string("/proc/self/maps").unwrap_or_default())
}

/// rdma-core has no call that gives its version, but it puts the version in the file's name.
fn versions(maps: &str) -> BTreeMap<String, String> {
    let files = maps.lines().filter_map(|line| line.rsplit_once('/')?.1.split_once(".so."));
    let ours = files.filter(|(name, _)| matches!(*name, "libibverbs" | "librdmacm" | "libdat2"));
    ours.map(|(name, version)| (name.to_owned(), version.to_owned())).collect()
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
