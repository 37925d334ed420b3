//! Pinning threads to CPUs. A thread's memory then comes from the NUMA node of those CPUs.

use model::{Fault, Role};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::TransferSetup;

/// Where one end's threads may run.
pub(super) enum CpuAffinity {
    /// The CPUs that the user listed. Each thread gets one, in turn.
    Listed(Vec<usize>),
    /// Every thread may use any of these, which are near the device if enough are. The scheduler
    /// can then move a thread away from other tests and from kernel work.
    Near(CpuSet),
}

impl CpuAffinity {
    pub fn new(setup: &TransferSetup<'_>) -> Result<Self, Fault> {
        let allowed =
            sched_getaffinity(None).map_err(|errno| Fault::call("sched_getaffinity", errno))?;
        let is_allowed = |&cpu: &usize| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu);
        let (flag, listed) = match setup.role {
            Role::Client => ("--cpu", &setup.plan.cpus),
            Role::Server => ("--peer-cpu", &setup.plan.peer_cpus),
        };
        if let Some(cpu) = listed.iter().find(|cpu| !is_allowed(cpu)) {
            let why = format!("{flag} names CPU {cpu}, which the {} may not use", setup.role);
            return Err(Fault::unsupported(why));
        }
        if !listed.is_empty() {
            return Ok(Self::Listed(listed.clone()));
        }
        let device = setup.path.end(setup.role).rdma.as_ref().map(|end| &*end.name.device);
        let mut near = CpuSet::new();
        let cpus = device.into_iter().flat_map(inventory::cpus_near);
        cpus.filter(is_allowed).for_each(|cpu| near.set(cpu));
        let is_enough = u64::from(near.count()) >= setup.plan.demand().threads;
        let (count, which) = (near.count(), if is_enough { "those" } else { "any CPU" });
        log::debug!("{count} usable CPUs are near the device, so threads run on {which}");
        Ok(Self::Near(if is_enough { near } else { allowed }))
    }

    /// Runs `work` on the calling thread, pinned as this end's thread number `index`. It restores
    /// the thread's affinity afterwards.
    pub fn pinned<T>(
        &self,
        index: usize,
        work: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let failed = |errno| Fault::call("sched_setaffinity", errno);
        let cpus = match self {
            Self::Near(cpus) => *cpus,
            Self::Listed(cpus) => {
                let mut one = CpuSet::new();
                one.set(cpus[index % cpus.len()]);
                one
            }
        };
        let before = sched_getaffinity(None).map_err(failed)?;
        sched_setaffinity(None, &cpus).map_err(failed)?;
        let result = work();
        sched_setaffinity(None, &before).map_err(failed).and(result)
    }
}
