//! Windows has no names such as /dev/stdout. `linux` has the same functions.

use std::fs::File;
use std::io;
use std::path::Path;

pub fn is_stdout_closed() -> bool {
    false
}

pub fn writer(_number: i32) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Always false. cmd locks a redirected file against other writers, so opening it fails anyway.
pub fn leads_to(_number: i32, _path: &Path) -> bool {
    false
}

pub fn check_named(_path: &Path) -> io::Result<()> {
    Ok(())
}
