//! A connection id: rdma_cm's socket.

use std::net::SocketAddr;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use abi::rdma::*;
use model::{Fault, QpType};
use socket2::SockAddr;

use super::EventChannel;
use crate::ffi::{created, status};
use crate::verbs::transition::{FOR_EVER, RETRIES};
use crate::verbs::{QpState, QpTransition, QueuePair, queue_pair};

/// One end's half of the handshake.
pub struct ConnectParams<'a> {
    pub qpn: u32,
    /// Reads and atomics in flight, each way.
    pub reads: u8,
    /// Whether the other end should wait for our receives for ever. One that moves its own queue
    /// pair decides that for itself.
    pub waits_for_receives: bool,
    /// At most 56 bytes fit in a request on every fabric.
    pub data: &'a [u8],
}

impl ConnectParams<'_> {
    fn raw(&self) -> rdma_conn_param {
        rdma_conn_param {
            private_data: self.data.as_ptr().cast(),
            private_data_len: self.data.len().try_into().expect("private data is short"),
            responder_resources: self.reads,
            initiator_depth: self.reads,
            flow_control: 1,
            retry_count: RETRIES,
            rnr_retry_count: if self.waits_for_receives { FOR_EVER } else { RETRIES },
            srq: 0,
            qp_num: self.qpn,
        }
    }
}

pub struct CmId {
    raw: NonNull<rdma_cm_id>,
    channel: Arc<EventChannel>,
    /// Kept alive for as long as librdmacm has a pointer to it.
    lent: Option<Arc<queue_pair::Owner>>,
}

// SAFETY: librdmacm is thread-safe.
unsafe impl Send for CmId {}

/// Calls librdmacm's function of that name on an id.
macro_rules! call {
    ($id:ident.$function:ident($($argument:expr),*)) => {
        call!($id.channel.cm => $id.$function($($argument),*))
    };
    ($table:expr => $id:ident.$function:ident($($argument:expr),*)) => {
        // SAFETY: the id is live, and every pointer passed is to a local that outlives the call.
        status(stringify!($function), unsafe {
            $table.$function($id.raw.as_ptr() $(, $argument)*)
        })
    };
}

impl CmId {
    /// `tag` comes back in each of its events.
    pub fn new(channel: &Arc<EventChannel>, qp_type: QpType, tag: usize) -> Result<Self, Fault> {
        let port_space = if qp_type == QpType::Ud { RDMA_PS_UDP } else { RDMA_PS_TCP };
        let (mut raw, tag) = (ptr::null_mut(), ptr::without_provenance_mut(tag));
        // SAFETY: the channel outlives the id, and the context is never dereferenced.
        let returned =
            unsafe { channel.cm.rdma_create_id(channel.raw.as_ptr(), &mut raw, tag, port_space) };
        status("rdma_create_id", returned)?;
        Ok(Self { raw: created("rdma_create_id", raw)?, channel: channel.clone(), lent: None })
    }

    /// # Safety
    /// `raw` is a live id on `channel` that nothing else owns.
    pub(super) unsafe fn adopt(channel: &Arc<EventChannel>, raw: *mut rdma_cm_id) -> Self {
        let raw = NonNull::new(raw).expect("an event has an id");
        Self { raw, channel: channel.clone(), lent: None }
    }

    pub fn set_tag(&mut self, tag: usize) {
        // SAFETY: the id is live, and the context is the caller's to set.
        unsafe { (*self.raw.as_ptr()).context = ptr::without_provenance_mut(tag) }
    }

    /// The other end's port, once there is one.
    pub fn peer_port(&self) -> u16 {
        // SAFETY: the id is live, and the port lies at one offset in either family's address.
        u16::from_be(unsafe { (*self.raw.as_ptr()).route.addr.__bindgen_anon_2.dst_sin.sin_port })
    }

    pub fn bind(&self, address: SocketAddr) -> Result<(), Fault> {
        let address = SockAddr::from(address);
        call!(self.rdma_bind_addr(address.as_ptr().cast_mut().cast()))
    }

    /// Listens, and returns the port.
    pub fn listen(&self, backlog: u32) -> Result<u16, Fault> {
        call!(self.rdma_listen(backlog.try_into().unwrap_or(i32::MAX)))?;
        // SAFETY: the id is live.
        Ok(u16::from_be(unsafe { self.channel.cm.rdma_get_src_port(self.raw.as_ptr()) }))
    }

