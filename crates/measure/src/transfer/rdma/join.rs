//! Connecting the two ends' queue pairs, directly or through rdma_cm. The client then shows the
//! token on each.

use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use model::fault::Side;
use model::path::Service;
use model::{Fault, QpType, Role, Via};
use protocol::message::{DataOffer, QueuePairOffer};
use protocol::{Message, Token};
use rdma::cm::{self, CmEventKind, CmId, UDP_QKEY};
use rdma::verbs::{
    AddressHandle, AddressVector, Destination, QpState, QpTransition, RemoteAddress,
    RemoteQueuePair, UD_HEADER_BYTES, WorkCompletion,
};

use super::memory::Memory;
use super::open::OpenAdapter;
use super::posting::{Poller, Posting};
use super::{GREETING, NUMBER_BITS, RECEIVE, RdmaTransport, lane_and_low};
use crate::transfer::transport::TransferSetup;

/// How often a greeting is sent again where it may have been lost.
const GREET_AGAIN: Duration = Duration::from_millis(250);

/// Connects every lane. The client sends its offer first, so the server is ready to receive by the
/// time it answers.
pub(super) fn join<P: Posting, M: Memory>(
    setup: &TransferSetup<'_>,
    adapter: &OpenAdapter,
    transports: &mut [RdmaTransport<P, M>],
) -> Result<(), Fault> {
    let mut ours = offer(adapter, transports);
    if setup.role == Role::Client {
        setup.send_offer(ours.clone())?;
    }
    let theirs = setup.receive_offer()?;
    if theirs.lanes.len() != ours.lanes.len() {
        return Err(Fault::protocol("it offered the wrong number of queue pairs"));
    }
    for (lane, offer) in
        transports.iter_mut().flat_map(|transport| &mut transport.lanes).zip(&theirs.lanes)
    {
        lane.remote = RemoteAddress { address: offer.address, key: offer.key };
    }
    let connector =
        Connector { setup, adapter, reads: ours.reads.min(theirs.reads), transport: PhantomData };
    match (setup.path.via, setup.role) {
        (Via::Cm, Role::Client) => {
            connector.connect_each(transports, theirs.ports.first().copied().unwrap_or(0))?
        }
        (Via::Cm, Role::Server) => connector.accept_each(transports, &mut ours)?,
        (_, role) => {
            connector.connect_directly(transports, ours.first_psn, &theirs)?;
            if role == Role::Server {
                setup.send_offer(ours)?;
            }
        }
    }
    // A lane on which the client only does one-sided operations needs no greeting. The remote key
    // proves who the client is, and the server sends it nothing that it did not ask for.
    let greeted = transports.iter_mut().filter(|transport| {
        transport.plan.is_two_sided() || transport.initiates == (setup.role == Role::Server)
    });
    match setup.role {
        Role::Client => greet(setup, &mut greeted.collect::<Vec<_>>()),
        Role::Server => {
            greeted
                .into_iter()
                .try_for_each(|transport| transport.await_greetings(setup, adapter))?;
            setup.link.send(&Message::Prepared)
        }
    }
}

/// Describes our queue pairs and buffers to the other end.
fn offer<P: Posting, M: Memory>(
    adapter: &OpenAdapter,
    transports: &[RdmaTransport<P, M>],
) -> DataOffer {
    let of_transport = |transport: &RdmaTransport<P, M>| -> Vec<QueuePairOffer> {
        let RemoteAddress { address, key } = transport.memory.remote();
        transport
            .lanes
            .iter()
            .map(|lane| QueuePairOffer { qpn: lane.poster.queue_pair().number(), address, key })
            .collect()
    };
    DataOffer {
        lanes: transports.iter().flat_map(of_transport).collect(),
        first_psn: crate::random_psn(),
        reads: adapter.capabilities.reads_in_flight,
        ..DataOffer::default()
    }
}

