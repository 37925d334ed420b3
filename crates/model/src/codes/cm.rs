//! The events of rdma_cm, and InfiniBand's reasons for rejecting a connection.

code_enum! {
    /// An event of rdma_cm. It is shown and parsed without `RDMA_CM_EVENT_`.
    #[allow(missing_docs, reason = "rdma_get_cm_event(3) documents them")]
    pub enum Event {
        AddrResolved,
        AddrError,
        RouteResolved,
        RouteError,
        ConnectRequest,
        ConnectResponse,
        ConnectError,
        Unreachable,
        Rejected,
        Established,
        Disconnected,
        DeviceRemoval,
        MulticastJoin,
        MulticastError,
        AddrChange,
        TimewaitExit,
        AddrinfoResolved,
        AddrinfoError,
    }
}

impl Event {
    /// Whether it is one that a healthy program never gets.
    pub fn is_failure(self) -> bool {
        use Event::*;
        matches!(self, AddrError | RouteError | ConnectError | MulticastError | AddrinfoError)
            || matches!(self, Unreachable | Rejected | DeviceRemoval)
    }
}

/// Nothing listens on that address and port.
pub const INVALID_SERVICE_ID: i32 = 8;
/// The program at the other end refused.
pub const CONSUMER_DEFINED: i32 = 28;
/// The other end has no queue pair for the connection.
pub const NO_QP: i32 = 1;
/// The other end has run out of something else.
pub const NO_RESOURCES: i32 = 3;
/// The other end gave up waiting for us.
pub const TIMEOUT: i32 = 4;
/// The other end still has a connection to this queue pair.
pub const STALE_CONNECTION: i32 = 10;
/// The other end does not have the GID that was asked for.
pub const INVALID_GID: i32 = 12;
/// The other end does not have the LID that was asked for.
pub const INVALID_LID: i32 = 13;
/// The other end cannot use the path MTU.
pub const INVALID_MTU: i32 = 26;
/// The other end cannot serve that many reads and atomics at once.
pub const NO_RESPONDER_RESOURCES: i32 = 27;

/// The names of the reasons, starting at 1. Reason 34 is not defined.
const REJECT_REASONS: [&str; 35] = [
    "no QP",
    "no EEC",
    "no resources",
    "timeout",
    "unsupported",
    "invalid comm ID",
    "invalid comm instance",
    "invalid service ID",
    "invalid transport type",
    "stale conn",
    "RDC not exist",
    "invalid GID",
    "invalid LID",
    "invalid SL",
    "invalid traffic class",
    "invalid hop limit",
    "invalid packet rate",
    "invalid alt GID",
    "invalid alt LID",
    "invalid alt SL",
    "invalid alt traffic class",
    "invalid alt hop limit",
    "invalid alt packet rate",
    "port CM redirect",
    "port redirect",
    "invalid MTU",
    "insufficient resp resources",
    "consumer defined",
    "invalid RNR retry",
    "duplicate local comm ID",
    "invalid class version",
    "invalid flow label",
    "invalid alt flow label",
    "",
    "vendor option not supported",
];

/// Gives the kernel's words for a reject reason.
pub fn reject_reason(reason: i32) -> Option<&'static str> {
    let index = usize::try_from(reason).ok()?.checked_sub(1)?;
    REJECT_REASONS.get(index).copied().filter(|name| !name.is_empty())
}

/// Describes an event, as in `RDMA_CM_EVENT_REJECTED, reason 8 (invalid service ID)`. A status of 0
/// means that it is not known.
pub fn title(event: Event, status: i32) -> String {
    let detail = match (reject_reason(status).filter(|_| event == Event::Rejected), status) {
        (Some(name), _) => format!(", reason {status} ({name})"),
        (None, 0) => String::new(),
        // librdmacm reports its own failures as -1, which does not mean EPERM.
        (None, ..=-2) => {
            format!(", status {status} ({})", super::errno::text(status.saturating_neg()))
        }
        (None, _) => format!(", status {status}"),
    };
    format!("RDMA_CM_EVENT_{event}{detail}")
}
