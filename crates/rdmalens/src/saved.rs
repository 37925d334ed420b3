//! Opens a saved result for `report` and `compare`.

use std::path::{Path, PathBuf};
use std::thread::{self, ScopedJoinHandle};

use model::Report;

/// Reads the result in `path`. If a newer release saved it, a finding says what was left out.
pub fn read(path: &Path) -> anyhow::Result<Report> {
    let mut saved = input::saved::read(path)?;
    if let Some(left_out) = &saved.left_out {
        diagnose::warn_of_newer_result(&mut saved.report, &path.to_string_lossy(), left_out);
    }
    Ok(saved.report)
}

/// Reads many results on a few threads. Returns what `reduce` makes of each, in the order of `paths`.
pub fn read_each<T: Send>(
    paths: &[PathBuf],
    reduce: impl Fn(anyhow::Result<Report>) -> T + Sync,
) -> Vec<T> {
    const MOST_THREADS: usize = 4;
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let read_all = |own: &[PathBuf]| Vec::from_iter(own.iter().map(|path| reduce(read(path))));
    thread::scope(|scope| {
        let start =
            |own| thread::Builder::new().spawn_scoped(scope, move || read_all(own)).or(Err(own));
        let readers = Vec::from_iter(paths.chunks(paths.len().div_ceil(threads).max(1)).map(start));
        let finish = |reader: Result<ScopedJoinHandle<'_, _>, _>| match reader {
            Ok(reader) => reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            // A login node may allow no more threads.
            Err(own) => read_all(own),
        };
        readers.into_iter().flat_map(finish).collect()
    })
}
