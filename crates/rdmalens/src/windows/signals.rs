//! Ctrl-C.

use anyhow::Context;
use model::Interrupt;
use profile::windows::outlive_console_events;

/// Ctrl-C asks the run to stop and report. A second one does not end the process, since that
/// would leave the system's trace running.
pub fn interrupt() -> anyhow::Result<Interrupt> {
    Ok(outlive_console_events().context("cannot handle Ctrl-C")?.to_stop.clone())
}
