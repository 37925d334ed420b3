//! Our child processes, as /proc lists them.

use std::fs;

pub struct Child {
    pub pid: u32,
    /// Of its executable file.
    pub name: String,
}

pub(super) fn running() -> Vec<Child> {
    // In a container, /proc may number processes otherwise than `getpid` does.
    let Ok(ourselves) = fs::read_link("/proc/self") else { return Vec::new() };
    let child = |pid: u32| {
        let stat =
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
        let (_, rest) = stat.rsplit_once(") ")?;
        let name = || crate::linux::program_name(pid).unwrap_or_else(|| "a process".to_owned());
        (ourselves.as_os_str() == rest.split(' ').nth(1)?).then(|| Child { pid, name: name() })
    };
    candidates().into_iter().filter_map(child).collect()
}

/// Not every kernel lists a process's children, and then every process must be asked.
fn candidates() -> Vec<u32> {
    let all = || {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    };
    let listed = |text: String| text.split(' ').filter_map(|pid| pid.parse().ok()).collect();
    fs::read_to_string("/proc/thread-self/children").map_or_else(|_| all(), listed)
}
