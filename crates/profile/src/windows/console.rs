//! Ctrl-C and its kin. A kernel trace outlives its process, so none may end us with one running.

#![allow(unsafe_code)]

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use model::Interrupt;
use windows_sys::Win32::Foundation::TRUE;
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::core::BOOL;

#[derive(Default)]
pub struct Requests {
    /// Set by every event.
    pub to_stop: Interrupt,
    /// The console is closing, and Windows ends us within seconds.
    pub to_end: Interrupt,
}

static REQUESTS: LazyLock<Requests> = LazyLock::new(Requests::default);

pub fn outlive_console_events() -> io::Result<&'static Requests> {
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
    // The process ends once this returns, which is why the usual crates will not do.
    loop {
        std::thread::park();
    }
}
