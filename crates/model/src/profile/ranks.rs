//! How a rank of a parallel job divides its time.

use serde::{Deserialize, Serialize};

use super::Part;
use super::names::{Layer, Reason, Time};

/// How one rank divided its steady run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct RankTime {
    /// The rank.
    pub rank: u32,
    /// The machine that it ran on.
    pub host: String,
    /// The time of its communicating threads in the program itself, on a CPU and blocked together.
    pub compute_ns: u64,
    /// Their time in communication calls, waiting included.
    pub communication_ns: u64,
    /// Their time that had no stack, and so is in neither figure.
    pub unknown_ns: u64,
}

impl RankTime {
    /// Returns `None` if the part is not of a rank.
    pub fn of(part: &Part) -> Option<Self> {
        let (mut compute, mut communication, mut polling, mut reading) = (0.0, 0.0, 0.0, 0.0);
        let mut unknown = 0.0;
        for layer in part.main_layers() {
            let kind = Layer::named(&layer.name);
            for share in layer.reasons.iter().filter(|share| share.time != Time::Outside) {
                let ns = share.ns as f64;
                let is_counting = share.name == Reason::CountingCalls.name();
                match kind {
                    _ if is_counting || kind.is_some_and(Layer::is_rdma) => {
                        communication += ns;
                        polling += if share.time == Time::Cpu { ns } else { 0.0 };
                    }
                    Some(Layer::Profiler) => reading += ns,
                    Some(Layer::Unknown) | None => unknown += ns,
                    Some(_) => compute += ns,
                }
            }
        }
        let compute = (compute - part.side_threads_ns as f64).max(0.0);
        // A program's own loop around `ibv_poll_cq` is waiting too.
        let spin = part.calls.as_ref().map_or(0.0, |calls| calls.spin_ns as f64);
        let own_loop =
            if part.startup.is_some() { (spin - polling).clamp(0.0, compute) } else { 0.0 };
        // Our reader delays both alike. It is left in, so that they match the program's own clock.
        let scale = 1.0 + reading / f64::max(compute + communication, 1.0);
        Some(Self {
            rank: part.rank?,
            host: part.host.clone(),
            compute_ns: ((compute - own_loop) * scale) as u64,
            unknown_ns: unknown as u64,
            communication_ns: ((communication + own_loop) * scale) as u64,
        })
    }
}
