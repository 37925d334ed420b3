//! The plan of a latency or bandwidth test, and the checks that it can work.

use serde::{Deserialize, Serialize};

use crate::{Path, QpType, Role, Via, units};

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
        }
    }

    /// Returns the plan with the choices that depend on the path filled in: the operation, the size
    /// and immediate data.
    pub fn settled(&self, path: &Path) -> Self {
        let mut plan = self.clone();
        let can_write = path.via.is_rdma() && self.qp_type != QpType::Ud;
        let usual = if self.kind == Kind::Bandwidth && can_write { Op::Write } else { Op::Send };
        let op = *plan.op.get_or_insert(usual);
        if plan.sizes.is_empty() {
            plan.sizes.push(self.usual_size(op, path));
        }
        // Watching memory for a write needs a last byte to watch, and a thread that does not sleep.
        // Otherwise the write needs immediate data.
        let unseen =
            self.kind == Kind::Latency && op == Op::Write && (self.wait || plan.sizes.contains(&0));
        plan.immediate |= path.via.is_rdma() && (unseen || self.qp_type != QpType::Rc);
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
            _ => 64 << 10,
        }
    }

    /// The operation. Before the plan is settled, an unset one reads as a send.
    pub fn op(&self) -> Op {
        self.op.unwrap_or(Op::Send)
    }

    /// The largest of the sizes, or 0 if there are none yet.
    pub fn largest(&self) -> u64 {
        self.sizes.iter().copied().max().unwrap_or(0)
    }

    /// Whether everything sent arrives.
    pub fn is_reliable(&self, via: Via) -> bool {
        match via {
            Via::Cm | Via::Verbs | Via::Dapl | Via::Tcp => self.qp_type == QpType::Rc,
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

    /// Fails with a message for the user if the plan cannot work. `via` is `None` until the path
    /// has been chosen.
    pub fn validate(&self, via: Option<Via>) -> Result<(), String> {
        self.check_ranges()?;
        self.check_operation()?;
        self.check_pipeline()?;
        match via {
            Some(Via::Dapl) => {
                Err(format!("{} runs via cm, verbs, tcp or udp, not --via dapl", self.kind))
            }
            Some(via) if !via.is_rdma() => self.check_sockets(via),
            _ => Ok(()),
        }
    }

    fn check_ranges(&self) -> Result<(), String> {
        let depth = u64::from(Self::MAX_DEPTH);
        for (flag, value, most) in [
            ("--threads", Some(self.threads.into()), Self::MAX_THREADS.into()),
            ("--qps", Some(self.queue_pairs.into()), Self::MAX_QUEUE_PAIRS.into()),
            ("--depth", self.depth.map(u64::from), depth),
            ("--batch", self.batch.map(u64::from), depth),
            ("--signal-every", self.signal_every.map(u64::from), depth),
            ("--count", self.count, 1_000_000_000_000_000),
        ] {
            if value.is_some_and(|value| !(1..=most).contains(&value)) {
                return Err(format!("{flag} must be from 1 to {}", units::grouped(most)));
            }
        }
        let threads = u64::from(self.threads);
        let is_too_short = |ns: Option<u64>| ns.is_some_and(|ns| ns < MILLISECOND);
        let lacks_lanes = self.queue_pairs < self.threads;
        let limits_no_bits = self.bits_per_second.is_some() && self.sizes.contains(&0);
        refuse([
            (self.sizes.len() > Self::MAX_SIZES, "--size names more than 256 sizes"),
            (is_too_short(self.time_ns), "--time must be at least 1ms"),
            (is_too_short(self.interval_ns), "--interval must be at least 1ms"),
            (lacks_lanes, "--qps must be at least --threads: each thread needs its own"),
            (self.count.is_some_and(|count| count < threads), "--count must be at least --threads"),
            (self.bits_per_second == Some(0), "--rate must be more than 0"),
            (limits_no_bits, "--rate is in bits, and --size 0 has none"),
            (self.outlasts_its_time(), "at this --rate one message would take longer than --time"),
            (self.inline_bytes.is_some_and(|bytes| bytes > 65_536), "--inline is at most 64KiB"),
        ])
    }

    fn outlasts_its_time(&self) -> bool {
        let bits = self.largest() as f64 * 8.0 * f64::from(self.threads);
        let limits = self.bits_per_second.zip(self.time());
        limits.is_some_and(|(rate, time_ns)| bits * 1e9 / rate as f64 > time_ns as f64)
    }

    fn check_operation(&self) -> Result<(), String> {
        refuse([(self.srq && self.qp_type == QpType::Uc, "--srq is for --type rc and ud")])?;
        let Some(op) = self.op else { return Ok(()) };
        let lands_unseen =
            op == Op::Write && !self.immediate && !self.verify && self.qp_type == QpType::Rc;
        let (is_uc, is_ud) = (self.qp_type == QpType::Uc, self.qp_type == QpType::Ud);
        let has_other_size = self.sizes.iter().any(|&bytes| bytes != 8);
        let is_inline = self.inline_bytes.is_some_and(|bytes| bytes > 0);
        let has_no_receives = op.fetches() || lands_unseen;
        refuse([
            (is_uc && op.fetches(), &format!("--type uc has send and write, not --op {op}")),
            (is_ud && op != Op::Send, &format!("--type ud has only send, not --op {op}")),
            (op.is_atomic() && has_other_size, "an atomic operation's --size is always 8"),
            (op.fetches() && self.immediate, "--imm goes with --op send or write"),
            (op.fetches() && is_inline, "--inline goes with --op send or write"),
            (
                self.srq && has_no_receives,
                "--srq needs receives: use --op send, or write with --imm",
            ),
        ])
    }

    fn check_pipeline(&self) -> Result<(), String> {
        let (batch, signal) = (self.batch.unwrap_or(1), self.signal_every.unwrap_or(1));
        refuse([
            (
                !batch.is_multiple_of(signal) && !signal.is_multiple_of(batch),
                "one of --batch and --signal-every must be a multiple of the other",
            ),
            (
                self.depth.is_some_and(|depth| depth < batch.max(signal)),
                "--depth must be at least --batch and --signal-every, or the queue would never drain",
            ),
            (
                self.verify && batch.max(signal) > 1,
                "--verify posts and checks one message at a time: leave out --batch and --signal-every",
            ),
        ])
    }

    fn check_sockets(&self, via: Via) -> Result<(), String> {
        let given = [
            ("--op", self.op() != Op::Send),
            ("--type", self.qp_type != QpType::Rc),
            ("--imm", self.immediate),
            ("--depth", self.depth.is_some()),
            ("--batch", self.batch.is_some()),
            ("--signal-every", self.signal_every.is_some()),
            ("--inline", self.inline_bytes.is_some()),
            ("--srq", self.srq),
            ("--huge-pages", self.huge_pages),
            ("--size 0", self.sizes.contains(&0)),
        ];
        let first = given.iter().find(|(_, given)| *given);
        first.map_or(Ok(()), |(flag, _)| {
            Err(format!("this {flag} needs RDMA, and cannot run over {}", via.title()))
        })
    }
}

fn refuse<const N: usize>(rules: [(bool, &str); N]) -> Result<(), String> {
    rules.iter().find(|(broken, _)| *broken).map_or(Ok(()), |(_, why)| Err((*why).to_owned()))
}
