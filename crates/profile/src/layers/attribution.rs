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
    if layer == Layer::Profiler && time == Time::Cpu {
        return Attribution { layer, reason: Reason::CountingCalls.name() };
    }
    let rule = match time {
        Time::Wait => stack.iter().filter_map(|frame| frame.wait).min(),
        _ => leaf.leaf_reason.or_else(|| beneath.iter().find_map(|frame| frame.reason)),
    };
    let is_for_middleware = time == Time::Cpu
        && matches!(layer, Layer::Middleware | Layer::Libibverbs | Layer::Provider)
        && stack.iter().any(FrameClass::is_middleware);
    if let Some(reason) = is_for_middleware.then(|| middleware_reason(stack, rule, map)).flatten() {
        return Attribution { layer, reason };
    }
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

/// What a middleware was doing, where that says more than the line `rule` that the leaf gave.
///
/// All its work happens beneath its progress function. So progress is bare only if that function,
/// or another that polls, is the innermost one of the RDMA stack that has a name.
fn middleware_reason<'a>(
    stack: &[FrameClass],
    rule: Option<usize>,
    map: &'a LayerMap,
) -> Option<&'a str> {
    /// A stripped library's polling is never deeper than this beneath a function that we know.
    const MOST_UNNAMED: usize = 3;
    const PART_OF_POLLING: [Reason; 4] =
        [Reason::Locks, Reason::Clock, Reason::Scheduling, Reason::SystemCallEntry];
    if let Some(line) = work(stack) {
        return Some(map.name(line));
    }
    if rule.is_some_and(|line| PART_OF_POLLING.iter().all(|it| it.name() != map.name(line))) {
        return None;
    }
    let mut own = stack.iter().filter(|frame| frame.is_rdma()).take(MOST_UNNAMED + 1);
    let known = own.find(|frame| frame.is_named || frame.is_progress)?;
    match known.is_progress {
        true => Some(Reason::BareProgress.name()),
        false => rule.or(known.reason).map(|line| map.name(line)),
    }
}

/// The stack without the program's own functions above its outermost call. Their names mean nothing
/// to us, however much they look like a library's.
fn without_callers(stack: &[FrameClass]) -> &[FrameClass] {
    let call = stack.iter().rposition(FrameClass::is_rdma).unwrap_or(0);
    &stack[..stack
        .iter()
        .skip(call)
        .position(FrameClass::is_programs)
        .map_or(stack.len(), |at| call + at)]
}

/// The first `work` or `callback` line of the map that fits the stack.
fn work(stack: &[FrameClass]) -> Option<usize> {
    // A callback that only completes a request is shallow, and one with names is known by those.
    let is_stripped_mpi = |frame: &FrameClass| frame.mark == Some(Mark::Mpi) && !frame.is_named;
    let deep_into_mpi = stack.windows(4).filter(|frames| frames[..3].iter().all(is_stripped_mpi));
    let callbacks = deep_into_mpi.filter_map(|frames| frames[3].callback);
    without_callers(stack).iter().filter_map(|frame| frame.work).chain(callbacks).min()
}

pub(crate) fn has_named_work(stack: &[FrameClass]) -> bool {
    work(stack).is_some()
}

/// The kind of work that the stack is a part of. If several fit, the map's first line wins.
pub(crate) fn activity<'a>(stack: &[FrameClass], map: &'a LayerMap) -> Option<&'a str> {
    let has_middleware = stack.iter().any(FrameClass::is_middleware);
    let of_middleware = has_middleware.then(|| work(stack)).flatten();
    let line = without_callers(stack)
        .iter()
        .filter_map(|frame| frame.activity)
        .chain(of_middleware)
        .min()?;
    // `poll`, for one, says nothing about RDMA if the program calls it.
    stack.iter().any(FrameClass::is_rdma).then(|| map.name(line))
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
