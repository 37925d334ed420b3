//! What the rdma_cm and verbs transports share: the device, the queue pairs and the first message.

use std::os::fd::BorrowedFd;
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
    AddressHandle, AddressVector, CompletionQueue, Destination, DeviceContext, DeviceList,
    MemoryAccess, MemoryRegion, ProtectionDomain, QpState, QpTransition, QueuePair,
    QueuePairConfig, UD_HEADER_BYTES, WorkCompletion, WorkRequest,
};

use super::first_message::{self, MESSAGE, landing};
use super::{ConnectSetup, ConnectionEvent};
use crate::completion_waiter::CompletionWaiter;
use crate::connect::steps::StepTimings;
use crate::stop::StopFlags;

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
    completions: Arc<CompletionQueue>,
    domain: Arc<ProtectionDomain>,
    device: Arc<DeviceContext>,
    waiter: CompletionWaiter,
    pub setup: ConnectSetup,
    pub port: RdmaEnd,
    pub most_reads: u8,
    pub negotiated: Option<Negotiated>,
}

fn no_such_connection() -> Fault {
    Fault::protocol("it named a connection that does not exist")
}

impl QueuePairs {
    pub fn open(setup: &ConnectSetup, steps: &mut StepTimings) -> Result<Self, Fault> {
        let port =
            setup.port.clone().ok_or_else(|| Fault::protocol("the path has no RDMA port"))?;
        if port.kind == LinkKind::Iwarp && setup.qp_type != QpType::Rc {
            return Err(Fault::unsupported(format!(
                "{} has no UD, being iWARP: use --type rc",
                port.name.device
            )));
        }
        let list = DeviceList::new()?;
        let device = steps.time(Step::OpenDevice, || list.open(&port.name.device))?;
        let capabilities = device.capabilities()?;
        if setup.capacity > capabilities.queue_pairs as usize {
            let (name, most) = (&port.name.device, capabilities.queue_pairs);
            return Err(Fault::unsupported(format!("{name} has at most {most} queue pairs")));
        }
        let domain = steps.time(Step::AllocPd, || ProtectionDomain::new(&device))?;
        let wanted = if setup.first_message.is_some() { 2 * setup.capacity as u32 } else { 1 };
        let depth = wanted.min(capabilities.completion_queue_depth);
        let completions =
            steps.time(Step::CreateCq, || CompletionQueue::new(&device, depth, setup.wait))?;
        let register = |message: Token| {
            let buffer = first_message::buffer(message, setup.capacity)?;
            steps.time(Step::RegisterMemory, || {
                MemoryRegion::new(&domain, buffer, MemoryAccess::Local)
            })
        };
        Ok(Self {
            pairs: Vec::with_capacity(setup.capacity),
            region: setup.first_message.map(register).transpose()?,
            completions,
            domain,
            device,
            waiter: CompletionWaiter::default(),
            setup: setup.clone(),
            port,
            most_reads: capabilities.reads_in_flight,
            negotiated: None,
        })
    }

    pub fn prepared(&self) -> usize {
        self.pairs.len()
    }

    pub fn is_datagram(&self) -> bool {
        self.setup.qp_type == QpType::Ud
    }

    /// Makes the next slot's queue pair. A UD one needs no peer, so it goes straight to RTS.
    pub fn prepare(&mut self, steps: &mut StepTimings) -> Result<(), Fault> {
        let (slot, qp_type) = (self.pairs.len(), self.setup.qp_type);
        let config = QueuePairConfig {
            qp_type,
            send_depth: 1,
            receive_depth: 1,
            inline_bytes: 0,
            shared_queue: None,
        };
        let qp = steps
            .time(Step::CreateQp, || QueuePair::new(&self.domain, &self.completions, config))?;
        let init = QpTransition::init(qp_type, &self.port, MemoryAccess::Local, UDP_QKEY);
        steps.time(Step::QpToInit, || qp.modify(&init))?;
        if let Some(region) = &self.region {
            qp.receive(slot as u64, region.segment(landing(slot)))?;
        }
        if self.is_datagram() {
            steps.time(Step::QpToRtr, || qp.modify(&QpTransition::to(QpState::ReadyToReceive)))?;
            steps.time(Step::QpToRts, || qp.modify(&QpTransition::ready_to_send(0, 0)))?;
        }
        self.pairs.push(Some(Pair { qp, destination: None, sent: Instant::now(), closing: false }));
        Ok(())
    }

    fn pair(&mut self, slot: usize) -> Result<&mut Pair, Fault> {
        self.pairs.get_mut(slot).and_then(Option::as_mut).ok_or_else(no_such_connection)
    }

    pub fn qp(&self, slot: usize) -> Result<&QueuePair, Fault> {
        self.pairs
            .get(slot)
            .and_then(Option::as_ref)
            .map(|pair| &pair.qp)
            .ok_or_else(no_such_connection)
    }

    /// Takes an RC queue pair to RTR and then to RTS. The time for getting the attributes is part
    /// of each step.
    pub fn join(
        &mut self,
        slot: usize,
        attributes: impl Fn(QpState) -> Result<QpTransition, Fault>,
        steps: &mut StepTimings,
    ) -> Result<(), Fault> {
        let service = self.setup.service;
        let qp = &self.pair(slot)?.qp;
        let rtr = steps.time(Step::QpToRtr, || {
            let rtr = attributes(QpState::ReadyToReceive)?.with_service(service);
            qp.modify(&rtr).map(|()| rtr)
        })?;
        steps.time(Step::QpToRts, || qp.modify(&attributes(QpState::ReadyToSend)?))?;
        self.negotiated = rtr.negotiated();
        Ok(())
    }

