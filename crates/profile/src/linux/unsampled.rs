//! Completes a part with what is known about the program's time apart from samples.

use model::profile::{CountedCall, Layer, LayerTime, Part, Reason, Time, sum};

use super::access::PerfAccess;

/// Sets the wall times of start-up and of the steady run. If the end of start-up is not known,
/// there are no phases.
pub(super) fn split_phases(part: &mut Part, startup_ns: Option<u64>) {
    let Some(startup_ns) = startup_ns.map(|ns| ns.min(part.wall_ns)) else {
        return (part.startup, part.steady) = (None, None);
    };
    let whole = part.whole_run();
    part.startup.get_or_insert_default().wall_ns = startup_ns;
    part.steady.get_or_insert(whole).wall_ns = part.wall_ns - startup_ns;
}

/// Adds what `access` did not allow us to sample.
///
/// Even with no samples, the kernel gives the program's user and system time as sums. Those are not
/// known by phase, so the steady run is then not shown apart. The preloaded library times the calls
/// that block, which names some of the waits.
pub(super) fn add_unsampled(part: &mut Part, access: PerfAccess, [user_ns, system_ns]: [u64; 2]) {
    if access >= PerfAccess::Kernel {
        return;
    }
    if access == PerfAccess::Nothing {
        let unknown = |reason, ns| LayerTime::of(Layer::Unknown, Time::Cpu, reason, ns);
        part.layers =
            sum([unknown("in the kernel", system_ns), unknown("in user space", user_ns)].iter());
        part.startup.iter_mut().for_each(|startup| startup.layers.clear());
        part.steady = None;
    }
    let blocking = [
        (CountedCall::IbvGetCqEvent, Layer::Libibverbs, Reason::Completion),
        (CountedCall::RdmaGetCmEvent, Layer::Librdmacm, Reason::ConnectionManager),
    ];
    for (call, layer, reason) in blocking {
        let in_call_ns = part.calls.as_ref().map_or(0, |calls| calls.of(&[call]).1);
        let steady = part.steady.as_mut().map(|steady| &mut steady.layers);
        for layers in steady.into_iter().chain([&mut part.layers]) {
            let named =
                layers.iter().flat_map(|it| &it.reasons).filter(|it| it.is_wait_for(&[reason]));
            let unnamed_ns = in_call_ns.saturating_sub(named.map(|it| it.ns).sum());
            let ns = match part.has_waits {
                true => take_unknown_wait(layers, unnamed_ns).unwrap_or(0),
                false => unnamed_ns,
            };
            *layers =
                sum(layers.iter().chain([&LayerTime::of(layer, Time::Wait, reason.name(), ns)]));
        }
    }
}

/// Removes up to `most_ns` from the waits that have no reason, and returns how much it removed.
fn take_unknown_wait(layers: &mut [LayerTime], most_ns: u64) -> Option<u64> {
    let unknown = layers.iter_mut().find(|it| it.name == Layer::Unknown.name())?;
    let share = unknown.reasons.iter_mut().find(|it| it.is_wait_for(&[Reason::NotKnown]))?;
    let ns = share.ns.min(most_ns);
    share.ns -= ns;
    unknown.wait_ns -= ns;
    Some(ns)
}
