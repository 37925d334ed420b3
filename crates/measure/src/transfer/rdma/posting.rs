//! The ways of giving requests to an RDMA device and of reading its completions.

use std::sync::Arc;

use model::Fault;
use model::transfer::Op;
use rdma::verbs::{
    CompletionQueue, MemorySegment, ProtectionDomain, QueuePair, QueuePairConfig, RequestList,
    WorkCompletion, WorkRequest,
};

use crate::stop::StopFlags;

/// One queue pair, and a way of posting to it.
///
/// The transport decides what to post and which requests to signal, and it never overfills a queue.
/// The `post` methods run in timed loops, so they must not wait, allocate or lock. Only one thread
/// calls them at a time, so an implementation may keep its counters in `Cell`s.
pub(in crate::transfer) trait Posting: Sized + Send + 'static {
    /// Reads the completions of the queue pairs that post in this way.
    type Poller: Poller;

    /// Requests in the form that is cheapest to post many times. The default value has none.
    type Prepared: Default + Send;

    /// The operations that it can post. A plan with another one is refused.
    const OPERATIONS: &[Op];

    /// At least one in this many requests must be signalled. The latency loops keep to it, and a
    /// bandwidth plan that signals less often is refused.
    const MAX_SIGNAL_EVERY: u32;

    /// Makes a queue pair in the RESET state, whose sends and receives both complete on `poller`.
    /// It must fail if it cannot meet `config`. The caller may then try again with smaller sizes.
    fn create(
        domain: &Arc<ProtectionDomain>,
        poller: &mut Self::Poller,
        config: QueuePairConfig<'_>,
    ) -> Result<Self, Fault>;

    /// The queue pair, which the caller connects. The caller never posts to it directly.
    fn queue_pair(&self) -> &QueuePair;

    /// Posts one request. When this returns, the device knows of it and needs no further call.
    fn post(&self, request: &WorkRequest<'_>) -> Result<(), Fault>;

    /// Converts `requests` for [`Self::post_prepared`], before a pass. Their number is a multiple of
    /// `batch`. The result must keep alive whatever posting them will read.
    fn prepare(&self, requests: &[WorkRequest<'_>], batch: usize) -> Self::Prepared;

    /// Posts all the prepared requests in order, `times` times, which may be 0. It tells the device
    /// once for each batch. Calls of [`Self::post`] may come in between.
    fn post_prepared(&self, prepared: &mut Self::Prepared, times: u32) -> Result<(), Fault>;

    /// Posts a receive into `segment`, whose completion carries `id`. It is not called if the queue
    /// pair has a shared receive queue.
    fn post_receive(&self, id: u64, segment: MemorySegment<'_>) -> Result<(), Fault>;
}

/// One thread's completion queue, and a way of reading it.
pub(in crate::transfer) trait Poller: Sized + Send + 'static {
    /// Makes a queue that holds `depth` completions. [`Self::sleep`] is called only if `wait`.
    fn create(domain: &Arc<ProtectionDomain>, depth: u32, wait: bool) -> Result<Self, Fault>;

    /// Moves the completions that are ready into the start of `room`, and returns that part. Failed
    /// completions are returned like the others. It must not wait, allocate or lock.
    fn poll<'a>(&mut self, room: &'a mut [WorkCompletion]) -> Result<&'a [WorkCompletion], Fault>;

    /// Sleeps until a completion may be ready, and for no longer than [`StopFlags::sleep`]. It may
    /// return early, since the caller polls after each call.
    fn sleep(&mut self, stop: &StopFlags) -> Result<(), Fault>;

    /// Takes the asynchronous errors that the device has posted. It must not wait.
    fn take_async_errors(&self) -> Vec<Fault>;
}

/// Posts with `ibv_post_send`. A batch is one linked list of requests.
pub(in crate::transfer) struct PostSend(QueuePair);

impl Posting for PostSend {
    type Poller = PollCq;
    type Prepared = RequestList;
    const OPERATIONS: &[Op] = Op::ALL;
    const MAX_SIGNAL_EVERY: u32 = u32::MAX;

    fn create(
        domain: &Arc<ProtectionDomain>,
        poller: &mut PollCq,
        config: QueuePairConfig<'_>,
    ) -> Result<Self, Fault> {
        QueuePair::new(domain, &poller.0, config).map(Self)
    }

    fn queue_pair(&self) -> &QueuePair {
        &self.0
    }

    #[inline]
    fn post(&self, request: &WorkRequest<'_>) -> Result<(), Fault> {
        self.0.post(request)
    }

    fn prepare(&self, requests: &[WorkRequest<'_>], batch: usize) -> RequestList {
        RequestList::new(requests, batch)
    }

    #[inline]
    fn post_prepared(&self, prepared: &mut RequestList, times: u32) -> Result<(), Fault> {
        self.0.post_list(prepared, times)
    }

    #[inline]
    fn post_receive(&self, id: u64, segment: MemorySegment<'_>) -> Result<(), Fault> {
        self.0.receive(id, segment)
    }
}

/// Polls with `ibv_poll_cq`.
pub(in crate::transfer) struct PollCq(Arc<CompletionQueue>);

impl Poller for PollCq {
    fn create(domain: &Arc<ProtectionDomain>, depth: u32, wait: bool) -> Result<Self, Fault> {
        CompletionQueue::new(domain.device(), depth, wait).map(Self)
    }

    #[inline]
    fn poll<'a>(&mut self, room: &'a mut [WorkCompletion]) -> Result<&'a [WorkCompletion], Fault> {
        self.0.poll(room)
    }

    fn sleep(&mut self, stop: &StopFlags) -> Result<(), Fault> {
        stop.sleep_on_queue(&self.0, None)
    }

    fn take_async_errors(&self) -> Vec<Fault> {
        self.0.device().take_async_errors()
    }
}
