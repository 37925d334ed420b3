//! One running ssh, from its start until nothing is left of it.

use std::io::{self, PipeReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use model::job::Listening;
use model::{Fault, Interrupt, Observation, Role, units};
use protocol::announcement::Announcement;
use rustix::process::{Pid, Signal, kill_process};

use super::transcript::Transcript;
use super::{EXIT_GRACE, OneTimeKey, Ssh, own_path};

const GLANCE: Duration = Duration::from_millis(10);
/// A login that takes longer may be waiting for the user to read what it said.
const SLOW_LOGIN: Duration = Duration::from_secs(2);
/// For ssh to act on a signal, or to pass on that the far end has gone.
const MOMENT: Duration = Duration::from_secs(1);

/// Dropping it ends the far end, and waits a little to see it gone.
pub struct SshProcess {
    ssh: Ssh,
    host: String,
    child: Child,
    stdout: (PipeReader, Transcript),
    stderr: (PipeReader, Transcript),
    started: Instant,
    is_slow: bool,
    has_announced: bool,
    hung_up: Option<Instant>,
}

fn ours(fault: Fault) -> Observation {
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
            // Their ends cannot be waited for: a shared connection may hold them long after ssh.
            rustix::io::ioctl_fionbio(&stdout, true)?;
            rustix::io::ioctl_fionbio(&stderr, true)?;
            let child = command.stdin(Stdio::piped()).stdout(output).stderr(errors).spawn()?;
            io::Result::Ok((child, stdout, stderr))
        };
        let (child, stdout, stderr) =
            spawn().map_err(|it| ours(Fault::call("starting ssh", it)))?;
        // An ssh that has already failed will say why.
        let _ = child.stdin.as_ref().map(|mut stdin| writeln!(stdin, "{}", key.text));
        Ok(Self {
            ssh: ssh.clone(),
            host: host.to_owned(),
            child,
            stdout: (stdout, Transcript::default()),
            stderr: (stderr, Transcript::default()),
            started: Instant::now(),
            is_slow: false,
            has_announced: false,
            hung_up: None,
        })
    }

    /// Waits for the far end to say where it listens. The time allowed runs from the start, so many
    /// can be started and then waited for in turn.
    pub fn listening(&mut self, interrupt: &Interrupt) -> Result<Listening, Observation> {
        while !interrupt.load(Relaxed) {
            match self.poll() {
                Some(outcome) => return outcome,
                None => thread::sleep(GLANCE),
            }
        }
        Err(ours(Fault::Interrupted))
    }

    /// The same without waiting: `None` until there is an outcome, which is given once.
    pub fn poll(&mut self) -> Option<Result<Listening, Observation>> {
        // Asked first, so that all it wrote is read below.
        let ended = self.child.try_wait().ok().flatten();
        let announced = self.read();
        self.has_announced |= announced.is_some();
        let (host, patience) = (self.host.clone(), self.ssh.to_connect + self.ssh.to_log_in);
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
            (None, Some(status)) => Fault::ssh_ended(host, status.code(), self.last_words()),
            (None, None) if self.started.elapsed() > patience => {
                Fault::SshSilent { host, ns: units::nanos(patience), last_words: self.last_words() }
            }
            (None, None) => return None,
        };
        Some(Err(ours(fault)))
    }

    fn read(&mut self) -> Option<Announcement> {
        let complaints = self.stderr.1.read(&self.stderr.0);
        match self.ssh.show {
            Some(show) if self.is_slow => complaints.iter().for_each(|line| show(line)),
            Some(show) if self.started.elapsed() > SLOW_LOGIN => {
                self.is_slow = true;
                self.stderr.1.last_lines().for_each(show);
            }
            _ => {}
        }
        self.stdout.1.read(&self.stdout.0).iter().find_map(|line| Announcement::parse(line))
    }

    /// A login that is refused by its shell, such as nologin, says so on standard output.
    fn last_words(&mut self) -> Vec<String> {
        let words = self.stderr.1.last_words();
        if words.is_empty() { self.stdout.1.last_words() } else { words }
    }

    /// Tells the far end to exit. With many, hang up on all before dropping any.
    pub fn hang_up(&mut self) {
        self.child.stdin = None;
        self.hung_up.get_or_insert_with(Instant::now);
    }

    fn ends_by(&mut self, deadline: Instant) -> bool {
        while matches!(self.child.try_wait(), Ok(None)) {
            if Instant::now() >= deadline {
                return false;
            }
            thread::sleep(GLANCE);
        }
        true
    }
}

impl Drop for SshProcess {
    fn drop(&mut self) {
        self.hang_up();
        let grace = if self.has_announced { EXIT_GRACE + MOMENT } else { Duration::ZERO };
        if self.ends_by(self.hung_up.unwrap_or_else(Instant::now) + grace) {
            return;
        }
        // Not SIGKILL at first: an ssh that is asking for a password has the terminal to restore.
        for process in with_descendants(Pid::from_child(&self.child)) {
            let _ = kill_process(process, Signal::TERM);
        }
        if !self.ends_by(Instant::now() + MOMENT) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// The ssh to a jump host is a child of ours. Neither has a process group of its own to be ended by,
/// since it could not then read the terminal.
fn with_descendants(process: Pid) -> Vec<Pid> {
    let id = process.as_raw_nonzero();
    let children = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children"));
    let children = children.iter().flat_map(|list| list.split_whitespace());
    let children = children.filter_map(|id| Pid::from_raw(id.parse().ok()?));
    [process].into_iter().chain(children.flat_map(with_descendants)).collect()
}
