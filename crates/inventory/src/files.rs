//! Reading the small files of sysfs and procfs. Any of them may be absent or unreadable.

use std::fs::OpenOptions;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::str::FromStr;

/// The kernel's files are far smaller. Only a damaged copy of a tree reaches this limit.
const MOST_BYTES: u64 = 64 << 10;

pub fn read_bytes(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    // Without O_NONBLOCK, a named pipe in a copied tree would make us wait for ever.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let outcome = file.and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes));
    // Most drivers lack some of the files that we look for, so a missing file is not worth a line.
    if let Some(error) = outcome.as_ref().err().filter(|it| it.kind() != ErrorKind::NotFound) {
        log::debug!("cannot read {}: {error}", path.display());
    }
    outcome.ok().map(|_| bytes)
}

/// The file's text, without the white space round it.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(str::from_utf8(&read_bytes(path.as_ref())?).ok()?.trim().to_owned())
}

pub fn parse<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    read(path)?.parse().ok()
}

/// Reads a number such as `0x15b3`.
pub fn parse_hex<T: TryFrom<u32>>(path: impl AsRef<Path>) -> Option<T> {
    u32::from_str_radix(read(path)?.strip_prefix("0x")?, 16).ok()?.try_into().ok()
}

/// The sorted names in a folder. A folder that cannot be read has none.
pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The last part of a symbolic link's target, such as the name of a device's driver.
pub fn link_name(link: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned())
}
