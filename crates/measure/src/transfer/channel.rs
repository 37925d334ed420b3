//! What a transport must offer the loops.

use model::path::Negotiated;
use model::transfer::TransferPlan;
use model::{Fault, Path, Role};
use protocol::message::DataOffer;
use protocol::{Message, Token, out_of_turn};

use crate::peer::PeerLink;
use crate::stop::StopFlags;

/// No call on a channel waits, but `sleep`.
pub(super) trait Sleep {
    /// Until something may have happened, and for no longer than a nap.
    fn sleep(&mut self, watch: &StopFlags) -> Result<(), Fault>;
}

/// One message at a time, and its answer.
pub(super) trait Rally: Sleep {
    /// Starts a new message or, at the end that answers, the answer to the lane's last.
    fn send(&mut self, lane: usize) -> Result<(), Fault>;

    /// The lane on which a message has come. An answer to one that was given up is not reported.
    fn receive(&mut self) -> Result<Option<usize>, Fault>;
}

/// As many messages as will go.
pub(super) trait Stream: Sleep {
    /// Starts up to `most` messages, and returns how many.
    fn push(&mut self, most: u64) -> Result<u64, Fault>;

    /// How many more messages have completed or, at the receiving end, arrived.
    fn reap(&mut self) -> Result<u64, Fault>;

    /// No more will be pushed in this pass.
    fn flush(&mut self) -> Result<(), Fault> {
        Ok(())
    }
}

pub(super) trait Channel: Rally + Stream + Sized + Send + 'static {
    /// Makes one channel for each of `parts`, joined to the other end's.
    fn connect(setup: &Setup<'_>, parts: &[Part]) -> Result<Vec<Self>, Fault>;

    /// Gets ready for pass `number`, with messages of `bytes`.
    fn begin(&mut self, number: u8, bytes: usize) -> Result<(), Fault>;

    /// After a failure: what else the device has to say, which the other end may not know.
    fn last_words(&mut self) -> Vec<Fault> {
        Vec::new()
    }

    /// The most that is sent inline.
    fn inline_bytes(&self) -> u32 {
        0
    }

    fn negotiated(&self) -> Option<Negotiated> {
        None
    }
}

/// One thread's share of one direction.
#[derive(Debug, Clone, Copy)]
pub(super) struct Part {
    pub initiates: bool,
    pub thread: u32,
    pub lanes: usize,
}

/// All that one end needs for a test.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub role: Role,
    pub plan: &'a TransferPlan,
    pub path: &'a Path,
    pub token: Token,
    pub link: &'a dyn PeerLink,
}

impl Setup<'_> {
    pub(super) fn send_offer(&self, offer: DataOffer) -> Result<(), Fault> {
        self.link.send(&Message::Offer(offer))
    }

    pub(super) fn receive_offer(&self) -> Result<DataOffer, Fault> {
        match self.link.receive()? {
            Message::Offer(offer) => Ok(offer),
            _ => Err(out_of_turn()),
        }
    }

    /// Calls `poll` until it gives something. `poll` does its own sleeping, for a nap at most.
    pub(super) fn await_joining<T>(
        &self,
        poll: impl FnMut() -> Result<Option<T>, Fault>,
    ) -> Result<T, Fault> {
        // The client is the one to time out: it knows better what it was waiting for.
        let patience = self.link.timeout() * if self.role == Role::Client { 1 } else { 2 };
        self.link.stop_flags().await_within(patience, "making the data connections", poll)
    }
}
