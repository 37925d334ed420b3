//! Completes a part with what is known about the program's time apart from samples.

use model::profile::{CountedCall, Layer, LayerTime, Part, Phase, Reason, Time, sum};

use super::access::PerfAccess;

/// A smaller difference may come from the rounding of the kernel's own count.
const LEAST_MISSED_NS: u64 = 40_000_000;

/// Sets the wall times of start-up and of the steady run. If nothing was posted, there are no
/// phases.
pub(super) fn split_phases(part: &mut Part, startup_ns: Option<u64>) {
    let Some(startup_ns) = startup_ns.map(|ns| ns.min(part.wall_ns)) else {
        return (part.startup, part.steady) = (None, None);
    };
    part.startup.get_or_insert_default().wall_ns = startup_ns;
    let steady =
        part.steady.get_or_insert_with(|| Phase { wall_ns: 0, layers: part.layers.clone() });
    steady.wall_ns = part.wall_ns - startup_ns;
}

/// Adds the time that `access` did not allow us to sample.
///
/// The kernel still gives the program's user and system time as sums, and the preloaded library
/// times the calls that block. Neither is known by phase, so the steady run is no longer shown
/// apart.
pub(super) fn add_unsampled(part: &mut Part, access: PerfAccess, [user_ns, system_ns]: [u64; 2]) {
    if access >= PerfAccess::Kernel {
        return;
    }
    let unknown = |reason, ns| LayerTime::of(Layer::Unknown, Time::Cpu, reason, ns);
    let mut more = vec![unknown("in the kernel", system_ns)];
    more.extend((access == PerfAccess::Nothing).then(|| unknown("in user space", user_ns)));
    // Each thread starts a sampling period of its own, so brief ones may get no sample at all.
    let sampled_ns: u64 = part.layers.iter().map(|layer| layer.cpu_ns).sum();
    let missed_ns = user_ns.saturating_sub(sampled_ns);
    if access == PerfAccess::UserSpace && missed_ns > (user_ns / 4).max(LEAST_MISSED_NS) {
        more.push(unknown("threads too brief to sample", missed_ns));
    }
    let blocking = [
        (CountedCall::IbvGetCqEvent, Layer::Libibverbs, Reason::Completion),
        (CountedCall::RdmaGetCmEvent, Layer::Librdmacm, Reason::ConnectionManager),
    ];
    for (call, layer, reason) in blocking {
        let in_call_ns = part.calls.as_ref().map_or(0, |calls| calls.of(&[call]).1);
        let ns = match part.has_waits {
            true => take_unknown_wait(part, in_call_ns).unwrap_or(0),
            false => in_call_ns,
        };
        more.push(LayerTime::of(layer, Time::Wait, reason.name(), ns));
    }
    part.layers = sum(part.layers.iter().chain(&more));
    part.startup.iter_mut().for_each(|startup| startup.layers.clear());
    part.steady = None;
}

/// Removes up to `most_ns` from the waits that have no reason, and returns how much it removed.
fn take_unknown_wait(part: &mut Part, most_ns: u64) -> Option<u64> {
    let unknown = part.layers.iter_mut().find(|it| it.name == Layer::Unknown.name())?;
    let share = unknown.reasons.iter_mut().find(|it| it.is_wait_for(&[Reason::NotKnown]))?;
    let ns = share.ns.min(most_ns);
    share.ns -= ns;
    unknown.wait_ns -= ns;
    Some(ns)
}
