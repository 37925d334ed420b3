//! Connections through uDAPL. Its calls each hide several steps: making an endpoint counts as
//! `create-qp`, and all from `dat_ep_connect` or `dat_cr_accept` to the event as `handshake`.

mod choice;

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub use choice::check_datagrams;
use model::connect::Step;
use model::fault::{Side, errno};
use model::path::Negotiated;
use model::{Fault, QpType, Role};
use protocol::Token;
use rdma::dat::{self, DatAdapter, Endpoints, EventDispatchers, ProtectionZone};
use rdma::verbs::{HostBuffer, UD_HEADER_BYTES};

use super::{Event, Setup, Transport};
use crate::connect::Steps;
use crate::stop::StopFlags;

/// The region begins with the message to send; a landing place for each slot follows.
const MESSAGE: Range<usize> = 0..size_of::<Token>();
const LANDING_BYTES: usize = 64;
/// Where to look for a free qualifier. scm adds 1,000, and so stays below the ephemeral ports.
/// `dat_psp_create_any` is of no use, as it loops for ever on any error but a taken port.
const QUALIFIERS: Range<u16> = 20_000..31_000;
const QUALIFIER_TRIES: usize = 64;
/// As long as [`StopFlags::sleep`]: uDAPL has no descriptor to give it.
const NAP: Duration = Duration::from_millis(20);
/// How long a teardown waits for the other end's next answer.
const GRACE: Duration = Duration::from_secs(1);

/// Endpoints whose peer has stopped answering, which cannot be freed quickly or safely. They are
/// kept until the kernel has given up on that peer, and a later test frees them.
static ABANDONED: Mutex<Vec<Endpoints>> = Mutex::new(Vec::new());

struct Connection {
    /// When the step now awaited began.
    since: Instant,
    established: bool,
    /// Server: the first message has come, which it can before the connection is announced.
    received: bool,
    /// From here on its completions are only flushes.
    closing: bool,
}

pub struct Dapl {
    endpoints: Endpoints,
    connections: Vec<Connection>,
    accepted: usize,
    /// Whether the endpoints may be freed, once teardown has begun.
    wound_down: Option<bool>,
    negotiated: Option<Negotiated>,
    provider: String,
    setup: Setup,
}

fn landing(slot: usize) -> Range<usize> {
    (slot + 1) * LANDING_BYTES..(slot + 2) * LANDING_BYTES
}

impl Dapl {
    /// Frees what earlier tests had to leave, as far as the provider has let go of it.
    pub fn free_abandoned() {
        ABANDONED.lock().unwrap().retain_mut(|endpoints| endpoints.wind_down() > 0);
    }
}

impl Transport for Dapl {
    fn open(setup: &Setup, steps: &mut Steps) -> Result<Self, Fault> {
        Self::free_abandoned();
        let choice::ProviderChoice { entry, settings, negotiated } = choice::choose(setup)?;
        let adapter = steps.time(Step::OpenDevice, || DatAdapter::open(&entry, &settings))?;
        if setup.port.is_some() && adapter.address() != Some(setup.address) {
            let wanted = setup.address.ip();
            return Err(Fault::unsupported(format!("in {entry} cannot use the address {wanted}")));
        }
        let zone = steps.time(Step::AllocPd, || ProtectionZone::new(adapter))?;
        let (capacity, messages) = (setup.capacity, setup.first_message.is_some());
        let queues = steps
            .time(Step::CreateCq, || EventDispatchers::new(zone, capacity, messages, setup.wait))?;
        let mut endpoints = Endpoints::new(queues, setup.qp_type, capacity);
        if let Some(message) = setup.first_message {
            let bytes = landing(capacity).start;
            let mut buffer = HostBuffer::new(bytes)?;
            buffer.write(MESSAGE.start, &message);
            steps.time(Step::RegisterMemory, || endpoints.register(buffer, bytes))?;
        }
        let (connections, setup) = (Vec::with_capacity(capacity), setup.clone());
        Ok(Self {
            endpoints,
            connections,
            accepted: 0,
            wound_down: None,
            negotiated,
            provider: entry.name,
            setup,
        })
    }

