//! A thread's endpoints and listeners, numbered in the order in which they were added.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::ptr;

use abi::dat::*;
use model::fault::Side;
use model::{Fault, QpType};
use socket2::SockAddr;

use super::adapter::LocalRegion;
use super::queues::{event_fault, transfer_fault};
use super::registry::{DatHandle, call, status};
use super::{DatAdapter, EventDispatchers};
use crate::verbs::HostBuffer;

/// The header's `DAT_TIMEOUT_INFINITE`. Callers keep their own deadlines. Given a timeout, a
/// provider would start a thread that changes endpoints without locking them.
const NO_TIMEOUT: DAT_TIMEOUT = !0;
/// A UD message must fit in one packet, and this fits the smallest MTU.
const MOST_MESSAGE_BYTES: u32 = 256;
/// The number of reads in flight that dtestcm asks for.
const READS: DAT_COUNT = 4;
/// A transfer's cookie is its endpoint's number, with this bit set for a send.
const SEND: u64 = 1 << 63;

/// Something that happened to a listener, or to the endpoint with the given number.
#[derive(Debug)]
pub enum EndpointEvent {
    /// A client asks for a connection. Call [`Endpoints::accept`] before asking for another event,
    /// or the request is rejected.
    Request,
    /// The endpoint is connected.
    Established(usize),
    /// Its connection was closed in good order.
    Disconnected(usize),
    /// Its connection could not be made, or broke.
    Failed(usize, Fault),
    /// One of its sends or receives has finished, with this many bytes or with a fault.
    Transfer(usize, Side, Result<usize, Fault>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum EndpointState {
    /// There is nothing to disconnect: the endpoint is unused, is closed, or is UD.
    Idle,
    Connecting,
    /// Accepted or established.
    Open,
    Closing,
}

struct Endpoint {
    handle: DatHandle,
    state: EndpointState,
    /// Where a UD endpoint sends.
    peer: Option<DAT_IB_ADDR_HANDLE>,
}

/// A connection request that has not been answered. Dropping it rejects it.
struct PendingRequest {
    dat: &'static Dat,
    raw: DAT_CR_HANDLE,
}

impl Drop for PendingRequest {
    fn drop(&mut self) {
        // SAFETY: it is dropped ahead of its listener. A requester that has gone needs no answer.
        unsafe { self.dat.dat_cr_reject(self.raw, 0, ptr::null_mut()) };
    }
}

/// The connections and listeners of one thread. An endpoint is uDAPL's queue pair. No method waits
/// for the other end: answers come from [`Self::next_event`].
pub struct Endpoints {
    request: Option<PendingRequest>,
    table: EndpointTable,
    listeners: Vec<DatHandle>,
    region: Option<LocalRegion>,
    queues: EventDispatchers,
    qp_type: QpType,
    private_data: Vec<u8>,
}

// SAFETY: each pointer is to something of this adapter's, and they all move together.
unsafe impl Send for Endpoints {}

struct EndpointTable {
    dat: &'static Dat,
    endpoints: Vec<Option<Endpoint>>,
    numbers: HashMap<DAT_EP_HANDLE, usize>,
    /// The cma provider leaves a freed endpoint's completions in the queue, and follows their
    /// pointers when the queue is next read. So nothing may read it once the first endpoint is
    /// freed.
    freeing: bool,
}

impl EndpointTable {
    fn get(&mut self, number: usize) -> Result<&mut Endpoint, Fault> {
        let endpoint = self.endpoints.get_mut(number).and_then(Option::as_mut);
        let endpoint = endpoint.filter(|_| !self.freeing);
        endpoint.ok_or_else(|| Fault::protocol("it named a connection that does not exist"))
    }

    /// The endpoints that are connecting, open or closing.
    fn unfinished(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.iter().flatten().filter(|it| it.state != EndpointState::Idle)
    }

    /// Freeing a connected endpoint reads the queue, so all are disconnected before any is freed.
    fn begin_freeing(&mut self) {
        if !std::mem::replace(&mut self.freeing, true) {
            for endpoint in self.unfinished() {
                // SAFETY: the endpoint is live.
                unsafe { self.dat.dat_ep_disconnect(endpoint.handle.raw, DAT_CLOSE_ABRUPT_FLAG) };
            }
        }
    }
}

impl Drop for EndpointTable {
    fn drop(&mut self) {
        self.begin_freeing();
    }
}

impl Endpoints {
    /// Makes an empty set, with room for `capacity` endpoints.
    pub fn new(queues: EventDispatchers, qp_type: QpType, capacity: usize) -> Self {
        let table = EndpointTable {
            dat: queues.zone.adapter.dat,
            endpoints: Vec::with_capacity(capacity),
            numbers: HashMap::with_capacity(capacity),
            freeing: false,
        };
        let (listeners, private_data) = (Vec::new(), Vec::with_capacity(256));
        Self { request: None, table, listeners, region: None, queues, qp_type, private_data }
    }

    /// The adapter that the endpoints are on.
    pub fn adapter(&self) -> &DatAdapter {
        &self.queues.zone.adapter
    }

    /// The event queues, for sleeping on.
    pub fn queues(&self) -> &EventDispatchers {
        &self.queues
    }

    /// Registers the first `bytes` of `buffer`. All messages are sent from there and received
    /// there.
    pub fn register(&mut self, buffer: HostBuffer, bytes: usize) -> Result<(), Fault> {
        // SAFETY: the region's field comes before the queues', which hold the zone.
        self.region = Some(unsafe { LocalRegion::new(&self.queues.zone, buffer, bytes) }?);
        Ok(())
    }

    /// The registered memory, if there is any.
    pub fn buffer(&self) -> Option<&HostBuffer> {
        self.region.as_ref().map(|region| &region.buffer)
    }

    /// Listens on a connection qualifier, which is uDAPL's port number.
    pub fn listen(&mut self, qualifier: u16) -> Result<(), Fault> {
        let (dat, adapter, requests) = (self.table.dat, self.adapter().raw, &self.queues.requests);
        let (qualifier, flags) = (qualifier.into(), DAT_PSP_CONSUMER_FLAG);
        // SAFETY: listeners are dropped before the queues.
        self.listeners.push(unsafe {
            DatHandle::new(dat.dat_psp_free, |made| {
                call!(dat, dat_psp_create(adapter, qualifier, requests.raw, flags, made))
            })?
        });
        Ok(())
    }

    /// Makes the next endpoint, with room for one send and one receive.
    pub fn add(&mut self) -> Result<(), Fault> {
        let (dat, adapter) = (self.table.dat, self.adapter());
        let limits = &adapter.attributes;
        let mut attributes = DAT_EP_ATTR {
            service_type: DAT_IB_SERVICE_TYPE_UD,
            max_message_size: MOST_MESSAGE_BYTES,
            max_recv_dtos: 1,
            max_request_dtos: 1,
            max_recv_iov: 1,
            max_request_iov: 1,
            ..Default::default()
        };
        if self.qp_type != QpType::Ud {
            attributes.service_type = DAT_SERVICE_TYPE_RC;
            attributes.max_rdma_read_in = READS.min(limits.max_rdma_read_per_ep_in);
            attributes.max_rdma_read_out = READS.min(limits.max_rdma_read_per_ep_out);
        }
        let (ia, zone) = (adapter.raw, self.queues.zone.handle.raw);
        let (transfers, events) = (self.queues.transfers.raw, self.queues.connections.raw);
        // SAFETY: endpoints are dropped before the queues.
        let handle = unsafe {
            DatHandle::new(dat.dat_ep_free, |made| {
                call!(dat, dat_ep_create(ia, zone, transfers, transfers, events, &attributes, made))
            })?
        };
        self.table.numbers.insert(handle.raw, self.table.endpoints.len());
        let endpoint = Endpoint { handle, state: EndpointState::Idle, peer: None };
        self.table.endpoints.push(Some(endpoint));
        Ok(())
    }

    /// Starts to connect an endpoint, with `data` as the private data. `peer` is what the server's
    /// [`DatAdapter::address`] returned.
    pub fn connect(
        &mut self,
        number: usize,
        (peer, qualifier): (SocketAddr, u16),
        data: &[u8],
    ) -> Result<(), Fault> {
        let (dat, peer) = (self.table.dat, SockAddr::from(peer));
        let endpoint = self.table.get(number)?;
        let (ep, to) = (endpoint.handle.raw, peer.as_ptr().cast_mut().cast());
        let (port, (length, data)) = (qualifier.into(), raw_private_data(data));
        let (qos, flags) = (DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
        // SAFETY: the endpoint is live, and the address and data are copied before it returns.
        unsafe { call!(dat, dat_ep_connect(ep, to, port, NO_TIMEOUT, length, data, qos, flags)) }?;
        endpoint.state = EndpointState::Connecting;
        Ok(())
    }

    /// Accepts the last [`EndpointEvent::Request`] on an endpoint, with `data` as the private data.
    pub fn accept(&mut self, number: usize, data: &[u8]) -> Result<(), Fault> {
        let (dat, endpoint) = (self.table.dat, self.table.get(number)?);
        let request = self.request.take().expect("a request has just come");
        let (length, data) = raw_private_data(data);
        // SAFETY: both are live, and the data is copied before it returns.
        let code = unsafe { dat.dat_cr_accept(request.raw, endpoint.handle.raw, length, data) };
        // Do not reject it even after a failure: some providers have already freed part of it.
        std::mem::forget(request);
        status(dat, "dat_cr_accept", code)?;
        endpoint.state =
            if self.qp_type == QpType::Ud { EndpointState::Idle } else { EndpointState::Open };
        Ok(())
    }

    /// Starts a graceful disconnect. An abrupt one would sleep inside the provider.
    pub fn disconnect(&mut self, number: usize) -> Result<(), Fault> {
        let (dat, endpoint) = (self.table.dat, self.table.get(number)?);
        if endpoint.state == EndpointState::Open {
            endpoint.state = EndpointState::Closing;
        }
        // SAFETY: the endpoint is live.
        unsafe { call!(dat, dat_ep_disconnect(endpoint.handle.raw, DAT_CLOSE_GRACEFUL_FLAG)) }
    }

    /// Discards all events and starts to disconnect every open endpoint. Returns how many endpoints
    /// are still waiting for the other end.
    ///
    /// Free no endpoint until that is 0. The cma provider would sleep for a quarter of a second on
    /// each. The scm provider aborts if it retries a connection whose endpoint is being freed.
    pub fn wind_down(&mut self) -> usize {
        self.discard_events();
        for number in 0..self.table.endpoints.len() {
            if self.table.get(number).is_ok_and(|endpoint| endpoint.state == EndpointState::Open) {
                // If it fails, the connection has ended by itself and an event says so.
                let _ = self.disconnect(number);
                self.discard_events();
            }
        }
        self.table.unfinished().count()
    }

    /// The number of events is bounded, so that a flood of requests cannot keep us here.
    fn discard_events(&mut self) {
        let most = 4 * self.table.endpoints.len() + 1024;
        (0..most).find(|_| !matches!(self.next_event(), Ok(Some(_))));
    }

    /// Posts a send from, or a receive into, this range of the registered memory.
    pub fn post(&mut self, number: usize, side: Side, range: Range<usize>) -> Result<(), Fault> {
        let region = self.region.as_ref();
        let region = region.ok_or_else(|| Fault::unsupported("no memory is registered"))?;
        let (dat, segment) = (self.table.dat, &mut region.segment(&range));
        let Endpoint { handle: DatHandle { raw, .. }, peer, .. } = self.table.get(number)?;
        let as_64 = number as u64 | if side == Side::Send { SEND } else { 0 };
        let (cookie, flags) = (DAT_DTO_COOKIE { as_64 }, DAT_COMPLETION_DEFAULT_FLAG);
        // SAFETY: the segment is in the region, and a transfer that outlives the region fails. The
        // extension's arguments are those of the header's `dat_ib_post_send_ud`.
        unsafe {
            match (side, peer) {
                (Side::Recv, _) => call!(dat, dat_ep_post_recv(*raw, 1, segment, cookie, flags)),
                (_, None) => call!(dat, dat_ep_post_send(*raw, 1, segment, cookie, flags)),
                (_, Some(peer)) => {
                    let (send, one) = (DAT_IB_UD_SEND_OP.cast_signed(), 1 as DAT_COUNT);
                    let (segment, peer) = (ptr::from_mut(segment), ptr::from_mut(peer));
                    call!(dat, dat_extension_op(*raw, send, one, segment, peer, cookie, flags))
                }
            }
        }
    }

    /// The private data of the last `Request` or `Established` event. It may have padding at its
    /// end.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Returns the next event, or `None` if there is none yet.
    pub fn next_event(&mut self) -> Result<Option<EndpointEvent>, Fault> {
        self.request = None;
        if self.table.freeing {
            return Ok(None);
        }
        let queues = &self.queues;
        if let Some(event) = queues.take(&queues.connections)? {
            return Ok(self.connection_event(&event));
        }
        if let Some(event) = queues.take(&queues.transfers)? {
            // SAFETY: this queue has no other kind of event, and we set the cookie as a number.
            let (done, cookie) = unsafe {
                let done = event.event_data.dto_completion_event_data;
                (done, done.user_cookie.as_64)
            };
            let side = if cookie & SEND == 0 { Side::Recv } else { Side::Send };
            let bytes = match done.status {
                DAT_DTO_SUCCESS => Ok(done.transfered_length as usize),
                status => Err(transfer_fault(status)),
            };
            return Ok(Some(EndpointEvent::Transfer((cookie & !SEND) as usize, side, bytes)));
        }
        let Some(event) = queues.take(&queues.requests)? else { return Ok(None) };
        let (dat, mut request) = (self.table.dat, DAT_CR_PARAM::default());
        let wanted = DAT_CR_FIELD_PRIVATE_DATA | DAT_CR_FIELD_PRIVATE_DATA_SIZE;
        // SAFETY: this queue has only requests. Each lives, with its data, until it is answered.
        unsafe {
            let raw = event.event_data.cr_arrival_event_data.cr_handle;
            self.request = Some(PendingRequest { dat, raw });
            call!(dat, dat_cr_query(raw, wanted, &mut request))?;
            self.keep_private_data(request.private_data, request.private_data_size);
        }
        Ok(Some(EndpointEvent::Request))
    }

    fn connection_event(&mut self, event: &DAT_EVENT) -> Option<EndpointEvent> {
        // SAFETY: the connection queue has no other kind of event.
        let data = unsafe { event.event_data.connect_event_data };
        let number = *self.table.numbers.get(&data.ep_handle)?;
        let endpoint = self.table.get(number).ok()?;
        match event.event_number {
            DAT_CONNECTION_EVENT_ESTABLISHED if endpoint.state == EndpointState::Connecting => {
                endpoint.state = EndpointState::Open;
            }
            DAT_CONNECTION_EVENT_ESTABLISHED => {}
            DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED => {
                endpoint.state = EndpointState::Idle;
                let more =
                    event.event_extension_data.as_ptr().cast::<DAT_IB_EXTENSION_EVENT_DATA>();
                // SAFETY: this event has an address handle there, inside the extension's 64 bytes.
                endpoint.peer = Some(unsafe { (*more).__bindgen_anon_1.remote_ah });
            }
            ending => {
                endpoint.state = EndpointState::Idle;
                return Some(match ending {
                    DAT_CONNECTION_EVENT_DISCONNECTED => EndpointEvent::Disconnected(number),
                    _ => EndpointEvent::Failed(number, event_fault(ending)),
                });
            }
        }
        // SAFETY: the data lives as long as the endpoint.
        unsafe { self.keep_private_data(data.private_data, data.private_data_size) };
        Some(EndpointEvent::Established(number))
    }

    /// # Safety
    /// `data` is null, or `length` bytes can be read there.
    unsafe fn keep_private_data(&mut self, data: DAT_PVOID, length: DAT_COUNT) {
        self.private_data.clear();
        if let (false, Ok(length)) = (data.is_null(), usize::try_from(length)) {
            // SAFETY: as the caller has promised.
            let bytes = unsafe { std::slice::from_raw_parts(data.cast(), length) };
            self.private_data.extend_from_slice(bytes);
        }
    }

    /// Frees an endpoint, and returns whether it existed. After this, the other endpoints can only
    /// be freed too.
    pub fn remove(&mut self, number: usize) -> bool {
        self.request = None;
        self.table.begin_freeing();
        self.table.endpoints.get_mut(number).and_then(Option::take).is_some()
    }

    /// Frees the registered memory.
    pub fn deregister(&mut self) {
        self.region = None;
    }

    /// Frees the endpoints and listeners, and returns the event queues.
    pub fn free(self) -> EventDispatchers {
        self.queues
    }
}

fn raw_private_data(data: &[u8]) -> (DAT_COUNT, DAT_PVOID) {
    assert!(data.len() <= 56, "more private data than a request holds on every fabric");
    (data.len() as DAT_COUNT, data.as_ptr().cast_mut().cast())
}
