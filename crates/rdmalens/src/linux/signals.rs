//! Ctrl-C, and the other signals that ask a run to stop.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::Context;
use model::Interrupt;
use profile::linux::{keep_childrens_statuses, was_ignored};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

/// Signals within this time count as one, since `timeout` and job launchers signal both a process
/// and its group.
const REPEAT_WINDOW: Duration = Duration::from_millis(250);

/// The first signal asks the run to stop and report; a later one ends the process at once. A signal
/// that was ignored at the start, as under nohup, stays ignored.
pub fn interrupt() -> anyhow::Result<Interrupt> {
    keep_childrens_statuses();
    let (interrupt, fatal) = (Interrupt::default(), Interrupt::default());
    for signal in [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|signal| !was_ignored(*signal)) {
        // One lost terminal sends SIGHUP twice, from the shell and from the kernel. Neither means
        // that someone is tired of waiting for the result.
        if signal != SIGHUP {
            flag::register_conditional_default(signal, fatal.clone())
                .context("cannot handle signals")?;
        }
        flag::register(signal, interrupt.clone()).context("cannot handle signals")?;
    }
    let first = interrupt.clone();
    // If no thread can be started, a second signal does no more than the first.
    let _ = thread::Builder::new().spawn(move || {
        while !first.load(Relaxed) {
            thread::sleep(REPEAT_WINDOW);
        }
        thread::sleep(REPEAT_WINDOW);
        fatal.store(true, Relaxed);
    });
    Ok(interrupt)
}
