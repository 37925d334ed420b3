//! The TCP and UDP transports.

mod tcp;
mod udp;

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use model::Fault;
use model::transfer::TransferPlan;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use socket2::Socket;
pub(super) use tcp::TcpTransport;
pub(super) use udp::UdpTransport;

use super::transport::ThreadShare;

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

/// Gives each thread's share its number of sockets, in order.
fn split_by_share(
    sockets: Vec<Socket>,
    shares: &[ThreadShare],
) -> impl Iterator<Item = (ThreadShare, Vec<Socket>)> {
    let mut sockets = sockets.into_iter();
    shares.iter().map(move |&share| (share, sockets.by_ref().take(share.lanes).collect()))
}

/// Sleeps until any of a transport's sockets becomes ready, after a call on it would have had to
/// wait.
struct SocketWaiter(Option<OwnedFd>);

impl SocketWaiter {
    /// Watches the sockets only if the plan sleeps, because epoll slows every packet a little.
    fn new(plan: &TransferPlan, sockets: &[Socket], interest: EventFlags) -> Result<Self, Fault> {
        let create = || {
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let add = |socket| {
                epoll::add(&epoll, socket, EventData::new_u64(0), interest | EventFlags::ET)
            };
            sockets.iter().try_for_each(add).map(|()| epoll)
        };
        plan.wait.then(create).transpose().map(Self).map_err(|errno| Fault::call("epoll", errno))
    }

    fn sleep(&self) {
        const LONGEST_SLEEP: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
        if let Some(epoll) = &self.0 {
            // A signal may end the sleep early. That is harmless, since the caller loops.
            let _ = epoll::wait(epoll, &mut [MaybeUninit::uninit(); 16], Some(&LONGEST_SLEEP));
        }
    }
}
