//! What a command in a guest printed, and how it ended.

use std::fmt;
use std::time::Duration;

/// What a command in a guest has printed, and its status.
#[derive(Clone, Debug)]
pub struct GuestOutput {
    /// The node and the command, for messages.
    pub label: String,
    /// The exit status. As in a shell, it is 128 plus the signal's number if a signal ended the
    /// command.
    pub status: i32,
    /// Standard output, with invalid UTF-8 replaced.
    pub stdout: String,
    /// Standard error, with invalid UTF-8 replaced.
    pub stderr: String,
    /// The time from the start of the shell to its end, by the guest's clock.
    pub elapsed: Duration,
}

impl GuestOutput {
    /// The `status` of a command that has not ended.
    pub const RUNNING: i32 = -1;

    /// Asserts that the status is 0.
    #[track_caller]
    pub fn success(self) -> GuestOutput {
        assert!(self.status == 0, "a command failed\n{self}");
        self
    }

    /// Standard output as JSON. Panics if it is not.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("standard output is not JSON: {error}\n{self}"),
        }
    }

    /// Whether standard output or standard error holds `text`.
    pub fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for GuestOutput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.label)?;
        match self.status {
            GuestOutput::RUNNING => write!(f, "still running after {:.1?}", self.elapsed)?,
            status => write!(f, "status {status} after {:.1?}", self.elapsed)?,
        }
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            if !text.is_empty() {
                write!(f, "\n--- {name}\n{}", text.trim_end())?;
            }
        }
        Ok(())
    }
}
