//! What each end counted, and the rows that the two make together.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Op, Pipeline};
use crate::distribution::{Bounds, WithLost};
use crate::text::counted;
use crate::{Distribution, QpType, Role, Via, units};

/// One direction of one size, as one end saw it, over all its threads.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    /// Completed or answered at the end that initiates; arrived at the other.
    pub messages: u64,
    /// From the first post to the last completion; or from the first arrival to the last.
    pub ns: u64,
    pub interval_ns: u64,
    /// Messages in each interval.
    pub intervals: Vec<u64>,
    pub round_trip_ns: Option<Distribution>,
    #[serde(default)]
    pub with_lost_ns: Option<WithLost>,
    #[serde(default)]
    pub slice_medians_ns: Vec<u64>,
    pub unanswered: u64,
}

/// In CPUs kept busy, so 1.0 is all of one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CpuUse {
    /// The test's own threads. A thread that polls is always busy.
    pub threads: f64,
    /// Everything on the machine, kernel workers included. Absent if the run was too short to tell.
    pub machine: Option<f64>,
}

/// One end's side of one size.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct EndFigures {
    pub initiated: Option<Flow>,
    pub received: Option<Flow>,
    pub cpu: CpuUse,
    /// The most that was sent inline.
    pub inline_bytes: u32,
}

/// What a row measured. Whatever sockets do not have is null for them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Setting {
    pub via: Via,
    #[serde(rename = "type")]
    pub qp_type: Option<QpType>,
    pub op: Op,
    pub bytes: u64,
    pub initiator: Role,
    /// The client's and the server's, as `NAME:PORT`.
    pub device: Option<String>,
    pub peer_device: Option<String>,
    pub mtu_bytes: Option<u32>,
    pub sl: Option<u8>,
    pub tclass: Option<u8>,
    pub queue_pairs: u32,
    pub threads: u32,
    pub immediate: bool,
    pub inline: bool,
    pub srq: bool,
    pub wait: bool,
    pub verified: bool,
    pub client_cpu: CpuUse,
    pub server_cpu: CpuUse,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LatencyRow {
    #[serde(flatten)]
    pub setting: Setting,
    /// Of the requests that were answered.
    pub round_trip_ns: Distribution,
    /// Half the median, for send and write: what perftest and vendors quote.
    pub half_round_trip_ns: Option<f64>,
    /// Requests that got no answer. Null where none can be lost.
    pub lost: Option<u64>,
    /// What limits judge, where any request got no answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub with_lost_ns: Option<WithLost>,
    /// The median of each tenth of the round trips, in their order. Absent if there were too few.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slice_medians_ns: Vec<u64>,
}

/// How many of a latency test's requests got no answer.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Unanswered {
    pub lost: u64,
    /// All that were sent.
    pub of: u64,
}

impl Unanswered {
    pub fn share(self) -> f64 {
        self.lost as f64 / self.of.max(1) as f64
    }
}

impl fmt::Display for Unanswered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} got no answer", units::grouped(self.lost), counted(self.of, "request"))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct BandwidthRow {
    #[serde(flatten)]
    pub setting: Setting,
    /// Of payload that arrived.
    pub bits_per_second: f64,
    pub messages_per_second: f64,
    pub messages: u64,
    pub ns: u64,
    /// Sent, and never arrived. Null where none can be lost, or the run was cut short.
    pub lost: Option<u64>,
    /// Of the slower port's nominal rate, from 0 to 1. Null unless real ports and a wire were used.
    pub link_share: Option<f64>,
    pub pipeline: Option<Pipeline>,
    pub rate_limit_bits_per_second: Option<u64>,
    pub intervals: Vec<Interval>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Interval {
    pub start_ns: u64,
    pub ns: u64,
    pub bits_per_second: f64,
    pub messages_per_second: f64,
}

impl LatencyRow {
    /// There is no row without an answered request.
    pub fn new(setting: Setting, flow: &Flow, reliable: bool) -> Option<Self> {
        let round_trip_ns = flow.round_trip_ns?;
        let half_round_trip_ns = (!setting.op.fetches()).then_some(round_trip_ns.p50 as f64 / 2.0);
        Some(Self {
            setting,
            round_trip_ns,
            half_round_trip_ns,
            lost: (!reliable).then_some(flow.unanswered),
            with_lost_ns: flow.with_lost_ns,
            slice_medians_ns: flow.slice_medians_ns.clone(),
        })
    }

    /// Of all requests: one that got no answer counts as endlessly slow.
    pub fn median(&self) -> Bounds {
        self.percentile(500, |it| it.p50)
    }

    /// Of all requests, as the median is.
    pub fn p99(&self) -> Bounds {
        self.percentile(990, |it| it.p99)
    }

