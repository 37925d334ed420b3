//! The ways to make a connection.

mod cm;
mod dapl;
mod first_message;
mod queue_pairs;
mod tcp;
mod verbs;

use std::net::SocketAddr;
use std::time::Duration;

pub use cm::CmTransport;
pub use dapl::{DaplTransport, check_datagrams};
use model::path::{Negotiated, RdmaEnd, Service};
use model::{Fault, QpType, Role};
pub use tcp::TcpConnectTransport;
pub use verbs::VerbsTransport;

use super::StepTimings;
use crate::stop::StopFlags;

/// The private data that each end sends in a handshake, and expects from the other.
#[derive(Debug, Clone)]
pub struct HandshakeData {
    /// What the client sends. A server rejects a request that does not begin with it.
    pub request: Vec<u8>,
    /// What the server answers.
    pub reply: Vec<u8>,
}

/// Everything that one thread's transport needs.
#[derive(Debug, Clone)]
pub struct ConnectSetup {
    /// Which end this is.
    pub role: Role,
    /// RC or UD.
    pub qp_type: QpType,
    /// The most connections that this transport will hold.
    pub capacity: usize,
    /// Whether the worker will sleep rather than poll.
    pub wait: bool,
    /// How long to wait for the other end.
    pub timeout: Duration,
    /// Our address, with port 0.
    pub address: SocketAddr,
    /// The other end's address, with port 0.
    pub peer_address: SocketAddr,
    /// Our RDMA port. TCP has none, and uDAPL can do with only a dat.conf entry.
    pub port: Option<RdmaEnd>,
    /// The other end's RDMA port. Only connecting without rdma_cm needs it.
    pub peer_port: Option<RdmaEnd>,
    /// The MTU, service level and traffic class to use.
    pub service: Service,
    /// The dat.conf entry, if the user named one.
    pub provider: Option<String>,
    /// The private data, for rdma_cm and uDAPL.
    pub handshake_data: HandshakeData,
    /// What the client sends on each connection and the server echoes. If it is `None`, no memory
    /// is registered.
    pub first_message: Option<protocol::Token>,
}

impl ConnectSetup {
    /// Our address, with this port.
    fn address_with(&self, port: u16) -> SocketAddr {
        with_port(self.address, port)
    }

    /// The other end's address, with this port.
    fn peer_with(&self, port: u16) -> SocketAddr {
        with_port(self.peer_address, port)
    }
}

fn with_port(mut address: SocketAddr, port: u16) -> SocketAddr {
    address.set_port(port);
    address
}

/// What has happened to the connection in a slot. A client's slots are numbered in the order in
/// which they were prepared. A server numbers its own, and the two need not match.
#[derive(Debug)]
pub enum ConnectionEvent {
    /// The connection is ready to carry messages.
    Established(usize),
    /// The first message has come back or, at a server, has been sent back.
    Echoed(usize),
    /// The connection was closed in good order, by either end.
    Closed(usize),
    /// The connection has failed. The others go on.
    Failed(usize, Fault),
    /// A request or datagram was refused, because it was not the test's or no slot was left.
    Rejected,
    /// Something was handled that the worker need not know about.
    Advanced,
}

/// A way to make one thread's connections, at either end.
///
/// Apart from `set_server_ports`, `sleep` and the teardown, no method may wait for the other end.
/// Answers come from [`Self::next_event`]. A transport records the time of its own steps. A server's
/// transport accepts, echoes and answers disconnects by itself, inside `next_event`.
pub trait ConnectTransport: Sized + Send {
    /// Opens the device and makes whatever all the connections share. It should reserve memory for
    /// `setup.capacity` connections, so that later steps allocate little. If it succeeds, it takes
    /// `steps`, adds its later timings to them, and returns them from [`Self::close`].
    fn open(setup: &ConnectSetup, steps: &mut StepTimings) -> Result<Self, Fault>;

    /// Listens on `port`, or on any free port if that is 0, and returns the port. Only a server
    /// calls it, once for each listener.
    fn listen(&mut self, port: u16) -> Result<u16, Fault>;

    /// Tells a client the server's ports, before anything is timed. It may wait for the server,
    /// until `setup.timeout`.
    fn set_server_ports(&mut self, _ports: &[u16], _stop: &StopFlags) -> Result<(), Fault> {
        Ok(())
    }

    /// Makes everything that the next slot can have before it is connected. It is called
    /// `setup.capacity` times, at both ends.
    fn prepare(&mut self) -> Result<(), Fault>;

    /// Starts to connect a prepared slot to the server's `port`. An `Established` or `Failed` event
    /// must follow, unless the server is silent. An error fails only this connection.
    fn start_connect(&mut self, slot: usize, port: u16) -> Result<(), Fault>;

    /// Sends the first message on a client's established connection. An `Echoed` or `Failed` event
    /// must follow, unless the server is silent. An error fails only this connection.
    fn send_first(&mut self, slot: usize) -> Result<(), Fault>;

    /// Starts to close a client's established connection. Returns whether a `Closed` event will
    /// follow, which it does not for UD. An error fails only this connection.
    fn disconnect(&mut self, slot: usize) -> Result<bool, Fault>;

    /// Handles one event and returns it, or returns `None` if none is ready. An error ends the
    /// whole round, so the failure of one connection must be a `Failed` event.
    fn next_event(&mut self) -> Result<Option<ConnectionEvent>, Fault>;

    /// Sleeps until an event may be ready, and for no longer than [`StopFlags::sleep`]. It may
    /// return early.
    fn sleep(&mut self, stop: &StopFlags) -> Result<(), Fault>;

    /// Frees a slot, whatever its state. It does nothing if the slot is free already.
    fn destroy(&mut self, slot: usize);

    /// Frees what `open` and `listen` made. Every slot has been destroyed before this. Returns all
    /// the timings.
    fn close(self) -> StepTimings;

    /// Returns the address that clients must connect to, if the transport chooses that itself.
    fn address(&self) -> Option<SocketAddr> {
        None
    }

    /// Returns the name of the dat.conf entry in use, if there is one.
    fn provider(&self) -> Option<String> {
        None
    }

    /// Returns the path settings that the connections really got, if the transport can tell.
    fn negotiated(&self) -> Option<Negotiated> {
        None
    }
}

/// Evaluates `$body` with `$T` naming the transport of `$via`.
macro_rules! with_transport {
    ($via:expr, $T:ident => $body:expr) => {
        match $via {
            model::Via::Cm => {
                type $T = $crate::connect::transport::CmTransport;
                $body
            }
            model::Via::Verbs => {
                type $T = $crate::connect::transport::VerbsTransport;
                $body
            }
            model::Via::Dapl => {
                type $T = $crate::connect::transport::DaplTransport;
                $body
            }
            model::Via::Tcp => {
                type $T = $crate::connect::transport::TcpConnectTransport;
                $body
            }
            via => Err(model::Fault::unsupported(format!("connect cannot run via {via}"))),
        }
    };
}
pub(super) use with_transport;
