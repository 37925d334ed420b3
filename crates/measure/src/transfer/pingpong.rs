//! The queue pair of rdma-core's pingpong programs, on the latency loops.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use model::fault::Side;
use model::machine::Gid;
use model::path::{RdmaEnd, Service};
use model::{Fault, QpType, Role, units};
use protocol::pingpong::{QKEY, Record};
use rdma::verbs::{
    AddressHandle, AddressVector, CompletionQueue, Destination, DeviceList, HostBuffer,
    MemoryAccess, MemoryRegion, ProtectionDomain, QpState, QpTransition, QueuePair,
    QueuePairConfig, RemoteQueuePair, UD_HEADER_BYTES, WorkCompletion, WorkRequest,
};

use super::channel::{Rally, Sleep};
use super::pace::{Idle, Pace, Stopwatch};
use super::rally;
use super::tally::Tally;
use crate::sleeper::Sleeper;
use crate::stop::StopFlags;

const FILL: u8 = 0x7b;
const PAGE: usize = 4096;
const SEND: u64 = 2;
const RECEIVE: u64 = 1;
/// Our send may be unacknowledged while the next few are posted.
const SEND_DEPTH: u32 = 16;
/// For the acknowledgement of the last message to leave before the queue pair goes.
const LINGER: Duration = Duration::from_millis(20);

/// The `ibv_wc_status` of a message that is longer than its receive: at the receiver on hardware and
/// on Soft-RoCE, then likewise at the sender.
const LOC_LEN_ERR: u32 = 1;
const LOC_QP_OP_ERR: u32 = 2;
const REM_INV_REQ_ERR: u32 = 9;
const REM_OP_ERR: u32 = 11;

#[derive(Debug, Clone, Copy)]
pub struct Terms {
    pub role: Role,
    pub qp_type: QpType,
    pub bytes: usize,
    pub mtu_bytes: u32,
    pub receives: u32,
    pub iterations: u64,
    pub sl: u8,
    pub wait: bool,
    /// The client zeroes the first byte of each page, and the server looks at those.
    pub check: bool,
    pub timeout: Duration,
}

pub struct Endpoint {
    qp: QueuePair,
    destination: Option<Destination>,
    completions: Arc<CompletionQueue>,
    region: MemoryRegion,
    domain: Arc<ProtectionDomain>,
    sleeper: Sleeper,
    terms: Terms,
    port: RdmaEnd,
    first_psn: u32,
    is_inline: bool,
    is_software: bool,
    /// Where messages land, behind the one that we send.
    landing: std::ops::Range<usize>,
    unacknowledged: u32,
    has_arrival: bool,
}

impl Endpoint {
    pub fn open(terms: Terms, port: RdmaEnd) -> Result<Self, Fault> {
        let device = DeviceList::new()?.open(&port.name.device)?;
        let limits = device.capabilities()?;
        let most = limits.queue_depth.min(limits.completion_queue_depth.saturating_sub(SEND_DEPTH));
        if terms.receives > most {
            return Err(Fault::unsupported(format!(
                "{} allows an --rx-depth of {most}",
                port.name.device
            )));
        }
        let domain = ProtectionDomain::new(&device)?;
        let completions = CompletionQueue::new(&device, terms.receives + SEND_DEPTH, terms.wait)?;
        // A UD message that does not fit may vanish without a trace, so make room for any.
        let room = if terms.qp_type == QpType::Ud { UD_HEADER_BYTES + PAGE } else { terms.bytes };
        let start = terms.bytes.next_multiple_of(PAGE);
        let mut buffer = HostBuffer::new(start + room)?;
        for offset in (0..start + room).step_by(PAGE) {
            buffer.write(offset, &[FILL; PAGE][..PAGE.min(start + room - offset)]);
            if terms.check && offset < start {
                buffer.write(offset, &[0]);
            }
        }
        let region = MemoryRegion::new(&domain, buffer, MemoryAccess::Local)?;
        let make = |inline_bytes| {
            let (qp_type, receive_depth) = (terms.qp_type, terms.receives);
            let shape = QueuePairConfig {
                qp_type,
                send_depth: SEND_DEPTH,
                receive_depth,
                inline_bytes,
                shared_queue: None,
            };
            QueuePair::new(&domain, &completions, shape).map(|qp| (qp, inline_bytes > 0))
        };
        let (qp, is_inline) =
            make(if terms.bytes <= 220 { terms.bytes as u32 } else { 0 }).or_else(|_| make(0))?;
        qp.modify(&QpTransition::init(terms.qp_type, &port, MemoryAccess::Local, QKEY))?;
        let landing = start..start + room;
        (0..terms.receives).try_for_each(|_| qp.receive(RECEIVE, &region, landing.clone()))?;
        Ok(Self {
            is_software: inventory::is_software(&port.name.device),
            qp,
            destination: None,
            completions,
            region,
            domain,
            sleeper: Sleeper::default(),
            terms,
            port,
            first_psn: crate::random_psn(),
            is_inline,
            landing,
            unacknowledged: 0,
            has_arrival: false,
        })
    }

    pub fn record(&self) -> Record {
        let gid = self.port.gid.as_ref().map_or(Ipv6Addr::UNSPECIFIED, |gid| gid.value);
        Record { lid: self.port.lid, qpn: self.qp.number(), first_psn: self.first_psn, gid }
    }

