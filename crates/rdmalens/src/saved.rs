//! Opens a saved result for `report` and `compare`.

use std::path::{Path, PathBuf};
use std::sync::mpsc::sync_channel;
use std::thread;

use model::Report;

/// Reads the result in `path`. If a newer release saved it, a finding says what was left out.
pub fn read(path: &Path) -> anyhow::Result<Report> {
    let mut saved = input::saved::read(path)?;
    if let Some(left_out) = &saved.left_out {
        diagnose::warn_of_newer_result(&mut saved.report, &path.to_string_lossy(), left_out);
    }
    Ok(saved.report)
}

/// Reads many results on a few threads, and gives each to `take` in the order of `paths`. It stops at
/// the first error of `take`.
pub fn read_each(
    paths: &[PathBuf],
    mut take: impl FnMut(&Path, anyhow::Result<Report>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    const MOST_THREADS: usize = 4;
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    thread::scope(|scope| {
        let start_reader = |first: usize| {
            let (sender, receiver) = sync_channel(2);
            let mut own = paths.iter().skip(first).step_by(threads);
            thread::Builder::new()
                .spawn_scoped(scope, move || own.all(|path| sender.send(read(path)).is_ok()))?;
            Ok(receiver)
        };
        let readers = (0..threads).map(start_reader).collect::<anyhow::Result<Vec<_>>>()?;
        paths
            .iter()
            .zip(readers.iter().cycle())
            .try_for_each(|(path, reader)| take(path, reader.recv()?))
    })
}
