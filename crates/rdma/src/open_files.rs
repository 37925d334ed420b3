//! The limit on open files.

use model::Fault;

/// Fails if the process cannot open a few more files.
///
/// Without free descriptors, libibverbs finds no providers and sysfs seems empty. Either would be
/// mistaken for a machine that has no RDMA.
pub fn ensure_spare_files() -> Result<(), Fault> {
    let spare: Result<Vec<_>, _> = (0..6).map(|_| std::fs::File::open("/dev/null")).collect();
    match spare {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            Err(Fault::call("open", error))
        }
        _ => Ok(()),
    }
}
