//! Opens a saved result for `report` and `compare`.

use std::path::Path;

use model::Report;

/// Reads the result in `path`. If a newer release saved it, a finding says what was left out.
pub fn read(path: &Path) -> anyhow::Result<Report> {
    let mut saved = input::saved::read(path)?;
    if let Some(left_out) = &saved.left_out {
        diagnose::warn_of_newer_result(&mut saved.report, &path.to_string_lossy(), left_out);
    }
    Ok(saved.report)
}
