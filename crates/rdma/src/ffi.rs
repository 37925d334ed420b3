//! What the three libraries' wrappers share: loading, and C's ways of failing.

use std::error::Error;
use std::ffi::c_int;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::OnceLock;

use model::Fault;

/// Loads a library once and for good. A failure is not remembered, since a long-lived server may
/// only have been out of files.
pub(crate) fn load<T>(
    loaded: &'static OnceLock<T>,
    soname: &str,
    open: impl FnOnce(&str) -> Result<T, libloading::Error>,
) -> Result<&'static T, Fault> {
    if let Some(library) = loaded.get() {
        return Ok(library);
    }
    let library = open(soname).map_err(|error| {
        let error = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        match error.contains("Too many open files") {
            true => Fault::Call { call: format!("loading {soname}"), errno: libc::EMFILE },
            false => Fault::Library { library: soname.to_owned(), error },
        }
    })?;
    Ok(loaded.get_or_init(|| library))
}

/// For calls that return null and set `errno`.
pub(crate) fn created<T>(call: &str, pointer: *mut T) -> Result<NonNull<T>, Fault> {
    NonNull::new(pointer).ok_or_else(|| failure(call, -1))
}

/// For calls that return an error number, or -1 and set `errno`. Providers differ in which, and a
/// few return the number negated.
#[inline]
pub(crate) fn status(call: &str, returned: c_int) -> Result<(), Fault> {
    if returned == 0 { Ok(()) } else { Err(failure(call, returned)) }
}

#[cold]
fn failure(call: &str, returned: c_int) -> Fault {
    let errno = match returned {
        -1 => model::fault::errno(&io::Error::last_os_error()),
        errno => errno.saturating_abs(),
    };
    // Out of files, rdma-core reports that the device or the kernel's support is missing.
    let is_out_of_files = matches!(errno, libc::ENODEV | libc::ENOSYS | libc::ENOENT)
        && crate::ensure_spare_files().is_err();
    Fault::Call { call: call.to_owned(), errno: if is_out_of_files { libc::EMFILE } else { errno } }
}

/// For calls that read a non-blocking descriptor: whether there was anything to read.
pub(crate) fn got_event(call: &str, returned: c_int) -> Result<bool, Fault> {
    if returned != 0 && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock {
        return Ok(false);
    }
    status(call, returned).map(|()| true)
}

pub(crate) fn set_nonblocking(fd: BorrowedFd<'_>) -> Result<(), Fault> {
    rustix::io::ioctl_fionbio(fd, true).map_err(|errno| Fault::call("ioctl(FIONBIO)", errno))
}
