//! What the commands need of Windows. `linux` has the same names.

pub mod progress;
pub mod signals;
pub mod streams;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

pub use profile::windows::host_name;

pub const EXAMPLES: &str = "\
Examples:
  rdmalens profile -- job.exe        Where a program's time goes; as an administrator
  rdmalens explain job.log           Why a job failed
  rdmalens report rank-*.json        Ranks' profiles as one

The commands that measure a network need Linux.";

pub const END_OF_INPUT: &str = "Enter, Ctrl-Z and Enter";

/// The arguments with wildcards expanded, since cmd and PowerShell leave that to the program. Those
/// of `profile` are left alone, because they belong to the profiled command.
pub fn arguments() -> Vec<OsString> {
    let command = std::env::args_os().skip(1).find(|it| !it.to_string_lossy().starts_with('-'));
    match command.is_some_and(|name| name == "profile") {
        true => std::env::args_os().collect(),
        false => wild::args_os().collect(),
    }
}

/// Does nothing: Windows has no soft limits.
pub fn raise_soft_limits() {}

pub fn path_of(bytes: Vec<u8>) -> PathBuf {
    String::from_utf8_lossy(&bytes).into_owned().into()
}

/// A new file takes its rights from its folder.
pub fn draft() -> tempfile::Builder<'static, 'static> {
    tempfile::Builder::new()
}

/// The standard library does not give a file's index here, so only paths are compared.
pub fn identity(_file: &std::fs::Metadata) -> Option<(u64, u64)> {
    None
}

/// A status has 32 bits here, and an `ExitCode` only 8, so a wider one ends the process now.
pub fn exit_code(status: i32) -> ExitCode {
    u8::try_from(status).map_or_else(|_| std::process::exit(status), ExitCode::from)
}

/// On Windows, no srun or mpirun is expected inside a worker of torchrun.
pub fn is_torchrun_innermost(_pid: u32) -> bool {
    true
}
