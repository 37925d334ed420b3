//! Making a channel's queues and memory, as deep as the plan wants and the device allows.

use std::sync::Arc;

use model::fault::errno;
use model::machine::LinkKind;
use model::path::RdmaEnd;
use model::transfer::{ArrivalSignal, Kind, Op, TransferPlan};
use model::{Fault, QpType, units};
use rdma::cm::UDP_QKEY;
use rdma::verbs::{
    CompletionQueue, DeviceCapabilities, DeviceContext, DeviceList, HostBuffer, MemoryAccess,
    MemoryRegion, ProtectionDomain, QpState, QpTransition, QueuePair, QueuePairConfig,
    RemoteAddress, RequestList, SharedReceiveQueue,
};

use super::arrivals::MAILBOX_BYTES;
use super::{Lane, Rdma};
use crate::sleeper::Sleeper;
use crate::transfer::channel::{Part, Setup};
use crate::transfer::pattern;

/// A device does not say how much it can send inline, so these are tried in turn. For bandwidth,
/// more than fits in one 64-byte queue entry would make every entry larger.
const INLINE_FOR_LATENCY: &[u32] = &[220, 64, 0];
const INLINE_FOR_BANDWIDTH: &[u32] = &[28, 0];
/// Room for greetings beside the messages: a device frees a slot only when its completion is polled.
const SPARE_SENDS: u32 = 4;
/// A latency test's send queue: a few signalling periods, of which a notice doubles the length.
const RALLY_DEPTH: u32 = 80;

pub(super) struct Adapter {
    device: Arc<DeviceContext>,
    domain: Arc<ProtectionDomain>,
    pub capabilities: DeviceCapabilities,
    pub port: RdmaEnd,
}

struct Depths {
    send: u32,
    receive: u32,
}

impl Adapter {
    pub fn open(setup: &Setup<'_>) -> Result<Self, Fault> {
        let port = setup.path.end(setup.role).rdma.clone();
        let port = port.ok_or_else(|| Fault::protocol("the path has no RDMA port"))?;
        let device = DeviceList::new()?.open(&port.name.device)?;
        let (capabilities, plan) = (device.capabilities()?, setup.plan);
        let lacking = match port.kind {
            LinkKind::Iwarp if plan.qp_type != QpType::Rc => {
                Some("UC or UD, being iWARP: use --type rc")
            }
            LinkKind::Iwarp if plan.immediate => {
                Some("immediate data: leave out --imm, and for a write --wait and size 0 too")
            }
            // A send that finds no receive ends an iWARP connection.
            LinkKind::Iwarp
                if plan.kind == Kind::Bandwidth && plan.op() == Op::Send && !plan.verify =>
            {
                Some(
                    "flow control for a stream of sends: use --op write, or --verify, which brings its own",
                )
            }
            _ if plan.op().is_atomic() && !capabilities.has_atomics => {
                Some("atomic operations: choose another --op")
            }
            _ if plan.op().fetches() && capabilities.reads_in_flight == 0 => {
                Some("RDMA reads: choose another --op")
            }
            _ if plan.srq && capabilities.shared_queue_depth == 0 => {
                Some("shared receive queues: leave out --srq")
            }
            _ => None,
        };
        if let Some(what) = lacking {
            return Err(Fault::unsupported(format!(
                "the {}'s {} has no {what}",
                setup.role, port.name.device
            )));
        }
        Ok(Self { domain: ProtectionDomain::new(&device)?, device, capabilities, port })
    }

    pub fn channel(&self, setup: &Setup<'_>, part: Part) -> Result<Rdma, Fault> {
        let (plan, layout) = (setup.plan, setup.plan.layout());
        let (lanes, depths) = (part.lanes as u32, self.depths(plan, part)?);
        let access = access(plan, part, self.port.kind);
        let completions =
            CompletionQueue::new(&self.device, lanes * (depths.send + depths.receive), plan.wait)?;
        let shared_queue = plan
            .srq
            .then(|| SharedReceiveQueue::new(&self.domain, lanes * depths.receive))
            .transpose()?;

        let run = pattern::run_of_bytes(layout.outgoing_bytes);
        let mailbox = layout.bytes(part.lanes);
        let make = if plan.huge_pages { HostBuffer::in_huge_pages } else { HostBuffer::new };
        let mut buffer = make(mailbox + 2 * MAILBOX_BYTES)?;
        buffer.write(0, &run);
        buffer.write(mailbox, &setup.token);
        setup.link.stop_flags().check()?;
        let is_stream = plan.kind == Kind::Bandwidth && !plan.verify;
        let register = if is_stream { MemoryRegion::unordered } else { MemoryRegion::new };
        let mut channel = Rdma {
            lanes: Vec::with_capacity(part.lanes),
            by_number: Vec::new(),
            region: register(&self.domain, buffer, access)?,
            domain: self.domain.clone(),
            shared_queue,
            completions,
            sleeper: Sleeper::default(),
            room: Box::default(),
            wanted: if plan.verify { run } else { Vec::new() },
            plan: plan.clone(),
            path: setup.path.clone(),
            op: plan.op(),
            layout,
            initiates: part.initiates,
            inline_bytes: 0,
            negotiated: None,
            pass: 0,
            bytes: 0,
            pipeline: plan.pipeline(0),
            arrival_signal: ArrivalSignal::None,
            turn: 0,
            polls: 0,
            starved: None,
        };
        for index in 0..part.lanes {
            setup.link.stop_flags().check()?;
            let qp = self.queue_pair(&mut channel, &depths)?;
            qp.modify(&QpTransition::init(plan.qp_type, &self.port, access, UDP_QKEY))?;
            if plan.qp_type == QpType::Ud {
                qp.modify(&QpTransition::to(QpState::ReadyToReceive))?;
                qp.modify(&QpTransition::ready_to_send(0, 0))?;
            }
            channel.by_number.push((qp.number(), index));
            channel.lanes.push(Lane::new(qp));
        }
        channel.by_number.sort_unstable();
        for lane in 0..part.lanes {
            (0..depths.receive).try_for_each(|index| channel.post_receive(lane, index))?;
        }
        Ok(channel)
    }

