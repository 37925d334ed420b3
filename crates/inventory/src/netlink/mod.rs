//! Questions that only netlink answers. None needs privileges, and none changes anything.
//!
//! This file sends a request and reads attributes. Its modules know what to ask.

mod network;
mod nldev;
mod resources;

use std::time::Duration;

use netlink_packet_core::{
    DefaultNla, Emitable, NLA_HEADER_SIZE, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
    NetlinkBuffer, NlasIterator, parse_u8, parse_u32, parse_u64,
};
pub use network::{lossless_priorities, route};
pub use nldev::{devices, management_queue};
pub use resources::{CounterSet, Holdings, Owner, read_holdings};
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

fn long_number(bytes: &[u8], kind: u16) -> Option<u64> {
    parse_u64(all(bytes, kind).next()?).ok()
}

fn text(bytes: &[u8], kind: u16) -> Option<String> {
    Some(String::from_utf8_lossy(all(bytes, kind).next()?).trim_end_matches('\0').to_owned())
}

/// Sends one request, and calls `take` with the body of each answer. `flags` is 0 or `NLM_F_DUMP`.
fn ask(
    protocol: Option<Protocol>,
    kind: u16,
    flags: u16,
    body: &[u8],
    mut take: impl FnMut(&[u8]),
) -> std::io::Result<()> {
    let mut request = NetlinkBuffer::new([&[0; size_of::<libc::nlmsghdr>()], body].concat());
    request.set_length(request.buffer.len() as u32);
    request.set_message_type(kind);
    request.set_flags(NLM_F_REQUEST | flags);
    let (family, on_exec) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let socket = rustix::net::socket_with(family, SocketType::RAW, on_exec, protocol)?;
    set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_secs(1)))?;
    rustix::net::send(&socket, &request.buffer, SendFlags::empty())?;
    let (mut room, mut previous) = (vec![0; 64 << 10], Vec::new());
    loop {
        let (received, _) = rustix::net::recv(&socket, &mut room[..], RecvFlags::empty())?;
        let mut rest = &room[..received];
        while let Ok(message) = NetlinkBuffer::new_checked(rest) {
            match message.message_type() {
                NLMSG_ERROR => return Err(errno_of(message.payload())),
                // A dump that fails part-way ends with its error in this message.
                NLMSG_DONE if errno_of(message.payload()).raw_os_error() == Some(0) => {
                    return Ok(());
                }
                NLMSG_DONE => return Err(errno_of(message.payload())),
                // The kernel sends the same empty table for ever if its next entry fits no message.
                _ if message.payload() == previous => {
                    return Err(std::io::Error::from_raw_os_error(libc::EMSGSIZE));
                }
                _ => {
                    take(message.payload());
                    message.payload().clone_into(&mut previous);
                }
            }
            rest = rest.get(message.length().next_multiple_of(4) as usize..).unwrap_or_default();
        }
        if flags != NLM_F_DUMP || received == 0 {
            return Ok(());
        }
    }
}

/// An error message begins with a negative errno.
fn errno_of(body: &[u8]) -> std::io::Error {
    let code = body.first_chunk().map_or(0, |bytes| i32::from_ne_bytes(*bytes));
    std::io::Error::from_raw_os_error(code.wrapping_neg())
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
