//! The figures of a run between two hosts that a limit applies to.

use model::Report;
use model::connect::ConnectResult;
use model::distribution::Bounds;
use model::text::counted;
use model::transfer::{BandwidthRow, LatencyRow, Setting};

use super::figures::{GateFigures, Quantity};

pub(super) fn figures(quantity: Quantity, report: &Report) -> GateFigures {
    let mut figures = GateFigures::default();
    let devices = match quantity {
        Quantity::ConnectTime => {
            add_connects(&mut figures, report, |it| Some(it.alone.as_ref()?.ns.p50 as f64))
        }
        Quantity::ConnectRate => add_connects(&mut figures, report, |it| it.per_second),
        Quantity::Median => add_latency(&mut figures, report, LatencyRow::median),
        Quantity::P99 => add_latency(&mut figures, report, LatencyRow::p99),
        Quantity::Bandwidth => add_bandwidth(&mut figures, report, |row| Some(row.bits_per_second)),
        Quantity::MessageRate => {
            add_bandwidth(&mut figures, report, |row| Some(row.messages_per_second))
        }
        // A row of a software device has no `link_share`, but the device reports the rate of the
        // port beneath it.
        Quantity::LinkShare => add_bandwidth(&mut figures, report, |row| {
            let of_ports = || Some(row.bits_per_second / report.link_rate(&row.setting)? as f64);
            row.link_share.or_else(of_ports)
        }),
    };
    let unmeasured =
        report.rails.iter().filter(|rail| !devices.contains(&[&rail.device, &rail.peer_device]));
    figures.gaps.extend(unmeasured.map(|rail| {
        format!("{} {}", rail.name, rail.why.as_deref().unwrap_or("was not measured"))
    }));
    figures
}

/// The client's port and the server's, for each test that was added. A rail that is not among them
/// was not measured.
type Devices<'a> = Vec<[&'a Option<String>; 2]>;

fn devices(setting: &Setting) -> [&Option<String>; 2] {
    [&setting.device, &setting.peer_device]
}

fn add_connects<'a>(
    figures: &mut GateFigures,
    report: &'a Report,
    figure: fn(&ConnectResult) -> Option<f64>,
) -> Devices<'a> {
    for result in report.connects() {
        let name =
            report.rail_name_among_several(&result.device, &result.peer_device).unwrap_or_default();
        if result.failed == 0 {
            figures.add(name, figure(result));
            continue;
        }
        // The connections that were made say nothing of how long the others would have taken.
        let place = if name.is_empty() { name } else { format!(" on {name}") };
        figures.gaps.push(format!("{} failed{place}", counted(result.failed, "connection")));
    }
    report.connects().map(|it| [&it.device, &it.peer_device]).collect()
}

fn add_latency<'a>(
    figures: &mut GateFigures,
    report: &'a Report,
    figure: fn(&LatencyRow) -> Bounds,
) -> Devices<'a> {
    let rows = report.latency.iter().filter(|row| report.is_main(&row.setting));
    for row in rows.clone() {
        figures.add_round_trip(report.title_of(&row.setting), figure(row), row.unanswered());
    }
    rows.map(|row| devices(&row.setting)).collect()
}

/// Losses need no special care here. A row counts only the messages that arrived.
fn add_bandwidth<'a>(
    figures: &mut GateFigures,
    report: &'a Report,
    figure: impl Fn(&BandwidthRow) -> Option<f64>,
) -> Devices<'a> {
    let rows = report.bandwidth.iter().filter(|row| report.is_main(&row.setting));
    rows.clone().for_each(|row| figures.add(report.title_of(&row.setting), figure(row)));
    rows.map(|row| devices(&row.setting)).collect()
}
