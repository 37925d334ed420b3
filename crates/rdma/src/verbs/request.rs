//! Work requests, singly and as lists made once and posted many times.

use std::ops::Range;
use std::sync::Arc;

use abi::rdma::*;

use super::memory::Mapping;
use super::{AddressHandle, Destination, MemoryRegion};

/// A place in the other end's memory.
#[derive(Debug, Clone, Copy)]
pub struct RemoteAddress {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy)]
pub enum Verb<'a> {
    /// UD needs a destination, and nothing else may have one.
    Send(Option<&'a Destination>),
    Write(RemoteAddress),
    Read(RemoteAddress),
    /// Adds 1.
    FetchAdd(RemoteAddress),
    /// Adds 1 if it finds this value.
    CompareSwap(RemoteAddress, u64),
}

#[derive(Clone)]
pub struct WorkRequest<'a> {
    pub id: u64,
    pub verb: Verb<'a>,
    pub region: &'a MemoryRegion,
    pub range: Range<usize>,
    /// For a send or a write.
    pub immediate: Option<u32>,
    pub signalled: bool,
    pub inline: bool,
}

impl<'a> WorkRequest<'a> {
    /// A plain signalled send.
    pub fn send(
        id: u64,
        region: &'a MemoryRegion,
        range: Range<usize>,
        to: Option<&'a Destination>,
    ) -> Self {
        Self {
            id,
            verb: Verb::Send(to),
            region,
            range,
            immediate: None,
            signalled: true,
            inline: false,
        }
    }

    pub(super) fn destination(&self) -> Option<&Destination> {
        if let Verb::Send(to) = self.verb { to } else { None }
    }

    /// `segment` is filled in, and must stay where it is until the request has been posted.
    #[inline]
    pub(super) fn raw(&self, segment: &mut ibv_sge) -> ibv_send_wr {
        *segment = self.region.segment(&self.range);
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let mut raw = ibv_send_wr {
            wr_id: self.id,
            sg_list: segment,
            // To some devices a segment of length 0 means 2 GiB.
            num_sge: (!self.range.is_empty()).into(),
            send_flags: flag(self.signalled, IBV_SEND_SIGNALED)
                | flag(self.inline, IBV_SEND_INLINE),
            ..Default::default()
        };
        raw.__bindgen_anon_1.imm_data = self.immediate.unwrap_or(0).to_be();
        raw.opcode = match (self.verb, self.immediate) {
            (Verb::Send(_), None) => IBV_WR_SEND,
            (Verb::Send(_), Some(_)) => IBV_WR_SEND_WITH_IMM,
            (Verb::Write(_), None) => IBV_WR_RDMA_WRITE,
            (Verb::Write(_), Some(_)) => IBV_WR_RDMA_WRITE_WITH_IMM,
            (Verb::Read(_), _) => IBV_WR_RDMA_READ,
            (Verb::FetchAdd(_), _) => IBV_WR_ATOMIC_FETCH_AND_ADD,
            (Verb::CompareSwap(..), _) => IBV_WR_ATOMIC_CMP_AND_SWP,
        };
        let mut atomic = |remote: RemoteAddress, compare_add, swap| {
            raw.wr.atomic.remote_addr = remote.address;
            raw.wr.atomic.rkey = remote.key;
            (raw.wr.atomic.compare_add, raw.wr.atomic.swap) = (compare_add, swap);
        };
        match self.verb {
            Verb::FetchAdd(remote) => atomic(remote, 1, 0),
            Verb::CompareSwap(remote, expected) => {
                atomic(remote, expected, expected.wrapping_add(1))
            }
            Verb::Write(remote) | Verb::Read(remote) => {
                (raw.wr.rdma.remote_addr, raw.wr.rdma.rkey) = (remote.address, remote.key);
            }
            Verb::Send(Some(to)) => {
                raw.wr.ud.ah = to.handle.raw.as_ptr();
                (raw.wr.ud.remote_qpn, raw.wr.ud.remote_qkey) = (to.qpn, to.qkey);
            }
            Verb::Send(None) => {}
        }
        raw
    }
}

/// Requests linked into batches ahead of time, so that posting them costs only the calls.
#[derive(Default)]
pub struct RequestList {
    requests: Vec<ibv_send_wr>,
    /// The first request of each batch.
    pub(super) heads: Vec<*mut ibv_send_wr>,
    pub(super) all_addressed: bool,
    _segments: Vec<ibv_sge>,
    /// A provider reads inline data and address handles as it posts, so they must outlive us.
    _memory: Vec<Arc<Mapping>>,
    _handles: Vec<Arc<AddressHandle>>,
}

// SAFETY: its pointers lead only into its own vectors and into what it keeps alive.
unsafe impl Send for RequestList {}

impl RequestList {
    pub fn new(requests: &[WorkRequest<'_>], batch: usize) -> Self {
        let mut segments = vec![ibv_sge::default(); requests.len()];
        let mut chain = Self {
            requests: requests
                .iter()
                .zip(&mut segments)
                .map(|(request, segment)| request.raw(segment))
                .collect(),
            heads: Vec::new(),
            all_addressed: requests.iter().all(|request| request.destination().is_some()),
            _segments: segments,
            _memory: requests.iter().map(|request| request.region.buffer().mapping()).collect(),
            _handles: requests
                .iter()
                .filter_map(|r| Some(r.destination()?.handle.clone()))
                .collect(),
        };
        let first = chain.requests.as_mut_ptr();
        for index in 0..requests.len() {
            if index.is_multiple_of(batch) {
                chain.heads.push(first.wrapping_add(index));
            } else {
                // SAFETY: both indices are inside the vector, which never grows.
                unsafe { (*first.add(index - 1)).next = first.add(index) }
            }
        }
        chain
    }
}
