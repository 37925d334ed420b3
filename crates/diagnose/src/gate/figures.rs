//! The figures that a limit applies to, and those of a run between two hosts.

use model::Report;
use model::compare::Unit;
use model::connect::ConnectResult;
use model::distribution::Bounds;
use model::text::counted;
use model::transfer::{BandwidthRow, LatencyRow, Setting, Unanswered};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quantity {
    ConnectTime,
    ConnectRate,
    Median,
    P99,
    Bandwidth,
    LinkShare,
    MessageRate,
}

impl Quantity {
    pub fn title(self) -> &'static str {
        match self {
            Self::ConnectTime => "The median set-up of one connection",
            Self::ConnectRate => "The connection rate",
            Self::Median => "The median round trip",
            Self::P99 => "The p99 round trip",
            Self::Bandwidth => "Bandwidth",
            Self::LinkShare => "Bandwidth as a share of the port's rate",
            Self::MessageRate => "The message rate",
        }
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::ConnectTime | Self::Median | Self::P99 => Unit::Ns,
            Self::ConnectRate | Self::MessageRate => Unit::PerSecond,
            Self::Bandwidth => Unit::BitsPerSecond,
            Self::LinkShare => Unit::Share,
        }
    }
}

pub(super) struct Figure {
    /// Empty where a result can hold only one.
    pub name: String,
    pub value: Bounds,
    /// Only if any request was lost.
    pub unanswered: Option<Unanswered>,
}

#[derive(Default)]
pub(super) struct Figures {
    pub measured: Vec<Figure>,
    /// What should have a figure and has none, each in a few words. Any one misses the limit.
    pub gaps: Vec<String>,
}

impl Figures {
    pub fn add(&mut self, name: String, value: Option<f64>) {
        match value {
            Some(value) => self.add_round_trip(name, Bounds::exactly(value), None),
            None if name.is_empty() => {}
            None => self.gaps.push(format!("{name} has no such figure")),
        }
    }

    pub fn add_round_trip(&mut self, name: String, value: Bounds, unanswered: Option<Unanswered>) {
        let unanswered = unanswered.filter(|it| it.lost > 0);
        self.measured.push(Figure { name, value, unanswered });
    }
}

pub(super) fn of_two_hosts(quantity: Quantity, report: &Report) -> Figures {
    let mut figures = Figures::default();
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
        // A software device has no share of its own, but does report the rate of the port beneath it.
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

/// The client's port and the server's, of each test that was added.
type Devices<'a> = Vec<[&'a Option<String>; 2]>;

fn devices(setting: &Setting) -> [&Option<String>; 2] {
    [&setting.device, &setting.peer_device]
}

fn add_connects<'a>(
    figures: &mut Figures,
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
    figures: &mut Figures,
    report: &'a Report,
    figure: fn(&LatencyRow) -> Bounds,
) -> Devices<'a> {
    let rows = report.latency.iter().filter(|row| report.is_main(&row.setting));
    for row in rows.clone() {
        figures.add_round_trip(report.title_of(&row.setting), figure(row), row.unanswered());
    }
    rows.map(|row| devices(&row.setting)).collect()
}

/// A row counts only what arrived, so lost messages have lowered its figure already.
fn add_bandwidth<'a>(
    figures: &mut Figures,
    report: &'a Report,
    figure: impl Fn(&BandwidthRow) -> Option<f64>,
) -> Devices<'a> {
    let rows = report.bandwidth.iter().filter(|row| report.is_main(&row.setting));
    rows.clone().for_each(|row| figures.add(report.title_of(&row.setting), figure(row)));
    rows.map(|row| devices(&row.setting)).collect()
}
