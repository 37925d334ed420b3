//! Decides which layer a stack's time belongs to, and why. Stacks run from the leaf to the root.

use model::profile::{Layer, Reason, Time};

use super::{FrameClass, LayerMap, Mark};

pub(crate) struct Attribution<'a> {
    pub layer: Layer,
    pub reason: &'a str,
}

/// The innermost RDMA frame decides the layer, and what that frame called decides the reason. So a
/// `memcpy` that the driver calls is the driver's time, for copying.
pub(crate) fn attribute<'a>(
    stack: &[FrameClass],
    time: Time,
    map: &'a LayerMap,
) -> Attribution<'a> {
    let Some(leaf) = stack.first() else {
        return Attribution { layer: Layer::Unknown, reason: Reason::NotKnown.name() };
    };
    let is_network = |frame: &FrameClass| frame.layer == Some(Layer::Network);
    let is_only_ethernet = stack.iter().any(is_network)
        && stack.iter().all(|frame| !frame.is_rdma() || frame.is_shared || !frame.is_kernel);
    let nearest =
        stack.iter().position(|frame| frame.is_rdma() && !(frame.is_shared && is_only_ethernet));
    let in_user_space = stack.iter().find(|frame| !frame.is_kernel && !frame.is_unknown);
    let layer = match nearest.and_then(|at| stack[at].layer) {
        Some(layer) => layer,
        None if stack.iter().any(is_network) => Layer::Network,
        None if leaf.is_unknown && (leaf.is_kernel || in_user_space.is_none()) => Layer::Unknown,
        None if leaf.is_kernel => Layer::OtherKernel,
        None => Layer::Application,
    };
    let beneath = &stack[..nearest.map_or(stack.len(), |at| at + 1)];
    let rule = match time {
        Time::Wait => stack.iter().filter_map(|frame| frame.wait).min(),
        _ => leaf.leaf_reason.or_else(|| beneath.iter().find_map(|frame| frame.reason)),
    };
    let is_in_system_call = leaf.is_kernel && nearest.is_some_and(|at| !stack[at].is_kernel);
    let reason = match (rule, time) {
        (Some(rule), _) => map.name(rule),
        (None, Time::Wait) => "something else",
        _ if layer == Layer::Unknown => Reason::NotKnown.name(),
        _ if is_in_system_call => "system calls",
        _ => Reason::OwnCode.name(),
    };
    Attribution { layer, reason }
}

/// How many frames, from the leaf, belong to an interrupt and not to the code that it interrupted.
pub(crate) fn split_at_interrupt(stack: &[FrameClass]) -> usize {
    let ends_interrupt = |(at, frame): (usize, &FrameClass)| match frame.mark {
        Some(Mark::Interrupt) => true,
        // Without RDMA work it only continues what its caller began, such as a send over loopback.
        Some(Mark::SoftInterrupt) => stack[..at].iter().any(FrameClass::is_rdma),
        _ => false,
    };
    let first = stack.iter().enumerate().position(ends_interrupt);
    // The entry of an interrupt can have several marked frames in a row.
    first.map_or(0, |at| {
        at + stack[at..].iter().take_while(|frame| frame.mark == stack[at].mark).count()
    })
}
