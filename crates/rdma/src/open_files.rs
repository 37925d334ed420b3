//! The limit on open files.

use model::Fault;

/// Out of files, libibverbs loses its providers and sysfs seems empty, and either would be taken
/// for a machine with no RDMA.
pub fn ensure_spare_files() -> Result<(), Fault> {
    let spare: Result<Vec<_>, _> = (0..6).map(|_| std::fs::File::open("/dev/null")).collect();
    match spare {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            Err(Fault::call("open", error))
        }
        _ => Ok(()),
    }
}
