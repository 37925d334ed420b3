//! What the rdma_cm and verbs transports share: the device, the queue pairs and the first message.

use std::sync::Arc;
use std::time::Instant;

use model::connect::Step;
use model::fault::Side;
use model::machine::LinkKind;
use model::path::{Negotiated, RdmaEnd};
use model::{Fault, QpType, Role};
use protocol::Token;
use rdma::cm::{CmId, UDP_QKEY};
use rdma::verbs::{
    self, Destination, MemoryAccess, MemoryRegion, QpState, QpTransition, QueuePair, WorkCompletion,
};

use super::first_message::{self, MESSAGE, landing};
use super::{ConnectSetup, ConnectionEvent};
use crate::connect::steps::StepTimings;

/// A request's id is its slot, with this bit set for a send.
const SEND: u64 = 1 << 63;

struct Pair {
    qp: QueuePair,
    destination: Option<Destination>,
    sent: Instant,
    /// The connection is being closed, so a failed completion is only a flush.
    closing: bool,
}

pub(super) struct QueuePairs {
    pairs: Vec<Option<Pair>>,
    region: Option<MemoryRegion>,
    pub completions: Arc<verbs::CompletionQueue>,
    domain: Arc<verbs::ProtectionDomain>,
    device: Arc<verbs::DeviceContext>,
    pub setup: ConnectSetup,
    pub port: RdmaEnd,
    pub most_reads: u8,
    pub negotiated: Option<Negotiated>,
    /// The transport moves its timings here, once nothing in its `open` can fail.
    pub steps: StepTimings,
}

fn no_such_connection() -> Fault {
    Fault::protocol("it named a connection that does not exist")
}

fn live(pairs: &mut [Option<Pair>], slot: usize) -> Result<&mut Pair, Fault> {
    pairs.get_mut(slot).and_then(Option::as_mut).ok_or_else(no_such_connection)
}

impl QueuePairs {
    pub fn open(setup: &ConnectSetup, steps: &mut StepTimings) -> Result<Self, Fault> {
        let port =
            setup.port.clone().ok_or_else(|| Fault::protocol("the path has no RDMA port"))?;
        let name = &port.name.device;
        if port.kind == LinkKind::Iwarp && setup.qp_type != QpType::Rc {
            let why = format!("{name} has no UD, being iWARP: use --type rc");
            return Err(Fault::unsupported(why));
        }
        let list = verbs::DeviceList::new()?;
        let device = steps.time(Step::OpenDevice, || list.open(name))?;
        let capabilities = device.capabilities()?;
        if setup.capacity > capabilities.queue_pairs as usize {
            let most = capabilities.queue_pairs;
            return Err(Fault::unsupported(format!("{name} has at most {most} queue pairs")));
        }
        let domain = steps.time(Step::AllocPd, || verbs::ProtectionDomain::new(&device))?;
        let wanted = if setup.first_message.is_some() { 2 * setup.capacity as u32 } else { 1 };
        let depth = wanted.min(capabilities.completion_queue_depth);
        let completions = steps
            .time(Step::CreateCq, || verbs::CompletionQueue::new(&device, depth, setup.wait))?;
        let register = |message: Token| {
            let buffer = first_message::buffer(message, setup.capacity)?;
            let register = || MemoryRegion::new(&domain, buffer, MemoryAccess::Local);
            steps.time(Step::RegisterMemory, register)
        };
        Ok(Self {
            pairs: Vec::with_capacity(setup.capacity),
            region: setup.first_message.map(register).transpose()?,
            completions,
            domain,
            device,
            setup: setup.clone(),
            port,
            most_reads: capabilities.reads_in_flight,
            negotiated: None,
            steps: StepTimings::default(),
        })
    }

    pub fn prepared(&self) -> usize {
        self.pairs.len()
    }

    pub fn is_datagram(&self) -> bool {
        self.setup.qp_type == QpType::Ud
    }

