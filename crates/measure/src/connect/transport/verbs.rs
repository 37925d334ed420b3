//! Connections by verbs alone.

use std::os::fd::AsFd;
use std::time::Instant;

use model::connect::{ConnectPlan, Step};
use model::path::Negotiated;
use model::{Fault, Role};
use protocol::Token;
use protocol::join::{JoinRecord, RECORD_BYTES};
use rdma::cm::UDP_QKEY;
use rdma::verbs::{AddressVector, QpState, QpTransition, RemoteQueuePair};

use super::queue_pairs::QueuePairs;
use super::{ConnectSetup, ConnectTransport, ConnectionEvent};
use crate::closed_by_peer;
use crate::connect::steps::StepTimings;
use crate::sockets::{RecordSockets, SPARE_CONNECTIONS, SocketEvent, new_socket};
use crate::stop::StopFlags;

/// Connects queue pairs without rdma_cm. The two ends swap their numbers over TCP, on the network
/// of the control connection.
pub struct VerbsTransport {
    pairs: QueuePairs,
    sockets: RecordSockets<RECORD_BYTES>,
    /// How many sockets a client has: one for each of the server's listeners.
    streams: usize,
    /// For each slot, when its current step began.
    since: Vec<Instant>,
    route: AddressVector,
    first_psn: u32,
    token: Token,
}

impl ConnectTransport for VerbsTransport {
    fn open(setup: &ConnectSetup, steps: &mut StepTimings) -> Result<Self, Fault> {
        let (Some(ours), Some(theirs), Some(token)) =
            (&setup.port, &setup.peer_port, setup.first_message)
        else {
            return Err(Fault::protocol("the path does not name both RDMA ports"));
        };
        let mut pairs = QueuePairs::open(setup, steps)?;
        let sockets = RecordSockets::new(ConnectPlan::MAX_LISTENERS as usize + SPARE_CONNECTIONS)?;
        pairs.steps = std::mem::take(steps);
        let since = vec![Instant::now(); setup.capacity];
        let (route, first_psn) = (AddressVector::between(ours, theirs), crate::random_psn());
        Ok(Self { pairs, sockets, streams: 1, since, route, first_psn, token })
    }

    fn listen(&mut self, port: u16) -> Result<u16, Fault> {
        let address = self.pairs.setup.address_with(port);
        self.pairs.steps.time(Step::Listen, || self.sockets.listen(address))
    }

    fn set_server_ports(&mut self, ports: &[u16], stop: &StopFlags) -> Result<(), Fault> {
        let setup = &self.pairs.setup;
        for &port in ports {
            let index = self.sockets.add(new_socket(setup.address)?)?;
            self.sockets.connect(index, setup.peer_with(port))?;
        }
        for _ in ports {
            let doing = "connecting over TCP to the server's control address";
            stop.await_within(setup.timeout, doing, || match self.sockets.next()? {
                Some((_, SocketEvent::Connected)) => Ok(Some(())),
                Some((_, SocketEvent::Ended(Some(fault)))) => Err(fault),
                _ => Ok(None).inspect(|_| _ = stop.sleep(&[self.sockets.as_fd()])),
            })?;
        }
        self.streams = ports.len();
        Ok(())
    }

    fn prepare(&mut self) -> Result<(), Fault> {
        self.pairs.prepare()
    }

    fn start_connect(&mut self, slot: usize, _: u16) -> Result<(), Fault> {
        let join = self.join_record(slot)?;
        self.send_request(slot, join)
    }

    fn send_first(&mut self, slot: usize) -> Result<(), Fault> {
        self.pairs.send(slot)
    }

    fn disconnect(&mut self, slot: usize) -> Result<bool, Fault> {
        if self.pairs.is_datagram() {
            return Ok(false);
        }
        self.pairs.stop(slot)?;
        self.send_request(slot, JoinRecord::Leave { slot: slot as u32 }).map(|()| true)
    }

