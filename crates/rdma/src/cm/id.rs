//! Connection ids. An id is to rdma_cm what a socket is to TCP.

use std::net::SocketAddr;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use abi::rdma::*;
use model::machine::LinkKind;
use model::path::{Negotiated, Service};
use model::{Fault, QpType};
use socket2::SockAddr;

use super::channel::EventChannel;
use super::legacy_cm::LegacyConnection;
use crate::ffi::{created, status};
use crate::verbs::transition::{FOR_EVER, RETRIES};
use crate::verbs::{QpState, QpTransition, QueuePair};

/// What one end tells the other in a request or in its answer.
pub struct ConnectParams<'a> {
    /// How many reads and atomics may be in flight, in each direction.
    pub reads: u8,
    /// Whether the other end should retry without limit when we have no receive posted. An end that
    /// sets its own queue pair's attributes may ignore this.
    pub waits_for_receives: bool,
    /// The private data. At most 56 bytes fit in a request on every kind of link.
    pub data: &'a [u8],
}

impl ConnectParams<'_> {
    fn raw(&self, qpn: u32) -> rdma_conn_param {
        rdma_conn_param {
            private_data: self.data.as_ptr().cast(),
            private_data_len: self.data.len().try_into().expect("private data is short"),
            responder_resources: self.reads,
            initiator_depth: self.reads,
            flow_control: 1,
            retry_count: RETRIES,
            rnr_retry_count: if self.waits_for_receives { FOR_EVER } else { RETRIES },
            srq: 0,
            qp_num: qpn,
        }
    }
}

/// One connection or listener. No method waits for the other end: answers come as events on the
/// id's [`EventChannel`]. Dropping the id ends its connection.
pub struct CmId {
    raw: NonNull<rdma_cm_id>,
    channel: Arc<EventChannel>,
    /// Set only during a handshake in which an old librdmacm moves the queue pair.
    legacy: Option<LegacyConnection>,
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
    /// Makes an id for queue pairs of `qp_type`. Each of its events will carry `tag`.
    pub fn new(channel: &Arc<EventChannel>, qp_type: QpType, tag: usize) -> Result<Self, Fault> {
        let port_space = if qp_type == QpType::Ud { RDMA_PS_UDP } else { RDMA_PS_TCP };
        let (mut raw, tag) = (ptr::null_mut(), ptr::without_provenance_mut(tag));
        // SAFETY: the channel outlives the id, and the context is never dereferenced.
        let returned =
            unsafe { channel.cm.rdma_create_id(channel.raw.as_ptr(), &mut raw, tag, port_space) };
        status("rdma_create_id", returned)?;
        Ok(Self { raw: created("rdma_create_id", raw)?, channel: channel.clone(), legacy: None })
    }

    /// # Safety
    /// `raw` is a live id on `channel` that nothing else owns.
    pub(super) unsafe fn adopt(channel: &Arc<EventChannel>, raw: *mut rdma_cm_id) -> Self {
        let raw = NonNull::new(raw).expect("an event has an id");
        Self { raw, channel: channel.clone(), legacy: None }
    }

    /// Changes the tag of later events. A request's id starts with its listener's tag.
    pub fn set_tag(&mut self, tag: usize) {
        // SAFETY: the id is live, and the context is the caller's to set.
        unsafe { (*self.raw.as_ptr()).context = ptr::without_provenance_mut(tag) }
    }

    /// The other end's port number, once it is known.
    pub fn peer_port(&self) -> u16 {
        // SAFETY: the id is live, and the port lies at one offset in either family's address.
        u16::from_be(unsafe { (*self.raw.as_ptr()).route.addr.__bindgen_anon_2.dst_sin.sin_port })
    }

    /// Chooses the local address, and with it the device. Port 0 means any free port.
    pub fn bind(&self, address: SocketAddr) -> Result<(), Fault> {
        let address = SockAddr::from(address);
        call!(self.rdma_bind_addr(address.as_ptr().cast_mut().cast()))
    }

    /// Starts to listen on the bound address, and returns the port number.
    pub fn listen(&self, backlog: u32) -> Result<u16, Fault> {
        call!(self.rdma_listen(backlog.try_into().unwrap_or(i32::MAX)))?;
        // SAFETY: the id is live.
        Ok(u16::from_be(unsafe { self.channel.cm.rdma_get_src_port(self.raw.as_ptr()) }))
    }

    /// Sets the traffic class. On RoCE it also decides the priority, so call this before the route
    /// is resolved.
    pub fn set_traffic_class(&self, mut class: u8) -> Result<(), Fault> {
        let (level, name) = (RDMA_OPTION_ID.cast_signed(), RDMA_OPTION_ID_TOS.cast_signed());
        call!(self.rdma_set_option(level, name, (&raw mut class).cast(), 1))
    }

