//! A process that is running already.

#![allow(unsafe_code)]

use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};

use windows_sys::Win32::Foundation::{FALSE, WAIT_TIMEOUT};
use windows_sys::Win32::System::Threading::{
    OpenProcess, PROCESS_SYNCHRONIZE, WaitForSingleObject,
};

/// A protected process gives us no handle. It can still be traced, and is taken to run throughout.
pub(super) struct RunningProcess(Option<OwnedHandle>);

impl RunningProcess {
    pub fn find(pid: u32) -> Option<Self> {
        // SAFETY: it takes no pointers.
        let handle = unsafe { OpenProcess(PROCESS_SYNCHRONIZE, FALSE, pid) };
        if handle.is_null() {
            let is_protected = io::Error::last_os_error().kind() == io::ErrorKind::PermissionDenied;
            return is_protected.then_some(Self(None));
        }
        // SAFETY: the handle is open, and no one else has it.
        Some(Self(Some(unsafe { OwnedHandle::from_raw_handle(handle) }))).filter(Self::is_running)
    }

    pub fn is_running(&self) -> bool {
        self.0.as_ref().is_none_or(|handle| {
            // SAFETY: the handle is open while it is borrowed.
            unsafe { WaitForSingleObject(handle.as_raw_handle(), 0) == WAIT_TIMEOUT }
        })
    }
}
