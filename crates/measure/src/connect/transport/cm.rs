//! Connections through rdma_cm.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use model::connect::Step;
use model::machine::LinkKind;
use model::path::Negotiated;
use model::{Fault, Role};
use rdma::cm::{self, CmEventKind, CmId, ConnectParams, EventChannel, PrivateData};

use super::queue_pairs::QueuePairs;
use super::{ConnectSetup, ConnectTransport, ConnectionEvent};
use crate::connect::steps::StepTimings;
use crate::stop::StopFlags;

/// The tag of an id that is not a connection.
const LISTENER: usize = usize::MAX;
/// Requests beyond the backlog are dropped, and come again only seconds later. The kernel lowers
/// this value to `net.rdma_ucm.max_backlog`.
const BACKLOG: u32 = 65_536;
/// The number of reads in flight that uDAPL asks for.
const READS: u8 = 4;
/// A server that has been idle for this long destroys the ids of its closed connections.
///
/// If its answer to a disconnect was lost, the kernel ignores the client's retries while the id
/// exists, and answers them once it is gone. Destroying ids sooner would add to the times of the
/// other disconnects.
const LINGER: Duration = Duration::from_secs(2);

struct Connection {
    id: CmId,
    /// When the current step began.
    since: Instant,
    disconnecting: bool,
}

/// Connects queue pairs through rdma_cm. All of a thread's connections share one event channel and
/// one completion queue.
pub struct CmTransport {
    connections: Vec<Option<Connection>>,
    /// At a UD server, the slot that was given to each of the client's ports.
    answered: HashMap<u16, usize>,
    /// At a server, the slots that are closed but still have their ids.
    closed: Vec<usize>,
    last_closed: Instant,
    listeners: Vec<CmId>,
    channel: Arc<EventChannel>,
    pairs: QueuePairs,
}

impl ConnectTransport for CmTransport {
    fn open(setup: &ConnectSetup, steps: &mut StepTimings) -> Result<Self, Fault> {
        let mut pairs = QueuePairs::open(setup, steps)?;
        let channel = EventChannel::new()?;
        // librdmacm opens the device for itself at the first bind. Do that now, outside the
        // timings.
        CmId::new(&channel, setup.qp_type, LISTENER)?.bind(setup.address)?;
        let (connections, listeners) = (Vec::with_capacity(setup.capacity), Vec::new());
        let answered = HashMap::with_capacity(if pairs.is_datagram() { setup.capacity } else { 0 });
        let (closed, last_closed) = (Vec::with_capacity(setup.capacity), Instant::now());
        pairs.steps = std::mem::take(steps);
        Ok(Self { connections, answered, closed, last_closed, listeners, channel, pairs })
    }

    fn listen(&mut self, port: u16) -> Result<u16, Fault> {
        let setup = &self.pairs.setup;
        self.pairs.steps.time(Step::Listen, || {
            let id = CmId::new(&self.channel, setup.qp_type, LISTENER)?;
            id.bind(setup.address_with(port))?;
            let port = id.listen(BACKLOG)?;
            self.listeners.push(id);
            Ok(port)
        })
    }

    fn prepare(&mut self) -> Result<(), Fault> {
        let setup = &self.pairs.setup;
        if setup.role == Role::Client {
            let slot = self.connections.len();
            let create = || CmId::new(&self.channel, setup.qp_type, slot);
            let id = self.pairs.steps.time(Step::CreateId, create)?;
            if let Some(class) = setup.service.tclass {
                id.set_traffic_class(class)?;
            }
            self.pairs.steps.time(Step::BindAddress, || id.bind(setup.address))?;
            self.connections.push(Some(Connection::new(id)));
        }
        self.pairs.prepare()
    }

    fn start_connect(&mut self, slot: usize, port: u16) -> Result<(), Fault> {
        let (peer, timeout) = (self.pairs.setup.peer_with(port), self.resolve_timeout());
        let connection = live(&mut self.connections, slot)?;
        connection.since = Instant::now();
        connection.id.resolve_address(peer, timeout)
    }

