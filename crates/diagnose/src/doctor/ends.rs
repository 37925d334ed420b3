//! The two ends of a path, side by side.

use model::snapshot::{DoctorResult, Snapshot, TrialMessage};
use model::{Cause, Confidence, Finding, Path, Severity, units};

/// MTUs are compared in every run, and so not here.
pub fn compare_ends(result: &DoctorResult, path: &Path) -> Vec<Finding> {
    let [client, server] = &result.machines[..] else { return Vec::new() };
    let differ =
        |cause,
         what: &str,
         severity,
         fact: &dyn Fn(&Snapshot, &model::machine::Port) -> Option<String>| {
            let [ours, theirs] = [client, server].map(|end| {
                let port = end.snapshot.machine.port(&path.end(end.role).rdma.as_ref()?.name)?;
                Some((fact(&end.snapshot, port)?, &end.snapshot.machine.name))
            });
            let (ours, theirs) = ours.zip(theirs).filter(|(ours, theirs)| ours.0 != theirs.0)?;
            let finding = Finding::new("TODO", cause, format!("The two ends' {what} differ"))
                .severity(severity);
            Some(
                finding.evidence(format!("{} on {}, {} on {}", ours.0, ours.1, theirs.0, theirs.1)),
            )
        };
    let rates = differ(Cause::ENDS_DIFFER, "link rates", Severity::Warning, &|_, port| {
        port.bits_per_second.map(units::link_rate)
    });
    let pfc =
        differ(Cause::FLOW_CONTROL, "lossless priorities", Severity::Warning, &|snapshot, port| {
            Some(format!("{:?}", snapshot.port(&port.name)?.flow_control.as_ref()?.pfc.as_ref()?))
        });
    let classes = differ(
        Cause::FLOW_CONTROL,
        "default traffic classes",
        Severity::Warning,
        &|snapshot, port| {
            Some(snapshot.port(&port.name)?.flow_control.as_ref()?.default_tclass?.to_string())
        },
    );
    let firmware = differ(Cause::ENDS_DIFFER, "firmware versions", Severity::Info, &|_, port| {
        port.firmware.clone()
    });
    let libraries =
        differ(Cause::ENDS_DIFFER, "versions of libibverbs", Severity::Info, &|snapshot, _| {
            snapshot.machine.libraries.get("libibverbs").cloned()
        });
    let harmless = "That is usually harmless; make them equal if only this pair fails";
    let steps = [
        (
            rates,
            "The slower sets the pace. If both should be equal, check its cable and switch port",
        ),
        (pfc, "Give both ends and the switches the same: dcb pfc show dev INTERFACE"),
        (classes, "Give both ends the same, or one direction will be lossy"),
        (firmware, harmless),
        (libraries, harmless),
    ];
    steps.into_iter().filter_map(|(finding, step)| Some(finding?.next(step))).collect()
}

/// Where a small message arrived and a large one met silence, the silence has a likelier cause.
pub fn only_large_messages_fail(trials: &[TrialMessage], findings: &mut [Finding]) {
    let [TrialMessage { ok: true, bytes: small, .. }, TrialMessage { ok: false, bytes: large, .. }] =
        *trials
    else {
        return;
    };
    let is_silence = |finding: &&mut Finding| {
        [Cause::PEER_UNREACHABLE, Cause::FLUSHED_ONLY].contains(&finding.cause)
    };
    let Some(finding) = findings.iter_mut().find(is_silence) else { return };
    let summary = format!(
        "Messages of {} arrive and those of {} do not: something on the path has a smaller MTU than the ports",
        units::size(small),
        units::size(large)
    );
    *finding = Finding {
        evidence: std::mem::take(&mut finding.evidence),
        ..Finding::new("TODO", Cause::MTU_MISMATCH, summary)
            .confidence(Confidence::Likely)
            .next("Give every switch port and router on the path an MTU of at least 4200, or lower the two interfaces'")
            .next("To confirm, run this again with --mtu 1024")
    };
}
