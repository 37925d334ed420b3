//! How much this user may sample. We find out by trying, because a capability, a container or a
//! security module can overrule `kernel.perf_event_paranoid`.

use super::events::PerfEvent;
use crate::records::SampleStream;
use crate::stack_times::SampleScope;

/// What perf events may see. Each level includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PerfAccess {
    /// No perf event can be opened.
    Nothing,
    /// The program's own threads, while they run in user space.
    UserSpace,
    /// The program's own threads, in the kernel too.
    Kernel,
    /// Every thread and every interrupt.
    Machine,
}

const ANY_PERIOD_NS: u64 = 1_000_000;

impl PerfAccess {
    /// Opens a perf event at each level, and returns the highest that is allowed.
    pub fn of_this_user() -> Self {
        let cpu = super::online_cpus().first().copied().unwrap_or(0);
        let may = |&(_, scope, sees_kernel, tid): &(Self, SampleScope, bool, i32)| {
            let stream = SampleStream::Cpu { scope, ns: ANY_PERIOD_NS };
            let log = |error: &_| {
                log::debug!("perf_event_open for thread {tid}, kernel {sees_kernel}: {error}")
            };
            PerfEvent::new(stream, sees_kernel).open(tid, cpu).inspect_err(log).is_ok()
        };
        let levels = [
            (Self::Machine, SampleScope::Machine, true, -1),
            (Self::Kernel, SampleScope::Program, true, 0),
            (Self::UserSpace, SampleScope::Program, false, 0),
        ];
        levels.into_iter().find(may).map_or(Self::Nothing, |(access, ..)| access)
    }

    /// A sentence on what a profile lacks at this level, and the setting that would allow it.
    pub fn what_is_missing(self) -> Option<String> {
        let what = match self {
            Self::Machine => return None,
            Self::Kernel => "Work in kernel workers and interrupts is missing",
            Self::UserSpace => "The kernel's layers, and what each wait was for, are missing",
            Self::Nothing => "No samples could be taken, so the layers are missing",
        };
        let setting =
            std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
        let why = match setting.trim().parse::<i32>() {
            Ok(level @ 1..) if !(self == Self::Nothing && level < 3) => &format!(
                "kernel.perf_event_paranoid is {level}. Be root, or: sysctl kernel.perf_event_paranoid=0"
            ),
            Ok(_) => "perf events are refused here. In a container: --cap-add PERFMON",
            Err(_) => "this kernel has no perf events (CONFIG_PERF_EVENTS)",
        };
        Some(format!("{what}: {why}"))
    }
}
