//! Three questions that only netlink answers. None needs privileges, and none changes anything.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use model::machine::PortName;
use netlink_packet_core::{
    DefaultNla, Emitable, NLA_HEADER_SIZE, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
    NetlinkBuffer, NlasIterator, parse_u8, parse_u32,
};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let attribute = DefaultNla::new(kind, value.to_vec());
    let mut bytes = vec![0; attribute.buffer_len()];
    attribute.emit(&mut bytes);
    bytes
}

/// The values of those attributes in `bytes` that are of one `kind`.
fn all(bytes: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    let wanted = NlasIterator::new(bytes).flatten().filter(move |it| it.kind() == kind);
    wanted.map(|it| &it.into_inner()[NLA_HEADER_SIZE..it.length().into()])
}

/// The value of an attribute that is one byte or four bytes wide.
fn number(bytes: &[u8], kind: u16) -> Option<u32> {
    let value = all(bytes, kind).next()?;
    parse_u32(value).or_else(|_| parse_u8(value).map(u32::from)).ok()
}

/// Sends one request, and calls `take` with the body of each answer. `flags` is 0 or `NLM_F_DUMP`.
fn ask(
    protocol: Option<Protocol>,
    kind: u16,
    flags: u16,
    body: &[u8],
    mut take: impl FnMut(&[u8]),
) {
    let mut request = NetlinkBuffer::new([&[0; size_of::<libc::nlmsghdr>()], body].concat());
    request.set_length(request.buffer.len() as u32);
    request.set_message_type(kind);
    request.set_flags(NLM_F_REQUEST | flags);
    let mut exchange = || -> std::io::Result<()> {
        let (family, on_exec) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
        let socket = rustix::net::socket_with(family, SocketType::RAW, on_exec, protocol)?;
        set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_secs(1)))?;
        rustix::net::send(&socket, &request.buffer, SendFlags::empty())?;
        let mut room = vec![0; 64 << 10];
        loop {
            let (received, _) = rustix::net::recv(&socket, &mut room[..], RecvFlags::empty())?;
            let mut rest = &room[..received];
            while let Ok(message) = NetlinkBuffer::new_checked(rest) {
                match message.message_type() {
                    NLMSG_ERROR => return Err(errno_of(message.payload())),
                    NLMSG_DONE => return Ok(()),
                    _ => take(message.payload()),
                }
                rest =
                    rest.get(message.length().next_multiple_of(4) as usize..).unwrap_or_default();
            }
            if flags != NLM_F_DUMP || received == 0 {
                return Ok(());
            }
        }
    };
    let what = match kind {
        libc::RTM_GETROUTE => "the route",
        _ if protocol.is_none() => "priority flow control",
        _ => "the kernel's queue pairs",
    };
    exchange().unwrap_or_else(|error| log::debug!("netlink cannot read {what}: {error}"));
}

/// An error message begins with a negative errno.
fn errno_of(body: &[u8]) -> std::io::Error {
    let code = body.first_chunk().map_or(0, |bytes| i32::from_ne_bytes(*bytes));
    std::io::Error::from_raw_os_error(code.wrapping_neg())
}

/// The state of each port's queue pair 1, as `rdma resource show qp` prints it.
pub fn management_queues() -> BTreeMap<PortName, &'static str> {
    // From rdma/rdma_netlink.h.
    const DEVICE_GET: u16 = 5 << 10 | 1;
    const QUEUE_PAIR_GET: u16 = 5 << 10 | 10;
    const DEVICE_INDEX: u16 = 1;
    const DEVICE_NAME: u16 = 2;
    const PORT: u16 = 3;
    const QUEUE_PAIRS: u16 = 19;
    const QUEUE_PAIR: u16 = 20;
    const TYPE: u16 = 26;
    const STATE: u16 = 27;
    const GENERAL_SERVICES: u32 = 1;
    const STATES: [&str; 7] = ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"];

    let rdma = Some(rustix::net::netlink::RDMA);
    let (mut devices, mut states) = (Vec::new(), BTreeMap::new());
    ask(rdma, DEVICE_GET, NLM_F_DUMP, &[], |body| {
        let name = all(body, DEVICE_NAME).next().map(String::from_utf8_lossy);
        let name = name.map(|name| name.trim_end_matches('\0').to_owned());
        devices.extend(number(body, DEVICE_INDEX).zip(name));
    });
    for (index, device) in devices {
        let request = attribute(DEVICE_INDEX, &index.to_ne_bytes());
        ask(rdma, QUEUE_PAIR_GET, NLM_F_DUMP, &request, |body| {
            let entries = all(body, QUEUE_PAIRS).flat_map(|table| all(table, QUEUE_PAIR));
            let managing = entries.filter(|entry| number(entry, TYPE) == Some(GENERAL_SERVICES));
            states.extend(managing.filter_map(|entry| {
                let port = number(entry, PORT)?.try_into().ok()?;
                let state = *STATES.get(number(entry, STATE)? as usize)?;
                Some((PortName { device: device.clone(), port }, state))
            }));
        });
    }
    states
}

/// The index of the interface through which packets from `source` reach `destination`.
pub fn route(source: Ipv4Addr, destination: Ipv4Addr) -> Option<u32> {
    const ROUTE_TYPE_AT: usize = 7;
    // This is a `struct rtmsg` that asks about two whole addresses.
    let header = [libc::AF_INET as u8, 32, 32, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let to = attribute(libc::RTA_DST, &destination.octets());
    let from = attribute(libc::RTA_SRC, &source.octets());
    let mut interface = None;
    ask(None, libc::RTM_GETROUTE, 0, &[&header[..], &to, &from].concat(), |body| {
        let is_unicast = body.get(ROUTE_TYPE_AT) == Some(&libc::RTN_UNICAST);
        let attributes = body.get(header.len()..).filter(|_| is_unicast);
        interface = attributes.and_then(|it| number(it, libc::RTA_OIF));
    });
    interface
}

/// The priorities that have priority flow control, as `dcb pfc show` prints them.
pub fn lossless_priorities(interface: &str) -> Option<Vec<u8>> {
    // From linux/rtnetlink.h and linux/dcbnl.h.
    const GET_DCB: u16 = 78;
    const IEEE_GET: u8 = 21;
    const INTERFACE_NAME: u16 = 1;
    const IEEE: u16 = 13;
    const IEEE_PFC: u16 = 2;

    let name = attribute(INTERFACE_NAME, &[interface.as_bytes(), &[0]].concat());
    let mut enabled = None;
    ask(None, GET_DCB, 0, &[&[0, IEEE_GET, 0, 0], &name[..]].concat(), |body| {
        let ieee = all(body.get(4..).unwrap_or_default(), IEEE);
        enabled = ieee.flat_map(|ieee| all(ieee, IEEE_PFC)).find_map(|pfc| pfc.get(1).copied());
    });
    enabled.map(|bits| (0..8).filter(|priority| bits >> priority & 1 == 1).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn attributes_read_back(list in prop::collection::vec((0..4u16, prop::collection::vec(any::<u8>(), 0..9)), 0..9)) {
            let bytes: Vec<u8> = list.iter().flat_map(|(kind, value)| attribute(*kind, value)).collect();
            let wanted = list.iter().filter(|(kind, _)| *kind == 2).map(|(_, value)| value.as_slice());
            prop_assert!(all(&bytes, 2).eq(wanted));
        }

        #[test]
        fn any_bytes_yield_less_than_they_hold(bytes: Vec<u8>, kind in 0..2u16) {
            prop_assert!(all(&bytes, kind).map(|value| value.len() + 4).sum::<usize>() <= bytes.len());
        }
    }
}
