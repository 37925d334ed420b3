//! The host's end of the channel to one guest's agent.

use std::collections::HashMap;
use std::io::BufReader;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, anyhow, bail, ensure};

use crate::locked;
use crate::tool::last_lines;
use crate::wire::{self, AgentFrame, FrameKind};

/// How long to wait for an answer. It must be longer than the agent's wait for a killed process.
const ANSWER_LIMIT: Duration = Duration::from_secs(60);

/// The output and exit status that have arrived for one command.
#[derive(Default)]
pub(crate) struct JobState {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub exit: Option<(i32, Duration)>,
}

#[derive(Default)]
struct Inbox {
    jobs: HashMap<u32, JobState>,
    last_job: u32,
    answer: Option<Vec<u8>>,
    closed: bool,
    /// The host closed the channel, because the guest no longer answered.
    is_given_up: bool,
}

pub(crate) struct Channel {
    pub node: usize,
    console: PathBuf,
    /// This is locked from sending a request until its answer arrives.
    requests: Mutex<UnixStream>,
    inbox: Mutex<Inbox>,
    arrival: Condvar,
}

impl Channel {
    pub fn open(node: usize, socket: UnixStream, console: PathBuf) -> Result<Arc<Channel>> {
        socket.set_write_timeout(Some(ANSWER_LIMIT))?;
        let mut frames = BufReader::new(socket.try_clone()?);
        let (requests, inbox, arrival) = (Mutex::new(socket), Mutex::default(), Condvar::new());
        let channel = Arc::new(Channel { node, console, requests, inbox, arrival });
        let receiver = Arc::clone(&channel);
        thread::spawn(move || {
            while let Ok(frame) = wire::read(&mut frames) {
                locked(&receiver.inbox).accept(frame);
                receiver.arrival.notify_all();
            }
            locked(&receiver.inbox).closed = true;
            receiver.arrival.notify_all();
        });
        Ok(channel)
    }

    pub fn request(&self, kind: FrameKind, job: u32, body: &str) -> Result<()> {
        let socket = locked(&self.requests);
        let answer = match wire::write(&*socket, kind, job, body.as_bytes()) {
            Ok(()) => self.answer(ANSWER_LIMIT),
            Err(_) => Err(self.failure("has died")),
        };
        // A late answer would be taken for the answer to the next request, so stop using this
        // guest.
        let error = answer.inspect_err(|_| {
            let mut inbox = locked(&self.inbox);
            inbox.is_given_up |= !inbox.closed;
            let _ = socket.shutdown(Shutdown::Both);
        })?;
        ensure!(error.is_empty(), "node{}: {}", self.node, String::from_utf8_lossy(&error));
        Ok(())
    }

    pub fn answer(&self, limit: Duration) -> Result<Vec<u8>> {
        let mut inbox = self.wait(limit, |inbox| inbox.answer.is_some());
        match inbox.answer.take() {
            Some(answer) => Ok(answer),
            None if inbox.closed => Err(self.failure("has died")),
            None => Err(self.failure(&format!("did not answer within {limit:?}"))),
        }
    }

    pub fn new_job(&self) -> u32 {
        let mut inbox = locked(&self.inbox);
        inbox.last_job += 1;
        let job = inbox.last_job;
        inbox.jobs.insert(job, JobState::default());
        job
    }

    pub fn forget(&self, job: u32) {
        locked(&self.inbox).jobs.remove(&job);
    }

    pub fn with_job<T>(&self, job: u32, look: impl FnOnce(&mut JobState) -> T) -> T {
        look(locked(&self.inbox).jobs.entry(job).or_default())
    }

    /// Waits until `is_ready` is true, the job ends, or `limit` passes. It fails if the guest dies
    /// first.
    pub fn wait_for_job(
        &self,
        job: u32,
        limit: Duration,
        is_ready: impl Fn(&JobState) -> bool,
    ) -> Result<()> {
        let is_over =
            |inbox: &Inbox| inbox.jobs[&job].exit.is_some() || is_ready(&inbox.jobs[&job]);
        let inbox = self.wait(limit, is_over);
        if inbox.closed && !is_over(&inbox) {
            bail!(self.failure("has died"));
        }
        Ok(())
    }

    fn wait(&self, limit: Duration, is_over: impl Fn(&Inbox) -> bool) -> MutexGuard<'_, Inbox> {
        let keep_waiting = |inbox: &mut Inbox| !inbox.closed && !is_over(inbox);
        let outcome = self.arrival.wait_timeout_while(locked(&self.inbox), limit, keep_waiting);
        outcome.unwrap_or_else(PoisonError::into_inner).0
    }

    pub fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.console).unwrap_or_default()).into_owned()
    }

    /// Describes the guest's crash, if its kernel panicked or QEMU ended by itself. A hang is not a
    /// crash.
    pub fn crash(&self) -> Option<String> {
        let (node, console) = (self.node, self.console());
        if let Some(line) = console.lines().find(|line| line.contains("Kernel panic")) {
            return Some(format!("The kernel of node{node} crashed ({})", line.trim()));
        }
        let inbox = locked(&self.inbox);
        (inbox.closed && !inbox.is_given_up).then(|| format!("The emulator of node{node} crashed"))
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        anyhow!("node{} {what}; its console ends:\n{}", self.node, last_lines(&self.console(), 60))
    }
}

impl Inbox {
    fn accept(&mut self, frame: AgentFrame) {
        match (frame.kind, self.jobs.get_mut(&frame.job)) {
            (FrameKind::Answer, _) => self.answer = Some(frame.body),
            (FrameKind::Stdout, Some(job)) => job.stdout.extend(frame.body),
            (FrameKind::Stderr, Some(job)) => job.stderr.extend(frame.body),
            (FrameKind::Exit, Some(job)) => job.exit = parse_exit(&frame.body),
            // Nobody is interested in this job any more.
            _ => {}
        }
    }
}

fn parse_exit(body: &[u8]) -> Option<(i32, Duration)> {
    let (status, microseconds) = str::from_utf8(body).ok()?.split_once(' ')?;
    Some((status.parse().ok()?, Duration::from_micros(microseconds.parse().ok()?)))
}
