//! The ports and processes of `top`, for the live view and for a saved result.

use itertools::Itertools;
use model::machine::PortName;
use model::monitor::top::{JobKind, PortActivity, ProcessActivity, TopResult, TroubleCount};
use model::units::{bit_rate, grouped, rough_size};

use crate::page::{Page, Table, shortened};

pub(crate) fn write(page: &mut dyn Page, top: &TopResult) {
    if !top.ports.is_empty() {
        page.heading("Ports");
        page.table(&ports(top));
        port_notes(top).for_each(|note| page.note(note));
    }
    page.heading("Processes");
    if !top.processes.is_empty() {
        page.table(&processes(top));
    }
    process_note(top).iter().for_each(|note| page.note(note));
}

/// `mlx5_0` for a first port, and otherwise `mlx4_0:2`.
fn short_name(PortName { device, port }: &PortName) -> String {
    // A name may have 64 characters, which would leave no room for the figures.
    let device = shortened(device, 24);
    if *port == 1 { device } else { format!("{device}:{port}") }
}

/// The share of its ceiling that the busier direction uses.
pub(crate) fn load(port: &PortActivity) -> Option<f64> {
    let rate = port.sent_bits_per_second?.max(port.received_bits_per_second?);
    Some(rate / port.ceiling_bits_per_second.filter(|&it| it > 0)? as f64)
}

pub(crate) fn ports(top: &TopResult) -> Table {
    let state = |it: &PortActivity| match (it.state.as_str(), it.ceiling_bits_per_second) {
        ("active", Some(ceiling)) => {
            let mark = if Some(ceiling) < it.link_bits_per_second { "^" } else { "" };
            // Only the slowest links have a fraction that matters, as in 2.5G.
            let scale = if ceiling < 10_000_000_000 { 10.0 } else { 1.0 };
            format!("up {}G{mark}", (ceiling as f64 / 1e9 * scale).round() / scale)
        }
        ("active", None) => "up".to_owned(),
        (state, _) => state.to_uppercase(),
    };
    let rate = |it: &PortActivity, rate: Option<f64>| match (rate, it.ceiling_bits_per_second) {
        (Some(rate), Some(ceiling @ 1..)) => {
            format!("{:>9} {:2.0}%", bit_rate(rate), 100.0 * rate / ceiling as f64)
        }
        (Some(rate), _) => format!("{:>9}    ", bit_rate(rate)),
        (None, _) => "-    ".to_owned(),
    };
    let name =
        |it: &PortActivity| short_name(&it.name) + if it.rates_of_interface { "*" } else { "" };
    let mut table = Table::default();
    table.add_columns(
        &top.ports.iter().collect_vec(),
        &[
            ("port", &|it| Some(name(it))),
            ("state", &|it| Some(state(it))),
            ("sent    ", &|it| Some(rate(it, it.sent_bits_per_second))),
            ("received    ", &|it| Some(rate(it, it.received_bits_per_second))),
            ("err", &|it| it.errors.map(count)),
            ("retry", &|it| it.retries.map(count)),
            ("pause", &|it| it.pauses.map(count)),
            ("ecn", &|it| it.congestion_marks.map(count)),
        ],
    );
    table
}

/// The total in four characters at most, after a `+` while it rises.
fn count(TroubleCount { now, total }: TroubleCount) -> String {
    let power = total.max(1).ilog10() / 3;
    let (scaled, unit) =
        (total / 1000u64.pow(power), ["", "k", "M", "G", "T", "P", "E"][power as usize]);
    let tenth = if power > 0 && scaled < 10 {
        format!(".{}", total / (1000u64.pow(power) / 10) % 10)
    } else {
        String::new()
    };
    format!("{}{scaled}{tenth}{unit}", if now > 0 { "+" } else { "" })
}

pub(crate) fn port_notes(top: &TopResult) -> impl Iterator<Item = &'static str> {
    let has = |test: fn(&PortActivity) -> bool| top.ports.iter().any(test);
    let notes = [
        (
            has(|it| it.rates_of_interface),
            "* the rates of its network interface, which counts other traffic too",
        ),
        (
            has(|it| it.state == "active" && it.ceiling_bits_per_second < it.link_bits_per_second),
            "^ PCIe allows less than the link's rate",
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note))
}

pub(crate) fn processes(top: &TopResult) -> Table {
    let queue_pairs = |it: &ProcessActivity| match it.queue_pairs_in_error {
        0 => grouped(it.queue_pairs),
        failed => format!("{} ({} err)", grouped(it.queue_pairs), grouped(failed)),
    };
    let peers = |it: &ProcessActivity| match it.peer_count {
        0 | 1 => it.peers.first().map(ToString::to_string),
        count => Some(format!("{} +{}", it.peers.first()?, count - 1)),
    };
    let job = |it: &ProcessActivity| {
        let kind = if it.job_kind == Some(JobKind::Pod) { "pod" } else { "job" };
        Some(format!("{kind} {}", shortened(it.job.as_ref()?, 60)))
    };
    let mut table = Table::default();
    table.add_columns(
        &top.processes.iter().collect_vec(),
        &[
            ("command", &|it| Some(it.command.clone())),
            ("pid", &|it| it.pid.map(|pid| pid.to_string())),
            ("device", &|it| Some(it.device.clone())),
            ("QPs", &|it| Some(queue_pairs(it))),
            ("registered", &|it| Some(rough_size(it.registered_bytes))),
            ("sent", &|it| it.sent_bits_per_second.map(bit_rate)),
            ("received", &|it| it.received_bits_per_second.map(bit_rate)),
            ("peers", &|it| peers(it)),
            ("job", &|it| job(it)),
        ],
    );
    table
}

/// Says why the list is empty, old or incomplete.
pub(crate) fn process_note(top: &TopResult) -> Option<String> {
    let age = std::time::Duration::from_nanos(top.processes_age_ns.unwrap_or(0));
    match (top.processes_age_ns, &top.processes_missing_because) {
        (None, _) => Some("The kernel is still listing the processes.".to_owned()),
        (_, Some(why)) => Some(format!("Processes may be missing: {why}")),
        (Some(ns), _) if ns / 3 > top.interval_ns => Some(format!(
            "The list of processes is {} old, as it is slow to read.",
            model::units::rough_time(age)
        )),
        _ => top.processes.is_empty().then(|| "No process uses RDMA.".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_short_and_marked_while_it_rises() {
        let shown = [(0, 0), (0, 999), (3, 1299), (0, 45_600), (1, u64::MAX)];
        assert_eq!(
            shown.map(|(now, total)| count(TroubleCount { now, total })),
            ["0", "999", "+1.2k", "45k", "+18E"]
        );
    }
}
