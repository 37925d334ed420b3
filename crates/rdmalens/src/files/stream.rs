//! Outputs that are appended to and never replaced: pipes, devices and open descriptors.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::{folder_of, link_chain};
use crate::os;

#[derive(PartialEq, Eq)]
pub(super) enum OutputStream {
    /// A descriptor of this process, such as /dev/stdout. It is duplicated and not opened again. If
    /// it leads to a file, opening it would give a second position there, and one writer would
    /// overwrite the other.
    Descriptor(i32),
    /// A pipe, a device, or another process's descriptor such as a container's /proc/1/fd/1.
    Named(PathBuf),
}

impl OutputStream {
    /// `None` if `path` is an ordinary file, or does not exist.
    pub fn at(path: &Path) -> Option<Self> {
        let descriptor = |link: PathBuf| {
            let number = link.file_name()?.to_str()?.parse().ok().filter(|&it| it >= 0)?;
            let folder = folder_of(&link).canonicalize().ok()?;
            let is_ours =
                Path::new("/proc/self").canonicalize().is_ok_and(|it| folder.starts_with(it));
            let stream = if is_ours { Self::Descriptor(number) } else { Self::Named(link) };
            (folder.starts_with("/proc") && folder.ends_with("fd")).then_some(stream)
        };
        let is_special = || path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir());
        let special = || is_special().then(|| Self::Named(path.to_owned()));
        link_chain(path).find_map(descriptor).or_else(special)
    }

    /// Checks that it can be written. A pipe is not opened, since closing it would end its reader.
    pub fn check(&self) -> io::Result<()> {
        match self {
            Self::Descriptor(number) => os::streams::writer(*number).map(drop),
            Self::Named(path) => os::streams::check_named(path),
        }
    }

    pub fn write(&self, text: &str) -> io::Result<()> {
        self.check()?;
        let mut file = match self {
            Self::Descriptor(number) => os::streams::writer(*number)?,
            Self::Named(path) => File::options().append(true).open(path)?,
        };
        // A shell's `3<>FILE` opens the file at its start, and keeps what it holds.
        if file.metadata().is_ok_and(|it| it.is_file()) {
            file.seek(SeekFrom::End(0))?;
        }
        file.write_all(text.as_bytes())
    }
}
