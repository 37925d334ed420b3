//! Making a transport's queues and memory, within the limits of the device.

use std::sync::Arc;

use model::fault::errno;
use model::machine::LinkKind;
use model::path::RdmaEnd;
use model::transfer::{Kind, Op, TransferPlan};
use model::{Fault, QpType, units};
use rdma::cm::UDP_QKEY;
use rdma::verbs::{
    DeviceCapabilities, DeviceList, MemoryAccess, ProtectionDomain, QpState, QpTransition,
    QueuePairConfig, SharedReceiveQueue,
};

use super::memory::Memory;
use super::posting::{Poller, Posting};
use super::{CONTROL_BYTES, Lane, RdmaTransport};
use crate::transfer::transport::{ThreadShare, TransferSetup};

/// A device does not say how much it can send inline, so these sizes are tried in turn.
const INLINE_FOR_LATENCY: &[u32] = &[220, 64, 0];
/// More than 28 bytes would not fit in a 64-byte queue entry, and every entry would become larger.
const INLINE_FOR_BANDWIDTH: &[u32] = &[28, 0];
/// Extra room in a send queue for control messages. A device frees an entry only when its
/// completion is polled.
const SPARE_SENDS: u32 = 4;
/// Room for a few signalling periods. A period has twice the requests if a send follows each write.
const LATENCY_SEND_DEPTH: u32 = 80;

/// The device and the protection domain that all of an end's threads share.
pub(super) struct OpenAdapter {
    pub domain: Arc<ProtectionDomain>,
    pub capabilities: DeviceCapabilities,
    pub port: RdmaEnd,
}

struct Depths {
    send: u32,
    receive: u32,
}

