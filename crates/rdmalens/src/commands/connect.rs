//! `rdmalens connect`: times the steps of connection set-up, and its rate.

use std::process::ExitCode;
use std::time::Duration;

use model::connect::ConnectPlan;
use model::{QpType, Test, units};

use crate::flags::one_of;
use crate::measurement::{MeasurementFlags, Purpose};

#[derive(clap::Args)]
#[command(before_help = EXAMPLES, mut_args = crate::gates::shown_for("connect"))]
#[command(allow_negative_numbers = true)]
pub struct Connect {
    /// Connections to make
    #[arg(long, value_name = "N", default_value_t = ConnectPlan::default().count)]
    count: u32,
    /// Connection requests in flight at once
    #[arg(long, value_name = "N", default_value_t = ConnectPlan::default().burst)]
    burst: u32,
    /// Queue pair type
    #[arg(long = "type", value_name = "TYPE", default_value = "rc", ignore_case = true)]
    #[arg(value_parser = one_of::<QpType>(["rc", "ud"]))]
    qp_type: QpType,
    /// Ports that the server listens on
    #[arg(long, value_name = "N", default_value_t = 1)]
    listeners: u32,
    /// Threads at each end, which divide --count and --burst among them
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: u32,
    /// Sleep on events instead of polling
    #[arg(long)]
    wait: bool,
    /// Keep all connections open this long before closing them
    #[arg(long, visible_alias = "time", value_name = "TIME", value_parser = units::parse_duration)]
    hold: Option<Duration>,
    /// The dat.conf entry for --via dapl [default: the chosen port's]
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    #[command(flatten)]
    measurement: MeasurementFlags,
}

const EXAMPLES: &str = "\
Examples:
  rdmalens connect node2 --ssh
  rdmalens connect node2 --count 10000 --burst 500
  rdmalens connect node2 --via dapl --type ud";

impl Connect {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let Self { count, burst, qp_type, listeners, threads, wait, provider, .. } = self;
        let hold_ns = self.hold.map_or(0, units::nanos);
        let base = ConnectPlan { wait, hold_ns, provider, ..ConnectPlan::default() };
        let plan = ConnectPlan { qp_type, count, burst, listeners, threads, ..base };
        self.measurement.resolve(Purpose::Measure(Test::Connect(plan)))?.run()
    }
}
