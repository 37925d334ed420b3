//! libibverbs.

mod address;
mod completion;
mod device;
mod events;
mod memory;
pub(crate) mod queue_pair;
mod request;
mod shared_queue;
pub(crate) mod transition;

use std::sync::OnceLock;

use abi::rdma::Verbs;
pub use address::{AddressHandle, Destination, Route};
pub use completion::{Completion, CompletionQueue};
pub use device::{Capabilities, Device, DeviceList, PortFacts, ProtectionDomain};
pub use memory::{Access, Buffer, Region};
use model::Fault;
pub use queue_pair::{QueuePair, QueuePairShape};
pub use request::{Chain, Remote, Request, Verb};
pub use shared_queue::SharedReceiveQueue;
pub use transition::{Peer, State, Transition};

/// Every UD receive begins with room for a global route header, whether or not one came.
pub const UD_HEADER_BYTES: usize = 40;

pub fn library() -> Result<&'static Verbs, Fault> {
    static LOADED: OnceLock<Verbs> = OnceLock::new();
    // SAFETY: this soname has the signatures that the bindings were generated from.
    crate::ffi::load(&LOADED, "libibverbs.so.1", |soname| unsafe { Verbs::new(soname) })
}
