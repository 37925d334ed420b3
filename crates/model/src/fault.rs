//! What went wrong, as it was seen and before anyone interprets it.

use std::io;

use serde::{Deserialize, Serialize};

use crate::limits::Limit;
use crate::{Role, units};

named_enum! {
    /// The queue that a completion belongs to.
    pub enum Side { Send, Recv }
}

/// rdma_cm's events by number, without `RDMA_CM_EVENT_`.
pub const CM_EVENTS: [&str; 18] = [
    "ADDR_RESOLVED",
    "ADDR_ERROR",
    "ROUTE_RESOLVED",
    "ROUTE_ERROR",
    "CONNECT_REQUEST",
    "CONNECT_RESPONSE",
    "CONNECT_ERROR",
    "UNREACHABLE",
    "REJECTED",
    "ESTABLISHED",
    "DISCONNECTED",
    "DEVICE_REMOVAL",
    "MULTICAST_JOIN",
    "MULTICAST_ERROR",
    "ADDR_CHANGE",
    "TIMEWAIT_EXIT",
    "ADDRINFO_RESOLVED",
    "ADDRINFO_ERROR",
];

/// The name under which the shell that starts ssh complains, to tell it from the one at the far end.
pub const SSH_SHELL: &str = "ssh-command";

/// Faults cross the control connection, so variants and fields are only ever added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Fault {
    /// A library or system call failed.
    #[error("{call}: {}", io::Error::from_raw_os_error(*errno))]
    Call { call: String, errno: i32 },
    /// A connection-manager event, by its name without the `RDMA_CM_EVENT_` prefix.
    #[error("RDMA_CM_EVENT_{event}, status {status}")]
    CmEvent { event: String, status: i32 },
    /// A work request completed with an `ibv_wc_status` other than success.
    #[error("completion with status {status}, vendor error {vendor_err:#x}")]
    Completion { status: u32, vendor_err: u32, qpn: u32, side: Side },
    /// An asynchronous event, by its `ibv_event_type`.
    #[error("asynchronous event {event}")]
    AsyncEvent { event: u32 },
    /// A uDAPL call failed; `text` is what `dat_strerror` makes of `code`.
    #[error("{call}: {text} ({code:#x})")]
    DatCall { call: String, code: u32, text: String },
    /// A uDAPL event that ends a connection, by its full name.
    #[error("{event}")]
    DatEvent { event: String },
    /// dat.conf has no usable entry; `problem` names the file and line.
    #[error("{problem}")]
    DatConf { problem: String, fix: String },
    /// A library could not be loaded.
    #[error("cannot load {library}: {error}")]
    Library { library: String, error: String },
    /// There is no active RDMA port, or not the one asked for.
    #[error("{reason}")]
    NoDevice { reason: String },
    /// No pair of ports can talk; `ports` describes those of both ends.
    #[error("{reason}")]
    NoPath { reason: String, ports: Vec<String> },
    /// The GID asked for cannot be used; `usable` describes those that can.
    #[error("{reason}")]
    BadGid { reason: String, usable: Vec<String> },
    /// What was asked for cannot be done there.
    #[error("{reason}")]
    Unsupported { reason: String },
    #[error("cannot resolve {host}: {error}")]
    UnknownHost { host: String, error: String },
    /// The control connection could not be made.
    #[error("connecting to {address}: {}", io::Error::from_raw_os_error(*errno))]
    Dial { address: String, errno: i32 },
    /// ssh ended with no server started. `status` is absent if a signal ended it.
    #[error("ssh to {host} ended before a server started")]
    SshEnded { host: String, status: Option<i32>, last_words: Vec<String> },
    #[error("ssh to {host} started no server in {}", units::round_time(*ns))]
    SshSilent { host: String, ns: u64, last_words: Vec<String> },
    /// `binary` is ours. `systems` are ours and the host's, as `uname -sm` gives them.
    #[error("rdmalens is not installed on {host}")]
    NotInstalled { host: String, binary: String, systems: Box<[String; 2]> },
    /// `source` is where this end's key came from, never the key.
    #[error("the key from {from} was not accepted")]
    WrongKey { from: String },
    #[error("{reason}")]
    KeyUnusable { reason: String },
    /// The other end sent something that makes no sense.
    #[error("{reason}")]
    Protocol { reason: String },
    /// The server's limits do not allow the test. `in_use` is what other tests hold.
    #[error("{}", limit.exceeded(*asked, *allowed))]
    OverLimit { limit: Limit, asked: u64, allowed: u64, in_use: u64 },
    /// The other end closed a connection that was in use, or fell silent.
    #[error("{how}")]
    PeerLost { how: String },
    /// The fabric gave no answer for `ns`.
    #[error("no answer in {} while {doing}", units::round_time(*ns))]
    NoAnswer { doing: String, ns: u64 },
    /// A message did not hold what was sent.
    #[error("{what}")]
    Corrupt { what: String },
    /// A port of the path went down during a run.
    #[error("{port} {state}")]
    LinkDown { port: String, state: String },
    /// Found after a run that needed the connection manager had failed.
    #[error("queue pair 1 of {port} is in error")]
    ManagementQueueDead { port: String },
    /// `limit` says what allows only `most`.
    #[error("a message of {} is more than {limit}, {}", units::size(*bytes), units::size(*most))]
    TooLarge { bytes: u64, most: u64, limit: String },
    /// Messages were sent unreliably, and there is no figure because none arrived.
    #[error("none of the messages of {} arrived", units::size(*bytes))]
    AllLost { bytes: u64 },
    /// A program with no control connection uses another message size than `ours`. Its own is
    /// known only if one of its messages arrived.
    #[error("the two ends' sizes differ")]
    SizesDiffer { ours: u64, theirs: Option<u64>, theirs_is_larger: bool, status: Option<u32> },
    #[error("interrupted by a signal")]
    Interrupted,
    /// The test was given up for a fault that is recorded elsewhere, often at the other end.
    #[error("the test was stopped")]
    Stopped,
    #[error("a failure that only a newer rdmalens can describe")]
    #[serde(other)]
    Unknown,
}

