//! The buffer for each connection's first message, which is laid out alike for verbs and uDAPL.

use std::ops::Range;

use model::{Fault, QpType};
use protocol::Token;
use rdma::verbs::{HostBuffer, UD_HEADER_BYTES};

use super::ConnectSetup;

/// The buffer begins with the message that every connection sends.
pub(super) const MESSAGE: Range<usize> = 0..size_of::<Token>();
const LANDING_BYTES: usize = 64;

/// Where the connection in `slot` receives.
pub(super) fn landing(slot: usize) -> Range<usize> {
    (slot + 1) * LANDING_BYTES..(slot + 2) * LANDING_BYTES
}

/// Makes a buffer that holds `message`, and has room to receive on `capacity` connections.
pub(super) fn buffer(message: Token, capacity: usize) -> Result<HostBuffer, Fault> {
    let mut buffer = HostBuffer::new(landing(capacity).start)?;
    buffer.write(MESSAGE.start, &message);
    Ok(buffer)
}

/// Whether the `bytes` that `slot` has received are the test's message. Anyone can send to a UD queue
/// pair, so there a wrong message is only to be ignored. On a connected one, it is a fault.
pub(super) fn is_ours(
    setup: &ConnectSetup,
    buffer: Option<&HostBuffer>,
    slot: usize,
    bytes: usize,
) -> Result<bool, Fault> {
    let is_datagram = setup.qp_type == QpType::Ud;
    let (header, mut got) = (if is_datagram { UD_HEADER_BYTES } else { 0 }, Token::default());
    buffer.inspect(|buffer| buffer.read(landing(slot).start + header, &mut got));
    match bytes == header + got.len() && Some(got) == setup.first_message {
        false if !is_datagram => {
            Err(Fault::Corrupt { what: "a connection's first message is not what was sent".into() })
        }
        is_ours => Ok(is_ours),
    }
}
