//! The server's side channel. The stock server takes its first caller for the client. Here every
//! caller is given the address until connections begin, and whoever is no dtestcm is shown out.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use model::Fault;
use protocol::dtestcm::{FAREWELL, PORT, RECORD_BYTES, TERMS_BYTES, Terms};

use super::Console;

/// More wait in the kernel's backlog.
const MOST_CALLERS: usize = 16;
/// The door is looked at from the timed loop, so seldom.
const GLANCE: Duration = Duration::from_millis(10);

pub(super) struct Door<'a> {
    listener: Option<TcpListener>,
    callers: Vec<Caller>,
    /// What callers are told, once there is an adapter to tell of.
    record: Option<[u8; RECORD_BYTES]>,
    glanced: Instant,
    console: &'a dyn Console,
}

pub(super) struct Caller {
    stream: TcpStream,
    from: IpAddr,
    answered: Option<Instant>,
    heard: Vec<u8>,
    pub has_left: bool,
}

impl<'a> Door<'a> {
    pub fn open(console: &'a dyn Console) -> Result<Self, Fault> {
        let (listener, glanced) = (Some(measure::net::listener(None, PORT)?.0), Instant::now());
        Ok(Self { listener, callers: Vec::new(), record: None, glanced, console })
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    /// From now on callers are told this, or with `None` kept waiting.
    pub fn tell(&mut self, record: Option<[u8; RECORD_BYTES]>) {
        self.record = record;
        self.attend();
    }

    /// Takes no more callers.
    pub fn shut(&mut self) {
        self.attend();
        self.listener = None;
    }

    /// Our own address, as the first caller dialled it.
    pub fn reached(&self) -> Option<IpAddr> {
        Some(self.callers.first()?.stream.local_addr().ok()?.ip().to_canonical())
    }

    /// The caller most likely to be the client: one of ours, or else one that has said nothing.
    pub fn client(&self) -> Option<&Caller> {
        let rank = |it: &&Caller| (it.terms().is_some(), it.heard.is_empty(), !it.has_left);
        self.callers.iter().max_by_key(rank)
    }

    /// Shows out those who were answered `patience` ago and are still there or talk nonsense.
    /// Returns whether one that may have been a client has let that time pass.
    pub fn show_out_idlers(&mut self, patience: Duration) -> bool {
        let is_late = |caller: &Caller| caller.answered.is_some_and(|at| at.elapsed() >= patience);
        let was_client = |it: &Caller| it.terms().is_some() || (it.heard.is_empty() && it.has_left);
        self.show_out(|caller| {
            (is_late(caller) && !was_client(caller)).then_some("never connected")
        });
        self.client().is_some_and(is_late)
    }

    /// As [`Self::attend`], if it is time to. Returns whether it was.
    pub fn glance(&mut self) -> bool {
        let is_time = self.glanced.elapsed() >= GLANCE;
        if is_time {
            self.attend();
        }
        is_time
    }

    /// Lets callers in, answers them and hears them, without waiting.
    pub fn attend(&mut self) {
        self.glanced = Instant::now();
        while let Some(listener) = self.listener.as_ref().filter(|_| self.has_room()) {
            let Ok((stream, from)) = listener.accept() else { break };
            if stream.set_nonblocking(true).is_ok() {
                let (from, heard) = (from.ip().to_canonical(), Vec::new());
                self.callers.push(Caller { stream, from, answered: None, heard, has_left: false });
            }
        }
        let record = self.record;
        self.show_out(|caller| caller.attend(record.as_ref()).err());
    }

    fn has_room(&self) -> bool {
        self.callers.len() < MOST_CALLERS
    }

    fn show_out(&mut self, mut reason: impl FnMut(&mut Caller) -> Option<&'static str>) {
        self.callers.retain_mut(|caller| {
            let Some(reason) = reason(caller) else { return true };
            let from = caller.from;
            self.console.note(&format!("Ignored {from} on TCP port {PORT}: it {reason}."));
            false
        });
    }
}

impl Caller {
    /// Only our own client has any.
    pub fn terms(&self) -> Option<Terms> {
        Terms::parse(self.heard.first_chunk()?)
    }

    pub fn has_finished(&self) -> bool {
        self.heard.get(TERMS_BYTES) == Some(&FAREWELL)
    }

    /// An error says why this is no client.
    fn attend(&mut self, record: Option<&[u8; RECORD_BYTES]>) -> Result<(), &'static str> {
        let mut was_reset = false;
        if let (None, Some(record)) = (self.answered, record) {
            // In one piece, as the stock client reads only once. A new socket has the room.
            was_reset = self.stream.write_all(record).is_err();
            self.answered = Some(Instant::now());
        }
        let mut bytes = [0; 2 * TERMS_BYTES];
        match self.stream.read(&mut bytes) {
            Ok(0) => self.has_left = true,
            Ok(count) if self.heard.len() <= TERMS_BYTES => self.heard.extend(&bytes[..count]),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => (self.has_left, was_reset) = (true, true),
        }
        // Closing with the record unread, as a port scanner does, resets the connection.
        was_reset |= self.has_left && matches!(self.stream.take_error(), Ok(Some(_)));
        let has_spoken = self.heard.len() >= TERMS_BYTES || self.has_left && !self.heard.is_empty();
        match self.terms() {
            None if has_spoken => Err("is no dtestcm client"),
            None if was_reset => Err("left without reading the address"),
            _ => Ok(()),
        }
    }
}
