//! The plan of a latency or bandwidth test, and the choices that are made for the user.

use serde::{Deserialize, Serialize};

use crate::gpu::MemoryRequest;
use crate::srd::SrdAbilities;
use crate::{Path, QpType, Role, Via};

named_enum! {
    /// What a transfer test measures.
    pub enum Kind {
        /// The time for one message and its answer.
        Latency,
        /// The rate with many messages in flight.
        Bandwidth,
    }
}

named_enum! {
    /// The operation that carries each message.
    pub enum Op {
        /// A send, which the other end must receive. Sockets have only this.
        Send,
        /// An RDMA write into the other end's memory.
        Write,
        /// An RDMA read from the other end's memory.
        Read,
        /// An atomic fetch-and-add.
        FetchAdd,
        /// An atomic compare-and-swap.
        CompareSwap,
    }
}

impl Op {
    /// Whether it is an atomic operation, which always has 8 bytes.
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }

    /// Whether it is a read or an atomic. The other end's device answers those by itself, so one
    /// request is a whole round trip.
    pub fn fetches(self) -> bool {
        !matches!(self, Self::Send | Self::Write)
    }
}

impl SrdAbilities {
    /// Its operations, the best for a stream of large messages first.
    pub fn operations(self) -> impl Iterator<Item = Op> {
        let all = [(self.write, Op::Write), (self.read, Op::Read), (true, Op::Send)];
        all.into_iter().filter_map(|(has, op)| has.then_some(op))
    }

    /// The best operation for a stream. A read cannot have `immediate` data.
    pub fn for_stream(self, immediate: bool) -> Option<Op> {
        self.operations().find(|op| !(immediate && op.fetches()))
    }

    /// The size of the largest message of this operation.
    pub fn max_bytes(self, op: Op) -> u64 {
        if op == Op::Send { self.max_send_bytes } else { self.max_rdma_bytes }
    }
}

named_enum! {
    /// A way of giving requests to the device.
    pub enum Post {
        /// `ibv_post_send`, with a linked list for each batch.
        List,
        /// The `ibv_wr_*` calls, with no locks where the device allows that.
        Wr,
        /// mlx5's queue entries and doorbell, written by rdmalens itself.
        Direct,
    }
}

named_enum! {
    /// Which ends post the operations.
    pub enum Direction {
        /// The client.
        Forward,
        /// The server.
        Reverse,
        /// Both ends at once.
        Both,
    }
}

impl Direction {
    /// The ends that post the operations.
    pub fn initiators(self) -> &'static [Role] {
        match self {
            Self::Forward => &[Role::Client],
            Self::Reverse => &[Role::Server],
            Self::Both => Role::ALL,
        }
    }
}

