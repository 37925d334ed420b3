//! Gives each rank of a job its own output files.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use model::profile::{JobPlace, Launcher};

use super::variables::number;
use super::{kubernetes, mpi_and_slurm};

fn shares_a_host(place: JobPlace) -> bool {
    number("LOCAL_WORLD_SIZE").is_some_and(|ranks_of_torchrun| ranks_of_torchrun > 1)
        || mpi_and_slurm::shares_a_host(place.job_size)
}

/// Fills in an output's name: `%r` is the rank, `%h` the host, and `%%` is `%`. It fails if several
/// ranks would write the same file.
pub fn own_path(pattern: &Path, place: Option<JobPlace>) -> anyhow::Result<PathBuf> {
    // A pod knows its index even if nothing says how many pods there are.
    let rank = place.map(|it| it.rank).or_else(kubernetes::index).unwrap_or(0);
    let (mut path, mut rest, mut is_own) =
        (Vec::new(), pattern.as_os_str().as_encoded_bytes(), false);
    loop {
        let (text, length) = match rest {
            [] => break,
            [b'%', b'r', ..] => (rank.to_string().into_bytes(), 2),
            [b'%', b'h', ..] => (crate::os::host_name().into_bytes(), 2),
            [b'%', b'%', ..] => (vec![b'%'], 2),
            [byte, ..] => (vec![*byte], 1),
        };
        is_own |=
            rest.starts_with(b"%r") || rest.starts_with(b"%h") && !place.is_some_and(shares_a_host);
        path.extend(text);
        rest = &rest[length..];
    }
    // A pod has its own files, unless the manifest gives it a shared volume.
    let is_alone = || {
        place.is_none_or(|it| it.job_size == 1 || it.launcher == Launcher::Kubernetes)
            || mpi_and_slurm::may_be_a_shell()
    };
    let is_safe = is_own || crate::files::is_stream(pattern) || is_alone();
    ensure!(is_safe, "several ranks would write {}: put %r in the name", pattern.display());
    Ok(crate::os::path_of(path))
}
