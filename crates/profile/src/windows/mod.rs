//! Recording on Windows, through the Windows Performance Toolkit's xperf.

mod console;
mod process;
mod record;
mod trace;
mod xperf;

pub use console::{Requests, outlive_console_events};
pub use record::{record_command, record_machine, record_process};

/// As on Linux, so that a file with no times in it imports alike on both.
pub fn default_rate() -> u32 {
    249
}

pub fn host_name() -> String {
    std::env::var("COMPUTERNAME").unwrap_or_else(|_| "localhost".into())
}