    fn listen(&mut self, port: u16, steps: &mut Steps) -> Result<u16, Fault> {
        let mut tries = if port == 0 { QUALIFIER_TRIES } else { 1 };
        loop {
            let any = u16::from_ne_bytes(crate::random()) % QUALIFIERS.len() as u16;
            let port = if port == 0 { QUALIFIERS.start + any } else { port };
            tries -= 1;
            match steps.time(Step::Listen, || self.endpoints.listen(port)) {
                Err(Fault::Call { errno: errno::EADDRINUSE, .. }) if tries > 0 => {}
                listening => return listening.map(|()| port),
            }
        }
    }

    fn prepare(&mut self, steps: &mut Steps) -> Result<(), Fault> {
        steps.time(Step::CreateQp, || self.endpoints.add())?;
        let (slot, since) = (self.connections.len(), Instant::now());
        self.connections.push(Connection {
            since,
            established: false,
            received: false,
            closing: false,
        });
        match self.setup.first_message {
            Some(_) => self.endpoints.post(slot, Side::Recv, landing(slot)),
            None => Ok(()),
        }
    }

    fn dial(&mut self, slot: usize, port: u16, _: &mut Steps) -> Result<(), Fault> {
        self.connections[slot].since = Instant::now();
        self.endpoints.connect(slot, (self.setup.peer_address, port), &self.setup.greeting.request)
    }

    fn send_first(&mut self, slot: usize) -> Result<(), Fault> {
        self.connections[slot].since = Instant::now();
        self.endpoints.post(slot, Side::Send, MESSAGE)
    }

    fn hang_up(&mut self, slot: usize, _: &mut Steps) -> Result<bool, Fault> {
        if self.is_datagram() {
            return Ok(false);
        }
        let connection = &mut self.connections[slot];
        (connection.since, connection.closing) = (Instant::now(), true);
        self.endpoints.disconnect(slot).map(|()| true)
    }

    fn next_event(&mut self, steps: &mut Steps) -> Result<Option<Event>, Fault> {
        let Some(event) = self.endpoints.next_event()? else { return Ok(None) };
        let (slot, handled) = match event {
            dat::EndpointEvent::Request => (self.accepted, self.accept()),
            dat::EndpointEvent::Established(slot) => (slot, self.establish(slot, steps)),
            dat::EndpointEvent::Transfer(slot, side, bytes) => {
                (slot, self.complete(slot, side, bytes, steps))
            }
            dat::EndpointEvent::Failed(slot, fault) => (slot, Err(fault)),
            dat::EndpointEvent::Disconnected(slot) => {
                // At the server the provider has answered by itself, which leaves nothing to time.
                let connection = &mut self.connections[slot];
                if std::mem::replace(&mut connection.closing, true) {
                    steps.record(Step::Disconnect, connection.since.elapsed());
                }
                (slot, Ok(Event::Closed(slot)))
            }
        };
        Ok(Some(handled.unwrap_or_else(|fault| Event::Failed(slot, fault))))
    }

    fn sleep(&mut self, _: &StopFlags) -> Result<(), Fault> {
        self.endpoints.queues().sleep(NAP);
        Ok(())
    }

    fn destroy(&mut self, slot: usize, steps: &mut Steps) {
        let may_free = self.wind_down();
        let start = Instant::now();
        if may_free && self.endpoints.remove(slot) {
            steps.record(Step::DestroyQp, start.elapsed());
        }
    }

    fn close(mut self, steps: &mut Steps) {
        if !self.wind_down() {
            return ABANDONED.lock().unwrap().push(self.endpoints);
        }
        if self.setup.first_message.is_some() {
            timed(steps, Step::DeregisterMemory, || self.endpoints.deregister());
        }
        let queues = self.endpoints.free();
        let zone = timed(steps, Step::DestroyCq, || queues.free());
        let adapter = timed(steps, Step::DeallocPd, || zone.free());
        steps.time_drop(Step::CloseDevice, Some(adapter));
    }

    fn address(&self) -> Option<SocketAddr> {
        self.endpoints.adapter().address()
    }