    fn send_first(&mut self, slot: usize) -> Result<(), Fault> {
        self.pairs.send(slot)
    }

    fn disconnect(&mut self, slot: usize) -> Result<bool, Fault> {
        if self.pairs.is_datagram() {
            return Ok(false);
        }
        // On iWARP, the error state would reset the connection. Its connection manager closes the
        // queue pair instead.
        match self.pairs.port.kind {
            LinkKind::Iwarp => self.pairs.mark_closing(slot)?,
            _ => self.pairs.stop(slot)?,
        }
        let connection = live(&mut self.connections, slot)?;
        (connection.since, connection.disconnecting) = (Instant::now(), true);
        connection.id.disconnect().map(|()| true)
    }

    fn next_event(&mut self) -> Result<Option<ConnectionEvent>, Fault> {
        if let Some(event) = self.pairs.next_event()? {
            return Ok(Some(event));
        }
        let Some(cm::CmEvent { tag, kind, data }) = self.channel.next_event()? else {
            if !self.closed.is_empty() && self.last_closed.elapsed() >= LINGER {
                while let Some(slot) = self.closed.pop() {
                    self.destroy(slot);
                }
            }
            return Ok(None);
        };
        let (slot, handled) = match kind {
            CmEventKind::Request { id, reads } => {
                (self.connections.len(), self.accept(id, reads, &data))
            }
            CmEventKind::Failed(fault) if tag == LISTENER => return Err(fault),
            _ if tag == LISTENER => return Ok(Some(ConnectionEvent::Advanced)),
            kind => (tag, self.advance(tag, kind, &data)),
        };
        Ok(Some(handled.unwrap_or_else(|fault| {
            // Destroying the id tells the other end, which would otherwise wait for its timeout.
            self.connections.get_mut(slot).and_then(Option::take);
            let _ = self.pairs.mark_closing(slot);
            ConnectionEvent::Failed(slot, fault)
        })))
    }

    fn sleep(&mut self, stop: &StopFlags) -> Result<(), Fault> {
        stop.sleep_on_queue(&self.pairs.completions, Some(self.channel.as_fd()))
    }

    fn destroy(&mut self, slot: usize) {
        self.pairs.destroy(slot);
        let connection = self.connections.get_mut(slot).and_then(Option::take);
        self.pairs.steps.time_drop(Step::DestroyId, connection);
    }

    fn close(self) -> StepTimings {
        self.pairs.close()
    }

    fn negotiated(&self) -> Option<Negotiated> {
        self.pairs.negotiated
    }
}

fn params(reads: u8, data: &[u8]) -> ConnectParams<'_> {
    ConnectParams { reads, waits_for_receives: false, data }
}

fn live(connections: &mut [Option<Connection>], slot: usize) -> Result<&mut Connection, Fault> {
    let connection = connections.get_mut(slot).and_then(Option::as_mut);
    connection.ok_or_else(|| Fault::peer_lost("a data connection had already failed"))
}

impl Connection {
    fn new(id: CmId) -> Self {
        Self { id, since: Instant::now(), disconnecting: false }
    }

    /// Records the time of `step`, and starts the clock for the next one.
    fn end_step(&mut self, step: Step, steps: &mut StepTimings) {
        let now = Instant::now();
        steps.record(step, now - std::mem::replace(&mut self.since, now));
    }
}

impl CmTransport {
    /// It is short enough for the kernel to report its own error before our deadline passes.
    fn resolve_timeout(&self) -> Duration {
        self.pairs.setup.timeout / 2
    }

