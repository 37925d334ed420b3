//! Estimates, from one run, how much a figure would differ if the same test were run again.
//!
//! Each estimate is called an *error*. It is the standard deviation of the figure's logarithm, so
//! 0.03 is about 3%.
//!
//! The spread of the samples within one run is not enough for this. They all share the same CPUs,
//! caches and neighbours, and the next run may not. So the constants for one machine were fitted to
//! repeated runs over loopback TCP, and `cargo xtask bench noise` checks them against new runs. The
//! constants for adapters, for connections between two machines and for a program's wall time are
//! assumptions.

use model::connect::ConnectResult;
use model::transfer::{BandwidthRow, LatencyRow, Setting};
use model::{Distribution, Host, Report};

/// The error of a steady run whose pace is set by the link or by `--rate`.
const PACED: f64 = 0.005;
/// The error of a steady run in which adapters do the work.
const ON_ADAPTERS: f64 = 0.018;
/// The error of a steady run in which CPUs do the work. Their speed depends on what else uses their
/// cores and caches.
const IN_SOFTWARE: f64 = 0.045;
/// The error of a run in which CPUs do the work, and which is too short to show its own spread.
const BRIEF_IN_SOFTWARE: f64 = 0.12;
/// A run is cut into slices of time. This share of the spread between the slices is also seen
/// between runs.
const OF_SLICES: f64 = 0.7;
/// For a run without slices, this share of the spread between single samples is used instead.
const OF_SAMPLES: f64 = 0.3;
/// Traffic that reaches this share of the link rate or of `--rate` is limited by that, not by a
/// CPU.
const PACED_SHARE: f64 = 0.9;

/// The total of errors that are independent of each other.
fn combined<const N: usize>(errors: [f64; N]) -> f64 {
    errors.iter().map(|it| it * it).sum::<f64>().sqrt()
}

fn has_software_device(setting: &Setting, report: &Report) -> bool {
    let ends = report.ends_of(setting).unwrap_or_default();
    setting.via.is_rdma() && ends.iter().any(Host::is_software_device)
}

fn is_on_adapters(setting: &Setting, report: &Report) -> bool {
    setting.via.is_rdma() && !has_software_device(setting, report)
}

fn is_one_machine(report: &Report) -> bool {
    report.path.as_ref().is_some_and(|path| path.same_machine)
}

/// The error of a run that is completely steady.
fn least(setting: &Setting, report: &Report) -> f64 {
    if is_on_adapters(setting, report) { ON_ADAPTERS } else { IN_SOFTWARE }
}

/// The standard deviation divided by the mean. It needs at least three values.
fn spread(values: &[f64]) -> Option<f64> {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|it| (it / mean - 1.0) * (it / mean - 1.0)).sum();
    Some((squares / (count - 1.0)).sqrt()).filter(|it| values.len() >= 3 && it.is_finite())
}

/// Estimates the spread from p90, because a single stall would dominate the real standard
/// deviation. In a normal distribution, p90 is 1.28 deviations above the median.
fn spread_of_samples(ns: &Distribution) -> f64 {
    (ns.p90.max(ns.p50).max(1) as f64 / ns.p50.max(1) as f64).ln() / 1.28
}

/// The share of the time for which a polling thread had no CPU, beyond the 5% that interrupts may
/// take. A run that shares its CPUs can be steady and still be far from the next run.
fn cpu_shortage(setting: &Setting, report: &Report) -> f64 {
    // A thread that sleeps, or that yields to a software device, is without a CPU on purpose.
    if setting.wait || has_software_device(setting, report) {
        return 0.0;
    }
    let cpu = [setting.client_cpu, setting.server_cpu][setting.initiator as usize];
    (0.95 - cpu.threads / f64::from(setting.threads.max(1))).clamp(0.0, 0.5)
}

/// The error that a shortage of CPU adds to a test in which the two ends wait for each other.
fn of_short_waits(setting: &Setting, report: &Report) -> f64 {
    // A busy machine that holds both ends may put them on one CPU, which is several times slower.
    cpu_shortage(setting, report) * if is_one_machine(report) { 2.0 } else { 0.3 }
}

/// The same for a test of connections. That records no CPU time, so the figure is taken from the
/// run's latency test.
fn of_busy_machine(report: &Report) -> f64 {
    report.latency.iter().map(|row| of_short_waits(&row.setting, report)).fold(0.0, f64::max)
}

pub(super) fn of_median_round_trip(row: &LatencyRow, report: &Report) -> f64 {
    let (setting, ns) = (&row.setting, &row.round_trip_ns);
    let slices: Vec<f64> = row.slice_medians_ns.iter().map(|&ns| ns as f64).collect();
    let within = match spread(&slices) {
        Some(spread) => OF_SLICES * spread,
        None if ns.count < 3 => BRIEF_IN_SOFTWARE,
        None => OF_SAMPLES * spread_of_samples(ns),
    };
    let shortage = of_short_waits(setting, report);
    let median = row.median();
    let unknown_rank =
        if median.likely > median.least { median.likely / median.least - 1.0 } else { 0.0 };
    combined([least(setting, report), within, shortage, unknown_rank])
}