    fn percentile(&self, per_mille: u64, recorded: fn(WithLost) -> Option<u64>) -> Bounds {
        match self.with_lost_ns.map(recorded) {
            Some(ns) => ns.map_or(Bounds::ENDLESS, |ns| Bounds::exactly(ns as f64)),
            None => self.round_trip_ns.with_lost(self.lost.unwrap_or(0), per_mille),
        }
    }

    /// Null where none can be lost.
    pub fn unanswered(&self) -> Option<Unanswered> {
        self.lost.map(|lost| Unanswered { lost, of: lost.saturating_add(self.round_trip_ns.count) })
    }
}

impl BandwidthRow {
    /// `arrived` is the receiver's count, for transports where a completion does not prove arrival.
    /// There is no row if nothing arrived.
    pub fn new(setting: Setting, sent: &Flow, arrived: Option<&Flow>) -> Option<Self> {
        let counted = arrived.unwrap_or(sent);
        // The sender alone would count what is still in a queue, and the receiver alone misses the
        // time that its first message took: of n messages it sees only n - 1 gaps.
        let gaps = counted.messages.saturating_sub(1).max(1);
        let arriving = arrived.map_or(0, |flow| flow.ns.saturating_add(flow.ns / gaps));
        let ns = sent.ns.max(arriving);
        if counted.messages == 0 || ns == 0 {
            return None;
        }
        let whole = Interval::new(0, ns, counted.messages, setting.bytes);
        Some(Self {
            bits_per_second: whole.bits_per_second,
            messages_per_second: whole.messages_per_second,
            messages: counted.messages,
            ns,
            lost: None,
            link_share: None,
            pipeline: None,
            rate_limit_bits_per_second: None,
            intervals: Interval::all(counted, ns, setting.bytes),
            setting,
        })
    }
}

impl Interval {
    fn new(start_ns: u64, ns: u64, messages: u64, bytes: u64) -> Self {
        let messages_per_second = messages as f64 * 1e9 / ns as f64;
        Self {
            start_ns,
            ns,
            bits_per_second: messages_per_second * bytes as f64 * 8.0,
            messages_per_second,
        }
    }

    /// They cover all `ns` of the run. What is left over at the end joins the last whole interval:
    /// alone it could look like a dip.
    fn all(flow: &Flow, ns: u64, bytes: u64) -> Vec<Self> {
        const MOST: u64 = 2048;
        let width = flow.interval_ns.max(1);
        let whole = (ns / width).clamp(1, MOST) as usize;
        let interval = |index: usize| {
            let (start, is_last) = (index as u64 * width, index + 1 == whole);
            let counts =
                flow.intervals.iter().skip(index).take(if is_last { usize::MAX } else { 1 });
            let messages = counts.fold(0, |sum, &count| count.saturating_add(sum));
            Self::new(start, if is_last { ns - start } else { width }, messages, bytes)
        };
        (0..whole).map(interval).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn setting() -> Setting {
        let cpu = serde_json::json!({"threads": 0.0});
        let fields = serde_json::json!({
            "via": "cm", "op": "send", "bytes": 1000, "initiator": "client", "queue_pairs": 1,
            "threads": 1, "immediate": false, "inline": false, "srq": false, "wait": false,
            "verified": false, "client_cpu": cpu, "server_cpu": cpu,
        });
        serde_json::from_value(fields).unwrap()
    }

    fn flow(ns: u64, intervals: &[u64]) -> Flow {
        Flow {
            messages: intervals.iter().sum(),
            ns,
            interval_ns: SECOND,
            intervals: intervals.to_vec(),
            ..Flow::default()
        }
    }

    #[test]
    fn a_dip_shows_and_the_tail_does_not() {
        let row =
            BandwidthRow::new(setting(), &flow(3_200_000_000, &[100, 0, 100, 20]), None).unwrap();
        assert_eq!((row.messages_per_second, row.bits_per_second), (68.75, 550_000.0));
        let rates: Vec<_> = row.intervals.iter().map(|i| i.messages_per_second).collect();
        assert_eq!(rates, [100.0, 0.0, 100.0]);
    }

    #[test]
    fn only_what_arrived_counts_over_the_longer_of_the_two_times() {
        let sent = flow(SECOND, &[1000]);
        let rate = |arrived| {
            BandwidthRow::new(setting(), &sent, Some(&arrived)).map(|row| row.messages_per_second)
        };
        assert_eq!(rate(flow(SECOND / 2, &[400])), Some(400.0));
        assert_eq!(rate(flow(4 * SECOND, &[1, 1, 1, 1, 1])), Some(1.0));
        assert_eq!(rate(flow(0, &[])), None);

        let stopped =
            BandwidthRow::new(setting(), &flow(3 * SECOND, &[9, 9, 9]), Some(&flow(SECOND, &[9])))
                .unwrap();
        assert_eq!(
            stopped.intervals.iter().map(|i| i.messages_per_second).collect::<Vec<_>>(),
            [9.0, 0.0, 0.0]
        );
    }
}
