//! Connections by TCP.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::Instant;

use model::connect::Step;
use model::{Fault, Role};
use protocol::Token;

use super::{ConnectSetup, ConnectTransport, ConnectionEvent};
use crate::connect::steps::StepTimings;
use crate::sockets::{RecordSockets, SPARE_CONNECTIONS, SocketEvent, new_socket};
use crate::stop::StopFlags;

/// Makes plain TCP connections, for comparison and for machines that have no RDMA.
pub struct TcpConnectTransport {
    sockets: RecordSockets<{ size_of::<Token>() }>,
    /// For each socket, when its current step began.
    since: Vec<Instant>,
    /// At a server, which sockets have sent the token.
    known: Vec<bool>,
    disconnecting: Vec<bool>,
    token: Token,
    setup: ConnectSetup,
    steps: StepTimings,
}

impl ConnectTransport for TcpConnectTransport {
    fn open(setup: &ConnectSetup, steps: &mut StepTimings) -> Result<Self, Fault> {
        let most = setup.capacity + SPARE_CONNECTIONS;
        Ok(Self {
            sockets: RecordSockets::new(most)?,
            since: vec![Instant::now(); most],
            known: vec![false; most],
            disconnecting: vec![false; most],
            token: setup.first_message.ok_or_else(|| Fault::unsupported("TCP needs a token"))?,
            setup: setup.clone(),
            steps: std::mem::take(steps),
        })
    }

    fn listen(&mut self, port: u16) -> Result<u16, Fault> {
        self.steps.time(Step::Listen, || self.sockets.listen(self.setup.address_with(port)))
    }

    fn prepare(&mut self) -> Result<(), Fault> {
        if self.setup.role == Role::Client {
            let address = self.setup.address;
            let socket = self.steps.time(Step::CreateSocket, || new_socket(address))?;
            rdma::socket::defer_port_choice(&socket)?;
            let bind = || socket.bind(&address.into()).map_err(|error| Fault::call("bind", error));
            self.steps.time(Step::BindAddress, bind)?;
            self.sockets.add(socket)?;
        }
        Ok(())
    }

    fn start_connect(&mut self, slot: usize, port: u16) -> Result<(), Fault> {
        self.since[slot] = Instant::now();
        self.sockets.connect(slot, self.setup.peer_with(port))
    }

    fn send_first(&mut self, slot: usize) -> Result<(), Fault> {
        self.since[slot] = Instant::now();
        self.sockets.send(slot, &self.token)
    }

    fn disconnect(&mut self, slot: usize) -> Result<bool, Fault> {
        (self.since[slot], self.disconnecting[slot]) = (Instant::now(), true);
        let closed = self.sockets.socket(slot)?.shutdown(Shutdown::Write);
        closed.map(|()| true).map_err(|error| Fault::call("shutdown", error))
    }

    fn next_event(&mut self) -> Result<Option<ConnectionEvent>, Fault> {
        let start = Instant::now();
        let Some((slot, change)) = self.sockets.next()? else { return Ok(None) };
        let event = match self.setup.role {
            Role::Client => self.as_client(slot, change),
            Role::Server => self.as_server(slot, change, start),
        };
        Ok(Some(event.unwrap_or_else(|fault| ConnectionEvent::Failed(slot, fault))))
    }

    fn sleep(&mut self, stop: &StopFlags) -> Result<(), Fault> {
        stop.sleep(&[self.sockets.as_fd()]);
        Ok(())
    }

    fn destroy(&mut self, slot: usize) {
        self.steps.time_drop(Step::CloseSocket, self.sockets.remove(slot));
    }

    fn close(self) -> StepTimings {
        self.steps
    }
}

impl TcpConnectTransport {
    fn as_client(
        &mut self,
        slot: usize,
        change: SocketEvent<16>,
    ) -> Result<ConnectionEvent, Fault> {
        let (step, event) = match change {
            SocketEvent::Connected => (Step::Handshake, ConnectionEvent::Established(slot)),
            SocketEvent::Record(echo) if echo == self.token => {
                (Step::FirstMessage, ConnectionEvent::Echoed(slot))
            }
            SocketEvent::Record(_) => {
                return Err(Fault::protocol("it answered with the wrong token"));
            }
            SocketEvent::Ended(None) => (Step::Disconnect, ConnectionEvent::Closed(slot)),
            SocketEvent::Ended(Some(fault)) => return Err(fault),
            SocketEvent::Accepted | SocketEvent::Nothing => return Ok(ConnectionEvent::Advanced),
        };
        // A close that we did not ask for is a failure, so its time is not recorded.
        if step != Step::Disconnect || self.disconnecting[slot] {
            self.steps.record(step, self.since[slot].elapsed());
        }
        Ok(event)
    }

    fn as_server(
        &mut self,
        slot: usize,
        change: SocketEvent<16>,
        start: Instant,
    ) -> Result<ConnectionEvent, Fault> {
        match change {
            SocketEvent::Accepted => self.steps.record(Step::Handshake, start.elapsed()),
            SocketEvent::Record(token) if token == self.token => {
                self.known[slot] = true;
                self.steps.time(Step::FirstMessage, || self.sockets.send(slot, &token))?;
                return Ok(ConnectionEvent::Established(slot));
            }
            SocketEvent::Record(_) => {
                self.sockets.remove(slot);
                return Ok(ConnectionEvent::Rejected);
            }
            // A client that stops early also closes sockets before it has sent the token, so this
            // is not counted as a rejection.
            SocketEvent::Ended(_) if !self.known[slot] => drop(self.sockets.remove(slot)),
            SocketEvent::Ended(Some(fault)) => return Err(fault),
            SocketEvent::Ended(None) => {
                self.disconnect(slot)?;
                self.steps.record(Step::Disconnect, self.since[slot].elapsed());
                return Ok(ConnectionEvent::Closed(slot));
            }
            SocketEvent::Connected | SocketEvent::Nothing => {}
        }
        Ok(ConnectionEvent::Advanced)
    }
}
