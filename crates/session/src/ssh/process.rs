//! One ssh process: starting it, reading what it prints, and ending it.

use std::io::{self, PipeReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use model::job::Listening;
use model::{Fault, Interrupt, Observation, Role, units};
use protocol::announcement::Announcement;
use rustix::process::{Pid, Signal, kill_process};

use super::pipe_lines::PipeLines;
use super::{EXIT_GRACE, OneTimeKey, Ssh, own_path};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A login that takes longer may be waiting for the user, so we then show what it has printed.
const SLOW_LOGIN: Duration = Duration::from_secs(2);
/// The time that ssh gets to exit after a signal, or after the server has exited.
const SSH_EXIT_TIME: Duration = Duration::from_secs(1);

/// An ssh that runs a server on another host. Dropping it ends the server, and waits a short time
/// for ssh to exit.
pub struct SshProcess {
    ssh: Ssh,
    host: String,
    child: Child,
    stdout: (PipeReader, PipeLines),
    stderr: (PipeReader, PipeLines),
    started: Instant,
    is_slow: bool,
    has_announced: bool,
    closed_at: Option<Instant>,
}

fn client_fault(fault: Fault) -> Observation {
    Observation { role: Role::Client, fault, count: 1 }
}

impl SshProcess {
    pub(super) fn spawn(
        mut command: Command,
        ssh: &Ssh,
        host: &str,
        key: &OneTimeKey,
    ) -> Result<Self, Observation> {
        let mut spawn = || {
            let ((stdout, output), (stderr, errors)) = (io::pipe()?, io::pipe()?);
            // We must not wait for the pipes to close: a shared connection (ControlMaster) may hold
            // them open long after ssh has exited.
            rustix::io::ioctl_fionbio(&stdout, true)?;
            rustix::io::ioctl_fionbio(&stderr, true)?;
            let child = command.stdin(Stdio::piped()).stdout(output).stderr(errors).spawn()?;
            io::Result::Ok((child, stdout, stderr))
        };
        let (child, stdout, stderr) =
            spawn().map_err(|it| client_fault(Fault::call("starting ssh", it)))?;
        // This fails only if ssh has already exited, and `poll` then reports why.
        let _ = child.stdin.as_ref().map(|mut stdin| writeln!(stdin, "{}", key.text));
        Ok(Self {
            ssh: ssh.clone(),
            host: host.to_owned(),
            child,
            stdout: (stdout, PipeLines::default()),
            stderr: (stderr, PipeLines::default()),
            started: Instant::now(),
            is_slow: false,
            has_announced: false,
            closed_at: None,
        })
    }

    /// Waits for the server to say where it listens. The timeout counts from the start of ssh, so a
    /// caller can start many and then wait for each in turn.
    pub fn listening(&mut self, interrupt: &Interrupt) -> Result<Listening, Observation> {
        while !interrupt.load(Relaxed) {
            match self.poll() {
                Some(outcome) => return outcome,
                None => thread::sleep(POLL_INTERVAL),
            }
        }
        Err(client_fault(Fault::Interrupted))
    }

    /// Like [`listening`](Self::listening), but returns `None` instead of waiting. Do not call it
    /// again once it has returned an outcome.
    pub fn poll(&mut self) -> Option<Result<Listening, Observation>> {
        // We ask this before reading, so that nothing that ssh wrote before it exited is missed.
        let ended = self.child.try_wait().ok().flatten();
        let announced = self.read();
        self.has_announced |= announced.is_some();
        let (host, timeout) =
            (self.host.clone(), self.ssh.connect_timeout + self.ssh.login_timeout);
        let fault = match (announced, ended) {
            (Some(Announcement::Listening(listening)), _) => return Some(Ok(listening)),
            (Some(Announcement::Failed { fault }), _) => {
                return Some(Err(Observation { role: Role::Server, fault, count: 1 }));
            }
            (Some(Announcement::Absent { system }), _) => {
                let machine = rustix::system::uname().machine().to_string_lossy().into_owned();
                let systems = Box::new([format!("Linux {machine}"), system]);
                Fault::NotInstalled { host, binary: own_path(), systems }
            }
            (None, Some(status)) => Fault::ssh_ended(host, status.code(), self.last_output()),
            (None, None) if self.started.elapsed() > timeout => {
                Fault::SshSilent { host, ns: units::nanos(timeout), last_words: self.last_output() }
            }
            (None, None) => return None,
        };
        Some(Err(client_fault(fault)))
    }

    fn read(&mut self) -> Option<Announcement> {
        let new_lines = self.stderr.1.read(&self.stderr.0);
        new_lines.iter().for_each(|line| log::debug!("ssh to {} says: {line}", self.host));
        match self.ssh.show {
            Some(show) if self.is_slow => new_lines.iter().for_each(|line| show(line)),
            Some(show) if self.started.elapsed() > SLOW_LOGIN => {
                self.is_slow = true;
                self.stderr.1.last_lines().for_each(show);
            }
            _ => {}
        }
        self.stdout.1.read(&self.stdout.0).iter().find_map(|line| Announcement::parse(line))
    }

    /// The last lines of standard error, or else of standard output, where a shell such as nologin
    /// writes its refusal.
    fn last_output(&mut self) -> Vec<String> {
        let words = self.stderr.1.finish();
        if words.is_empty() { self.stdout.1.finish() } else { words }
    }

    /// Tells the server to exit. With many servers, call this on all before dropping any, so that
    /// they exit at the same time.
    pub fn hang_up(&mut self) {
        self.child.stdin = None;
        self.closed_at.get_or_insert_with(Instant::now);
    }

    fn ends_by(&mut self, deadline: Instant) -> bool {
        while matches!(self.child.try_wait(), Ok(None)) {
            if Instant::now() >= deadline {
                return false;
            }
            thread::sleep(POLL_INTERVAL);
        }
        true
    }
}

impl Drop for SshProcess {
    fn drop(&mut self) {
        self.hang_up();
        let grace = if self.has_announced { EXIT_GRACE + SSH_EXIT_TIME } else { Duration::ZERO };
        if self.ends_by(self.closed_at.unwrap_or_else(Instant::now) + grace) {
            return;
        }
        // SIGTERM comes first, so that an ssh that is asking for a password can restore the terminal.
        for process in with_descendants(Pid::from_child(&self.child)) {
            let _ = kill_process(process, Signal::TERM);
        }
        if !self.ends_by(Instant::now() + SSH_EXIT_TIME) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// ssh starts a second ssh to reach a jump host. We cannot end both through a process group, since a
/// process in a group of its own could not read a password from the terminal.
fn with_descendants(process: Pid) -> Vec<Pid> {
    let id = process.as_raw_nonzero();
    let children = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children"));
    let children = children.iter().flat_map(|list| list.split_whitespace());
    let children = children.filter_map(|id| Pid::from_raw(id.parse().ok()?));
    [process].into_iter().chain(children.flat_map(with_descendants)).collect()
}
