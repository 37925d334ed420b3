//! One end of rdma-core's pingpong programs, such as `ibv_rc_pingpong`, built on the latency loops.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use model::fault::Side;
use model::machine::Gid;
use model::path::{RdmaEnd, Service};
use model::{Fault, QpType, Role};
use protocol::pingpong::{PingpongRecord, QKEY};
use rdma::verbs::{
    AddressVector, CompletionQueue, Destination, DeviceList, HostBuffer, MemoryAccess,
    MemoryRegion, ProtectionDomain, QpState, QpTransition, QueuePair, QueuePairConfig,
    RemoteQueuePair, UD_HEADER_BYTES, WorkCompletion, WorkRequest,
};

use super::latency;
use super::loop_control::{IdleMode, LoopControl};
use super::stats::PassStats;
use super::transport::{RoundTrip, Sleep};
use crate::stop::StopFlags;

const FILL: u8 = 0x7b;
const PAGE: usize = 4096;
const SEND: u64 = 2;
const RECEIVE: u64 = 1;
/// The next few sends may be posted before an earlier one has been acknowledged.
const SEND_DEPTH: u32 = 16;
/// The queue pair is kept for this long at the end, so that it can acknowledge the last message.
const LINGER: Duration = Duration::from_millis(20);

/// The values of `ibv_wc_status` for a message that is longer than its receive. The first two are
/// seen at the receiver, on hardware and on Soft-RoCE. The last two are seen at the sender, in the
/// same order.
const LOC_LEN_ERR: u32 = 1;
const LOC_QP_OP_ERR: u32 = 2;
const REM_INV_REQ_ERR: u32 = 9;
const REM_OP_ERR: u32 = 11;

/// The options of one end. The two ends do not exchange them, so the user must make them match.
#[derive(Debug, Clone, Copy)]
pub struct PingpongSettings {
    /// The client sends first.
    pub role: Role,
    /// Which of the programs this is.
    pub qp_type: QpType,
    /// The size of each message.
    pub bytes: usize,
    /// The path MTU, for RC and UC.
    pub mtu_bytes: u32,
    /// How many receives are kept posted.
    pub receives: u32,
    /// How many round trips to make.
    pub iterations: u64,
    /// The service level.
    pub sl: u8,
    /// Whether to sleep on completion events instead of polling.
    pub wait: bool,
    /// Whether the client sets the first byte of each page to zero, and the server checks that.
    pub check: bool,
    /// How long to wait for each message.
    pub timeout: Duration,
}

/// A queue pair with its buffer. Open it, swap its [`record`](Self::record) with the other end's,
/// connect it, and run it.
pub struct PingpongEndpoint {
    qp: QueuePair,
    destination: Option<Destination>,
    completions: Arc<CompletionQueue>,
    region: MemoryRegion,
    domain: Arc<ProtectionDomain>,
    settings: PingpongSettings,
    port: RdmaEnd,
    first_psn: u32,
    is_inline: bool,
    is_software: bool,
    /// Where in the buffer messages are received. The message to send comes before it.
    landing: std::ops::Range<usize>,
    unacknowledged: u32,
    has_arrival: bool,
}

impl PingpongEndpoint {
    /// Makes the queue pair on `port`, and posts its receives.
    pub fn open(settings: PingpongSettings, port: RdmaEnd) -> Result<Self, Fault> {
        let PingpongSettings { qp_type, bytes, receives, .. } = settings;
        let name = &port.name.device;
        let device = DeviceList::new()?.open(name)?;
        let limits = device.capabilities()?;
        let most = limits.queue_depth.min(limits.completion_queue_depth.saturating_sub(SEND_DEPTH));
        if receives > most {
            return Err(Fault::unsupported(format!("{name} allows an --rx-depth of {most}")));
        }
        let domain = ProtectionDomain::new(&device)?;
        let completions = CompletionQueue::new(&device, receives + SEND_DEPTH, settings.wait)?;
        // A UD message that does not fit may be dropped silently, so make room for the largest.
        let room = if qp_type == QpType::Ud { UD_HEADER_BYTES + PAGE } else { bytes };
        let start = bytes.next_multiple_of(PAGE);
        let mut buffer = HostBuffer::new(start + room)?;
        for offset in (0..start + room).step_by(PAGE) {
            buffer.write(offset, &[FILL; PAGE][..PAGE.min(start + room - offset)]);
            if settings.check && offset < start {
                buffer.write(offset, &[0]);
            }
        }
        let region = MemoryRegion::new(&domain, buffer, MemoryAccess::Local)?;
        let make = |inline_bytes| {
            let config = QueuePairConfig::new(qp_type, SEND_DEPTH, receives);
            let config = QueuePairConfig { inline_bytes, ..config };
            QueuePair::new(&domain, &completions, config).map(|qp| (qp, inline_bytes > 0))
        };
        let (qp, is_inline) =
            make(if bytes <= 220 { bytes as u32 } else { 0 }).or_else(|_| make(0))?;
        qp.modify(&QpTransition::init(qp_type, &port, MemoryAccess::Local, QKEY))?;
        let landing = start..start + room;
        (0..receives).try_for_each(|_| qp.receive(RECEIVE, region.segment(landing.clone())))?;
        Ok(Self {
            is_software: inventory::is_software(name),
            qp,
            destination: None,
            completions,
            region,
            domain,
            settings,
            port,
            first_psn: crate::random_psn(),
            is_inline,
            landing,
            unacknowledged: 0,
            has_arrival: false,
        })
    }

