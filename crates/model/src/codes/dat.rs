//! uDAPL's return codes, transfer statuses and events (DAT 2.0).

use super::status::*;

code_enum! {
    /// The type of a return code that is no success. It is shown and parsed without `DAT_`.
    #[allow(missing_docs, reason = "each is the constant of that name in dat_error.h")]
    pub enum ErrorType {
        Abort = 1,
        ConnQualInUse,
        InsufficientResources,
        InternalError,
        InvalidHandle,
        InvalidParameter,
        InvalidState,
        LengthError,
        ModelNotSupported,
        ProviderNotFound,
        PrivilegesViolation,
        ProtectionViolation,
        QueueEmpty,
        QueueFull,
        TimeoutExpired,
        ProviderAlreadyRegistered,
        ProviderInUse,
        InvalidAddress,
        InterruptedCall,
        ConnQualUnavailable,
        ReservedLmr,
        PortInUse,
        CommNotSupported,
        NotImplemented = 0x3fff,
    }
}

impl ErrorType {
    /// Reads bits 16 to 29 of a return code. Gives `None` for success, and for a type that DAT lacks.
    pub fn of_code(code: u32) -> Option<Self> {
        Self::from_repr(code >> 16 & 0x3fff)
    }

    /// The return code of this type, without a class or a subtype.
    pub fn code(self) -> u32 {
        (self as u32) << 16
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

code_enum! {
    /// An event of uDAPL. It is shown and parsed by its full name.
    #[allow(missing_docs, reason = "each is the constant of that name in dat.h")]
    pub enum Event {
        DatRmrBindCompletionEvent = 0x1001,
        DatConnectionRequestEvent = 0x2001,
        DatConnectionEventEstablished = 0x4001,
        DatConnectionEventPeerRejected = 0x4002,
        DatConnectionEventNonPeerRejected = 0x4003,
        DatConnectionEventAcceptCompletionError = 0x4004,
        DatConnectionEventDisconnected = 0x4005,
        DatConnectionEventBroken = 0x4006,
        DatConnectionEventTimedOut = 0x4007,
        DatConnectionEventUnreachable = 0x4008,
        DatAsyncErrorEvdOverflow = 0x8001,
        DatAsyncErrorIaCatastrophic = 0x8002,
        DatAsyncErrorEpBroken = 0x8003,
        DatAsyncErrorTimedOut = 0x8004,
        DatAsyncErrorProviderInternalError = 0x8005,
    }
}

impl Event {
    /// Whether it is one that a healthy program never gets.
    pub fn is_failure(self) -> bool {
        use Event::*;
        !matches!(self, DatRmrBindCompletionEvent | DatConnectionRequestEvent)
            && !matches!(self, DatConnectionEventEstablished | DatConnectionEventDisconnected)
    }
}
