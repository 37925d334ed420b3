//! Rust's standard library for Windows: rustup's, or else one built from source.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lab::{bounded, text_of};

use super::{Build, WINDOWS_TRIPLE};
use crate::cargo;

/// The manifest of an empty crate. Building it makes cargo build the standard library.
const MANIFEST: &str = r#"
[package]
name = "empty"
edition = "2024"
[workspace]
[profile.unoptimised]
inherits = "release"
opt-level = 0
"#;

/// Returns a sysroot with the standard library for Windows, or `None` if the toolchain has that
/// library.
pub fn sysroot(build: &Build) -> Result<Option<PathBuf>> {
    let libraries = Path::new("lib/rustlib").join(WINDOWS_TRIPLE).join("lib");
    let toolchain = PathBuf::from(rustc(&["--print", "sysroot"])?.trim());
    if toolchain.join(&libraries).is_dir() {
        return Ok(None);
    }
    let (folder, version) = (build.target_folder.join("windows-std"), rustc(&["--version"])?);
    let sysroot = folder.join(build.profile);
    let stamp = sysroot.join("built-by");
    if fs::read_to_string(&stamp).is_ok_and(|builder| builder == version) {
        return Ok(Some(sysroot));
    }
    if text_of(bounded("rustup").args(["target", "add", WINDOWS_TRIPLE])).is_ok()
        && toolchain.join(&libraries).is_dir()
    {
        return Ok(None);
    }
    eprintln!(
        "rustup cannot add {WINDOWS_TRIPLE}; building its standard library in {}",
        sysroot.display()
    );
    let _ = fs::remove_dir_all(&sysroot);
    fs::create_dir_all(sysroot.join(&libraries))?;
    let scratch = tempfile::tempdir_in(&folder)?;
    let source = source(&toolchain, &version, scratch.path())?;
    compile(&source, build.profile, scratch.path(), &sysroot.join(libraries))?;
    fs::write(stamp, version)?;
    Ok(Some(sysroot))
}

fn rustc(arguments: &[&str]) -> Result<String> {
    text_of(bounded("rustc").args(arguments).current_dir(cargo::workspace_root()))
}

/// Returns the library's source: the toolchain's own copy, or else conda-forge's of the same
/// version.
fn source(toolchain: &Path, version: &str, scratch: &Path) -> Result<PathBuf> {
    let library = "lib/rustlib/src/rust/library";
    if toolchain.join(library).is_dir() {
        return Ok(toolchain.join(library));
    }
    let number = version.split(' ').nth(1).context("rustc gave no version")?;
    let prefix = scratch.join("source");
    text_of(
        bounded("micromamba")
            .args(["create", "--yes", "--no-deps", "--override-channels", "--channel=conda-forge"])
            .arg("--prefix")
            .arg(&prefix)
            .arg(format!("rust-src=={number}")),
    )
    .with_context(|| {
        format!("install Rust's target {WINDOWS_TRIPLE}, its rust-src, or micromamba")
    })?;
    Ok(prefix.join(library))
}

/// Compiles the library outside the workspace. The workspace's build then needs no unstable flag,
/// and shares its macro crates with the other builds.
fn compile(source: &Path, profile: &str, scratch: &Path, libraries: &Path) -> Result<()> {
    fs::create_dir(scratch.join("src"))?;
    fs::write(scratch.join("src/lib.rs"), "")?;
    fs::write(scratch.join("Cargo.toml"), MANIFEST)?;
    cargo::run(
        cargo::command("build --quiet -Zbuild-std=std,panic_unwind --target-dir=target")
            .args(["--profile", profile, "--target", WINDOWS_TRIPLE])
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", source)
            .current_dir(scratch),
    )?;
    for entry in
        fs::read_dir(scratch.join("target").join(WINDOWS_TRIPLE).join(profile).join("deps"))?
    {
        let entry = entry?;
        if entry.path().extension().is_some_and(|kind| kind == "rlib") {
            fs::rename(entry.path(), libraries.join(entry.file_name()))?;
        }
    }
    ensure!(fs::read_dir(libraries)?.next().is_some(), "cargo built no standard library");
    Ok(())
}
