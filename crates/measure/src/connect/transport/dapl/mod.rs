//! Connections through uDAPL.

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
use rdma::dat::{DatAdapter, EndpointEvent, Endpoints, EventDispatchers, ProtectionZone};

use super::first_message::{self, MESSAGE, landing};
use super::{ConnectSetup, ConnectTransport, ConnectionEvent};
use crate::connect::steps::StepTimings;
use crate::stop::StopFlags;

/// Where to look for a free connection qualifier. The scm provider listens on the qualifier plus
/// 1,000, which is still below the ephemeral ports. We avoid `dat_psp_create_any`, because it loops
/// for ever on any error other than a port in use.
const QUALIFIERS: Range<u16> = 20_000..31_000;
const QUALIFIER_TRIES: usize = 64;
/// The same as in [`StopFlags::sleep`]. We cannot use that, because uDAPL has no descriptor to wait
/// on.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// How long a teardown waits for the other end's next answer.
const TEARDOWN_WAIT: Duration = Duration::from_secs(1);

/// Endpoints whose peer has stopped answering. They cannot be freed quickly or safely until the
/// kernel has given up on that peer, so a later test frees them.
static ABANDONED: Mutex<Vec<Endpoints>> = Mutex::new(Vec::new());

struct Connection {
    /// When the current step began.
    since: Instant,
    established: bool,
    /// At a server, the first message has arrived. That can happen before the connection is
    /// reported as established.
    received: bool,
    /// The connection is being closed, so a failed completion is only a flush.
    closing: bool,
}

/// Connects endpoints through uDAPL.
///
/// Each of its calls hides several steps. Making an endpoint is recorded as `create-qp`. The time
/// from `dat_ep_connect` or `dat_cr_accept` until its event is recorded as `handshake`.
pub struct DaplTransport {
    endpoints: Endpoints,
    connections: Vec<Connection>,
    accepted: usize,
    /// Whether the endpoints may be freed. It is `None` until the teardown begins.
    wound_down: Option<bool>,
    negotiated: Option<Negotiated>,
    provider: String,
    setup: ConnectSetup,
    steps: StepTimings,
}

impl DaplTransport {
    /// Frees the endpoints that earlier tests had to leave behind, if the provider has finished
    /// with them. A long-running server calls this from time to time.
    pub fn free_abandoned() {
        ABANDONED.lock().unwrap().retain_mut(|endpoints| endpoints.wind_down() > 0);
    }
}

