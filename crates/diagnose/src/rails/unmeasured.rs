//! A rail that has no path: an end is down, or the other machine has no port for it.

use model::checkup::DoctorResult;
use model::machine::Port;
use model::rail_result::RailState;
use model::text::counted;
use model::{Cause, Confidence, Finding, Machine, Severity};

/// The client's machine and the server's, each with its port of one rail if it has one.
pub type Ends<'a> = [(&'a Machine, Option<&'a Port>); 2];

/// The rail's state, why in words that follow its name, and the finding. `None` for the second port
/// of a card that is down at both ends, which has most likely never had a cable.
pub fn unmeasured(
    ends: Ends<'_>,
    doctor: Option<&DoctorResult>,
) -> Option<(RailState, String, Finding)> {
    let present = || ends.iter().filter_map(|&(machine, port)| Some((machine, port?)));
    let mut down: Vec<_> = present().filter(|(_, port)| !port.is_active()).collect();
    down.dedup_by(|a, b| a.0.name == b.0.name && a.1 == b.1);
    if down.is_empty() {
        return unpaired(ends, doctor);
    }
    let is_up_elsewhere = present().any(|(_, port)| port.is_active());
    let is_expected = down.iter().any(|(machine, port)| !machine.may_be_uncabled(port));
    let beside_gpu = down.iter().any(|(_, port)| port.adapter.beside_gpu);
    // Each is a reason to think that the rail is meant to be up, and it takes two to fail a run.
    let severity = match [is_up_elsewhere, is_expected, beside_gpu].map(u8::from).iter().sum() {
        2.. => Severity::Error,
        _ if is_up_elsewhere || is_expected => Severity::Warning,
        _ => return None,
    };
    let hosts: Vec<&str> = down.iter().map(|(machine, _)| &*machine.name).collect();
    let why = format!("is down on {}", hosts.join(" and "));
    let evidence = |(machine, port): &(&Machine, &Port)| {
        format!("{}: {} is {}", machine.name, port.name, port.state)
    };
    let finding = Finding::new(Cause::LINK_DOWN, format!("It {why}, so it was not measured"))
        .severity(severity)
        .next("Check its cable and switch port. To see its state, there: rdmalens doctor")
        .next("If it is meant to be down, leave it out with --device '^NAME'.");
    Some((
        RailState::Down,
        why,
        Finding { evidence: down.iter().map(evidence).collect(), ..finding },
    ))
}

fn unpaired(ends: Ends<'_>, doctor: Option<&DoctorResult>) -> Option<(RailState, String, Finding)> {
    let (lacking, _) = ends.into_iter().find(|(_, port)| port.is_none())?;
    let why = format!("has no partner on {}", lacking.name);
    let finding = Finding::new(Cause::NO_RDMA_PATH, format!("It {why}, so it was not measured"));
    Some((RailState::Unpaired, why, unlike(finding, ends.map(|(machine, _)| machine), doctor)))
}

/// Two machines with as many GPUs have as many rails, unless one has lost an adapter.
fn has_lost_an_adapter(machines: [&Machine; 2], doctor: Option<&DoctorResult>) -> bool {
    let Some([ours, theirs]) = doctor.map(|it| &it.machines[..]) else { return false };
    let gpus = [ours, theirs].map(|it| it.checkup.gpus.as_ref().map(|it| (it.nvidia, it.amd)));
    let beside_gpus =
        machines.map(|it| it.rails().iter().filter(|it| it.adapter.beside_gpu).count());
    // A container is given some of its host's devices on purpose.
    let is_whole = machines.iter().all(|machine| machine.unusable.is_empty());
    gpus[0].is_some() && gpus[0] == gpus[1] && beside_gpus[0] != beside_gpus[1] && is_whole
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
    let is_lost = has_lost_an_adapter(machines, doctor);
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
