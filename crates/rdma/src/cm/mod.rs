//! librdmacm, which connects queue pairs by IP address.
//!
//! The caller makes the queue pairs and changes their states, so that each step can be timed. A
//! client calls [`CmId::resolve_address`], [`CmId::resolve_route`] and [`CmId::connect`], each
//! after the event that ends the step before. A server answers a [`CmEventKind::Request`] with
//! [`CmId::accept`].

mod channel;
mod event;
mod id;
mod legacy_cm;

use std::sync::OnceLock;

use abi::rdma::{Cm, CmSince23};
pub use channel::EventChannel;
pub use event::{CmEvent, CmEventKind, PrivateData};
pub use id::{CmId, ConnectParams};
use model::Fault;

/// The Q_Key of every queue pair in rdma_cm's UDP port space.
pub const UDP_QKEY: u32 = abi::rdma::RDMA_UDP_QKEY;

/// The functions of the loaded librdmacm.
pub struct CmLibrary {
    cm: Cm,
    /// `None` if the library is older than rdma-core 23. `legacy_cm` then takes their place.
    since_23: Option<CmSince23>,
}

/// Loads librdmacm, unless it is loaded already.
pub fn library() -> Result<&'static CmLibrary, Fault> {
    static LOADED: OnceLock<CmLibrary> = OnceLock::new();
    // SAFETY: this soname has the signatures that the bindings were generated from.
    crate::ffi::load(&LOADED, model::fault::soname::CM, |soname| unsafe {
        Ok(CmLibrary { cm: Cm::new(soname)?, since_23: legacy_cm::load_newer_calls(soname) })
    })
}