    /// Makes the next slot's queue pair. A UD one needs no peer, so it goes straight to RTS.
    pub fn prepare(&mut self) -> Result<(), Fault> {
        let (slot, qp_type) = (self.pairs.len(), self.setup.qp_type);
        let config = verbs::QueuePairConfig::new(qp_type, 1, 1);
        let create = || QueuePair::new(&self.domain, &self.completions, config);
        let qp = self.steps.time(Step::CreateQp, create)?;
        let init = QpTransition::init(qp_type, &self.port, MemoryAccess::Local, UDP_QKEY);
        self.steps.time(Step::QpToInit, || qp.modify(&init))?;
        self.post_receive(slot, &qp)?;
        if self.is_datagram() {
            let rtr = QpTransition::to(QpState::ReadyToReceive);
            self.steps.time(Step::QpToRtr, || qp.modify(&rtr))?;
            self.steps.time(Step::QpToRts, || qp.modify(&QpTransition::ready_to_send(0, 0)))?;
        }
        self.pairs.push(Some(Pair { qp, destination: None, sent: Instant::now(), closing: false }));
        Ok(())
    }

    pub fn qp(&self, slot: usize) -> Result<&QueuePair, Fault> {
        let pair = self.pairs.get(slot).and_then(Option::as_ref);
        Ok(&pair.ok_or_else(no_such_connection)?.qp)
    }

    /// Takes an RC queue pair to RTR and then to RTS. The time for getting the attributes is part
    /// of each step.
    pub fn join(
        &mut self,
        slot: usize,
        attributes: impl Fn(QpState) -> Result<QpTransition, Fault>,
    ) -> Result<(), Fault> {
        let service = self.setup.service;
        let qp = &live(&mut self.pairs, slot)?.qp;
        let rtr = self.steps.time(Step::QpToRtr, || {
            let rtr = attributes(QpState::ReadyToReceive)?.with_service(service);
            qp.modify(&rtr).map(|()| rtr)
        })?;
        self.steps.time(Step::QpToRts, || qp.modify(&attributes(QpState::ReadyToSend)?))?;
        self.negotiated = rtr.negotiated();
        Ok(())
    }

    /// Takes a queue pair to RTS with the attributes from rdma_cm, if that is left for us to do.
    pub fn join_from(&mut self, slot: usize, id: &CmId, reads: u8) -> Result<(), Fault> {
        let Some(transition) = id.qp_transitions() else { return Ok(()) };
        self.join(slot, |state| Ok(transition(state)?.with_reads(reads)))
    }

    pub fn finish_handshake(&mut self, slot: usize, id: &mut CmId) -> Result<(), Fault> {
        let negotiated = id.finish_handshake(self.qp(slot)?, self.port.kind, self.setup.service)?;
        self.negotiated = negotiated.or(self.negotiated);
        Ok(())
    }

    /// Points a UD queue pair at the server's.
    pub fn address(
        &mut self,
        slot: usize,
        route: verbs::AddressVector,
        qpn: u32,
        qkey: u32,
    ) -> Result<(), Fault> {
        let route = route.with_service(self.setup.service);
        let create = || Destination::new(&self.domain, route, qpn, qkey);
        let destination = self.steps.time(Step::CreateAh, create)?;
        live(&mut self.pairs, slot)?.destination = Some(destination);
        self.negotiated = Some(route.negotiated());
        Ok(())
    }

    pub fn send(&mut self, slot: usize) -> Result<(), Fault> {
        let (Some(region), Some(Some(pair))) = (&self.region, self.pairs.get_mut(slot)) else {
            return Err(Fault::unsupported("these connections carry no messages"));
        };
        pair.sent = Instant::now();
        let to = pair.destination.as_ref();
        pair.qp.post(&verbs::WorkRequest::send(slot as u64 | SEND, region.segment(MESSAGE), to))
    }

