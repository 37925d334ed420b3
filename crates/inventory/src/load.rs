//! How busy the whole machine is: its CPUs, its memory, and its IP counters.

use std::time::Duration;

use model::machine::Counters;
use procfs::{CurrentSI, KernelStats};

/// The time that all CPUs together have spent working since boot, to the nearest clock tick.
pub fn busy_time() -> Option<Duration> {
    let cpu = KernelStats::current().ok()?.total;
    let ticks = cpu.user + cpu.nice + cpu.system + cpu.irq? + cpu.softirq?;
    Some(Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64))
}

/// How many bytes a program could allocate without making the machine swap.
pub fn available_memory() -> Option<u64> {
    // `procfs` refuses the whole file if it lacks any usual line, as it may in a sandbox.
    let meminfo = crate::files::read("/proc/meminfo")?;
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// TCP's retransmissions and UDP's drops, for the whole network namespace.
pub fn ip_counters() -> Counters {
    parse_snmp(&crate::files::read("/proc/net/snmp").unwrap_or_default())
}

/// Each protocol has a line of names and then a line of values. We do not use `procfs` here,
/// because it refuses the whole file if the kernel lacks any one counter, such as UDP-Lite's.
fn parse_snmp(text: &str) -> Counters {
    let lines: Vec<&str> = text.lines().collect();
    let mut counters = Counters::new();
    for [names, values] in lines.as_chunks().0 {
        for (name, value) in names.split(' ').zip(values.split(' ')) {
            let ours = match name {
                "RetransSegs" if names.starts_with("Tcp:") => "tcp/retransmitted_segments",
                "RcvbufErrors" if names.starts_with("Udp:") => "udp/receive_buffer_errors",
                _ => continue,
            };
            counters.extend(value.parse().ok().map(|value| (ours.to_owned(), value)));
        }
    }
    counters
}

#[cfg(test)]
mod tests {
    #[test]
    fn ip_counters_are_found_by_name() {
        let text = "Tcp: MaxConn RetransSegs\nTcp: -1 7\nUdp: RcvbufErrors\nUdp: 3\nUdpLite: RcvbufErrors\nUdpLite: 0\n";
        assert_eq!(super::parse_snmp(text).into_values().collect::<Vec<_>>(), [7, 3]);
    }
}