    fn accept(
        &mut self,
        mut id: CmId,
        reads: u8,
        data: &PrivateData,
    ) -> Result<ConnectionEvent, Fault> {
        let slot = self.connections.len();
        let has_handshake_data = data.starts_with(&self.pairs.setup.handshake_data.request);
        // If our answer to a UD request was lost, the kernel reports the repeated request as a new
        // one.
        if let Some(&slot) = self.answered.get(&id.peer_port()).filter(|_| has_handshake_data) {
            id.accept_again(self.pairs.qp(slot)?.number(), &self.pairs.setup.handshake_data.reply)?;
            return Ok(ConnectionEvent::Advanced);
        }
        if slot == self.pairs.prepared() || !has_handshake_data {
            // A requester that has already gone needs no answer.
            let _ = id.reject();
            return Ok(ConnectionEvent::Rejected);
        }
        id.set_tag(slot);
        self.connections.push(Some(Connection::new(id)));
        let connection = live(&mut self.connections, slot)?;
        let reads = reads.min(self.pairs.most_reads);
        self.pairs.join_from(slot, &connection.id, reads)?;
        connection.since = Instant::now();
        let params = params(reads, &self.pairs.setup.handshake_data.reply);
        connection.id.accept(self.pairs.qp(slot)?, &params)?;
        if !self.pairs.is_datagram() {
            return Ok(ConnectionEvent::Advanced);
        }
        connection.end_step(Step::Handshake, &mut self.pairs.steps);
        self.answered.insert(connection.id.peer_port(), slot);
        Ok(ConnectionEvent::Established(slot))
    }

    fn advance(
        &mut self,
        slot: usize,
        kind: CmEventKind,
        data: &PrivateData,
    ) -> Result<ConnectionEvent, Fault> {
        let timeout = self.resolve_timeout();
        let (connection, pairs) = (live(&mut self.connections, slot)?, &mut self.pairs);
        let is_reply = matches!(
            kind,
            CmEventKind::Response { .. }
                | CmEventKind::DatagramReply { .. }
                | CmEventKind::Established
        );
        let reply = &pairs.setup.handshake_data.reply;
        if is_reply && pairs.setup.role == Role::Client && !data.starts_with(reply) {
            return Err(Fault::protocol("it accepted a connection with the wrong private data"));
        }
        match kind {
            CmEventKind::AddressResolved => {
                connection.end_step(Step::ResolveAddress, &mut pairs.steps);
                connection.id.resolve_route(timeout)?;
            }
            CmEventKind::RouteResolved => {
                connection.end_step(Step::ResolveRoute, &mut pairs.steps);
                let params =
                    params(READS.min(pairs.most_reads), &pairs.setup.handshake_data.request);
                connection.id.connect(pairs.qp(slot)?, &params)?;
            }
            CmEventKind::Response { reads } => {
                let waited = connection.since.elapsed();
                pairs.join_from(slot, &connection.id, reads.min(pairs.most_reads))?;
                let establishing = Instant::now();
                connection.id.establish()?;
                pairs.steps.record(Step::Handshake, waited + establishing.elapsed());
                return Ok(ConnectionEvent::Established(slot));
            }
            CmEventKind::DatagramReply { route, qpn, qkey } => {
                connection.end_step(Step::Handshake, &mut pairs.steps);
                pairs.address(slot, route, qpn, qkey)?;
                return Ok(ConnectionEvent::Established(slot));
            }
            CmEventKind::Established => {
                connection.end_step(Step::Handshake, &mut pairs.steps);
                pairs.finish_handshake(slot, &mut connection.id)?;
                return Ok(ConnectionEvent::Established(slot));
            }
            CmEventKind::Disconnected => {
                // If the other end began the disconnect, it waits for our answer. iWARP needs no
                // answer, and the call may fail there.
                if connection.disconnecting || self.disconnect(slot).is_ok() {
                    let connection = live(&mut self.connections, slot)?;
                    connection.end_step(Step::Disconnect, &mut self.pairs.steps);
                }
                if self.pairs.setup.role == Role::Server {
                    self.closed.push(slot);
                    self.last_closed = Instant::now();
                }
                return Ok(ConnectionEvent::Closed(slot));
            }
            CmEventKind::Failed(fault) => return Err(fault),
            CmEventKind::Request { .. } | CmEventKind::Other => {}
        }
        Ok(ConnectionEvent::Advanced)
    }
}
