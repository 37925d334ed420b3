//! Queue pairs, and posting to them.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use abi::rdma::*;
use model::path::Negotiated;
use model::{Fault, QpType};

use super::{
    CompletionQueue, MemoryRegion, ProtectionDomain, QpState, QpTransition, RequestList,
    SharedReceiveQueue, WorkRequest,
};
use crate::ffi::{created, status};

#[derive(Clone, Copy)]
pub struct QueuePairConfig<'a> {
    pub qp_type: QpType,
    pub send_depth: u32,
    pub receive_depth: u32,
    pub inline_bytes: u32,
    pub shared_queue: Option<&'a Arc<SharedReceiveQueue>>,
}

type PostSend = unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> i32;
type PostRecv = unsafe extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> i32;

pub struct QueuePair {
    pub(super) raw: NonNull<ibv_qp>,
    post_send: PostSend,
    post_recv: PostRecv,
    qp_type: QpType,
    pub(crate) owner: Arc<Owner>,
}

/// Destroys the queue pair, once no connection id has it on loan.
pub(crate) struct Owner {
    pub raw: NonNull<ibv_qp>,
    _completions: Arc<CompletionQueue>,
    _shared_queue: Option<Arc<SharedReceiveQueue>>,
    domain: Arc<ProtectionDomain>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for QueuePair {}
// SAFETY: as above.
unsafe impl Send for Owner {}
// SAFETY: as above.
unsafe impl Sync for Owner {}

impl QueuePair {
    pub fn new(
        domain: &Arc<ProtectionDomain>,
        completions: &Arc<CompletionQueue>,
        shape: QueuePairConfig<'_>,
    ) -> Result<Self, Fault> {
        // SAFETY: the context is open.
        let ops = unsafe { &(*domain.device.raw.as_ptr()).ops };
        let (Some(post_send), Some(post_recv)) = (ops.post_send, ops.post_recv) else {
            return Err(Fault::unsupported("the device has no ibv_post_send"));
        };
        let mut attr = ibv_qp_init_attr {
            send_cq: completions.raw.as_ptr(),
            recv_cq: completions.raw.as_ptr(),
            srq: shape.shared_queue.map_or(ptr::null_mut(), |queue| queue.raw.as_ptr()),
            cap: ibv_qp_cap {
                max_send_wr: shape.send_depth,
                max_recv_wr: if shape.shared_queue.is_some() { 0 } else { shape.receive_depth },
                max_send_sge: 1,
                max_recv_sge: shape.shared_queue.is_none().into(),
                max_inline_data: shape.inline_bytes,
            },
            qp_type: match shape.qp_type {
                QpType::Rc => IBV_QPT_RC,
                QpType::Uc => IBV_QPT_UC,
                QpType::Ud => IBV_QPT_UD,
            },
            ..Default::default()
        };
        // SAFETY: the domain and the completion queue outlive the queue pair.
        let raw = unsafe { domain.device.verbs.ibv_create_qp(domain.raw.as_ptr(), &mut attr) };
        let raw = created("ibv_create_qp", raw)?;
        let owner = Arc::new(Owner {
            raw,
            _completions: completions.clone(),
            _shared_queue: shape.shared_queue.cloned(),
            domain: domain.clone(),
        });
        Ok(Self { raw, post_send, post_recv, qp_type: shape.qp_type, owner })
    }

    pub fn qp_type(&self) -> QpType {
        self.qp_type
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is live.
        unsafe { (*self.raw.as_ptr()).qp_num }
    }

    pub fn modify(&self, transition: &QpTransition) -> Result<(), Fault> {
        let (mut attr, mask) = (transition.attr, transition.mask_for(self.qp_type));
        let verbs = self.owner.domain.device.verbs;
        // SAFETY: the queue pair is live.
        let returned =
            unsafe { verbs.ibv_modify_qp(self.raw.as_ptr(), &mut attr, mask.cast_signed()) };
        status(transition.state.call(), returned)
    }

    /// What the device says that a connected queue pair was given.
    pub fn negotiated(&self) -> Result<Option<Negotiated>, Fault> {
        let mut rtr = QpTransition::to(QpState::ReadyToReceive);
        rtr.mask = IBV_QP_AV | IBV_QP_PATH_MTU;
        let (verbs, mut shape) = (self.owner.domain.device.verbs, ibv_qp_init_attr::default());
        // SAFETY: the queue pair is live, and both structures are writable.
        let returned = unsafe {
            verbs.ibv_query_qp(self.raw.as_ptr(), &mut rtr.attr, rtr.mask.cast_signed(), &mut shape)
        };
        status("ibv_query_qp", returned).map(|()| rtr.negotiated())
    }

    #[inline]
    pub fn receive(
        &self,
        id: u64,
        region: &MemoryRegion,
        range: Range<usize>,
    ) -> Result<(), Fault> {
        // SAFETY: the queue pair is live, and `post_receive` keeps both pointers valid for the call.
        let post = |request, bad| unsafe { (self.post_recv)(self.raw.as_ptr(), request, bad) };
        post_receive("ibv_post_recv", post, id, region, range)
    }

    #[inline]
    pub fn post(&self, request: &WorkRequest<'_>) -> Result<(), Fault> {
        assert_eq!(request.destination().is_some(), self.qp_type == QpType::Ud);
        let (mut segment, mut bad) = (ibv_sge::default(), ptr::null_mut());
        let mut raw = request.raw(&mut segment);
        // SAFETY: the request is copied before the call returns, and borrows all that it names.
        status("ibv_post_send", unsafe { (self.post_send)(self.raw.as_ptr(), &mut raw, &mut bad) })
    }

    /// Posts the chain so many `times`, with one call for each of its batches.
    #[inline]
    pub fn post_list(&self, chain: &mut RequestList, times: u32) -> Result<(), Fault> {
        assert!(chain.all_addressed || self.qp_type != QpType::Ud);
        let (post, qp, mut bad) = (self.post_send, self.raw.as_ptr(), ptr::null_mut());
        let heads = &chain.heads[..];
        for _ in 0..times {
            for &head in heads {
                // SAFETY: the chain owns its requests, and keeps alive all that they name.
                let returned = unsafe { post(qp, head, &mut bad) };
                if returned != 0 {
                    return status("ibv_post_send", returned);
                }
            }
        }
        Ok(())
    }
}

#[inline]
pub(super) fn post_receive(
    call: &str,
    post: impl FnOnce(*mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> i32,
    id: u64,
    region: &MemoryRegion,
    range: Range<usize>,
) -> Result<(), Fault> {
    let (mut segment, mut bad) = (region.segment(&range), ptr::null_mut());
    let num_sge = (!range.is_empty()).into();
    let mut request =
        ibv_recv_wr { wr_id: id, next: ptr::null_mut(), sg_list: &mut segment, num_sge };
    status(call, post(&mut request, &mut bad))
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: we own the queue pair.
        unsafe { self.domain.device.verbs.ibv_destroy_qp(self.raw.as_ptr()) };
    }
}
