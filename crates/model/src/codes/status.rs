//! `ibv_wc_status`.

pub const LOC_LEN: u32 = 1;
pub const LOC_QP_OP: u32 = 2;
pub const LOC_PROT: u32 = 4;
pub const FLUSH: u32 = 5;
pub const MW_BIND: u32 = 6;
pub const BAD_RESP: u32 = 7;
pub const LOC_ACCESS: u32 = 8;
pub const REM_INV_REQ: u32 = 9;
pub const REM_ACCESS: u32 = 10;
pub const REM_OP: u32 = 11;
pub const RETRY_EXC: u32 = 12;
pub const RNR_RETRY_EXC: u32 = 13;
pub const REM_ABORT: u32 = 16;
pub const FATAL: u32 = 19;
pub const RESP_TIMEOUT: u32 = 20;

pub struct Status {
    /// Without `IBV_WC_`.
    pub name: &'static str,
    /// What Mellanox adapters write for it.
    pub syndrome: Option<u8>,
    /// libibverbs's first, then the kernel's, UCX's and others'.
    pub wordings: &'static [&'static str],
}

const fn row(name: &'static str, syndrome: u8, wordings: &'static [&'static str]) -> Status {
    Status { name, syndrome: if syndrome == 0 { None } else { Some(syndrome) }, wordings }
}

/// By number.
pub const ALL: [Status; 24] = [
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

/// The verbs name.
pub fn name(status: u32) -> String {
    match ALL.get(status as usize) {
        Some(row) => format!("IBV_WC_{}", row.name),
        None => format!("status {status}"),
    }
}

/// `IBV_WC_LOC_LEN_ERR (1, local length error)`.
pub fn title(status: u32) -> String {
    match ALL.get(status as usize) {
        Some(row) => format!("IBV_WC_{} ({status}, {})", row.name, row.wordings[0]),
        None => name(status),
    }
}

pub fn of_syndrome(syndrome: u8) -> Option<u32> {
    ALL.iter().position(|row| row.syndrome == Some(syndrome)).map(|status| status as u32)
}
