//! Connecting with a librdmacm from rdma-core 22 or earlier.
//!
//! We normally change a queue pair's state ourselves, so that we choose its attributes and can time
//! each step. That needs `rdma_init_qp_attr` and `rdma_establish`, which came with rdma-core 23.
//! Without them, the id must point to the queue pair during the handshake. librdmacm then takes it
//! to RTS with attributes of its own choosing, and we check those afterwards.
//!
//! Only `CmId` uses this module. Its callers work the same with either library.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use abi::rdma::*;
use model::machine::LinkKind;
use model::path::{Negotiated, Service};
use model::{Fault, QpType};

use crate::verbs::queue_pair::QueuePairOwner;
use crate::verbs::transition::RNR_TIMER;
use crate::verbs::{QpState, QpTransition, QueuePair};

/// A handshake in which librdmacm moves the queue pair.
pub(super) struct LegacyConnection {
    /// Keeps the queue pair alive for as long as the id points to it.
    _qp: Arc<QueuePairOwner>,
}

impl LegacyConnection {
    /// Points `id` to `qp`. librdmacm then moves it inside `rdma_accept` at a server, and before the
    /// `Established` event at a client.
    ///
    /// # Safety
    /// `id` is live. The caller keeps the result until it calls `finish` or has destroyed the id.
    pub unsafe fn begin(id: NonNull<rdma_cm_id>, qp: &QueuePair) -> Result<Self, Fault> {
        if qp.qp_type != QpType::Rc {
            return Err(too_old("connect UC queue pairs"));
        }
        // SAFETY: the id is live, and the result keeps the queue pair alive.
        unsafe { (*id.as_ptr()).qp = qp.owner.raw.as_ptr() };
        Ok(Self { _qp: qp.owner.clone() })
    }

    /// Takes the queue pair back from `id`, and returns the attributes that it got. Fails if they
    /// are not the ones that were `asked` for, since the figures would then be mislabelled.
    ///
    /// # Safety
    /// `id` is live, and is the one that `begin` was given.
    pub unsafe fn finish(
        self,
        id: NonNull<rdma_cm_id>,
        qp: &QueuePair,
        link: LinkKind,
        asked: Service,
    ) -> Result<Option<Negotiated>, Fault> {
        // SAFETY: the id is live.
        unsafe { (*id.as_ptr()).qp = ptr::null_mut() };
        if link == LinkKind::Iwarp {
            return Ok(None);
        }
        let Some(got) = qp.negotiated()? else { return Ok(None) };
        if asked.mtu_bytes.is_some() && got.mtu_bytes > asked.mtu_bytes {
            return Err(too_old("lower the path MTU (--mtu, or else the smaller port's)"));
        }
        if asked.sl.is_some_and(|sl| sl != got.sl) {
            return Err(too_old("set the service level (--sl)"));
        }
        // The receiver-not-ready timer can still be changed in the RTS state.
        let mut rts = QpTransition::to(QpState::ReadyToSend);
        rts.attr.min_rnr_timer = RNR_TIMER;
        rts.mask |= IBV_QP_MIN_RNR_TIMER;
        qp.modify(&rts).map(|()| Some(got))
    }
}

/// The calls that came with rdma-core 23, or `None` if the library lacks them.
///
/// # Safety
/// `soname` is librdmacm's.
pub(super) unsafe fn load_newer_calls(soname: &str) -> Option<CmSince23> {
    // SAFETY: as the caller has promised.
    let calls = unsafe { CmSince23::new(soname) };
    if calls.is_err() {
        log::debug!("{soname} is older than rdma-core 23, so it will move the queue pairs");
    }
    calls.ok()
}

fn too_old(to: &str) -> Fault {
    Fault::unsupported(format!("a librdmacm from before rdma-core 23 cannot {to}: use --via verbs"))
}
