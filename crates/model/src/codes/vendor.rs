//! The vendor errors of completions. Mellanox publishes no table, so most rows say only what a code
//! was seen with.

use super::status::*;

/// The maker of an adapter, which decides what a vendor error means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Maker {
    /// The drivers mthca, mlx4 and mlx5.
    Mellanox,
    /// The driver bnxt_re.
    Broadcom,
    /// The driver efa.
    Amazon,
    /// The driver cxgb4.
    Chelsio,
    /// The driver irdma.
    Intel,
}

impl Maker {
    /// Finds the maker from the name of a device or of its driver.
    pub fn of_device(device: &str) -> Option<Self> {
        let prefixes = [
            ("mlx", Self::Mellanox),
            ("mthca", Self::Mellanox),
            ("bnxt", Self::Broadcom),
            ("efa", Self::Amazon),
            ("rdmap", Self::Amazon),
            ("cxgb4", Self::Chelsio),
            ("irdma", Self::Intel),
        ];
        prefixes.into_iter().find(|(prefix, _)| device.starts_with(prefix)).map(|(_, maker)| maker)
    }
}

/// What is known about one vendor error of Mellanox.
pub struct VendorError {
    /// The value of `vendor_err`.
    pub code: u32,
    /// The status that it comes with. The note holds only for that one.
    pub status: u32,
    /// The rest of a sentence that begins "vendor error N".
    pub note: &'static str,
}

const fn pair(code: u32, status: u32, note: &'static str) -> VendorError {
    VendorError { code, status, note }
}

/// The mlx5 driver gives this with a flush that it made itself, because the adapter has failed.
pub const INTERNAL_ERROR_FLUSH: u32 = 0x05;
/// It was seen when the adapter could not reach GPU memory.
pub const GPU_BUFFER: u32 = 0x51;
/// It was seen when a message was longer than its receive buffer.
pub const RECEIVE_OVERFLOW: u32 = 0xd7;

/// The vendor errors of Mellanox about which something is known.
pub const MELLANOX: &[VendorError] = &[
    pair(
        INTERNAL_ERROR_FLUSH,
        FLUSH,
        "means that the mlx5 driver made this flush up, because the adapter is in internal error",
    ),
    pair(
        0x30,
        LOC_PROT,
        "was seen with a receive that failed just before the firmware did, in one report",
    ),
    pair(0x32, LOC_PROT, "was seen with data arriving for a local key that was not usable"),
    pair(
        GPU_BUFFER,
        LOC_PROT,
        "was seen with GPU buffers that the adapter could not reach, mostly because of PCIe ACS",
    ),
    pair(0x52, LOC_PROT, "was seen with sends from a memory key that had been freed"),
    pair(0x53, LOC_PROT, "was seen with an RDMA write, in one report"),
    pair(0x56, LOC_PROT, "was seen with an IOMMU page fault, in one report"),
    pair(0x68, LOC_QP_OP, "was seen with requests that were probably malformed"),
    pair(0x6f, LOC_QP_OP, "was seen with Open MPI's sends; no report gives the cause"),
    pair(0x70, LOC_QP_OP, "was seen with a send, in one report that gives no cause"),
    pair(0x78, MW_BIND, "was seen with refused updates of a memory key"),
    pair(0x81, RETRY_EXC, "means that no acknowledgement came, and adds nothing to the status"),
    pair(0x87, RNR_RETRY_EXC, "was seen with this status, and adds nothing known"),
    pair(0x88, REM_ACCESS, "was seen with this status, and adds nothing known"),
    pair(0x89, REM_OP, "was seen with this status, and adds nothing known"),
    pair(
        0x8a,
        REM_INV_REQ,
        "was seen with unequal MTUs, and with a receive buffer that was too short",
    ),
    pair(
        0x93,
        REM_ABORT,
        "means a page fault under on-demand paging, which the library handles itself",
    ),
    pair(0x99, REM_ABORT, "was seen with packet sequence errors, which UCX ignores"),
    pair(
        RECEIVE_OVERFLOW,
        LOC_LEN,
        "was seen with messages that were longer than the receive buffer",
    ),
    pair(0xda, LOC_LEN, "was seen with an RDMA read under on-demand paging, in one report"),
    pair(0xf9, FLUSH, "was seen with ordinary flushes"),
];

