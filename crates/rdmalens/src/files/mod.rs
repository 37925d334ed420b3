//! The files that output flags name.
//!
//! An output replaces only an empty file, or an earlier output of its own kind. That is checked
//! before the run, and again when the output is written. A pipe or a device is only appended to.

mod kind;
mod replace;
mod stream;
mod wildcard;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::{Context, anyhow, bail, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
pub use kind::OutputKind;
pub use replace::replace;
use stream::OutputStream;

use crate::os;

/// The value of an output flag.
#[derive(Clone)]
pub struct OutputFile {
    pub path: PathBuf,
    /// The version that the check before the run agreed to replace. `None` if there was no file.
    replaceable: OnceLock<Option<FileVersion>>,
}

/// A file's length, and when it was last written.
type FileVersion = (u64, Option<SystemTime>);

/// `None` for a file that is absent or empty.
fn version(path: &Path) -> Option<FileVersion> {
    let metadata = path.metadata().ok().filter(|it| it.len() > 0)?;
    Some((metadata.len(), metadata.modified().ok()))
}

/// Fails if any output cannot be written, or would destroy a file. Call it before the run.
pub fn check_all(outputs: &[(OutputKind, &OutputFile)], inputs: &[PathBuf]) -> anyhow::Result<()> {
    for (index, &(kind, file)) in outputs.iter().enumerate() {
        let (flag, path) = (kind.flag(), &file.path);
        if let Some(stream) = OutputStream::at(path) {
            stream.check().with_context(|| file.cannot_write(kind))?;
            continue;
        }
        for (earlier, other) in &outputs[..index] {
            let is_same = is_same_file(path, &other.path);
            ensure!(!is_same, "{} and {flag} name one file, {}", earlier.flag(), path.display());
        }
        file.check(kind, inputs)?;
    }
    Ok(())
}

/// Whether `path` names a pipe, a device or an open descriptor, which many writers can share.
pub fn is_stream(path: &Path) -> bool {
    OutputStream::at(path).is_some()
}

impl OutputFile {
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        PathBufValueParser::new().map(|path| Self { path, replaceable: OnceLock::new() })
    }

    pub fn is_standard_output(&self) -> bool {
        OutputStream::at(&self.path) == Some(OutputStream::Descriptor(1))
    }

    fn cannot_write(&self, kind: OutputKind) -> String {
        format!("cannot write {} {}", kind.flag(), self.path.display())
    }

    fn check(&self, kind: OutputKind, inputs: &[PathBuf]) -> anyhow::Result<()> {
        let (path, named) = (&self.path, format!("{} {}", kind.flag(), self.path.display()));
        let slashed = path.to_string_lossy().ends_with(std::path::is_separator);
        ensure!(!path.is_dir() && !slashed, "{named} is a folder");
        let [stdin, stdout, stderr] = [0, 1, 2].map(|number| os::streams::leads_to(number, path));
        ensure!(
            !stdin && !inputs.iter().any(|input| path.exists() && is_same_file(path, input)),
            "{named} would replace a file that is being read"
        );
        for (stream, is_there) in [("output", stdout), ("error", stderr)] {
            ensure!(!is_there, "{named} would replace the file that standard {stream} goes to");
        }
        // Opening the file finds a name that is too long, and a file that we may not write.
        match File::options().append(true).open(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => replace::check_folder(path),
        }
        .with_context(|| self.cannot_write(kind))?;
        if self.replaceable.get_or_init(|| version(path)).is_none() {
            return Ok(());
        }
        let (ours, advice) = (kind.description(), "name another file, or remove that one first");
        match OutputKind::of_file(path).with_context(|| format!("cannot see what {named} holds"))? {
            Some(found) if found == kind => wildcard::check(kind, path, inputs),
            Some(it) => bail!("{named} would replace {} with {ours}: {advice}", it.description()),
            None => {
                bail!("{named} would replace a file that is not {ours} from rdmalens: {advice}")
            }
        }
    }

    /// Writes all of `text`, or leaves the file as it was.
    pub fn save(&self, kind: OutputKind, text: &str) -> anyhow::Result<()> {
        log::debug!("writing {} bytes for {} {}", text.len(), kind.flag(), self.path.display());
        if let Some(stream) = OutputStream::at(&self.path) {
            return stream.write(text).with_context(|| self.cannot_write(kind));
        }
        // A file that changed since the check may be a profiled program's or another rank's.
        let now = version(&self.path);
        let saved = if now.is_some() && Some(&now) != self.replaceable.get() {
            let why = "something else wrote that file during the run";
            Err(replace::save_beside(&self.path, text.as_bytes(), anyhow!(why)))
        } else {
            replace(&self.path, text.as_bytes())
        };
        saved.with_context(|| self.cannot_write(kind))
    }
}

/// Whether two paths lead to one file, by any spelling or link, even if it does not exist yet.
fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().and_then(|it| os::identity(&it));
    place(one) == place(other) || identity(one).is_some_and(|it| Some(it) == identity(other))
}

/// `path`, and then where each symbolic link leads. The last may not exist.
fn link_chain(path: &Path) -> impl Iterator<Item = PathBuf> {
    /// As many as Linux follows.
    const MOST_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(folder_of(link).join(link.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS)
}

/// Where a file is or would be, with all links followed.
fn place(path: &Path) -> PathBuf {
    let last = link_chain(path).last().unwrap_or_default();
    let to_be = || Some(folder_of(&last).canonicalize().ok()?.join(last.file_name()?));
    last.canonicalize().ok().or_else(to_be).unwrap_or_else(|| last.clone())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
