//! Examines both ends, and tries the path between them.

use measure::PeerLink;
use model::snapshot::{DoctorResult, EndSnapshot, TrialMessage};
use model::transfer::{Kind, TransferPlan};
use model::{Fault, Finding, Path, Role, Severity, Test};
use protocol::{Message, out_of_turn};

use super::record::Record;
use super::testing::Tester;
use crate::control::ControlLink;

/// One that fits any packet, and one that fills several of the largest.
const TRIAL_BYTES: [u64; 2] = [8, 16 << 10];

/// The server, if there is one, looks at its machine while we look at ours.
pub(super) fn examine(server: Option<&ControlLink>, record: &mut Record<'_>) -> Result<(), Fault> {
    server.map_or(Ok(()), |link| link.send(&Message::Examine))?;
    let checkup = inventory::take_snapshot(inventory::WATCH_TIME)?;
    record
        .doctor
        .get_or_insert_default()
        .machines
        .push(EndSnapshot { role: Role::Client, snapshot: checkup });
    let Some(link) = server else { return Ok(()) };
    let Message::Examined { checkup } = record.unless_refused(link.receive()?)? else {
        return Err(out_of_turn());
    };
    let examined = EndSnapshot { role: Role::Server, snapshot: *checkup };
    record.doctor.get_or_insert_default().machines.push(examined);
    Ok(())
}

/// Three round trips are no measurement, so only whether they worked is kept.
pub(super) fn try_path(
    tester: &Tester<'_>,
    path: &Path,
    record: &mut Record<'_>,
) -> Result<(), Fault> {
    TRIAL_BYTES.into_iter().try_for_each(|bytes| {
        let plan = TransferPlan {
            sizes: vec![bytes],
            count: Some(3),
            warmup_ns: Some(0),
            ..TransferPlan::new(Kind::Latency)
        };
        let ended = tester.run(&Test::Transfer(Box::new(plan)), path, record);
        let ok = ended.is_ok() && !record.latency.is_empty();
        record.latency.clear();
        if ended != Err(Fault::Interrupted) {
            record.partial = false;
            let device = path.device(Role::Client).filter(|_| record.rails.len() > 1);
            record.rail().trials.push(TrialMessage { device, bytes, ok });
        }
        ended
    })
}

pub(super) fn add_findings(
    record: &Record<'_>,
    result: &DoctorResult,
    findings: &mut Vec<Finding>,
) {
    let mut found = diagnose::judge_machines(result);
    if !record.job.is_doctor() {
        // `check` is brief, and its own runs say whether things work. A run that fell back to TCP
        // has one error, which says so.
        let has_failed = !record.tcp_fallback
            && findings.iter().any(|finding| finding.severity == Severity::Error);
        let problems = || findings.iter().filter(|known| known.severity != Severity::Info);
        let is_news = |new: &Finding| problems().all(|known| known.cause != new.cause);
        found.retain(|finding| finding.severity != Severity::Info && is_news(finding));
        found.iter_mut().filter(|_| !has_failed).for_each(|it| it.severity = Severity::Warning);
    }
    findings.append(&mut found);
}
