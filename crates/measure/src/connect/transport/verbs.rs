//! Queue pairs joined by hand, with their numbers swapped over a socket on the control network.

use std::os::fd::AsFd;
use std::time::Instant;

use model::connect::Step;
use model::path::Negotiated;
use model::{Fault, Role};
use protocol::Token;
use protocol::join::{JoinRecord, RECORD_BYTES};
use rdma::cm::UDP_QKEY;
use rdma::verbs::{AddressVector, QpState, QpTransition, RemoteQueuePair};

use super::queue_pairs::QueuePairs;
use super::{Event, Setup, Transport};
use crate::connect::Steps;
use crate::sockets::{News, STRANGERS, Sockets, new_socket};
use crate::stop::StopFlags;

pub struct Verbs {
    pairs: QueuePairs,
    sockets: Sockets<RECORD_BYTES>,
    /// Client: how many of the sockets there are, one for each of the server's listeners.
    streams: usize,
    /// When the step now awaited began, for each slot.
    since: Vec<Instant>,
    route: AddressVector,
    first_psn: u32,
    token: Token,
}

impl Transport for Verbs {
    fn open(setup: &Setup, steps: &mut Steps) -> Result<Self, Fault> {
        let (Some(ours), Some(theirs), Some(token)) =
            (&setup.port, &setup.peer_port, setup.first_message)
        else {
            return Err(Fault::protocol("the path does not name both RDMA ports"));
        };
        Ok(Self {
            pairs: QueuePairs::open(setup, steps)?,
            sockets: Sockets::new(model::connect::ConnectPlan::MAX_LISTENERS as usize + STRANGERS)?,
            streams: 1,
            since: vec![Instant::now(); setup.capacity],
            route: AddressVector::between(ours, theirs),
            first_psn: crate::random_psn(),
            token,
        })
    }

    fn listen(&mut self, port: u16, steps: &mut Steps) -> Result<u16, Fault> {
        steps.time(Step::Listen, || self.sockets.listen(self.pairs.setup.address_with(port)))
    }

    fn aim(&mut self, ports: &[u16], watch: &StopFlags) -> Result<(), Fault> {
        let setup = &self.pairs.setup;
        for &port in ports {
            let index = self.sockets.add(new_socket(setup.address)?)?;
            self.sockets.connect(index, setup.peer_with(port))?;
        }
        for _ in ports {
            let doing = "connecting over TCP to the server's control address";
            watch.await_within(setup.timeout, doing, || match self.sockets.next()? {
                Some((_, News::Connected)) => Ok(Some(())),
                Some((_, News::Ended(Some(fault)))) => Err(fault),
                _ => Ok(None).inspect(|_| _ = watch.sleep(&[self.sockets.as_fd()])),
            })?;
        }
        self.streams = ports.len();
        Ok(())
    }

    fn prepare(&mut self, steps: &mut Steps) -> Result<(), Fault> {
        self.pairs.prepare(steps)
    }

    fn dial(&mut self, slot: usize, _: u16, _: &mut Steps) -> Result<(), Fault> {
        let join = self.join_record(slot)?;
        self.ask(slot, join)
    }

    fn send_first(&mut self, slot: usize) -> Result<(), Fault> {
        self.pairs.send(slot)
    }

    fn hang_up(&mut self, slot: usize, steps: &mut Steps) -> Result<bool, Fault> {
        if self.pairs.is_datagram() {
            return Ok(false);
        }
        self.pairs.stop(slot, steps)?;
        self.ask(slot, JoinRecord::Leave { slot: slot as u32 }).map(|()| true)
    }

