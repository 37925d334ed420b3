//! `ibv_event_type`.

/// By number: the name without `IBV_EVENT_`, then libibverbs's words and the kernel's.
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

pub fn name(event: u32) -> &'static str {
    ALL.get(event as usize).map_or("", |(name, _)| name)
}

/// Whether a healthy program gets it too.
pub fn is_routine(event: u32) -> bool {
    let name = name(event);
    !(name.ends_with("_ERR") || name.ends_with("_FATAL") || name.ends_with("_CHANGE"))
}

pub fn title(event: u32) -> String {
    match ALL.get(event as usize) {
        Some((name, words)) => format!("IBV_EVENT_{name} ({event}, {})", words[0]),
        None => format!("asynchronous event {event}"),
    }
}
