//! Which of a port's counters give its traffic. Each array holds what was sent, and then what
//! was received.

use inventory::INTERFACE_TRAFFIC;
use knowledge::counters::Traffic::{self, *};
use knowledge::counters::find;
use model::monitor::history::PortHistory;
use model::monitor::series::CounterSeries;

/// A rate this far above the link's is a misreading. A little above, it is only that the adapter
/// updates its counters in steps.
const MOST_OF_LINK: f64 = 1.25;

fn counters(port: &PortHistory, kind: Traffic) -> impl Iterator<Item = &CounterSeries> {
    let is_wanted = move |name: &str| find(name).is_some_and(|it| it.traffic == Some(kind));
    port.counters.iter().filter(move |(name, _)| is_wanted(name)).map(|(_, series)| series)
}

/// The counters whose sum is the traffic one way, and the bytes in one unit of theirs. A driver that
/// has both InfiniBand's counters and its own counts the same traffic in each.
fn byte_counters(port: &PortHistory, way: usize) -> (Vec<&CounterSeries>, u64) {
    let words: Vec<_> = counters(port, [SentWords, ReceivedWords][way]).collect();
    let bytes: Vec<_> = counters(port, [SentBytes, ReceivedBytes][way]).collect();
    match (words.is_empty(), bytes.is_empty()) {
        (false, _) => (words, 4),
        (true, false) => (bytes, 1),
        (true, true) => (port.counters.get(INTERFACE_TRAFFIC[0][way]).into_iter().collect(), 1),
    }
}

fn packet_counter(port: &PortHistory, way: usize) -> Option<&CounterSeries> {
    counters(port, [SentPackets, ReceivedPackets][way]).next()
}

/// Whether the device counts no bytes, so that its interface's are used.
pub(crate) fn is_of_interface(port: &PortHistory) -> bool {
    port.counters.contains_key(INTERFACE_TRAFFIC[0][0])
}

/// The counters' values, in bytes.
pub(crate) fn bytes(port: &PortHistory) -> [Option<u64>; 2] {
    [0, 1].map(|way| {
        let (counters, unit) = byte_counters(port, way);
        counters.first()?;
        counters.iter().try_fold(0u64, |sum, it| sum.checked_add(it.value?.checked_mul(unit)?))
    })
}

/// The counters' values, in packets.
pub(crate) fn packets(port: &PortHistory) -> [Option<u64>; 2] {
    [0, 1].map(|way| packet_counter(port, way)?.value)
}

/// The rates in the latest interval.
pub(crate) fn bits_per_second(port: &PortHistory) -> [Option<f64>; 2] {
    [0, 1].map(|way| {
        let (counters, unit) = byte_counters(port, way);
        counters.first()?;
        let units: f64 =
            counters.iter().map(|it| Some(it.rise?.per_second())).sum::<Option<_>>()?;
        let rate = (units * unit as f64 * 8.0).round();
        if is_of_interface(port) {
            return through_interface(port, way, rate);
        }
        let link = port
            .port
            .bits_per_second
            .filter(|_| port.port.has_link())
            .or(port.best_bits_per_second)
            .map_or(f64::INFINITY, |it| it as f64);
        (rate <= link * MOST_OF_LINK).then_some(rate)
    })
}

/// The device's count of packets shows whether the interface's `rate` is RDMA's. Traffic between
/// two programs on one machine never reaches the interface.
fn through_interface(port: &PortHistory, way: usize, rate: f64) -> Option<f64> {
    let Some(own) = packet_counter(port, way) else { return Some(rate) };
    let passed = port.counters.get(INTERFACE_TRAFFIC[1][way])?.rise?.count;
    match own.rise?.count {
        0 => Some(0.0),
        own => (passed >= own / 2).then_some(rate),
    }
}
