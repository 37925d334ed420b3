//! Judges a result against the limits that the user gave, such as `--max-latency`.
//!
//! A limit is met only if every test, rail and pair has the figure, and the worst of them is within
//! it.

mod cluster;
mod figures;
mod two_hosts;

use figures::{GateFigure, GateFigures, Quantity};
use model::compare::Unit;
use model::distribution::Bounds;
use model::gate::{Floor, Gates};
use model::{Cause, Finding, Report, Severity, units};

use crate::evidence::{first_lines, with_advice_on_losses};

struct Gate {
    flag: &'static str,
    quantity: Quantity,
    limit: f64,
}

/// Adds a finding for each limit, and sets `report.ok` to match.
///
/// Findings about earlier limits are removed, so a saved result can be judged again. The figures
/// are taken as they are, even if the run fell back to TCP.
pub fn judge(gates: &Gates, report: &mut Report) {
    if *gates == Gates::default() {
        return;
    }
    let has_run_well = report.failure().is_none();
    crate::fallback::accept_tcp_fallback(report);
    let mut findings = std::mem::take(&mut report.findings);
    findings.retain(|it| it.cause != Cause::LIMIT_MET && !report.is_missed_limit(it));
    report.findings = findings;
    let judged: Vec<Finding> = all(gates).map(|gate| gate.finding(report)).collect();
    report.ok = has_run_well && judged.iter().all(|it| it.severity != Severity::Error);
    report.findings.extend(judged);
    report.findings.sort_by_key(|finding| finding.severity);
}

fn all(gates: &Gates) -> impl Iterator<Item = Gate> {
    let gate = |flag, quantity, limit| Gate { flag, quantity, limit };
    let gates = [
        gates.max_connect_ns.map(|ns| gate("--max-connect-time", Quantity::ConnectTime, ns as f64)),
        gates.min_connect_rate.map(|rate| gate("--min-connect-rate", Quantity::ConnectRate, rate)),
        gates.max_latency_ns.map(|ns| gate("--max-latency", Quantity::Median, ns as f64)),
        gates.max_p99_ns.map(|ns| gate("--max-p99", Quantity::P99, ns as f64)),
        gates.min_bandwidth.map(|floor| match floor {
            Floor::BitsPerSecond(bits) => gate("--min-bandwidth", Quantity::Bandwidth, bits as f64),
            Floor::Share(share) => gate("--min-bandwidth", Quantity::LinkShare, share),
        }),
        gates.min_message_rate.map(|rate| gate("--min-message-rate", Quantity::MessageRate, rate)),
    ];
    gates.into_iter().flatten()
}

impl Gate {
    fn finding(&self, report: &Report) -> Finding {
        let (flag, what) = (self.flag, self.quantity);
        if report.is_read_in_part() {
            let summary =
                format!("{flag} cannot be judged, since only part of the result can be read");
            return Finding::new("gate.unreadable", Cause::LIMIT_NOT_MET, summary);
        }
        let GateFigures { mut measured, gaps } = match &report.cluster {
            Some(result) => cluster::figures(self.quantity, report, result),
            None => two_hosts::figures(self.quantity, report),
        };
        measured.sort_by(|a, b| self.excess(b).total_cmp(&self.excess(a)));
        let Some(worst) = measured.first() else { return self.unmeasured(report, gaps) };
        let summary = self.summary(worst, measured.len() > 1 || !gaps.is_empty());
        let missed = &measured[..measured.partition_point(|it| self.excess(it) > 0.0)];
        match (missed, &gaps[..]) {
            ([], []) => Finding::info("gate.met", Cause::LIMIT_MET, summary),
            ([], [first, ..]) => {
                let incomplete =
                    format!("{what} is not known everywhere, so {flag} is not met: {first}");
                Finding::new("gate.incomplete", Cause::LIMIT_NOT_MET, incomplete)
                    .evidence_lines(first_lines(gaps.into_iter().skip(1)))
                    .evidence(format!("Where it is known: {summary}"))
            }
            _ => {
                let named = missed.iter().filter(|it| !it.name.is_empty());
                let lines = named
                    .map(|it| format!("{}: {}{}", it.name, self.show_bounds(it.value), losses(it)));
                let finding = Finding::new("gate.missed", Cause::LIMIT_NOT_MET, summary)
                    .evidence_lines(first_lines(lines))
                    .evidence_lines(first_lines(gaps));
                with_advice(finding, worst, report)
            }
        }
    }

