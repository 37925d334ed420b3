//! Where a program's time went: by layer of the RDMA stack, by reason, and by call stack.

mod names;

use std::collections::BTreeMap;

pub use names::{Activity, CountedCall, Layer, PostedOperation, Reason, Time};
use serde::{Deserialize, Serialize};

use crate::machine::Counters;
use crate::{QpType, Role};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ProfileResult {
    /// The sum of the parts'.
    pub layers: Vec<LayerTime>,
    pub lost_samples: u64,
    pub parts: Vec<Part>,
}

impl ProfileResult {
    pub fn new(parts: Vec<Part>) -> Self {
        let lost_samples =
            parts.iter().fold(0, |sum: u64, part| sum.saturating_add(part.lost_samples));
        Self { layers: sum(parts.iter().flat_map(|part| &part.layers)), lost_samples, parts }
    }
}

/// One recording: a rank, or one end of a test.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Part {
    pub host: String,
    pub role: Option<Role>,
    pub rank: Option<u32>,
    /// The command, process, file or test.
    pub subject: String,
    pub wall_ns: u64,
    /// Of the whole run, start-up included.
    pub layers: Vec<LayerTime>,
    /// Until the first post. Null where that moment is not known.
    pub startup: Option<Phase>,
    pub steady: Option<Phase>,
    pub samples: u64,
    pub lost_samples: u64,
    /// The CPU time that one sample stands for; 0 with no samples.
    pub sample_ns: u64,
    /// Whether those kinds of time could be seen at all.
    pub has_waits: bool,
    pub has_outside: bool,
    /// Threads that slept nearly throughout, whose waits are left out.
    pub idle_threads: u64,
    /// The program's time with certain functions anywhere in the stack.
    pub activity_ns: BTreeMap<String, u64>,
    pub calls: Option<Calls>,
    /// How much the counters of the machine's RDMA ports rose.
    pub counters: Counters,
    /// What could not be recorded, and the setting that would allow it.
    pub missing: Vec<String>,
    pub frames: Vec<Frame>,
    /// The lightest are folded into one for each layer.
    pub stacks: Vec<Stack>,
}

impl Part {
    /// The steady run, or the whole where there is no telling them apart.
    pub fn main_phase(&self) -> Phase {
        self.steady
            .clone()
            .unwrap_or_else(|| Phase { wall_ns: self.wall_ns, layers: self.layers.clone() })
    }

    pub fn time_in(&self, activity: Activity) -> u64 {
        self.activity_ns.get(<&str>::from(activity)).copied().unwrap_or(0)
    }

    /// Whether its shares can no longer be trusted.
    pub fn has_lost_many(&self) -> bool {
        self.lost_samples > self.samples / 10
    }