impl ConnectTransport for DaplTransport {
    fn open(setup: &ConnectSetup, steps: &mut StepTimings) -> Result<Self, Fault> {
        Self::free_abandoned();
        let choice::ProviderChoice { entry, settings, negotiated } = choice::choose(setup)?;
        log::debug!("opening {entry} with the settings {settings:?}");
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
            let buffer = first_message::buffer(message, capacity)?;
            steps.time(Step::RegisterMemory, || endpoints.register(buffer, bytes))?;
        }
        let (connections, setup) = (Vec::with_capacity(capacity), setup.clone());
        let (provider, steps) = (entry.name, std::mem::take(steps));
        Ok(Self {
            endpoints,
            connections,
            accepted: 0,
            wound_down: None,
            negotiated,
            provider,
            setup,
            steps,
        })
    }

    fn listen(&mut self, port: u16) -> Result<u16, Fault> {
        let mut tries = if port == 0 { QUALIFIER_TRIES } else { 1 };
        loop {
            let any = u16::from_ne_bytes(crate::random()) % QUALIFIERS.len() as u16;
            let port = if port == 0 { QUALIFIERS.start + any } else { port };
            tries -= 1;
            match self.steps.time(Step::Listen, || self.endpoints.listen(port)) {
                Err(Fault::Call { errno: errno::EADDRINUSE, .. }) if tries > 0 => {}
                listening => return listening.map(|()| port),
            }
        }
    }

    fn prepare(&mut self) -> Result<(), Fault> {
        self.steps.time(Step::CreateQp, || self.endpoints.add())?;
        let (slot, since) = (self.connections.len(), Instant::now());
        let connection = Connection { since, established: false, received: false, closing: false };
        self.connections.push(connection);
        match self.setup.first_message {
            Some(_) => self.endpoints.post(slot, Side::Recv, landing(slot)),
            None => Ok(()),
        }
    }

    fn start_connect(&mut self, slot: usize, port: u16) -> Result<(), Fault> {
        self.connections[slot].since = Instant::now();
        let data = &self.setup.handshake_data.request;
        self.endpoints.connect(slot, (self.setup.peer_address, port), data)
    }

    fn send_first(&mut self, slot: usize) -> Result<(), Fault> {
        self.connections[slot].since = Instant::now();
        self.endpoints.post(slot, Side::Send, MESSAGE)
    }

    fn disconnect(&mut self, slot: usize) -> Result<bool, Fault> {
        if self.is_datagram() {
            return Ok(false);
        }
        let connection = &mut self.connections[slot];
        (connection.since, connection.closing) = (Instant::now(), true);
        self.endpoints.disconnect(slot).map(|()| true)
    }

    fn next_event(&mut self) -> Result<Option<ConnectionEvent>, Fault> {
        let Some(event) = self.endpoints.next_event()? else { return Ok(None) };
        let (slot, handled) = match event {
            EndpointEvent::Request => (self.accepted, self.accept()),
            EndpointEvent::Established(slot) => (slot, self.establish(slot)),
            EndpointEvent::Transfer(slot, side, bytes) => (slot, self.complete(slot, side, bytes)),
            EndpointEvent::Failed(slot, fault) => (slot, Err(fault)),
            EndpointEvent::Disconnected(slot) => {
                // At the server the provider has answered by itself, which leaves nothing to time.
                let connection = &mut self.connections[slot];
                if std::mem::replace(&mut connection.closing, true) {
                    self.steps.record(Step::Disconnect, connection.since.elapsed());
                }
                (slot, Ok(ConnectionEvent::Closed(slot)))
            }
        };
        Ok(Some(handled.unwrap_or_else(|fault| ConnectionEvent::Failed(slot, fault))))
    }

    fn sleep(&mut self, _: &StopFlags) -> Result<(), Fault> {
        self.endpoints.queues().sleep(LONGEST_SLEEP);
        Ok(())
    }

    fn destroy(&mut self, slot: usize) {
        let may_free = self.wind_down();
        let start = Instant::now();
        if may_free && self.endpoints.remove(slot) {
            self.steps.record(Step::DestroyQp, start.elapsed());
        }
    }

    fn close(mut self) -> StepTimings {
        if !self.wind_down() {
            ABANDONED.lock().unwrap().push(self.endpoints);
            return self.steps;
        }
        let mut steps = self.steps;
        if self.setup.first_message.is_some() {
            steps.time_always(Step::DeregisterMemory, || self.endpoints.deregister());
        }
        let queues = self.endpoints.free();
        let zone = steps.time_always(Step::DestroyCq, || queues.free());
        let adapter = steps.time_always(Step::DeallocPd, || zone.free());
        steps.time_drop(Step::CloseDevice, Some(adapter));
        steps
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

impl DaplTransport {
    fn is_datagram(&self) -> bool {
        self.setup.qp_type == QpType::Ud
    }

    fn accept(&mut self) -> Result<ConnectionEvent, Fault> {
        let (slot, handshake_data) = (self.accepted, &self.setup.handshake_data);
        let has_handshake_data = self.endpoints.private_data().starts_with(&handshake_data.request);
        let Some(connection) = self.connections.get_mut(slot).filter(|_| has_handshake_data) else {
            return Ok(ConnectionEvent::Rejected);
        };
        self.accepted += 1;
        connection.since = Instant::now();
        self.endpoints.accept(slot, &handshake_data.reply).map(|()| ConnectionEvent::Advanced)
    }

    fn establish(&mut self, slot: usize) -> Result<ConnectionEvent, Fault> {
        let is_right = self.endpoints.private_data().starts_with(&self.setup.handshake_data.reply);
        if self.setup.role == Role::Client && !is_right {
            return Err(Fault::protocol("it accepted a connection with the wrong private data"));
        }
        let connection = &mut self.connections[slot];
        self.steps.record(Step::Handshake, connection.since.elapsed());
        connection.established = true;
        if connection.received {
            self.send_first(slot)?;
        }
        Ok(ConnectionEvent::Established(slot))
    }

    fn complete(
        &mut self,
        slot: usize,
        side: Side,
        bytes: Result<usize, Fault>,
    ) -> Result<ConnectionEvent, Fault> {
        let Connection { since, established, closing, .. } = self.connections[slot];
        let bytes = match bytes {
            Ok(bytes) => bytes,
            Err(_) if closing => return Ok(ConnectionEvent::Advanced),
            // The provider flushes first, and only then tells how the connection ended.
            Err(Fault::DatEvent { event }) if event == "DAT_DTO_ERR_FLUSHED" => {
                return Ok(ConnectionEvent::Advanced);
            }
            Err(fault) => return Err(fault),
        };
        let is_ours = || first_message::is_ours(&self.setup, self.endpoints.buffer(), slot, bytes);
        match (self.setup.role, side) {
            (Role::Client, Side::Send) => {}
            (_, Side::Recv) if !is_ours()? => {
                self.endpoints.post(slot, Side::Recv, landing(slot))?;
                return Ok(ConnectionEvent::Rejected);
            }
            (Role::Server, Side::Recv) if established => self.send_first(slot)?,
            (Role::Server, Side::Recv) => self.connections[slot].received = true,
            (Role::Client, Side::Recv) | (Role::Server, Side::Send) => {
                self.steps.record(Step::FirstMessage, since.elapsed());
                return Ok(ConnectionEvent::Echoed(slot));
            }
        }
        Ok(ConnectionEvent::Advanced)
    }

    /// Disconnects everything that a failed round has left open, all at once. Freeing would do that
    /// one at a time. Returns whether the other end answered every disconnect.
    fn wind_down(&mut self) -> bool {
        let endpoints = &mut self.endpoints;
        *self.wound_down.get_or_insert_with(|| {
            let (mut left, mut since) = (usize::MAX, Instant::now());
            loop {
                match endpoints.wind_down() {
                    0 => return true,
                    fewer if fewer < left => (left, since) = (fewer, Instant::now()),
                    _ if since.elapsed() >= TEARDOWN_WAIT => return false,
                    _ => endpoints.queues().sleep(LONGEST_SLEEP),
                }
            }
        })
    }
}
