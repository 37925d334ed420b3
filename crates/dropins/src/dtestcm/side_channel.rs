//! The server's end of the side channel.
//!
//! The stock server assumes that its first TCP connection is the client, so a port scanner breaks
//! it. We send the address to every peer until the RDMA connections begin, and drop the peers that
//! turn out not to be dtestcm.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use model::Fault;
use protocol::dtestcm::{DtestcmFlags, FINISHED, FLAGS_BYTES, PORT, RECORD_BYTES};

use crate::Console;

/// Any further peers wait in the kernel's backlog.
const MOST_PEERS: usize = 16;
/// The side channel is polled from the timed loop, so it must not happen often.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The listening socket, and the TCP connections that it has accepted.
pub(super) struct SideChannelListener<'a> {
    listener: Option<TcpListener>,
    peers: Vec<SideChannelPeer>,
    /// The address to send to each peer, once the adapter is open.
    record: Option<[u8; RECORD_BYTES]>,
    last_poll: Instant,
    console: &'a dyn Console,
}

/// One accepted TCP connection, which may or may not be the client.
pub(super) struct SideChannelPeer {
    stream: TcpStream,
    from: IpAddr,
    /// When we sent it the address.
    answered: Option<Instant>,
    received: Vec<u8>,
    pub has_left: bool,
}

impl<'a> SideChannelListener<'a> {
    pub fn open(console: &'a dyn Console) -> Result<Self, Fault> {
        let (listener, last_poll) = (Some(measure::net::listener(None, PORT)?.0), Instant::now());
        Ok(Self { listener, peers: Vec::new(), record: None, last_poll, console })
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    /// Sends this record to every peer from here on. With `None`, new peers are kept waiting.
    pub fn set_record(&mut self, record: Option<[u8; RECORD_BYTES]>) {
        self.record = record;
        self.poll();
    }

    /// Accepts no more peers, and keeps those that are connected.
    pub fn stop_listening(&mut self) {
        self.poll();
        self.listener = None;
    }

    /// The address of ours that the first peer connected to.
    pub fn dialled_ip(&self) -> Option<IpAddr> {
        Some(self.peers.first()?.stream.local_addr().ok()?.ip().to_canonical())
    }

    /// The peer that is most likely the client: one that sent our flags, or else one that sent
    /// nothing, as the stock client does.
    pub fn client(&self) -> Option<&SideChannelPeer> {
        let rank =
            |it: &&SideChannelPeer| (it.flags().is_some(), it.received.is_empty(), !it.has_left);
        self.peers.iter().max_by_key(rank)
    }

    /// Drops the peers that got the address `timeout` ago and do not behave like a client. Returns
    /// whether the likely client has also had that long.
    pub fn drop_idle_peers(&mut self, timeout: Duration) -> bool {
        let is_late =
            |peer: &SideChannelPeer| peer.answered.is_some_and(|at| at.elapsed() >= timeout);
        let was_client =
            |it: &SideChannelPeer| it.flags().is_some() || (it.received.is_empty() && it.has_left);
        self.drop_peers(|peer| (is_late(peer) && !was_client(peer)).then_some("never connected"));
        self.client().is_some_and(is_late)
    }

    /// Calls [`Self::poll`] if the interval has passed, and returns whether it did.
    pub fn poll_if_due(&mut self) -> bool {
        let is_time = self.last_poll.elapsed() >= POLL_INTERVAL;
        if is_time {
            self.poll();
        }
        is_time
    }

    /// Accepts new peers, sends them the address and reads what they sent. It never waits.
    pub fn poll(&mut self) {
        self.last_poll = Instant::now();
        while self.peers.len() < MOST_PEERS {
            let Some(Ok((stream, from))) = self.listener.as_ref().map(TcpListener::accept) else {
                break;
            };
            if stream.set_nonblocking(true).is_ok() {
                let (from, received) = (from.ip().to_canonical(), Vec::new());
                let peer =
                    SideChannelPeer { stream, from, answered: None, received, has_left: false };
                self.peers.push(peer);
            }
        }
        let record = self.record;
        self.drop_peers(|peer| peer.poll(record.as_ref()).err());
    }

    /// Drops each peer for which `reason` gives one, and prints a note about it.
    fn drop_peers(&mut self, mut reason: impl FnMut(&mut SideChannelPeer) -> Option<&'static str>) {
        self.peers.retain_mut(|peer| {
            let Some(reason) = reason(peer) else { return true };
            let from = peer.from;
            self.console.note(&format!("Ignored {from} on TCP port {PORT}: it {reason}."));
            false
        });
    }
}

impl SideChannelPeer {
    /// Only our own client sends its flags.
    pub fn flags(&self) -> Option<DtestcmFlags> {
        DtestcmFlags::parse(self.received.first_chunk()?)
    }

    pub fn has_finished(&self) -> bool {
        self.received.get(FLAGS_BYTES) == Some(&FINISHED)
    }

    /// Sends the record if that is due, and reads. An error says why this peer is not a client.
    fn poll(&mut self, record: Option<&[u8; RECORD_BYTES]>) -> Result<(), &'static str> {
        let mut was_reset = false;
        if let (None, Some(record)) = (self.answered, record) {
            // The stock client reads only once, so send it all at once. A new socket has the room.
            was_reset = self.stream.write_all(record).is_err();
            self.answered = Some(Instant::now());
        }
        let mut bytes = [0; 2 * FLAGS_BYTES];
        match self.stream.read(&mut bytes) {
            Ok(0) => self.has_left = true,
            Ok(count) if self.received.len() <= FLAGS_BYTES => {
                self.received.extend(&bytes[..count])
            }
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => (self.has_left, was_reset) = (true, true),
        }
        // A port scanner closes its socket with the record unread, which resets the connection.
        was_reset |= self.has_left && matches!(self.stream.take_error(), Ok(Some(_)));
        let has_sent_all =
            self.received.len() >= FLAGS_BYTES || self.has_left && !self.received.is_empty();
        match self.flags() {
            None if has_sent_all => Err("is no dtestcm client"),
            None if was_reset => Err("left without reading the address"),
            _ => Ok(()),
        }
    }
}
