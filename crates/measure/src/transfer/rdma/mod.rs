//! A channel of queue pairs, for every operation and type.

mod arrivals;
mod join;
mod open;
mod posting;

use std::sync::Arc;

use model::fault::Side;
use model::path::Negotiated;
use model::transfer::{ArrivalSignal, BufferLayout, Kind, Op, Pipeline, TransferPlan};
use model::{Fault, Path, QpType};
use rdma::cm;
use rdma::verbs::{
    CompletionQueue, Destination, MemoryRegion, ProtectionDomain, QueuePair, RemoteAddress,
    RequestList, SharedReceiveQueue, WorkCompletion,
};

use super::channel::{Channel, Part, Rally, Setup, Sleep, Stream};
use crate::sleeper::Sleeper;
use crate::stop::StopFlags;

/// Immediate data holds the pass's number above this many bits of the message's, so that a
/// straggler is not counted in a later pass.
const NUMBER_BITS: u32 = 24;
const NUMBER_MASK: u32 = (1 << NUMBER_BITS) - 1;
/// In place of a pass's number.
const GREETING: u32 = 255;
/// Added to a pass's number: no message, but a request for the credits that may have been lost.
const PROBE: u32 = 128;

/// A request's id: its lane in the high half; below it a receive's index, or how many requests a
/// completion accounts for; and these flags.
const RECEIVE: u64 = 1 << 63;
/// A greeting or a credit, which is no message.
const ASIDE: u64 = 1 << 62;

fn id(lane: usize, low: u32) -> u64 {
    (lane as u64) << 32 | u64::from(low)
}

fn lane_and_low(id: u64) -> (usize, u32) {
    ((id >> 32) as u16 as usize, id as u32)
}

struct Lane {
    qp: QueuePair,
    cm_id: Option<cm::CmId>,
    destination: Option<Destination>,
    /// The start of the other end's region, which is laid out like ours.
    remote: RemoteAddress,
    /// One period of the pipeline.
    chain: RequestList,
    in_flight: u32,
    unsignalled: u32,
    /// Message numbers, which run on from pass to pass: the next to send, to check and to
    /// arrive, and the first whose slot the other end may still be checking.
    sent: u32,
    checked: u64,
    arrived: u32,
    credited: u32,
    greeted: bool,
}

pub(super) struct Rdma {
    lanes: Vec<Lane>,
    /// Sorted by queue pair number, for a shared receive queue's completions.
    by_number: Vec<(u32, usize)>,
    shared_queue: Option<Arc<SharedReceiveQueue>>,
    completions: Arc<CompletionQueue>,
    region: MemoryRegion,
    domain: Arc<ProtectionDomain>,
    sleeper: Sleeper,
    room: Box<[WorkCompletion; 16]>,
    /// What messages should hold; empty unless they are checked.
    wanted: Vec<u8>,
    plan: TransferPlan,
    path: Path,
    op: Op,
    layout: BufferLayout,
    initiates: bool,
    inline_bytes: u32,
    negotiated: Option<Negotiated>,

    pass: u8,
    bytes: usize,
    pipeline: Pipeline,
    arrival_signal: ArrivalSignal,
    /// The lane whose turn it is.
    turn: usize,
    polls: u32,
    /// Since when nothing could be pushed, or since the last probe.
    starved: Option<std::time::Instant>,
}

/// What a look at the completion queue found.
#[derive(Default)]
struct News {
    completed: u64,
    arrived: u64,
    /// The lane of the last of each.
    completed_on: usize,
    arrived_on: usize,
}

impl Rdma {
    fn is_reliable(&self) -> bool {
        self.plan.qp_type == QpType::Rc
    }

    #[inline]
    fn tag(&self, number: u32) -> u32 {
        u32::from(self.pass) << NUMBER_BITS | number
    }

    /// The checker says when each slot is free. Else a write could land on one that is being checked,
    /// and sends would outrun it.
    fn uses_credits(&self) -> bool {
        self.plan.verify && self.plan.kind == Kind::Bandwidth && !self.op.fetches()
    }

    /// Where the token is kept, and behind it where whatever is no message lands.
    fn mailbox(&self) -> usize {
        self.layout.bytes(self.lanes.len())
    }
}

