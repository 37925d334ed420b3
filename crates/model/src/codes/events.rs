//! The asynchronous events of verbs: `ibv_event_type`.

/// `IBV_EVENT_CQ_ERR`.
pub const CQ_ERR: u32 = 0;
/// `IBV_EVENT_QP_FATAL`.
pub const QP_FATAL: u32 = 1;
/// `IBV_EVENT_QP_REQ_ERR`.
pub const QP_REQ_ERR: u32 = 2;
/// `IBV_EVENT_QP_ACCESS_ERR`.
pub const QP_ACCESS_ERR: u32 = 3;
/// `IBV_EVENT_DEVICE_FATAL`.
pub const DEVICE_FATAL: u32 = 8;
/// `IBV_EVENT_PORT_ERR`.
pub const PORT_ERR: u32 = 10;
/// `IBV_EVENT_LID_CHANGE`.
pub const LID_CHANGE: u32 = 11;
/// `IBV_EVENT_PKEY_CHANGE`.
pub const PKEY_CHANGE: u32 = 12;
/// `IBV_EVENT_SM_CHANGE`.
pub const SM_CHANGE: u32 = 13;
/// `IBV_EVENT_SRQ_ERR`.
pub const SRQ_ERR: u32 = 14;
/// `IBV_EVENT_GID_CHANGE`.
pub const GID_CHANGE: u32 = 18;
/// `IBV_EVENT_WQ_FATAL`.
pub const WQ_FATAL: u32 = 19;
/// `IBV_EVENT_DEVICE_SPEED_CHANGE`.
pub const DEVICE_SPEED_CHANGE: u32 = 20;

/// The events in the order of their numbers. Each has its name without `IBV_EVENT_`, then
/// libibverbs's words for it and the kernel's.
pub const ALL: [(&str, &[&str]); 21] = [
    ("CQ_ERR", &["CQ error"]),
    ("QP_FATAL", &["local work queue catastrophic error", "QP fatal error"]),
    ("QP_REQ_ERR", &["invalid request local work queue error", "QP request error"]),
    ("QP_ACCESS_ERR", &["local access violation work queue error", "QP access error"]),
    ("COMM_EST", &["communication established"]),
    ("SQ_DRAINED", &["send queue drained"]),
    ("PATH_MIG", &["path migrated"]),
    ("PATH_MIG_ERR", &["path migration request error"]),
    ("DEVICE_FATAL", &["local catastrophic error", "device fatal error"]),
    ("PORT_ACTIVE", &["port active"]),
    ("PORT_ERR", &["port error"]),
    ("LID_CHANGE", &["LID change"]),
    ("PKEY_CHANGE", &["P_Key change"]),
    ("SM_CHANGE", &["SM change"]),
    ("SRQ_ERR", &["SRQ catastrophic error", "SRQ error"]),
    ("SRQ_LIMIT_REACHED", &["SRQ limit reached"]),
    ("QP_LAST_WQE_REACHED", &["last WQE reached"]),
    ("CLIENT_REREGISTER", &["client reregistration"]),
    ("GID_CHANGE", &["GID table change"]),
    ("WQ_FATAL", &["WQ fatal"]),
    ("DEVICE_SPEED_CHANGE", &["device speed change"]),
];

/// Gives the name without its prefix, or an empty string for an unknown number.
pub fn name(event: u32) -> &'static str {
    ALL.get(event as usize).map_or("", |(name, _)| name)
}

/// Whether a healthy program gets the event too.
pub fn is_routine(event: u32) -> bool {
    let name = name(event);
    !(name.ends_with("_ERR") || name.ends_with("_FATAL") || name.ends_with("_CHANGE"))
}

/// Describes an event, as in `IBV_EVENT_PORT_ERR (10, port error)`.
pub fn title(event: u32) -> String {
    match ALL.get(event as usize) {
        Some((name, words)) => format!("IBV_EVENT_{name} ({event}, {})", words[0]),
        None => format!("asynchronous event {event}"),
    }
}
