//! Ctrl-C, Ctrl-Break and the closing of the console. A kernel trace runs on after its process has
//! ended, so none of these may end us before we have stopped the trace.

#![allow(unsafe_code)]

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use model::Interrupt;
use windows_sys::Win32::Foundation::TRUE;
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::core::BOOL;

/// Flags that console events set.
#[derive(Default)]
pub struct ConsoleRequests {
    /// Every event sets this, to ask that the recording stops.
    pub to_stop: Interrupt,
    /// The console is closing, and Windows will end this process within seconds.
    pub to_end: Interrupt,
}

static REQUESTS: LazyLock<ConsoleRequests> = LazyLock::new(ConsoleRequests::default);

/// Makes console events set the returned flags, and no longer end this process.
pub fn outlive_console_events() -> io::Result<&'static ConsoleRequests> {
    // SAFETY: the handler is a plain function, and touches only a static that is `Sync`.
    match unsafe { SetConsoleCtrlHandler(Some(note), TRUE) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(&REQUESTS),
    }
}

extern "system" fn note(event: u32) -> BOOL {
    REQUESTS.to_stop.store(true, Relaxed);
    if matches!(event, CTRL_C_EVENT | CTRL_BREAK_EVENT) {
        return TRUE;
    }
    REQUESTS.to_end.store(true, Relaxed);
    // Windows ends the process as soon as this handler returns. The usual crates return from it,
    // which is why they are not used.
    loop {
        std::thread::park();
    }
}
