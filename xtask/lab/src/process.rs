//! A command running in a guest.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use crate::GuestOutput;
use crate::channel::{Channel, JobState};
use crate::wire::FrameKind;

/// How long a wait lasts unless it is given a limit.
pub const DEFAULT_LIMIT: Duration = Duration::from_secs(120);

/// A shell command and everything it starts. Dropping it kills them.
///
/// Methods that panic are for tests; those named `try_` return the same failure as an error.
#[must_use = "dropping a Process kills it"]
pub struct Process {
    channel: Arc<Channel>,
    job: u32,
    label: String,
    started: Instant,
    kill_on_drop: bool,
}

/// What a command has done since the last [`Process::take_progress`].
pub struct NewOutput {
    /// The new bytes of standard output.
    pub stdout: Vec<u8>,
    /// The new bytes of standard error.
    pub stderr: Vec<u8>,
    /// The exit status, or `None` while the command runs.
    pub status: Option<i32>,
}

impl Process {
    pub(crate) fn start(channel: &Arc<Channel>, command: &str) -> Result<Process> {
        let process = Process {
            channel: Arc::clone(channel),
            job: channel.new_job(),
            label: format!("node{}$ {command}", channel.node),
            started: Instant::now(),
            kill_on_drop: true,
        };
        let started = channel.request(FrameKind::Start, process.job, command);
        started.with_context(|| format!("cannot start {}", process.label))?;
        Ok(process)
    }

    /// Gives up the handle without killing the command's background processes.
    pub(crate) fn detach(mut self) {
        self.kill_on_drop = false;
    }

    /// Waits for `text` on either stream. Panics if the command ends first, or at the default limit.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> &Process {
        or_panic(self.try_wait_for(text, DEFAULT_LIMIT));
        self
    }

    /// Is like [`Process::wait_for`], but takes a limit and returns an error instead of panicking.
    pub fn try_wait_for(&self, text: &str, limit: Duration) -> Result<()> {
        let holds = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(text);
        let output = self.watch(limit, |job| holds(&job.stdout) || holds(&job.stderr))?;
        ensure!(output.contains(text), "a command did not print {text:?}\n{output}");
        Ok(())
    }

    /// Waits for the command's end. Panics at the default limit.
    #[track_caller]
    pub fn wait(&self) -> GuestOutput {
        self.wait_within(DEFAULT_LIMIT)
    }

    /// Waits for the command's end, and panics if that takes longer than `limit`.
    #[track_caller]
    pub fn wait_within(&self, limit: Duration) -> GuestOutput {
        or_panic(self.try_wait(limit))
    }

    /// Is like [`Process::wait_within`], but returns an error instead of panicking.
    pub fn try_wait(&self, limit: Duration) -> Result<GuestOutput> {
        let output = self.watch(limit, |_| false)?;
        ensure!(output.status != GuestOutput::RUNNING, "a command took over {limit:?}\n{output}");
        Ok(output)
    }

    /// Sends a signal, such as `"INT"` or `"STOP"`, to every process of the command.
    #[track_caller]
    pub fn signal(&self, name: &str) {
        or_panic(self.try_signal(name));
    }

    /// Is like [`Process::signal`], but returns an error instead of panicking.
    pub fn try_signal(&self, name: &str) -> Result<()> {
        let sent = self.channel.request(FrameKind::Signal, self.job, name);
        sent.with_context(|| format!("cannot send {name} to {}", self.label))
    }

    /// Returns false once the command has ended or its guest has died.
    pub fn is_running(&self) -> bool {
        self.watch(Duration::ZERO, |_| false)
            .is_ok_and(|output| output.status == GuestOutput::RUNNING)
    }

    /// Returns the output without waiting. Its status is [`GuestOutput::RUNNING`] until the command
    /// ends.
    pub fn output_so_far(&self) -> GuestOutput {
        self.channel.with_job(self.job, |job| {
            let (status, elapsed) =
                job.exit.unwrap_or((GuestOutput::RUNNING, self.started.elapsed()));
            GuestOutput {
                label: self.label.clone(),
                status,
                stdout: String::from_utf8_lossy(&job.stdout).into_owned(),
                stderr: String::from_utf8_lossy(&job.stderr).into_owned(),
                elapsed,
            }
        })
    }

    /// Waits up to `limit` for output or the command's end, and removes that output from the
    /// buffer.
    pub fn take_progress(&self, limit: Duration) -> Result<NewOutput> {
        let has_output = |job: &JobState| !job.stdout.is_empty() || !job.stderr.is_empty();
        self.channel.wait_for_job(self.job, limit, has_output)?;
        Ok(self.channel.with_job(self.job, |job| NewOutput {
            stdout: mem::take(&mut job.stdout),
            stderr: mem::take(&mut job.stderr),
            status: job.exit.map(|(status, _)| status),
        }))
    }

    fn watch(&self, limit: Duration, is_ready: impl Fn(&JobState) -> bool) -> Result<GuestOutput> {
        match self.channel.wait_for_job(self.job, limit, is_ready) {
            Ok(()) => Ok(self.output_so_far()),
            Err(death) => Err(anyhow!("{death}\n{}", self.output_so_far())),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.kill_on_drop {
            // If a process survives this, the next reset fails and the guests are replaced.
            let _ = self.channel.request(FrameKind::Kill, self.job, "");
        }
        self.channel.forget(self.job);
    }
}

/// Is like `unwrap`, but prints the error's message plainly, at the line of the calling test.
#[track_caller]
pub(crate) fn or_panic<T>(outcome: Result<T>) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}
