//! What to call a process in a result.

use std::fs;

/// `PF_KTHREAD`, among the flags in /proc/PID/stat.
const KERNEL_THREAD: u64 = 0x0020_0000;

/// The name of its executable file, or `None` if this user may not see that. The kernel's own name
/// for a process is not used, since a program may set it from arguments that hold a password.
pub fn program_name(pid: u32) -> Option<String> {
    let Ok(path) = fs::read_link(format!("/proc/{pid}/exe")) else { return kernel_thread(pid) };
    Some(path.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
}

/// It has neither a file nor arguments.
fn kernel_thread(pid: u32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let flags: u64 = rest.split(' ').nth(6)?.parse().ok()?;
    (flags & KERNEL_THREAD != 0).then(|| name.to_owned())
}
