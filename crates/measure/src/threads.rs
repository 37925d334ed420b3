//! Running one phase on every worker at once.

use std::thread;
use std::time::{Duration, Instant};

use model::Fault;

use crate::stop::StopFlags;

/// Gives each worker a thread until all have finished. The first to fail stops the rest.
pub(crate) fn on_each<W: Send>(
    workers: &mut [W],
    watch: &StopFlags,
    phase: impl Fn(&mut W) -> Result<(), Fault> + Sync,
) -> Result<(), Fault> {
    let phase = |worker: &mut W| phase(worker).inspect(|()| watch.cpus.note());
    if let [only] = workers {
        return phase(only);
    }
    beside_each(workers, watch, phase, || Ok(()))
}

/// As [`on_each`], while the calling thread does `meanwhile`.
pub(crate) fn beside_each<W: Send>(
    workers: &mut [W],
    watch: &StopFlags,
    phase: impl Fn(&mut W) -> Result<(), Fault> + Sync,
    meanwhile: impl FnOnce() -> Result<(), Fault>,
) -> Result<(), Fault> {
    let give_up = |fault: &Fault| watch.give_up(fault.clone());
    thread::scope(|scope| {
        let spawn = |worker| {
            thread::Builder::new()
                .spawn_scoped(scope, || phase(worker).inspect_err(give_up))
                .map_err(|error| Fault::call("starting a thread", error))
                .inspect_err(give_up)
        };
        let threads: Vec<_> = workers.iter_mut().map(spawn).collect();
        let ours = meanwhile().inspect_err(give_up);
        let join = |thread: thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        threads.into_iter().map(|thread| thread.and_then(join)).fold(ours, Result::and)
    })
}

/// Worker `index`'s part of `total`, when `workers` share it as evenly as they can.
pub(crate) fn share(total: u32, workers: u32, index: u32) -> u32 {
    total / workers + u32::from(index < total % workers)
}

/// Frees `resources` on another thread, and waits no longer than `patience` for that. Soft-RoCE holds
/// up the destroying of a queue pair for 50 s if its packets are stuck in a dead link's queue.
pub(crate) fn free_within(resources: impl Send + 'static, patience: Duration, watch: &StopFlags) {
    let start = Instant::now();
    // If no thread can be had, they are freed here with the closure.
    let Ok(freeing) = thread::Builder::new().spawn(move || drop(resources)) else { return };
    while !freeing.is_finished() && start.elapsed() < patience {
        watch.mark_alive();
        thread::sleep(Duration::from_millis(1));
    }
}