    fn next_event(&mut self) -> Result<Option<ConnectionEvent>, Fault> {
        if let Some(event) = self.pairs.next_event()? {
            return Ok(Some(event));
        }
        let Some((socket, change)) = self.sockets.next()? else { return Ok(None) };
        let is_client = self.pairs.setup.role == Role::Client;
        let event = match change {
            SocketEvent::Record(bytes) => match JoinRecord::parse(&bytes, &self.token) {
                Some(record) if is_client => self.handle_answer(record)?,
                Some(record) => self.handle_request(socket, record)?,
                None if is_client => {
                    return Err(Fault::protocol("it answered with the wrong token"));
                }
                None => {
                    self.sockets.remove(socket);
                    ConnectionEvent::Rejected
                }
            },
            SocketEvent::Ended(fault) if is_client => {
                return Err(fault.unwrap_or_else(closed_by_peer));
            }
            SocketEvent::Ended(_) => {
                self.sockets.remove(socket);
                ConnectionEvent::Advanced
            }
            _ => ConnectionEvent::Advanced,
        };
        Ok(Some(event))
    }

    fn sleep(&mut self, stop: &StopFlags) -> Result<(), Fault> {
        stop.sleep_on_queue(&self.pairs.completions, Some(self.sockets.as_fd()))
    }

    fn destroy(&mut self, slot: usize) {
        self.pairs.destroy(slot);
    }

    fn close(self) -> StepTimings {
        self.pairs.close()
    }

    fn negotiated(&self) -> Option<Negotiated> {
        self.pairs.negotiated
    }
}

impl VerbsTransport {
    fn join_record(&mut self, slot: usize) -> Result<JoinRecord, Fault> {
        let qpn = self.pairs.qp(slot)?.number();
        Ok(JoinRecord::Join { slot: slot as u32, qpn, first_psn: self.first_psn })
    }

    fn send_request(&mut self, slot: usize, record: JoinRecord) -> Result<(), Fault> {
        self.since[slot] = Instant::now();
        self.sockets.send(slot % self.streams, &record.to_bytes(&self.token))
    }

    fn join(&mut self, slot: usize, qpn: u32, first_psn: u32) -> Result<(), Fault> {
        let peer = RemoteQueuePair { route: self.route, qpn, first_psn };
        let (mtu, reads) = (self.pairs.setup.service.mtu_bytes, self.pairs.most_reads.min(1));
        let mtu = mtu.unwrap_or(1024);
        self.pairs.join(slot, |state| match state {
            QpState::ReadyToReceive => Ok(QpTransition::ready_to_receive(&peer, mtu, reads)),
            _ => Ok(QpTransition::ready_to_send(self.first_psn, reads)),
        })
    }

    fn handle_answer(&mut self, record: JoinRecord) -> Result<ConnectionEvent, Fault> {
        let (JoinRecord::Join { slot, .. } | JoinRecord::Leave { slot }) = record;
        let slot = slot as usize;
        // The slot comes from the other end, so check that it exists before using it as an index.
        self.pairs.qp(slot)?;
        let waited = self.since[slot].elapsed();
        let JoinRecord::Join { qpn, first_psn, .. } = record else {
            self.pairs.steps.record(Step::Disconnect, waited);
            return Ok(ConnectionEvent::Closed(slot));
        };
        self.pairs.steps.record(Step::Handshake, waited);
        let joined = match self.pairs.is_datagram() {
            true => self.pairs.address(slot, self.route, qpn, UDP_QKEY),
            false => self.join(slot, qpn, first_psn),
        };
        let failed = |fault| ConnectionEvent::Failed(slot, fault);
        Ok(joined.map_or_else(failed, |()| ConnectionEvent::Established(slot)))
    }

    fn handle_request(
        &mut self,
        socket: usize,
        record: JoinRecord,
    ) -> Result<ConnectionEvent, Fault> {
        let (step, answer, event) = match record {
            JoinRecord::Join { slot, qpn, first_psn } => {
                let slot = slot as usize;
                if !self.pairs.is_datagram() {
                    self.join(slot, qpn, first_psn)?;
                }
                (Step::Handshake, self.join_record(slot)?, ConnectionEvent::Established(slot))
            }
            JoinRecord::Leave { slot } => {
                self.pairs.stop(slot as usize)?;
                (Step::Disconnect, record, ConnectionEvent::Closed(slot as usize))
            }
        };
        self.pairs.steps.time(step, || self.sockets.send(socket, &answer.to_bytes(&self.token)))?;
        Ok(event)
    }
}
