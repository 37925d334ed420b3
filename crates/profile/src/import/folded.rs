//! Folded stacks: frames from the root, joined by `;`, then a count.

use model::profile::Time;

use super::{LineReader, TextFacts, arguments};
use crate::modules::{KERNEL, function_name, kernel_module, windows_module};
use crate::stack_times::{FrameId, SampleScope, Span, StackTimes, TimeKind};

/// For frames that name no module: how each library's functions begin. No kernel function begins
/// so.
const LIBRARIES: [(&str, &str); 7] = [
    ("libibverbs", "ibv_"),
    ("librdmacm", "rdma_get_cm_event rdma_ack_cm_event rdma_create_ep rdma_get_request"),
    ("libmlx5", "mlx5_poll_cq mlx5_post_ mlx5_send_wr_ mlx5_start_poll mlx5_next_poll mlx5dv_"),
    ("libmpi", "MPI_ PMPI_ MPIR_ MPID ompi_ opal_ mca_"),
    ("libucp", "ucp_ uct_ ucs_ ucc_"),
    ("libfabric", "ofi_ vrb_ rxm_"),
    ("libnccl", "nccl"),
];

pub(super) fn is_stack(line: &str) -> bool {
    split(line).is_some_and(|(stack, _)| stack.contains(';'))
}

pub(super) fn is_lone_frame(line: &str) -> bool {
    split(line).is_some()
}

fn split(line: &str) -> Option<(&str, u64)> {
    let (stack, count) = line.trim().rsplit_once([' ', '\t'])?;
    Some((stack.trim_end(), count.parse().ok()?))
}

pub(super) struct Folded {
    sample_ns: u64,
    keeps_arguments: bool,
    /// Whether `--folded` wrote the file. Its counts are then microseconds.
    is_ours: bool,
}

impl Folded {
    pub fn new(sample_ns: u64, keeps_arguments: bool) -> Self {
        Self { sample_ns, keeps_arguments, is_ours: false }
    }
}

/// Reads a frame in any of these forms: `function [module]` as we write it, ``module`function``,
/// `module!function`, `function_[k]`, or the function alone.
fn frame(name: &str, times: &mut StackTimes) -> FrameId {
    let (name, is_marked) = name.strip_suffix("_[k]").map_or((name, false), |name| (name, true));
    let rest = name.strip_suffix(']');
    let ours =
        rest.and_then(|it| it.split_once(" [").or_else(|| Some(("", it.strip_prefix('[')?))));
    let theirs = || name.split_once(['`', '!']).map(|(module, function)| (function, module));
    let Some((function, module)) = ours.or_else(theirs) else {
        // Without a module, only the function's name can show where it belongs.
        let is_of =
            |starts: &str| starts.split(' ').any(|it| name.trim_start_matches('_').starts_with(it));
        if let Some((library, _)) = LIBRARIES.iter().find(|(_, starts)| !is_marked && is_of(starts))
        {
            return times.frame(library, name, false);
        }
        let is_kernel = is_marked || times.table.is_known_kernel_function(name);
        return times.frame(if is_kernel { KERNEL } else { "program" }, name, is_kernel);
    };
    if let Some((module, is_kernel)) = windows_module(module).filter(|it| it.0.contains('.')) {
        return times.frame(&module, function_name(function), is_kernel);
    }
    let module = kernel_module(module).unwrap_or_else(|| module.to_owned());
    let is_kernel = is_marked || times.table.is_kernel_module(&module);
    times.frame(&module, function, is_kernel)
}

impl LineReader for Folded {
    fn line(&mut self, line: &str, times: &mut StackTimes) -> bool {
        let Some((stack, count)) = split(line) else { return line.trim().is_empty() };
        let stack =
            &*if self.keeps_arguments { stack.into() } else { arguments::out_of_stack(stack) };
        let ours = stack.split_once(';').filter(|(_, rest)| rest.ends_with(']'));
        let ours = ours.and_then(|(time, rest)| Some((time.parse::<Time>().ok()?, rest)));
        let names = ours.map_or(stack, |(_, rest)| rest).rsplit(';');
        let frames: Vec<FrameId> = names.map(|name| frame(name, times)).collect();
        if let Some((time, _)) = ours {
            times.add_stack(
                TimeKind::of(time),
                &frames,
                Span::steady(None, count.saturating_mul(1000)),
            );
        } else {
            let (before, ns) = (times.samples, count.saturating_mul(self.sample_ns));
            times.sample(SampleScope::Everything, &frames, Span::steady(None, ns));
            times.samples = before.saturating_add((times.samples - before) * count);
        }
        self.is_ours |= ours.is_some();
        true
    }

    fn finish(&mut self, _: &mut StackTimes) -> TextFacts {
        TextFacts { sample_ns: if self.is_ours { 1000 } else { 0 }, ..TextFacts::default() }
    }
}
