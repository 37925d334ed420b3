//! The ways to make a connection.

mod cm;
mod dapl;
mod queue_pairs;
mod tcp;
mod verbs;

use std::net::SocketAddr;
use std::time::Duration;

pub use cm::Cm;
pub use dapl::{Dapl, check_datagrams};
use model::path::{Negotiated, RdmaEnd, Service};
use model::{Fault, QpType, Role};
pub use tcp::Tcp;
pub use verbs::Verbs;

use super::Steps;
use crate::stop::StopFlags;

/// What each end must present to the other.
#[derive(Debug, Clone)]
pub struct Greeting {
    pub request: Vec<u8>,
    pub reply: Vec<u8>,
}

#[derive(Debug, Clone)]
pub struct Setup {
    pub role: Role,
    pub qp_type: QpType,
    /// The most connections that this transport will hold.
    pub capacity: usize,
    /// Whether the worker will sleep rather than poll.
    pub wait: bool,
    pub timeout: Duration,
    /// Our address and the other end's, each with port 0.
    pub address: SocketAddr,
    pub peer_address: SocketAddr,
    pub port: Option<RdmaEnd>,
    pub peer_port: Option<RdmaEnd>,
    pub service: Service,
    /// The dat.conf entry, if the user named one.
    pub provider: Option<String>,
    pub greeting: Greeting,
    /// What the client sends on each connection, and the server echoes. With none, no memory is
    /// registered.
    pub first_message: Option<protocol::Token>,
}

impl Setup {
    pub fn address_with(&self, port: u16) -> SocketAddr {
        with_port(self.address, port)
    }

    pub fn peer_with(&self, port: u16) -> SocketAddr {
        with_port(self.peer_address, port)
    }
}

fn with_port(mut address: SocketAddr, port: u16) -> SocketAddr {
    address.set_port(port);
    address
}

/// What became of a connection. A client's slots count up in the order they were prepared; a
/// server's numbers are its own.
#[derive(Debug)]
pub enum Event {
    Established(usize),
    /// The first message came back.
    Echoed(usize),
    Closed(usize),
    Failed(usize, Fault),
    /// Something without the right greeting was turned away.
    Stranger,
    /// A connection moved on a step.
    Advanced,
}

/// One thread's connections, at either end. No call waits for the other end: answers come as
/// events. A transport times its own steps, and a server's accepts, echoes and hangs up unprompted.
pub trait Transport: Sized + Send {
    /// Makes what all connections share.
    fn open(setup: &Setup, steps: &mut Steps) -> Result<Self, Fault>;

    /// Server: listens on `port`, or on a free one for 0, and returns it.
    fn listen(&mut self, port: u16, steps: &mut Steps) -> Result<u16, Fault>;

    /// Client: learns the server's ports, before anything is timed.
    fn aim(&mut self, _ports: &[u16], _watch: &StopFlags) -> Result<(), Fault> {
        Ok(())
    }

    /// Makes all that the next slot can have before it is connected.
    fn prepare(&mut self, steps: &mut Steps) -> Result<(), Fault>;

    /// Client: starts a connection, which ends in `Established` or `Failed`.
    fn dial(&mut self, slot: usize, port: u16, steps: &mut Steps) -> Result<(), Fault>;

    /// Client: sends the first message, which ends in `Echoed` or `Failed`.
    fn send_first(&mut self, slot: usize) -> Result<(), Fault>;

    /// Client: starts a disconnect, and says whether `Closed` will follow. UD has none.
    fn hang_up(&mut self, slot: usize, steps: &mut Steps) -> Result<bool, Fault>;

    /// The next event, if one is ready. A fault here ends the whole round.
    fn next_event(&mut self, steps: &mut Steps) -> Result<Option<Event>, Fault>;

    /// Sleeps until an event may be ready, for no longer than [`StopFlags::sleep`] would.
    fn sleep(&mut self, watch: &StopFlags) -> Result<(), Fault>;

    /// Frees a slot, in whatever state it is.
    fn destroy(&mut self, slot: usize, steps: &mut Steps);

    /// Frees what `open` made.
    fn close(self, steps: &mut Steps);

    /// The address that clients must dial, where the transport chooses that for itself.
    fn address(&self) -> Option<SocketAddr> {
        None
    }

    /// The dat.conf entry in use.
    fn provider(&self) -> Option<String> {
        None
    }

    /// What the connections really got, where the transport can tell.
    fn negotiated(&self) -> Option<Negotiated> {
        None
    }
}

/// Evaluates `$body` with `$T` naming the transport of `$via`.
macro_rules! with_transport {
    ($via:expr, $T:ident => $body:expr) => {
        match $via {
            model::Via::Cm => {
                type $T = $crate::connect::transport::Cm;
                $body
            }
            model::Via::Verbs => {
                type $T = $crate::connect::transport::Verbs;
                $body
            }
            model::Via::Dapl => {
                type $T = $crate::connect::transport::Dapl;
                $body
            }
            model::Via::Tcp => {
                type $T = $crate::connect::transport::Tcp;
                $body
            }
            via => Err(model::Fault::unsupported(format!("connect cannot run via {via}"))),
        }
    };
}
pub(super) use with_transport;
