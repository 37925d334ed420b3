//! UDP, where a message is a datagram whose first byte tells which variant it is.

use std::io::Read;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use model::transfer::{Kind, TransferPlan};
use model::{Fault, Role};
use protocol::message::DataOffer;
use protocol::{Message, Token};
use rustix::event::epoll::EventFlags;
use socket2::Socket;

use super::{Doorbell, deal, moved};
use crate::stop::StopFlags;
use crate::transfer::channel::{Channel, Part, Rally, Setup, Sleep, Stream};
use crate::transfer::pattern;

/// The kernel lowers this to `net.core.rmem_max`.
const RECEIVE_BUFFER_BYTES: usize = 4 << 20;
const GREET_AGAIN: Duration = Duration::from_millis(250);
const GLANCE: Duration = Duration::from_millis(1);

pub(in crate::transfer) struct Udp {
    sockets: Vec<Socket>,
    doorbell: Doorbell,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    /// A late greeting could otherwise pass for a message of its size.
    greetings: [Token; 2],
    verify: bool,
    initiates: bool,
    bytes: usize,
    turn: usize,
    /// Of the last message sent or, at the end that answers, received.
    variant: usize,
    finished: u64,
}

impl Channel for Udp {
    fn connect(setup: &Setup<'_>, parts: &[Part]) -> Result<Vec<Self>, Fault> {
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
        let sockets = (0..parts.iter().map(|part| part.lanes).sum())
            .map(open)
            .collect::<Result<Vec<_>, Fault>>()?;
        let challenge = match setup.role {
            Role::Client => greet(setup, &sockets, theirs)?,
            Role::Server => await_greetings(setup, &sockets)?,
        };
        let channel = |(part, sockets): (Part, Vec<Socket>)| {
            let streams_out = part.initiates && plan.kind == Kind::Bandwidth;
            Ok(Self {
                doorbell: Doorbell::new(
                    plan,
                    &sockets,
                    if streams_out { EventFlags::OUT } else { EventFlags::IN },
                )?,
                sockets,
                outgoing: pattern::run_of_bytes(plan.layout().outgoing_bytes),
                incoming: vec![1; TransferPlan::MAX_UDP_BYTES as usize + 32],
                greetings: [setup.token, challenge],
                verify: plan.verify,
                initiates: part.initiates,
                bytes: 1,
                turn: 0,
                variant: 0,
                finished: 0,
            })
        };
        deal(sockets.into_iter().map(Socket::from).collect(), parts).map(channel).collect()
    }

    fn begin(&mut self, _: u8, bytes: usize) -> Result<(), Fault> {
        self.bytes = bytes;
        Ok(())
    }
}

/// Sends the token on each socket until the server's challenge comes back on it, and returns that
/// over the control connection. A forged source address could not, so cannot draw a stream.
fn greet(setup: &Setup<'_>, sockets: &[UdpSocket], mut server: SocketAddr) -> Result<Token, Fault> {
    let ports = setup.receive_offer()?.ports;
    if ports.len() != sockets.len() {
        return Err(Fault::protocol("it offered the wrong number of ports"));
    }
    let mut challenge = Token::default();
    for (socket, port) in sockets.iter().zip(ports) {
        server.set_port(port);
        socket.connect(server).map_err(|error| Fault::call("connect", error))?;
        let mut last = None::<Instant>;
        setup.await_joining(|| {
            if last.is_none_or(|last| last.elapsed() >= GREET_AGAIN) {
                moved("send", socket.send(&setup.token))?;
                last = Some(Instant::now());
            }
            std::thread::sleep(GLANCE);
            moved("recv", socket.recv(&mut challenge))
        })?;
    }
    setup.send_offer(DataOffer { challenge: Some(challenge), ..DataOffer::default() })?;
    setup.link.expect(&Message::Prepared).map(|()| challenge)
}

fn await_greetings(setup: &Setup<'_>, sockets: &[UdpSocket]) -> Result<Token, Fault> {
    let port = |socket: &UdpSocket| socket.local_addr().map(|address| address.port());
    let ports = sockets.iter().map(port).collect::<Result<_, _>>();
    let ports = ports.map_err(|error| Fault::call("getsockname", error))?;
    setup.send_offer(DataOffer { ports, ..DataOffer::default() })?;
    let (challenge, mut client) = (crate::random(), None);
    let mut greeted = vec![false; sockets.len()];
    while !setup.link.stop_flags().has_message() {
        setup.await_joining(|| {
            let mut token = [0; 17];
            for (socket, greeted) in sockets.iter().zip(&mut greeted) {
                let Ok((16, from)) = socket.recv_from(&mut token) else { continue };
                // All lanes must lead to one host, since one challenge vouches for them all.
                if token.starts_with(&setup.token) && *client.get_or_insert(from.ip()) == from.ip()
                {
                    socket.connect(from).map_err(|error| Fault::call("connect", error))?;
                    moved("send", socket.send(&challenge))?;
                    *greeted = true;
                    return Ok(Some(()));
                }
            }
            std::thread::sleep(GLANCE);
            Ok(setup.link.stop_flags().has_message().then_some(()))
        })?;
    }
    if setup.receive_offer()?.challenge != Some(challenge) || greeted.contains(&false) {
        return Err(Fault::protocol("it did not answer the challenge sent to its UDP address"));
    }
    setup.link.send(&Message::Prepared).map(|()| challenge)
}

impl Udp {
    /// Whether the socket took it.
    #[inline]
    fn write(&mut self, lane: usize) -> Result<bool, Fault> {
        let message = &self.outgoing[self.variant..][..self.bytes];
        match self.sockets[lane].send(message) {
            // A full queue on the interface, which is a loss like any other.
            Err(error)
                if error.raw_os_error() == Some(rustix::io::Errno::NOBUFS.raw_os_error()) =>
            {
                Ok(true)
            }
            result => Ok(moved("send", result)?.is_some()),
        }
    }

    /// The lane and variant of the next message of this pass, from whichever socket has one.
    #[inline]
    fn read(&mut self) -> Result<Option<(usize, usize)>, Fault> {
        for _ in 0..self.sockets.len() {
            let lane = self.turn;
            self.turn = (lane + 1) % self.sockets.len();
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

impl Sleep for Udp {
    fn sleep(&mut self, _: &StopFlags) -> Result<(), Fault> {
        self.doorbell.sleep();
        Ok(())
    }
}

impl Rally for Udp {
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

impl Stream for Udp {
    fn push(&mut self, _: u64) -> Result<u64, Fault> {
        self.next_variant();
        for _ in 0..self.sockets.len() {
            let lane = self.turn;
            self.turn = (lane + 1) % self.sockets.len();
            if self.write(lane)? {
                self.finished += 1;
                return Ok(1);
            }
        }
        Ok(0)
    }

    fn reap(&mut self) -> Result<u64, Fault> {
        match self.initiates {
            true => Ok(std::mem::take(&mut self.finished)),
            false => Ok(self.read()?.is_some().into()),
        }
    }
}
