//! `cargo xtask gpu-nodes`: a command on the synthetic GPU nodes that the tests use.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use lab::packages;

use crate::cargo;

/// Returns only if the script could not be started.
pub fn run(arguments: &[OsString]) -> Result<()> {
    packages::install(&[packages::HEADERS, packages::GPU_NODES].concat())?;
    let script = cargo::workspace_root().join("crates/rdmalens/tests/programs/gpu_nodes");
    let mut python = Command::new("python3");
    python.arg("-B").arg(script).args(arguments).env("RDMALENS", cargo::build_rdmalens()?);
    Err(python.exec()).context("cannot start python3")
}
