//! Connections through rdma_cm: one event channel and one completion queue for them all.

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
use super::{Event, Setup, Transport};
use crate::connect::Steps;
use crate::stop::StopFlags;

/// The tag of ids that are no connection.
const LISTENER: usize = usize::MAX;
/// Requests past the backlog are dropped unanswered and come again only seconds later. The kernel
/// lowers this to `net.rdma_ucm.max_backlog`.
const BACKLOG: u32 = 65_536;
/// Reads in flight, as uDAPL asks for.
const READS: u8 = 4;
/// If the answer to a disconnect is lost, the kernel ignores the repeats for as long as the id
/// lives, and answers them once it is gone. So a server that has been idle for this long destroys
/// the ids that it has closed. Sooner, that would be timed as part of the other disconnects.
const LINGER: Duration = Duration::from_secs(2);

struct Connection {
    id: CmId,
    /// When the step now awaited began.
    since: Instant,
    hung_up: bool,
}

pub struct Cm {
    connections: Vec<Option<Connection>>,
    /// UD server: the slot given to each of the client's ports.
    answered: HashMap<u16, usize>,
    /// Server: slots that are closed but still have their ids, and when the last of them closed.
    closed: Vec<usize>,
    last_closed: Instant,
    listeners: Vec<CmId>,
    channel: Arc<EventChannel>,
    pairs: QueuePairs,
}

impl Transport for Cm {
    fn open(setup: &Setup, steps: &mut Steps) -> Result<Self, Fault> {
        let pairs = QueuePairs::open(setup, steps)?;
        let channel = EventChannel::new()?;
        // librdmacm opens the device for itself at the first bind: keep that out of the timings.
        CmId::new(&channel, setup.qp_type, LISTENER)?.bind(setup.address)?;
        let connections = Vec::with_capacity(setup.capacity);
        let answered = HashMap::with_capacity(if pairs.is_datagram() { setup.capacity } else { 0 });
        let (closed, last_closed) = (Vec::with_capacity(setup.capacity), Instant::now());
        Ok(Self {
            connections,
            answered,
            closed,
            last_closed,
            listeners: Vec::new(),
            channel,
            pairs,
        })
    }

    fn listen(&mut self, port: u16, steps: &mut Steps) -> Result<u16, Fault> {
        let setup = &self.pairs.setup;
        steps.time(Step::Listen, || {
            let id = CmId::new(&self.channel, setup.qp_type, LISTENER)?;
            id.bind(setup.address_with(port))?;
            let port = id.listen(BACKLOG)?;
            self.listeners.push(id);
            Ok(port)
        })
    }

    fn prepare(&mut self, steps: &mut Steps) -> Result<(), Fault> {
        let setup = &self.pairs.setup;
        if setup.role == Role::Client {
            let slot = self.connections.len();
            let id =
                steps.time(Step::CreateId, || CmId::new(&self.channel, setup.qp_type, slot))?;
            if let Some(class) = setup.service.tclass {
                id.set_traffic_class(class)?;
            }
            steps.time(Step::BindAddress, || id.bind(setup.address))?;
            self.connections.push(Some(Connection { id, since: Instant::now(), hung_up: false }));
        }
        self.pairs.prepare(steps)
    }

    fn dial(&mut self, slot: usize, port: u16, _: &mut Steps) -> Result<(), Fault> {
        let (peer, timeout) = (self.pairs.setup.peer_with(port), self.resolve_timeout());
        let connection = live(&mut self.connections, slot)?;
        connection.since = Instant::now();
        connection.id.resolve_address(peer, timeout)
    }

    fn send_first(&mut self, slot: usize) -> Result<(), Fault> {
        self.pairs.send(slot)
    }

    fn hang_up(&mut self, slot: usize, steps: &mut Steps) -> Result<bool, Fault> {
        if self.pairs.is_datagram() {
            return Ok(false);
        }
        // On iWARP the error state would reset the connection; its manager closes the queue pair.
        match self.pairs.port.kind {
            LinkKind::Iwarp => self.pairs.mark_closing(slot)?,
            _ => self.pairs.stop(slot, steps)?,
        }
        let connection = live(&mut self.connections, slot)?;
        (connection.since, connection.hung_up) = (Instant::now(), true);
        connection.id.disconnect().map(|()| true)
    }

    fn next_event(&mut self, steps: &mut Steps) -> Result<Option<Event>, Fault> {
        if let Some(event) = self.pairs.next_event(steps)? {
            return Ok(Some(event));
        }
        let Some(cm::CmEvent { tag, kind, data }) = self.channel.next_event()? else {
            if !self.closed.is_empty() && self.last_closed.elapsed() >= LINGER {
                while let Some(slot) = self.closed.pop() {
                    self.destroy(slot, steps);
                }
            }
            return Ok(None);
        };
        let (slot, handled) = match kind {
            CmEventKind::Request { id, reads } => {
                (self.connections.len(), self.accept(id, reads, &data, steps))
            }
            CmEventKind::Failed(fault) if tag == LISTENER => return Err(fault),
            _ if tag == LISTENER => return Ok(Some(Event::Advanced)),
            kind => (tag, self.advance(tag, kind, &data, steps)),
        };
        Ok(Some(handled.unwrap_or_else(|fault| {
            // Destroying the id tells the other end, which would otherwise wait for its timeout.
            self.connections.get_mut(slot).and_then(Option::take);
            let _ = self.pairs.mark_closing(slot);
            Event::Failed(slot, fault)
        })))
    }

    fn sleep(&mut self, watch: &StopFlags) -> Result<(), Fault> {
        self.pairs.sleep(self.channel.as_fd(), watch)
    }