    /// Takes a queue pair to RTS with the attributes from rdma_cm, if that is left for us to do.
    pub fn join_from(
        &mut self,
        slot: usize,
        id: &CmId,
        reads: u8,
        steps: &mut StepTimings,
    ) -> Result<(), Fault> {
        let Some(transition) = id.qp_transitions() else { return Ok(()) };
        self.join(slot, |state| Ok(transition(state)?.with_reads(reads)), steps)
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
        route: AddressVector,
        qpn: u32,
        qkey: u32,
        steps: &mut StepTimings,
    ) -> Result<(), Fault> {
        let route = route.with_service(self.setup.service);
        let handle = steps.time(Step::CreateAh, || AddressHandle::new(&self.domain, route))?;
        self.pair(slot)?.destination = Some(Destination { handle, qpn, qkey });
        self.negotiated = Some(route.negotiated());
        Ok(())
    }

    pub fn send(&mut self, slot: usize) -> Result<(), Fault> {
        let (Some(region), Some(Some(pair))) = (&self.region, self.pairs.get_mut(slot)) else {
            return Err(Fault::unsupported("these connections carry no messages"));
        };
        pair.sent = Instant::now();
        pair.qp.post(&WorkRequest::send(
            slot as u64 | SEND,
            region.segment(MESSAGE),
            pair.destination.as_ref(),
        ))
    }

    /// Records that the connection is being closed, so that its flushes are not counted as
    /// failures.
    pub fn mark_closing(&mut self, slot: usize) -> Result<(), Fault> {
        self.pair(slot).map(|pair| pair.closing = true)
    }

    /// Moves the queue pair to the error state, which flushes its requests.
    pub fn stop(&mut self, slot: usize, steps: &mut StepTimings) -> Result<(), Fault> {
        self.mark_closing(slot)?;
        let qp = &self.pair(slot)?.qp;
        steps.time(Step::QpToError, || qp.modify(&QpTransition::to(QpState::Error)))
    }

    pub fn next_event(
        &mut self,
        steps: &mut StepTimings,
    ) -> Result<Option<ConnectionEvent>, Fault> {
        let mut room = [WorkCompletion::default()];
        let Some(completion) = self.completions.poll(&mut room)?.first() else { return Ok(None) };
        let slot = (completion.id() & !SEND) as usize;
        let event = self.complete(slot, completion, steps);
        Ok(Some(event.unwrap_or_else(|fault| {
            ConnectionEvent::Failed(slot, self.device.underlying_fault(fault))
        })))
    }

    fn complete(
        &mut self,
        slot: usize,
        completion: &WorkCompletion,
        steps: &mut StepTimings,
    ) -> Result<ConnectionEvent, Fault> {
        let Ok(&mut Pair { sent, closing, .. }) = self.pair(slot) else {
            return Ok(ConnectionEvent::Advanced);
        };
        let side = if completion.id() & SEND != 0 { Side::Send } else { Side::Recv };
        match completion.check(side) {
            Err(_) if closing => return Ok(ConnectionEvent::Advanced),
            status => status?,
        }
        let buffer = self.region.as_ref().map(MemoryRegion::buffer);
        match (self.setup.role, side) {
            (Role::Client, Side::Send) => Ok(ConnectionEvent::Advanced),
            (_, Side::Recv)
                if !first_message::is_ours(&self.setup, buffer, slot, completion.bytes())? =>
            {
                self.post_receive(slot).map(|()| ConnectionEvent::Rejected)
            }
            (Role::Server, Side::Recv) => self.echo(slot, completion, steps),
            (Role::Client, Side::Recv) | (Role::Server, Side::Send) => {
                steps.record(Step::FirstMessage, sent.elapsed());
                Ok(ConnectionEvent::Echoed(slot))
            }
        }
    }

    fn post_receive(&self, slot: usize) -> Result<(), Fault> {
        let Some(region) = &self.region else { return Ok(()) };
        self.qp(slot)?.receive(slot as u64, region.segment(landing(slot)))
    }

    fn echo(
        &mut self,
        slot: usize,
        completion: &WorkCompletion,
        steps: &mut StepTimings,
    ) -> Result<ConnectionEvent, Fault> {
        if let (true, Some(region)) = (self.is_datagram(), &self.region) {
            let (port, mut header) = (self.port.name.port, [0; UD_HEADER_BYTES]);
            region.buffer().read(landing(slot).start, &mut header);
            let sender = steps.time(Step::CreateAh, || {
                Destination::of_sender(&self.domain, port, UDP_QKEY, completion, header)
            })?;
            self.pair(slot)?.destination = Some(sender);
        }
        self.send(slot).map(|()| ConnectionEvent::Advanced)
    }

    /// Sleeps on the completion queue and on `other`.
    pub fn sleep(&mut self, other: BorrowedFd<'_>, stop: &StopFlags) -> Result<(), Fault> {
        self.waiter.sleep(&self.completions, Some(other), stop)
    }

    pub fn destroy(&mut self, slot: usize, steps: &mut StepTimings) {
        if let Some(pair) = self.pairs.get_mut(slot).and_then(Option::take) {
            steps.time_drop(Step::DestroyQp, Some(pair.qp));
            steps.time_drop(Step::DestroyAh, pair.destination);
        }
    }

    pub fn close(self, steps: &mut StepTimings) {
        drop(self.pairs);
        steps.time_drop(Step::DeregisterMemory, self.region);
        steps.time_drop(Step::DestroyCq, Some(self.completions));
        steps.time_drop(Step::DeallocPd, Some(self.domain));
        steps.time_drop(Step::CloseDevice, Some(self.device));
    }
}
