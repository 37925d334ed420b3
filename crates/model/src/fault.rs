//! What went wrong in one of our runs, as it was seen. `diagnose` works out the cause.

use std::io;

use serde::{Deserialize, Serialize};

use crate::gpu::{GpuKind, GpuProblem};
use crate::limits::Limit;
use crate::{Role, units};

named_enum! {
    /// The queue that a completion belongs to.
    pub enum Side {
        /// Sends, RDMA reads and writes, and atomics.
        Send,
        /// Receives.
        Recv,
    }
}

/// The libraries that are loaded at run time, as [`Fault::Library`] names them.
pub mod soname {
    /// libibverbs.
    pub const VERBS: &str = "libibverbs.so.1";
    /// librdmacm.
    pub const CM: &str = "librdmacm.so.1";
    /// libibumad, which sends management datagrams.
    pub const UMAD: &str = "libibumad.so.3";
    /// uDAPL's registry.
    pub const DAT: &str = "libdat2.so.2";
}

/// The name that we give the local shell that starts ssh. Its error messages begin with it, which
/// tells them from those of the shell at the far end.
pub const SSH_SHELL: &str = "ssh-command";

/// What ssh's output shows about why it started no server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SshProblem {
    /// The local shell could not run the ssh program.
    CannotRun,
    /// The rdmalens at the far end does not know the flags that we start it with.
    ServerTooOld,
    /// A newer release sent a kind of fault that this one does not have.
    #[default]
    #[serde(other)]
    Unknown,
}