impl OpenAdapter {
    /// Opens this end's device. Fails if the device or the way of posting cannot do what the plan
    /// asks.
    pub fn open<P: Posting>(setup: &TransferSetup<'_>) -> Result<Self, Fault> {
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
            _ if !P::OPERATIONS.contains(&plan.op()) => {
                Some("way to post this operation: choose another --op")
            }
            _ if plan.kind == Kind::Bandwidth
                && plan
                    .sizes
                    .iter()
                    .any(|&bytes| plan.pipeline(bytes).signal_every > P::MAX_SIGNAL_EVERY) =>
            {
                Some("way to signal so seldom: lower --signal-every")
            }
            _ => None,
        };
        if let Some(what) = lacking {
            return Err(Fault::unsupported(format!(
                "the {}'s {} has no {what}",
                setup.role, port.name.device
            )));
        }
        log::debug!("opened {}: {capabilities:?}", port.name.device);
        Ok(Self { domain: ProtectionDomain::new(&device)?, capabilities, port })
    }

    /// Makes one thread's transport, with its receives posted. Its queue pairs are not connected
    /// yet.
    pub fn transport<P: Posting, M: Memory>(
        &self,
        setup: &TransferSetup<'_>,
        share: ThreadShare,
    ) -> Result<RdmaTransport<P, M>, Fault> {
        let (plan, stop) = (setup.plan, setup.link.stop_flags());
        let (lanes, depths) = (share.lanes as u32, self.depths(plan, share)?);
        let access = access(plan, share, self.port.kind);
        let poller =
            P::Poller::create(&self.domain, lanes * (depths.send + depths.receive), plan.wait)?;
        let shared_queue = plan
            .srq
            .then(|| SharedReceiveQueue::new(&self.domain, lanes * depths.receive))
            .transpose()?;
        let bytes = plan.layout().bytes(share.lanes) + 2 * CONTROL_BYTES;
        let memory = M::register(&self.domain, bytes, access, plan)?;
        // Registering and filling a large buffer can each take seconds.
        stop.check()?;
        let mut transport = RdmaTransport::<P, M>::new(setup, share, poller, memory)?;
        transport.shared_queue = shared_queue;
        for index in 0..share.lanes {
            stop.check()?;
            let poster = self.queue_pair(&mut transport, &depths)?;
            let qp = poster.queue_pair();
            qp.modify(&QpTransition::init(plan.qp_type, &self.port, access, UDP_QKEY))?;
            if plan.qp_type == QpType::Ud {
                qp.modify(&QpTransition::to(QpState::ReadyToReceive))?;
                qp.modify(&QpTransition::ready_to_send(0, 0))?;
            }
            transport.by_number.push((qp.number(), index));
            transport.lanes.push(Lane::new(poster));
        }
        log::debug!(
            "made {lanes} queue pairs for {} sends, {} receives and {} bytes inline, and registered {bytes} bytes",
            depths.send,
            depths.receive,
            transport.inline_bytes
        );
        transport.by_number.sort_unstable();
        for lane in 0..share.lanes {
            (0..depths.receive).try_for_each(|index| transport.post_receive(lane, index))?;
        }
        Ok(transport)
    }

    fn depths(&self, plan: &TransferPlan, share: ThreadShare) -> Result<Depths, Fault> {
        let (slots, lanes) = (plan.layout().slots as u32, share.lanes as u32);
        let in_flight =
            plan.sizes.iter().map(|&bytes| plan.pipeline(bytes).depth).max().unwrap_or(1);
        let send = match plan.kind {
            Kind::Latency => LATENCY_SEND_DEPTH,
            // An empty send follows each verified write.
            _ if plan.verify => 2 * slots + SPARE_SENDS,
            _ if share.initiates => in_flight + SPARE_SENDS,
            _ => SPARE_SENDS,
        };
        let (least, wanted) = match plan.kind {
            // Each verified send needs a slot of its own.
            _ if plan.verify && plan.op() == Op::Send => (slots, slots),
            Kind::Latency => (2, 16),
            _ if plan.verify => (slots, 2 * slots),
            // The queue is deep, so that a short delay at the receiver does not stop the sender.
            _ if plan.is_two_sided() && !share.initiates => {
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

    /// Makes the next queue pair. The first one finds the inline size, and the others use the same.
    fn queue_pair<P: Posting, M: Memory>(
        &self,
        transport: &mut RdmaTransport<P, M>,
        depths: &Depths,
    ) -> Result<P, Fault> {
        let plan = &transport.plan;
        let mut make = |send_depth, inline_bytes| {
            let config = QueuePairConfig {
                qp_type: plan.qp_type,
                send_depth,
                receive_depth: depths.receive,
                inline_bytes,
                shared_queue: transport.shared_queue.as_ref(),
            };
            P::create(&self.domain, &mut transport.poller, config)
                .map(|poster| (poster, inline_bytes))
        };

        let settled = [plan.inline_bytes.unwrap_or(transport.inline_bytes)];
        let choices: &[u32] = match plan.kind {
            _ if !M::CPU_CAN_ACCESS => &[0],
            _ if plan.inline_bytes.is_some()
                || !transport.lanes.is_empty()
                || plan.op().fetches() =>
            {
                &settled
            }
            Kind::Latency => INLINE_FOR_LATENCY,
            Kind::Bandwidth => INLINE_FOR_BANDWIDTH,
        };
        let mut made = make(depths.send, choices[0]);
        for &smaller in &choices[1..] {
            made = made.or_else(|_| make(depths.send, smaller));
        }
        if let (Err(_), Some(bytes @ 1..)) = (&made, plan.inline_bytes)
            && make(depths.send, 0).is_ok()
        {
            let name = &self.port.name.device;
            return Err(Fault::unsupported(format!(
                "{name} cannot send --inline {bytes}: ask for less, or leave it out"
            )));
        }
        // mlx5 states its limit in blocks of 64 bytes, and one request can take several. So a depth
        // under the limit can still be refused.
        if matches!(made, Err(Fault::Call { errno: errno::EINVAL, .. }))
            && make(SPARE_SENDS, 0).is_ok()
        {
            let (name, depth) = (&self.port.name.device, units::grouped(depths.send.into()));
            return Err(Fault::unsupported(format!(
                "{name} cannot make a send queue of {depth} requests: lower --depth"
            )));
        }
        let (poster, inline_bytes) = made?;
        transport.inline_bytes = inline_bytes;
        Ok(poster)
    }
}

/// The other end gets only the right that the operation needs, and only if it must reach this
/// memory.
fn access(plan: &TransferPlan, share: ThreadShare, link: LinkKind) -> MemoryAccess {
    match plan.op() {
        Op::Write if !share.initiates || plan.kind == Kind::Latency => MemoryAccess::RemoteWrite,
        Op::Read if !share.initiates => MemoryAccess::RemoteRead,
        // iWARP delivers a read's answer as a write.
        Op::Read if link == LinkKind::Iwarp => MemoryAccess::RemoteWrite,
        Op::FetchAdd | Op::CompareSwap if !share.initiates => MemoryAccess::RemoteAtomic,
        _ => MemoryAccess::Local,
    }
}