/// Calls `work` for each lane of each transport. The order is the same at both ends.
fn each_lane<P: Posting, M: Memory>(
    transports: &mut [RdmaTransport<P, M>],
    mut work: impl FnMut(&mut RdmaTransport<P, M>, usize) -> Result<(), Fault>,
) -> Result<(), Fault> {
    for transport in transports {
        (0..transport.lanes.len()).try_for_each(|lane| work(transport, lane))?;
    }
    Ok(())
}

struct Connector<'a, P, M> {
    setup: &'a TransferSetup<'a>,
    adapter: &'a OpenAdapter,
    reads: u8,
    transport: PhantomData<(P, M)>,
}

impl<P: Posting, M: Memory> Connector<'_, P, M> {
    fn is_datagram(&self) -> bool {
        self.setup.plan.qp_type == QpType::Ud
    }

    fn service(&self) -> Service {
        // In a debug build, a test can give one end another path MTU. The two ends never disagree
        // on it otherwise.
        let forced = cfg!(debug_assertions)
            .then(|| std::env::var("RDMALENS_TEST_PATH_MTU").ok()?.parse().ok());
        let service = self.setup.path.service;
        Service { mtu_bytes: forced.flatten().or(service.mtu_bytes), ..service }
    }

    /// Takes a connected lane to RTR and then to RTS.
    fn start(
        &self,
        transport: &mut RdmaTransport<P, M>,
        lane: usize,
        rtr: QpTransition,
        rts: QpTransition,
    ) -> Result<(), Fault> {
        let (qp, rtr) = (
            transport.lanes[lane].poster.queue_pair(),
            rtr.with_reads(self.reads).with_service(self.service()),
        );
        qp.modify(&rtr)?;
        qp.modify(&rts.with_reads(self.reads).with_long_retries())?;
        transport.negotiated = rtr.negotiated();
        Ok(())
    }

    /// Sets where a UD lane sends.
    fn address(
        &self,
        transport: &mut RdmaTransport<P, M>,
        lane: usize,
        route: AddressVector,
        qpn: u32,
        qkey: u32,
    ) -> Result<(), Fault> {
        let route = route.with_service(self.service());
        let handle = AddressHandle::new(&self.adapter.domain, route)?;
        transport.lanes[lane].destination = Some(Destination { handle, qpn, qkey });
        transport.negotiated = Some(route.negotiated());
        Ok(())
    }

    /// Connects the lanes without rdma_cm, with the numbers from the two offers.
    fn connect_directly(
        &self,
        transports: &mut [RdmaTransport<P, M>],
        first_psn: u32,
        theirs: &DataOffer,
    ) -> Result<(), Fault> {
        let TransferSetup { path, role, link, .. } = *self.setup;
        let remote = path.end(role.other()).rdma.as_ref();
        let remote =
            remote.ok_or_else(|| Fault::protocol("the path does not name both RDMA ports"))?;
        let route = AddressVector::between(&self.adapter.port, remote);
        let mut numbers = theirs.lanes.iter().map(|lane| lane.qpn);
        each_lane(transports, |transport, lane| {
            link.stop_flags().check()?;
            let qpn = numbers.next().unwrap_or(0);
            match role {
                // The server learns a UD lane's destination from the greeting.
                Role::Server if self.is_datagram() => Ok(()),
                Role::Client if self.is_datagram() => {
                    self.address(transport, lane, route, qpn, UDP_QKEY)
                }
                _ => {
                    let peer = RemoteQueuePair { route, qpn, first_psn: theirs.first_psn };
                    let mtu = path.service.mtu_bytes.unwrap_or(1024);
                    let rtr = QpTransition::ready_to_receive(&peer, mtu, self.reads);
                    self.start(
                        transport,
                        lane,
                        rtr,
                        QpTransition::ready_to_send(first_psn, self.reads),
                    )
                }
            }
        })
    }

    /// Waits for the next event from rdma_cm. A failure is returned as its fault.
    fn next_event(&self, events: &Arc<cm::EventChannel>) -> Result<cm::CmEvent, Fault> {
        self.setup.await_connecting(|| match events.next_event()? {
            Some(cm::CmEvent { kind: CmEventKind::Failed(fault), .. }) => Err(fault),
            None => Ok(None).inspect(|_| _ = self.setup.link.stop_flags().sleep(&[events.as_fd()])),
            event => Ok(event),
        })
    }

    /// Takes the lane to RTS with the attributes from rdma_cm, if that is left for us to do.
    fn start_from(
        &self,
        id: &CmId,
        transport: &mut RdmaTransport<P, M>,
        lane: usize,
    ) -> Result<(), Fault> {
        let Some(transition) = id.qp_transitions() else { return Ok(()) };
        self.start(
            transport,
            lane,
            transition(QpState::ReadyToReceive)?,
            transition(QpState::ReadyToSend)?,
        )
    }

    /// Completes the handshake, and gives the id to the lane.
    fn finish(
        &self,
        mut id: CmId,
        transport: &mut RdmaTransport<P, M>,
        lane: usize,
    ) -> Result<(), Fault> {
        let negotiated = id.finish_handshake(
            transport.lanes[lane].poster.queue_pair(),
            self.adapter.port.kind,
            self.service(),
        )?;
        transport.negotiated = negotiated.or(transport.negotiated);
        transport.lanes[lane].cm_id = Some(id);
        Ok(())
    }

    fn params(&self) -> cm::ConnectParams<'_> {
        cm::ConnectParams { reads: self.reads, waits_for_receives: true, data: &self.setup.token }
    }

    /// The client's side with rdma_cm. rdma_cm knows only RC and UD, so a UC lane is connected as
    /// RC. `QueuePair::modify` leaves out the attributes that UC lacks.
    fn connect_each(&self, transports: &mut [RdmaTransport<P, M>], port: u16) -> Result<(), Fault> {
        let TransferSetup { path, role, plan, link, token } = *self.setup;
        let (ours, mut theirs) = path.addresses(role)?;
        theirs.set_port(port);
        let (events, timeout) = (cm::EventChannel::new()?, link.timeout() / 2);
        each_lane(transports, |transport, lane| {
            let mut id = CmId::new(&events, plan.qp_type, 0)?;
            path.service.tclass.map_or(Ok(()), |class| id.set_traffic_class(class))?;
            id.bind(ours)?;
            id.resolve_address(theirs, timeout)?;
            loop {
                let event = self.next_event(&events)?;
                match event.kind {
                    CmEventKind::AddressResolved => id.resolve_route(timeout)?,
                    CmEventKind::RouteResolved => {
                        id.connect(transport.lanes[lane].poster.queue_pair(), &self.params())?
                    }
                    CmEventKind::Other | CmEventKind::Disconnected => {}
                    _ if !event.data.starts_with(&token) => {
                        return Err(Fault::protocol(
                            "it accepted a connection with the wrong token",
                        ));
                    }
                    CmEventKind::Response { .. } => {
                        break self
                            .start_from(&id, transport, lane)
                            .and_then(|()| id.establish())?;
                    }
                    CmEventKind::DatagramReply { route, qpn, qkey } => {
                        break self.address(transport, lane, route, qpn, qkey)?;
                    }
                    _ => break,
                }
            }
            self.finish(id, transport, lane)
        })
    }

    /// The server's side with rdma_cm. The client connects one lane at a time, so the requests come
    /// in the order of the lanes.
    fn accept_each(
        &self,
        transports: &mut [RdmaTransport<P, M>],
        ours: &mut DataOffer,
    ) -> Result<(), Fault> {
        let TransferSetup { path, role, plan, link, token } = *self.setup;
        let events = cm::EventChannel::new()?;
        let listener = CmId::new(&events, plan.qp_type, 0)?;
        listener.bind(path.addresses(role)?.0)?;
        ours.ports = vec![listener.listen(16)?];
        self.setup.send_offer(ours.clone())?;
        let mut last_datagram: Option<(u16, u32)> = None;
        each_lane(transports, |transport, lane| {
            let mut id = loop {
                let event = self.next_event(&events)?;
                let CmEventKind::Request { id, .. } = event.kind else { continue };
                match last_datagram {
                    _ if !event.data.starts_with(&token) => _ = id.reject(),
                    // Our answer was lost, and the kernel reports the repeated request as a new
                    // one.
                    Some((port, qpn)) if port == id.peer_port() => {
                        id.accept_again(qpn, &token)?;
                    }
                    _ => break id,
                }
                link.stop_flags().check()?;
            };
            if self.is_datagram() {
                last_datagram =
                    Some((id.peer_port(), transport.lanes[lane].poster.queue_pair().number()));
            }
            self.start_from(&id, transport, lane)?;
            id.accept(transport.lanes[lane].poster.queue_pair(), &self.params())?;
            self.finish(id, transport, lane)
        })
    }
}

