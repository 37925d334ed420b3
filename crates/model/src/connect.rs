//! Connection set-up: the plan, the steps and the result.

use serde::{Deserialize, Serialize};

use crate::limits::Demand;
use crate::{Cause, Distribution, QpType, Role, Via, units};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ConnectPlan {
    #[serde(rename = "type")]
    pub qp_type: QpType,
    pub count: u32,
    /// Requests in flight, over all threads.
    pub burst: u32,
    /// Over all threads, each of which has at least one.
    pub listeners: u32,
    pub threads: u32,
    pub wait: bool,
    pub hold_ns: u64,
    /// The dat.conf entry for `--via dapl`; by default the one for the chosen port.
    pub provider: Option<String>,
    /// No round of one connection at a time comes first, since a whole job's wire-up is timed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_alone: bool,
}

impl Default for ConnectPlan {
    fn default() -> Self {
        Self {
            qp_type: QpType::Rc,
            count: 1000,
            burst: 100,
            listeners: 1,
            threads: 1,
            wait: false,
            hold_ns: 0,
            provider: None,
            skips_alone: false,
        }
    }
}

impl ConnectPlan {
    pub const MAX_COUNT: u32 = 1_000_000;
    pub const MAX_LISTENERS: u32 = 1024;
    pub const MAX_THREADS: u32 = 256;
    /// Enough connections made one at a time for a steady median.
    const ALONE: u32 = 50;
    /// A queue pair's rings and context, the id, and the timings: an estimate, on the high side.
    const BYTES_A_CONNECTION: u64 = 16 << 10;

    /// Refuses what cannot work. `via` is `None` until the path has been chosen.
    pub fn validate(&self, via: Option<Via>) -> Result<(), String> {
        for (flag, value, most) in [
            ("--count", self.count, Self::MAX_COUNT),
            ("--burst", self.burst, Self::MAX_COUNT),
            ("--listeners", self.listeners, Self::MAX_LISTENERS),
            ("--threads", self.threads, Self::MAX_THREADS),
        ] {
            if !(1..=most).contains(&value) {
                return Err(format!("{flag} must be from 1 to {}", units::grouped(most.into())));
            }
        }
        let refusal = match (via, self.qp_type) {
            _ if self.threads > self.count.min(self.burst) => {
                "--threads is more than --count or --burst, so a thread would have nothing to do"
            }
            (Some(Via::Udp), _) => "--via udp has no connections to set up",
            (_, QpType::Uc) => "connect takes --type rc or ud",
            (Some(Via::Tcp), QpType::Ud) => "--type ud needs RDMA, not TCP",
            _ if self.provider.is_some() && via != Some(Via::Dapl) => "--provider needs --via dapl",
            _ => return Ok(()),
        };
        Err(refusal.to_owned())
    }

    /// The round that goes ahead of this one, with one connection in flight.
    pub fn alone(&self) -> Self {
        let count = self.count.min(Self::ALONE);
        Self { count, burst: 1, listeners: 1, threads: 1, hold_ns: 0, ..self.clone() }
    }

    pub fn demand(&self) -> Demand {
        Demand {
            connections: self.count.into(),
            memory_bytes: u64::from(self.count) * Self::BYTES_A_CONNECTION,
            threads: self.threads.into(),
        }
    }
}

named_enum! {
    /// In the order in which they happen.
    pub enum Step {
        OpenDevice,
        AllocPd,
        CreateCq,
        RegisterMemory,
        Listen,
        CreateSocket,
        CreateId,
        BindAddress,
        CreateQp,
        QpToInit,
        ResolveAddress,
        ResolveRoute,
        Handshake,
        QpToRtr,
        QpToRts,
        CreateAh,
        FirstMessage,
        QpToError,
        Disconnect,
        DestroyAh,
        DestroyQp,
        DestroyId,
        CloseSocket,
        DeregisterMemory,
        DestroyCq,
        DeallocPd,
        CloseDevice,
    }
}

/// When in a program's life a step is paid for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Open,
    SetUp,
    UseAndTearDown,
    Close,
}

impl Step {
    pub fn stage(self) -> Stage {
        match self {
            _ if self <= Self::Listen => Stage::Open,
            _ if self < Self::FirstMessage => Stage::SetUp,
            _ if self < Self::DeregisterMemory => Stage::UseAndTearDown,
            _ => Stage::Close,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StepTime {
    pub role: Role,
    /// Later releases may add steps.
    pub name: String,
    pub ns: Distribution,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ConnectResult {
    /// The client's port and the server's, as `NAME:PORT`.
    #[serde(default)]
    pub device: Option<String>,
    #[serde(default)]
    pub peer_device: Option<String>,
    pub plan: ConnectPlan,
    /// Connections of the main round that were made, less any that could not carry a message.
    pub established: u64,
    /// Connections that were tried and failed, in either round.
    pub failed: u64,
    pub failures: Vec<FailureCount>,
    /// From the first address resolution to the last established event. Absent if the run failed.
    pub per_second: Option<f64>,
    /// The same, including the making of ids and queue pairs on both ends.
    pub full_per_second: Option<f64>,
    /// Of the main round, so steps that wait for the other end include time in the queue.
    pub steps: Vec<StepTime>,
    pub alone: Option<Alone>,
    /// Messages that either end's connection manager sent again, where the kernel counts them.
    pub cm_retries: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FailureCount {
    pub cause: Cause,
    pub count: u64,
}

/// Connections made one at a time, with nothing else in flight.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Alone {
    /// From address resolution to established.
    pub ns: Distribution,
    /// The same, plus making the client's id and queue pair.
    pub full_ns: Distribution,
    pub steps: Vec<StepTime>,
    pub costliest_step: Option<StepTime>,
}

impl Alone {
    pub fn new(ns: Distribution, full_ns: Distribution, steps: Vec<StepTime>) -> Self {
        let is_candidate = |time: &&StepTime| match time.name.parse::<Step>() {
            // The server's handshake is only its wait for the client's steps.
            Ok(Step::Handshake) => time.role == Role::Client,
            Ok(step) => step.stage() == Stage::SetUp,
            Err(_) => false,
        };
        let costliest_step =
            steps.iter().filter(is_candidate).max_by_key(|time| time.ns.p50).cloned();
        Self { ns, full_ns, steps, costliest_step }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_costliest_step_is_one_that_every_connection_waits_for() {
        let time = |role, step: Step, ns| StepTime {
            role,
            name: step.name().into(),
            ns: Distribution::of(&mut [ns]).unwrap(),
        };
        let steps = vec![
            time(Role::Client, Step::OpenDevice, 900),
            time(Role::Client, Step::Handshake, 40),
            time(Role::Server, Step::CreateQp, 50),
            time(Role::Server, Step::Handshake, 60),
            time(Role::Client, Step::DestroyQp, 70),
        ];
        let ns = steps[0].ns;
        assert_eq!(Alone::new(ns, ns, steps.clone()).costliest_step.as_ref(), Some(&steps[2]));
    }
}