    /// How far the figure is past the limit. It is positive if the figure misses the limit, or if
    /// it is only known as a range and may miss it.
    fn excess(&self, figure: &GateFigure) -> f64 {
        self.quantity.unit().regression(figure.value.most - self.limit)
    }

    fn summary(&self, worst: &GateFigure, is_one_of_many: bool) -> String {
        let place = match is_one_of_many {
            true if worst.name.is_empty() => " at worst".to_owned(),
            true => format!(" at worst ({})", worst.name),
            false => String::new(),
        };
        let (what, value) = (self.quantity, self.show_bounds(worst.value));
        let bound = if self.quantity.unit() == Unit::Ns { "at most" } else { "at least" };
        let (losses, flag, limit) = (losses(worst), self.flag, self.show_limit());
        format!("{what} is {value}{place}{losses}; {flag} asks for {bound} {limit}")
    }

    fn show_bounds(&self, Bounds { least, most, .. }: Bounds) -> String {
        match self.quantity.unit() {
            Unit::Ns if most.is_infinite() => "endless".to_owned(),
            _ if least == most => self.show(most),
            _ => format!("between {} and {}", self.show(least), self.show(most)),
        }
    }

    /// Writes a figure. If rounding would make it look like the limit itself, more digits are
    /// shown.
    fn show(&self, value: f64) -> String {
        let unit = self.quantity.unit();
        let rounded = unit.show(value);
        match unit {
            _ if value == self.limit || rounded != unit.show(self.limit) => rounded,
            Unit::Ns => format!("{} ns", units::grouped(value as u64)),
            Unit::BitsPerSecond => format!("{} b/s", units::grouped(value as u64)),
            Unit::PerSecond => format!("{value:.3}/s"),
            Unit::Share => format!("{:.4}%", value * 100.0),
        }
    }

    fn show_limit(&self) -> String {
        match self.quantity.unit() {
            Unit::Ns => units::round_time(self.limit as u64),
            Unit::BitsPerSecond => units::link_rate(self.limit as u64),
            Unit::PerSecond => Unit::PerSecond.show(self.limit),
            Unit::Share => units::round_percent(self.limit),
        }
    }

    fn unmeasured(&self, report: &Report, gaps: Vec<String>) -> Finding {
        let summary = format!("{} was not measured, so {} is not met", self.quantity, self.flag);
        let finding = Finding::new("gate.not-measured", Cause::LIMIT_NOT_MET, summary);
        let mut readings = report.cluster.iter().flat_map(|it| &it.pairs).map(|it| &it.reading);
        let has_bandwidth = !report.bandwidth.is_empty()
            || readings.any(|it| it.bits_per_second.or(it.reverse_bits_per_second).is_some());
        if self.quantity != Quantity::LinkShare || !has_bandwidth {
            return finding.evidence_lines(first_lines(gaps));
        }
        let why = match report.crossed_no_wire() {
            true => "No wire was crossed, so no port's rate applies.",
            false => "The result holds no rate of an RDMA port that led to a wire.",
        };
        finding.evidence(why).next("Give the limit as a rate, such as --min-bandwidth 10Gb/s.")
    }
}

fn losses(figure: &GateFigure) -> String {
    match figure.unanswered {
        Some(it) if figure.value.most.is_infinite() => format!(", since {it}"),
        Some(it) => format!(", counting that {it}"),
        None => String::new(),
    }
}

fn with_advice(finding: Finding, worst: &GateFigure, report: &Report) -> Finding {
    if worst.unanswered.is_some() {
        return with_advice_on_losses(finding);
    }
    finding.next(match report.cluster {
        Some(_) => "Measure the worst pair alone, with `rdmalens check` between its two nodes.",
        None => "Add --profile to see which layer takes the time, or `rdmalens compare` this result with a good one.",
    })
}
