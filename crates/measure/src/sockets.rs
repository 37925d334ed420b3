//! A set of non-blocking TCP sockets that exchange fixed-size records. One epoll descriptor watches
//! them all.

use std::io::{self, ErrorKind, Read};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use model::Fault;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

/// Extra room for connections that turn out not to come from the test's client.
pub(crate) const SPARE_CONNECTIONS: usize = 256;
/// Marks a listener's key in the epoll set.
const LISTENER: u64 = 1 << 63;

struct Stream<const N: usize> {
    socket: Socket,
    record: [u8; N],
    filled: usize,
    connecting: bool,
}

/// What has happened to one of the sockets.
pub(crate) enum SocketEvent<const N: usize> {
    /// Our `connect` has succeeded.
    Connected,
    /// A listener has accepted this new socket.
    Accepted,
    /// A whole record has arrived.
    Record([u8; N]),
    /// Only part of a record has arrived, or nothing at all.
    Nothing,
    /// The other end has closed it, or it has failed. It gives no more events.
    Ended(Option<Fault>),
}

/// The sockets, each known by its index. Every record has `N` bytes.
pub(crate) struct RecordSockets<const N: usize> {
    streams: Vec<Option<Stream<N>>>,
    /// The indices of removed sockets. They are reused, so that unwanted connections do not fill
    /// the table.
    free: Vec<usize>,
    listeners: Vec<Socket>,
    epoll: OwnedFd,
    /// The listeners close new connections while there are this many.
    most: usize,
}

pub(crate) fn new_socket(address: SocketAddr) -> Result<Socket, Fault> {
    Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)
        .map_err(|error| Fault::call("socket", error))
}

impl<const N: usize> RecordSockets<N> {
    pub fn new(most: usize) -> Result<Self, Fault> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC);
        let epoll = epoll.map_err(|errno| Fault::call("epoll_create", errno))?;
        let (streams, free, listeners) = (Vec::with_capacity(most), Vec::new(), Vec::new());
        Ok(Self { streams, free, listeners, epoll, most })
    }

    pub fn listen(&mut self, address: SocketAddr) -> Result<u16, Fault> {
        let socket = new_socket(address)?;
        let port = crate::net::listen(&socket, address)?;
        self.watch(&socket, LISTENER | self.listeners.len() as u64, EventFlags::IN)?;
        self.listeners.push(socket);
        Ok(port)
    }

    /// Adds a socket to the set, and returns its index. It gives no events until it is connected.
    pub fn add(&mut self, socket: Socket) -> Result<usize, Fault> {
        socket.set_tcp_nodelay(true).map_err(|error| Fault::call("setsockopt", error))?;
        let index = self.free.pop().unwrap_or_else(|| {
            self.streams.push(None);
            self.streams.len() - 1
        });
        self.streams[index] = Some(Stream { socket, record: [0; N], filled: 0, connecting: false });
        Ok(index)
    }

    pub fn connect(&mut self, index: usize, peer: SocketAddr) -> Result<(), Fault> {
        match self.socket(index)?.connect(&peer.into()) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => {
                return Err(Fault::call("connect", error));
            }
            _ => self.watch(self.socket(index)?, index as u64, EventFlags::OUT)?,
        }
        self.streams[index].iter_mut().for_each(|stream| stream.connecting = true);
        Ok(())
    }

    pub fn socket(&self, index: usize) -> Result<&Socket, Fault> {
        let stream = self.streams.get(index).and_then(Option::as_ref);
        Ok(&stream.ok_or_else(|| Fault::peer_lost("a data connection is closed"))?.socket)
    }

    pub fn send(&self, index: usize, record: &[u8; N]) -> Result<(), Fault> {
        match self.socket(index)?.send(record) {
            Ok(sent) if sent == N => Ok(()),
            Ok(_) => Err(Fault::call("send", Errno::NOBUFS)),
            Err(error) => Err(Fault::call("send", error)),
        }
    }

    pub fn remove(&mut self, index: usize) -> Option<Socket> {
        let stream = self.streams.get_mut(index)?.take()?;
        self.free.push(index);
        Some(stream.socket)
    }

    /// Returns the next event and the index of its socket, or `None`. It never waits.
    pub fn next(&mut self) -> Result<Option<(usize, SocketEvent<N>)>, Fault> {
        let mut room = [MaybeUninit::uninit()];
        let key = match epoll::wait(&self.epoll, &mut room, Some(&Timespec::default())) {
            Ok(([event], _)) => event.data.u64(),
            Ok(_) | Err(Errno::INTR) => return Ok(None),
            Err(errno) => return Err(Fault::call("epoll_wait", errno)),
        };
        let index = (key & !LISTENER) as usize;
        if key & LISTENER != 0 {
            return self.accept(index);
        }
        let Some(stream) = &mut self.streams[index] else { return Ok(None) };
        let change = stream.advance();
        let changed = match change {
            SocketEvent::Connected => {
                epoll::modify(&self.epoll, &stream.socket, EventData::new_u64(key), EventFlags::IN)
            }
            SocketEvent::Ended(_) => epoll::delete(&self.epoll, &stream.socket),
            _ => Ok(()),
        };
        changed.map_err(|errno| Fault::call("epoll_ctl", errno))?;
        Ok(Some((index, change)))
    }

    fn accept(&mut self, listener: usize) -> Result<Option<(usize, SocketEvent<N>)>, Fault> {
        let flags = rustix::net::SocketFlags::NONBLOCK | rustix::net::SocketFlags::CLOEXEC;
        let socket = match rustix::net::accept_with(&self.listeners[listener], flags) {
            Ok(_) if self.streams.len() - self.free.len() == self.most => return Ok(None),
            Ok(socket) => Socket::from(socket),
            Err(Errno::AGAIN | Errno::CONNABORTED) => return Ok(None),
            Err(errno) => return Err(Fault::call("accept", errno)),
        };
        let index = self.add(socket)?;
        self.watch(self.socket(index)?, index as u64, EventFlags::IN)?;
        Ok(Some((index, SocketEvent::Accepted)))
    }

    fn watch(&self, socket: &Socket, key: u64, flags: EventFlags) -> Result<(), Fault> {
        epoll::add(&self.epoll, socket, EventData::new_u64(key), flags)
            .map_err(|errno| Fault::call("epoll_ctl", errno))
    }
}

impl<const N: usize> AsFd for RecordSockets<N> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl<const N: usize> Stream<N> {
    fn advance(&mut self) -> SocketEvent<N> {
        let failed = |call, error: io::Error| SocketEvent::Ended(Some(Fault::call(call, error)));
        if std::mem::take(&mut self.connecting) {
            return match self.socket.take_error() {
                Ok(None) => SocketEvent::Connected,
                Ok(Some(error)) | Err(error) => failed("connect", error),
            };
        }
        match self.socket.read(&mut self.record[self.filled..]) {
            Ok(0) => SocketEvent::Ended(None),
            Ok(count) if self.filled + count == N => {
                self.filled = 0;
                SocketEvent::Record(self.record)
            }
            Ok(count) => {
                self.filled += count;
                SocketEvent::Nothing
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => SocketEvent::Nothing,
            Err(error) => failed("recv", error),
        }
    }
}
