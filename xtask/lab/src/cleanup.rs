//! A process that ends a lab's guests and removes its folder when the owning process ends in any
//! way.
//!
//! Destructors do not run on SIGKILL, nor for a test binary's statics, and PDEATHSIG fires when the
//! spawning *thread* ends. A pipe closes exactly when the process does.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

/// The script waits for its pipe to close. `kill 0` signals its own process group, which only the
/// guests join. The removal is retried because a dying guest may still add a file.
const SCRIPT: &str = r#"
trap '' TERM HUP INT
read -r _
kill -TERM 0
for _ in 1 2 3 4 5; do rm -rf -- "$1" && break; sleep 1; done
kill -KILL 0
"#;

pub(crate) struct CleanupProcess(Child);

impl CleanupProcess {
    /// Starts the process. It keeps `lock` open, so that the next lab starts only after this one is
    /// gone.
    pub fn start(folder: &Path, lock: &File) -> Result<CleanupProcess> {
        let mut shell = Command::new("sh");
        shell.args(["-c", SCRIPT, "lab-cleanup"]).arg(folder).process_group(0);
        shell.stdin(Stdio::piped()).stdout(lock.try_clone()?).stderr(Stdio::null());
        Ok(CleanupProcess(shell.spawn().context("cannot start sh")?))
    }

    /// Puts `command` in the process group that is ended at cleanup. This also keeps Ctrl-C from
    /// reaching it.
    pub fn adopt(&self, command: &mut Command) {
        command.process_group(self.0.id() as i32);
    }
}

impl Drop for CleanupProcess {
    fn drop(&mut self) {
        // `wait` closes the pipe first, which starts the cleanup.
        let _ = self.0.wait();
    }
}
