//! What the user asked a cluster run to do, and what follows from that alone. No I/O.

use std::time::Duration;

use diagnose::cluster::{ClusterRail, RailLimits};
use itertools::Itertools;
use model::cluster::{ClusterResult, Workload};
use model::fabric::Topology;
use model::gate::Floor;
use model::text::counted;
use model::transfer::{Direction, Kind, TransferPlan};
use model::{Job, QpType, Test, units};

use crate::schedule::Schedule;

/// Without `--expect-rate`, each pair must reach this share of its port's rate. A healthy pair with
/// one queue pair and large messages is far above it.
const DEFAULT_SHARE: f64 = 0.5;
/// The time allowed for a round whose length is set by a count and not by a time.
const LONGEST_COUNTED: Duration = Duration::from_secs(1800);
/// An estimate of what a test needs to set itself up.
const SET_UP: Duration = Duration::from_millis(50);

/// Everything about a cluster run except its nodes.
pub struct ClusterPlan {
    /// The tests that each pair runs. Its `host` is not set, because that differs for each pair.
    pub job: Job,
    /// Which pairs run together.
    pub schedule: Schedule,
    /// `--expect-rate`: the bandwidth that every pair must reach alone.
    pub expect_rate: Option<Floor>,
    /// `--max-latency`: the longest median round trip that a pair may have alone.
    pub max_latency_ns: Option<u64>,
    /// `--topology`: which switches the nodes are on.
    pub topology: Option<Topology>,
    /// `--repeat`: how long to run the pattern again and again.
    pub repeat: Option<Repeat>,
}

/// The length of a soak.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Repeat {
    /// This many passes of the pattern.
    Passes(u32),
    /// No pass begins after this time.
    Time(Duration),
}

impl ClusterPlan {
    fn transfers(&self) -> impl Iterator<Item = &TransferPlan> {
        self.job.tests.iter().filter_map(|test| match test {
            Test::Transfer(plan) => Some(&**plan),
            _ => None,
        })
    }

    /// An estimate of how long one round takes. `None` if a count of messages sets its length.
    pub(crate) fn round_time(&self) -> Option<Duration> {
        let length = |plan: &TransferPlan| Some(plan.time()?.saturating_add(plan.warmup()));
        let timed = self.transfers().map(|plan| length(plan).map(Duration::from_nanos));
        Some(timed.sum::<Option<Duration>>()? + SET_UP * self.job.tests.len() as u32)
    }

    /// How long a round may take before its nodes count as stuck. This can be generous, because
    /// every wait within a test has a deadline of its own.
    pub(crate) fn longest_round(&self) -> Duration {
        let timeouts = Duration::from_nanos(self.job.timeout_ns) * 4 * self.job.tests.len() as u32;
        let is_counted = self.job.tests.iter().any(|test| matches!(test, Test::Connect(_)));
        let timed = self.round_time().filter(|_| !is_counted);
        timed.map_or(LONGEST_COUNTED, |time| time * 2 + Duration::from_secs(120)) + timeouts
    }

    /// A result that says what is going to be run, and has no figures yet.
    pub(crate) fn empty_result(&self) -> ClusterResult {
        let (tests, workloads) = self.job.tests.iter().map(describe).unzip();
        let pattern = self.schedule.pattern;
        ClusterResult { pattern, tests, workloads, ..ClusterResult::default() }
    }

    /// The limits for the pairs on a rail. There is none on bandwidth if `--expect-rate` is a share
    /// of a rate that is not known, or if the test is not one that should fill the link.
    pub(crate) fn limits(&self, rail: &ClusterRail, crosses_wires: bool) -> RailLimits {
        let port_rate = rail.bits_per_second.filter(|_| crosses_wires);
        let of_port = |share: f64, source: &str| {
            port_rate.map(|rate| {
                (share * rate as f64, format!("{source} of the port's {}", units::link_rate(rate)))
            })
        };
        let fills_a_link = |plan: &TransferPlan| {
            let is_plain = plan.qp_type == QpType::Rc && !plan.verify && !plan.op().is_atomic();
            let is_large = plan.sizes.iter().all(|&bytes| bytes >= 64 << 10);
            let is_limited = plan.depth.is_some() || plan.count.is_some();
            is_plain && is_large && !is_limited && plan.bits_per_second.is_none()
        };
        // Amazon does not publish what one flow gets.
        let should_fill_link = rail.is_hardware
            && !rail.is_efa
            && self.transfers().filter(|it| it.kind == Kind::Bandwidth).all(fills_a_link);
        let bits_per_second = match self.expect_rate {
            Some(Floor::BitsPerSecond(bits)) => Some((bits as f64, "--expect-rate".to_owned())),
            Some(Floor::Share(share)) => of_port(share, &units::round_percent(share)),
            None if !should_fill_link || self.schedule.pattern.is_loaded() => None,
            None => match rail.usable_bits_per_second.filter(|&it| Some(it) < port_rate) {
                Some(ceiling) => {
                    let most = units::bit_rate(ceiling as f64);
                    let source = format!("half of the {most} that PCIe or a bond's member allows");
                    Some((DEFAULT_SHARE * ceiling as f64, source))
                }
                None => of_port(DEFAULT_SHARE, "half"),
            },
        };
        RailLimits {
            bits_per_second,
            is_rate_given: self.expect_rate.is_some(),
            round_trip_ns: self.max_latency_ns,
            is_software: !rail.is_hardware || !crosses_wires,
            is_loaded: self.schedule.pattern.is_loaded(),
        }
    }
}

/// A test's title, such as `bandwidth 64 KiB (400 ms)`, and the same for programs to read.
pub(crate) fn describe(test: &Test) -> (String, Workload) {
    let plan = match test {
        Test::Transfer(plan) => plan,
        Test::Connect(plan) => {
            let title = format!("connect ({})", counted(plan.count.into(), "connection"));
            return (title, Workload::default());
        }
        Test::Register(_) | Test::Unknown => return (test.title(), Workload::default()),
    };
    let TransferPlan { kind, op, verify, .. } = **plan;
    let bytes = plan.sizes.first().copied();
    let direction = Some(plan.direction).filter(|it| *it != Direction::Forward);
    let [gpu, peer_gpu] = [plan.memory, plan.peer_memory].map(|it| it.gpu_kind());
    let words = [
        Some(kind.to_string()),
        op.map(|it| it.to_string()),
        bytes.map(units::size),
        direction.map(|it| it.to_string()),
        verify.then(|| "verified".to_owned()),
        model::gpu::memory_title([gpu, peer_gpu]),
    ];
    let length = plan.time().map_or(counted(plan.count.unwrap_or(0), "message"), units::round_time);
    let title = format!("{} ({length})", words.iter().flatten().join(" "));
    (title, Workload { kind: Some(kind), op, bytes, direction, verify, gpu, peer_gpu })
}