    pub fn connect(&mut self, theirs: &Record) -> Result<(), Fault> {
        let gid = |ours: Gid| {
            Some(Gid { value: theirs.gid, ..ours }).filter(|_| !theirs.gid.is_unspecified())
        };
        let remote = RdmaEnd {
            lid: theirs.lid,
            gid: self.port.gid.clone().and_then(gid),
            ..self.port.clone()
        };
        let route = AddressVector::between(&self.port, &remote)
            .with_service(Service { sl: Some(self.terms.sl), ..Service::default() });
        if self.terms.qp_type == QpType::Ud {
            self.qp.modify(&QpTransition::to(QpState::ReadyToReceive))?;
            let handle = AddressHandle::new(&self.domain, route)?;
            self.destination = Some(Destination { handle, qpn: theirs.qpn, qkey: QKEY });
        } else {
            let peer = RemoteQueuePair { route, qpn: theirs.qpn, first_psn: theirs.first_psn };
            self.qp.modify(&QpTransition::ready_to_receive(&peer, self.terms.mtu_bytes, 1))?;
        }
        self.qp.modify(&QpTransition::ready_to_send(self.first_psn, 1).with_long_retries())
    }

    /// Returns the exchanges made and the time that they took, even if it then failed.
    pub fn run(&mut self, watch: &StopFlags) -> (u64, Duration, Result<(), Fault>) {
        let terms = self.terms;
        let pace = Pace {
            clock: Stopwatch::start(),
            count: terms.iterations,
            time_ns: u64::MAX,
            gap_ns: None,
            lanes: 1,
            // The stock programs never send again, so a lost message ends the run.
            reliable: true,
            patience_ns: units::nanos(terms.timeout),
            lost_after_ns: u64::MAX,
            idle: Idle::new(terms.wait, Some(&self.port.name.device)),
            watch,
        };
        let mut tally = Tally::new(u64::MAX, false);
        let ended = match terms.role {
            Role::Client => rally::lead(self, &pace, &mut tally),
            Role::Server => rally::follow_counted(self, &pace, &mut tally),
        };
        let ended = ended
            .and_then(|()| self.finish(watch))
            .map_err(|fault| self.domain.underlying_fault(fault));
        let flow = tally.into_flow();
        (flow.messages, Duration::from_nanos(flow.ns), ended)
    }

    fn finish(&mut self, watch: &StopFlags) -> Result<(), Fault> {
        watch.await_within(self.terms.timeout, "waiting for the last send to complete", || {
            std::thread::yield_now();
            self.receive().map(|_| (self.unacknowledged == 0).then_some(()))
        })?;
        std::thread::sleep(LINGER);
        let data = self.landing.start + self.header_bytes();
        let checked =
            if self.terms.check && self.terms.role == Role::Server { self.terms.bytes } else { 0 };
        let firsts: Vec<u8> =
            (0..checked).step_by(PAGE).map(|at| self.region.buffer().byte(data + at)).collect();
        match firsts.iter().position(|&first| first != 0) {
            Some(_) if firsts.iter().all(|&first| first == FILL) => Err(Fault::unsupported(
                "-c checks bytes that the client sets only if it is given -c too",
            )),
            Some(page) => {
                Err(Fault::Corrupt { what: format!("page {page} does not begin with 0") })
            }
            None => Ok(()),
        }
    }

    fn header_bytes(&self) -> usize {
        if self.terms.qp_type == QpType::Ud { UD_HEADER_BYTES } else { 0 }
    }

    /// The sizes are not exchanged, so a difference shows only as one of these.
    fn interpret(&self, fault: Fault) -> Fault {
        let Fault::Completion { status, side, .. } = fault else { return fault };
        let theirs_is_larger = match (side, status) {
            (Side::Recv, LOC_LEN_ERR) => true,
            (Side::Recv, LOC_QP_OP_ERR) if self.is_software => true,
            (Side::Send, REM_INV_REQ_ERR) if !self.is_software => false,
            (Side::Send, REM_OP_ERR) if self.is_software => false,
            _ => return fault,
        };
        Fault::SizesDiffer {
            ours: self.terms.bytes as u64,
            theirs: None,
            theirs_is_larger,
            status: Some(status),
        }
    }
}

impl Sleep for Endpoint {
    fn sleep(&mut self, watch: &StopFlags) -> Result<(), Fault> {
        self.sleeper.sleep(&self.completions, None, watch)
    }
}

impl Rally for Endpoint {
    fn send(&mut self, _: usize) -> Result<(), Fault> {
        let send =
            WorkRequest::send(SEND, &self.region, 0..self.terms.bytes, self.destination.as_ref());
        self.unacknowledged += 1;
        self.qp.post(&WorkRequest { inline: self.is_inline, ..send })
    }

    fn receive(&mut self) -> Result<Option<usize>, Fault> {
        let mut room = [WorkCompletion::default(); 4];
        for completion in self.completions.poll(&mut room)? {
            let side = if completion.id() == SEND { Side::Send } else { Side::Recv };
            completion.check(side).map_err(|fault| self.interpret(fault))?;
            if side == Side::Send {
                self.unacknowledged -= 1;
                continue;
            }
            let (ours, theirs) = (
                self.terms.bytes as u64,
                completion.bytes().saturating_sub(self.header_bytes()) as u64,
            );
            if theirs != ours {
                return Err(Fault::SizesDiffer {
                    ours,
                    theirs: Some(theirs),
                    theirs_is_larger: theirs > ours,
                    status: None,
                });
            }
            self.qp.receive(RECEIVE, &self.region, self.landing.clone())?;
            self.has_arrival = true;
        }
        // The next send needs room.
        let is_ready = self.unacknowledged < SEND_DEPTH && std::mem::take(&mut self.has_arrival);
        Ok(is_ready.then_some(0))
    }
}