/// What a latency or bandwidth test is to do. The client sends it to the server. A field that is
/// `None` or empty is chosen for the user.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TransferPlan {
    /// Whether to measure latency or bandwidth.
    pub kind: Kind,
    /// The type of queue pair. It is RC over sockets.
    #[serde(rename = "type")]
    pub qp_type: QpType,
    /// The operation that carries each message.
    pub op: Option<Op>,
    /// Whether sends and writes carry immediate data.
    pub immediate: bool,
    /// The message sizes in bytes. Each is measured in turn.
    pub sizes: Vec<u64>,
    /// How many messages to send for each size and direction, over all threads.
    pub count: Option<u64>,
    /// How long to measure each size. With a count too, the first to be reached ends it.
    pub time_ns: Option<u64>,
    /// How long to send, without counting, before each size.
    pub warmup_ns: Option<u64>,
    /// The length of each interval in a bandwidth result.
    pub interval_ns: Option<u64>,
    /// Which ends post the operations.
    pub direction: Direction,
    /// How many queue pairs or sockets each direction has, over all threads.
    pub queue_pairs: u32,
    /// How many threads each direction has at each end.
    pub threads: u32,
    /// The most requests in flight on each queue pair.
    pub depth: Option<u32>,
    /// How many requests are posted with one call.
    pub batch: Option<u32>,
    /// One in this many requests asks for a completion.
    pub signal_every: Option<u32>,
    /// The size of the largest message to send inline.
    pub inline_bytes: Option<u32>,
    /// Whether each thread's queue pairs share a receive queue.
    pub srq: bool,
    /// Whether the buffers are in pages of 2 MiB.
    pub huge_pages: bool,
    /// The CPUs for the client's threads.
    pub cpus: Vec<usize>,
    /// The CPUs for the server's threads.
    pub peer_cpus: Vec<usize>,
    /// The rate limit for each direction.
    pub bits_per_second: Option<u64>,
    /// Whether threads sleep on events instead of polling.
    pub wait: bool,
    /// Whether the data of every message is checked.
    pub verify: bool,
    /// Whether the user left the type open, so that it becomes SRD on an EFA.
    #[serde(default)]
    pub is_type_open: bool,
    /// The way of posting at both ends. With none, each end takes the cheaper on its device.
    #[serde(default)]
    pub post: Option<Post>,
    /// Where the client's buffers are.
    #[serde(default)]
    pub memory: MemoryRequest,
    /// Where the server's are.
    #[serde(default)]
    pub peer_memory: MemoryRequest,
    /// Whether a message that finds no receive fails, so that a stream must wait for credits.
    #[serde(default)]
    pub late_receives_fail: bool,
    /// Whether these are the few probes of `watch`, which a server neither logs nor counts as a test
    /// that others had to share it with.
    #[serde(default)]
    pub is_probe: bool,
}

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;

impl TransferPlan {
    /// The most sizes in one test.
    pub const MAX_SIZES: usize = 256;
    /// The most queue pairs in one direction.
    pub const MAX_QUEUE_PAIRS: u32 = 4096;
    /// The most threads in one direction.
    pub const MAX_THREADS: u32 = 256;
    /// The largest depth, batch or signalling period.
    pub const MAX_DEPTH: u32 = 65_536;
    /// The largest message that one work request can carry.
    pub const MAX_BYTES: u64 = 1 << 31;
    /// The largest payload of a UDP datagram over IPv4.
    pub const MAX_UDP_BYTES: u64 = 65_507;

