//! Keeps the list of processes fresh, in a thread of its own.
//!
//! The kernel asks the adapter about every queue pair that it lists, so a list of 100,000 takes
//! many seconds.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use inventory::{ProcessHoldings, read_processes};
use model::monitor::top::{ProcessActivity, TopResult};
use model::units;

/// The thread rests this many times as long as the last list took.
const REST_FACTOR: u32 = 4;

struct ProcessList {
    read: Instant,
    processes: Vec<ProcessHoldings>,
    missing_because: Option<String>,
}

/// The latest list. Its thread ends once this is dropped.
pub struct ProcessLister(Arc<Mutex<Option<ProcessList>>>);

impl ProcessLister {
    /// Reads the list at most once in `interval`.
    pub fn start(interval: Duration) -> std::io::Result<Self> {
        let latest = Arc::default();
        let shared = Arc::downgrade(&latest);
        std::thread::Builder::new().spawn(move || keep_listing(&shared, interval))?;
        Ok(Self(latest))
    }

    /// Adds the latest list to `top`, if there is one yet. It does not wait.
    pub fn add_to(&self, top: &mut TopResult) {
        let latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(list) = &*latest else { return };
        top.processes = list.processes.iter().map(|it| it.activity.clone()).collect();
        // A process's devices stay together, and the kernel comes last.
        top.processes
            .sort_by_key(|it| (it.pid.is_none(), it.pid, it.command.clone(), it.device.len()));
        top.processes.retain(|it| top.ports.iter().any(|port| port.name.device == it.device));
        top.processes_age_ns = Some(units::nanos(list.read.elapsed()));
        top.processes_missing_because.clone_from(&list.missing_because);
    }
}

fn keep_listing(shared: &Weak<Mutex<Option<ProcessList>>>, interval: Duration) {
    // The list is then read just ahead of each sample, and not just after it.
    let mut rest = interval / 4;
    loop {
        let read = Instant::now();
        let (mut processes, missing_because) = read_processes();
        let Some(shared) = shared.upgrade() else { return };
        let mut latest = shared.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(before) = &*latest {
            processes
                .iter_mut()
                .for_each(|it| add_rates(it, &before.processes, read - before.read));
        }
        *latest = Some(ProcessList { read, processes, missing_because });
        drop(latest);
        let took = read.elapsed();
        std::thread::sleep(
            (interval - std::mem::take(&mut rest)).saturating_sub(took).max(took * REST_FACTOR),
        );
    }
}

/// Gives rates only if the same sets of counters covered the process both times.
fn add_rates(now: &mut ProcessHoldings, before: &[ProcessHoldings], time: Duration) {
    let owner = |it: &ProcessActivity| (it.pid, it.device.clone());
    let ids = |it: &ProcessHoldings| it.counter_sets.iter().map(|set| set.id).collect::<Vec<_>>();
    if now.counter_sets.is_empty() {
        return;
    }
    let Some(before) =
        before.iter().find(|it| owner(&it.activity) == owner(&now.activity) && ids(it) == ids(now))
    else {
        return;
    };
    [now.activity.sent_bits_per_second, now.activity.received_bits_per_second] =
        [0, 1].map(|way| {
            let sets = now.counter_sets.iter().zip(&before.counter_sets);
            let rises = sets
                .map(|(now, before)| Some(now.bytes[way].checked_sub(before.bytes[way])? as f64));
            Some((rises.sum::<Option<f64>>()? * 8.0 / time.as_secs_f64()).round())
        });
}

#[cfg(test)]
mod tests {
    use inventory::CounterSet;

    use super::*;

    fn process(sets: &[(u32, u64)]) -> ProcessHoldings {
        let counter_sets =
            sets.iter().map(|&(id, sent)| CounterSet { id, bytes: [sent, 0] }).collect();
        ProcessHoldings { activity: ProcessActivity::default(), counter_sets }
    }

    #[test]
    fn a_process_has_a_rate_only_from_the_same_counters_twice() {
        let rate = |before: &[(u32, u64)], now: &[(u32, u64)]| {
            let mut now = process(now);
            add_rates(&mut now, &[process(before)], Duration::from_secs(2));
            now.activity.sent_bits_per_second
        };
        assert_eq!(rate(&[(1, 100), (2, 0)], &[(1, 300), (2, 50)]), Some(1000.0));
        assert_eq!(rate(&[], &[]), None);
        assert_eq!(rate(&[(1, 100)], &[(1, 300), (2, 50)]), None);
        assert_eq!(rate(&[(1, 100)], &[(1, 99)]), None);
    }
}
