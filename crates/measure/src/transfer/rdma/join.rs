//! Joining the two ends' queue pairs, by hand or through rdma_cm, and presenting the token on them.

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
    RemoteQueuePair, WorkCompletion,
};

use super::open::Adapter;
use super::{GREETING, NUMBER_BITS, RECEIVE, Rdma, lane_and_low};
use crate::loan;
use crate::transfer::channel::Setup;

/// How often a greeting is sent again where it may have been lost.
const GREET_AGAIN: Duration = Duration::from_millis(250);

/// The client offers first, so that the server is ready to receive by the time that it answers.
pub(super) fn join(
    setup: &Setup<'_>,
    adapter: &Adapter,
    channels: &mut [Rdma],
) -> Result<(), Fault> {
    let mut ours = offer(adapter, channels);
    if setup.role == Role::Client {
        setup.send_offer(ours.clone())?;
    }
    let theirs = setup.receive_offer()?;
    if theirs.lanes.len() != ours.lanes.len() {
        return Err(Fault::protocol("it offered the wrong number of queue pairs"));
    }
    for (lane, offer) in
        channels.iter_mut().flat_map(|channel| &mut channel.lanes).zip(&theirs.lanes)
    {
        lane.remote = RemoteAddress { address: offer.address, key: offer.key };
    }
    let joiner = Joiner { setup, adapter, reads: ours.reads.min(theirs.reads) };
    match (setup.path.via, setup.role) {
        (Via::Cm, Role::Client) => {
            joiner.dial_each(channels, theirs.ports.first().copied().unwrap_or(0))?
        }
        (Via::Cm, Role::Server) => joiner.accept_each(channels, &mut ours)?,
        (_, role) => {
            joiner.by_hand(channels, ours.first_psn, &theirs)?;
            if role == Role::Server {
                setup.send_offer(ours)?;
            }
        }
    }
    // A one-sided client proves itself with the remote key, and the server sends it nothing unasked.
    let greeted = channels.iter_mut().filter(|channel| {
        channel.plan.is_two_sided() || channel.initiates == (setup.role == Role::Server)
    });
    match setup.role {
        Role::Client => greet(setup, &mut greeted.collect::<Vec<_>>()),
        Role::Server => {
            greeted.into_iter().try_for_each(|channel| channel.await_greetings(setup, adapter))?;
            setup.link.send(&Message::Prepared)
        }
    }
}

fn offer(adapter: &Adapter, channels: &[Rdma]) -> DataOffer {
    let of_channel = |channel: &Rdma| -> Vec<QueuePairOffer> {
        let RemoteAddress { address, key } = channel.region.remote();
        channel
            .lanes
            .iter()
            .map(|lane| QueuePairOffer { qpn: lane.qp.number(), address, key })
            .collect()
    };
    DataOffer {
        lanes: channels.iter().flat_map(of_channel).collect(),
        first_psn: crate::random_psn(),
        reads: adapter.capabilities.reads_in_flight,
        ..DataOffer::default()
    }
}

/// Each lane of each channel, in the order that both ends share.
fn each_lane(
    channels: &mut [Rdma],
    mut work: impl FnMut(&mut Rdma, usize) -> Result<(), Fault>,
) -> Result<(), Fault> {
    for channel in channels {
        (0..channel.lanes.len()).try_for_each(|lane| work(channel, lane))?;
    }
    Ok(())
}

struct Joiner<'a> {
    setup: &'a Setup<'a>,
    adapter: &'a Adapter,
    reads: u8,
}

