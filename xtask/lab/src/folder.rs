//! A lab's temporary folder on the host: what its guests see as /run/lab and /run/shared.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::tool::write_program;
use crate::{LabOptions, network};

/// The path, in every guest, of a dat.conf with the entries `ofa-v2-cma` (eth0) and `ofa-v2-scm`
/// (rxe0).
pub const DAT_CONF: &str = "/run/lab/dat.conf";

/// Where the guests see [`Lab::shared_folder`](crate::Lab::shared_folder). Also `$SHARED` there.
pub const SHARED_FOLDER: &str = "/run/shared";

/// `RDMALENS_KEY` in every guest. It is no secret: nothing else can reach the guests.
pub const KEY: &str = "1ab01ab01ab01ab01ab01ab01ab01ab01ab01ab01ab01ab01ab01ab01ab01ab0";

const GUEST_FILES: &[(&str, &[u8])] = &[
    ("agent", include_bytes!(concat!(env!("OUT_DIR"), "/agent"))),
    ("boot", include_bytes!("../guest/boot")),
    ("reset", include_bytes!("../guest/reset")),
    ("setup.sh", include_bytes!("../guest/setup.sh")),
    ("dat.conf", include_bytes!("../guest/dat.conf")),
    ("bin/meet", include_bytes!("../guest/meet")),
    ("bin/modprobe", include_bytes!("../guest/modprobe")),
    ("key", KEY.as_bytes()),
    // No name server: an unknown name fails at once.
    ("etc/nsswitch.conf", b"passwd: files\ngroup: files\nhosts: files\nservices: files\n"),
];

/// The host's folders over which a guest mounts writable folders of its own.
const COVERED: &[&str] = &["/tmp", "/var/tmp", "/dev/shm"];

pub(crate) struct LabFolder(TempDir);

impl LabFolder {
    pub fn create() -> Result<LabFolder> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("rdmalens-lab-").permissions(Permissions::from_mode(0o700));
        Ok(LabFolder(builder.tempdir().context("cannot create the lab's folder")?))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn files(&self) -> PathBuf {
        self.path().join("files")
    }

    pub fn shared(&self) -> PathBuf {
        self.path().join("shared")
    }

    pub fn fill(&self, options: &LabOptions) -> Result<()> {
        let files = self.files();
        for folder in [files.clone(), files.join("bin"), files.join("etc"), self.shared()] {
            fs::create_dir(&folder)?;
            let mode = if folder == self.shared() { 0o777 } else { 0o755 };
            fs::set_permissions(&folder, Permissions::from_mode(mode))?;
        }
        let directory = options.directory.as_deref().unwrap_or(Path::new("/run/home"));
        let generated = [
            ("etc/hosts", network::hosts_file(options.hosts)),
            ("directory", directory.display().to_string()),
            ("uncovered", folders_to_uncover(options).into_iter().collect()),
        ];
        let generated = generated.iter().map(|(name, text)| (*name, text.as_bytes()));
        for (name, contents) in GUEST_FILES.iter().copied().chain(generated) {
            write_program(&files.join(name), contents)?;
        }
        options.path.iter().try_for_each(|program| self.add_program(program))
    }

    /// Copies a program into the lab. A rebuild then cannot change it while a guest runs it, and
    /// any user in the guest can run it.
    pub fn add_program(&self, program: &Path) -> Result<()> {
        let problem = || format!("cannot put {} on the guests' PATH", program.display());
        let copy = self.files().join("bin").join(program.file_name().with_context(problem)?);
        if !copy.exists() {
            write_program(&copy, &fs::read(program).with_context(problem)?)?;
        }
        Ok(())
    }

    pub fn empty_shared(&self) -> Result<()> {
        for entry in fs::read_dir(self.shared())? {
            let path = entry?.path();
            fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))?;
        }
        Ok(())
    }
}

/// Lists the folders that hold the checkout or a build and lie under one of [`COVERED`]. The guests
/// mount these again.
fn folders_to_uncover(options: &LabOptions) -> BTreeSet<String> {
    let own = [PathBuf::from(env!("CARGO_MANIFEST_DIR")), env::current_exe().unwrap_or_default()];
    let needed = own.iter().chain(&options.path).chain(&options.directory);
    needed
        .filter_map(|path| {
            let path = path.canonicalize().ok()?;
            let is_covered = |parent: &Path| COVERED.iter().any(|c| parent == Path::new(c));
            let top = path.ancestors().find(|folder| folder.parent().is_some_and(is_covered))?;
            top.is_dir().then(|| format!("{}\n", top.display()))
        })
        .collect()
}
