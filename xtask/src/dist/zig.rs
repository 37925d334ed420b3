//! Building with Zig as the linker, which can target a glibc older than this machine's.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use lab::{bounded, text_of};

use super::glibc;
use crate::cargo;

/// Builds rdmalens, and returns its path.
pub fn build(target_folder: &Path, profile: &str) -> Result<PathBuf> {
    let tools = target_folder.join("zig");
    install(&tools).context("cannot install cargo-zigbuild, which needs python3-venv and PyPI")?;
    let triple = format!("{}-unknown-linux-gnu.{}", env::consts::ARCH, glibc::OLDEST);
    cargo::build_with(
        Command::new(tools.join("bin/cargo-zigbuild"))
            .args(["zigbuild", "--locked", "--profile", profile, "--target", &triple])
            .env("CARGO_ZIGBUILD_PYTHON_PATH", tools.join("bin/python"))
            .env("CARGO_ZIGBUILD_CACHE_DIR", tools.join("cache"))
            .env("ZIG_GLOBAL_CACHE_DIR", tools.join("cache"))
            .current_dir(cargo::workspace_root()),
    )
}

fn install(tools: &Path) -> Result<()> {
    let requirements = cargo::workspace_root().join("packaging/requirements.txt");
    // The record includes the path, because a Python virtual environment stops working when it is
    // moved.
    let wanted = format!("{}\n{}", tools.display(), fs::read_to_string(&requirements)?);
    let stamp = tools.join("installed");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!("Installing Zig and cargo-zigbuild into {}", tools.display());
    text_of(bounded("python3").args(["-m", "venv", "--clear"]).arg(tools))?;
    let pip = ["-m", "pip", "install", "--only-binary=:all:", "--requirement"];
    text_of(bounded(tools.join("bin/python")).args(pip).arg(requirements))?;
    Ok(fs::write(stamp, wanted)?)
}
