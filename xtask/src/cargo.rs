//! Running cargo on the workspace.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Makes the command `cargo ARGUMENTS`, to run in the workspace's root. The arguments are split at
/// spaces.
pub fn command(arguments: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(arguments.split(' ')).current_dir(workspace_root());
    cargo
}

pub fn run(cargo: &mut Command) -> Result<()> {
    let status = cargo.status().context("cannot start cargo")?;
    let task = cargo.get_args().next().unwrap_or_default();
    ensure!(status.success(), "cargo {} failed", task.display());
    Ok(())
}

pub fn target_folder() -> Result<PathBuf> {
    let metadata = lab::text_of(&mut command("metadata --no-deps --format-version=1"))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    metadata["target_directory"].as_str().map(PathBuf::from).context("cargo names no target folder")
}

/// Builds the release binary, and returns its path wherever the target folder is.
pub fn build_rdmalens() -> Result<PathBuf> {
    build_with(&mut command("build --release"))
}

/// Builds the binary as the tests do, and returns its path. Use it where speed does not matter,
/// since the tests have usually built it already.
pub fn build_rdmalens_unoptimised() -> Result<PathBuf> {
    // A plain build gives the dependencies other features, and so would compile them again.
    build_with(&mut command("test --workspace --no-run --test cli"))
}

/// Runs `cargo build`, or a command with the same flags, and returns the path of rdmalens.
pub fn build_with(build: &mut Command) -> Result<PathBuf> {
    let output = build
        .args(["--package", "rdmalens", "--message-format=json-render-diagnostics"])
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start cargo")?;
    ensure!(output.status.success(), "rdmalens does not build");
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == "rdmalens")
        .filter(|message| message["profile"]["test"] == false)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no program named rdmalens")
}
