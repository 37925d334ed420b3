//! No command draws a progress line on Windows.

/// Runs `write`. There is no line to hide.
pub fn hidden<T>(write: impl FnOnce() -> T) -> T {
    write()
}
