//! A machine that has too few rails for its GPUs.

use model::machine::Port;
use model::snapshot::{Snapshot, SnapshotPart};
use model::{Cause, Confidence, Finding, Machine, Rule};

pub(crate) const VANISHED_ADAPTER: Rule = Rule::new("rail.vanished-adapter");

/// Whether a port is not in the rails' class, but is close to it. That happens when an adapter was
/// replaced by another model, or has changed its link layer.
pub(super) fn resembles_a_rail(port: &Port, machine: &Machine) -> bool {
    let rails = machine.rails();
    let is_alike = |rail: &&Port| {
        let [ours, theirs] = [port.class(), rail.class()];
        ours.card_ports == theirs.card_ports
            && ours.beside_gpu == theirs.beside_gpu
            && (ours.model == theirs.model || (ours.beside_gpu && ours.kind == theirs.kind))
    };
    !rails.contains(&port) && rails.first().is_some_and(is_alike)
}

pub(super) fn rails_for_gpus(machine: &Machine) -> String {
    format!("{} GPUs have only {} rails", machine.gpu_count, machine.rails().len())
}

/// Applies only when nothing else explains the missing rail. An adapter that is still on the bus
/// gets a finding from another rule.
pub(super) fn vanished_adapter(snapshot: &Snapshot) -> Option<Finding> {
    let machine = &snapshot.machine;
    let is_explained = !snapshot.has_read(SnapshotPart::OtherPorts)
        || !machine.unusable.is_empty()
        || !snapshot.idle_adapters.is_empty()
        || machine.network_ports().any(|port| resembles_a_rail(port, machine));
    let are_beside_gpus = machine.rails().iter().any(|it| it.adapter.beside_gpu);
    let summary = format!("{}, so an adapter may have left the PCI bus", rails_for_gpus(machine));
    let step = "Compare with a sound machine of this kind, and see what the kernel says";
    let finding = Finding::warning(VANISHED_ADAPTER, Cause::ADAPTER_FAILURE, summary)
        .confidence(Confidence::Possible)
        .next_command(step, "lspci; dmesg");
    (are_beside_gpus && machine.is_short_of_rails() && !is_explained).then_some(finding)
}