/// Gives what Mellanox's engineers have said in public about a vendor error with this hardware
/// syndrome.
pub fn with_hardware_syndrome(code: u32, hardware: u8) -> Option<&'static str> {
    match (code, hardware) {
        (0x52, 0x93) => Some("the memory key was free"),
        (0x78, 0x0f) => {
            Some("the update had more translation entries than the key was made to hold")
        }
        _ => None,
    }
}

/// The other makers put their own status in the field. The meanings are from their drivers'
/// sources.
fn documented(maker: Maker, code: u32, is_receive: bool) -> Option<&'static str> {
    const BROADCOM_SEND: &str = "bad response,length,queue pair operation,protection,memory operation,remote invalid request,remote access,remote operation,receiver not ready,retries exceeded,flush";
    const BROADCOM_RECEIVE: &str = "access,length,protection,queue pair operation,memory operation,remote invalid request,flush,hardware flush";
    const AMAZON: &str = "flushed,internal queue pair error,unsupported operation,bad address handle,bad local key,bad length,bad remote address,remote abort,bad destination queue pair,receiver not ready,bad remote length,bad remote status,peer unresponsive,unknown peer,peer unreachable";
    const CHELSIO: &str =
        "bad STag,wrong protection domain,wrong queue pair,access rights,wrap,out of bounds";
    let from_one = |list: &'static str| list.split(',').nth(code.checked_sub(1)? as usize);
    match (maker, code) {
        (Maker::Broadcom, _) => from_one(if is_receive { BROADCOM_RECEIVE } else { BROADCOM_SEND }),
        (Maker::Amazon, 18) => Some("feature mismatch"),
        (Maker::Amazon, _) => from_one(AMAZON),
        (Maker::Chelsio, 0x0c) => Some("software flush"),
        (Maker::Chelsio, 0x10) => Some("bad CRC"),
        (Maker::Chelsio, 0x13) => Some("no receive posted"),
        (Maker::Chelsio, 0x1d) => Some("too many incoming reads"),
        (Maker::Chelsio, 0x1f) => Some("internal error"),
        (Maker::Chelsio, _) => from_one(CHELSIO),
        _ => None,
    }
}

/// Finds a vendor error of Mellanox.
pub fn pairing(code: u32) -> Option<&'static VendorError> {
    MELLANOX.iter().find(|pairing| pairing.code == code)
}

/// Shows the code in hex and in decimal, because programs differ in which they print.
pub fn title(code: u32) -> String {
    format!("vendor error {code:#x} ({code})")
}

/// Explains `code` in one sentence, for a completion that has `status`.
pub fn describe(code: u32, status: u32, maker: Option<Maker>, is_receive: Option<bool>) -> String {
    let meanings = [false, true].map(|queue| documented(maker?, code, is_receive.unwrap_or(queue)));
    let known = pairing(code).filter(|pairing| pairing.status == status);
    let note = match (maker, meanings, known) {
        (_, [Some(send), Some(receive)], _) if send != receive => {
            format!("means \"{send}\" on a send queue and \"{receive}\" on a receive queue")
        }
        (_, [Some(meaning), _] | [_, Some(meaning)], _) => {
            format!("means \"{meaning}\" on this adapter")
        }
        (Some(Maker::Intel), ..) => {
            format!("is Intel's major code {:#x} and minor code {:#x}", code >> 16, code & 0xffff)
        }
        (Some(Maker::Mellanox), _, Some(known)) => known.note.to_owned(),
        (None, _, Some(known)) => format!("on Mellanox adapters {}", known.note),
        (None, ..) => "is the adapter's own code, and the log does not name the adapter".into(),
        _ => "has no public meaning with this status".into(),
    };
    format!("{} {note}", title(code))
}
