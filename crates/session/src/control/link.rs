//! An authenticated connection, with a thread that reads it and sends the heartbeats.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use measure::{PeerLink, StopFlags};
use model::{Fault, Interrupt, units};
use protocol::Message;
use protocol::frame::{Opener, Sealer};

use super::greet::{Authenticated, broken};

/// The two ends take turns, so an end that lets more messages pile up is flooding us.
const MAX_WAITING_MESSAGES: usize = 32;

/// What the reading thread shares with the users of the link.
struct Shared {
    stream: TcpStream,
    sealer: Mutex<Sealer>,
    inbox: Mutex<VecDeque<Message>>,
    timeout_ns: AtomicU64,
    is_always_alive: AtomicBool,
    flags: StopFlags,
}

/// A control connection. Its [`PeerLink`] methods send and receive. Dropping it closes it.
pub struct ControlLink {
    shared: Arc<Shared>,
    reader: Option<JoinHandle<()>>,
    /// Our address. An IPv4 address is never in its IPv6 form.
    pub local: SocketAddr,
    /// The other end's address, in the same form.
    pub peer: SocketAddr,
}

impl ControlLink {
    /// Starts the reading thread. The link is lost if the other end is silent for `timeout`.
    pub fn new(
        greeted: Authenticated,
        timeout: Duration,
        interrupt: Interrupt,
    ) -> Result<Self, Fault> {
        let Authenticated { stream, sealer, opener, .. } = greeted;
        let local = canonical(stream.local_addr().map_err(broken)?);
        let peer = canonical(stream.peer_addr().map_err(broken)?);
        let shared = Arc::new(Shared {
            stream,
            sealer: sealer.into(),
            inbox: Mutex::default(),
            timeout_ns: 0.into(),
            is_always_alive: false.into(),
            flags: StopFlags::new(interrupt)?,
        });
        let mut link = Self { shared: shared.clone(), reader: None, local, peer };
        link.set_timeout(timeout)?;
        let reader = thread::Builder::new().name("control".into()).spawn(move || {
            let Err(fault) = shared.read_until_lost(opener);
            log::debug!("the control connection with {peer} has ended: {fault}");
            shared.flags.set_connection_lost(fault);
        });
        link.reader = Some(reader.map_err(|error| Fault::call("starting a thread", error))?);
        Ok(link)
    }

    /// Changes how long the other end may stay silent, and how long a send may block.
    pub fn set_timeout(&self, timeout: Duration) -> Result<(), Fault> {
        self.shared.timeout_ns.store(units::nanos(timeout), Relaxed);
        self.shared.stream.set_write_timeout(Some(timeout)).map_err(broken)
    }

    /// Sends heartbeats even if nobody checks the stop flags. It is for a cluster's coordinator,
    /// which holds too many links to check each one often.
    pub fn keep_alive(&self) {
        self.shared.is_always_alive.store(true, Relaxed);
    }

    /// Tells the client that we will not do what it asked, and why.
    pub(crate) fn refuse(&self, fault: Fault) -> Result<(), Fault> {
        log::debug!("refusing the client at {}: {fault}", self.peer);
        self.send(&Message::Refused { fault })
    }

    /// Discards messages until `pick` accepts one. Unlike `receive`, it goes on after a signal or a
    /// failed test, so that the other end's results can still be collected.
    pub(crate) fn skip_to<T>(&self, pick: impl Fn(Message) -> Option<T>) -> Result<T, Fault> {
        let flags = self.stop_flags();
        flags.restart(None);
        loop {
            flags.mark_alive();
            match self.shared.take_message()?.map(&pick) {
                Some(Some(picked)) => return Ok(picked),
                Some(None) => {}
                None => _ = flags.sleep(&[]),
            }
        }
    }
}

impl PeerLink for ControlLink {
    fn send(&self, message: &Message) -> Result<(), Fault> {
        self.shared.send(message)
    }

    fn receive(&self) -> Result<Message, Fault> {
        let flags = self.stop_flags();
        loop {
            // Messages come first, since the other end may have sent its last one and closed.
            match self.shared.take_message()? {
                Some(Message::Stop) => return Err(Fault::Stopped),
                Some(message) => return Ok(message),
                None => {}
            }
            if let Err(fault) = flags.check()
                && !flags.has_message()
            {
                return Err(fault);
            }
            flags.sleep(&[]);
        }
    }

    fn stop_flags(&self) -> &StopFlags {
        &self.shared.flags
    }

    fn timeout(&self) -> Duration {
        self.shared.timeout()
    }

    fn addresses(&self) -> (SocketAddr, SocketAddr) {
        (self.local, self.peer)
    }
}

impl Drop for ControlLink {
    fn drop(&mut self) {
        let _ = self.shared.stream.shutdown(Shutdown::Both);
        let _ = self.reader.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn timeout(&self) -> Duration {
        Duration::from_nanos(self.timeout_ns.load(Relaxed))
    }

    fn send(&self, message: &Message) -> Result<(), Fault> {
        let mut sealer = self.sealer.lock().unwrap();
        (&self.stream).write_all(&sealer.seal(message)).map_err(broken)
    }

    /// Changes the inbox and, under the same lock, the flags that describe it.
    fn with_inbox<T>(&self, change: impl FnOnce(&mut VecDeque<Message>) -> T) -> T {
        let mut inbox = self.inbox.lock().unwrap();
        let result = change(&mut inbox);
        self.flags.set_waiting_messages(!inbox.is_empty(), inbox.contains(&Message::Stop));
        result
    }

    /// Messages that arrived before the connection was lost can still be taken.
    fn take_message(&self) -> Result<Option<Message>, Fault> {
        self.with_inbox(|inbox| match inbox.pop_front() {
            None => self.flags.connection_lost().map_or(Ok(None), Err),
            message => Ok(message),
        })
    }

    fn deliver(&self, message: Message) -> Result<(), Fault> {
        self.with_inbox(|inbox| {
            if inbox.len() >= MAX_WAITING_MESSAGES {
                return Err(Fault::protocol("it sent control messages out of turn"));
            }
            inbox.push_back(message);
            Ok(())
        })
    }

    fn read_until_lost(&self, mut opener: Opener) -> Result<Infallible, Fault> {
        let (mut last_heard, mut last_heartbeat) = (Instant::now(), Instant::now());
        let mut bytes = [0; 8192];
        loop {
            let timeout = self.timeout();
            let interval = (timeout / 8).min(Duration::from_millis(500));
            self.stream.set_read_timeout(Some(interval)).map_err(broken)?;
            match (&self.stream).read(&mut bytes) {
                Ok(0) => return Err(Fault::peer_lost("it closed the control connection")),
                Ok(count) => opener.feed(&bytes[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(broken(error)),
            }
            while let Some(message) = opener.open()? {
                last_heard = Instant::now();
                if message != Message::Alive {
                    self.deliver(message)?;
                }
            }
            if last_heard.elapsed() >= timeout {
                return Err(Fault::peer_silent(units::nanos(timeout)));
            }
            if last_heartbeat.elapsed() >= interval
                && (self.flags.take_alive() || self.is_always_alive.load(Relaxed))
            {
                last_heartbeat = Instant::now();
                // If this fails, the next read reports why, after it has delivered any last message.
                let _ = self.send(&Message::Alive);
            }
            self.flags.enforce_deadline();
        }
    }
}

/// A listener on every address sees its IPv4 clients as IPv6 addresses. This undoes that.
fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}
