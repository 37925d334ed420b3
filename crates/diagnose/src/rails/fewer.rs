//! Why one machine has fewer rails than another.

use model::text::counted;
use model::{Cause, Confidence, Finding, Machine, Severity};

/// The likeliest reason why a machine has fewer rails than another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WhyFewerRails {
    /// An adapter has failed, or has left the PCI bus.
    Lost,
    /// Its container was given only some of the devices.
    Withheld,
    /// It is another kind of machine.
    OtherKind,
    /// Neither machine has GPUs, so nothing says that they should be alike.
    Unexplained,
}

impl WhyFewerRails {
    /// Finds the reason, given that `lacking` has fewer rails than `usual`.
    pub fn of(lacking: &Machine, usual: &Machine) -> Self {
        let broken = |it: &Machine| it.unusable.len().saturating_sub(it.withheld_devices as usize);
        let (gpus, usual_gpus) = (lacking.gpu_count, usual.gpu_count);
        if broken(lacking) > broken(usual) {
            Self::Lost
        } else if lacking.withheld_devices > usual.withheld_devices {
            Self::Withheld
        } else if gpus.max(usual_gpus) == 0 {
            Self::Unexplained
        } else if gpus > usual_gpus / 2 && gpus <= usual_gpus {
            // A smaller kind of node has half of the GPUs or fewer. One with seven of eight has
            // lost the PCIe switch that a GPU and an adapter share.
            Self::Lost
        } else {
            Self::OtherKind
        }
    }

    /// A note that the `hosts` have fewer rails for this reason. `consequence` ends its sentence.
    pub fn note(self, hosts: &str, consequence: &str) -> Finding {
        let why = match self {
            Self::Withheld => ", as it sees devices that it was not given",
            Self::OtherKind => ", and another number of GPUs",
            Self::Lost | Self::Unexplained => "",
        };
        let summary = format!("There are fewer rails on {hosts}{why}: {consequence}");
        Finding::info("rail.fewer", Cause::ENDS_DIFFER, summary)
    }
}

/// If one of two machines has fewer rails, returns that machine and the reason.
pub fn with_fewer_rails(mut machines: [&Machine; 2]) -> Option<(&Machine, WhyFewerRails)> {
    machines.sort_by_key(|it| it.rails().len());
    let [lacking, usual] = machines;
    (lacking.rails().len() < usual.rails().len())
        .then(|| (lacking, WhyFewerRails::of(lacking, usual)))
}

/// Completes a finding about two machines whose rails do not match. It lists the rails of each, and
/// it leaves the finding an error only if one machine has lost an adapter.
pub(super) fn compare_machines(finding: Finding, machines: [&Machine; 2]) -> Finding {
    let rails = |machine: &Machine| {
        let rails = machine.rails();
        let names: Vec<&str> = rails.iter().map(|port| &*port.name.device).collect();
        let [gpus, rails] = [(machine.gpu_count.into(), "GPU"), (rails.len() as u64, "rail")]
            .map(|(count, noun)| counted(count, noun));
        format!("{} has {gpus} and {rails}: {}", machine.name, names.join(", "))
    };
    let step = "If the two machines should be alike, look for the missing adapter";
    let finding = finding.evidence_lines(machines.map(rails)).next_command(step, "lspci; dmesg");
    match with_fewer_rails(machines) {
        Some((_, WhyFewerRails::Lost)) => finding.confidence(Confidence::Likely),
        _ => finding.severity(Severity::Warning),
    }
}

/// For a run that took other ports, because no rail of one machine can reach a rail of the other.
pub fn no_rail_in_common(machines: [&Machine; 2]) -> Finding {
    let summary = "The two machines have no rail in common, so these figures are of other ports";
    compare_machines(Finding::new("rail.none-in-common", Cause::WRONG_ADAPTER, summary), machines)
}
