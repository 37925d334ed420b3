//! Dials a host, and makes the handshake in which both ends prove the key.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use log::debug;
use model::fault::errno;
use model::{Fault, Interrupt, Role, units};
use protocol::Key;
use protocol::frame::{Opener, Sealer};
use protocol::handshake::{GREETING_BYTES, Greeting, Handshake, PROOF_BYTES, REFUSAL};

/// How often a wait checks whether it has been interrupted.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long we wait for one of a host's addresses before we also try the next.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// A connection whose handshake is done. It is ready to become a [`ControlLink`](super::ControlLink).
pub struct Authenticated {
    pub(super) stream: TcpStream,
    pub(super) sealer: Sealer,
    pub(super) opener: Opener,
    /// Whether the server is open to anyone, so that no key was proved.
    pub open: bool,
}

/// Connects to whichever of `host`'s addresses answers first.
pub fn dial(
    host: &str,
    port: u16,
    timeout: Duration,
    interrupt: &Interrupt,
) -> Result<TcpStream, Fault> {
    let deadline = Instant::now() + timeout;
    let unknown = |error: String| Fault::UnknownHost { host: host.to_owned(), error };
    let name = host.trim_start_matches('[').trim_end_matches(']').to_owned();
    let lookups = race([move || (name, port).to_socket_addrs()], deadline, interrupt)?;
    let found = lookups.map_err(|errors| match errors.into_iter().next() {
        Some(error) if errno(&error) == errno::EMFILE => Fault::call("getaddrinfo", error),
        Some(error) => unknown(error.to_string()),
        None => unknown("the resolver gave no answer".into()),
    });
    let addresses: Vec<SocketAddr> = found?.collect();
    let Some(&first) = addresses.first() else { return Err(unknown("it has no address".into())) };
    let attempt = |address| {
        move || {
            debug!("dialling {address}");
            let dialled = TcpStream::connect_timeout(&address, timeout);
            let dialled = dialled.inspect_err(|error| debug!("dialling {address} failed: {error}"));
            dialled.map_err(|error| (address, errno(&error)))
        }
    };
    race(addresses.into_iter().map(attempt), deadline, interrupt)?.map_err(|errors| {
        // A refusal is the most useful error, since it shows that the host is there.
        let refused = errors.iter().find(|(_, errno)| *errno == errno::ECONNREFUSED);
        let (address, errno) = *refused.or(errors.first()).unwrap_or(&(first, errno::ETIMEDOUT));
        Fault::Dial { address: address.to_string(), errno }
    })
}

/// Starts the calls one shortly after another. Each gets a thread, since it cannot be interrupted.
/// Returns the first success, or else the errors that came before the deadline.
fn race<T: Send + 'static, E: Send + 'static>(
    calls: impl IntoIterator<Item = impl FnOnce() -> Result<T, E> + Send + 'static>,
    deadline: Instant,
    interrupt: &Interrupt,
) -> Result<Result<T, Vec<E>>, Fault> {
    let (sender, results) = mpsc::channel();
    let mut waiting: Vec<_> = calls.into_iter().map(|call| (call, sender.clone())).collect();
    waiting.reverse();
    drop(sender);
    let (mut errors, mut next_start) = (Vec::new(), Instant::now());
    while Instant::now() < deadline {
        if let Some((call, sender)) = waiting.pop_if(|_| Instant::now() >= next_start) {
            std::thread::Builder::new()
                .spawn(move || _ = sender.send(call()))
                .map_err(|error| Fault::call("starting a thread", error))?;
            next_start = Instant::now() + ATTEMPT_DELAY;
        }
        match results.recv_timeout(POLL_INTERVAL) {
            Ok(Ok(value)) => return Ok(Ok(value)),
            Ok(Err(error)) => {
                errors.push(error);
                next_start = Instant::now();
            }
            Err(RecvTimeoutError::Disconnected) => break,
            Err(_) if interrupt.load(Relaxed) => return Err(Fault::Interrupted),
            Err(_) => {}
        }
    }
    Ok(Err(errors))
}

