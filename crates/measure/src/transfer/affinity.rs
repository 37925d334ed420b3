//! Keeping a thread, and so the memory that it first touches, on chosen CPUs.

use model::{Fault, Role};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::Setup;

/// Where one end's threads may run.
pub(super) enum Placement {
    /// One CPU each, in turn.
    Listed(Vec<usize>),
    /// Any of those near the device, so that other tests and the kernel can make way.
    Near(CpuSet),
}

impl Placement {
    pub fn new(setup: &Setup<'_>) -> Result<Self, Fault> {
        let allowed =
            sched_getaffinity(None).map_err(|errno| Fault::call("sched_getaffinity", errno))?;
        let is_allowed = |&cpu: &usize| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu);
        let (flag, listed) = match setup.role {
            Role::Client => ("--cpu", &setup.plan.cpus),
            Role::Server => ("--peer-cpu", &setup.plan.peer_cpus),
        };
        if let Some(cpu) = listed.iter().find(|cpu| !is_allowed(cpu)) {
            return Err(Fault::unsupported(format!(
                "{flag} names CPU {cpu}, which the {} may not use",
                setup.role
            )));
        }
        if !listed.is_empty() {
            return Ok(Self::Listed(listed.clone()));
        }
        let device = setup.path.end(setup.role).rdma.as_ref().map(|end| &*end.name.device);
        let mut near = CpuSet::new();
        device
            .into_iter()
            .flat_map(inventory::cpus_near)
            .filter(is_allowed)
            .for_each(|cpu| near.set(cpu));
        let is_enough = u64::from(near.count()) >= setup.plan.demand().threads;
        Ok(Self::Near(if is_enough { near } else { allowed }))
    }

    /// Runs `work` on the calling thread as the end's thread number `index`, then lets it go again.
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
