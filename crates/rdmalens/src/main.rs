//! Flags become a plan, the plan a run, and the run's result text or JSON.

#[cfg(all(test, target_os = "linux"))]
mod advice_tests;
mod commands;
mod files;
#[cfg_attr(windows, allow(dead_code, reason = "part is for the measuring commands"))]
mod gates;
#[cfg_attr(windows, allow(dead_code, reason = "part is for the measuring commands"))]
mod launcher;
mod output;
mod saved;
mod stacks;

cfg_if::cfg_if! {
    if #[cfg(windows)] {
        mod windows;
        use windows as os;
    } else {
        mod console;
        mod flags;
        mod linux;
        mod progress;
        mod transfer_flags;
        use linux as os;
    }
}

use std::process::ExitCode;

use clap::Parser;
use os::signals;

/// Measures and explains RDMA networks: InfiniBand, RoCE and iWARP
#[derive(Parser)]
#[command(name = "rdmalens", version, max_term_width = 100, before_help = os::EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    let command =
        commands::Command::of_link().unwrap_or_else(|| Cli::parse_from(os::arguments()).command);
    os::raise_soft_limits();
    command.run().unwrap_or_else(|error| {
        output::complain(&format!("error: {error:#}"));
        ExitCode::from(2)
    })
}