    /// On RoCE this also picks the priority, so it must come before the route is resolved.
    pub fn set_traffic_class(&self, mut class: u8) -> Result<(), Fault> {
        let (level, name) = (RDMA_OPTION_ID.cast_signed(), RDMA_OPTION_ID_TOS.cast_signed());
        call!(self.rdma_set_option(level, name, (&raw mut class).cast(), 1))
    }

    pub fn resolve_address(&self, peer: SocketAddr, timeout: Duration) -> Result<(), Fault> {
        let (peer, ms) = (SockAddr::from(peer), millis(timeout));
        call!(self.rdma_resolve_addr(ptr::null_mut(), peer.as_ptr().cast_mut().cast(), ms))
    }

    pub fn resolve_route(&self, timeout: Duration) -> Result<(), Fault> {
        call!(self.rdma_resolve_route(millis(timeout)))
    }

    pub fn connect(&self, offer: &ConnectParams<'_>) -> Result<(), Fault> {
        let mut offer = offer.raw();
        call!(self.rdma_connect(&mut offer))
    }

    pub fn accept(&self, offer: &ConnectParams<'_>) -> Result<(), Fault> {
        let mut offer = offer.raw();
        call!(self.rdma_accept(&mut offer))
    }

    pub fn reject(&self) -> Result<(), Fault> {
        call!(self.rdma_reject(ptr::null(), 0))
    }

    /// Tells the server that our queue pair is ready.
    pub fn establish(&self) -> Result<(), Fault> {
        let table = self.since_23()?;
        call!(table => self.rdma_establish())
    }

    /// Starts a disconnect, or answers the other end's.
    pub fn disconnect(&self) -> Result<(), Fault> {
        call!(self.rdma_disconnect())
    }

    /// The attributes that the handshake has settled for a change to `state`.
    pub fn transition(&self, state: QpState) -> Result<QpTransition, Fault> {
        let (mut transition, mut mask) = (QpTransition::to(state), 0);
        let table = self.since_23()?;
        call!(table => self.rdma_init_qp_attr(&mut transition.attr, &mut mask))?;
        transition.mask = mask.cast_unsigned();
        Ok(transition)
    }

    fn since_23(&self) -> Result<&'static CmSince23, Fault> {
        self.channel.since_23.ok_or_else(|| too_old("leave a queue pair to its owner"))
    }

    /// Whether this is a connection whose queue pair only librdmacm can move.
    pub fn needs_loan(&self) -> bool {
        // SAFETY: the id is live.
        self.channel.since_23.is_none() && unsafe { (*self.raw.as_ptr()).ps } == RDMA_PS_TCP
    }

    /// Has librdmacm take `qp` to ready-to-send, within `accept` or ahead of `Established`.
    pub fn lend(&mut self, qp: &QueuePair) -> Result<(), Fault> {
        if qp.qp_type() != QpType::Rc {
            return Err(too_old("connect UC queue pairs"));
        }
        // SAFETY: the id is live, and holds the queue pair until the pointer is cleared.
        unsafe { (*self.raw.as_ptr()).qp = qp.owner.raw.as_ptr() };
        self.lent = Some(qp.owner.clone());
        Ok(())
    }

    /// Ends the loan, and says whether there was one.
    pub fn take_back(&mut self) -> bool {
        // SAFETY: the id is live.
        unsafe { (*self.raw.as_ptr()).qp = ptr::null_mut() };
        self.lent.take().is_some()
    }
}

/// For what librdmacm cannot do before rdma-core 23.
pub fn too_old(to: &str) -> Fault {
    Fault::unsupported(format!("a librdmacm from before rdma-core 23 cannot {to}: use --via verbs"))
}

fn millis(timeout: Duration) -> i32 {
    timeout.as_millis().try_into().unwrap_or(i32::MAX).max(1)
}

impl Drop for CmId {
    fn drop(&mut self) {
        // SAFETY: we own the id, and its events were acknowledged as they were read.
        unsafe { self.channel.cm.rdma_destroy_id(self.raw.as_ptr()) };
    }
}
