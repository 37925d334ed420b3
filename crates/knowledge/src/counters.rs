//! What the counters of ports and drivers show, from the `[counters]` tables of the files.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::FILES;
use crate::file::parse_toml;

/// The kind of trouble that a rising counter shows. Findings are listed in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CounterClass {
    /// Packets were lost, or were sent again.
    Loss,
    /// The link had bit errors.
    Damage,
    /// The link went down.
    LinkDowned,
    /// The host dropped packets that the network had delivered.
    HostDrop,
    /// A message arrived when no receive was posted.
    NotReady,
    /// Pause frames were sent or received.
    Pause,
    /// Packets were marked with ECN, or notices answered such marks.
    CongestionNotice,
    /// TCP sent segments again.
    TcpRetry,
}

impl CounterClass {
    /// The name that the files and the metrics use.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The traffic that a counter measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Traffic {
    /// Data that was sent, in words of four bytes.
    SentWords,
    /// The same for data that arrived.
    ReceivedWords,
    /// Bytes that were sent. A driver may count them in several parts, such as IPv4 and IPv6.
    SentBytes,
    /// The same for bytes that arrived.
    ReceivedBytes,
    /// Packets that were sent.
    SentPackets,
    /// Packets that arrived.
    ReceivedPackets,
}

/// One row of a table of counters.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownCounter {
    /// Its name in sysfs, or the name that `inventory` gives it.
    pub name: String,
    /// What it counts, in the plural.
    pub unit: String,
    /// Its width, where that is known.
    pub bits: Option<u8>,
    /// `None` for a counter that also rises on a healthy port.
    pub class: Option<CounterClass>,
    /// What it counts, in a sentence.
    pub meaning: String,
    /// Whether it stops at its largest value, and does not wrap.
    #[serde(default)]
    pub saturates: bool,
    /// It is set for a counter from which `top` and `watch` take the port's rates.
    pub traffic: Option<Traffic>,
    /// It is set for a counter that only this port's own link can raise: the most that a sound link
    /// counts in an hour.
    pub most_per_hour: Option<u64>,
}

#[derive(Deserialize)]
struct FileWithCounters {
    counters: Option<CounterTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CounterTable {
    #[serde(rename = "source")]
    _source: String,
    table: Vec<KnownCounter>,
}

fn rows() -> impl Iterator<Item = KnownCounter> {
    // Every measurement asks about counters, so files without any are not parsed for it.
    let files = FILES.iter().filter(|(_, text)| text.contains("[counters]"));
    files.flat_map(|(name, text)| match parse_toml::<FileWithCounters>(name, text) {
        Ok(file) => file.counters.map(|counters| counters.table).unwrap_or_default(),
        Err(error) => panic!("{error}"),
    })
}

/// Finds a counter in the table of any driver.
pub fn find(name: &str) -> Option<&'static KnownCounter> {
    static BY_NAME: LazyLock<HashMap<String, KnownCounter>> =
        LazyLock::new(|| rows().map(|counter| (counter.name.clone(), counter)).collect());
    BY_NAME.get(name)
}

/// Gives the trouble that a counter shows, or `None` if it shows none or is not known.
pub fn class(name: &str) -> Option<CounterClass> {
    match name.strip_prefix("ethtool/") {
        // Of ethtool's statistics, only those about pause frames are collected. Their names differ
        // by driver and priority, so no table lists them.
        Some(name) => (!name.contains("duration") && !name.contains("transition"))
            .then_some(CounterClass::Pause),
        None => find(name)?.class,
    }
}

/// Whether an error counter has reached its largest value, and so can no longer rise.
pub fn is_stuck(name: &str, count: u64) -> bool {
    let counter = find(name).filter(|counter| counter.saturates && counter.class.is_some());
    counter.and_then(|it| it.bits).is_some_and(|bits| u128::from(count) + 1 == 1 << bits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drivers_that_share_a_name_agree_on_its_class() {
        for row in rows() {
            assert_eq!(class(&row.name), row.class, "{}", row.name);
            assert_eq!(find(&row.name).unwrap().traffic, row.traffic, "{}", row.name);
            assert!(row.bits.is_none_or(|bits| bits <= 64), "{}", row.name);
        }
    }

    #[test]
    fn only_a_full_error_counter_is_stuck() {
        assert!(is_stuck("symbol_error", 65_535) && is_stuck("local_link_integrity_errors", 15));
        assert!(!is_stuck("symbol_error", 255) && !is_stuck("VL15_dropped", 65_535));
        assert!(!is_stuck("out_of_buffer", u32::MAX.into()));
    }
}
