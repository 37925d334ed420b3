//! Recording on Windows, through the Windows Performance Toolkit's xperf.

mod console;
mod process;
mod record;
mod trace;
mod xperf;

pub use console::{ConsoleRequests, outlive_console_events};
pub use record::{record_command, record_machine, record_process};

/// Samples a second on each CPU. It is as on Linux, so that a file without times imports alike on
/// both. It is never lowered, so there is no sentence that says why.
pub fn default_rate() -> (u32, Option<String>) {
    (249, None)
}

/// This computer's name, for results and for the names of files.
pub fn host_name() -> String {
    std::env::var("COMPUTERNAME").unwrap_or_else(|_| "localhost".into())
}
