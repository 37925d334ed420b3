//! What to move, and which combinations can work.

use serde::{Deserialize, Serialize};

use crate::{Path, QpType, Role, Via, units};

named_enum! {
    pub enum Kind { Latency, Bandwidth }
}

named_enum! {
    pub enum Op {
        Send,
        Write,
        Read,
        FetchAdd,
        CompareSwap,
    }
}

impl Op {
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CompareSwap)
    }

    /// Whether the other end's device answers by itself, so that one request is a round trip.
    pub fn fetches(self) -> bool {
        !matches!(self, Self::Send | Self::Write)
    }
}

named_enum! {
    pub enum Direction { Forward, Reverse, Both }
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

/// Whatever is `None` or empty is chosen for the user.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TransferPlan {
    pub kind: Kind,
    #[serde(rename = "type")]
    pub qp_type: QpType,
    pub op: Option<Op>,
    pub immediate: bool,
    pub sizes: Vec<u64>,
    /// For each size and direction, over all threads.
    pub count: Option<u64>,
    pub time_ns: Option<u64>,
    pub warmup_ns: Option<u64>,
    pub interval_ns: Option<u64>,
    pub direction: Direction,
    /// Or sockets. For each direction, over all threads.
    pub queue_pairs: u32,
    pub threads: u32,
    pub depth: Option<u32>,
    pub batch: Option<u32>,
    pub signal_every: Option<u32>,
    pub inline_bytes: Option<u32>,
    pub srq: bool,
    pub huge_pages: bool,
    pub cpus: Vec<usize>,
    pub peer_cpus: Vec<usize>,
    /// For each direction.
    pub bits_per_second: Option<u64>,
    pub wait: bool,
    pub verify: bool,
}

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;

impl TransferPlan {
    pub const MAX_SIZES: usize = 256;
    pub const MAX_QUEUE_PAIRS: u32 = 4096;
    pub const MAX_THREADS: u32 = 256;
    pub const MAX_DEPTH: u32 = 65_536;
    /// The most that a work request can name.
    pub const MAX_BYTES: u64 = 1 << 31;
    pub const MAX_UDP_BYTES: u64 = 65_507;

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

    /// With the choices that depend on the path made.
    pub fn settled(&self, path: &Path) -> Self {
        let mut plan = self.clone();
        let can_write = path.via.is_rdma() && self.qp_type != QpType::Ud;
        let usual = if self.kind == Kind::Bandwidth && can_write { Op::Write } else { Op::Send };
        let op = *plan.op.get_or_insert(usual);
        if plan.sizes.is_empty() {
            plan.sizes.push(self.usual_size(op, path));
        }
        // A write can be noticed by watching memory only if it has a last byte and we do not sleep.
        let unseen =
            self.kind == Kind::Latency && op == Op::Write && (self.wait || plan.sizes.contains(&0));
        plan.immediate |= path.via.is_rdma() && (unseen || self.qp_type != QpType::Rc);
        plan
    }

    fn usual_size(&self, op: Op, path: &Path) -> u64 {
        /// IPv6's header and UDP's, so that no datagram is fragmented.
        const HEADERS: u32 = 48;
        let interface_mtu = Role::ALL
            .iter()
            .filter_map(|&role| path.end(role).address.as_ref()?.interface_mtu)
            .min();
        match (self.kind, path.via) {
            _ if op.is_atomic() => 8,
            (Kind::Latency, _) => 8,
            (_, Via::Udp) => {
                u64::from(interface_mtu.unwrap_or(1500).saturating_sub(HEADERS).max(1))
                    .min(Self::MAX_UDP_BYTES)
            }
            _ if self.qp_type == QpType::Ud => path.service.mtu_bytes.unwrap_or(1024).into(),
            _ => 64 << 10,
        }
    }

    pub fn op(&self) -> Op {
        self.op.unwrap_or(Op::Send)
    }

    pub fn largest(&self) -> u64 {
        self.sizes.iter().copied().max().unwrap_or(0)
    }

    /// Whether everything sent arrives.
    pub fn is_reliable(&self, via: Via) -> bool {
        via != Via::Udp && self.qp_type == QpType::Rc
    }

    /// How long each size runs, unless it runs by count.
    pub fn time(&self) -> Option<u64> {
        let usual = if self.sizes.len() > 1 { SECOND } else { 2 * SECOND };
        self.time_ns.or(self.count.is_none().then_some(usual))
    }

    pub fn warmup(&self) -> u64 {
        self.warmup_ns
            .unwrap_or(self.time().map_or(u64::MAX, |time| time / 5).min(100 * MILLISECOND))
    }

    pub fn interval(&self) -> u64 {
        let tenth = self.time().map_or(0, |time| time / 10);
        self.interval_ns.unwrap_or(tenth.clamp(100 * MILLISECOND, SECOND))
    }

    pub fn least_ns(&self) -> u64 {
        self.time().unwrap_or(0).saturating_mul(self.sizes.len().max(1) as u64)
    }

    /// Refuses what cannot work. `via` is `None` until the path has been chosen.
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
        refuse([
            (self.sizes.len() > Self::MAX_SIZES, "--size names more than 256 sizes"),
            (self.time_ns.is_some_and(|ns| ns < MILLISECOND), "--time must be at least 1ms"),
            (
                self.interval_ns.is_some_and(|ns| ns < MILLISECOND),
                "--interval must be at least 1ms",
            ),
            (
                self.queue_pairs < self.threads,
                "--qps must be at least --threads: each thread needs its own",
            ),
            (self.count.is_some_and(|count| count < threads), "--count must be at least --threads"),
            (self.bits_per_second == Some(0), "--rate must be more than 0"),
            (
                self.bits_per_second.is_some() && self.sizes.contains(&0),
                "--rate is in bits, and --size 0 has none",
            ),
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
        match self.qp_type {
            QpType::Uc if op.fetches() => {
                return Err(format!("--type uc has send and write, not --op {op}"));
            }
            QpType::Ud if op != Op::Send => {
                return Err(format!("--type ud has only send, not --op {op}"));
            }
            _ => {}
        }
        let lands_unseen =
            op == Op::Write && !self.immediate && !self.verify && self.qp_type == QpType::Rc;
        refuse([
            (
                op.is_atomic() && self.sizes.iter().any(|&bytes| bytes != 8),
                "an atomic operation's --size is always 8",
            ),
            (op.fetches() && self.immediate, "--imm goes with --op send or write"),
            (
                op.fetches() && self.inline_bytes.is_some_and(|n| n > 0),
                "--inline goes with --op send or write",
            ),
            (
                self.srq && (op.fetches() || lands_unseen),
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
