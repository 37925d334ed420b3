//! `rdmalens doctor`: examines one machine's RDMA set-up, or two machines and the path between
//! them.

use std::process::ExitCode;

use crate::measurement::{MeasurementFlags, Purpose};

#[derive(clap::Args)]
#[command(before_help = EXAMPLES, mut_args = crate::gates::shown_for("doctor"))]
#[command(mut_arg("host", |host| host.help("Where `rdmalens serve` runs, to examine that end and the path too")))]
#[command(mut_arg("profile", |profile| profile.hide(true)))]
pub struct Doctor {
    #[command(flatten)]
    measurement: MeasurementFlags,
}

const EXAMPLES: &str = "\
Examples:
  rdmalens doctor
  rdmalens doctor node2 --ssh";

impl Doctor {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.measurement.resolve(Purpose::Examine)?.run()
    }
}
