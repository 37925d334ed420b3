//! The CPUs on which a test's threads ran.

use std::collections::BTreeSet;
use std::sync::Mutex;

use model::placement::Placement;
use model::{Path, Role};

/// Collects the CPUs on which the threads of the current test were seen.
#[derive(Default)]
pub struct CpuLog(Mutex<BTreeSet<u32>>);

impl CpuLog {
    /// Adds the calling thread's CPU. It takes a lock, so it is never called in a timed loop.
    pub(crate) fn note(&self) {
        let cpu = rustix::thread::sched_getcpu() as u32;
        self.0.lock().unwrap().insert(cpu);
    }

    /// Returns where this end of the last test ran, and empties the log.
    pub fn take(&self, path: &Path, role: Role) -> Placement {
        let device = path.end(role).rdma.as_ref().map(|end| &*end.name.device);
        inventory::placement(std::mem::take(&mut self.0.lock().unwrap()), device)
    }
}