/// One thing that went wrong at one end of a run.
///
/// Faults are sent over the control connection to peers of other releases. So a variant or a field
/// may be added, with a default for a field, but never renamed or removed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Fault {
    /// A library or system call failed. Make it with [`Fault::call`], which logs it.
    #[error("{call}: {}", io::Error::from_raw_os_error(*errno))]
    Call {
        /// The call's name, such as `ibv_reg_mr`. [`crate::call`] gives its kind.
        call: String,
        /// One of Linux's [error numbers](mod@errno).
        errno: i32,
    },
    /// rdma_cm reported that a connection failed.
    #[error("RDMA_CM_EVENT_{event}, status {status}")]
    CmEvent {
        /// The name of an [`Event`](crate::codes::cm::Event), or of one that only a newer peer has.
        event: String,
        /// A reject reason, or a negated error number.
        status: i32,
    },
    /// A work request completed with an error.
    #[error("completion with status {status}, vendor error {vendor_err:#x}")]
    Completion {
        /// Its `ibv_wc_status`.
        status: u32,
        /// The adapter's own code, or 0.
        vendor_err: u32,
        /// The number of its queue pair.
        qpn: u32,
        /// Whether it was a send or a receive.
        side: Side,
    },
    /// The device reported an error that belongs to no request.
    #[error("asynchronous event {event}")]
    AsyncEvent {
        /// Its `ibv_event_type`.
        event: u32,
    },
    /// A uDAPL call failed. Make it with [`Fault::dat_call`], which logs it.
    #[error("{call}: {text} ({code:#x})")]
    DatCall {
        /// The call's name, such as `dat_ep_create`.
        call: String,
        /// The `DAT_RETURN` that it gave.
        code: u32,
        /// What `dat_strerror` makes of the code.
        text: String,
    },
    /// A uDAPL event ended a connection.
    #[error("{event}")]
    DatEvent {
        /// Its full name, such as `DAT_CONNECTION_EVENT_BROKEN`.
        event: String,
    },
    /// dat.conf has no usable entry.
    #[error("{problem}")]
    DatConf {
        /// What is wrong, with the file and line.
        problem: String,
        /// A sentence that says what to change.
        fix: String,
    },
    /// A shared library could not be loaded.
    #[error("cannot load {library}: {error}")]
    Library {
        /// Its [`soname`].
        library: String,
        /// The dynamic loader's message.
        error: String,
    },
    /// There is no active RDMA port, or not the one that was asked for.
    #[error("{reason}")]
    NoDevice {
        /// Which port is missing, and why.
        reason: String,
    },
    /// Both ends have RDMA ports, but no pair of them can reach each other.
    #[error("{reason}")]
    NoPath {
        /// What keeps them apart.
        reason: String,
        /// A line for each port of both ends.
        ports: Vec<String>,
    },
    /// The GID that was asked for cannot be used.
    #[error("{reason}")]
    BadGid {
        /// What is wrong with it.
        reason: String,
        /// Lines that list the GIDs that could be used.
        usable: Vec<String>,
    },
    /// The device, library or server cannot do what was asked.
    #[error("{reason}")]
    Unsupported {
        /// What it cannot do.
        reason: String,
    },
    /// A host's name did not resolve.
    #[error("cannot resolve {host}: {error}")]
    UnknownHost {
        /// The name as the user gave it.
        host: String,
        /// The resolver's message.
        error: String,
    },
    /// The TCP connection to the server could not be made.
    #[error("connecting to {address}: {}", io::Error::from_raw_os_error(*errno))]
    Dial {
        /// The IP address and port that were tried.
        address: String,
        /// The error from `connect`.
        errno: i32,
    },
    /// ssh ended before a server had started. Make it with [`Fault::ssh_ended`].
    #[error("ssh to {host} ended before a server started")]
    SshEnded {
        /// The destination as the user gave it.
        host: String,
        /// ssh's exit status. It is absent if a signal ended ssh.
        status: Option<i32>,
        /// The last lines that it printed.
        last_words: Vec<String>,
        /// What those lines show. An older peer leaves it out.
        #[serde(default)]
        problem: SshProblem,
    },
    /// ssh was still running at the deadline, and no server had started.
    #[error("ssh to {host} started no server in {}", units::round_time(*ns))]
    SshSilent {
        /// The destination as the user gave it.
        host: String,
        /// How long we waited.
        ns: u64,
        /// The last lines that it printed.
        last_words: Vec<String>,
    },
    /// ssh logged in, and found no rdmalens there.
    #[error("rdmalens is not installed on {host}")]
    NotInstalled {
        /// The destination as the user gave it.
        host: String,
        /// The path of our own binary, which the user could copy there.
        binary: String,
        /// What `uname -sm` prints here, and there.
        systems: Box<[String; 2]>,
    },
    /// The two ends hold different keys.
    #[error("the key from {from} was not accepted")]
    WrongKey {
        /// Where this end's key came from. It is never the key itself.
        from: String,
    },
    /// The key could not be read or made.
    #[error("{reason}")]
    KeyUnusable {
        /// Which file or variable is at fault, and how.
        reason: String,
    },
    /// The other end sent something that makes no sense.
    #[error("{reason}")]
    Protocol {
        /// What it sent, or failed to send.
        reason: String,
    },
    /// One of the server's limits does not allow the test.
    #[error("{}", limit.exceeded(*asked, *allowed))]
    OverLimit {
        /// Which one.
        limit: Limit,
        /// What the test needs, in the limit's unit.
        asked: u64,
        /// The value of the limit.
        allowed: u64,
        /// How much of it other tests hold.
        in_use: u64,
    },
    /// The other end closed a connection that was in use, or stopped answering.
    #[error("{how}")]
    PeerLost {
        /// A clause in which "it" is the other end, such as "it closed a data connection".
        how: String,
        /// Whether its heartbeats stopped, so that it may only be slow. An older peer leaves it
        /// out.
        #[serde(default)]
        fell_silent: bool,
    },
    /// A wait for the fabric reached its deadline.
    #[error("no answer in {} while {doing}", units::round_time(*ns))]
    NoAnswer {
        /// What we were doing, as a phrase that follows "while".
        doing: String,
        /// How long we waited.
        ns: u64,
    },
    /// A message did not hold what was sent.
    #[error("{what}")]
    Corrupt {
        /// Which message, and how it differed.
        what: String,
    },
    /// A port of the path went down during a run.
    #[error("{port} {state}")]
    LinkDown {
        /// The device and port.
        port: String,
        /// The words that follow its name: it is down, or has come up again.
        state: String,
    },
    /// A run over rdma_cm failed, and queue pair 1 was then found to be in error.
    #[error("queue pair 1 of {port} is in error")]
    ManagementQueueDead {
        /// The device and port.
        port: String,
    },
    /// A message is larger than the device or the transport allows.
    #[error("a message of {} is more than {limit}, {}", units::size(*bytes), units::size(*most))]
    TooLarge {
        /// The size that was asked for.
        bytes: u64,
        /// The largest size that would work.
        most: u64,
        /// What sets that size, as a phrase such as "the device allows".
        limit: String,
    },
    /// No message of an unreliable transport arrived, so there is no figure.
    #[error("none of the messages of {} arrived", units::size(*bytes))]
    AllLost {
        /// The size of those messages.
        bytes: u64,
    },
    /// The other pingpong program uses another message size. The two do not exchange sizes.
    #[error("the two ends' sizes differ")]
    SizesDiffer {
        /// Our size, in bytes.
        ours: u64,
        /// Its size, which is known only if one of its messages arrived.
        theirs: Option<u64>,
        /// Which way the sizes differ.
        theirs_is_larger: bool,
        /// The `ibv_wc_status` that showed it, if a request failed.
        status: Option<u32>,
    },
    /// A GPU's memory cannot be used.
    #[error("{detail}")]
    Gpu {
        /// The library that was tried.
        library: GpuKind,
        /// What is wrong.
        problem: GpuProblem,
        /// The calls that failed, and what each returned.
        detail: String,
    },
    /// A signal such as Ctrl-C stopped this end.
    #[error("interrupted by a signal")]
    Interrupted,
    /// The test was given up because of a fault that is recorded elsewhere, often at the other end.
    #[error("the test was stopped")]
    Stopped,
    /// A kind of fault that this release does not know, sent by a newer peer.
    #[error("a failure that only a newer rdmalens can describe")]
    #[serde(other)]
    Unknown,
}

