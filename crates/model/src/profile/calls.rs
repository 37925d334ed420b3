//! The verbs and rdma_cm calls that were counted inside a profiled program.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::names::{CountedCall, PostedOperation};
use crate::QpType;

/// What the preloaded library counted inside the program, over the whole run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Calls {
    /// One entry for each verbs or rdma_cm function that was called.
    pub calls: Vec<CallTime>,
    /// Polls of a completion queue that found nothing.
    pub empty_polls: u64,
    /// Polls that found at least one completion.
    pub useful_polls: u64,
    /// An estimate of the CPU time in empty polls and in the tight loops around them.
    pub spin_ns: u64,
    /// The sizes of all memory registrations, added up.
    pub registered_bytes: u64,
    /// Registrations of an address range that had been registered before.
    pub repeated_registrations: u64,
    /// Memory regions that were registered after another had been deregistered.
    pub remade_regions: u64,
    /// Queue pairs that were created after another had been destroyed.
    pub remade_queue_pairs: u64,
    /// One entry for each error status that the program polled.
    pub failures: Vec<FailedCompletions>,
    /// Null if the program posted nothing to a send queue.
    pub traffic: Option<Traffic>,
}

impl Calls {
    /// How many times these functions were called, and the nanoseconds that they took.
    pub fn of(&self, calls: &[CountedCall]) -> (u64, u64) {
        let named =
            self.calls.iter().filter(|call| calls.iter().any(|it| <&str>::from(it) == call.name));
        named.fold((0, 0), |(count, ns): (u64, u64), call| {
            (count.saturating_add(call.count), ns.saturating_add(call.ns.unwrap_or(0)))
        })
    }
}

/// How often one function was called, and how long that took.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CallTime {
    /// The function. Polls that found nothing are listed apart, with ` (empty)` added.
    pub name: String,
    /// Every call is counted.
    pub count: u64,
    /// How many of the calls were timed. Timing every post and poll would slow the program.
    pub timed: u64,
    /// The time of all calls, scaled up from those that were timed. Null if none was timed.
    pub ns: Option<u64>,
}

/// The work completions that had one error status.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FailedCompletions {
    /// The value of `enum ibv_wc_status`.
    pub status: u32,
    /// How many the program polled.
    pub count: u64,
    /// The vendor error of the first.
    pub vendor_err: u32,
    /// The queue pair of the first, if it is known.
    pub qpn: Option<u32>,
}

/// A time in which a send queue held requests, the program waited for them, and none completed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Stall {
    /// When it began, from the start of the recording.
    pub start_ns: u64,
    /// When a completion came, or the program stopped waiting for one.
    pub end_ns: u64,
    /// Whether it ended with a successful completion.
    pub recovered: bool,
    /// The queue pair's device, if it is known.
    pub device: Option<String>,
    /// The queue pair's number. Null if the program has several, and its completions do not name them.
    pub qpn: Option<u32>,
    /// How many signalled requests were in flight.
    pub requests: u64,
}

/// What the program posted to its send queues.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Traffic {
    /// The device of the last queue pair that was created.
    pub device: Option<String>,
    /// The type of the last queue pair that was created.
    #[serde(rename = "type")]
    pub qp_type: Option<QpType>,
    /// The last path MTU that the program set itself. Null if rdma_cm set it.
    pub mtu_bytes: Option<u32>,
    /// How much inline data the last queue pair allows.
    pub max_inline_bytes: u32,
    /// Calls that posted. One call can post a list of requests.
    pub posts: u64,
    /// Work requests in all those calls.
    pub requests: u64,
    /// Requests that asked for a completion.
    pub signalled: u64,
    /// Requests whose data was sent inline.
    pub inlined: u64,
    /// Requests by kind: `send`, `write`, `read`, `atomic` and `other`.
    pub operations: BTreeMap<String, u64>,
    /// The bytes in the requests of each of those kinds.
    pub operation_bytes: BTreeMap<String, u64>,
    /// Requests by size, with one class for each power of two.
    pub sizes: Vec<SizeClass>,
    /// The mean number of requests that a thread has in flight just after it posts. Null unless
    /// each thread polls for its own completions.
    pub outstanding: Option<f64>,
    /// The `rdmalens bandwidth` command that posts in the same way.
    pub benchmark: Option<String>,
}

/// The requests whose sizes lie between two neighbouring powers of two.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SizeClass {
    /// The mean of their real sizes.
    pub mean_bytes: u64,
    /// How many were posted.
    pub count: u64,
}

impl SizeClass {
    /// The bytes in all of its requests.
    pub fn bytes(&self) -> u64 {
        self.mean_bytes.saturating_mul(self.count)
    }
}

impl Traffic {
    /// The bytes in all requests.
    pub fn bytes(&self) -> u64 {
        self.sizes.iter().fold(0, |sum, class| sum.saturating_add(class.bytes()))
    }

    /// The mean size of the class that holds the most bytes. A middleware's control messages often
    /// outnumber those that carry its data.
    pub fn payload_bytes(&self) -> Option<u64> {
        let heaviest = self.sizes.iter().max_by_key(|class| (class.bytes(), class.count));
        heaviest.map(|class| class.mean_bytes)
    }

    /// The kind that carried the most bytes, if this release knows it.
    pub fn payload_operation(&self) -> Option<PostedOperation> {
        let bytes = |name| self.operation_bytes.get(name);
        self.operations.iter().max_by_key(|(name, count)| (bytes(*name), **count))?.0.parse().ok()
    }

    /// The mean size of the class that holds the most requests.
    pub fn usual_bytes(&self) -> Option<u64> {
        self.sizes.iter().max_by_key(|class| class.count).map(|class| class.mean_bytes)
    }

    /// The kind that was posted most often, if this release knows it.
    pub fn usual_operation(&self) -> Option<PostedOperation> {
        self.operations.iter().max_by_key(|(_, count)| **count)?.0.parse().ok()
    }

    /// The mean length of the lists that were posted.
    pub fn requests_a_post(&self) -> f64 {
        self.requests as f64 / self.posts.max(1) as f64
    }

    /// The mean number of requests for each one that asked for a completion.
    pub fn requests_a_signal(&self) -> f64 {
        self.requests as f64 / self.signalled.max(1) as f64
    }
}
