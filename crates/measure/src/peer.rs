//! What a test needs from the control connection.

use std::net::SocketAddr;
use std::time::Duration;

use model::Fault;
use protocol::{Message, out_of_turn};

use crate::stop::StopFlags;

/// The way to the other end of a test, for the messages that keep the two ends in step.
///
/// Its methods may lock, allocate and block, so a timed loop never calls them. A loop takes the
/// [`StopFlags`] once, before it starts. Any thread of a test may use the link.
pub trait PeerLink: Sync {
    /// Sends a message. Messages arrive whole and in order. Fails if the connection is broken, or
    /// takes nothing for [`timeout`](Self::timeout).
    fn send(&self, message: &Message) -> Result<(), Fault>;

    /// Waits for the next message. A `Stop` is returned as [`Fault::Stopped`]. Fails when the stop
    /// flags do, but a message that has already arrived is returned first.
    fn receive(&self) -> Result<Message, Fault>;

    /// Receives the next message, and fails unless it is `wanted`.
    fn expect(&self, wanted: &Message) -> Result<(), Fault> {
        if self.receive()? == *wanted { Ok(()) } else { Err(out_of_turn()) }
    }

    /// Always the same flags. The link must keep them up to date: they show when a message is
    /// waiting, when the other end has stopped, and when the connection is lost.
    fn stop_flags(&self) -> &StopFlags;

    /// How long the other end may stay silent. A test's own waits use the same limit.
    fn timeout(&self) -> Duration;

    /// Our address on the control connection, and then the other end's.
    fn addresses(&self) -> (SocketAddr, SocketAddr);
}
