//! `rdmalens check`: a short run of every test that applies to the path.

use std::process::ExitCode;

use model::connect::ConnectPlan;
use model::transfer::{Kind, TransferPlan};
use model::{Test, Via};

use crate::measurement::{MeasurementFlags, Purpose};

#[derive(clap::Args)]
#[command(before_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Check {
    #[command(flatten)]
    measurement: MeasurementFlags,
}

const EXAMPLES: &str = "\
Examples:
  rdmalens check
  rdmalens check node2 --ssh --html node2.html
  rdmalens check node2 --max-latency 5us --min-bandwidth 90% --save node2.json";

impl Check {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // 200 connections stay within the usual limits on open files and locked memory.
        let connect = ConnectPlan { count: 200, ..ConnectPlan::default() };
        let transfer = |kind, time_ns| {
            let plan = TransferPlan { time_ns: Some(time_ns), ..TransferPlan::new(kind) };
            Test::Transfer(Box::new(plan))
        };
        let mut tests =
            vec![transfer(Kind::Latency, 500_000_000), transfer(Kind::Bandwidth, 1_000_000_000)];
        // Over uDAPL we only test connection set-up, and UDP has no connections to test.
        let via = self.measurement.path.via;
        tests.retain(|_| via != Some(Via::Dapl));
        tests.splice(..0, (via != Some(Via::Udp)).then_some(Test::Connect(connect)));
        self.measurement.resolve(Purpose::Check(tests))?.run()
    }
}
