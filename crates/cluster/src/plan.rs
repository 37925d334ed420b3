//! What a cluster's run is asked for, and what follows from that alone. No I/O.

use std::time::Duration;

use diagnose::cluster::Expected;
use model::gate::Floor;
use model::transfer::{Direction, Kind, TransferPlan};
use model::{Job, QpType, Test, units};

use super::rails::Rail;
use super::schedule::Layout;

/// Of its port's rate. A sound pair with one queue pair and large messages is far above it.
const LEAST_SHARE: f64 = 0.5;
/// For a round whose length a count sets.
const LONGEST_COUNTED: Duration = Duration::from_secs(1800);
/// For a test's own set-up.
const SET_UP: Duration = Duration::from_millis(50);

pub struct Plan {
    /// What each pair runs. It has no host.
    pub job: Job,
    pub layout: Layout,
    pub expect_rate: Option<Floor>,
    pub max_latency_ns: Option<u64>,
}

impl Plan {
    fn transfers(&self) -> impl Iterator<Item = &TransferPlan> {
        self.job.tests.iter().filter_map(|test| match test {
            Test::Transfer(plan) => Some(&**plan),
            _ => None,
        })
    }

    /// None where a count of messages sets it.
    pub(super) fn round_time(&self) -> Option<Duration> {
        let timed = self
            .transfers()
            .map(|plan| Some(Duration::from_nanos(plan.time()?.saturating_add(plan.warmup()))));
        Some(timed.sum::<Option<Duration>>()? + SET_UP * self.job.tests.len() as u32)
    }

    /// Generous, since every wait within a test has a deadline of its own.
    pub(super) fn patience(&self) -> Duration {
        let timeouts = Duration::from_nanos(self.job.timeout_ns) * 4 * self.job.tests.len() as u32;
        let is_counted = self.job.tests.iter().any(|test| matches!(test, Test::Connect(_)));
        let timed = self.round_time().filter(|_| !is_counted);
        timed.map_or(LONGEST_COUNTED, |time| time * 2 + Duration::from_secs(120)) + timeouts
    }

    pub(super) fn titles(&self) -> Vec<String> {
        let title = |test: &Test| match test {
            Test::Transfer(plan) => {
                let length = match plan.time() {
                    Some(ns) => units::round_time(ns),
                    None => model::text::counted(plan.count.unwrap_or(0), "message"),
                };
                let words = [
                    Some(plan.kind.to_string()),
                    plan.op.map(|op| op.to_string()),
                    plan.sizes.first().map(|&bytes| units::size(bytes)),
                    (plan.direction != Direction::Forward).then(|| plan.direction.to_string()),
                    plan.verify.then(|| "verified".to_owned()),
                ];
                format!("{} ({length})", words.into_iter().flatten().collect::<Vec<_>>().join(" "))
            }
            Test::Connect(plan) => {
                format!("connect ({})", model::text::counted(plan.count.into(), "connection"))
            }
            Test::Unknown => test.title(),
        };
        self.job.tests.iter().map(title).collect()
    }

    /// It has no bandwidth if `--expect-rate` is a share of a rate that is not known.
    pub(super) fn expected(&self, rail: &Rail, crosses_wires: bool) -> Expected {
        let port_rate = rail.bits_per_second.filter(|_| crosses_wires);
        let of_port = |share: f64, source: &str| {
            port_rate.map(|rate| {
                (share * rate as f64, format!("{source} of the port's {}", units::link_rate(rate)))
            })
        };
        let fills_a_link = |plan: &TransferPlan| {
            let is_plain = plan.qp_type == QpType::Rc
                && !plan.verify
                && plan.depth.is_none()
                && plan.count.is_none();
            let is_large =
                plan.sizes.iter().all(|&bytes| bytes >= 64 << 10) && !plan.op().is_atomic();
            is_plain && is_large && plan.bits_per_second.is_none()
        };
        let is_fair = rail.is_hardware
            && self.transfers().filter(|it| it.kind == Kind::Bandwidth).all(fills_a_link);
        let bits_per_second = match self.expect_rate {
            Some(Floor::BitsPerSecond(bits)) => Some((bits as f64, "--expect-rate".to_owned())),
            Some(Floor::Share(share)) => of_port(share, &units::round_percent(share)),
            None if !is_fair || self.layout.pattern.is_loaded() => None,
            None => match rail.usable_bits_per_second.filter(|&it| Some(it) < port_rate) {
                Some(ceiling) => {
                    let most = units::bit_rate(ceiling as f64);
                    let source = format!("half of the {most} that PCIe or a bond's member allows");
                    Some((LEAST_SHARE * ceiling as f64, source))
                }
                None => of_port(LEAST_SHARE, "half"),
            },
        };
        let is_software = !rail.is_hardware || !crosses_wires;
        let is_loaded = self.layout.pattern.is_loaded();
        Expected {
            bits_per_second,
            is_rate_given: self.expect_rate.is_some(),
            round_trip_ns: self.max_latency_ns,
            is_software,
            is_loaded,
        }
    }
}