impl Fault {
    pub fn call(call: &str, error: impl Into<io::Error>) -> Self {
        Self::Call { call: call.to_owned(), errno: errno(&error.into()) }
    }

    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self::Unsupported { reason: reason.into() }
    }

    pub fn protocol(reason: impl Into<String>) -> Self {
        Self::Protocol { reason: reason.into() }
    }

    pub fn peer_lost(how: impl Into<String>) -> Self {
        Self::PeerLost { how: how.into() }
    }

    /// Whether the two are one fault seen twice, perhaps on different queue pairs.
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Completion { status, side, .. },
                Self::Completion { status: s, side: d, .. },
            ) => (status, side) == (s, d),
            _ => self == other,
        }
    }
}

/// Linux's numbers, whichever system reads them.
pub mod errno {
    pub const EPERM: i32 = 1;
    pub const ENOENT: i32 = 2;
    pub const EIO: i32 = 5;
    pub const ENOMEM: i32 = 12;
    pub const EACCES: i32 = 13;
    pub const EFAULT: i32 = 14;
    pub const EBUSY: i32 = 16;
    pub const ENODEV: i32 = 19;
    pub const EINVAL: i32 = 22;
    pub const ENFILE: i32 = 23;
    pub const EMFILE: i32 = 24;
    pub const EPIPE: i32 = 32;
    pub const ENOSYS: i32 = 38;
    pub const ENODATA: i32 = 61;
    pub const EOPNOTSUPP: i32 = 95;
    pub const EADDRINUSE: i32 = 98;
    pub const EADDRNOTAVAIL: i32 = 99;
    pub const ENETDOWN: i32 = 100;
    pub const ENETUNREACH: i32 = 101;
    pub const ECONNRESET: i32 = 104;
    pub const ETIMEDOUT: i32 = 110;
    pub const ECONNREFUSED: i32 = 111;
    pub const EHOSTUNREACH: i32 = 113;
}

/// The standard library makes some errors itself, without a number.
pub fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(match error.kind() {
        io::ErrorKind::TimedOut => errno::ETIMEDOUT,
        _ => errno::EIO,
    })
}

/// A fault, who saw it and how often.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub role: Role,
    pub fault: Fault,
    pub count: u64,
}

/// Counts `count` more of `fault`, keeping the order in which kinds were first seen.
pub fn observe(seen: &mut Vec<Observation>, role: Role, fault: Fault, count: u64) {
    match seen.iter_mut().find(|known| known.role == role && known.fault.is_like(&fault)) {
        Some(known) => known.count = known.count.saturating_add(count),
        None => seen.push(Observation { role, fault, count }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_largest_numbers_do_not_wrap_around() {
        let fault =
            Fault::OverLimit { limit: Limit::Memory, asked: u64::MAX, allowed: 1, in_use: 0 };
        assert!(fault.to_string().starts_with(&units::size(u64::MAX)), "{fault}");
        let mut seen = Vec::new();
        observe(&mut seen, Role::Server, fault.clone(), u64::MAX);
        observe(&mut seen, Role::Server, fault, 2);
        assert_eq!(seen[0].count, u64::MAX);
    }
}
