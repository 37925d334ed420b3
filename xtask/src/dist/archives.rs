//! Makes the archives: a tarball and a .deb from a staging folder with its files under `usr`, and a
//! .zip.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lab::{bounded, text_of};

use super::{VERSION, glibc};
use crate::cargo;

/// The permissions of the packed files, which must not depend on the builder's umask.
const MODES: &str = "u=rwX,go=rX";

pub fn tarball(stage: &Path, folder: &Path) -> Result<PathBuf> {
    let name = format!("rdmalens-{VERSION}-{ARCH}-linux");
    let path = folder.join(format!("{name}.tar.gz"));
    text_of(
        bounded("tar")
            .args(["--create", "--gzip", "--sort=name", "--owner=root:0", "--group=root:0"])
            .args([format!("--mode={MODES}"), format!("--transform=s/^usr/{name}/")])
            .arg("--file")
            .arg(&path)
            .arg("usr")
            .current_dir(stage),
    )?;
    Ok(path)
}

/// Makes the .deb, and changes the staging folder in doing so. The package has no maintainer
/// scripts, so installing it enables and starts nothing.
pub fn deb(stage: &Path, folder: &Path) -> Result<PathBuf> {
    // Debian's zsh does not look in the usual folder under /usr.
    let zsh = stage.join("usr/share/zsh");
    fs::rename(zsh.join("site-functions"), zsh.join("vendor-completions"))?;

    let architecture = text_of(bounded("dpkg").arg("--print-architecture"))?;
    let size = text_of(bounded("du").args(["-sk", "--apparent-size"]).arg(stage))?;
    let control = fs::read_to_string(cargo::workspace_root().join("packaging/control"))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture.trim())
        .replace("@GLIBC@", glibc::OLDEST)
        .replace("@KIB@", size.split_whitespace().next().context("du gave no size")?);
    fs::create_dir(stage.join("DEBIAN"))?;
    fs::write(stage.join("DEBIAN/control"), control)?;
    text_of(bounded("chmod").args(["--recursive", MODES]).arg(stage))?;

    let path = folder.join(format!("rdmalens_{VERSION}_{}.deb", architecture.trim()));
    // An old dpkg cannot read zstd, which is the default of some new ones.
    let build = ["--build", "--root-owner-group", "-Zgzip"];
    text_of(bounded("dpkg-deb").args(build).args([stage, &path]))?;
    Ok(path)
}

/// Packs the folder `tree` into a .zip of the same name.
pub fn zip(tree: &Path, folder: &Path) -> Result<PathBuf> {
    let path = folder.join(tree.file_name().context("the tree has no name")?);
    let path = PathBuf::from(format!("{}.zip", path.display()));
    text_of(bounded("python3").args(["-m", "zipfile", "--create"]).args([&path, tree]))?;
    Ok(path)
}
