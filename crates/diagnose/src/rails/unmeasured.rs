//! A rail that has no path: an end is not ready, or the other machine has no port for it.

use model::checkup::DoctorResult;
use model::machine::Port;
use model::path::DeviceRequest;
use model::rail_result::RailState;
use model::readiness::Unready;
use model::text::counted;
use model::{Cause, Confidence, Finding, Machine, Severity};

/// The client's machine and the server's, each with its port of one rail if it has one.
pub type Ends<'a> = [(&'a Machine, Option<&'a Port>); 2];

/// The rail's state, why in words that follow its name, and the finding. `None` for the second port
/// of a card that is down at both ends, which has most likely never had a cable.
/// `to_leave_out` are the ports that `--device` must exclude for the run to pass.
pub fn unmeasured(
    ends: Ends<'_>,
    to_leave_out: &[DeviceRequest],
    doctor: Option<&DoctorResult>,
) -> Option<(RailState, String, Finding)> {
    let present = || ends.iter().filter_map(|&(machine, port)| Some((machine, port?)));
    let reasons = || present().filter_map(|(machine, port)| machine.unready(port));
    let Some(reason) = reasons().min_by_key(|it| *it != Unready::Down) else {
        return unpaired(ends, doctor);
    };
    let mut unready: Vec<_> =
        present().filter(|(machine, port)| machine.unready(port) == Some(reason)).collect();
    unready.dedup_by(|a, b| a.0.name == b.0.name && a.1 == b.1);
    let is_ready_elsewhere = present().any(|(machine, port)| machine.unready(port).is_none());
    let beside_gpu = unready.iter().any(|(_, port)| port.adapter.beside_gpu);
    let is_expected = unready.iter().any(|(machine, port)| !machine.may_be_uncabled(port))
        && (beside_gpu || reason == Unready::Down);
    // Each is a reason to think that the rail is meant to work, and it takes two to fail a run.
    let severity = match [is_ready_elsewhere, is_expected, beside_gpu].map(u8::from).iter().sum() {
        2.. => Severity::Error,
        _ if is_ready_elsewhere || is_expected => Severity::Warning,
        _ => return None,
    };
    let hosts: Vec<&str> = unready.iter().map(|(machine, _)| &*machine.name).collect();
    let (state, cause, trouble, step) = match reason {
        Unready::Down => (
            RailState::Down,
            Cause::LINK_DOWN,
            "is down",
            "Check its cable and switch port. To see its state, there: rdmalens doctor",
        ),
        Unready::NoAddress => (
            RailState::NoAddress,
            Cause::GID_UNUSABLE,
            "has no IP address",
            "Give its net device an address, as the other rails have. To see its name, there: rdma link",
        ),
    };
    let why = format!("{trouble} on {}", hosts.join(" and "));
    let finding = Finding::new(cause, format!("It {why}, so it was not measured"))
        .severity(severity)
        .next(step)
        .next(super::how_to_leave_out(to_leave_out));
    let evidence = present().map(|(machine, port)| format!("{}: {port}", machine.name));
    let mut evidence: Vec<String> = evidence.collect();
    evidence.dedup();
    Some((state, why, Finding { evidence, ..finding }))
}

fn unpaired(ends: Ends<'_>, doctor: Option<&DoctorResult>) -> Option<(RailState, String, Finding)> {
    let (lacking, _) = ends.into_iter().find(|(_, port)| port.is_none())?;
    let why = format!("has no partner on {}", lacking.name);
    let finding = Finding::new(Cause::NO_RDMA_PATH, format!("It {why}, so it was not measured"));
    Some((RailState::Unpaired, why, unlike(finding, ends.map(|(machine, _)| machine), doctor)))
}

/// Whether the two machines have as many GPUs, if that is known.
fn have_equal_gpus(doctor: Option<&DoctorResult>) -> Option<bool> {
    let [ours, theirs] = &doctor?.machines[..] else { return None };
    let gpus = [ours, theirs].map(|it| it.checkup.gpus.as_ref().map(|it| (it.nvidia, it.amd)));
    Some(gpus[0]? == gpus[1]?)
}

/// GPU nodes of one kind have as many rails, unless one has lost an adapter.
pub fn may_have_lost_an_adapter(machines: [&Machine; 2], doctor: Option<&DoctorResult>) -> bool {
    let beside_gpus =
        machines.map(|it| it.rails().iter().filter(|it| it.adapter.beside_gpu).count());
    // A container is given only some of its host's devices on purpose, and sees the others.
    let are_given_alike = machines[0].unusable.len() == machines[1].unusable.len();
    let is_one_kind = have_equal_gpus(doctor).unwrap_or(!beside_gpus.contains(&0));
    beside_gpus[0] != beside_gpus[1] && are_given_alike && is_one_kind
}

fn unlike(finding: Finding, machines: [&Machine; 2], doctor: Option<&DoctorResult>) -> Finding {
    let rails = |machine: &Machine| {
        let rails = machine.rails();
        let names: Vec<&str> = rails.iter().map(|port| &*port.name.device).collect();
        format!(
            "{} has {}: {}",
            machine.name,
            counted(rails.len() as u64, "rail"),
            names.join(", ")
        )
    };
    let is_lost = may_have_lost_an_adapter(machines, doctor) && have_equal_gpus(doctor).is_some();
    Finding { evidence: machines.map(rails).into(), ..finding }
        .severity(if is_lost { Severity::Error } else { Severity::Warning })
        .confidence(if is_lost { Confidence::Likely } else { Confidence::Certain })
        .next("If the two machines should be alike, look for the missing adapter: lspci; dmesg")
}

/// The run took other ports, since no rail of one machine can reach a rail of the other.
pub fn no_rail_in_common(machines: [&Machine; 2], doctor: Option<&DoctorResult>) -> Finding {
    let summary = "The two machines have no rail in common, so these figures are of other ports";
    unlike(Finding::new(Cause::WRONG_ADAPTER, summary), machines, doctor)
}
