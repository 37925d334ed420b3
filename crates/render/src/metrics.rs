//! `/metrics`, in Prometheus's text format 0.0.4.
//!
//! The crate prometheus-client writes only OpenMetrics. `promtool check metrics` and older scrapers
//! take that format's counters for metrics without a type.

use std::fmt::{Display, Write};
use std::time::UNIX_EPOCH;

use itertools::Itertools;
use model::Severity;
use model::machine::PortName;
use model::monitor::condition::Condition;
use model::monitor::probe::ProbeCounts;
use model::monitor::status::{PortStatus, WatchStatus};
use model::text::printable;

/// The media type of [`metrics`].
pub const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The text between a sample's braces.
type Labels = String;

/// A label whose value is empty is left out, which means the same to Prometheus.
fn labels(pairs: &[(&str, &str)]) -> Labels {
    let escaped = |value| printable(value).replace('\\', r"\\").replace('"', r#"\""#);
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).join(",")
}

fn of_port(name: &PortName, more: &[(&str, &str)]) -> Labels {
    labels(&[&[("device", &*name.device), ("port", &name.port.to_string())], more].concat())
}

struct Exposition(String);

impl Exposition {
    /// A name that ends in `_total` is a counter's. A metric without samples is left out.
    fn add(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels, impl Display)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        for (index, (labels, value)) in samples.into_iter().enumerate() {
            if index == 0 {
                _ = writeln!(
                    self.0,
                    "# HELP rdmalens_{name} {help}\n# TYPE rdmalens_{name} {kind}"
                );
            }
            _ = match labels.is_empty() {
                true => writeln!(self.0, "rdmalens_{name} {value}"),
                false => writeln!(self.0, "rdmalens_{name}{{{labels}}} {value}"),
            };
        }
    }

    fn add_one(&mut self, name: &str, help: &str, value: impl Display) {
        self.add(name, help, [(Labels::new(), value)]);
    }
}

/// The status as metrics.
pub fn metrics(status: &WatchStatus) -> String {
    let mut out = Exposition(String::new());
    of_node(&mut out, status);
    of_ports(&mut out, &status.ports);
    of_probes(&mut out, status);
    out.0
}

fn of_node(out: &mut Exposition, status: &WatchStatus) {
    let rails = || status.ports.iter().filter(|it| it.is_rail);
    let sampled = status.sampled.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    out.add(
        "build_info",
        "The release of rdmalens.",
        [(labels(&[("version", model::VERSION)]), 1)],
    );
    out.add_one("last_sample_timestamp_seconds", "When the latest sample was taken.", sampled);
    out.add_one(
        "healthy",
        "0 while /healthz gives 503, and else 1.",
        u8::from(status.reasons().next().is_none()),
    );
    out.add_one("rails", "Ports that are meant for jobs' traffic.", rails().count());
    out.add_one("rails_up", "Rails that are active.", rails().filter(|it| it.is_up).count());
    let conditions = || status.conditions.iter().map(|it| &it.condition);
    let count = |severity: &Severity| {
        (
            labels(&[("severity", severity.name())]),
            conditions().filter(|it| it.finding.severity == *severity).count(),
        )
    };
    out.add("findings", "Findings that stand, by severity.", Severity::ALL.iter().map(count));
    let standing = conditions().map(of_condition).unique().map(|it| (it, 1));
    out.add("finding", "1 for each finding that stands. One that has cleared is absent.", standing);
}

/// It has no summary, because free text in a label would make a new series of each wording.
fn of_condition(Condition { finding, peer, unhealthy, .. }: &Condition) -> Labels {
    let more = [
        ("peer", peer.as_deref().unwrap_or_default()),
        ("cause", finding.cause.name()),
        ("rule", finding.rule.id()),
        ("severity", finding.severity.name()),
        ("unhealthy", &unhealthy.to_string()),
    ];
    finding.port.as_ref().map_or_else(|| labels(&more), |name| of_port(name, &more))
}

fn of_ports(out: &mut Exposition, ports: &[PortStatus]) {
    let info = |it: &PortStatus| {
        let facts = [
            ("rail", &*it.is_rail.to_string()),
            ("link", it.port.kind_title()),
            ("driver", it.port.driver.as_deref().unwrap_or_default()),
            ("firmware", it.port.firmware.as_deref().unwrap_or_default()),
        ];
        (of_port(&it.port.name, &facts), 1)
    };
    out.add("port_info", "What each port is.", ports.iter().map(info));
    let plain: Vec<Labels> = ports.iter().map(|it| of_port(&it.port.name, &[])).collect();
    let mut add = |name, help, value: fn(&PortStatus) -> Option<u64>| {
        out.add(
            name,
            help,
            ports.iter().zip(&plain).filter_map(|(it, labels)| Some((labels.clone(), value(it)?))),
        );
    };
    add("port_up", "1 if the port is active, and else 0.", |it| Some(it.is_up.into()));
    add("port_rate_bytes_per_second", "The rate of an active port's link.", |it| {
        Some(it.port.bits_per_second.filter(|_| it.is_up)? / 8)
    });
    add("port_sent_bytes_total", "Bytes sent, with their headers.", |it| it.bytes[0]);
    add("port_received_bytes_total", "Bytes received, with their headers.", |it| it.bytes[1]);
    add("port_sent_packets_total", "Packets sent.", |it| it.packets[0]);
    add("port_received_packets_total", "Packets received.", |it| it.packets[1]);
    add("port_link_downs_total", "Times that the link went down since watch began.", |it| {
        Some(it.link_downs)
    });
    let counters = || {
        let named = ports
            .iter()
            .zip(&plain)
            .flat_map(|(port, plain)| port.counters.iter().map(move |it| (plain, it)));
        named.map(|(plain, it)| {
            (
                move || {
                    format!("{plain},{}", labels(&[("counter", &it.name), ("class", it.class)]))
                },
                it.value,
            )
        })
    };
    let counting = counters().filter_map(|(labels, value)| Some((labels(), value?)));
    out.add(
        "port_events_total",
        "The port's counters of errors, retries, pauses and congestion, by the kernel's name.",
        counting,
    );
    let stuck = counters().filter(|(_, value)| value.is_none()).map(|(labels, _)| (labels(), 1));
    out.add("port_stuck", "1 for each counter that has stopped at its largest value.", stuck);
}

fn of_probes(out: &mut Exposition, status: &WatchStatus) {
    let up = status.peers.iter().map(|it| (labels(&[("peer", &it.name)]), u8::from(it.is_up)));
    out.add(
        "peer_up",
        "1 if the latest round of probes reached the peer's server, and else 0.",
        up,
    );
    let mut add = |name, help, value: fn(&ProbeCounts) -> Option<f64>| {
        let rails =
            status.peers.iter().flat_map(|peer| peer.rails.iter().map(move |it| (peer, it)));
        out.add(
            name,
            help,
            rails.filter_map(|(peer, (rail, counts))| {
                Some((of_port(rail, &[("peer", &peer.name)]), value(counts)?))
            }),
        );
    };
    add("probes_sent_total", "Probes sent to the peer from this port.", |it| Some(it.sent as f64));
    add("probes_lost_total", "Probes that got no answer within a second.", |it| {
        Some(it.lost as f64)
    });
    add("probe_round_trip_seconds", "The median round trip in the latest round of probes.", |it| {
        Some(it.median_ns? as f64 / 1e9)
    });
}
