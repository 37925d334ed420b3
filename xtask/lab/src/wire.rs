//! The frames that the host and a guest's agent exchange. Both compile this file.

use std::io::{self, Read, Write};

/// The name of the virtio-serial port that carries the frames.
pub const PORT_NAME: &str = "lab.agent";

/// The job number that stands for every job in a [`FrameKind::Kill`].
pub const EVERY_JOB: u32 = 0;

const LONGEST_BODY: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameKind {
    /// Request: start the shell command in the body.
    Start,
    /// Request: send the signal named in the body to the job's processes.
    Signal,
    /// Request: kill the job's processes, and answer once they are gone.
    Kill,
    /// Answers the oldest open request. The first one says that the guest is up. A body, if any, is
    /// an error message.
    Answer,
    Stdout,
    Stderr,
    /// The job's shell ended. The body is `STATUS MICROSECONDS`.
    Exit,
}

impl FrameKind {
    fn from_code(code: u32) -> Option<FrameKind> {
        use FrameKind::*;
        [Start, Signal, Kill, Answer, Stdout, Stderr, Exit].into_iter().find(|k| *k as u32 == code)
    }
}

pub struct AgentFrame {
    pub kind: FrameKind,
    pub job: u32,
    pub body: Vec<u8>,
}

pub fn write(mut to: impl Write, kind: FrameKind, job: u32, body: &[u8]) -> io::Result<()> {
    let header = [kind as u32, job, body.len() as u32].map(u32::to_le_bytes);
    to.write_all(&[header.as_flattened(), body].concat())
}

pub fn read(mut from: impl Read) -> io::Result<AgentFrame> {
    let mut header = [[0; 4]; 3];
    from.read_exact(header.as_flattened_mut())?;
    let [code, job, length] = header.map(u32::from_le_bytes);
    let Some(kind) = FrameKind::from_code(code).filter(|_| length <= LONGEST_BODY) else {
        return Err(io::Error::other(format!("a bad frame: kind {code}, {length} bytes")));
    };
    let mut body = vec![0; length as usize];
    from.read_exact(&mut body)?;
    Ok(AgentFrame { kind, job, body })
}
