//! A receive queue that several queue pairs draw on.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use abi::rdma::*;
use model::Fault;

use super::queue_pair::post_receive;
use super::{MemoryRegion, ProtectionDomain};
use crate::ffi::created;

type PostSrqRecv =
    unsafe extern "C" fn(*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> i32;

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

    #[inline]
    pub fn receive(
        &self,
        id: u64,
        region: &MemoryRegion,
        range: Range<usize>,
    ) -> Result<(), Fault> {
        // SAFETY: the queue is live, and `post_receive` keeps both pointers valid for the call.
        let post = |request, bad| unsafe { (self.post)(self.raw.as_ptr(), request, bad) };
        post_receive("ibv_post_srq_recv", post, id, region, range)
    }
}

impl Drop for SharedReceiveQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs hold an `Arc` of it, so are gone.
        unsafe { self.domain.device.verbs.ibv_destroy_srq(self.raw.as_ptr()) };
    }
}
