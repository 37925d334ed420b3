//! The figures of a run between two hosts that a limit applies to.

use model::Report;
use model::connect::ConnectResult;
use model::text::counted;
use model::transfer::BandwidthRow;

use super::figures::{GateFigures, Quantity};

pub(super) fn figures(quantity: Quantity, report: &Report) -> GateFigures {
    let mut figures = GateFigures::default();
    // The client's port and the server's, for each test. A rail that is not among them was not
    // measured.
    let mut devices = Vec::new();
    let latency = report.latency.iter().filter(|row| report.is_main(&row.setting));
    let bandwidth = report.bandwidth.iter().filter(|row| report.is_main(&row.setting));
    match quantity {
        Quantity::ConnectTime | Quantity::ConnectRate => {
            for result in report.connects() {
                devices.push([&result.device, &result.peer_device]);
                add_connect(&mut figures, quantity, result, report);
            }
        }
        Quantity::Median | Quantity::P99 => {
            for row in latency {
                devices.push([&row.setting.device, &row.setting.peer_device]);
                let value = if quantity == Quantity::P99 { row.p99() } else { row.median() };
                figures.add_round_trip(report.title_of(&row.setting), value, row.unanswered());
            }
        }
        Quantity::Bandwidth | Quantity::MessageRate | Quantity::LinkShare => {
            for row in bandwidth {
                devices.push([&row.setting.device, &row.setting.peer_device]);
                figures.add(report.title_of(&row.setting), of_bandwidth(quantity, row, report));
            }
        }
    }
    for rail in report.rails.iter().filter(|it| !devices.contains(&[&it.device, &it.peer_device])) {
        let why = rail.why.as_deref().unwrap_or("was not measured");
        figures.gaps.push(format!("{} {why}", rail.name));
    }
    figures
}

fn add_connect(figures: &mut GateFigures, of: Quantity, result: &ConnectResult, report: &Report) {
    let name =
        report.rail_name_among_several(&result.device, &result.peer_device).unwrap_or_default();
    if result.failed == 0 {
        let time = result.alone.as_ref().map(|alone| alone.ns.p50 as f64);
        return figures
            .add(name, if of == Quantity::ConnectTime { time } else { result.per_second });
    }
    // The connections that were made say nothing of how long the others would have taken.
    let place = if name.is_empty() { name } else { format!(" on {name}") };
    figures.gaps.push(format!("{} failed{place}", counted(result.failed, "connection")));
}

/// Losses need no special care here. A row counts only the messages that arrived.
fn of_bandwidth(quantity: Quantity, row: &BandwidthRow, report: &Report) -> Option<f64> {
    // A row of a software device has no `link_share`, but the device reports the rate of the port
    // beneath it.
    let of_ports = || Some(row.bits_per_second / report.link_rate(&row.setting)? as f64);
    match quantity {
        Quantity::LinkShare => row.link_share.or_else(of_ports),
        Quantity::MessageRate => Some(row.messages_per_second),
        _ => Some(row.bits_per_second),
    }
}
