//! One shell command, with its output and its end relayed to the host.

use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::Host;
use crate::cgroup::Cgroup;
use crate::wire::FrameKind;

pub fn start(host: &Host, job: u32, command: &str) -> io::Result<()> {
    let mut shell = Command::new("bash");
    shell.args(["-c", command]).process_group(0);
    shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let cgroup = Cgroup::of(job);
    let started = Instant::now();
    let mut child = cgroup.spawn(&mut shell)?;

    // Nothing is sent on this channel: it closes when both relays have ended.
    let (relaying, relays) = mpsc::channel();
    relay(host.clone(), FrameKind::Stdout, job, child.stdout.take().unwrap(), relaying.clone());
    relay(host.clone(), FrameKind::Stderr, job, child.stderr.take().unwrap(), relaying);

    let host = host.clone();
    thread::spawn(move || {
        let exit = child.wait().expect("the shell is this process's child");
        let elapsed = started.elapsed();
        // A background process of the shell may keep the pipes open for ever, so wait only briefly
        // if one exists.
        let patience = Duration::from_millis(if cgroup.is_populated() { 300 } else { 30_000 });
        let _ = relays.recv_timeout(patience);
        let status = exit.code().unwrap_or_else(|| 128 + exit.signal().unwrap_or(0));
        host.send(FrameKind::Exit, job, format!("{status} {}", elapsed.as_micros()).as_bytes());
    });
    Ok(())
}

fn relay(
    host: Host,
    kind: FrameKind,
    job: u32,
    mut pipe: impl Read + Send + 'static,
    open: Sender<()>,
) {
    thread::spawn(move || {
        let mut buffer = vec![0; 16 * 1024];
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            host.send(kind, job, &buffer[..length]);
        }
        drop(open);
    });
}