impl Fault {
    /// A call that failed with an error of the standard library or of rustix.
    pub fn call(call: &str, error: impl Into<io::Error>) -> Self {
        Self::call_with_errno(call, errno(&error.into()))
    }

    /// A call that failed. It is logged here, so that `-v` shows every such call. That is slow, so
    /// a loop must handle `EAGAIN` before it comes here.
    #[cold]
    pub fn call_with_errno(call: &str, errno: i32) -> Self {
        log::debug!(target: "rdmalens_call", "{call} failed: {}", io::Error::from_raw_os_error(errno));
        Self::Call { call: call.to_owned(), errno }
    }

    /// A uDAPL call that failed. It is logged like any other.
    pub fn dat_call(call: &str, code: u32, text: String) -> Self {
        log::debug!(target: "rdmalens_call", "{call} failed: {text} ({code:#x})");
        Self::DatCall { call: call.to_owned(), code, text }
    }

    /// ssh ended before a server started. This is the one place that interprets what it printed.
    pub fn ssh_ended(host: String, status: Option<i32>, last_words: Vec<String>) -> Self {
        let problem = if last_words.iter().any(|line| line.starts_with(SSH_SHELL)) {
            SshProblem::CannotRun
        } else if last_words.iter().any(|line| line.contains("unexpected argument")) {
            SshProblem::ServerTooOld
        } else {
            SshProblem::Unknown
        };
        Self::SshEnded { host, status, last_words, problem }
    }

    /// A request that cannot be met. `reason` is shown to the user as the summary.
    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self::Unsupported { reason: reason.into() }
    }

    /// The other end broke the protocol. `reason` is shown to the user as evidence.
    pub fn protocol(reason: impl Into<String>) -> Self {
        Self::Protocol { reason: reason.into() }
    }

    /// The other end went away. For silence on the control connection, use [`Self::peer_silent`].
    pub fn peer_lost(how: impl Into<String>) -> Self {
        Self::PeerLost { how: how.into(), fell_silent: false }
    }

    /// The other end sent no heartbeat on the control connection for `ns`.
    pub fn peer_silent(ns: u64) -> Self {
        let how = format!("it said nothing for {}", units::round_time(ns));
        Self::PeerLost { how, fell_silent: true }
    }

    /// Whether the two are one fault seen twice, perhaps on different queue pairs.
    fn is_like(&self, other: &Self) -> bool {
        let completion = |fault: &Self| match *fault {
            Self::Completion { status, side, .. } => Some((status, side)),
            _ => None,
        };
        self == other || (completion(self).is_some() && completion(self) == completion(other))
    }
}

/// Linux's error numbers. Faults and logs carry these, even when Windows reads them.
#[allow(missing_docs, reason = "errno(3) documents them")]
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
    pub const EPROTONOSUPPORT: i32 = 93;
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

/// The number of an error. Those that the standard library makes itself have none, and get the
/// nearest.
pub fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(match error.kind() {
        io::ErrorKind::TimedOut => errno::ETIMEDOUT,
        _ => errno::EIO,
    })
}

/// A fault, who saw it and how often.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    /// The end that saw it.
    pub role: Role,
    /// The first of the faults that were alike.
    pub fault: Fault,
    /// How many were alike.
    pub count: u64,
}

/// Adds `count` faults to `seen`, to the entry for a like fault if there is one. The entries stay
/// in the order in which they were first seen.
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

    #[test]
    fn an_older_peer_may_leave_out_the_newer_fields() {
        let read = |json| serde_json::from_str::<Fault>(json).unwrap();
        assert_eq!(read(r#"{"kind": "peer-lost", "how": "it left"}"#), Fault::peer_lost("it left"));
        let ssh = read(r#"{"kind": "ssh-ended", "host": "a", "status": 1, "last_words": []}"#);
        assert_eq!(ssh, Fault::ssh_ended("a".into(), Some(1), Vec::new()));
    }
}
