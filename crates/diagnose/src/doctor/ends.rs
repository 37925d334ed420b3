//! Rules that need both ends of a path.

use model::machine::Port;
use model::snapshot::{DoctorResult, FlowControl, Snapshot, TrialMessage};
use model::{Cause, Confidence, Finding, Path, Severity, units};

/// Reads one setting of an end, in words. It returns `None` where the setting is unknown.
type ReadSetting = fn(&Snapshot, &Port) -> Option<String>;

/// Reports the settings that differ between the two ports of `path`. The MTU is not among them,
/// because every run compares it already.
pub fn compare_ends(result: &DoctorResult, path: &Path) -> Vec<Finding> {
    let [client, server] = &result.machines[..] else { return Vec::new() };
    let differ = |rule: &'static str, cause, what: &str, read: ReadSetting| {
        let [ours, theirs] = [client, server].map(|end| {
            let port = end.snapshot.machine.port(&path.end(end.role).rdma.as_ref()?.name)?;
            Some((read(&end.snapshot, port)?, &end.snapshot.machine.name))
        });
        let (ours, theirs) = ours.zip(theirs).filter(|(ours, theirs)| ours.0 != theirs.0)?;
        let evidence = format!("{} on {}, {} on {}", ours.0, ours.1, theirs.0, theirs.1);
        let summary = format!("The two ends' {what} differ");
        Some(Finding::warning(rule, cause, summary).evidence(evidence))
    };
    let harmless = |finding: Finding| {
        let step = "That is usually harmless; make them equal if only this pair fails";
        finding.severity(Severity::Info).next(step)
    };
    let findings = [
        differ("ends.link-rate", Cause::ENDS_DIFFER, "link rates", |_, port| port.bits_per_second.map(units::link_rate))
            .map(|it| it.next("The slower sets the pace. If both should be equal, check its cable and switch port")),
        differ("ends.pfc", Cause::FLOW_CONTROL, "lossless priorities", |end, port| Some(format!("{:?}", flow_control(end, port)?.pfc.as_ref()?)))
            .map(|it| it.next_command("Give both ends and the switches the same", "dcb pfc show dev INTERFACE")),
        differ("ends.traffic-class", Cause::FLOW_CONTROL, "default traffic classes", |end, port| Some(flow_control(end, port)?.default_tclass?.to_string()))
            .map(|it| it.next("Give both ends the same, or one direction will be lossy")),
        differ("ends.firmware", Cause::ENDS_DIFFER, "firmware versions", |_, port| port.firmware.clone()).map(harmless),
        differ("ends.library", Cause::ENDS_DIFFER, "versions of libibverbs", |end, _| end.machine.libraries.get("libibverbs").cloned())
            .map(harmless),
    ];
    findings.into_iter().flatten().collect()
}

fn flow_control<'a>(snapshot: &'a Snapshot, port: &Port) -> Option<&'a FlowControl> {
    snapshot.port(&port.name)?.flow_control.as_ref()
}

/// If a small message arrived and a large one got no answer, the peer is not unreachable. This
/// replaces such a finding with one about the MTU, and keeps its evidence.
pub fn only_large_messages_fail(trials: &[TrialMessage], findings: &mut [Finding]) {
    let [small @ TrialMessage { ok: true, .. }, large @ TrialMessage { ok: false, .. }] = trials
    else {
        return;
    };
    let got_no_answer =
        |it: &&mut Finding| [Cause::PEER_UNREACHABLE, Cause::FLUSHED_ONLY].contains(&it.cause);
    let Some(finding) = findings.iter_mut().find(got_no_answer) else { return };
    let [small, large] = [small.bytes, large.bytes].map(units::size);
    let summary = format!(
        "Messages of {small} arrive and those of {large} do not: something on the path has a smaller MTU than the ports"
    );
    *finding = Finding {
        evidence: std::mem::take(&mut finding.evidence),
        ..Finding::new("ends.path-mtu", Cause::MTU_MISMATCH, summary)
            .confidence(Confidence::Likely)
            .next("Give every switch port and router on the path an MTU of at least 4200, or lower the two interfaces'")
            .next("To confirm, run this again with --mtu 1024")
    };
}
