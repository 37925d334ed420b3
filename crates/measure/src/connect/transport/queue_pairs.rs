//! The half of the rdma_cm and verbs transports that is the same: the device, the queue pairs and
//! the first message.

use std::ops::Range;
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
    HostBuffer, MemoryAccess, MemoryRegion, ProtectionDomain, QpState, QpTransition, QueuePair,
    QueuePairConfig, UD_HEADER_BYTES, WorkCompletion, WorkRequest,
};

use super::{Event, Setup};
use crate::connect::Steps;
use crate::loan;
use crate::sleeper::Sleeper;
use crate::stop::StopFlags;

/// The region begins with the message to send; a landing place for each slot follows.
const MESSAGE: Range<usize> = 0..size_of::<Token>();
const LANDING_BYTES: usize = 64;
/// A request's id is its slot, with this bit set for a send.
const SEND: u64 = 1 << 63;

struct Pair {
    qp: QueuePair,
    destination: Option<Destination>,
    sent: Instant,
    /// From here on its completions are only flushes.
    closing: bool,
}

pub(super) struct QueuePairs {
    pairs: Vec<Option<Pair>>,
    region: Option<MemoryRegion>,
    completions: Arc<CompletionQueue>,
    domain: Arc<ProtectionDomain>,
    device: Arc<DeviceContext>,
    sleeper: Sleeper,
    pub setup: Setup,
    pub port: RdmaEnd,
    pub most_reads: u8,
    pub negotiated: Option<Negotiated>,
}

fn landing(slot: usize) -> Range<usize> {
    (slot + 1) * LANDING_BYTES..(slot + 2) * LANDING_BYTES
}

impl QueuePairs {
    pub fn open(setup: &Setup, steps: &mut Steps) -> Result<Self, Fault> {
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
            let mut buffer = HostBuffer::new(landing(setup.capacity).start)?;
            buffer.write(MESSAGE.start, &message);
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
            sleeper: Sleeper::default(),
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

    /// Makes the next queue pair. UD needs no peer, so goes all the way to ready-to-send.
    pub fn prepare(&mut self, steps: &mut Steps) -> Result<(), Fault> {
        let (slot, qp_type) = (self.pairs.len(), self.setup.qp_type);
        let shape = QueuePairConfig {
            qp_type,
            send_depth: 1,
            receive_depth: 1,
            inline_bytes: 0,
            shared_queue: None,
        };
        let qp = steps
            .time(Step::CreateQp, || QueuePair::new(&self.domain, &self.completions, shape))?;
        let init = QpTransition::init(qp_type, &self.port, MemoryAccess::Local, UDP_QKEY);
        steps.time(Step::QpToInit, || qp.modify(&init))?;
        if let Some(region) = &self.region {
            qp.receive(slot as u64, region, landing(slot))?;
        }
        if self.is_datagram() {
            steps.time(Step::QpToRtr, || qp.modify(&QpTransition::to(QpState::ReadyToReceive)))?;
            steps.time(Step::QpToRts, || qp.modify(&QpTransition::ready_to_send(0, 0)))?;
        }
        self.pairs.push(Some(Pair { qp, destination: None, sent: Instant::now(), closing: false }));
        Ok(())
    }

    fn pair(&mut self, slot: usize) -> Result<&mut Pair, Fault> {
        let pair = self.pairs.get_mut(slot).and_then(Option::as_mut);
        pair.ok_or_else(|| Fault::protocol("it named a connection that does not exist"))
    }

    pub fn number(&mut self, slot: usize) -> Result<u32, Fault> {
        Ok(self.pair(slot)?.qp.number())
    }

    /// Takes a connected queue pair to ready-to-send. Getting the attributes is part of each step.
    pub fn join(
        &mut self,
        slot: usize,
        attributes: impl Fn(QpState) -> Result<QpTransition, Fault>,
        steps: &mut Steps,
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

    /// In place of `join`, where only librdmacm can do that. Its time is then the handshake's.
    pub fn lend(&mut self, slot: usize, id: &mut CmId) -> Result<(), Fault> {
        id.lend(&self.pair(slot)?.qp)
    }

    pub fn take_back(&mut self, slot: usize, id: &mut CmId) -> Result<(), Fault> {
        if id.take_back() {
            let (link, service) = (self.port.kind, self.setup.service);
            self.negotiated = loan::settle(&self.pair(slot)?.qp, link, service)?;
        }
        Ok(())
    }

    /// Points a UD queue pair at the server's.
    pub fn address(
        &mut self,
        slot: usize,
        route: AddressVector,
        qpn: u32,
        qkey: u32,
        steps: &mut Steps,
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
            region,
            MESSAGE,
            pair.destination.as_ref(),
        ))
    }

