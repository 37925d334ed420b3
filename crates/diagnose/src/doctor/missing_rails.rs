//! A machine with too few rails for its GPUs, and what has become of the others.

use model::checkup::Checkup;
use model::machine::Port;
use model::{Cause, Confidence, Finding, Machine, Severity};

/// Whether a port is no rail by its class, but looks like one: its adapter was replaced by another
/// model, or has changed its link layer.
fn is_stray(port: &Port, machine: &Machine) -> bool {
    let rails = machine.rails();
    let is_alike = |rail: &&Port| {
        let [ours, theirs] = [port.class(), rail.class()];
        ours.card_ports == theirs.card_ports
            && ours.beside_gpu == theirs.beside_gpu
            && (ours.model == theirs.model || (ours.beside_gpu && ours.kind == theirs.kind))
    };
    !rails.contains(&port) && rails.first().is_some_and(is_alike)
}

fn numbers(machine: &Machine) -> String {
    format!("{} GPUs have only {} rails", machine.gpu_count, machine.rails().len())
}

/// For a port that is down, and is no rail.
pub(super) fn stray_port(port: &Port, machine: &Machine) -> Option<Finding> {
    if !machine.is_short_of_rails() || !is_stray(port, machine) || machine.may_be_uncabled(port) {
        return None;
    }
    let finding = Finding::new(
        "TODO",
        Cause::LINK_DOWN,
        format!("{} is down, and looks like a rail", port.name),
    )
    .severity(Severity::Warning)
    .confidence(Confidence::Likely)
    .evidence(numbers(machine));
    let usual = machine.rails()[0].kind;
    Some(match port.kind == usual {
        true => finding.next("Check its cable and the switch port"),
        false => finding
            .evidence(format!(
                "it is set to {}, and the rails to {}",
                port.kind.title(),
                usual.title()
            ))
            .next("Set its LINK_TYPE with mlxconfig or mstconfig"),
    })
}

/// An adapter that is still on the bus has a finding of its own.
pub(super) fn vanished_adapter(checkup: &Checkup) -> Option<Finding> {
    let machine = &checkup.machine;
    let is_explained = !machine.unusable.is_empty()
        || !checkup.idle_adapters.is_empty()
        || machine.network_ports().any(|port| is_stray(port, machine));
    let are_beside_gpus = machine.rails().iter().any(|it| it.adapter.beside_gpu);
    let summary = format!("{}, so an adapter may have left the PCI bus", numbers(machine));
    let finding = Finding::new("TODO", Cause::ADAPTER_FAILURE, summary)
        .severity(Severity::Warning)
        .confidence(Confidence::Possible)
        .next(
            "Compare with a sound machine of this kind, and see what the kernel says: lspci; dmesg",
        );
    (are_beside_gpus && machine.is_short_of_rails() && !is_explained).then_some(finding)
}