impl Joiner<'_> {
    fn is_datagram(&self) -> bool {
        self.setup.plan.qp_type == QpType::Ud
    }

    fn service(&self) -> Service {
        // Tests give one end another path MTU, which the two would otherwise never disagree on.
        let forced = cfg!(debug_assertions)
            .then(|| std::env::var("RDMALENS_TEST_PATH_MTU").ok()?.parse().ok());
        let service = self.setup.path.service;
        Service { mtu_bytes: forced.flatten().or(service.mtu_bytes), ..service }
    }

    fn start(
        &self,
        channel: &mut Rdma,
        lane: usize,
        rtr: QpTransition,
        rts: QpTransition,
    ) -> Result<(), Fault> {
        let (qp, rtr) =
            (&channel.lanes[lane].qp, rtr.with_reads(self.reads).with_service(self.service()));
        qp.modify(&rtr)?;
        qp.modify(&rts.with_reads(self.reads).with_long_retries())?;
        channel.negotiated = rtr.negotiated();
        Ok(())
    }

    fn address(
        &self,
        channel: &mut Rdma,
        lane: usize,
        route: AddressVector,
        qpn: u32,
        qkey: u32,
    ) -> Result<(), Fault> {
        let route = route.with_service(self.service());
        let handle = AddressHandle::new(&channel.domain, route)?;
        channel.lanes[lane].destination = Some(Destination { handle, qpn, qkey });
        channel.negotiated = Some(route.negotiated());
        Ok(())
    }

    fn by_hand(
        &self,
        channels: &mut [Rdma],
        first_psn: u32,
        theirs: &DataOffer,
    ) -> Result<(), Fault> {
        let Setup { path, role, link, .. } = *self.setup;
        let remote = path.end(role.other()).rdma.as_ref();
        let remote =
            remote.ok_or_else(|| Fault::protocol("the path does not name both RDMA ports"))?;
        let route = AddressVector::between(&self.adapter.port, remote);
        let mut numbers = theirs.lanes.iter().map(|lane| lane.qpn);
        each_lane(channels, |channel, lane| {
            link.stop_flags().check()?;
            let qpn = numbers.next().unwrap_or(0);
            match role {
                // The server takes its address for a UD lane from the greeting.
                Role::Server if self.is_datagram() => Ok(()),
                Role::Client if self.is_datagram() => {
                    self.address(channel, lane, route, qpn, UDP_QKEY)
                }
                _ => {
                    let peer = RemoteQueuePair { route, qpn, first_psn: theirs.first_psn };
                    let mtu = path.service.mtu_bytes.unwrap_or(1024);
                    let rtr = QpTransition::ready_to_receive(&peer, mtu, self.reads);
                    self.start(
                        channel,
                        lane,
                        rtr,
                        QpTransition::ready_to_send(first_psn, self.reads),
                    )
                }
            }
        })
    }

    /// The next event that bears on a connection. The manager knows only RC and UD, so it takes a
    /// UC lane for RC, and its attributes are trimmed to suit.
    fn next_event(&self, events: &Arc<cm::EventChannel>) -> Result<cm::CmEvent, Fault> {
        self.setup.await_joining(|| match events.next_event()? {
            Some(cm::CmEvent { kind: CmEventKind::Failed(fault), .. }) => Err(fault),
            None => Ok(None).inspect(|_| _ = self.setup.link.stop_flags().sleep(&[events.as_fd()])),
            event => Ok(event),
        })
    }

    fn start_from(&self, id: &CmId, channel: &mut Rdma, lane: usize) -> Result<(), Fault> {
        let (rtr, rts) =
            (id.transition(QpState::ReadyToReceive)?, id.transition(QpState::ReadyToSend)?);
        self.start(channel, lane, rtr, rts)
    }

    fn take_back(&self, id: &mut CmId, channel: &mut Rdma, lane: usize) -> Result<(), Fault> {
        if id.take_back() {
            let (qp, link) = (&channel.lanes[lane].qp, self.adapter.port.kind);
            channel.negotiated = loan::settle(qp, link, self.service())?;
        }
        Ok(())
    }

    fn cm_offer(&self, channel: &Rdma, lane: usize) -> cm::ConnectParams<'_> {
        cm::ConnectParams {
            qpn: channel.lanes[lane].qp.number(),
            reads: self.reads,
            waits_for_receives: true,
            data: &self.setup.token,
        }
    }

    fn dial_each(&self, channels: &mut [Rdma], port: u16) -> Result<(), Fault> {
        let Setup { path, role, plan, link, token } = *self.setup;
        let (ours, mut theirs) = path.addresses(role)?;
        theirs.set_port(port);
        let (events, timeout) = (cm::EventChannel::new()?, link.timeout() / 2);
        each_lane(channels, |channel, lane| {
            let mut id = CmId::new(&events, plan.qp_type, 0)?;
            if id.needs_loan() {
                id.lend(&channel.lanes[lane].qp)?;
            }
            path.service.tclass.map_or(Ok(()), |class| id.set_traffic_class(class))?;
            id.bind(ours)?;
            id.resolve_address(theirs, timeout)?;
            loop {
                let event = self.next_event(&events)?;
                match event.kind {
                    CmEventKind::AddressResolved => id.resolve_route(timeout)?,
                    CmEventKind::RouteResolved => id.connect(&self.cm_offer(channel, lane))?,
                    CmEventKind::Other | CmEventKind::Disconnected => {}
                    _ if !event.data.starts_with(&token) => {
                        return Err(Fault::protocol(
                            "it accepted a connection with the wrong token",
                        ));
                    }
                    CmEventKind::Response { .. } => {
                        break self.start_from(&id, channel, lane).and_then(|()| id.establish())?;
                    }
                    CmEventKind::DatagramReply { route, qpn, qkey } => {
                        break self.address(channel, lane, route, qpn, qkey)?;
                    }
                    _ => break self.take_back(&mut id, channel, lane)?,
                }
            }
            channel.lanes[lane].cm_id = Some(id);
            Ok(())
        })
    }

    /// The client connects one lane at a time, so requests come in the lanes' order.
    fn accept_each(&self, channels: &mut [Rdma], ours: &mut DataOffer) -> Result<(), Fault> {
        let Setup { path, role, plan, link, token } = *self.setup;
        let events = cm::EventChannel::new()?;
        let listener = CmId::new(&events, plan.qp_type, 0)?;
        listener.bind(path.addresses(role)?.0)?;
        ours.ports = vec![listener.listen(16)?];
        self.setup.send_offer(ours.clone())?;
        let mut last_datagram: Option<(u16, u32)> = None;
        each_lane(channels, |channel, lane| {
            let mut id = loop {
                let event = self.next_event(&events)?;
                let CmEventKind::Request { id, .. } = event.kind else { continue };
                match last_datagram {
                    _ if !event.data.starts_with(&token) => _ = id.reject(),
                    // Our reply was lost, and the kernel takes the repeated request for a new one.
                    Some((port, qpn)) if port == id.peer_port() => {
                        id.accept(&cm::ConnectParams { qpn, ..self.cm_offer(channel, lane) })?;
                    }
                    _ => break id,
                }
                link.stop_flags().check()?;
            };
            match self.is_datagram() {
                true => last_datagram = Some((id.peer_port(), channel.lanes[lane].qp.number())),
                false if id.needs_loan() => id.lend(&channel.lanes[lane].qp)?,
                false => self.start_from(&id, channel, lane)?,
            }
            id.accept(&self.cm_offer(channel, lane))?;
            self.take_back(&mut id, channel, lane)?;
            channel.lanes[lane].cm_id = Some(id);
            Ok(())
        })
    }
}

