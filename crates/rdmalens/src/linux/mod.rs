//! What the commands need of Linux. `windows` has the same names.

pub mod progress;
pub mod signals;
pub mod streams;

use std::ffi::OsString;
use std::fs::{Metadata, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::ExitCode;

pub use inventory::{host_name, raise_soft_limits};

pub const EXAMPLES: &str = "\
Examples:
  rdmalens check              On this machine alone
  rdmalens check node2 --ssh  Between this machine and another
  rdmalens profile -- ./job   Where a program's time goes
  rdmalens explain job.log    Why a job failed";

pub const END_OF_INPUT: &str = "Enter and Ctrl-D";

pub fn arguments() -> Vec<OsString> {
    std::env::args_os().collect()
}

pub fn path_of(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

/// Makes a file that others may read, as far as the umask lets them.
pub fn draft() -> tempfile::Builder<'static, 'static> {
    let mut draft = tempfile::Builder::new();
    draft.permissions(Permissions::from_mode(0o666));
    draft
}

/// The same for all the hard links of one file.
pub fn identity(file: &Metadata) -> Option<(u64, u64)> {
    Some((file.dev(), file.ino()))
}

pub fn exit_code(status: i32) -> ExitCode {
    ExitCode::from(status as u8)
}
