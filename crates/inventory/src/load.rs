//! The machine's CPUs, memory and IP counters as they stand.

use std::fs::read_to_string;
use std::time::Duration;

use model::machine::Counters;

/// Time that all CPUs together have spent working since boot, to the nearest tick.
pub fn busy_time() -> Option<Duration> {
    let stat = read_to_string("/proc/stat").ok()?;
    let ticks: Vec<u64> =
        stat.lines().next()?.split_whitespace().filter_map(|n| n.parse().ok()).collect();
    let &[user, nice, system, _idle, _iowait, irq, softirq, ..] = &ticks[..] else { return None };
    let busy = (user + nice + system + irq + softirq) as f64;
    Some(Duration::from_secs_f64(busy / rustix::param::clock_ticks_per_second() as f64))
}

/// What could be had without swapping.
pub fn available_memory() -> Option<u64> {
    let meminfo = read_to_string("/proc/meminfo").ok()?;
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// TCP's retransmissions and UDP's drops, for the whole machine.
pub fn ip_counters() -> Counters {
    parse_snmp(&read_to_string("/proc/net/snmp").unwrap_or_default())
}

/// Each protocol has a line of names and then one of values.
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