    /// A plan that leaves every choice to the defaults.
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            qp_type: QpType::Rc,
            op: None,
            immediate: false,
            sizes: Vec::new(),
            count: None,
            time_ns: None,
            warmup_ns: None,
            interval_ns: None,
            direction: Direction::Forward,
            queue_pairs: 1,
            threads: 1,
            depth: None,
            batch: None,
            signal_every: None,
            inline_bytes: None,
            srq: false,
            huge_pages: false,
            cpus: Vec::new(),
            peer_cpus: Vec::new(),
            bits_per_second: None,
            wait: false,
            verify: false,
            is_type_open: true,
            post: None,
            memory: MemoryRequest::Host,
            peer_memory: MemoryRequest::Host,
            late_receives_fail: false,
            is_probe: false,
        }
    }

    /// Returns the plan with the choices that depend on the path filled in: the type, the operation,
    /// the size and immediate data.
    pub fn settled(&self, path: &Path) -> Self {
        let mut plan = self.clone();
        if self.is_type_open && path.srd.is_some() {
            plan.qp_type = QpType::Srd;
        }
        let for_stream = match path.srd {
            Some(srd) => srd.for_stream(self.immediate),
            None => (path.via.is_rdma() && self.qp_type != QpType::Ud).then_some(Op::Write),
        };
        let usual = for_stream.filter(|_| self.kind == Kind::Bandwidth).unwrap_or(Op::Send);
        let op = *plan.op.get_or_insert(usual);
        if plan.sizes.is_empty() {
            plan.sizes.push(self.usual_size(op, path));
        }
        plan.late_receives_fail = path.srd.is_some_and(|srd| !srd.retries_late_receives);
        let is_numbered = match plan.qp_type {
            // Watching memory for a write needs a last byte to watch, and a thread that does not
            // sleep.
            QpType::Rc => plan.is_write_latency() && (self.wait || plan.sizes.contains(&0)),
            // Nothing is in order on SRD, not even the bytes of one message. So only a message's own
            // completion shows that it has landed, and only its number shows which one it is.
            QpType::Srd => {
                !op.fetches() && (self.verify || plan.is_write_latency() || plan.uses_credits())
            }
            QpType::Uc | QpType::Ud => true,
        };
        plan.immediate |= path.via.is_rdma() && is_numbered;
        plan
    }

    fn usual_size(&self, op: Op, path: &Path) -> u64 {
        /// The IPv6 and UDP headers. Leaving room for them keeps a datagram from being fragmented.
        const HEADERS: u32 = 48;
        let mtu_at = |&role: &Role| path.end(role).address.as_ref()?.interface_mtu;
        let mtu = Role::ALL.iter().filter_map(mtu_at).min().unwrap_or(1500);
        match (self.kind, path.via) {
            _ if op.is_atomic() => 8,
            (Kind::Latency, _) => 8,
            (_, Via::Udp) => u64::from(mtu.saturating_sub(HEADERS)).clamp(1, Self::MAX_UDP_BYTES),
            _ if self.qp_type == QpType::Ud => path.service.mtu_bytes.unwrap_or(1024).into(),
            _ => path.srd.map_or(u64::MAX, |srd| srd.max_bytes(op)).min(64 << 10),
        }
    }

    /// The operation. Before the plan is settled, an unset one reads as a send.
    pub fn op(&self) -> Op {
        self.op.unwrap_or(Op::Send)
    }

    /// Whether it times round trips of writes.
    pub fn is_write_latency(&self) -> bool {
        self.kind == Kind::Latency && self.op() == Op::Write
    }

    /// Where the buffers of the end with `role` are.
    pub fn memory_at(&self, role: Role) -> MemoryRequest {
        if role == Role::Client { self.memory } else { self.peer_memory }
    }

    /// Whether either end's buffers are in a GPU.
    pub fn uses_gpu(&self) -> bool {
        !self.memory.is_host() || !self.peer_memory.is_host()
    }

    /// The largest of the sizes, or 0 if there are none yet.
    pub fn largest(&self) -> u64 {
        self.sizes.iter().copied().max().unwrap_or(0)
    }

    /// Whether everything sent arrives.
    pub fn is_reliable(&self, via: Via) -> bool {
        match via {
            Via::Cm | Via::Verbs | Via::Dapl | Via::Tcp => self.qp_type.is_reliable(),
            Via::Udp => false,
        }
    }

    /// How long each size runs, in nanoseconds. It is `None` if only the count ends it.
    pub fn time(&self) -> Option<u64> {
        let usual = if self.sizes.len() > 1 { SECOND } else { 2 * SECOND };
        self.time_ns.or(self.count.is_none().then_some(usual))
    }

    /// How long the warm-up of each size may run, in nanoseconds. The count also limits it.
    pub fn warmup(&self) -> u64 {
        self.warmup_ns
            .unwrap_or(self.time().map_or(u64::MAX, |time| time / 5).min(100 * MILLISECOND))
    }

    /// The length of a result's intervals, in nanoseconds.
    pub fn interval(&self) -> u64 {
        let tenth = self.time().map_or(0, |time| time / 10);
        self.interval_ns.unwrap_or(tenth.clamp(100 * MILLISECOND, SECOND))
    }

    /// The planned time for all the sizes together, or 0 if only the count ends them.
    pub fn least_ns(&self) -> u64 {
        self.time().unwrap_or(0).saturating_mul(self.sizes.len().max(1) as u64)
    }
}
