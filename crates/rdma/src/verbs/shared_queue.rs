//! Shared receive queues.

use std::ptr::NonNull;
use std::sync::Arc;

use abi::rdma::*;
use model::Fault;

use super::request::post_receive;
use super::{MemorySegment, ProtectionDomain};
use crate::ffi::created;

type PostSrqRecv =
    unsafe extern "C" fn(*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> i32;

/// A receive queue from which several queue pairs take their receives.
pub struct SharedReceiveQueue {
    pub(super) raw: NonNull<ibv_srq>,
    post: PostSrqRecv,
    domain: Arc<ProtectionDomain>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for SharedReceiveQueue {}
// SAFETY: as above.
unsafe impl Sync for SharedReceiveQueue {}

impl SharedReceiveQueue {
    /// Makes a queue that holds `depth` receives.
    pub fn new(domain: &Arc<ProtectionDomain>, depth: u32) -> Result<Arc<Self>, Fault> {
        // SAFETY: the context is open.
        let post = unsafe { (*domain.device.raw.as_ptr()).ops.post_srq_recv };
        let post =
            post.ok_or_else(|| Fault::unsupported("the device has no shared receive queues"))?;
        let attr = ibv_srq_attr { max_wr: depth, max_sge: 1, srq_limit: 0 };
        let mut attr = ibv_srq_init_attr { attr, ..Default::default() };
        // SAFETY: the domain outlives the queue.
        let raw = unsafe { domain.device.verbs.ibv_create_srq(domain.raw.as_ptr(), &mut attr) };
        Ok(Arc::new(Self { raw: created("ibv_create_srq", raw)?, post, domain: domain.clone() }))
    }

    /// Posts a receive, which any of the queue pairs may use. Its completion carries `id`.
    #[inline]
    pub fn receive(&self, id: u64, segment: MemorySegment<'_>) -> Result<(), Fault> {
        // SAFETY: the queue is live, and `post_receive` keeps both pointers valid for the call.
        let post = |request, bad| unsafe { (self.post)(self.raw.as_ptr(), request, bad) };
        post_receive("ibv_post_srq_recv", post, id, segment)
    }
}

impl Drop for SharedReceiveQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs hold an `Arc` of it, so are gone.
        unsafe { self.domain.device.verbs.ibv_destroy_srq(self.raw.as_ptr()) };
    }
}
