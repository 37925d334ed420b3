//! The TCP connection over which the two ends swap addresses.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use measure::StopFlags;
use model::{Fault, Interrupt, units};
use protocol::pingpong::{DONE, RECORD_BYTES, Record};
use session::control::dial;

use super::Options;
use crate::Console;

/// Past this, the oldest gives way.
const MOST_CALLERS: usize = 16;

pub(super) struct SideChannel {
    stream: TcpStream,
    timeout: Duration,
}

fn broken(error: std::io::Error) -> Fault {
    Fault::peer_lost(format!("its TCP connection broke: {error}"))
}

impl SideChannel {
    fn new(stream: TcpStream, options: &Options) -> Result<Self, Fault> {
        stream.set_nonblocking(true).map_err(broken)?;
        Ok(Self { stream, timeout: options.terms.timeout })
    }

    pub fn dial(host: &str, options: &Options, interrupt: &Interrupt) -> Result<Self, Fault> {
        Self::new(dial(host, options.tcp_port, options.terms.timeout, interrupt)?, options)
    }

    /// The first caller that sends an address. Port scanners and the like are shown out.
    pub fn accept(
        options: &Options,
        watch: &StopFlags,
        console: &dyn Console,
    ) -> Result<(Self, Record), Fault> {
        let listener = measure::net::listener(None, options.tcp_port)?.0;
        console.note(&format!("Waiting for a client on TCP port {}.", options.tcp_port));
        // All are heard side by side, so that a silent one does not keep the client waiting.
        let mut callers: Vec<(Self, IpAddr, Arrival<RECORD_BYTES>)> = Vec::new();
        let ignore = |from, fault: Fault| console.note(&format!("Ignored {from}: {fault}."));
        let patience = options.client_timeout.unwrap_or(Duration::MAX);
        watch.await_within(patience, "waiting for a client", || {
            if let Ok((stream, from)) = listener.accept() {
                callers.push((
                    Self::new(stream, options)?,
                    from.ip().to_canonical(),
                    Arrival::new(),
                ));
            }
            if callers.len() > MOST_CALLERS {
                ignore(callers.remove(0).1, Fault::protocol("it kept others waiting"));
            }
            for index in (0..callers.len()).rev() {
                let (channel, from, arrival) = &mut callers[index];
                match channel.read_some(arrival, Record::parse) {
                    Ok(None) => continue,
                    Ok(Some(record)) => return Ok(Some((callers.remove(index).0, record))),
                    Err(fault) => ignore(*from, fault),
                }
                callers.remove(index);
            }
            let newest = callers.last().map(|(channel, ..)| channel.stream.as_fd());
            watch.sleep(&[listener.as_fd(), newest.unwrap_or(listener.as_fd())]);
            Ok(None)
        })
    }

    pub fn local_ip(&self) -> Result<IpAddr, Fault> {
        Ok(self.stream.local_addr().map_err(broken)?.ip().to_canonical())
    }

    /// The client's side.
    pub fn ask(self, ours: &Record, watch: &StopFlags) -> Result<Record, Fault> {
        self.write(&ours.to_bytes())?;
        let theirs = self.read::<RECORD_BYTES, _>(watch, Record::parse)?;
        self.write(DONE).map(|()| theirs)
    }

    /// The server's side, once it is ready to receive.
    pub fn answer(self, ours: &Record, watch: &StopFlags) -> Result<(), Fault> {
        self.write(&ours.to_bytes())?;
        self.read::<{ DONE.len() }, _>(watch, |bytes| Ok((bytes.len() == DONE.len()).then_some(())))
    }

    /// In one piece, as the stock programs read only once. A new socket has the room.
    fn write(&self, bytes: &[u8]) -> Result<(), Fault> {
        (&self.stream).write_all(bytes).map_err(broken)
    }

    fn read<const N: usize, T>(
        &self,
        watch: &StopFlags,
        parse: impl Fn(&[u8]) -> Result<Option<T>, Fault>,
    ) -> Result<T, Fault> {
        let mut arrival = Arrival::<N>::new();
        loop {
            watch.check()?;
            if let Some(whole) = self.read_some(&mut arrival, &parse)? {
                return Ok(whole);
            }
            watch.sleep(&[self.stream.as_fd()]);
        }
    }

    /// Takes what has come, without waiting.
    fn read_some<const N: usize, T>(
        &self,
        arrival: &mut Arrival<N>,
        parse: impl Fn(&[u8]) -> Result<Option<T>, Fault>,
    ) -> Result<Option<T>, Fault> {
        match (&self.stream).read(&mut arrival.bytes[arrival.filled..]) {
            Ok(0) => Err(Fault::peer_lost(
                "it closed the TCP connection before the addresses were swapped",
            )),
            Ok(count) => {
                arrival.filled += count;
                parse(&arrival.bytes[..arrival.filled])
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(broken(error)),
            Err(_) if arrival.since.elapsed() < self.timeout => Ok(None),
            Err(_) => {
                let waited = units::round_time(units::nanos(self.timeout));
                Err(Fault::protocol(format!("it sent no pingpong address in {waited}")))
            }
        }
    }
}

/// Up to `N` bytes, as far as they have come.
struct Arrival<const N: usize> {
    bytes: [u8; N],
    filled: usize,
    since: Instant,
}

impl<const N: usize> Arrival<N> {
    fn new() -> Self {
        Self { bytes: [0; N], filled: 0, since: Instant::now() }
    }
}
