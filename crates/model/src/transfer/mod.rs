//! Latency and bandwidth: the plan, what follows from it, and the results.

mod plan;
mod result;
mod shape;

pub use plan::{Direction, Kind, Op, TransferPlan};
pub use result::{BandwidthRow, CpuUse, Figures, Flow, Interval, LatencyRow, Setting, Unanswered};
pub use shape::{Layout, Notice, Pipeline, VARIANTS};
