//! Folded stacks: frames from the root, joined by `;`, then a count.

use model::profile::Time;

use super::{Facts, Lines, arguments, kernel_module};
use crate::layers::KERNEL;
use crate::tally::{FrameId, Kind, Tally, Whose};

/// The starts of names that no kernel function has.
const LIBRARIES: [(&str, &[&str]); 7] = [
    ("libibverbs", &["ibv_"]),
    (
        "librdmacm",
        &["rdma_get_cm_event", "rdma_ack_cm_event", "rdma_create_ep", "rdma_get_request"],
    ),
    (
        "libmlx5",
        &[
            "mlx5_poll_cq",
            "mlx5_post_",
            "mlx5_send_wr_",
            "mlx5_start_poll",
            "mlx5_next_poll",
            "mlx5dv_",
        ],
    ),
    ("libmpi", &["MPI_", "PMPI_", "MPIR_", "MPID", "ompi_", "opal_", "mca_"]),
    ("libucp", &["ucp_", "uct_", "ucc_"]),
    ("libfabric", &["ofi_", "vrb_", "rxm_"]),
    ("libnccl", &["nccl"]),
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
    is_ours: bool,
}

impl Folded {
    pub fn new(sample_ns: u64, keeps_arguments: bool) -> Self {
        Self { sample_ns, keeps_arguments, is_ours: false }
    }
}

/// `function [module]` as we write it, ``module`function``, `module!function`, `function_[k]`, or bare.
fn frame(name: &str, tally: &mut Tally) -> FrameId {
    let (name, is_marked) = name.strip_suffix("_[k]").map_or((name, false), |name| (name, true));
    let ours = name
        .strip_suffix(']')
        .and_then(|rest| rest.split_once(" [").or_else(|| Some(("", rest.strip_prefix('[')?))));
    let Some((function, module)) =
        ours.or_else(|| name.split_once(['`', '!']).map(|(module, function)| (function, module)))
    else {
        // With no module, a function can be told only by its name.
        let is_of =
            |starts: &[&str]| starts.iter().any(|it| name.trim_start_matches('_').starts_with(it));
        if let Some((library, _)) = LIBRARIES.iter().find(|(_, starts)| !is_marked && is_of(starts))
        {
            return tally.frame(library, name, false);
        }
        let is_kernel = is_marked || tally.is_known_kernel_function(name);
        return tally.frame(if is_kernel { KERNEL } else { "program" }, name, is_kernel);
    };
    if let Some((module, is_kernel)) =
        super::windows::module(module).filter(|it| it.0.contains('.'))
    {
        return tally.frame(&module, super::windows::function(function), is_kernel);
    }
    let module = kernel_module(module).unwrap_or_else(|| module.to_owned());
    let is_kernel = is_marked || tally.is_kernel_module(&module);
    tally.frame(&module, function, is_kernel)
}

impl Lines for Folded {
    fn line(&mut self, line: &str, tally: &mut Tally) -> bool {
        let Some((stack, count)) = split(line) else { return line.trim().is_empty() };
        let stack =
            &*if self.keeps_arguments { stack.into() } else { arguments::out_of_stack(stack) };
        let ours = stack.split_once(';').filter(|(_, rest)| rest.ends_with(']'));
        let ours = ours.and_then(|(time, rest)| Some((time.parse::<Time>().ok()?, rest)));
        let frames: Vec<FrameId> = ours
            .map_or(stack, |(_, rest)| rest)
            .rsplit(';')
            .map(|name| frame(name, tally))
            .collect();
        match ours {
            Some((time, _)) => {
                tally.add_stack(Kind::of(time), &frames, [0, count.saturating_mul(1000)])
            }
            None => {
                let before = tally.samples;
                tally.sample(Whose::Everything, &frames, [0, count.saturating_mul(self.sample_ns)]);
                tally.samples = before.saturating_add((tally.samples - before) * count);
            }
        }
        self.is_ours |= ours.is_some();
        true
    }

    fn finish(&mut self, _: &mut Tally) -> Facts {
        Facts { sample_ns: if self.is_ours { 1000 } else { 0 }, ..Facts::default() }
    }
}
