//! Writing a file whole or not at all, so that an earlier one survives a full disk or a kill.

use std::io::{self, Write};
use std::path::Path;

use anyhow::anyhow;
use tempfile::NamedTempFile;

use super::{folder_of, place};
use crate::os;

/// Whether a file can be made where `path` leads.
pub(super) fn check_folder(path: &Path) -> io::Result<()> {
    draft_beside(&place(path), &[]).map(drop)
}

/// Writes a temporary file in the folder of `path`. It has a name like `rdmalens-Xy12ab.json`,
/// because the user gets this file if it cannot be moved to `path`.
fn draft_beside(path: &Path, contents: &[u8]) -> io::Result<NamedTempFile> {
    let folder = folder_of(path);
    folder.metadata()?;
    let extension = path.extension().and_then(|it| it.to_str()).filter(|it| it.len() <= 8);
    let suffix = extension.map(|it| format!(".{it}")).unwrap_or_default();
    let draft = os::draft().prefix("rdmalens-").suffix(&suffix).tempfile_in(folder);
    // The full error would name the draft, which means nothing to the user.
    let mut draft = draft.map_err(|error| error.kind())?;
    if let Some(earlier) = path.metadata().ok().filter(|it| it.is_file()) {
        draft.as_file().set_permissions(earlier.permissions())?;
    }
    if !contents.is_empty() {
        draft.as_file_mut().write_all(contents)?;
        draft.as_file().sync_all()?;
    }
    Ok(draft)
}

/// Replaces the file at `path` in one step. A symbolic link stays, and its target is replaced.
pub fn replace(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let path = place(path);
    let Err(failure) = draft_beside(&path, contents)?.persist(&path) else { return Ok(()) };
    let written = match failure.error.kind() {
        // Another user's file in a folder such as /tmp, or one file that is mounted into a
        // container, can be written to but not renamed over.
        io::ErrorKind::PermissionDenied | io::ErrorKind::ResourceBusy => {
            std::fs::write(&path, contents)
        }
        _ => Err(failure.error),
    };
    written.map_err(|error| keep(failure.file, error.into()))
}

/// Saves under a new name what cannot go to `path`. Returns `why`, with that name.
pub(super) fn save_beside(path: &Path, contents: &[u8], why: anyhow::Error) -> anyhow::Error {
    match draft_beside(&place(path), contents) {
        Ok(draft) => keep(draft, why),
        Err(_) => why,
    }
}

fn keep(draft: NamedTempFile, why: anyhow::Error) -> anyhow::Error {
    match draft.keep() {
        Ok((_, kept)) => anyhow!("{why}; this output is in {} instead", kept.display()),
        Err(_) => why,
    }
}
