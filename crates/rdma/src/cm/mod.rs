//! librdmacm, with queue pairs that we make and move ourselves so that each step can be timed.

mod channel;
mod id;

use std::sync::OnceLock;

use abi::rdma::{Cm, CmSince23};
pub use channel::{CmEvent, CmEventKind, EventChannel, PrivateData};
pub use id::{CmId, ConnectParams, too_old};
use model::Fault;

/// The Q_Key of every queue pair in rdma_cm's UDP port space.
pub const UDP_QKEY: u32 = abi::rdma::RDMA_UDP_QKEY;

pub struct CmLibrary {
    cm: Cm,
    /// Without these, only librdmacm can move a connection's queue pair: see [`CmId::lend`].
    since_23: Option<CmSince23>,
}

pub fn library() -> Result<&'static CmLibrary, Fault> {
    static LOADED: OnceLock<CmLibrary> = OnceLock::new();
    // SAFETY: this soname has the signatures that the bindings were generated from.
    crate::ffi::load(&LOADED, "librdmacm.so.1", |soname| unsafe {
        Ok(CmLibrary { cm: Cm::new(soname)?, since_23: CmSince23::new(soname).ok() })
    })
}
