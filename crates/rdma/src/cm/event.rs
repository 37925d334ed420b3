//! The connection manager's events. Each is copied and acknowledged at once, because
//! `rdma_destroy_id` blocks until all events of its id are acknowledged.

use std::ptr;
use std::sync::Arc;

use abi::rdma::*;
use model::Fault;

use super::channel::EventChannel;
use super::id::CmId;
use crate::ffi::got_event;
use crate::verbs::AddressVector;

/// One step in the life of a connection.
pub struct CmEvent {
    /// The tag of the id that the event is about. For a request, it is the listener's tag.
    pub tag: usize,
    /// What happened.
    pub kind: CmEventKind,
    /// What the other end sent with its request or its answer.
    pub data: PrivateData,
}

/// The events that matter to a connection, with what each brings.
pub enum CmEventKind {
    /// The server's address is known. Resolve the route next.
    AddressResolved,
    /// The path is known. Connect next.
    RouteResolved,
    /// A client asks a listener for a connection.
    Request {
        /// The new connection, which must be accepted or rejected.
        id: CmId,
        /// How many reads and atomics in flight the client can handle.
        reads: u8,
    },
    /// The server has accepted. Apply [`CmId::qp_transitions`], and then call [`CmId::establish`].
    /// With iWARP or an old librdmacm, `Established` comes instead.
    Response {
        /// How many reads and atomics in flight the server can handle.
        reads: u8,
    },
    /// The connection is ready. Call [`CmId::finish_handshake`].
    Established,
    /// The server has answered a UD request. No other event follows.
    DatagramReply {
        /// The path to the server.
        route: AddressVector,
        /// The server's queue pair.
        qpn: u32,
        /// The Q_Key that it expects.
        qkey: u32,
    },
    /// The other end has disconnected, or has answered our disconnect.
    Disconnected,
    /// The connection was rejected, timed out or lost its device.
    Failed(Fault),
    /// An event that changes nothing for the connection.
    Other,
}

/// The first 64 bytes of an event's private data. InfiniBand and RoCE pad the data, so its length
/// means nothing.
#[derive(Clone, Copy)]
pub struct PrivateData {
    bytes: [u8; 64],
    len: usize,
}

impl PrivateData {
    /// Whether the other end sent `expected`, followed by any padding.
    pub fn starts_with(&self, expected: &[u8]) -> bool {
        self.bytes[..self.len].starts_with(expected)
    }
}

impl EventChannel {
    /// Returns the next event, or `None` if there is none yet. It never waits.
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
            number => match model::codes::cm::Event::from_repr(number) {
                Some(name) => CmEventKind::Failed(Fault::CmEvent {
                    event: name.to_string(),
                    status: event.status,
                }),
                None => CmEventKind::Other,
            },
        };
        CmEvent { tag, kind, data }
    }
}