    /// Records that the connection is being closed, so that its flushes are not counted as
    /// failures.
    pub fn mark_closing(&mut self, slot: usize) -> Result<(), Fault> {
        live(&mut self.pairs, slot).map(|pair| pair.closing = true)
    }

    /// Moves the queue pair to the error state, which flushes its requests.
    pub fn stop(&mut self, slot: usize) -> Result<(), Fault> {
        self.mark_closing(slot)?;
        let qp = &live(&mut self.pairs, slot)?.qp;
        self.steps.time(Step::QpToError, || qp.modify(&QpTransition::to(QpState::Error)))
    }

    pub fn next_event(&mut self) -> Result<Option<ConnectionEvent>, Fault> {
        let mut room = [WorkCompletion::default()];
        let Some(completion) = self.completions.poll(&mut room)?.first() else { return Ok(None) };
        let slot = (completion.id() & !SEND) as usize;
        let event = self.complete(slot, completion);
        let failed = |fault| ConnectionEvent::Failed(slot, self.device.underlying_fault(fault));
        Ok(Some(event.unwrap_or_else(failed)))
    }

    fn complete(
        &mut self,
        slot: usize,
        completion: &WorkCompletion,
    ) -> Result<ConnectionEvent, Fault> {
        let Ok(&mut Pair { sent, closing, .. }) = live(&mut self.pairs, slot) else {
            return Ok(ConnectionEvent::Advanced);
        };
        let side = if completion.id() & SEND != 0 { Side::Send } else { Side::Recv };
        match completion.check(side) {
            Err(_) if closing => return Ok(ConnectionEvent::Advanced),
            status => status?,
        }
        let buffer = self.region.as_ref().map(MemoryRegion::buffer);
        let is_ours = || first_message::is_ours(&self.setup, buffer, slot, completion.bytes());
        match (self.setup.role, side) {
            (Role::Client, Side::Send) => Ok(ConnectionEvent::Advanced),
            (_, Side::Recv) if !is_ours()? => {
                self.post_receive(slot, self.qp(slot)?).map(|()| ConnectionEvent::Rejected)
            }
            (Role::Server, Side::Recv) => self.echo(slot, completion),
            (Role::Client, Side::Recv) | (Role::Server, Side::Send) => {
                self.steps.record(Step::FirstMessage, sent.elapsed());
                Ok(ConnectionEvent::Echoed(slot))
            }
        }
    }

    fn post_receive(&self, slot: usize, qp: &QueuePair) -> Result<(), Fault> {
        let Some(region) = &self.region else { return Ok(()) };
        qp.receive(slot as u64, region.segment(landing(slot)))
    }

    fn echo(&mut self, slot: usize, completion: &WorkCompletion) -> Result<ConnectionEvent, Fault> {
        if let (true, Some(region)) = (self.is_datagram(), &self.region) {
            let (port, mut header) = (self.port.name.port, [0; verbs::UD_HEADER_BYTES]);
            region.buffer().read(landing(slot).start, &mut header);
            let sender = self.steps.time(Step::CreateAh, || {
                Destination::of_sender(&self.domain, port, UDP_QKEY, completion, header)
            })?;
            live(&mut self.pairs, slot)?.destination = Some(sender);
        }
        self.send(slot).map(|()| ConnectionEvent::Advanced)
    }

    pub fn destroy(&mut self, slot: usize) {
        if let Some(pair) = self.pairs.get_mut(slot).and_then(Option::take) {
            self.steps.time_drop(Step::DestroyQp, Some(pair.qp));
            self.steps.time_drop(Step::DestroyAh, pair.destination);
        }
    }

    pub fn close(self) -> StepTimings {
        let mut steps = self.steps;
        drop(self.pairs);
        steps.time_drop(Step::DeregisterMemory, self.region);
        steps.time_drop(Step::DestroyCq, Some(self.completions));
        steps.time_drop(Step::DeallocPd, Some(self.domain));
        steps.time_drop(Step::CloseDevice, Some(self.device));
        steps
    }
}