    /// What the other end needs in order to connect to us.
    pub fn record(&self) -> PingpongRecord {
        let gid = self.port.gid.as_ref().map_or(Ipv6Addr::UNSPECIFIED, |gid| gid.value);
        PingpongRecord { lid: self.port.lid, qpn: self.qp.number(), first_psn: self.first_psn, gid }
    }

    /// Connects to the other end's queue pair, and makes ours ready to send.
    pub fn connect(&mut self, theirs: &PingpongRecord) -> Result<(), Fault> {
        let gid = |ours: Gid| {
            Some(Gid { value: theirs.gid, ..ours }).filter(|_| !theirs.gid.is_unspecified())
        };
        let gid = self.port.gid.clone().and_then(gid);
        let remote = RdmaEnd { lid: theirs.lid, gid, ..self.port.clone() };
        let route = AddressVector::between(&self.port, &remote)
            .with_service(Service { sl: Some(self.settings.sl), ..Service::default() });
        if self.settings.qp_type == QpType::Ud {
            self.qp.modify(&QpTransition::to(QpState::ReadyToReceive))?;
            self.destination = Some(Destination::new(&self.domain, route, theirs.qpn, QKEY)?);
        } else {
            let peer = RemoteQueuePair { route, qpn: theirs.qpn, first_psn: theirs.first_psn };
            self.qp.modify(&QpTransition::ready_to_receive(&peer, self.settings.mtu_bytes, 1))?;
        }
        self.qp.modify(&QpTransition::ready_to_send(self.first_psn, 1).with_long_retries())
    }

    /// Returns how many round trips were made, how long they took, and how the run ended.
    pub fn run(&mut self, stop: &StopFlags) -> (u64, Duration, Result<(), Fault>) {
        let settings = self.settings;
        let idle = IdleMode::new(settings.wait, Some(&self.port.name.device));
        // The original programs never send a message again, so a lost one ends the run.
        let control = LoopControl::reliable(settings.iterations, settings.timeout, idle, stop);
        let mut stats = PassStats::new(u64::MAX, false);
        let ended = match settings.role {
            Role::Client => latency::initiate(self, &control, &mut stats),
            Role::Server => latency::respond_counted(self, &control, &mut stats),
        };
        let ended = ended.and_then(|()| self.finish(stop));
        let ended = ended.map_err(|fault| self.completions.device().underlying_fault(fault));
        let flow = stats.into_flow();
        (flow.messages, Duration::from_nanos(flow.ns), ended)
    }

    fn finish(&mut self, stop: &StopFlags) -> Result<(), Fault> {
        stop.await_within(self.settings.timeout, "waiting for the last send to complete", || {
            std::thread::yield_now();
            self.receive().map(|_| (self.unacknowledged == 0).then_some(()))
        })?;
        std::thread::sleep(LINGER);
        let data = self.landing.start + self.header_bytes();
        let checks = self.settings.check && self.settings.role == Role::Server;
        let checked = if checks { self.settings.bytes } else { 0 };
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
        if self.settings.qp_type == QpType::Ud { UD_HEADER_BYTES } else { 0 }
    }

    /// Recognises the completions which mean that the two ends use different sizes. The sizes are
    /// not exchanged, so nothing else shows that.
    fn interpret(&self, fault: Fault) -> Fault {
        let Fault::Completion { status, side, .. } = fault else { return fault };
        let theirs_is_larger = match (side, status) {
            (Side::Recv, LOC_LEN_ERR) => true,
            (Side::Recv, LOC_QP_OP_ERR) if self.is_software => true,
            (Side::Send, REM_INV_REQ_ERR) if !self.is_software => false,
            (Side::Send, REM_OP_ERR) if self.is_software => false,
            _ => return fault,
        };
        let ours = self.settings.bytes as u64;
        Fault::SizesDiffer { ours, theirs: None, theirs_is_larger, status: Some(status) }
    }
}

impl Sleep for PingpongEndpoint {
    fn sleep(&mut self, stop: &StopFlags) -> Result<(), Fault> {
        stop.sleep_on_queue(&self.completions, None)
    }
}

impl RoundTrip for PingpongEndpoint {
    fn send(&mut self, _: usize) -> Result<(), Fault> {
        let segment = self.region.segment(0..self.settings.bytes);
        let send = WorkRequest::send(SEND, segment, self.destination.as_ref());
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
            let ours = self.settings.bytes as u64;
            let theirs = completion.bytes().saturating_sub(self.header_bytes()) as u64;
            if theirs != ours {
                let (theirs, theirs_is_larger) = (Some(theirs), theirs > ours);
                return Err(Fault::SizesDiffer { ours, theirs, theirs_is_larger, status: None });
            }
            self.qp.receive(RECEIVE, self.region.segment(self.landing.clone()))?;
            self.has_arrival = true;
        }
        // Report an arrival only when the send queue has room for the next send.
        let is_ready = self.unacknowledged < SEND_DEPTH && std::mem::take(&mut self.has_arrival);
        Ok(is_ready.then_some(0))
    }
}
