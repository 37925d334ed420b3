//! `cargo xtask dist`: one binary for old systems, as a tarball and a .deb; or one for Windows.

mod archives;
mod copyright;
mod glibc;
mod tree;
mod windows;
mod windows_std;
mod zig;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cargo;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const WINDOWS_TRIPLE: &str = "x86_64-pc-windows-gnu";

#[derive(clap::Args)]
pub struct Arguments {
    /// Build quickly, into target/dist-unoptimised, to test the packaging. Its figures are slow
    #[arg(long)]
    unoptimised: bool,
    /// Build rdmalens.exe for x86-64, as a .zip, in place of the Linux packages
    #[arg(long)]
    windows: bool,
}

/// Builds the packages, and prints the path of each.
pub fn run(arguments: &Arguments) -> Result<()> {
    let build = Build::new(arguments.unoptimised)?;
    let packages = if arguments.windows { vec![for_windows(&build)?] } else { for_linux(&build)? };
    packages.iter().for_each(|package| println!("{}", package.display()));
    Ok(())
}

pub struct Build {
    is_for_tests: bool,
    profile: &'static str,
    target_folder: PathBuf,
    /// Where the packages go.
    folder: PathBuf,
}

impl Build {
    pub fn new(is_for_tests: bool) -> Result<Self> {
        let (profile, folder) = match is_for_tests {
            true => ("unoptimised", "dist-unoptimised"),
            false => ("release", "dist"),
        };
        let target_folder = cargo::target_folder()?;
        let folder = target_folder.join(folder);
        fs::create_dir_all(&folder)?;
        Ok(Self { is_for_tests, profile, target_folder, folder })
    }
}

fn for_linux(build: &Build) -> Result<Vec<PathBuf>> {
    let program = zig::build(&build.target_folder, build.profile)?;
    glibc::check(&fs::read(&program)?).with_context(|| program.display().to_string())?;

    let stage = tempfile::tempdir()?;
    tree::fill(&stage.path().join("usr"), &program)?;
    let tarball = archives::tarball(stage.path(), &build.folder)?;
    Ok(vec![tarball, archives::deb(stage.path(), &build.folder)?])
}

pub fn for_windows(build: &Build) -> Result<PathBuf> {
    let program = windows::build(build)?;
    let stage = tempfile::tempdir()?;
    let tree = stage.path().join(format!("rdmalens-{VERSION}-x86_64-windows"));
    tree::fill_for_windows(&tree, &program)?;
    archives::zip(&tree, &build.folder)
}
