//! The UDP transport. A message is one datagram, and its first byte shows which variant of the
//! pattern it is.

use std::io::Read;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use model::transfer::{Kind, TransferPlan};
use model::{Fault, Role};
use protocol::message::DataOffer;
use protocol::{Message, Token};
use rustix::event::epoll::EventFlags;
use socket2::Socket;

use super::{SocketWaiter, moved, split_by_share};
use crate::stop::StopFlags;
use crate::transfer::pattern;
use crate::transfer::transport::{
    MessageStream, RoundTrip, Sleep, ThreadShare, TransferSetup, TransferTransport,
    TransportProperties,
};

/// The kernel lowers this to `net.core.rmem_max`.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;
const GREET_AGAIN: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(in crate::transfer) struct UdpTransport {
    sockets: Vec<Socket>,
    waiter: SocketWaiter,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    /// The token and the challenge. A late copy of either must not be counted as a message of that
    /// size.
    greetings: [Token; 2],
    verify: bool,
    initiates: bool,
    bytes: usize,
    next_lane: usize,
    /// The variant of the last message sent or, at the responding end, received.
    variant: usize,
    finished: u64,
}

impl TransferTransport for UdpTransport {
    fn connect(setup: &TransferSetup<'_>, shares: &[ThreadShare]) -> Result<Vec<Self>, Fault> {
        let (plan, (ours, theirs)) = (setup.plan, setup.path.addresses(setup.role)?);
        let open = |_| {
            let socket = UdpSocket::bind(ours).map_err(|error| Fault::call("bind", error))?;
            let set = socket.set_nonblocking(true);
            set.and_then(|()| {
                socket2::SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER_BYTES)
            })
            .map_err(|error| Fault::call("setsockopt", error))?;
            Ok(socket)
        };
        let sockets = (0..shares.iter().map(|share| share.lanes).sum())
            .map(open)
            .collect::<Result<Vec<_>, Fault>>()?;
        let challenge = match setup.role {
            Role::Client => greet(setup, &sockets, theirs)?,
            Role::Server => await_greetings(setup, &sockets)?,
        };
        let transport = |(share, sockets): (ThreadShare, Vec<Socket>)| {
            let streams_out = share.initiates && plan.kind == Kind::Bandwidth;
            Ok(Self {
                waiter: SocketWaiter::new(
                    plan,
                    &sockets,
                    if streams_out { EventFlags::OUT } else { EventFlags::IN },
                )?,
                sockets,
                outgoing: pattern::pattern_bytes(plan.layout().outgoing_bytes),
                incoming: vec![1; TransferPlan::MAX_UDP_BYTES as usize + 32],
                greetings: [setup.token, challenge],
                verify: plan.verify,
                initiates: share.initiates,
                bytes: 1,
                next_lane: 0,
                variant: 0,
                finished: 0,
            })
        };
        split_by_share(sockets.into_iter().map(Socket::from).collect(), shares)
            .map(transport)
            .collect()
    }

    fn properties(&self) -> TransportProperties {
        TransportProperties { is_reliable: false, ..Default::default() }
    }

    fn begin(&mut self, _: u8, bytes: usize) -> Result<(), Fault> {
        self.bytes = bytes;
        Ok(())
    }
}

/// Sends the token on each socket until the server's challenge comes back on it. It then returns
/// the challenge over the control connection.
///
/// A client with a forged source address never sees the challenge, so it cannot make the server
/// send a stream to someone else.
fn greet(
    setup: &TransferSetup<'_>,
    sockets: &[UdpSocket],
    mut server: SocketAddr,
) -> Result<Token, Fault> {
    let ports = setup.receive_offer()?.ports;
    if ports.len() != sockets.len() {
        return Err(Fault::protocol("it offered the wrong number of ports"));
    }
    let mut challenge = Token::default();
    for (socket, port) in sockets.iter().zip(ports) {
        server.set_port(port);
        socket.connect(server).map_err(|error| Fault::call("connect", error))?;
        let mut last = None::<Instant>;
        setup.await_connecting(|| {
            if last.is_none_or(|last| last.elapsed() >= GREET_AGAIN) {
                moved("send", socket.send(&setup.token))?;
                last = Some(Instant::now());
            }
            std::thread::sleep(POLL_INTERVAL);
            moved("recv", socket.recv(&mut challenge))
        })?;
    }
    setup.send_offer(DataOffer { challenge: Some(challenge), ..DataOffer::default() })?;
    setup.link.expect(&Message::Prepared).map(|()| challenge)
}

