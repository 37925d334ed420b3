//! Recording on Linux. Perf events take the samples, and a preloaded library counts the calls.
//!
//! [`Sampler`] is public so that a test can profile its own threads.

mod access;
mod counted_calls;
mod counter;
mod event_set;
mod events;
mod processes;
mod program;
mod record;
mod sampler;
mod stalls;
mod switch_rate;
mod unsampled;

pub use access::PerfAccess;
pub use event_set::SampleTarget;
pub use program::{keep_childrens_statuses, was_ignored};
pub use record::{record_command, record_machine, record_process};
use rustix::time::ClockId;
pub use sampler::{Sampler, SamplerOptions};

pub use crate::threads::SampledPart;

/// Samples a second. It is just off a round number, so that it does not keep step with a timer.
const USUAL_RATE: u32 = 249;

/// Reads CLOCK_MONOTONIC, which is also the clock of the samples and of the preloaded library.
pub fn now_ns() -> u64 {
    clock_ns(ClockId::Monotonic)
}

fn clock_ns(clock: ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn online_cpus() -> Vec<i32> {
    const MOST_CPUS: usize = 1 << 16;
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let cpus = model::units::parse_cpus_below(&list, MOST_CPUS).unwrap_or_else(|_| vec![0]);
    cpus.into_iter().map(|cpu| cpu as i32).collect()
}

/// Samples a second on each CPU. If that is fewer than usual, a sentence says why.
///
/// One thread must be able to read all the samples, and the kernel has a limit of its own.
pub fn default_rate() -> (u32, Option<String>) {
    let cpus = online_cpus().len();
    let limit = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate");
    let limit = limit.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(u32::MAX);
    rate_for(cpus, limit)
}

fn rate_for(cpus: usize, kernel_limit: u32) -> (u32, Option<String>) {
    const MOST_READ_A_SECOND: usize = 16_000;
    let readable =
        [USUAL_RATE, 97].into_iter().find(|rate| *rate as usize * cpus <= MOST_READ_A_SECOND);
    let (rate, why) = match readable.unwrap_or(47) {
        rate if rate > kernel_limit => {
            (kernel_limit.max(1), "the sysctl kernel.perf_event_max_sample_rate".to_owned())
        }
        rate => (rate, format!("this host's {cpus} CPUs")),
    };
    let note = format!("Sampling was lowered to {rate} a second, because of {why}. --rate sets it");
    (rate, (rate < USUAL_RATE).then_some(note))
}

#[test]
fn a_lower_rate_comes_with_its_reason() {
    assert_eq!(rate_for(64, 100_000), (249, None));
    let (rate, note) = rate_for(128, 100_000);
    assert!(rate == 97 && note.unwrap().contains("128 CPUs"));
    let (rate, note) = rate_for(8, 100);
    assert!(rate == 100 && note.unwrap().contains("perf_event_max_sample_rate"));
}