/// Sends the token on each lane, until the server says that it has them all.
fn greet(setup: &Setup<'_>, channels: &mut [&mut Rdma]) -> Result<(), Fault> {
    let (watch, mut last) = (setup.link.stop_flags(), None::<Instant>);
    let is_reliable = setup.plan.qp_type == QpType::Rc;
    setup.await_joining(|| {
        let is_due = last.is_none_or(|last| !is_reliable && last.elapsed() >= GREET_AGAIN);
        for channel in channels.iter_mut() {
            // One poll takes only so many completions, and each lane has one.
            (0..channel.lanes.len()).try_for_each(|_| channel.poll().map(drop))?;
            for lane in (0..channel.lanes.len()).filter(|_| is_due) {
                channel.post_aside(lane, size_of::<Token>(), GREETING << NUMBER_BITS)?;
            }
        }
        last = if is_due { Some(Instant::now()) } else { last };
        watch.sleep(&[]);
        Ok(watch.has_message().then_some(()))
    })?;
    setup.link.expect(&Message::Prepared)
}

impl Rdma {
    fn await_greetings(&mut self, setup: &Setup<'_>, adapter: &Adapter) -> Result<(), Fault> {
        while self.lanes.iter().any(|lane| !lane.greeted) {
            setup.await_joining(|| {
                let mut room = [WorkCompletion::default()];
                let Some(&completion) = self.completions.poll(&mut room)?.first() else {
                    std::thread::sleep(Duration::from_micros(200));
                    return Ok(None);
                };
                Ok(self.take_greeting(setup, adapter, &completion)?.then_some(()))
            })?;
        }
        Ok(())
    }

    /// Whether it was a lane's first, with the token.
    fn take_greeting(
        &mut self,
        setup: &Setup<'_>,
        adapter: &Adapter,
        completion: &WorkCompletion,
    ) -> Result<bool, Fault> {
        debug_assert!(completion.id() & RECEIVE != 0, "the server has sent nothing yet");
        completion.check(Side::Recv)?;
        let (index, (posted_for, receive)) =
            (self.lane_of(completion), lane_and_low(completion.id()));
        let (landing, mut token) = (self.landing(posted_for, receive).start, Token::default());
        self.region.buffer().read(landing + self.header_bytes(), &mut token);
        let has_token =
            completion.bytes() == self.header_bytes() + token.len() && token == setup.token;
        if !has_token && self.is_reliable() {
            return Err(Fault::protocol("a data connection began without the test's token"));
        }
        let is_first = has_token && !self.lanes[index].greeted;
        if is_first && self.plan.qp_type == QpType::Ud {
            let (port, header) = (adapter.port.name.port, (&self.region, landing));
            let sender = Destination::of_sender(&self.domain, port, UDP_QKEY, completion, header)?;
            self.lanes[index].destination = Some(sender);
        }
        self.lanes[index].greeted |= is_first;
        self.post_receive(posted_for, receive).map(|()| is_first)
    }
}
