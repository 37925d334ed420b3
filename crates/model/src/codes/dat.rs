//! uDAPL's return codes, transfer statuses and events (DAT 2.0).

use super::status::*;

/// The types of return code, without `DAT_`. The index is the value of bits 16 to 29.
pub const TYPES: [&str; 24] = [
    "SUCCESS",
    "ABORT",
    "CONN_QUAL_IN_USE",
    "INSUFFICIENT_RESOURCES",
    "INTERNAL_ERROR",
    "INVALID_HANDLE",
    "INVALID_PARAMETER",
    "INVALID_STATE",
    "LENGTH_ERROR",
    "MODEL_NOT_SUPPORTED",
    "PROVIDER_NOT_FOUND",
    "PRIVILEGES_VIOLATION",
    "PROTECTION_VIOLATION",
    "QUEUE_EMPTY",
    "QUEUE_FULL",
    "TIMEOUT_EXPIRED",
    "PROVIDER_ALREADY_REGISTERED",
    "PROVIDER_IN_USE",
    "INVALID_ADDRESS",
    "INTERRUPTED_CALL",
    "CONN_QUAL_UNAVAILABLE",
    "RESERVED_LMR",
    "PORT_IN_USE",
    "COMM_NOT_SUPPORTED",
];

/// Names the type of a return code, with or without its class bits. Gives `None` for success.
pub fn type_name(code: u32) -> Option<String> {
    match (code >> 16 & 0x3fff) as usize {
        0 => None,
        0x3fff => Some("DAT_NOT_IMPLEMENTED".into()),
        number => TYPES.get(number).map(|name| format!("DAT_{name}")),
    }
}

/// Describes the subtype of a return code. DAT 1.x numbers its subtypes differently, so the
/// sentence says which version it holds for.
pub fn subtype(code: u32) -> Option<String> {
    const RESOURCES: [&str; 9] = [
        "memory",
        "a device",
        "an endpoint (queue pair)",
        "an event queue (completion queue)",
        "a protection domain",
        "a memory region",
        "an error handler",
        "credits",
        "a shared receive queue",
    ];
    let number = (code & 0xffff) as usize;
    let meaning = match number {
        0 => return None,
        1 => "an interruption".into(),
        2..=10 => format!("a lack of {}", RESOURCES[number - 2]),
        11..=36 => "a bad handle".into(),
        37..=46 => format!("a bad argument number {}", number - 36),
        47..=66 => "the state of an endpoint".into(),
        67..=87 => "the state of another object".into(),
        88..=91 => "missing privileges on memory".into(),
        92..=95 => "memory protection".into(),
        96 => "an unsupported address".into(),
        97 => "an unreachable address".into(),
        98 => "a malformed address".into(),
        99 => "a provider name that dat.conf lacks".into(),
        100..=102 => "a provider of another version or thread safety".into(),
        _ => return None,
    };
    Some(format!("subtype {number} is {meaning} in DAT 2.0; 1.x numbers differ"))
}

/// DAT numbers the status of a transfer differently from `ibv_wc_status`. Each row has DAT's name,
/// and the verbs status if exactly one corresponds to it.
pub const TRANSFER_STATUSES: [(&str, Option<u32>); 13] = [
    ("success", None),
    ("flushed", Some(FLUSH)),
    ("local length", Some(LOC_LEN)),
    ("local endpoint", Some(LOC_QP_OP)),
    ("local protection", Some(LOC_PROT)),
    ("bad response", Some(BAD_RESP)),
    ("remote access", Some(REM_ACCESS)),
    ("remote responder", Some(REM_OP)),
    ("transport", Some(RETRY_EXC)),
    ("receiver not ready", Some(RNR_RETRY_EXC)),
    ("partial packet", None),
    ("RMR operation failed", Some(MW_BIND)),
    ("local memory management", Some(MW_BIND)),
];

/// The number and the full name of each event.
pub const EVENTS: &[(u32, &str)] = &[
    (0x1001, "DAT_RMR_BIND_COMPLETION_EVENT"),
    (0x2001, "DAT_CONNECTION_REQUEST_EVENT"),
    (0x4001, "DAT_CONNECTION_EVENT_ESTABLISHED"),
    (0x4002, "DAT_CONNECTION_EVENT_PEER_REJECTED"),
    (0x4003, "DAT_CONNECTION_EVENT_NON_PEER_REJECTED"),
    (0x4004, "DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR"),
    (0x4005, "DAT_CONNECTION_EVENT_DISCONNECTED"),
    (0x4006, "DAT_CONNECTION_EVENT_BROKEN"),
    (0x4007, "DAT_CONNECTION_EVENT_TIMED_OUT"),
    (0x4008, "DAT_CONNECTION_EVENT_UNREACHABLE"),
    (0x8001, "DAT_ASYNC_ERROR_EVD_OVERFLOW"),
    (0x8002, "DAT_ASYNC_ERROR_IA_CATASTROPHIC"),
    (0x8003, "DAT_ASYNC_ERROR_EP_BROKEN"),
    (0x8004, "DAT_ASYNC_ERROR_TIMED_OUT"),
    (0x8005, "DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR"),
];

/// Gives the full name of an event.
pub fn event_name(number: u32) -> Option<&'static str> {
    EVENTS.iter().find(|(known, _)| *known == number).map(|(_, name)| *name)
}

/// Whether an event, by its full name, is one that a healthy program never gets.
pub fn is_failure(event: &str) -> bool {
    !["_EVENT", "ESTABLISHED", "DISCONNECTED"].iter().any(|routine| event.ends_with(routine))
}
