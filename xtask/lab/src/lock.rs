//! One lab at a time on a machine: emulated guests that compete for CPUs miss their deadlines.

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex, Weak};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::{locked, say};

/// The path ignores TMPDIR, because all users of the machine must lock the same file.
const PATH: &str = "/tmp/rdmalens-lab.lock";
const WAIT_LIMIT: Duration = Duration::from_secs(3600);

/// Takes the lock. The labs of one process share it, or a second lab would wait for ever for the
/// first.
pub(crate) fn acquire() -> Result<Arc<File>> {
    static HELD: Mutex<Weak<File>> = Mutex::new(Weak::new());
    let mut held = locked(&HELD);
    if let Some(file) = held.upgrade() {
        return Ok(file);
    }
    let file = Arc::new(wait_for_lock().with_context(|| format!("cannot lock {PATH}"))?);
    *held = Arc::downgrade(&file);
    Ok(file)
}

fn wait_for_lock() -> Result<File> {
    // A file can be locked when it is open only for reading, so it may belong to another user.
    if let Ok(new) = File::create_new(PATH) {
        new.set_permissions(Permissions::from_mode(0o644))?;
    }
    let file = File::open(PATH)?;
    let started = Instant::now();
    let mut announced = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) if started.elapsed() > WAIT_LIMIT => {
                bail!("another lab has held it for {WAIT_LIMIT:?}")
            }
            Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(200)),
        }
        // The last test binary's lab may still be closing, which is not worth a message.
        if !announced && started.elapsed() > Duration::from_secs(1) {
            say(&format!("Waiting for another lab on this machine to finish (it holds {PATH})"));
            announced = true;
        }
    }
}