    /// Starts to look up `peer`. The answer is an `AddressResolved` or `Failed` event.
    pub fn resolve_address(&self, peer: SocketAddr, timeout: Duration) -> Result<(), Fault> {
        let (peer, ms) = (SockAddr::from(peer), millis(timeout));
        call!(self.rdma_resolve_addr(ptr::null_mut(), peer.as_ptr().cast_mut().cast(), ms))
    }

    /// Starts to look up the path. The answer is a `RouteResolved` or `Failed` event.
    pub fn resolve_route(&self, timeout: Duration) -> Result<(), Fault> {
        call!(self.rdma_resolve_route(millis(timeout)))
    }

    /// Asks the server for a connection to `qp`, which must be in the INIT state unless it is UD.
    /// The answer is a `Response`, `Established`, `DatagramReply` or `Failed` event.
    pub fn connect(&mut self, qp: &QueuePair, params: &ConnectParams<'_>) -> Result<(), Fault> {
        let mut params = self.begin_handshake(qp, params)?;
        call!(self.rdma_connect(&mut params))
    }

    /// Accepts the request that made this id. First apply [`Self::qp_transitions`] to `qp`.
    pub fn accept(&mut self, qp: &QueuePair, params: &ConnectParams<'_>) -> Result<(), Fault> {
        let mut params = self.begin_handshake(qp, params)?;
        call!(self.rdma_accept(&mut params))
    }

    /// Answers a UD request that came again because our first answer, which named `qpn`, was lost.
    pub fn accept_again(&self, qpn: u32, data: &[u8]) -> Result<(), Fault> {
        let mut params = ConnectParams { reads: 0, waits_for_receives: false, data }.raw(qpn);
        call!(self.rdma_accept(&mut params))
    }

    fn begin_handshake(
        &mut self,
        qp: &QueuePair,
        params: &ConnectParams<'_>,
    ) -> Result<rdma_conn_param, Fault> {
        if self.channel.since_23.is_none() && !self.is_datagram() {
            // SAFETY: the id is live, and is destroyed before its `legacy` field is dropped.
            self.legacy = Some(unsafe { LegacyConnection::begin(self.raw, qp) }?);
        }
        Ok(params.raw(qp.number()))
    }

    /// Completes the handshake for `qp`. Call it after `Established`, or at a server after `accept`.
    ///
    /// If the caller had no [`Self::qp_transitions`] to apply, this returns the attributes that the
    /// connection got, where they are known. It fails if they are not the ones that were `asked` for.
    pub fn finish_handshake(
        &mut self,
        qp: &QueuePair,
        link: LinkKind,
        asked: Service,
    ) -> Result<Option<Negotiated>, Fault> {
        // SAFETY: the id is live, and is the one that `begin` was given.
        let finish = |legacy: LegacyConnection| unsafe { legacy.finish(self.raw, qp, link, asked) };
        self.legacy.take().map_or(Ok(None), finish)
    }

    /// Refuses the request that made this id.
    pub fn reject(&self) -> Result<(), Fault> {
        call!(self.rdma_reject(ptr::null(), 0))
    }

    /// Tells the server that our queue pair is ready, after a `Response` event.
    pub fn establish(&self) -> Result<(), Fault> {
        let Some(table) = self.channel.since_23 else { return Ok(()) };
        call!(table => self.rdma_establish())
    }

    /// Starts a disconnect, or answers the other end's.
    pub fn disconnect(&self) -> Result<(), Fault> {
        call!(self.rdma_disconnect())
    }

    /// A function that gives the attributes for taking the queue pair to RTR, and then to RTS. A
    /// server applies them before `accept`, and a client on `Response`.
    ///
    /// It is `None` if the caller has nothing to apply: a UD queue pair is ready already, and an
    /// old librdmacm moves the queue pair itself.
    pub fn qp_transitions(&self) -> Option<impl Fn(QpState) -> Result<QpTransition, Fault>> {
        let table = self.channel.since_23.filter(|_| !self.is_datagram())?;
        Some(move |state| {
            let (mut transition, mut mask) = (QpTransition::to(state), 0);
            call!(table => self.rdma_init_qp_attr(&mut transition.attr, &mut mask))?;
            transition.mask = mask.cast_unsigned();
            Ok(transition)
        })
    }

    fn is_datagram(&self) -> bool {
        // SAFETY: the id is live.
        unsafe { (*self.raw.as_ptr()).ps == RDMA_PS_UDP }
    }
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
