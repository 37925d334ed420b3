//! Three questions that only netlink answers. None needs privileges, and none changes anything.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use model::machine::PortName;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_BYTES: usize = 16;
/// The top two bits of an attribute's type are flags.
const TYPE_MASK: u16 = 0x3fff;

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// The values of the attributes of one `kind`.
fn all(mut bytes: &[u8], kind: u16) -> impl Iterator<Item = &[u8]> {
    let each = std::iter::from_fn(move || {
        let &[a, b, c, d] = bytes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = bytes.get(4..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([c, d]) & TYPE_MASK, value))
    });
    each.filter(move |(its, _)| *its == kind).map(|(_, value)| value)
}

fn number(bytes: &[u8], kind: u16) -> Option<u32> {
    match *all(bytes, kind).next()? {
        [byte] => Some(byte.into()),
        [a, b, c, d] => Some(u32::from_ne_bytes([a, b, c, d])),
        _ => None,
    }
}

/// Calls `take` with the body of each answer. `None` if the kernel refused.
fn ask(
    protocol: Option<Protocol>,
    kind: u16,
    is_dump: bool,
    body: &[u8],
    mut take: impl FnMut(&[u8]),
) -> Option<()> {
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        protocol,
    )
    .ok()?;
    set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_secs(1))).ok()?;
    let flags = (libc::NLM_F_REQUEST | if is_dump { libc::NLM_F_DUMP } else { 0 }) as u16;
    let length = (HEADER_BYTES + body.len()) as u32;
    let request =
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body];
    rustix::net::send(&socket, &request.concat(), SendFlags::empty()).ok()?;
    let mut room = vec![0; 64 << 10];
    loop {
        let (received, _) = rustix::net::recv(&socket, &mut room[..], RecvFlags::empty()).ok()?;
        let mut rest = &room[..received];
        while let Some(&[a, b, c, d, e, f]) = rest.first_chunk() {
            let length = u32::from_ne_bytes([a, b, c, d]) as usize;
            match i32::from(u16::from_ne_bytes([e, f])) {
                libc::NLMSG_ERROR => return None,
                libc::NLMSG_DONE => return Some(()),
                _ => take(rest.get(HEADER_BYTES..length)?),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
        if !is_dump || received == 0 {
            return Some(());
        }
    }
}

/// The state of each port's queue pair 1, as `rdma resource show qp` has it.
pub(crate) fn management_queues() -> BTreeMap<PortName, &'static str> {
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
    ask(rdma, DEVICE_GET, true, &[], |body| {
        let name = all(body, DEVICE_NAME).next().map(String::from_utf8_lossy);
        devices.extend(
            number(body, DEVICE_INDEX).zip(name.map(|name| name.trim_end_matches('\0').to_owned())),
        );
    });
    for (index, device) in devices {
        ask(rdma, QUEUE_PAIR_GET, true, &attribute(DEVICE_INDEX, &index.to_ne_bytes()), |body| {
            let entries = all(body, QUEUE_PAIRS).flat_map(|table| all(table, QUEUE_PAIR));
            let managing = entries.filter(|entry| number(entry, TYPE) == Some(GENERAL_SERVICES));
            states.extend(managing.filter_map(|entry| {
                let port = number(entry, PORT)?.try_into().ok()?;
                Some((
                    PortName { device: device.clone(), port },
                    *STATES.get(number(entry, STATE)? as usize)?,
                ))
            }));
        });
    }
    states
}

/// The index of the interface through which packets from `source` reach `destination`.
pub(crate) fn route(source: Ipv4Addr, destination: Ipv4Addr) -> Option<u32> {
    const ROUTE_TYPE_AT: usize = 7;
    let header = [libc::AF_INET as u8, 32, 32, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let ends = [
        attribute(libc::RTA_DST, &destination.octets()),
        attribute(libc::RTA_SRC, &source.octets()),
    ];
    let mut interface = None;
    ask(None, libc::RTM_GETROUTE, false, &[&header[..], &ends.concat()].concat(), |body| {
        let is_unicast = body.get(ROUTE_TYPE_AT) == Some(&libc::RTN_UNICAST);
        interface = body
            .get(header.len()..)
            .filter(|_| is_unicast)
            .and_then(|rest| number(rest, libc::RTA_OIF));
    });
    interface
}

/// A bit for each priority that has priority flow control.
pub(crate) fn priority_flow_control(interface: &str) -> Option<u8> {
    const GET_DCB: u16 = 78;
    const IEEE_GET: u8 = 21;
    const INTERFACE_NAME: u16 = 1;
    const IEEE: u16 = 13;
    const IEEE_PFC: u16 = 2;

    let name = attribute(INTERFACE_NAME, &[interface.as_bytes(), &[0]].concat());
    let mut enabled = None;
    ask(None, GET_DCB, false, &[&[0, IEEE_GET, 0, 0], &name[..]].concat(), |body| {
        let ieee = all(body.get(4..).unwrap_or_default(), IEEE);
        enabled = ieee.flat_map(|ieee| all(ieee, IEEE_PFC)).find_map(|pfc| pfc.get(1).copied());
    });
    enabled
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
