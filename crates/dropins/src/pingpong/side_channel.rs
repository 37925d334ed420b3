//! The TCP connection over which the two ends swap addresses.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use measure::StopFlags;
use model::{Fault, units};
use protocol::pingpong::{DONE, PingpongRecord, RECORD_BYTES};

use super::PingpongOptions;
use crate::Console;

/// When more peers than this wait at once, the oldest is dropped.
const MOST_PEERS: usize = 16;

pub(super) struct SideChannel {
    stream: TcpStream,
    timeout: Duration,
}

fn broken(error: std::io::Error) -> Fault {
    Fault::peer_lost(format!("its TCP connection broke: {error}"))
}

impl SideChannel {
    pub fn new(stream: TcpStream, options: &PingpongOptions) -> Result<Self, Fault> {
        stream.set_nonblocking(true).map_err(broken)?;
        Ok(Self { stream, timeout: options.settings.timeout })
    }

    /// Returns the first peer that sends an address. Others, such as port scanners, are dropped.
    pub fn accept(
        options: &PingpongOptions,
        stop: &StopFlags,
        console: &dyn Console,
    ) -> Result<(Self, PingpongRecord), Fault> {
        let listener = measure::net::listener(None, options.tcp_port)?.0;
        console.note(&format!("Waiting for a client on TCP port {}.", options.tcp_port));
        // Read from all peers in turn, so that a silent one does not keep the real client waiting.
        let mut peers: Vec<(Self, IpAddr, PartialRead<RECORD_BYTES>)> = Vec::new();
        let ignore = |from, fault: Fault| console.note(&format!("Ignored {from}: {fault}."));
        let timeout = options.client_timeout.unwrap_or(Duration::MAX);
        stop.await_within(timeout, "waiting for a client", || {
            if let Ok((stream, from)) = listener.accept() {
                let channel = Self::new(stream, options)?;
                peers.push((channel, from.ip().to_canonical(), PartialRead::new()));
            }
            if peers.len() > MOST_PEERS {
                ignore(peers.remove(0).1, Fault::protocol("it kept others waiting"));
            }
            for index in (0..peers.len()).rev() {
                let (channel, from, partial) = &mut peers[index];
                match channel.read_some(partial, PingpongRecord::parse) {
                    Ok(None) => continue,
                    Ok(Some(record)) => return Ok(Some((peers.remove(index).0, record))),
                    Err(fault) => ignore(*from, fault),
                }
                peers.remove(index);
            }
            let newest = peers.last().map(|(channel, ..)| channel.stream.as_fd());
            stop.sleep(&[listener.as_fd(), newest.unwrap_or(listener.as_fd())]);
            Ok(None)
        })
    }

    pub fn local_ip(&self) -> Result<IpAddr, Fault> {
        Ok(self.stream.local_addr().map_err(broken)?.ip().to_canonical())
    }

    /// Sends our address, and returns the server's.
    pub fn exchange_as_client(
        self,
        ours: &PingpongRecord,
        stop: &StopFlags,
    ) -> Result<PingpongRecord, Fault> {
        self.write(&ours.to_bytes())?;
        let theirs = self.read::<RECORD_BYTES, _>(stop, PingpongRecord::parse)?;
        self.write(DONE).map(|()| theirs)
    }

    /// Sends our address, and waits for the client to confirm. Call it only once we can receive.
    pub fn exchange_as_server(self, ours: &PingpongRecord, stop: &StopFlags) -> Result<(), Fault> {
        self.write(&ours.to_bytes())?;
        self.read::<{ DONE.len() }, _>(stop, |bytes| Ok((bytes.len() == DONE.len()).then_some(())))
    }

    /// The stock programs read only once, so this sends it all at once. A new socket has the room.
    fn write(&self, bytes: &[u8]) -> Result<(), Fault> {
        (&self.stream).write_all(bytes).map_err(broken)
    }

    fn read<const N: usize, T>(
        &self,
        stop: &StopFlags,
        parse: impl Fn(&[u8]) -> Result<Option<T>, Fault>,
    ) -> Result<T, Fault> {
        let mut partial = PartialRead::<N>::new();
        loop {
            stop.check()?;
            if let Some(whole) = self.read_some(&mut partial, &parse)? {
                return Ok(whole);
            }
            stop.sleep(&[self.stream.as_fd()]);
        }
    }

    /// Reads what has arrived, without waiting. Returns `None` until `parse` has a whole value.
    fn read_some<const N: usize, T>(
        &self,
        partial: &mut PartialRead<N>,
        parse: impl Fn(&[u8]) -> Result<Option<T>, Fault>,
    ) -> Result<Option<T>, Fault> {
        match (&self.stream).read(&mut partial.bytes[partial.filled..]) {
            Ok(0) => Err(Fault::peer_lost(
                "it closed the TCP connection before the addresses were swapped",
            )),
            Ok(count) => {
                partial.filled += count;
                parse(&partial.bytes[..partial.filled])
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(broken(error)),
            Err(_) if partial.since.elapsed() < self.timeout => Ok(None),
            Err(_) => {
                let waited = units::round_time(units::nanos(self.timeout));
                Err(Fault::protocol(format!("it sent no pingpong address in {waited}")))
            }
        }
    }
}

/// The bytes that have arrived so far of a message of `N` bytes.
struct PartialRead<const N: usize> {
    bytes: [u8; N],
    filled: usize,
    since: Instant,
}

impl<const N: usize> PartialRead<N> {
    fn new() -> Self {
        Self { bytes: [0; N], filled: 0, since: Instant::now() }
    }
}