/// Returns `None` if there are fewer than 300 samples, because fewer than three are then above p99.
pub(super) fn of_p99(row: &LatencyRow, report: &Report) -> Option<f64> {
    let ns = &row.round_trip_ns;
    let tail = (ns.p999.max(ns.p90).max(1) as f64 / ns.p90.max(1) as f64).ln() / 2.0;
    (ns.count >= 300).then(|| combined([of_median_round_trip(row, report), OF_SAMPLES * tail]))
}

pub(super) fn of_bandwidth(row: &BandwidthRow, report: &Report) -> f64 {
    let setting = &row.setting;
    let rates: Vec<f64> = row.intervals.iter().map(|it| it.messages_per_second).collect();
    let within = spread(&rates).map(|spread| OF_SLICES * spread);
    let of_limit = row.rate_limit_bits_per_second.map(|it| row.bits_per_second / it as f64);
    if [row.link_share, of_limit].into_iter().flatten().any(|share| share >= PACED_SHARE) {
        return combined([PACED, within.unwrap_or(ON_ADAPTERS)]);
    }
    let brief = if is_on_adapters(setting, report) { ON_ADAPTERS } else { BRIEF_IN_SOFTWARE };
    combined([least(setting, report), within.unwrap_or(brief), 0.6 * cpu_shortage(setting, report)])
}

/// The error that a test of connections has because it lasts only `ns`. The shorter it is, the more
/// it depends on the state of the CPUs at that moment.
fn of_briefness(ns: f64, report: &Report) -> f64 {
    const MOST: f64 = 0.5;
    let is_software = report.hosts.iter().any(Host::is_software_device);
    let of_one_second = match report.via {
        Some(via) if via.is_rdma() && !is_software => 0.01,
        _ if is_one_machine(report) => 0.07,
        _ => 0.025,
    };
    (of_one_second / (ns / 1e9).sqrt()).min(MOST)
}

pub(super) fn of_connect_time(ns: &Distribution, report: &Report) -> f64 {
    let briefness = of_briefness(ns.count as f64 * ns.mean, report);
    let within = OF_SAMPLES * spread_of_samples(ns);
    combined([IN_SOFTWARE, within, briefness / 3.0, of_busy_machine(report)])
}

/// The rate is a single reading with no spread of its own. So this uses the spread of the
/// connections that were made one at a time.
pub(super) fn of_connect_rate(result: &ConnectResult, per_second: f64, report: &Report) -> f64 {
    let borrowed = result.alone.as_ref().map_or(0.0, |alone| spread_of_samples(&alone.ns));
    let briefness = of_briefness(result.established as f64 / per_second * 1e9, report);
    combined([IN_SOFTWARE, OF_SAMPLES * borrowed, briefness, of_busy_machine(report)])
}

/// A program's wall time is a single reading. The time to start the program is taken to vary by 5
/// ms.
pub(super) fn of_wall_time(ns: u64) -> f64 {
    const START_NS: f64 = 5e6;
    combined([IN_SOFTWARE, START_NS / ns as f64])
}

/// A cluster's pair records no spread, so its error is a constant. With enough pairs, their
/// [`scatter`] may raise it.
pub(super) fn of_pair(is_on_adapters: bool) -> f64 {
    if is_on_adapters { ON_ADAPTERS } else { BRIEF_IN_SOFTWARE }
}

/// A pair makes only a few connections, so its connection rate has twice the error of a brief run.
pub(super) const OF_PAIRS_CONNECTIONS: f64 = 2.0 * BRIEF_IN_SOFTWARE;

/// The median of many pairs averages out the differences between them. It keeps the error `of_one`
/// pair, because whatever causes that may move all pairs together.
pub(super) fn of_median_of_pairs(of_one: f64, values: impl Iterator<Item = f64>) -> f64 {
    let logarithms: Vec<f64> = values.map(f64::ln).filter(|it| it.is_finite()).collect();
    let count = logarithms.len().max(1) as f64;
    combined([of_one, 1.25 * scatter(logarithms) / count.sqrt()])
}

/// Estimates the standard deviation of values of which up to half may be faulty. It uses the
/// narrowest range that holds half of the values, which in a normal distribution is 1.35 deviations
/// wide.
pub(super) fn scatter(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let half = values.windows(values.len().div_ceil(2).max(3));
    let narrowest = half.map(|it| it[it.len() - 1] - it[0]).reduce(f64::min);
    narrowest.filter(|_| values.len() > 3).unwrap_or(0.0) / 1.35
}

/// How many standard errors a change must exceed to be more than noise, when `count` figures are
/// judged. It is chosen so that only one comparison in 40 shows any figure as worse by chance.
pub(super) fn errors_of_chance(count: usize) -> f64 {
    (4.0 + 2.0 * (count.max(1) as f64).ln()).sqrt()
}
