//! How packets find the other end.

use std::ptr::NonNull;
use std::sync::Arc;

use abi::rdma::*;
use model::Fault;
use model::path::{Negotiated, RdmaEnd, Service};

use super::{MemoryRegion, ProtectionDomain, UD_HEADER_BYTES, WorkCompletion};
use crate::ffi::created;

/// Enough for routed RoCE; 1 would keep it on the link.
const HOP_LIMIT: u8 = 64;

/// An address vector.
#[derive(Clone, Copy)]
pub struct AddressVector(pub(crate) ibv_ah_attr);

impl AddressVector {
    /// By GID where both ends have one, which RoCE demands; else by LID alone.
    pub fn between(local: &RdmaEnd, remote: &RdmaEnd) -> Self {
        let mut attr =
            ibv_ah_attr { dlid: remote.lid, port_num: local.name.port, ..Default::default() };
        if let (Some(ours), Some(theirs)) = (&local.gid, &remote.gid) {
            attr.is_global = 1;
            attr.grh.dgid.raw = theirs.value.octets();
            attr.grh.sgid_index = ours.index;
            attr.grh.hop_limit = HOP_LIMIT;
        }
        Self(attr)
    }

    /// With the service level and traffic class that the user asked for, if any.
    pub fn with_service(mut self, service: Service) -> Self {
        self.0.sl = service.sl.unwrap_or(self.0.sl);
        self.0.grh.traffic_class = service.tclass.unwrap_or(self.0.grh.traffic_class);
        self
    }

    pub fn negotiated(&self) -> Negotiated {
        let global = (self.0.is_global != 0).then_some(self.0.grh);
        Negotiated {
            gid_index: global.map(|grh| grh.sgid_index),
            mtu_bytes: None,
            sl: self.0.sl,
            tclass: global.map_or(0, |grh| grh.traffic_class),
        }
    }
}

pub struct AddressHandle {
    pub(super) raw: NonNull<ibv_ah>,
    domain: Arc<ProtectionDomain>,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for AddressHandle {}
// SAFETY: as above.
unsafe impl Sync for AddressHandle {}

impl AddressHandle {
    pub fn new(
        domain: &Arc<ProtectionDomain>,
        mut route: AddressVector,
    ) -> Result<Arc<Self>, Fault> {
        // SAFETY: the domain is live, and the attributes are only read.
        let raw = unsafe { domain.device.verbs.ibv_create_ah(domain.raw.as_ptr(), &mut route.0) };
        Ok(Arc::new(Self { raw: created("ibv_create_ah", raw)?, domain: domain.clone() }))
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: we own the handle.
        unsafe { self.domain.device.verbs.ibv_destroy_ah(self.raw.as_ptr()) };
    }
}

/// Where a UD message goes. It must be kept until the sends that name it have completed.
pub struct Destination {
    pub handle: Arc<AddressHandle>,
    pub qpn: u32,
    pub qkey: u32,
}

impl Destination {
    /// The sender of the datagram that `completion` put at `offset` of `region`.
    pub fn of_sender(
        domain: &Arc<ProtectionDomain>,
        port: u8,
        qkey: u32,
        completion: &WorkCompletion,
        (region, offset): (&MemoryRegion, usize),
    ) -> Result<Self, Fault> {
        let header = region.buffer().at(&(offset..offset + UD_HEADER_BYTES)).cast();
        let (verbs, mut wc) = (domain.device.verbs, completion.0);
        // SAFETY: the domain is live, and the header lies inside the region.
        let raw =
            unsafe { verbs.ibv_create_ah_from_wc(domain.raw.as_ptr(), &mut wc, header, port) };
        let raw = created("ibv_create_ah_from_wc", raw)?;
        Ok(Self {
            handle: Arc::new(AddressHandle { raw, domain: domain.clone() }),
            qpn: wc.src_qp,
            qkey,
        })
    }
}
