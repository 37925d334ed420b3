//! The figures of a run between two hosts, or of a profiled program.

use model::Report;
use model::compare::Unit;
use model::connect::{ConnectResult, Stage, Step};
use model::transfer::{Setting, Unanswered};

use super::{layers, noise};

/// When `--max-regression` applies to a figure.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Judged {
    Always,
    /// A p99 is too noisy to judge, but not one that lost requests have made endless.
    IfEndless,
    Never,
}

#[derive(Clone)]
pub(super) struct Figure {
    /// Figures of the same name are compared.
    pub name: String,
    pub unit: Unit,
    /// Infinite for a round trip whose request got no answer.
    pub value: f64,
    /// The standard deviation of its logarithm over like runs; for a share, of the share itself.
    pub error: Option<f64>,
    pub judged: Judged,
    /// The client's port, where figures are told apart by rail.
    pub rail: Option<String>,
    /// Figures of one group repeat one test on many pairs or rails, so together they show its noise.
    pub group: Option<&'static str>,
    pub unanswered: Option<Unanswered>,
    /// `check` makes too few connections to rule out a regression, and could never pass if it had to.
    pub is_brief: bool,
}

impl Figure {
    pub fn new(name: String, unit: Unit, value: f64, error: Option<f64>, judged: Judged) -> Self {
        Self {
            name,
            unit,
            value,
            error,
            judged,
            rail: None,
            group: None,
            unanswered: None,
            is_brief: false,
        }
    }

    pub fn is_endless(&self) -> bool {
        self.value.is_infinite() && self.unanswered.is_some()
    }

    /// With the same figure of the other rails, if it is of a rail.
    fn grouped(self, group: &'static str) -> Self {
        Self { group: self.rail.is_some().then_some(group), ..self }
    }

    fn on(self, rail: Option<String>) -> Self {
        let Some(port) = &rail else { return self };
        Self { name: format!("{port}: {}", self.name), rail, ..self }
    }
}

/// `by_rail` puts the client's port into each name.
pub(super) fn headline(report: &Report, by_rail: bool) -> Vec<Figure> {
    let mut figures = Vec::new();
    for result in report.connects() {
        figures.extend(of_connect(result, report, port_of(result, report).filter(|_| by_rail)));
    }
    let of_row = |setting: &Setting, what, unit, value, error, judged| {
        let title = report.title_of(&Setting { device: None, ..setting.clone() });
        let judged = if report.is_main(setting) { judged } else { Judged::Never };
        Figure::new(format!("{what}, {title}"), unit, value, error, judged)
            .on(report.rail_name(&setting.device, &setting.peer_device).filter(|_| by_rail))
            .grouped(what)
    };
    for row in &report.latency {
        let of_round_trip = |what, value, error, judged| Figure {
            unanswered: row.unanswered(),
            ..of_row(&row.setting, what, Unit::Ns, value, error, judged)
        };
        let error = Some(noise::of_median_round_trip(row, report));
        figures.push(of_round_trip("round trip", row.median().likely, error, Judged::Always));
        figures.push(of_round_trip(
            "p99",
            row.p99().likely,
            noise::of_p99(row, report),
            Judged::IfEndless,
        ));
    }
    for row in &report.bandwidth {
        let (what, unit, value) = match row.setting.bytes {
            0 => ("message rate", Unit::PerSecond, row.messages_per_second),
            _ => ("bandwidth", Unit::BitsPerSecond, row.bits_per_second),
        };
        let error = Some(noise::of_bandwidth(row, report));
        figures.push(of_row(&row.setting, what, unit, value, error, Judged::Always));
    }
    if let Some(ns @ 1..) = layers::parts(report, None).map(|part| part.wall_ns).max() {
        let error = Some(noise::of_wall_time(ns));
        figures.push(Figure::new(
            "wall time".to_owned(),
            Unit::Ns,
            ns as f64,
            error,
            Judged::Always,
        ));
    }
    figures
}

/// A result of one rail may name its port only in `hosts`.
fn port_of(result: &ConnectResult, report: &Report) -> Option<String> {
    report
        .rail_name(&result.device, &result.peer_device)
        .or_else(|| report.hosts.first()?.port_name())
}

fn of_connect(
    result: &ConnectResult,
    report: &Report,
    rail: Option<String>,
) -> impl Iterator<Item = Figure> {
    let kind = match report.via {
        Some(via) if via.is_rdma() => result.plan.qp_type.title(),
        _ => "TCP".to_owned(),
    };
    let figure = |what, unit, value, error| {
        let figure =
            Figure::new(format!("{what}, {kind}"), unit, value, Some(error), Judged::Always);
        Figure { is_brief: report.check.is_some(), ..figure }.on(rail.clone()).grouped(what)
    };
    let alone = result.alone.as_ref().map(|alone| {
        figure(
            "one connection",
            Unit::Ns,
            alone.ns.p50 as f64,
            noise::of_connect_time(&alone.ns, report),
        )
    });
    let rate = result.per_second.map(|rate| {
        figure(
            "connection rate",
            Unit::PerSecond,
            rate,
            noise::of_connect_rate(result, rate, report),
        )
    });
    alone.into_iter().chain(rate)
}

/// Those that every connection pays for.
pub(super) fn steps(report: &Report, by_rail: bool) -> Vec<Figure> {
    let is_paid = |step: Step| matches!(step.stage(), Stage::SetUp | Stage::UseAndTearDown);
    let mut figures = Vec::new();
    for result in report.connects() {
        let rail = port_of(result, report).filter(|_| by_rail);
        let steps = result.alone.iter().flat_map(|alone| &alone.steps);
        for step in steps.filter(|it| it.name.parse().is_ok_and(is_paid)) {
            let name = format!("{}, {}", step.name, step.role);
            let error = Some(noise::of_connect_time(&step.ns, report));
            let figure = Figure::new(name, Unit::Ns, step.ns.p50 as f64, error, Judged::Never);
            figures.push(figure.on(rail.clone()));
        }
    }
    figures
}
