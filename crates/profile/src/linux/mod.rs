//! Recording on Linux. Perf events take the samples, and a preloaded library counts the calls.
//!
//! [`Sampler`] is public so that a test can profile its own threads.

mod access;
mod counter;
mod events;
mod processes;
mod program;
mod record;
mod sampler;
mod unsampled;

pub use access::PerfAccess;
pub use program::{keep_childrens_statuses, was_ignored};
pub use record::{record_command, record_machine, record_process};
pub use sampler::{SampleTarget, Sampler, SamplerOptions};

/// Reads CLOCK_MONOTONIC, which is also the clock of the samples and of the preloaded library.
pub fn now_ns() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn online_cpus() -> Vec<i32> {
    const MOST_CPUS: usize = 1 << 16;
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let cpus = model::units::parse_cpus_below(&list, MOST_CPUS).unwrap_or_else(|_| vec![0]);
    cpus.into_iter().map(|cpu| cpu as i32).collect()
}

/// Samples a second on each CPU. The rate is just off a round number, so that it does not keep step
/// with a timer. It is lower on a machine so large that one thread could not read all the samples.
pub fn default_rate() -> u32 {
    [249, 97].into_iter().find(|rate| *rate as usize * online_cpus().len() <= 16_000).unwrap_or(47)
}
