//! The statuses of work completions: `ibv_wc_status`.

/// A message did not fit its buffer, or was longer than the port allows.
pub const LOC_LEN: u32 = 1;
/// The adapter found the request malformed.
pub const LOC_QP_OP: u32 = 2;
/// A local buffer does not match its memory region.
pub const LOC_PROT: u32 = 4;
/// The queue pair was in the error state already.
pub const FLUSH: u32 = 5;
/// A memory key could not be bound or updated.
pub const MW_BIND: u32 = 6;
/// The peer's answer does not fit the request.
pub const BAD_RESP: u32 = 7;
/// An incoming write with immediate broke the rights on local memory.
pub const LOC_ACCESS: u32 = 8;
/// The peer found the request invalid.
pub const REM_INV_REQ: u32 = 9;
/// The peer refused access to its memory.
pub const REM_ACCESS: u32 = 10;
/// A valid request failed at the peer.
pub const REM_OP: u32 = 11;
/// No acknowledgement came, after all retries.
pub const RETRY_EXC: u32 = 12;
/// The peer had no receive posted, after all retries.
pub const RNR_RETRY_EXC: u32 = 13;
/// The operation was aborted.
pub const REM_ABORT: u32 = 16;
/// The adapter failed.
pub const FATAL: u32 = 19;
/// No response came in time.
pub const RESP_TIMEOUT: u32 = 20;

/// The ways in which one status is written.
pub struct CompletionStatus {
    /// Its name, without `IBV_WC_`.
    pub name: &'static str,
    /// The number that Mellanox adapters write for it in a completion.
    pub syndrome: Option<u8>,
    /// The words that programs print for it. The first are libibverbs's.
    pub wordings: &'static [&'static str],
}

const fn row(
    name: &'static str,
    syndrome: u8,
    wordings: &'static [&'static str],
) -> CompletionStatus {
    CompletionStatus { name, syndrome: if syndrome == 0 { None } else { Some(syndrome) }, wordings }
}

/// The statuses, in the order of their numbers.
pub const ALL: [CompletionStatus; 24] = [
    row("SUCCESS", 0, &["success"]),
    row("LOC_LEN_ERR", 0x01, &["local length error", "local length"]),
    row("LOC_QP_OP_ERR", 0x02, &["local QP operation error", "local QP operation"]),
    row("LOC_EEC_OP_ERR", 0x03, &["local EE context operation error"]),
    row("LOC_PROT_ERR", 0x04, &["local protection error", "local protection"]),
    row("WR_FLUSH_ERR", 0x05, &["Work Request Flushed Error", "WR flushed"]),
    row(
        "MW_BIND_ERR",
        0x06,
        &["memory management operation error", "memory bind operation error", "memory window bind"],
    ),
    row("BAD_RESP_ERR", 0x10, &["bad response error", "bad response"]),
    row("LOC_ACCESS_ERR", 0x11, &["local access error", "local access"]),
    row(
        "REM_INV_REQ_ERR",
        0x12,
        &["remote invalid request error", "invalid request error", "invalid request"],
    ),
    row("REM_ACCESS_ERR", 0x13, &["remote access error", "remote access"]),
    row("REM_OP_ERR", 0x14, &["remote operation error", "remote operation"]),
    row(
        "RETRY_EXC_ERR",
        0x15,
        &["transport retry counter exceeded", "transport retry count exceeded"],
    ),
    row(
        "RNR_RETRY_EXC_ERR",
        0x16,
        &["RNR retry counter exceeded", "receive-no-ready retry count exceeded"],
    ),
    row("LOC_RDD_VIOL_ERR", 0x20, &["local RDD violation error"]),
    row("REM_INV_RD_REQ_ERR", 0x21, &["remote invalid RD request"]),
    row("REM_ABORT_ERR", 0x22, &["aborted error", "operation aborted", "remote side aborted"]),
    row("INV_EECN_ERR", 0x23, &["invalid EE context number"]),
    row("INV_EEC_STATE_ERR", 0x24, &["invalid EE context state"]),
    row("FATAL_ERR", 0, &["fatal error"]),
    row("RESP_TIMEOUT_ERR", 0, &["response timeout error"]),
    row("GENERAL_ERR", 0, &["general error"]),
    row("TM_ERR", 0, &["TM error"]),
    row("TM_RNDV_INCOMPLETE", 0, &["TM software rendezvous"]),
];

/// Gives the full name, such as `IBV_WC_LOC_LEN_ERR`.
pub fn name(status: u32) -> String {
    match ALL.get(status as usize) {
        Some(row) => format!("IBV_WC_{}", row.name),
        None => format!("status {status}"),
    }
}

/// Describes a status, as in `IBV_WC_LOC_LEN_ERR (1, local length error)`.
pub fn title(status: u32) -> String {
    match ALL.get(status as usize) {
        Some(row) => format!("IBV_WC_{} ({status}, {})", row.name, row.wordings[0]),
        None => name(status),
    }
}

/// Gives the status that a Mellanox syndrome stands for.
pub fn of_syndrome(syndrome: u8) -> Option<u32> {
    ALL.iter().position(|row| row.syndrome == Some(syndrome)).map(|status| status as u32)
}
