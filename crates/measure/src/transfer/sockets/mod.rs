//! The TCP and UDP transports.

mod tcp;
mod udp;

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use model::Fault;
use rustix::event::epoll::{self, EventData, EventFlags};
use socket2::Socket;
pub(super) use tcp::TcpTransport;
pub(super) use udp::UdpTransport;

use super::pattern;
use super::transport::{Sleep, ThreadShare, TransferSetup};
use crate::stop::{MAX_SLEEP, StopFlags};

/// How many bytes a call on a non-blocking socket moved, or `None` if it would have had to wait.
#[inline]
fn moved(call: &str, result: io::Result<usize>) -> Result<Option<usize>, Fault> {
    match result {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        Err(error) => Err(Fault::call(call, error)),
    }
}

/// What the TCP and UDP transports share. `L` is a lane, and `S` is the protocol's own state.
pub(super) struct SocketTransport<L, S> {
    lanes: Vec<L>,
    state: S,
    /// It watches the sockets only if the plan sleeps, because epoll slows every packet a little.
    epoll: Option<OwnedFd>,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    verify: bool,
    initiates: bool,
    bytes: usize,
    next_lane: usize,
    /// How many messages were written in full since the last `poll_completed`.
    finished: u64,
}

impl<L: From<Socket>, S: Copy> SocketTransport<L, S> {
    /// Gives each thread's share its number of sockets, in order. One call reads at most
    /// `read_bytes`, and `interest` says which events end a thread's sleep.
    fn for_each_share(
        setup: &TransferSetup<'_>,
        shares: &[ThreadShare],
        mut sockets: Vec<Socket>,
        state: S,
        read_bytes: usize,
        interest: impl Fn(&ThreadShare) -> EventFlags,
    ) -> Result<Vec<Self>, Fault> {
        let transport = |share: &ThreadShare| {
            let sockets: Vec<_> = sockets.drain(..share.lanes).collect();
            let epoll = setup.plan.wait.then(|| watch(&sockets, interest(share))).transpose();
            Ok(Self {
                epoll: epoll.map_err(|errno| Fault::call("epoll", errno))?,
                lanes: sockets.into_iter().map(L::from).collect(),
                state,
                outgoing: pattern::pattern_bytes(setup.plan.layout().outgoing_bytes),
                incoming: vec![1; read_bytes],
                verify: setup.plan.verify,
                initiates: share.initiates,
                bytes: 1,
                next_lane: 0,
                finished: 0,
            })
        };
        shares.iter().map(transport).collect()
    }
}

fn watch(sockets: &[Socket], interest: EventFlags) -> rustix::io::Result<OwnedFd> {
    let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    let add = |socket| epoll::add(&epoll, socket, EventData::new_u64(0), interest | EventFlags::ET);
    sockets.iter().try_for_each(add).map(|()| epoll)
}

impl<L, S> Sleep for SocketTransport<L, S> {
    fn sleep(&mut self, _: &StopFlags) -> Result<(), Fault> {
        if let Some(epoll) = &self.epoll {
            // A signal may end the sleep early. That is harmless, since the caller loops.
            let _ = epoll::wait(epoll, &mut [MaybeUninit::uninit(); 16], Some(&MAX_SLEEP));
        }
        Ok(())
    }
}