impl Channel for Rdma {
    fn connect(setup: &Setup<'_>, parts: &[Part]) -> Result<Vec<Self>, Fault> {
        let adapter = open::Adapter::open(setup)?;
        let channels = parts.iter().map(|&part| adapter.channel(setup, part));
        let mut channels = channels.collect::<Result<Vec<_>, _>>()?;
        join::join(setup, &adapter, &mut channels)?;
        Ok(channels)
    }

    fn last_words(&mut self) -> Vec<Fault> {
        // The other end may still be sending.
        const MOST_POLLS: usize = 4096;
        let mut faults = self.domain.take_errors();
        for _ in 0..MOST_POLLS {
            let Ok(taken @ [_, ..]) = self.completions.poll(&mut self.room[..]) else { break };
            let side =
                |it: &WorkCompletion| if it.id() & RECEIVE != 0 { Side::Recv } else { Side::Send };
            let failed = taken.iter().filter_map(|it| it.check(side(it)).err());
            faults.extend(
                failed.filter(|it| !matches!(it, Fault::Completion { status: super::FLUSH, .. })),
            );
        }
        faults
    }

    fn begin(&mut self, number: u8, bytes: usize) -> Result<(), Fault> {
        (self.pass, self.bytes, self.turn) = (number, bytes, 0);
        self.pipeline = self.plan.pipeline(bytes as u64);
        self.arrival_signal = self.plan.arrival_signal(bytes as u64, &self.path, self.negotiated);
        for lane in 0..self.lanes.len() {
            if !self.is_reliable() {
                // The other end has finished with the last pass, whatever became of its credits.
                self.lanes[lane].credited = self.lanes[lane].sent;
            }
            if self.watches_memory() {
                let last = self.layout.slot(lane, 0) + bytes - 1;
                self.region.buffer_mut().write(last, &[0]);
            } else if self.initiates && self.plan.kind == Kind::Bandwidth && !self.plan.verify {
                self.lanes[lane].chain = self.chain(lane);
            }
        }
        Ok(())
    }

    fn inline_bytes(&self) -> u32 {
        self.inline_bytes
    }

    fn negotiated(&self) -> Option<Negotiated> {
        self.negotiated
    }
}

impl Sleep for Rdma {
    fn sleep(&mut self, watch: &StopFlags) -> Result<(), Fault> {
        self.sleeper.sleep(&self.completions, None, watch)
    }
}

impl Rally for Rdma {
    #[inline]
    fn send(&mut self, lane: usize) -> Result<(), Fault> {
        /// Often enough to keep the send queue from filling.
        const SIGNAL_EVERY: u32 = 16;
        let state = &self.lanes[lane];
        let number = if self.initiates { state.sent } else { state.arrived.wrapping_sub(1) };
        let signalled = self.op.fetches() || state.unsignalled + 1 >= SIGNAL_EVERY;
        if self.watches_memory() {
            self.region.buffer_mut().write(self.bytes - 1, &[arrivals::marker(number)]);
        }
        self.polls = 0;
        self.post(lane, number, signalled)
    }

    #[inline]
    fn receive(&mut self) -> Result<Option<usize>, Fault> {
        if self.watches_memory() {
            return self.watch_memory();
        }
        let news = self.poll()?;
        Ok(match self.op.fetches() {
            true => (news.completed > 0).then_some(news.completed_on),
            false => (news.arrived > 0).then_some(news.arrived_on),
        })
    }
}

impl Stream for Rdma {
    #[inline]
    fn push(&mut self, most: u64) -> Result<u64, Fault> {
        let (depth, period) = (self.pipeline.depth, self.pipeline.period());
        // An even share, so that a short count still uses every lane.
        let share = most / u64::from(period) / self.lanes.len() as u64;
        if share == 0 || self.plan.verify {
            return self.push_singly(most);
        }
        let mut pushed = 0;
        for lane in &mut self.lanes {
            let periods = share.min(((depth - lane.in_flight) / period).into()) as u32;
            lane.qp.post_list(&mut lane.chain, periods)?;
            lane.in_flight += periods * period;
            pushed += u64::from(periods * period);
        }
        Ok(pushed)
    }

    #[inline]
    fn reap(&mut self) -> Result<u64, Fault> {
        let news = self.poll()?;
        Ok(if self.initiates { news.completed } else { news.arrived })
    }
}