/// Sends the token on each lane, until the server says that it has them all.
fn greet<P: Posting, M: Memory>(
    setup: &TransferSetup<'_>,
    transports: &mut [&mut RdmaTransport<P, M>],
) -> Result<(), Fault> {
    let (stop, mut last) = (setup.link.stop_flags(), None::<Instant>);
    let is_reliable = setup.plan.qp_type == QpType::Rc;
    setup.await_connecting(|| {
        let is_due = last.is_none_or(|last| !is_reliable && last.elapsed() >= GREET_AGAIN);
        for transport in transports.iter_mut() {
            // Each lane has a completion, and one poll may not take them all.
            (0..transport.lanes.len()).try_for_each(|_| transport.poll().map(drop))?;
            for lane in (0..transport.lanes.len()).filter(|_| is_due) {
                transport.post_control(lane, size_of::<Token>(), GREETING << NUMBER_BITS)?;
            }
        }
        last = if is_due { Some(Instant::now()) } else { last };
        stop.sleep(&[]);
        Ok(stop.has_message().then_some(()))
    })?;
    setup.link.expect(&Message::Prepared)
}

impl<P: Posting, M: Memory> RdmaTransport<P, M> {
    fn await_greetings(
        &mut self,
        setup: &TransferSetup<'_>,
        adapter: &OpenAdapter,
    ) -> Result<(), Fault> {
        while self.lanes.iter().any(|lane| !lane.greeted) {
            setup.await_connecting(|| {
                let mut room = [WorkCompletion::default()];
                let Some(&completion) = self.poller.poll(&mut room)?.first() else {
                    std::thread::sleep(Duration::from_micros(200));
                    return Ok(None);
                };
                Ok(self.take_greeting(setup, adapter, &completion)?.then_some(()))
            })?;
        }
        Ok(())
    }