    fn provider(&self) -> Option<String> {
        Some(self.provider.clone())
    }

    fn negotiated(&self) -> Option<Negotiated> {
        self.negotiated
    }
}

impl Dapl {
    fn is_datagram(&self) -> bool {
        self.setup.qp_type == QpType::Ud
    }

    fn accept(&mut self) -> Result<Event, Fault> {
        let (slot, greeting) = (self.accepted, &self.setup.greeting);
        let is_welcome = self.endpoints.private_data().starts_with(&greeting.request);
        let Some(connection) = self.connections.get_mut(slot).filter(|_| is_welcome) else {
            return Ok(Event::Stranger);
        };
        self.accepted += 1;
        connection.since = Instant::now();
        self.endpoints.accept(slot, &greeting.reply).map(|()| Event::Advanced)
    }

    fn establish(&mut self, slot: usize, steps: &mut Steps) -> Result<Event, Fault> {
        let is_right = self.endpoints.private_data().starts_with(&self.setup.greeting.reply);
        if self.setup.role == Role::Client && !is_right {
            return Err(Fault::protocol("it accepted a connection with the wrong private data"));
        }
        let connection = &mut self.connections[slot];
        steps.record(Step::Handshake, connection.since.elapsed());
        connection.established = true;
        if connection.received {
            self.send_first(slot)?;
        }
        Ok(Event::Established(slot))
    }

    fn complete(
        &mut self,
        slot: usize,
        side: Side,
        bytes: Result<usize, Fault>,
        steps: &mut Steps,
    ) -> Result<Event, Fault> {
        let Connection { since, established, closing, .. } = self.connections[slot];
        let bytes = match bytes {
            Ok(bytes) => bytes,
            Err(_) if closing => return Ok(Event::Advanced),
            // The provider flushes first, and only then tells how the connection ended.
            Err(Fault::DatEvent { event }) if event == "DAT_DTO_ERR_FLUSHED" => {
                return Ok(Event::Advanced);
            }
            Err(fault) => return Err(fault),
        };
        match (self.setup.role, side) {
            (Role::Client, Side::Send) => {}
            (_, Side::Recv) if !self.holds_token(slot, bytes) => return self.ignore_stranger(slot),
            (Role::Server, Side::Recv) if established => self.send_first(slot)?,
            (Role::Server, Side::Recv) => self.connections[slot].received = true,
            (Role::Client, Side::Recv) | (Role::Server, Side::Send) => {
                steps.record(Step::FirstMessage, since.elapsed());
                return Ok(Event::Echoed(slot));
            }
        }
        Ok(Event::Advanced)
    }

    fn holds_token(&self, slot: usize, bytes: usize) -> bool {
        let header = if self.is_datagram() { UD_HEADER_BYTES } else { 0 };
        let mut got = Token::default();
        if let Some(buffer) = self.endpoints.buffer() {
            buffer.read(landing(slot).start + header, &mut got);
        }
        bytes == header + got.len() && Some(got) == self.setup.first_message
    }

    /// Anyone may send to a UD endpoint, but only the peer to a connected one.
    fn ignore_stranger(&mut self, slot: usize) -> Result<Event, Fault> {
        if self.is_datagram() {
            return self.endpoints.post(slot, Side::Recv, landing(slot)).map(|()| Event::Stranger);
        }
        Err(Fault::Corrupt { what: "a connection's first message is not what was sent".into() })
    }

    /// Ends all that a failed round has left, at once rather than one by one as freeing would.
    /// Returns whether the other end answered for all.
    fn wind_down(&mut self) -> bool {
        let endpoints = &mut self.endpoints;
        *self.wound_down.get_or_insert_with(|| {
            let (mut left, mut since) = (usize::MAX, Instant::now());
            loop {
                match endpoints.wind_down() {
                    0 => return true,
                    fewer if fewer < left => (left, since) = (fewer, Instant::now()),
                    _ if since.elapsed() >= GRACE => return false,
                    _ => endpoints.queues().sleep(NAP),
                }
            }
        })
    }
}

fn timed<T>(steps: &mut Steps, step: Step, call: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = call();
    steps.record(step, start.elapsed());
    result
}
