//! The requests that carry messages.

use std::time::{Duration, Instant};

use model::Fault;
use model::transfer::{ArrivalSignal, Op};
use rdma::verbs::{RemoteAddress, RequestList, Verb, WorkRequest};

use super::{ASIDE, NUMBER_BITS, NUMBER_MASK, PROBE, Rdma, id};
use crate::transfer::pattern;

const PROBE_AFTER: Duration = Duration::from_millis(100);

impl Rdma {
    /// Message `number` of a lane, unsignalled and with no id.
    #[inline]
    fn request(&self, index: usize, number: u32) -> WorkRequest<'_> {
        let (lane, number) = (&self.lanes[index], number & NUMBER_MASK);
        let content = if self.plan.verify { pattern::variant(number) } else { 0 };
        let slot = self.layout.slot(index, number as usize);
        let at = |offset: usize| RemoteAddress {
            address: lane.remote.address.wrapping_add(offset as u64),
            ..lane.remote
        };
        let word = at(self.layout.slot(index, 0));
        let (verb, local) = match self.op {
            Op::Send => (Verb::Send(lane.destination.as_ref()), content),
            Op::Write => (Verb::Write(at(slot)), content),
            Op::Read => (Verb::Read(at(content)), slot),
            Op::FetchAdd => (Verb::FetchAdd(word), slot),
            // The word holds the number of operations before this one.
            Op::CompareSwap => {
                (Verb::CompareSwap(word, lane.checked + u64::from(lane.in_flight)), slot)
            }
        };
        WorkRequest {
            id: 0,
            verb,
            region: &self.region,
            range: local..local + self.bytes,
            immediate: (self.arrival_signal == ArrivalSignal::Immediate)
                .then_some(self.tag(number)),
            signalled: false,
            inline: !self.op.fetches() && (1..=self.inline_bytes as usize).contains(&self.bytes),
        }
    }

    pub(super) fn chain(&self, lane: usize) -> RequestList {
        let every = self.pipeline.signal_every;
        let request = |number: u32| WorkRequest {
            id: id(lane, every),
            signalled: (number + 1).is_multiple_of(every),
            ..self.request(lane, number)
        };
        let requests: Vec<_> = (0..self.pipeline.period()).map(request).collect();
        RequestList::new(&requests, self.pipeline.batch as usize)
    }

    /// Posts one message by itself.
    #[inline]
    pub(super) fn post(&mut self, index: usize, number: u32, signalled: bool) -> Result<(), Fault> {
        let lane = &self.lanes[index];
        let (id, message) = (id(index, lane.unsignalled + 1), self.request(index, number));
        if self.arrival_signal == ArrivalSignal::Send {
            lane.qp.post(&WorkRequest { id, ..message })?;
            lane.qp.post(&WorkRequest {
                signalled,
                ..WorkRequest::send(id, &self.region, 0..0, None)
            })?;
        } else {
            lane.qp.post(&WorkRequest { id, signalled, ..message })?;
        }
        let lane = &mut self.lanes[index];
        lane.sent = lane.sent.wrapping_add(1);
        lane.in_flight += 1;
        lane.unsignalled = if signalled { 0 } else { lane.unsignalled + 1 };
        Ok(())
    }

    /// Sends what is no message: `bytes` of the token, and on UC and UD a tag.
    pub(super) fn post_aside(&self, index: usize, bytes: usize, tag: u32) -> Result<(), Fault> {
        let (lane, start) = (&self.lanes[index], self.mailbox());
        let send = WorkRequest::send(
            ASIDE | id(index, 0),
            &self.region,
            start..start + bytes,
            lane.destination.as_ref(),
        );
        lane.qp.post(&WorkRequest { immediate: (!self.is_reliable()).then_some(tag), ..send })
    }

    /// For what does not fill a chain: the end of a count, a paced stream, and a checked one.
    #[inline(never)]
    pub(super) fn push_singly(&mut self, most: u64) -> Result<u64, Fault> {
        let (mut pushed, mut full) = (0, 0);
        while pushed < most && full < self.lanes.len() {
            let index = self.turn;
            self.turn = (index + 1) % self.lanes.len();
            full += 1;
            if self.has_room_for_one(index) {
                self.post(index, self.lanes[index].sent, true)?;
                (pushed, full) = (pushed + 1, 0);
            }
        }
        if self.uses_credits() && !self.is_reliable() {
            self.probe_if_starved(pushed)?;
        }
        Ok(pushed)
    }

    fn has_room_for_one(&self, index: usize) -> bool {
        let lane = &self.lanes[index];
        let unchecked = lane.sent.wrapping_sub(lane.credited) & NUMBER_MASK;
        lane.in_flight < self.pipeline.depth
            && (!self.uses_credits() || unchecked < self.pipeline.depth)
    }

    /// A lost message or credit would hold a lane up for ever. A probe comes behind all that was
    /// sent, so its answer frees every slot, however slow the other end has been.
    fn probe_if_starved(&mut self, pushed: u64) -> Result<(), Fault> {
        if pushed == 0 && self.starved.get_or_insert_with(Instant::now).elapsed() < PROBE_AFTER {
            return Ok(());
        }
        self.starved = None;
        for (index, lane) in
            self.lanes.iter().enumerate().filter(|(_, lane)| pushed == 0 && lane.in_flight == 0)
        {
            let last = lane.sent.wrapping_sub(1) & NUMBER_MASK;
            self.post_aside(index, 0, (PROBE + u32::from(self.pass)) << NUMBER_BITS | last)?;
        }
        Ok(())
    }
}