    /// Handles one receive. Returns whether it was the first greeting with the right token on its
    /// lane.
    fn take_greeting(
        &mut self,
        setup: &TransferSetup<'_>,
        adapter: &OpenAdapter,
        completion: &WorkCompletion,
    ) -> Result<bool, Fault> {
        debug_assert!(completion.id() & RECEIVE != 0, "the server has sent nothing yet");
        completion.check(Side::Recv)?;
        let (index, (posted_for, receive)) =
            (self.lane_of(completion), lane_and_low(completion.id()));
        let (landing, mut token) = (self.landing(posted_for, receive).start, Token::default());
        self.memory.read(landing + self.header_bytes(), &mut token)?;
        let has_token =
            completion.bytes() == self.header_bytes() + token.len() && token == setup.token;
        if !has_token && self.is_reliable() {
            return Err(Fault::protocol("a data connection began without the test's token"));
        }
        let is_first = has_token && !self.lanes[index].greeted;
        if is_first && self.plan.qp_type == QpType::Ud {
            let (port, header) = (adapter.port.name.port, &mut [0; UD_HEADER_BYTES]);
            self.memory.read(landing, header)?;
            let sender =
                Destination::of_sender(&adapter.domain, port, UDP_QKEY, completion, *header)?;
            self.lanes[index].destination = Some(sender);
        }
        self.lanes[index].greeted |= is_first;
        self.post_receive(posted_for, receive).map(|()| is_first)
    }
}
