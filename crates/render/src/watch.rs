//! The text of `watch`: a finding's start or end for its log, and the answer of `/healthz`.

use itertools::Itertools;
use model::monitor::condition::{Change, FindingEvent, HeldCondition};
use model::monitor::status::WatchStatus;
use model::text::{counted, printable};
use model::units::rough_time;

use crate::page::{lead, tag};

/// The first line begins with the time, and says all that a search of the log needs. No line is
/// wrapped.
pub fn finding_event(FindingEvent { event, time, condition, .. }: &FindingEvent) -> String {
    let finding = &condition.finding;
    let mut lines = Vec::new();
    if *event == Change::Cleared {
        lines.push(format!("{time} Cleared: {} [{}]", finding.summary, finding.cause));
    } else {
        let verdict = if condition.unhealthy { " (node unhealthy)" } else { "" };
        lines.push(format!(
            "{time} {}: {} [{}]{verdict}",
            lead(finding.severity),
            finding.summary,
            tag(finding)
        ));
        lines.extend(finding.evidence.iter().map(|line| format!("  Seen  - {line}")));
        lines.extend(finding.next_steps.iter().map(|step| format!("  Next  - {step}")));
    }
    lines.iter().map(|line| format!("{}\n", printable(line))).collect()
}

/// One line for each reason why the node is unhealthy, the most important first, or else one line
/// that begins with `ok`.
pub fn health(status: &WatchStatus) -> String {
    let reason = |HeldCondition { condition, age, clears_in }: &HeldCondition| {
        let held = match age.as_secs() {
            0 => String::new(),
            _ => format!(
                " (last seen {} ago, held for {} more)",
                rough_time(*age),
                rough_time(*clears_in)
            ),
        };
        format!("{} [{}]{held}\n", printable(&condition.finding.summary), condition.finding.cause)
    };
    if status.reasons().next().is_some() {
        return status.reasons().map(reason).join("");
    }
    let up = status.ports.iter().filter(|it| it.is_rail && it.is_up).count();
    format!("ok: {} up\n", counted(up as u64, "rail"))
}