fn await_greetings(setup: &TransferSetup<'_>, sockets: &[UdpSocket]) -> Result<Token, Fault> {
    let port = |socket: &UdpSocket| socket.local_addr().map(|address| address.port());
    let ports = sockets.iter().map(port).collect::<Result<_, _>>();
    let ports = ports.map_err(|error| Fault::call("getsockname", error))?;
    setup.send_offer(DataOffer { ports, ..DataOffer::default() })?;
    let (challenge, mut client) = (crate::random(), None);
    let mut greeted = vec![false; sockets.len()];
    while !setup.link.stop_flags().has_message() {
        setup.await_connecting(|| {
            let mut token = [0; 17];
            for (socket, greeted) in sockets.iter().zip(&mut greeted) {
                let Ok((16, from)) = socket.recv_from(&mut token) else { continue };
                // All lanes must lead to one host, because they share one challenge.
                if token.starts_with(&setup.token) && *client.get_or_insert(from.ip()) == from.ip()
                {
                    socket.connect(from).map_err(|error| Fault::call("connect", error))?;
                    moved("send", socket.send(&challenge))?;
                    *greeted = true;
                    return Ok(Some(()));
                }
            }
            std::thread::sleep(POLL_INTERVAL);
            Ok(setup.link.stop_flags().has_message().then_some(()))
        })?;
    }
    if setup.receive_offer()?.challenge != Some(challenge) || greeted.contains(&false) {
        return Err(Fault::protocol("it did not answer the challenge sent to its UDP address"));
    }
    setup.link.send(&Message::Prepared).map(|()| challenge)
}

impl UdpTransport {
    /// Sends one message, and returns whether the socket accepted it.
    #[inline]
    fn write(&mut self, lane: usize) -> Result<bool, Fault> {
        let message = &self.outgoing[self.variant..][..self.bytes];
        match self.sockets[lane].send(message) {
            // The interface's queue is full. The message counts as sent and lost.
            Err(error)
                if error.raw_os_error() == Some(rustix::io::Errno::NOBUFS.raw_os_error()) =>
            {
                Ok(true)
            }
            result => Ok(moved("send", result)?.is_some()),
        }
    }

    /// Returns the lane and the variant of the next message of this pass, from any socket that has
    /// one.
    #[inline]
    fn read(&mut self) -> Result<Option<(usize, usize)>, Fault> {
        for _ in 0..self.sockets.len() {
            let lane = self.next_lane;
            self.next_lane = (lane + 1) % self.sockets.len();
            while let Some(bytes) = moved("recv", self.sockets[lane].read(&mut self.incoming))? {
                let got = &self.incoming[..bytes];
                if bytes != self.bytes || self.greetings.iter().any(|greeting| greeting == got) {
                    continue;
                }
                let variant = pattern::variant_starting(got[0]);
                if self.verify {
                    pattern::check(got, &self.outgoing[variant..][..bytes], 0, bytes)?;
                }
                return Ok(Some((lane, variant)));
            }
        }
        Ok(None)
    }

    fn next_variant(&mut self) {
        self.variant = pattern::variant(self.variant as u32 + 1);
    }
}

impl Sleep for UdpTransport {
    fn sleep(&mut self, _: &StopFlags) -> Result<(), Fault> {
        self.waiter.sleep();
        Ok(())
    }
}

impl RoundTrip for UdpTransport {
    fn send(&mut self, lane: usize) -> Result<(), Fault> {
        if self.initiates {
            self.next_variant();
        }
        self.write(lane).map(drop)
    }

    fn receive(&mut self) -> Result<Option<usize>, Fault> {
        while let Some((lane, variant)) = self.read()? {
            if !self.initiates || variant == self.variant {
                self.variant = variant;
                return Ok(Some(lane));
            }
        }
        Ok(None)
    }
}

impl MessageStream for UdpTransport {
    fn push(&mut self, _: u64) -> Result<u64, Fault> {
        self.next_variant();
        for _ in 0..self.sockets.len() {
            let lane = self.next_lane;
            self.next_lane = (lane + 1) % self.sockets.len();
            if self.write(lane)? {
                self.finished += 1;
                return Ok(1);
            }
        }
        Ok(0)
    }

    fn poll_completed(&mut self) -> Result<u64, Fault> {
        match self.initiates {
            true => Ok(std::mem::take(&mut self.finished)),
            false => Ok(self.read()?.is_some().into()),
        }
    }
}
