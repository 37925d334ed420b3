//! A command running in a guest.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use crate::Output;
use crate::channel::{Channel, Job};
use crate::wire::Kind;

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
pub struct Progress {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    /// Set once the command has ended.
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
        let started = channel.request(Kind::Start, process.job, command);
        started.with_context(|| format!("cannot start {}", process.label))?;
        Ok(process)
    }

    /// Lets what the command put in the background live on.
    pub(crate) fn detach(mut self) {
        self.kill_on_drop = false;
    }

    /// Waits for `text` on either stream. Panics if the command ends first, or at the default limit.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> &Process {
        or_panic(self.try_wait_for(text, DEFAULT_LIMIT));
        self
    }

    pub fn try_wait_for(&self, text: &str, limit: Duration) -> Result<()> {
        let holds = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(text);
        let output = self.watch(limit, |job| holds(&job.stdout) || holds(&job.stderr))?;
        ensure!(output.contains(text), "a command did not print {text:?}\n{output}");
        Ok(())
    }

    /// Waits for the command's end. Panics at the default limit.
    #[track_caller]
    pub fn wait(&self) -> Output {
        self.wait_within(DEFAULT_LIMIT)
    }

    #[track_caller]
    pub fn wait_within(&self, limit: Duration) -> Output {
        or_panic(self.try_wait(limit))
    }

    pub fn try_wait(&self, limit: Duration) -> Result<Output> {
        let output = self.watch(limit, |_| false)?;
        ensure!(output.status != Output::RUNNING, "a command took over {limit:?}\n{output}");
        Ok(output)
    }

    /// Sends a signal, such as `"INT"` or `"STOP"`, to every process of the command.
    #[track_caller]
    pub fn signal(&self, name: &str) {
        or_panic(self.try_signal(name));
    }

    pub fn try_signal(&self, name: &str) -> Result<()> {
        let sent = self.channel.request(Kind::Signal, self.job, name);
        sent.with_context(|| format!("cannot send {name} to {}", self.label))
    }

    pub fn is_running(&self) -> bool {
        self.watch(Duration::ZERO, |_| false).is_ok_and(|output| output.status == Output::RUNNING)
    }

    /// Its status is [`Output::RUNNING`] until the command ends.
    pub fn output_so_far(&self) -> Output {
        self.channel.with_job(self.job, |job| {
            let (status, elapsed) = job.exit.unwrap_or((Output::RUNNING, self.started.elapsed()));
            Output {
                label: self.label.clone(),
                status,
                stdout: String::from_utf8_lossy(&job.stdout).into_owned(),
                stderr: String::from_utf8_lossy(&job.stderr).into_owned(),
                elapsed,
            }
        })
    }

    /// For streaming: waits up to `limit` for output or the end, and takes the output away.
    pub fn take_progress(&self, limit: Duration) -> Result<Progress> {
        let has_output = |job: &Job| !job.stdout.is_empty() || !job.stderr.is_empty();
        self.channel.wait_for_job(self.job, limit, has_output)?;
        Ok(self.channel.with_job(self.job, |job| Progress {
            stdout: mem::take(&mut job.stdout),
            stderr: mem::take(&mut job.stderr),
            status: job.exit.map(|(status, _)| status),
        }))
    }

    fn watch(&self, limit: Duration, is_ready: impl Fn(&Job) -> bool) -> Result<Output> {
        match self.channel.wait_for_job(self.job, limit, is_ready) {
            Ok(()) => Ok(self.output_so_far()),
            Err(death) => Err(anyhow!("{death}\n{}", self.output_so_far())),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.kill_on_drop {
            // Whatever survives this fails the next reset, which replaces the guests.
            let _ = self.channel.request(Kind::Kill, self.job, "");
        }
        self.channel.forget(self.job);
    }
}

/// Like `unwrap`, with the message as written and the test's own line as the place.
#[track_caller]
pub(crate) fn or_panic<T>(outcome: Result<T>) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}
