//! The image that a guest boots: Debian's kernel and BusyBox, unpacked in the user's cache, and an
//! initramfs made from them. Each piece is renamed into place when complete, so no process sees a
//! partial one.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};

use crate::tool::{bounded, output_of, text_of, write_program};
use crate::{packages, say};

const INIT: &str = include_str!("../guest/init");

/// Loaded at boot, in this order. Any other module loads on first use.
const MODULES: &[&str] = &[
    "virtio_pci",
    "virtio_console",
    "virtio_net",
    "9pnet_virtio",
    "9p",
    "overlay",
    // rdma_rxe requests this from the crypto layer at run time, so no dependency list names it.
    "crc32_generic",
    "rdma_rxe",
    "rdma_ucm",
    "ib_umad",
    "sch_netem",
    "sch_tbf",
    "dummy",
    "veth",
];

/// The kernel series that Debian 12 offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kernel {
    /// Linux 6.1, the stock kernel.
    V6_1,
    /// Linux 6.12, the newer series.
    #[default]
    V6_12,
}

impl Kernel {
    fn metapackage(self) -> &'static str {
        match self {
            Kernel::V6_1 => "linux-image-amd64",
            Kernel::V6_12 => "linux-image-6.12-amd64",
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Kernel::V6_1 => "6.1",
            Kernel::V6_12 => "6.12",
        })
    }
}

impl FromStr for Kernel {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Kernel> {
        [Kernel::V6_1, Kernel::V6_12]
            .into_iter()
            .find(|kernel| kernel.to_string() == text)
            .with_context(|| format!("the lab's kernels are 6.1 and 6.12, not {text}"))
    }
}

pub(crate) struct Image {
    /// The unpacked packages.
    pub root: PathBuf,
    pub vmlinuz: PathBuf,
    pub initramfs: PathBuf,
}

impl Image {
    /// Installs and downloads whatever this machine still lacks to boot `kernel`.
    pub fn install(kernel: Kernel) -> Result<()> {
        packages::install(packages::LAB)?;
        let root = root_of(kernel)?;
        if !root.exists() {
            say(&format!("Unpacking Debian's {kernel} kernel into {}", root.display()));
            unpack(kernel, &root).with_context(|| format!("cannot get the {kernel} kernel"))?;
        }
        Ok(())
    }

    /// Finds the image of `kernel`, without installing anything.
    pub fn find(kernel: Kernel) -> Result<Image> {
        let root = root_of(kernel)?;
        let is_installed = root.exists() && packages::missing(packages::LAB)?.is_empty();
        ensure!(is_installed, "the lab is not installed; `cargo xtask test` installs it");
        let mut recipe = DefaultHasher::new();
        (INIT, MODULES).hash(&mut recipe);
        let initramfs = root.join(format!("initramfs-{:016x}", recipe.finish()));
        if !initramfs.exists() {
            build_initramfs(&root, &initramfs).context("cannot build the initramfs")?;
        }
        let vmlinuz = root.join(format!("boot/vmlinuz-{}", release_in(&root)?));
        Ok(Image { root, vmlinuz, initramfs })
    }
}

fn root_of(kernel: Kernel) -> Result<PathBuf> {
    ensure!(env::consts::ARCH == "x86_64", "the guests run the host's programs as x86-64");
    Ok(cache_folder()?.join(format!("linux-{kernel}")))
}

fn cache_folder() -> Result<PathBuf> {
    let folder = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("no cache folder: set HOME or XDG_CACHE_HOME")?
        .join("rdmalens-lab");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

fn release_in(root: &Path) -> Result<String> {
    let modules = root.join("lib/modules");
    let release = fs::read_dir(&modules).ok().and_then(|mut entries| entries.next()?.ok());
    let release = release.with_context(|| format!("no kernel in {}", modules.display()))?;
    Ok(release.file_name().to_string_lossy().into_owned())
}

/// Installing these packages would change how the host boots, so they are only unpacked.
fn unpack(kernel: Kernel, root: &Path) -> Result<()> {
    let staging = tempfile::tempdir_in(cache_folder()?)?;
    // A fresh machine has no package lists, and stale ones name kernels that were withdrawn.
    download(kernel, staging.path()).or_else(|error| {
        packages::update_lists().context(error)?;
        download(kernel, staging.path())
    })?;
    let archives = fs::read_dir(staging.path())?.collect::<Result<Vec<_>, _>>()?;
    let unpacked = staging.path().join("root");
    for archive in archives {
        output_of(bounded("dpkg-deb").arg("--extract").arg(archive.path()).arg(&unpacked))?;
    }
    output_of(bounded("/sbin/depmod").arg("-b").arg(&unpacked).arg(release_in(&unpacked)?))?;
    match fs::rename(&unpacked, root) {
        // Another process finished first.
        Err(_) if root.exists() => Ok(()),
        outcome => Ok(outcome?),
    }
}

fn download(kernel: Kernel, folder: &Path) -> Result<()> {
    let metapackage = kernel.metapackage();
    let dependencies = text_of(bounded("apt-cache").args(["depends", metapackage]))?;
    let package = dependencies
        .split_whitespace()
        .find(|word| word.starts_with(&format!("linux-image-{kernel}.")))
        .with_context(|| format!("{metapackage} is not Linux {kernel} here, as on Debian 12"))?;
    output_of(bounded("apt-get").args(["download", package, "busybox-static"]).current_dir(folder))
        .map(drop)
}

fn build_initramfs(root: &Path, initramfs: &Path) -> Result<()> {
    let staging = tempfile::tempdir_in(root)?;
    let tree = staging.path().join("tree");
    fs::create_dir_all(tree.join("bin"))?;
    fs::create_dir_all(tree.join("modules"))?;
    let busybox = root.join("bin/busybox");
    fs::copy(&busybox, tree.join("bin/busybox"))?;
    write_program(&tree.join("init"), INIT.as_bytes())?;

    let mut order = String::new();
    for module in module_files(root)? {
        let name = module.file_stem().context("a module has no name")?.to_string_lossy();
        // Unpacking here is far quicker than under emulation.
        let contents = match module.extension() {
            Some(xz) if xz == "xz" => output_of(bounded(&busybox).arg("xzcat").arg(&module))?,
            _ => fs::read(&module)?,
        };
        let name = name.trim_end_matches(".ko");
        fs::write(tree.join("modules").join(name), contents)?;
        order += &format!("{name} {}\n", if name == "dummy" { "numdummies=0" } else { "" });
    }
    fs::write(tree.join("modules/order"), order)?;

    let archive = staging.path().join("archive");
    let mut cpio = bounded("sh");
    cpio.args(["-c", r#"find . | "$0" cpio -o -H newc"#]).arg(&busybox).current_dir(&tree);
    output_of(cpio.stdout(File::create(&archive)?))?;
    Ok(fs::rename(archive, initramfs)?)
}

/// Returns the files of [`MODULES`], each after the modules that it depends on.
fn module_files(root: &Path) -> Result<Vec<PathBuf>> {
    let mut modprobe = bounded("/sbin/modprobe");
    modprobe.args(["--config=/dev/null", "--show-depends", "--all", "--dirname"]).arg(root);
    let plan = text_of(modprobe.args(["--set-version", &release_in(root)?]).args(MODULES))?;
    let mut files = Vec::new();
    for file in plan.lines().filter_map(|line| line.strip_prefix("insmod ")) {
        let file = PathBuf::from(file.trim_end());
        if !files.contains(&file) {
            files.push(file);
        }
    }
    Ok(files)
}
