//! The text of `perf script`: a line for each sample, and then a line for each frame from the leaf.

use std::sync::LazyLock;

use regex::Regex;

use super::{LineReader, TextFacts};
use crate::modules::{UNKNOWN_MODULE, kernel_module};
use crate::stack_times::{FrameId, SampleScope, Span, StackTimes};

static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    let who = r"^ *[^\t].*? +-?[0-9]+(?:/-?[0-9]+)? +(?:\[-?[0-9]+\] +)?";
    let what = r"(?<time>[0-9]+\.[0-9]+): *(?:(?<period>[0-9]+) +)?(?<event>[^ ]+:)?(?<rest>.*)$";
    Regex::new(&format!("{who}{what}")).expect("our own")
});

pub(super) fn is_header(line: &str) -> bool {
    HEADER.is_match(line)
}

#[derive(Default)]
pub(super) struct Script {
    default_ns: u64,
    /// The first event in the file. Others are skipped, since their samples cover the same time
    /// again.
    event: Option<String>,
    /// The time that the current sample stands for. It is `None` if the sample is skipped.
    ns: Option<u64>,
    stack: Vec<FrameId>,
    facts: TextFacts,
    first_seconds: Option<f64>,
}

impl Script {
    pub fn new(default_ns: u64) -> Self {
        Self { default_ns, ..Self::default() }
    }

    fn close(&mut self, times: &mut StackTimes) {
        if let Some(ns) = self.ns.take() {
            times.sample(
                SampleScope::Everything,
                &self.stack,
                Span::steady(Some(self.facts.wall_ns), ns),
            );
        }
        self.stack.clear();
    }
}

/// Reads a line such as `ffffffffc0a1 rxe_requester+0x41 ([rdma_rxe])`. Returns `None` if it is not
/// a frame, and `Some(None)` for an inlined function, which is left out.
fn frame(line: &str, times: &mut StackTimes) -> Option<Option<FrameId>> {
    let (address, rest) = line.trim().split_once(' ')?;
    let is_high = u64::from_str_radix(address, 16).ok()? >> 63 == 1;
    let (function, path) =
        rest.trim_end_matches(" (deleted))").trim_end_matches(')').rsplit_once(" (")?;
    if !rest.ends_with(')') || path == "inlined" {
        return rest.ends_with(')').then_some(None);
    }
    let function = function.rsplit_once("+0x").map_or(function, |(name, _)| name);
    let function =
        function.split('@').next().filter(|name| *name != "[unknown]").unwrap_or_default();
    let of_kernel = kernel_module(path);
    let is_unknown = path == "[unknown]" || (function.is_empty() && path.starts_with("[kernel"));
    let module = match &of_kernel {
        _ if is_unknown => UNKNOWN_MODULE,
        Some(module) => module,
        None => path.rsplit('/').next().unwrap_or(path),
    };
    Some(Some(times.frame(module, function, of_kernel.is_some() || is_high)))
}

impl LineReader for Script {
    fn line(&mut self, line: &str, times: &mut StackTimes) -> bool {
        let header = if line.starts_with('\t') { None } else { HEADER.captures(line) };
        let Some(header) = header else {
            if line.trim().is_empty() {
                self.close(times);
                return true;
            }
            return frame(line, times).map(|frame| self.stack.extend(frame)).is_some();
        };
        self.close(times);
        let event = header.name("event").map_or("", |event| event.as_str());
        if *self.event.get_or_insert_with(|| event.to_owned()) != event {
            return true;
        }
        let period = header.name("period").filter(|_| event.contains("-clock"));
        let period = period.and_then(|it| it.as_str().parse().ok());
        self.facts.sample_ns = period.unwrap_or(0);
        self.ns = Some(period.unwrap_or(self.default_ns));
        let seconds = header["time"].parse().unwrap_or(0.0);
        self.facts.wall_ns = ((seconds - *self.first_seconds.get_or_insert(seconds)) * 1e9) as u64;
        self.stack.extend(frame(&header["rest"], times).flatten());
        true
    }

    fn finish(&mut self, times: &mut StackTimes) -> TextFacts {
        let ends_in_mid_stack = self.ns.is_some() && self.stack.is_empty();
        self.close(times);
        let counts_events = |event: &&String| {
            let tracepoints = ["sched:", "syscalls:", "irq:", "probe:"];
            let counts = ["faults", "switches", "migrations", "misses"];
            tracepoints.iter().any(|it| event.starts_with(it))
                || counts.iter().any(|it| event.contains(it))
        };
        let not_of_time =
            self.event.iter().find(counts_events).map(|it| it.trim_end_matches(':').to_owned());
        TextFacts { ends_in_mid_stack, not_of_time, ..std::mem::take(&mut self.facts) }
    }
}