    fn destroy(&mut self, slot: usize, steps: &mut Steps) {
        self.pairs.destroy(slot, steps);
        steps.time_drop(Step::DestroyId, self.connections.get_mut(slot).and_then(Option::take));
    }

    fn close(self, steps: &mut Steps) {
        self.pairs.close(steps);
    }

    fn negotiated(&self) -> Option<Negotiated> {
        self.pairs.negotiated
    }
}

fn offer(qpn: u32, reads: u8, data: &[u8]) -> ConnectParams<'_> {
    ConnectParams { qpn, reads, waits_for_receives: false, data }
}

fn live(connections: &mut [Option<Connection>], slot: usize) -> Result<&mut Connection, Fault> {
    let connection = connections.get_mut(slot).and_then(Option::as_mut);
    connection.ok_or_else(|| Fault::peer_lost("a data connection had already failed"))
}

impl Connection {
    /// Ends `step` and begins the next.
    fn lap(&mut self, step: Step, steps: &mut Steps) {
        let now = Instant::now();
        steps.record(step, now - std::mem::replace(&mut self.since, now));
    }
}

impl Cm {
    /// Short enough that the kernel's own verdict comes before our deadline.
    fn resolve_timeout(&self) -> Duration {
        self.pairs.setup.timeout / 2
    }

    fn accept(
        &mut self,
        mut id: CmId,
        reads: u8,
        data: &PrivateData,
        steps: &mut Steps,
    ) -> Result<Event, Fault> {
        let slot = self.connections.len();
        let is_greeted = data.starts_with(&self.pairs.setup.greeting.request);
        // If our reply is lost the request comes again, and the kernel takes it for a new one.
        if let Some(&slot) = self.answered.get(&id.peer_port()).filter(|_| is_greeted) {
            let qpn = self.pairs.number(slot)?;
            id.accept(&offer(qpn, 0, &self.pairs.setup.greeting.reply))?;
            return Ok(Event::Advanced);
        }
        if slot == self.pairs.prepared() || !is_greeted {
            // A requester that has already gone needs no answer.
            let _ = id.reject();
            return Ok(Event::Stranger);
        }
        id.set_tag(slot);
        let connection = Connection { id, since: Instant::now(), hung_up: false };
        self.connections.push(Some(connection));
        let connection = live(&mut self.connections, slot)?;
        let reads = reads.min(self.pairs.most_reads);
        if connection.id.needs_loan() {
            self.pairs.lend(slot, &mut connection.id)?;
        } else if !self.pairs.is_datagram() {
            self.pairs.join(
                slot,
                |state| Ok(connection.id.transition(state)?.with_reads(reads)),
                steps,
            )?;
        }
        let qpn = self.pairs.number(slot)?;
        connection.since = Instant::now();
        connection.id.accept(&offer(qpn, reads, &self.pairs.setup.greeting.reply))?;
        if !self.pairs.is_datagram() {
            return Ok(Event::Advanced);
        }
        connection.lap(Step::Handshake, steps);
        self.answered.insert(connection.id.peer_port(), slot);
        Ok(Event::Established(slot))
    }

    fn advance(
        &mut self,
        slot: usize,
        kind: CmEventKind,
        data: &PrivateData,
        steps: &mut Steps,
    ) -> Result<Event, Fault> {
        let timeout = self.resolve_timeout();
        let (connection, pairs) = (live(&mut self.connections, slot)?, &mut self.pairs);
        let is_reply = matches!(
            kind,
            CmEventKind::Response { .. }
                | CmEventKind::DatagramReply { .. }
                | CmEventKind::Established
        );
        if is_reply
            && pairs.setup.role == Role::Client
            && !data.starts_with(&pairs.setup.greeting.reply)
        {
            return Err(Fault::protocol("it accepted a connection with the wrong private data"));
        }
        match kind {
            CmEventKind::AddressResolved => {
                connection.lap(Step::ResolveAddress, steps);
                connection.id.resolve_route(timeout)?;
            }
            CmEventKind::RouteResolved => {
                let (qpn, reads) = (pairs.number(slot)?, READS.min(pairs.most_reads));
                if connection.id.needs_loan() {
                    pairs.lend(slot, &mut connection.id)?;
                }
                connection.lap(Step::ResolveRoute, steps);
                connection.id.connect(&offer(qpn, reads, &pairs.setup.greeting.request))?;
            }
            CmEventKind::Response { reads } => {
                let waited = connection.since.elapsed();
                let reads = reads.min(pairs.most_reads);
                pairs.join(
                    slot,
                    |state| Ok(connection.id.transition(state)?.with_reads(reads)),
                    steps,
                )?;
                let establishing = Instant::now();
                connection.id.establish()?;
                steps.record(Step::Handshake, waited + establishing.elapsed());
                return Ok(Event::Established(slot));
            }
            CmEventKind::DatagramReply { route, qpn, qkey } => {
                connection.lap(Step::Handshake, steps);
                pairs.address(slot, route, qpn, qkey, steps)?;
                return Ok(Event::Established(slot));
            }
            CmEventKind::Established => {
                connection.lap(Step::Handshake, steps);
                pairs.take_back(slot, &mut connection.id)?;
                return Ok(Event::Established(slot));
            }
            CmEventKind::Disconnected => {
                // The other end waits for our answer. On iWARP none is due, and the call may fail.
                if connection.hung_up || self.hang_up(slot, steps).is_ok() {
                    live(&mut self.connections, slot)?.lap(Step::Disconnect, steps);
                }
                if self.pairs.setup.role == Role::Server {
                    self.closed.push(slot);
                    self.last_closed = Instant::now();
                }
                return Ok(Event::Closed(slot));
            }
            CmEventKind::Failed(fault) => return Err(fault),
            CmEventKind::Request { .. } | CmEventKind::Other => {}
        }
        Ok(Event::Advanced)
    }
}