    /// `rank 3 on node2`, `server (node2)` or `node2`.
    pub fn title(&self) -> String {
        match (self.rank, self.role) {
            (Some(rank), _) => format!("rank {rank} on {}", self.host),
            (_, Some(role)) => format!("{role} ({})", self.host),
            _ => self.host.clone(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Phase {
    pub wall_ns: u64,
    pub layers: Vec<LayerTime>,
}

impl Phase {
    /// The threads' own time, running and blocked: what shares are shares of.
    pub fn program_ns(&self) -> u64 {
        self.total(Time::Cpu).saturating_add(self.total(Time::Wait))
    }

    pub fn total(&self, time: Time) -> u64 {
        self.layers.iter().fold(0, |sum, layer| sum.saturating_add(layer.ns(time)))
    }

    pub fn of_layers(&self, time: Time, layers: &[Layer]) -> u64 {
        self.only(layers).fold(0, |sum, layer| sum.saturating_add(layer.ns(time)))
    }

    pub fn only<'a>(&'a self, layers: &'a [Layer]) -> impl Iterator<Item = &'a LayerTime> {
        self.layers
            .iter()
            .filter(|it| Layer::named(&it.name).is_some_and(|it| layers.contains(&it)))
    }

    pub fn waiting_for(&self, reasons: &[Reason]) -> u64 {
        let all = self.layers.iter().flat_map(|layer| &layer.reasons);
        let waits = all.filter(|share| share.is_wait_for(reasons));
        waits.fold(0, |sum, share| sum.saturating_add(share.ns))
    }

    /// Ranks run side by side, so their wall times are not added.
    pub fn merged(phases: &[Self]) -> Self {
        let wall_ns = phases.iter().map(|phase| phase.wall_ns).max().unwrap_or(0);
        Self { wall_ns, layers: sum(phases.iter().flat_map(|phase| &phase.layers)) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct LayerTime {
    pub name: String,
    pub cpu_ns: u64,
    pub wait_ns: u64,
    pub outside_ns: u64,
    /// Largest first. They add up to the three times.
    pub reasons: Vec<Share>,
    /// The leaves that ran most.
    pub functions: Vec<Share>,
}

impl LayerTime {
    pub const MOST_FUNCTIONS: usize = 10;

    pub fn ns(&self, time: Time) -> u64 {
        match time {
            Time::Cpu => self.cpu_ns,
            Time::Wait => self.wait_ns,
            Time::Outside => self.outside_ns,
        }
    }

    /// A layer with one reason.
    pub fn of(layer: Layer, time: Time, reason: &str, ns: u64) -> Self {
        let part = |kind| if time == kind { ns } else { 0 };
        Self {
            name: layer.to_string(),
            cpu_ns: part(Time::Cpu),
            wait_ns: part(Time::Wait),
            outside_ns: part(Time::Outside),
            reasons: vec![Share { time, name: reason.to_owned(), ns }],
            functions: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Share {
    pub time: Time,
    pub name: String,
    pub ns: u64,
}

impl Share {
    pub fn is_wait_for(&self, reasons: &[Reason]) -> bool {
        self.time == Time::Wait && reasons.iter().any(|reason| reason.name() == self.name)
    }
}

/// One entry for each layer that has any time, from the top of the stack down.
pub fn sum<'a>(layers: impl Iterator<Item = &'a LayerTime>) -> Vec<LayerTime> {
    let mut by_name: BTreeMap<(usize, &str), Vec<&LayerTime>> = BTreeMap::new();
    layers.for_each(|it| by_name.entry((Layer::order(&it.name), &it.name)).or_default().push(it));
    let total = |((_, name), alike): ((usize, &str), Vec<&LayerTime>)| {
        let ns = |time| alike.iter().fold(0, |sum: u64, it| sum.saturating_add(it.ns(time)));
        let mut functions = ranked(alike.iter().flat_map(|it| &it.functions));
        functions.truncate(LayerTime::MOST_FUNCTIONS);
        LayerTime {
            name: name.to_owned(),
            cpu_ns: ns(Time::Cpu),
            wait_ns: ns(Time::Wait),
            outside_ns: ns(Time::Outside),
            reasons: ranked(alike.iter().flat_map(|it| &it.reasons)),
            functions,
        }
    };
    by_name
        .into_iter()
        .map(total)
        .filter(|it| it.cpu_ns | it.wait_ns | it.outside_ns != 0)
        .collect()
}

fn ranked<'a>(shares: impl Iterator<Item = &'a Share>) -> Vec<Share> {
    let mut sums: BTreeMap<(Time, &str), u64> = BTreeMap::new();
    for share in shares.filter(|share| share.ns > 0) {
        let sum = sums.entry((share.time, &share.name)).or_default();
        *sum = sum.saturating_add(share.ns);
    }
    let mut ranked: Vec<Share> =
        sums.into_iter().map(|((time, name), ns)| Share { time, name: name.into(), ns }).collect();
    ranked.sort_by_key(|share| std::cmp::Reverse(share.ns));
    ranked
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Frame {
    pub function: String,
    /// A file's name, a kernel module, or `kernel`.
    pub module: String,
    pub layer: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Stack {
    pub time: Time,
    pub layer: String,
    pub ns: u64,
    /// Places in `frames`, from the root to the leaf.
    pub frames: Vec<u32>,
}

/// What was counted inside the program, over the whole run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Calls {
    pub calls: Vec<CallTime>,
    pub empty_polls: u64,
    pub useful_polls: u64,
    /// An estimate of the CPU time in empty polls and the tight loops around them.
    pub spin_ns: u64,
    pub registered_bytes: u64,
    pub repeated_registrations: u64,
    /// Made in the place of one that had been destroyed.
    pub remade_regions: u64,
    pub remade_queue_pairs: u64,
    pub failures: Vec<FailedCompletions>,
    pub traffic: Option<Traffic>,
}

impl Calls {
    /// How often these were called, and for how long.
    pub fn of(&self, calls: &[CountedCall]) -> (u64, u64) {
        let named =
            self.calls.iter().filter(|call| calls.iter().any(|it| <&str>::from(it) == call.name));
        named.fold((0, 0), |(count, ns): (u64, u64), call| {
            (count.saturating_add(call.count), ns.saturating_add(call.ns.unwrap_or(0)))
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CallTime {
    pub name: String,
    pub count: u64,
    /// How many of them were timed.
    pub timed: u64,
    /// Of all of them, scaled up from those. Null if none was timed.
    pub ns: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FailedCompletions {
    pub status: u32,
    pub count: u64,
    /// Of the first.
    pub vendor_err: u32,
    pub qpn: Option<u32>,
}

/// The shape of what the program posted to its send queues.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Traffic {
    /// These four are of the last queue pair that was made.
    pub device: Option<String>,
    #[serde(rename = "type")]
    pub qp_type: Option<QpType>,
    pub mtu_bytes: Option<u32>,
    pub max_inline_bytes: u32,
    pub posts: u64,
    pub requests: u64,
    pub signalled: u64,
    pub inlined: u64,
    /// `send`, `write`, `read`, `atomic` and `other`.
    pub operations: BTreeMap<String, u64>,
    /// One for each power of two.
    pub sizes: Vec<SizeClass>,
    /// Requests in flight on a thread just after it posts. Null unless it polls for them too.
    pub outstanding: Option<f64>,
    /// The `rdmalens bandwidth` command of the same shape.
    pub benchmark: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SizeClass {
    pub mean_bytes: u64,
    pub count: u64,
}

impl Traffic {
    /// The size of most messages.
    pub fn usual_bytes(&self) -> Option<u64> {
        self.sizes.iter().max_by_key(|class| class.count).map(|class| class.mean_bytes)
    }

    pub fn usual_operation(&self) -> Option<PostedOperation> {
        self.operations.iter().max_by_key(|(_, count)| **count)?.0.parse().ok()
    }

    pub fn requests_a_post(&self) -> f64 {
        self.requests as f64 / self.posts.max(1) as f64
    }

    pub fn requests_a_signal(&self) -> f64 {
        self.requests as f64 / self.signalled.max(1) as f64
    }
}
