//! `rdmalens latency`: times the round trip of one message at a time.

use std::process::ExitCode;

use model::Test;
use model::transfer::Kind;

use crate::measurement::{MeasurementFlags, Purpose};
use crate::transfer_flags::TransferFlags;

#[derive(clap::Args)]
#[command(before_help = EXAMPLES, mut_args = crate::gates::shown_for("latency"))]
#[command(allow_negative_numbers = true)]
pub struct Latency {
    #[command(flatten)]
    transfer: TransferFlags,
    #[command(flatten)]
    measurement: MeasurementFlags,
}

const EXAMPLES: &str = "\
Examples:
  rdmalens latency node2 --ssh
  rdmalens latency node2 --op read --size 2..64KiB
  rdmalens latency node2 --max-latency 5us";

impl Latency {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let plan = self.transfer.plan(Kind::Latency);
        self.measurement.resolve(Purpose::Measure(Test::Transfer(Box::new(plan))))?.run()
    }
}
