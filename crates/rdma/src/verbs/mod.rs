//! libibverbs: devices, memory, queue pairs, work requests and completions.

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
pub use address::{AddressVector, Destination};
pub use completion::{CompletionQueue, WorkCompletion};
pub use device::{DeviceCapabilities, DeviceContext, DeviceList, PortAttributes, ProtectionDomain};
pub use memory::{HostBuffer, MemoryAccess, MemoryRegion, MemorySegment, RemoteAddress};
use model::Fault;
pub use queue_pair::{QueuePair, QueuePairConfig};
pub use request::{RequestList, Verb, WorkRequest};
pub use shared_queue::SharedReceiveQueue;
pub use transition::{QpState, QpTransition, RemoteQueuePair};

/// Every UD receive begins with this much room for a global route header, even if the packet had
/// none.
pub const UD_HEADER_BYTES: usize = 40;

/// Loads libibverbs, unless it is loaded already.
pub fn library() -> Result<&'static Verbs, Fault> {
    static LOADED: OnceLock<Verbs> = OnceLock::new();
    // SAFETY: this soname has the signatures that the bindings were generated from.
    crate::ffi::load(&LOADED, model::fault::soname::VERBS, |soname| unsafe { Verbs::new(soname) })
}
