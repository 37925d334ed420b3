//! A machine's rails against what the user says that they should be.

use model::expected_rails::ExpectedRails;
use model::machine::Port;
use model::snapshot::{Snapshot, SnapshotPart};
use model::text::counted;
use model::{Cause, Confidence, Finding, Severity, units};

use super::links::degraded;
use super::names::{names, subject};

/// `rails` are the snapshot's, whether they are active or not.
pub(crate) fn unmet(expected: ExpectedRails, rails: &[&Port], snapshot: &Snapshot) -> Vec<Finding> {
    let (active, down): (Vec<&Port>, Vec<&Port>) = rails.iter().partition(|it| it.is_active());
    let mut findings = Vec::new();
    // Where containers take devices away, each adapter that we cannot see may be a sound rail.
    let unseen = if snapshot.has_read(SnapshotPart::OtherPorts) {
        0
    } else {
        snapshot.machine.unusable.len()
    };
    if let Some(count) = expected.count.filter(|&count| active.len() + unseen < count as usize) {
        findings.push(too_few(count, &active, &down, snapshot));
    }
    if let Some(rate) = expected.bits_per_second {
        findings.extend(active.iter().filter_map(|port| too_slow(port, rate)));
    }
    findings
}

fn too_few(expected: u32, active: &[&Port], down: &[&Port], snapshot: &Snapshot) -> Finding {
    let is = if active.len() == 1 { "is" } else { "are" };
    let up = counted(active.len() as u64, "rail");
    let unusable = snapshot.machine.unusable.iter().map(|(name, why)| format!("{name}: {why}"));
    // The devices that this process cannot open may well be up.
    if snapshot.machine.withheld_devices > 0 && active.len() + unusable.len() >= expected as usize {
        let summary = format!("{up} can be used here, and --expect-ports is {expected}");
        return Finding::new("expected.unusable-rails", Cause::DEVICE_ACCESS, summary)
            .evidence_lines(unusable)
            .next_command(
                "To see the links whether or not they may be opened",
                "rdmalens top --count 1",
            );
    }
    let summary = format!("{up} {is} up, and --expect-ports is {expected}");
    let is_one_missing = active.len() + down.len() < expected as usize;
    let cause = if is_one_missing { Cause::NO_RDMA_DEVICE } else { Cause::LINK_DOWN };
    let is_other = |it: &&Port| it.is_active() && !active.contains(it);
    let others: Vec<&Port> = snapshot.machine.network_ports().filter(is_other).collect();
    let finding = Finding::new("expected.too-few-rails", cause, summary)
        .evidence_lines((!active.is_empty()).then(|| format!("up: {}", names(active))))
        .evidence_lines((!down.is_empty()).then(|| format!("not up: {}", names(down))))
        .evidence_lines(
            (!others.is_empty())
                .then(|| subject(&others, ["is up, but is no rail", "are up, but are no rails"])),
        )
        .evidence_lines(unusable);
    match is_one_missing {
        true => finding.next_command(
            "Look for the missing adapter, and for what its driver says",
            "lspci; dmesg",
        ),
        false => finding.next("Check the cable and the switch port of each rail that is not up"),
    }
}

fn too_slow(port: &Port, expected: u64) -> Option<Finding> {
    let rate = port.bits_per_second.filter(|&rate| rate < expected)?;
    let [rate, expected] = [rate, expected].map(units::link_rate);
    let summary = format!("{} runs at {rate}, and --expect-rate is {expected}", port.name);
    let finding = degraded("expected.slow-rail", port, summary);
    Some(finding.severity(Severity::Error).confidence(Confidence::Certain))
}
