//! The ports' counters. Those that are rising are trouble now; old counts may be years old.

use model::machine::{Counters, LinkKind, Port};
use model::shell;
use model::snapshot::{PortSnapshot, Snapshot};
use model::{Cause, Finding, Severity, units};

use super::names::{grouped, names};
use crate::counter_table::{Meaning, is_stuck, meaning};
use crate::losses::COUNTER_RULES;

/// A link goes down whenever a switch restarts or a cable is moved.
const USUAL_LINK_DOWNS: u64 = 10;

#[derive(Clone, Copy)]
struct Reading<'a> {
    port: &'a Port,
    health: &'a PortSnapshot,
    name: &'a str,
    value: u64,
}

impl Reading<'_> {
    fn line(&self, verb: &str) -> String {
        format!("{}: {} {verb} {}", self.port.name, self.name, units::grouped(self.value))
    }
}

fn readings(snapshot: &Snapshot, of: fn(&PortSnapshot) -> &Counters) -> Vec<Reading<'_>> {
    let machine = &snapshot.machine;
    let is_in_use = |port: &&Port| {
        port.has_link() || (machine.is_rail(&port.name) && !machine.may_be_uncabled(port))
    };
    let mut readings = Vec::new();
    for port in machine.network_ports().filter(is_in_use) {
        let Some(health) = snapshot.port(&port.name) else { continue };
        readings.extend(of(health).iter().map(|(name, &value)| Reading {
            port,
            health,
            name,
            value,
        }));
    }
    readings
}

pub(super) fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let mut findings = rising(&readings(snapshot, |health| &health.rises));
    let (full, others): (Vec<_>, Vec<_>) = readings(snapshot, |health| &health.counts)
        .into_iter()
        .partition(|it| is_stuck(it.name, it.value));
    let by_counter = grouped(full.iter().map(|it| ((it.name, it.value), it.port)));
    findings.extend(by_counter.iter().map(|&((name, top), ref ports)| stuck(name, top, ports)));
    findings.extend(old(&others));
    findings
}

fn rising(rises: &[Reading<'_>]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for sign in &COUNTER_RULES {
        let risen = rises.iter().filter(|it| meaning(it.name) == Some(sign.meaning));
        let evidence: Vec<String> = risen.map(|it| it.line("has just risen by")).collect();
        if evidence.is_empty() {
            continue;
        }
        let mut finding = Finding { evidence, ..sign.finding() };
        match sign.meaning {
            Meaning::NotReady => {
                let step = "Some program here posts its receives late: see which run, with rdma resource show qp";
                finding.next_steps = vec![step.into()];
            }
            // That is how a sound RoCE network shares a link between the jobs that run on it.
            Meaning::CongestionNotice => finding.severity = Severity::Info,
            _ => {}
        }
        findings.push(finding);
    }
    findings
}

fn stuck(counter: &str, top: u64, ports: &[&Port]) -> Finding {
    let cause = match meaning(counter) {
        Some(Meaning::LinkDowned) => Cause::LINK_FLAPPING,
        _ => Cause::PACKET_LOSS,
    };
    let summary = format!(
        "On {}, {counter} is stuck at its top of {}, so new errors do not show",
        names(ports),
        units::grouped(top)
    );
    let name = &ports[0].name;
    let reset = match ports[0].kind {
        LinkKind::InfiniBand => format!(
            "Reset the counters, and see whether it rises again. As root{}: perfquery -R -C {} -P {}",
            if ports.len() > 1 { ", for each port" } else { "" },
            shell::name(&name.device, "DEVICE"),
            name.port
        ),
        _ => "Reset the adapter when no job runs, and see whether it rises again".to_owned(),
    };
    Finding::new("TODO", cause, summary)
        .severity(Severity::Warning)
        .evidence("it counted at least that many, and they may be old")
        .next(reset)
        .next("If it does, reseat or swap the cable")
}

fn old(counts: &[Reading<'_>]) -> Option<Finding> {
    let is_error = |it: &&Reading<'_>| match meaning(it.name) {
        Some(Meaning::Loss | Meaning::Damage) => true,
        Some(Meaning::LinkDowned) => it.value > USUAL_LINK_DOWNS,
        _ => false,
    };
    let still = counts.iter().filter(is_error).filter(|it| !it.health.rises.contains_key(it.name));
    let by_port = grouped(still.map(|it| (&it.port.name, it)));
    let line = |(port, readings): &(_, Vec<&Reading<'_>>)| {
        let counts =
            readings.iter().map(|it| format!("{} is {}", it.name, units::grouped(it.value)));
        format!("{port}: {}", counts.collect::<Vec<_>>().join(", "))
    };
    let finding = Finding::new("TODO", Cause::PACKET_LOSS, "Some error counters are not zero, and were not rising")
        .severity(Severity::Info)
        .next("They count from when the driver was loaded. To see whether they rise, run this again under load");
    (!by_port.is_empty())
        .then(|| Finding { evidence: by_port.iter().map(line).collect(), ..finding })
}