    fn depths(&self, plan: &TransferPlan, part: Part) -> Result<Depths, Fault> {
        let (slots, lanes) = (plan.layout().slots as u32, part.lanes as u32);
        let in_flight =
            plan.sizes.iter().map(|&bytes| plan.pipeline(bytes).depth).max().unwrap_or(1);
        let send = match plan.kind {
            Kind::Latency => RALLY_DEPTH,
            // A notice follows each checked write.
            _ if plan.verify => 2 * slots + SPARE_SENDS,
            _ if part.initiates => in_flight + SPARE_SENDS,
            _ => SPARE_SENDS,
        };
        let (least, wanted) = match plan.kind {
            // Each checked send needs a slot to itself.
            _ if plan.verify && plan.op() == Op::Send => (slots, slots),
            Kind::Latency => (2, 16),
            _ if plan.verify => (slots, 2 * slots),
            // Deep, so that a receiver that is held up for a moment stops nobody.
            _ if plan.is_two_sided() && !part.initiates => {
                (in_flight.min(16), (8 * in_flight).max(1024))
            }
            _ => (1, 1),
        };
        let limits = &self.capabilities;
        let most = match plan.srq {
            true => limits.shared_queue_depth / lanes,
            false => limits.queue_depth,
        };
        let receive =
            wanted.min(most).min((limits.completion_queue_depth / lanes).saturating_sub(send));
        let name = &self.port.name.device;
        if send > limits.queue_depth {
            let most = units::grouped(limits.queue_depth.saturating_sub(SPARE_SENDS).into());
            return Err(Fault::unsupported(format!("{name} allows a --depth of {most}")));
        } else if receive < least {
            let most = units::grouped(limits.completion_queue_depth.into());
            return Err(Fault::unsupported(format!(
                "{lanes} queue pairs of depth {send} are too many for one completion queue of {name}, which \
                 holds {most}: lower --qps or --depth, or raise --threads"
            )));
        }
        Ok(Depths { send, receive })
    }

    fn queue_pair(&self, channel: &mut Rdma, depths: &Depths) -> Result<QueuePair, Fault> {
        let plan = &channel.plan;
        let make_of_depth = |send_depth, inline_bytes| {
            let shape = QueuePairConfig {
                qp_type: plan.qp_type,
                send_depth,
                receive_depth: depths.receive,
                inline_bytes,
                shared_queue: channel.shared_queue.as_ref(),
            };
            QueuePair::new(&self.domain, &channel.completions, shape).map(|qp| (qp, inline_bytes))
        };
        let make = |inline_bytes| make_of_depth(depths.send, inline_bytes);
        let settled = [plan.inline_bytes.unwrap_or(channel.inline_bytes)];
        let choices = match plan.kind {
            _ if plan.inline_bytes.is_some()
                || !channel.lanes.is_empty()
                || plan.op().fetches() =>
            {
                &settled
            }
            Kind::Latency => INLINE_FOR_LATENCY,
            Kind::Bandwidth => INLINE_FOR_BANDWIDTH,
        };
        let mut made = make(choices[0]);
        for &smaller in &choices[1..] {
            made = made.or_else(|_| make(smaller));
        }
        if let (Err(_), Some(bytes @ 1..)) = (&made, plan.inline_bytes)
            && make(0).is_ok()
        {
            let name = &self.port.name.device;
            return Err(Fault::unsupported(format!(
                "{name} cannot send --inline {bytes}: ask for less, or leave it out"
            )));
        }
        // mlx5 states its limit in blocks of 64 bytes, and a request takes several.
        if matches!(made, Err(Fault::Call { errno: errno::EINVAL, .. }))
            && make_of_depth(SPARE_SENDS, 0).is_ok()
        {
            let (name, depth) = (&self.port.name.device, units::grouped(depths.send.into()));
            return Err(Fault::unsupported(format!(
                "{name} cannot make a send queue of {depth} requests: lower --depth"
            )));
        }
        let (qp, inline_bytes) = made?;
        channel.inline_bytes = inline_bytes;
        Ok(qp)
    }
}

/// The other end gets only the right that the operation needs, and only where it is the target.
fn access(plan: &TransferPlan, part: Part, link: LinkKind) -> MemoryAccess {
    match plan.op() {
        Op::Write if !part.initiates || plan.kind == Kind::Latency => MemoryAccess::RemoteWrite,
        Op::Read if !part.initiates => MemoryAccess::RemoteRead,
        // iWARP delivers a read's answer as a write.
        Op::Read if link == LinkKind::Iwarp => MemoryAccess::RemoteWrite,
        Op::FetchAdd | Op::CompareSwap if !part.initiates => MemoryAccess::RemoteAtomic,
        _ => MemoryAccess::Local,
    }
}

impl Lane {
    fn new(qp: QueuePair) -> Self {
        Self {
            qp,
            cm_id: None,
            destination: None,
            remote: RemoteAddress { address: 0, key: 0 },
            chain: RequestList::default(),
            in_flight: 0,
            unsignalled: 0,
            sent: 0,
            checked: 0,
            arrived: 0,
            credited: 0,
            greeted: false,
        }
    }
}
