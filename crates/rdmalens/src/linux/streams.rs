//! The descriptors that we were started with, and other streams that an output may go to.
#![allow(unsafe_code, reason = "a descriptor that the user names is only a number")]

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Access, OFlags, fcntl_getfl};
use rustix::io::{FdFlags, fcntl_getfd};

static STDOUT_WAS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Before `main`, Rust opens /dev/null in the place of a closed standard output, and a result would
/// vanish there with no error. The loader calls the functions of this section earlier than that.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note_closed_stdout;

extern "C" fn note_closed_stdout() {
    STDOUT_WAS_CLOSED.store(fcntl_getfd(descriptor(1)).is_err(), Relaxed);
}

fn descriptor(number: i32) -> BorrowedFd<'static> {
    // SAFETY: It goes only to `fcntl` and `fstat`, which give EBADF for one that is not open. It is
    // duplicated only if we inherited it, and nothing here owns or closes those.
    unsafe { BorrowedFd::borrow_raw(number) }
}

fn check_writable(number: i32) -> io::Result<()> {
    // Every descriptor that we open has CLOEXEC, and one that we inherited cannot have it.
    let is_inherited =
        fcntl_getfd(descriptor(number)).is_ok_and(|it| !it.contains(FdFlags::CLOEXEC));
    let is_writable = fcntl_getfl(descriptor(number))
        .is_ok_and(|it| it.intersects(OFlags::WRONLY | OFlags::RDWR));
    match is_inherited && is_writable && !(number == 1 && STDOUT_WAS_CLOSED.load(Relaxed)) {
        true => Ok(()),
        false => Err(io::Error::other("it is not open for writing")),
    }
}

/// Whether standard output is closed or read-only. Rust reports success for a write to it even
/// then.
pub fn is_stdout_closed() -> bool {
    check_writable(1).is_err()
}

/// A copy of an inherited descriptor. The two share their position in the file.
pub fn writer(number: i32) -> io::Result<File> {
    check_writable(number)?;
    Ok(descriptor(number).try_clone_to_owned()?.into())
}

/// Whether the descriptor is open on the file at `path`.
pub fn leads_to(number: i32, path: &Path) -> bool {
    let (Ok(open), Ok(named)) = (rustix::fs::fstat(descriptor(number)), rustix::fs::stat(path))
    else {
        return false;
    };
    (open.st_dev, open.st_ino) == (named.st_dev, named.st_ino)
}

/// Checks that a pipe or a device may be written. A disk is refused, since writing would destroy it.
pub fn check_named(path: &Path) -> io::Result<()> {
    match path.metadata()?.file_type() {
        kind if kind.is_block_device() => Err(io::Error::other("it is a disk")),
        kind if kind.is_socket() => Err(io::Error::other("it is a socket")),
        _ => Ok(rustix::fs::access(path, Access::WRITE_OK)?),
    }
}