    /// Notes that the connection is going, so that its flushes are not taken for failures.
    pub fn mark_closing(&mut self, slot: usize) -> Result<(), Fault> {
        self.pair(slot).map(|pair| pair.closing = true)
    }

    pub fn stop(&mut self, slot: usize, steps: &mut Steps) -> Result<(), Fault> {
        self.mark_closing(slot)?;
        let qp = &self.pair(slot)?.qp;
        steps.time(Step::QpToError, || qp.modify(&QpTransition::to(QpState::Error)))
    }

    pub fn next_event(&mut self, steps: &mut Steps) -> Result<Option<Event>, Fault> {
        let mut room = [WorkCompletion::default()];
        let Some(completion) = self.completions.poll(&mut room)?.first() else { return Ok(None) };
        let slot = (completion.id() & !SEND) as usize;
        let event = self.complete(slot, completion, steps);
        Ok(Some(
            event.unwrap_or_else(|fault| Event::Failed(slot, self.domain.underlying_fault(fault))),
        ))
    }

    fn complete(
        &mut self,
        slot: usize,
        completion: &WorkCompletion,
        steps: &mut Steps,
    ) -> Result<Event, Fault> {
        let Ok(&mut Pair { sent, closing, .. }) = self.pair(slot) else {
            return Ok(Event::Advanced);
        };
        let side = if completion.id() & SEND != 0 { Side::Send } else { Side::Recv };
        match completion.check(side) {
            Err(_) if closing => return Ok(Event::Advanced),
            status => status?,
        }
        match (self.setup.role, side) {
            (Role::Client, Side::Send) => Ok(Event::Advanced),
            (_, Side::Recv) if !self.holds_token(slot, completion) => self.ignore_stranger(slot),
            (Role::Server, Side::Recv) => self.echo(slot, completion, steps),
            (Role::Client, Side::Recv) | (Role::Server, Side::Send) => {
                steps.record(Step::FirstMessage, sent.elapsed());
                Ok(Event::Echoed(slot))
            }
        }
    }

    fn holds_token(&self, slot: usize, completion: &WorkCompletion) -> bool {
        let header = if self.is_datagram() { UD_HEADER_BYTES } else { 0 };
        let mut got = Token::default();
        if let Some(region) = &self.region {
            region.buffer().read(landing(slot).start + header, &mut got);
        }
        completion.bytes() == header + got.len() && Some(got) == self.setup.first_message
    }

    /// Anyone may send to a UD queue pair, but only the peer to a connected one.
    fn ignore_stranger(&self, slot: usize) -> Result<Event, Fault> {
        match (&self.pairs[slot], &self.region) {
            (Some(pair), Some(region)) if self.is_datagram() => {
                pair.qp.receive(slot as u64, region, landing(slot)).map(|()| Event::Stranger)
            }
            _ => Err(Fault::Corrupt {
                what: "a connection's first message is not what was sent".into(),
            }),
        }
    }

    fn echo(
        &mut self,
        slot: usize,
        completion: &WorkCompletion,
        steps: &mut Steps,
    ) -> Result<Event, Fault> {
        if let (true, Some(region)) = (self.is_datagram(), &self.region) {
            let (port, header) = (self.port.name.port, (region, landing(slot).start));
            let sender = steps.time(Step::CreateAh, || {
                Destination::of_sender(&self.domain, port, UDP_QKEY, completion, header)
            })?;
            self.pair(slot)?.destination = Some(sender);
        }
        self.send(slot).map(|()| Event::Advanced)
    }

    /// Sleeps on the completion queue and on `other`.
    pub fn sleep(&mut self, other: BorrowedFd<'_>, watch: &StopFlags) -> Result<(), Fault> {
        self.sleeper.sleep(&self.completions, Some(other), watch)
    }

    pub fn destroy(&mut self, slot: usize, steps: &mut Steps) {
        if let Some(pair) = self.pairs.get_mut(slot).and_then(Option::take) {
            steps.time_drop(Step::DestroyQp, Some(pair.qp));
            steps.time_drop(Step::DestroyAh, pair.destination);
        }
    }

    pub fn close(self, steps: &mut Steps) {
        drop(self.pairs);
        steps.time_drop(Step::DeregisterMemory, self.region);
        steps.time_drop(Step::DestroyCq, Some(self.completions));
        steps.time_drop(Step::DeallocPd, Some(self.domain));
        steps.time_drop(Step::CloseDevice, Some(self.device));
    }
}
