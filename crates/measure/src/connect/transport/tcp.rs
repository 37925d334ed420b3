//! Plain TCP connections, as the figure to compare with and for machines with no RDMA.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::Instant;

use model::connect::Step;
use model::{Fault, Role};
use protocol::Token;

use super::{Event, Setup, Transport};
use crate::connect::Steps;
use crate::sockets::{News, STRANGERS, Sockets, new_socket};
use crate::stop::StopFlags;

pub struct Tcp {
    sockets: Sockets<{ size_of::<Token>() }>,
    /// When the step now awaited began, for each socket.
    since: Vec<Instant>,
    /// Server: which sockets have presented the token.
    known: Vec<bool>,
    hung_up: Vec<bool>,
    token: Token,
    setup: Setup,
}

impl Transport for Tcp {
    fn open(setup: &Setup, _: &mut Steps) -> Result<Self, Fault> {
        let most = setup.capacity + STRANGERS;
        Ok(Self {
            sockets: Sockets::new(most)?,
            since: vec![Instant::now(); most],
            known: vec![false; most],
            hung_up: vec![false; most],
            token: setup.first_message.ok_or_else(|| Fault::unsupported("TCP needs a token"))?,
            setup: setup.clone(),
        })
    }

    fn listen(&mut self, port: u16, steps: &mut Steps) -> Result<u16, Fault> {
        steps.time(Step::Listen, || self.sockets.listen(self.setup.address_with(port)))
    }

    fn prepare(&mut self, steps: &mut Steps) -> Result<(), Fault> {
        if self.setup.role == Role::Client {
            let address = self.setup.address;
            let socket = steps.time(Step::CreateSocket, || new_socket(address))?;
            rdma::socket::defer_port_choice(&socket)?;
            let bind = || socket.bind(&address.into()).map_err(|error| Fault::call("bind", error));
            steps.time(Step::BindAddress, bind)?;
            self.sockets.add(socket)?;
        }
        Ok(())
    }

    fn dial(&mut self, slot: usize, port: u16, _: &mut Steps) -> Result<(), Fault> {
        self.since[slot] = Instant::now();
        self.sockets.connect(slot, self.setup.peer_with(port))
    }

    fn send_first(&mut self, slot: usize) -> Result<(), Fault> {
        self.since[slot] = Instant::now();
        self.sockets.send(slot, &self.token)
    }

    fn hang_up(&mut self, slot: usize, _: &mut Steps) -> Result<bool, Fault> {
        (self.since[slot], self.hung_up[slot]) = (Instant::now(), true);
        let closed = self.sockets.socket(slot)?.shutdown(Shutdown::Write);
        closed.map(|()| true).map_err(|error| Fault::call("shutdown", error))
    }

    fn next_event(&mut self, steps: &mut Steps) -> Result<Option<Event>, Fault> {
        let start = Instant::now();
        let Some((slot, news)) = self.sockets.next()? else { return Ok(None) };
        let event = match self.setup.role {
            Role::Client => self.as_client(slot, news, steps),
            Role::Server => self.as_server(slot, news, start, steps),
        };
        Ok(Some(event.unwrap_or_else(|fault| Event::Failed(slot, fault))))
    }

    fn sleep(&mut self, watch: &StopFlags) -> Result<(), Fault> {
        watch.sleep(&[self.sockets.as_fd()]);
        Ok(())
    }

    fn destroy(&mut self, slot: usize, steps: &mut Steps) {
        steps.time_drop(Step::CloseSocket, self.sockets.remove(slot));
    }

    fn close(self, _: &mut Steps) {}
}

impl Tcp {
    fn as_client(&self, slot: usize, news: News<16>, steps: &mut Steps) -> Result<Event, Fault> {
        let (step, event) = match news {
            News::Connected => (Step::Handshake, Event::Established(slot)),
            News::Record(echo) if echo == self.token => (Step::FirstMessage, Event::Echoed(slot)),
            News::Record(_) => return Err(Fault::protocol("it answered with the wrong token")),
            News::Ended(None) => (Step::Disconnect, Event::Closed(slot)),
            News::Ended(Some(fault)) => return Err(fault),
            News::Accepted | News::Nothing => return Ok(Event::Advanced),
        };
        // A close that we did not ask for is a failure, and leaves no figure.
        if step != Step::Disconnect || self.hung_up[slot] {
            steps.record(step, self.since[slot].elapsed());
        }
        Ok(event)
    }

    fn as_server(
        &mut self,
        slot: usize,
        news: News<16>,
        start: Instant,
        steps: &mut Steps,
    ) -> Result<Event, Fault> {
        match news {
            News::Accepted => steps.record(Step::Handshake, start.elapsed()),
            News::Record(token) if token == self.token => {
                self.known[slot] = true;
                steps.time(Step::FirstMessage, || self.sockets.send(slot, &token))?;
                return Ok(Event::Established(slot));
            }
            News::Record(_) => {
                self.sockets.remove(slot);
                return Ok(Event::Stranger);
            }
            // The client ends the test this way too, so it is not counted as a stranger.
            News::Ended(_) if !self.known[slot] => drop(self.sockets.remove(slot)),
            News::Ended(Some(fault)) => return Err(fault),
            News::Ended(None) => {
                self.hang_up(slot, steps)?;
                steps.record(Step::Disconnect, self.since[slot].elapsed());
                return Ok(Event::Closed(slot));
            }
            News::Connected | News::Nothing => {}
        }
        Ok(Event::Advanced)
    }
}
