//! Completions and arrivals, and checking what they brought.

use std::ops::Range;

use model::fault::Side;
use model::transfer::{ArrivalSignal, Op};
use model::{Fault, QpType};
use rdma::verbs::{UD_HEADER_BYTES, WorkCompletion};

use super::{ASIDE, NUMBER_BITS, NUMBER_MASK, News, PROBE, RECEIVE, Rdma, id, lane_and_low};
use crate::transfer::pattern;

pub(super) const MAILBOX_BYTES: usize = 64;
/// Polls of memory between polls of the completion queue.
const POLLS_A_REAPING: u32 = 64;

/// The last byte of a write that is noticed by watching memory. Never 0, and never as before.
pub(super) fn marker(number: u32) -> u8 {
    (number % 128) as u8 + 1
}

impl Rdma {
    #[inline]
    pub(super) fn watches_memory(&self) -> bool {
        self.arrival_signal == ArrivalSignal::LastByte
    }

    /// Lanes take turns, so only one can be next.
    #[inline]
    pub(super) fn watch_memory(&mut self) -> Result<Option<usize>, Fault> {
        if self.polls.is_multiple_of(POLLS_A_REAPING) {
            self.poll()?;
        }
        self.polls = self.polls.wrapping_add(1);
        let index = self.turn;
        let last = self.region.buffer().byte(self.layout.slot(index, 0) + self.bytes - 1);
        let lane = &mut self.lanes[index];
        if last != marker(lane.arrived) {
            return Ok(None);
        }
        lane.arrived = lane.arrived.wrapping_add(1);
        self.turn = (index + 1) % self.lanes.len();
        Ok(Some(index))
    }

    /// Where a lane's receive number `index` puts what it gets.
    pub(super) fn landing(&self, lane: usize, index: u32) -> Range<usize> {
        let (start, bytes) = match self.op {
            Op::Send => (self.layout.slot(lane, index as usize), self.layout.slot_bytes),
            _ => (self.mailbox() + MAILBOX_BYTES, MAILBOX_BYTES),
        };
        start..start + bytes
    }

    #[inline]
    pub(super) fn post_receive(&self, lane: usize, index: u32) -> Result<(), Fault> {
        let (id, range) = (RECEIVE | id(lane, index), self.landing(lane, index));
        match &self.shared_queue {
            Some(queue) => queue.receive(id, &self.region, range),
            None => self.lanes[lane].qp.receive(id, &self.region, range),
        }
    }

    pub(super) fn header_bytes(&self) -> usize {
        if self.plan.qp_type == QpType::Ud { UD_HEADER_BYTES } else { 0 }
    }

    /// A shared queue's receive may be taken by any lane, not only the one that it was posted for.
    pub(super) fn lane_of(&self, completion: &WorkCompletion) -> usize {
        let posted_for = lane_and_low(completion.id()).0;
        if self.shared_queue.is_none() {
            return posted_for;
        }
        let found = self.by_number.binary_search_by_key(&completion.qpn(), |&(qpn, _)| qpn);
        found.map_or(posted_for, |at| self.by_number[at].1)
    }

    #[inline(always)]
    pub(super) fn poll(&mut self) -> Result<News, Fault> {
        let ready = self.completions.poll(&mut self.room[..])?;
        let mut news = News::default();
        if self.plan.verify {
            let count = ready.len();
            return self.take_each(0..count, news);
        }
        // The whole of a stream's work at the sender, so kept to a few instructions.
        for (at, completion) in ready.iter().enumerate() {
            if completion.id() & (RECEIVE | ASIDE) != 0 || !completion.succeeded() {
                let count = ready.len();
                return self.take_each(at..count, news);
            }
            let (lane, covered) = lane_and_low(completion.id());
            self.lanes[lane].in_flight -= covered;
            news.completed += u64::from(covered);
            news.completed_on = lane;
        }
        Ok(news)
    }

    /// Completions of any kind, by their places in `room`.
    #[inline(never)]
    fn take_each(&mut self, places: Range<usize>, mut news: News) -> Result<News, Fault> {
        for at in places {
            let completion = self.room[at];
            if completion.id() & RECEIVE != 0 {
                self.take_receive(completion, &mut news)?;
                continue;
            }
            completion.check(Side::Send)?;
            if completion.id() & ASIDE == 0 {
                let (lane, covered) = lane_and_low(completion.id());
                if self.plan.verify && self.op.fetches() {
                    self.check_fetched(lane)?;
                    self.lanes[lane].checked += 1;
                }
                self.lanes[lane].in_flight -= covered;
                news.completed += u64::from(covered);
                news.completed_on = lane;
            }
        }
        Ok(news)
    }

