//! Opens a saved result.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use model::Report;

/// A merged profile of a thousand ranks is a tenth of this.
pub const LARGEST_BYTES: u64 = 1 << 30;

pub fn read(path: &Path) -> anyhow::Result<Report> {
    let (name, mut bytes) = (path.to_string_lossy(), Vec::new());
    let unreadable = || format!("cannot read {name}");
    let mut file = File::open(path).with_context(unreadable)?;
    file.by_ref().take(64).read_to_end(&mut bytes).with_context(unreadable)?;
    // Ahead of reading on, since it may be a huge log or a device.
    session::saved::check_start(&name, &bytes).map_err(anyhow::Error::msg)?;
    file.take(LARGEST_BYTES).read_to_end(&mut bytes).with_context(unreadable)?;
    ensure!((bytes.len() as u64) < LARGEST_BYTES, "{name} is over 1 GiB");
    session::saved::parse(&name, &bytes).map_err(anyhow::Error::msg)
}
