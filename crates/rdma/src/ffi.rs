//! What the wrappers of the three libraries share: loading a library, and turning the return value
//! of a C call into a `Fault`.

use std::error::Error;
use std::ffi::c_int;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::OnceLock;

use model::Fault;

/// Loads a library on the first call, and never unloads it. A failure is not remembered, because a
/// long-running server may only have been out of file descriptors for a moment.
pub(crate) fn load<T>(
    loaded: &'static OnceLock<T>,
    soname: &str,
    open: impl FnOnce(&str) -> Result<T, libloading::Error>,
) -> Result<&'static T, Fault> {
    if let Some(library) = loaded.get() {
        return Ok(library);
    }
    let library = open(soname).map_err(|error| {
        let error = loader_message(&error);
        log::debug!("cannot load {soname}: {error}");
        match error.contains("Too many open files") {
            true => Fault::call_with_errno(&format!("loading {soname}"), libc::EMFILE),
            false => Fault::Library { library: soname.to_owned(), error },
        }
    })?;
    log::debug!("loaded {soname}");
    Ok(loaded.get_or_init(|| library))
}

/// The text of `dlerror`, which says more than libloading's own message.
pub(crate) fn loader_message(error: &libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

/// Checks the result of a call that fails by returning null and setting `errno`.
pub(crate) fn created<T>(call: &str, pointer: *mut T) -> Result<NonNull<T>, Fault> {
    NonNull::new(pointer).ok_or_else(|| failure(call, -1))
}

/// Checks the result of a call that fails by returning an error number, or by returning -1 and
/// setting `errno`. Providers differ in which they do, and a few return the number negated.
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
    // When the process is out of file descriptors, rdma-core reports that the device or the
    // kernel's support is missing. Report the real reason instead.
    let is_out_of_files = matches!(errno, libc::ENODEV | libc::ENOSYS | libc::ENOENT)
        && crate::ensure_spare_files().is_err();
    Fault::call_with_errno(call, if is_out_of_files { libc::EMFILE } else { errno })
}

/// Checks the result of a call that reads a non-blocking descriptor. Returns whether there was
/// anything to read.
pub(crate) fn got_event(call: &str, returned: c_int) -> Result<bool, Fault> {
    if returned != 0 && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock {
        return Ok(false);
    }
    status(call, returned).map(|()| true)
}

pub(crate) fn set_nonblocking(fd: BorrowedFd<'_>) -> Result<(), Fault> {
    rustix::io::ioctl_fionbio(fd, true).map_err(|errno| Fault::call("ioctl(FIONBIO)", errno))
}