    fn next_event(&mut self, steps: &mut Steps) -> Result<Option<Event>, Fault> {
        if let Some(event) = self.pairs.next_event(steps)? {
            return Ok(Some(event));
        }
        let Some((socket, news)) = self.sockets.next()? else { return Ok(None) };
        let record = match (self.pairs.setup.role, news) {
            (_, News::Record(bytes)) => JoinRecord::parse(&bytes, &self.token),
            (Role::Client, News::Ended(fault)) => {
                return Err(fault.unwrap_or(Fault::peer_lost("it closed a data connection")));
            }
            (Role::Server, News::Ended(_)) => {
                self.sockets.remove(socket);
                return Ok(Some(Event::Advanced));
            }
            _ => return Ok(Some(Event::Advanced)),
        };
        match (self.pairs.setup.role, record) {
            (Role::Client, Some(record)) => self.hear_answer(record, steps),
            (Role::Server, Some(record)) => self.answer(socket, record, steps),
            (Role::Client, None) => Err(Fault::protocol("it answered with the wrong token")),
            (Role::Server, None) => {
                self.sockets.remove(socket);
                Ok(Event::Stranger)
            }
        }
        .map(Some)
    }

    fn sleep(&mut self, watch: &StopFlags) -> Result<(), Fault> {
        self.pairs.sleep(self.sockets.as_fd(), watch)
    }

    fn destroy(&mut self, slot: usize, steps: &mut Steps) {
        self.pairs.destroy(slot, steps);
    }

    fn close(self, steps: &mut Steps) {
        self.pairs.close(steps);
    }

    fn negotiated(&self) -> Option<Negotiated> {
        self.pairs.negotiated
    }
}

impl Verbs {
    fn join_record(&mut self, slot: usize) -> Result<JoinRecord, Fault> {
        Ok(JoinRecord::Join {
            slot: slot as u32,
            qpn: self.pairs.number(slot)?,
            first_psn: self.first_psn,
        })
    }

    fn ask(&mut self, slot: usize, record: JoinRecord) -> Result<(), Fault> {
        self.since[slot] = Instant::now();
        self.sockets.send(slot % self.streams, &record.to_bytes(&self.token))
    }

    fn join(
        &mut self,
        slot: usize,
        qpn: u32,
        first_psn: u32,
        steps: &mut Steps,
    ) -> Result<(), Fault> {
        let peer = RemoteQueuePair { route: self.route, qpn, first_psn };
        let (mtu, reads) = (self.pairs.setup.service.mtu_bytes, self.pairs.most_reads.min(1));
        let attributes = |state| match state {
            QpState::ReadyToReceive => {
                Ok(QpTransition::ready_to_receive(&peer, mtu.unwrap_or(1024), reads))
            }
            _ => Ok(QpTransition::ready_to_send(self.first_psn, reads)),
        };
        self.pairs.join(slot, attributes, steps)
    }

    fn hear_answer(&mut self, record: JoinRecord, steps: &mut Steps) -> Result<Event, Fault> {
        let (JoinRecord::Join { slot, .. } | JoinRecord::Leave { slot }) = record;
        let slot = slot as usize;
        // This also refuses a slot that we do not have.
        self.pairs.number(slot)?;
        let waited = self.since[slot].elapsed();
        let JoinRecord::Join { qpn, first_psn, .. } = record else {
            steps.record(Step::Disconnect, waited);
            return Ok(Event::Closed(slot));
        };
        steps.record(Step::Handshake, waited);
        let joined = match self.pairs.is_datagram() {
            true => self.pairs.address(slot, self.route, qpn, UDP_QKEY, steps),
            false => self.join(slot, qpn, first_psn, steps),
        };
        Ok(joined.map_or_else(|fault| Event::Failed(slot, fault), |()| Event::Established(slot)))
    }

    fn answer(
        &mut self,
        socket: usize,
        record: JoinRecord,
        steps: &mut Steps,
    ) -> Result<Event, Fault> {
        let (step, answer, event) = match record {
            JoinRecord::Join { slot, qpn, first_psn } => {
                let slot = slot as usize;
                if !self.pairs.is_datagram() {
                    self.join(slot, qpn, first_psn, steps)?;
                }
                (Step::Handshake, self.join_record(slot)?, Event::Established(slot))
            }
            JoinRecord::Leave { slot } => {
                self.pairs.stop(slot as usize, steps)?;
                (Step::Disconnect, record, Event::Closed(slot as usize))
            }
        };
        steps.time(step, || self.sockets.send(socket, &answer.to_bytes(&self.token)))?;
        Ok(event)
    }
}
