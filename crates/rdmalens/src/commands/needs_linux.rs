//! Stands in for each command that Windows lacks, so that the user learns why it is refused.

use std::ffi::OsString;
use std::process::ExitCode;

pub use self::{
    NeedsLinux as Bandwidth, NeedsLinux as Check, NeedsLinux as Cluster, NeedsLinux as Connect,
    NeedsLinux as Doctor, NeedsLinux as Dtestcm, NeedsLinux as Latency, NeedsLinux as Manuals,
    NeedsLinux as Pingpong, NeedsLinux as Serve, NeedsLinux as Top, NeedsLinux as Watch,
};

#[derive(clap::Parser)]
#[command(hide = true, disable_help_flag = true)]
pub struct NeedsLinux {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    _unread: Vec<OsString>,
}

impl NeedsLinux {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        anyhow::bail!(
            "this command needs Linux; on Windows there are profile, explain, fabric FILE, report and compare"
        )
    }
}
