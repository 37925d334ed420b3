//! The event channel. Each event is copied and acknowledged at once, since destroying an id waits
//! for its events.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use abi::rdma::*;
use model::Fault;

use super::CmId;
use crate::ffi::{created, got_event, set_nonblocking};
use crate::verbs::AddressVector;

pub struct CmEvent {
    /// The tag of the id that it is about; for a request, the listener's.
    pub tag: usize,
    pub kind: CmEventKind,
    pub data: PrivateData,
}

pub enum CmEventKind {
    AddressResolved,
    RouteResolved,
    /// `reads` is the depth that the other end can match.
    Request {
        id: CmId,
        reads: u8,
    },
    /// The server accepted: move the queue pair, then establish. iWARP skips this event, and so
    /// does an id that was lent its queue pair.
    Response {
        reads: u8,
    },
    Established,
    /// The whole of a UD connection: where to send.
    DatagramReply {
        route: AddressVector,
        qpn: u32,
        qkey: u32,
    },
    Disconnected,
    Failed(Fault),
    /// Of no consequence to a connection.
    Other,
}

/// The start of an event's private data. InfiniBand and RoCE pad it, so its length says nothing.
#[derive(Clone, Copy)]
pub struct PrivateData {
    bytes: [u8; 64],
    len: usize,
}

impl PrivateData {
    pub fn starts_with(&self, expected: &[u8]) -> bool {
        self.bytes[..self.len].starts_with(expected)
    }
}

pub struct EventChannel {
    pub(super) cm: &'static Cm,
    pub(super) since_23: Option<&'static CmSince23>,
    pub(super) raw: NonNull<rdma_event_channel>,
}

// SAFETY: librdmacm is thread-safe.
unsafe impl Send for EventChannel {}
// SAFETY: as above.
unsafe impl Sync for EventChannel {}

impl EventChannel {
    pub fn new() -> Result<Arc<Self>, Fault> {
        let super::CmLibrary { cm, since_23 } = super::library()?;
        // SAFETY: the call has no arguments.
        let raw = created("rdma_create_event_channel", unsafe { cm.rdma_create_event_channel() })?;
        let channel = Self { cm, since_23: since_23.as_ref(), raw };
        set_nonblocking(channel.as_fd())?;
        Ok(Arc::new(channel))
    }

    /// The next event, if there is one.
    pub fn next_event(self: &Arc<Self>) -> Result<Option<CmEvent>, Fault> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live and `raw` is writable.
        let returned = unsafe { self.cm.rdma_get_cm_event(self.raw.as_ptr(), &mut raw) };
        if !got_event("rdma_get_cm_event", returned)? {
            return Ok(None);
        }
        // SAFETY: the event and its id are live until the acknowledgement.
        unsafe {
            let event = self.copy(&*raw);
            self.cm.rdma_ack_cm_event(raw);
            Ok(Some(event))
        }
    }

    /// # Safety
    /// `event` came from this channel and is not yet acknowledged.
    unsafe fn copy(self: &Arc<Self>, event: &rdma_cm_event) -> CmEvent {
        // SAFETY: the id is live. Both members of the union are plain data that librdmacm zeroed
        // first, and they begin alike, with the private data.
        let (tag, port_space, conn, ud) = unsafe {
            ((*event.id).context.addr(), (*event.id).ps, event.param.conn, event.param.ud)
        };
        let mut data = PrivateData { bytes: [0; 64], len: 0 };
        if !conn.private_data.is_null() {
            data.len = usize::from(conn.private_data_len).min(data.bytes.len());
            // SAFETY: the event holds that many bytes.
            let source = unsafe { std::slice::from_raw_parts(conn.private_data.cast(), data.len) };
            data.bytes[..data.len].copy_from_slice(source);
        }
        let reads = conn.responder_resources.min(conn.initiator_depth);
        let kind = match event.event {
            RDMA_CM_EVENT_ADDR_RESOLVED => CmEventKind::AddressResolved,
            RDMA_CM_EVENT_ROUTE_RESOLVED => CmEventKind::RouteResolved,
            RDMA_CM_EVENT_CONNECT_REQUEST => {
                // SAFETY: a request's id is new, and is ours to destroy.
                CmEventKind::Request { id: unsafe { CmId::adopt(self, event.id) }, reads }
            }
            RDMA_CM_EVENT_CONNECT_RESPONSE => CmEventKind::Response { reads },
            RDMA_CM_EVENT_ESTABLISHED if port_space == RDMA_PS_UDP => CmEventKind::DatagramReply {
                route: AddressVector(ud.ah_attr),
                qpn: ud.qp_num,
                qkey: ud.qkey,
            },
            RDMA_CM_EVENT_ESTABLISHED => CmEventKind::Established,
            RDMA_CM_EVENT_DISCONNECTED => CmEventKind::Disconnected,
            RDMA_CM_EVENT_TIMEWAIT_EXIT | RDMA_CM_EVENT_ADDR_CHANGE => CmEventKind::Other,
            number => match model::fault::CM_EVENTS.get(number as usize) {
                Some(&name) => {
                    CmEventKind::Failed(Fault::CmEvent { event: name.into(), status: event.status })
                }
                None => CmEventKind::Other,
            },
        };
        CmEvent { tag, kind, data }
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open until the channel is destroyed.
        unsafe { BorrowedFd::borrow_raw((*self.raw.as_ptr()).fd) }
    }
}

impl Drop for EventChannel {
    fn drop(&mut self) {
        // SAFETY: its ids hold an `Arc` of it, so are gone.
        unsafe { self.cm.rdma_destroy_event_channel(self.raw.as_ptr()) }
    }
}
