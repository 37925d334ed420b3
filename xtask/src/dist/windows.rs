//! Building rdmalens.exe, with MinGW as the linker.

use std::path::PathBuf;

use anyhow::Result;
use lab::packages;

use super::{Build, WINDOWS_TRIPLE, windows_std};
use crate::cargo;

/// Builds rdmalens.exe, and returns its path.
pub fn build(build: &Build) -> Result<PathBuf> {
    packages::install(packages::MINGW)?;
    let mut flags = vec!["-Cstrip=symbols".to_owned()];
    flags.extend(windows_std::sysroot(build)?.map(|path| format!("--sysroot={}", path.display())));
    let mut cargo = cargo::command("build --locked");
    if build.is_for_tests {
        // Run clippy on the Windows code in this build, because a separate pass would compile every
        // crate twice.
        cargo.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver");
        flags.push("-Dwarnings".into());
    }
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    cargo::build_with(cargo.args(["--profile", build.profile, "--target", WINDOWS_TRIPLE]))
}