    fn take_receive(&mut self, completion: WorkCompletion, news: &mut News) -> Result<(), Fault> {
        completion.check(Side::Recv)?;
        let (index, (posted_for, receive)) =
            (self.lane_of(&completion), lane_and_low(completion.id()));
        let (is_reliable, is_credit) = (self.is_reliable(), self.initiates && self.uses_credits());
        let lane = &mut self.lanes[index];
        // On RC everything comes, and in order; otherwise each says what it is.
        let (is_current, number) = match completion.immediate() {
            _ if is_reliable => {
                (true, if is_credit { lane.credited } else { lane.arrived } & NUMBER_MASK)
            }
            Some(tag) => (tag >> NUMBER_BITS == u32::from(self.pass), tag & NUMBER_MASK),
            None => (false, 0),
        };
        let is_awaited =
            !self.initiates || is_reliable || number == lane.sent.wrapping_sub(1) & NUMBER_MASK;
        let probe = Some(PROBE + u32::from(self.pass)).filter(|_| !is_reliable);
        let is_probe =
            probe.is_some() && completion.immediate().map(|tag| tag >> NUMBER_BITS) == probe;
        if is_current && is_credit {
            lane.credited = number + 1;
        } else if is_current && is_awaited {
            lane.arrived = if is_reliable { lane.arrived.wrapping_add(1) } else { number + 1 };
            if self.plan.verify {
                self.check_arrival(
                    &completion,
                    index,
                    number,
                    self.landing(posted_for, receive).start,
                )?;
            }
            news.arrived += 1;
            news.arrived_on = index;
        }
        self.post_receive(posted_for, receive)?;
        match (is_current || is_probe) && !self.initiates && self.uses_credits() {
            true => self.post_aside(index, 0, self.tag(number)),
            false => Ok(()),
        }
    }

    fn check_arrival(
        &mut self,
        completion: &WorkCompletion,
        lane: usize,
        number: u32,
        landing: usize,
    ) -> Result<(), Fault> {
        if self.arrival_signal != ArrivalSignal::Send {
            pattern::check_length(
                completion.bytes().saturating_sub(self.header_bytes()),
                self.bytes,
            )?;
        }
        if self.plan.immediate && completion.immediate() != Some(self.tag(number)) {
            return Err(Fault::Corrupt {
                what: "a message's immediate data is not what was sent".into(),
            });
        }
        let start = match self.op {
            Op::Send => landing + self.header_bytes(),
            _ => self.layout.slot(lane, number as usize),
        };
        self.check_and_wipe(start, number)
    }

    /// Checked requests are all signalled, and complete in order.
    fn check_fetched(&mut self, lane: usize) -> Result<(), Fault> {
        let before = self.lanes[lane].checked;
        let number = before as u32 & NUMBER_MASK;
        let start = self.layout.slot(lane, number as usize);
        if self.op == Op::Read {
            return self.check_and_wipe(start, number);
        }
        let mut found = [0; 8];
        self.region.buffer().read(start, &mut found);
        // Not zeros: those are the first operation's right answer.
        self.region.buffer_mut().write(start, &[0xff; 8]);
        pattern::check(&found, &before.to_ne_bytes(), 0, 8)
    }

    /// Wiped, so that a later message that never lands cannot pass for this one.
    fn check_and_wipe(&mut self, start: usize, number: u32) -> Result<(), Fault> {
        const PIECE: usize = 4096;
        let (mut got, zeros) = ([0; PIECE], &[0; PIECE]);
        let wanted = &self.wanted[pattern::variant(number)..][..self.bytes];
        for (offset, wanted) in (0..).step_by(PIECE).zip(wanted.chunks(PIECE)) {
            let got = &mut got[..wanted.len()];
            self.region.buffer().read(start + offset, got);
            pattern::check(got, wanted, offset, self.bytes)?;
            self.region.buffer_mut().write(start + offset, &zeros[..wanted.len()]);
        }
        Ok(())
    }
}