/// Makes the client's side of the handshake. `key` gives the key and the name of its source. It is
/// not called if the server is open.
pub fn greet_server(
    stream: TcpStream,
    key: impl FnOnce() -> Result<(Key, String), Fault>,
    timeout: Duration,
    interrupt: &Interrupt,
) -> Result<Authenticated, Fault> {
    let stream = HandshakeStream::new(stream, timeout, interrupt)?;
    let ours = Greeting::of_client(measure::random());
    stream.write(&ours.to_bytes())?;
    let theirs = stream.greeting()?;
    if theirs.version > ours.version {
        return Err(Fault::protocol(format!("it wants protocol version {}", theirs.version)));
    }
    debug!("the server {}", if theirs.is_open() { "is open" } else { "demands the key" });
    let (key, from) = if theirs.is_open() { (Key::public(), "nowhere".into()) } else { key()? };
    let handshake = Handshake::new(key, &ours, &theirs);
    stream.write(&handshake.proof(Role::Client))?;
    if !handshake.verify(Role::Server, &stream.proof()?) {
        return Err(Fault::WrongKey { from });
    }
    Ok(stream.finish(&handshake, Role::Client, theirs.is_open()))
}

/// Makes the server's side of the handshake. With no `key`, it lets anyone in.
pub fn greet_client(
    stream: TcpStream,
    key: Option<&Key>,
    timeout: Duration,
    interrupt: &Interrupt,
) -> Result<Authenticated, Fault> {
    let stream = HandshakeStream::new(stream, timeout, interrupt)?;
    let theirs = stream.greeting()?;
    let ours = theirs.answer(key.is_none(), measure::random());
    stream.write(&ours.to_bytes())?;
    let handshake = Handshake::new(key.cloned().unwrap_or_else(Key::public), &theirs, &ours);
    if !handshake.verify(Role::Client, &stream.proof()?) {
        stream.write(&REFUSAL)?;
        return Err(Fault::WrongKey { from: "the client".into() });
    }
    stream.write(&handshake.proof(Role::Server))?;
    Ok(stream.finish(&handshake, Role::Server, key.is_none()))
}

pub(super) fn broken(error: std::io::Error) -> Fault {
    Fault::peer_lost(format!("the control connection broke: {error}"))
}

/// A stream with one deadline for the whole handshake, however slowly the bytes come.
struct HandshakeStream<'a> {
    stream: TcpStream,
    started: Instant,
    timeout: Duration,
    interrupt: &'a Interrupt,
}

impl<'a> HandshakeStream<'a> {
    fn new(stream: TcpStream, timeout: Duration, interrupt: &'a Interrupt) -> Result<Self, Fault> {
        stream.set_nodelay(true).map_err(broken)?;
        stream.set_read_timeout(Some(POLL_INTERVAL)).map_err(broken)?;
        stream.set_write_timeout(Some(timeout)).map_err(broken)?;
        Ok(Self { stream, started: Instant::now(), timeout, interrupt })
    }

    fn write(&self, bytes: &[u8]) -> Result<(), Fault> {
        (&self.stream).write_all(bytes).map_err(|_| Self::closed())
    }

    fn closed() -> Fault {
        Fault::protocol("it closed the connection without finishing its greeting")
    }

    fn greeting(&self) -> Result<Greeting, Fault> {
        self.read::<GREETING_BYTES, _>(Greeting::parse)
    }

    fn proof(&self) -> Result<[u8; PROOF_BYTES], Fault> {
        self.read::<PROOF_BYTES, _>(|bytes| Ok(bytes.try_into().ok()))
    }

    fn read<const N: usize, T>(
        &self,
        parse: impl Fn(&[u8]) -> Result<Option<T>, Fault>,
    ) -> Result<T, Fault> {
        let (mut bytes, mut filled) = ([0; N], 0);
        while self.started.elapsed() < self.timeout {
            if self.interrupt.load(Relaxed) {
                return Err(Fault::Interrupted);
            }
            match (&self.stream).read(&mut bytes[filled..]) {
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Ok(0) | Err(_) => return Err(Self::closed()),
                Ok(count) => filled += count,
            }
            if let Some(whole) = parse(&bytes[..filled])? {
                return Ok(whole);
            }
        }
        let waited = units::round_time(units::nanos(self.timeout));
        Err(Fault::protocol(format!("it sent no greeting in {waited}")))
    }

    fn finish(self, handshake: &Handshake, role: Role, open: bool) -> Authenticated {
        let (sealer, opener) = handshake.session(role);
        Authenticated { stream: self.stream, sealer, opener, open }
    }
}
