//! What a run measured, and the lines that show it.
//!
//! Scripts parse the stock program's lines, so every space in them must stay as it is. Our own
//! lines come after the last of those.

use std::net::SocketAddr;
use std::time::Duration;

use diagnose::DropInFailure;
use measure::connect::{ConnectionStats, StepTimings};
use model::connect::{Step, StepTime};
use model::{Distribution, QpType, Role};

use super::DtestcmOptions;

/// The figures that the drop-in takes itself, beside the worker's.
#[derive(Default)]
pub(super) struct PhaseTimes {
    /// How many polls found nothing while connecting.
    pub polls: u64,
    pub disconnecting: Duration,
    /// The time spent waiting for a client, and in the delay before closing.
    pub idle: Duration,
    /// The time from opening the adapter to closing it, without `idle`.
    pub total: Duration,
}

/// Everything that one end measured, even if the run then failed.
pub(super) struct DtestcmResults {
    pub steps: StepTimings,
    pub stats: ConnectionStats,
    pub times: PhaseTimes,
    pub ended: Result<(), DropInFailure>,
}

/// Whether any connection failed, while it was being made or later.
pub(super) fn has_faults(stats: &ConnectionStats) -> bool {
    stats.failed() > 0 || !stats.later_faults.is_empty()
}

/// The ucm provider puts a LID and a queue pair's number into the fields of an IPv6 address.
pub(super) fn local_address(address: SocketAddr, qualifier: u32) -> String {
    let at = match address {
        SocketAddr::V4(v4) => format!("{} port {qualifier}", v4.ip()),
        SocketAddr::V6(ucm) => {
            let (gid, qpn, lid) = (ucm.ip(), u32::from_be(ucm.flowinfo()), ucm.port());
            format!("{gid} flowinfo(QPN)={qpn:#x}, port(LID)={lid:#x}")
        }
    };
    format!("{} Local IA Address - {at}", std::process::id())
}

/// The lines that end a run. They follow the order of the stock program.
pub(super) fn result_lines(options: &DtestcmOptions, measured: &mut DtestcmResults) -> Vec<String> {
    let DtestcmResults { steps, stats, times, ended } = measured;
    let steps = steps.summary(options.role());
    let mean = |step: Step| {
        let time = steps.iter().find(|time| time.name == step.name());
        time.map_or(0.0, |time| time.ns.mean / 1e3)
    };
    let mut making = vec![Step::CreateId, Step::BindAddress, Step::CreateQp, Step::QpToInit];
    if options.qp_type == QpType::Ud {
        making.extend([Step::QpToRtr, Step::QpToRts]);
    }
    let make: f64 = making.into_iter().map(mean).sum();
    let free: f64 = [Step::DestroyAh, Step::DestroyQp, Step::DestroyId].map(mean).iter().sum();
    let (made, asked) = (stats.established, options.count);

    let mut lines = vec![match ended {
        Ok(()) => " DAPL Connection Test Complete.".to_owned(),
        Err(_) => {
            format!(" DAPL Connection Test Interrupted: partial, {made} of {asked} connected.")
        }
    }];
    let once = [
        ("open:", Step::OpenDevice),
        ("close:", Step::CloseDevice),
        ("PZ create:", Step::AllocPd),
        ("PZ free:", Step::DeallocPd),
        ("LMR create:", Step::RegisterMemory),
        ("LMR free:", Step::DeregisterMemory),
        ("EVD create:", Step::CreateCq),
        ("EVD free:", Step::DestroyCq),
    ];
    lines.extend(once.map(|(label, step)| format!(" {label:11}{:10.2} usec", mean(step))));
    lines.push(format!(" EP create: {make:10.2} usec avg"));
    lines.push(format!(" EP free:   {free:10.2} usec avg"));
    if let Some(span) = &stats.span {
        let seconds = (span.end - span.start).as_secs_f64();
        let (each, rate, polls) = (seconds * 1e6 / made as f64, made as f64 / seconds, times.polls);
        lines.push(format!(
            " Connections: {each:8.2} usec, CPS {rate:7.2} Total {seconds:4.2} secs, \
             poll_cnt={polls}, Num={made}"
        ));
    }
    lines.push(format!(" TOTAL:     {:4.2} sec", times.total.as_secs_f64()));

    if let Some(Distribution { min, p50, p99, max, .. }) = Distribution::of(&mut stats.connect_ns) {
        let [min, p50, p99, max] = [min, p50, p99, max].map(micros);
        lines.push(format!(
            " Latency:   {p50:10.2} usec median, min {min:.2}, p99 {p99:.2}, max {max:.2}, \
             with {} in flight",
            options.window()
        ));
    }
    if options.role() == Role::Client && stats.closed > 0 {
        let each = times.disconnecting.as_secs_f64() * 1e6 / stats.closed as f64;
        lines.push(format!(" Disconnect:{each:10.2} usec avg"));
    }
    if options.verbose {
        lines.extend(step_table(&steps));
    }
    lines
}

fn step_table(steps: &[StepTime]) -> impl Iterator<Item = String> {
    let heading = ["min", "median", "p99", "max"].map(|name| format!("{name:>12}")).concat();
    let row = |StepTime { name, ns, .. }: &StepTime| {
        let cells = [ns.min, ns.p50, ns.p99, ns.max].map(|ns| format!("{:12.2}", micros(ns)));
        format!(" {name:18}{:8}{}", ns.count, cells.concat())
    };
    let heading = format!(" {:18}{:>8}{heading}", "Step, in usec", "count");
    [String::new(), heading].into_iter().chain(steps.iter().map(row))
}

fn micros(ns: u64) -> f64 {
    ns as f64 / 1e3
}
