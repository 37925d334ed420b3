//! Sleeping on a completion queue without missing a completion.

use std::os::fd::BorrowedFd;

use model::Fault;
use rdma::verbs::CompletionQueue;

use crate::stop::StopFlags;

/// Remembers whether one completion queue has been asked for an event.
#[derive(Default)]
pub(crate) struct CompletionWaiter {
    armed: bool,
}

impl CompletionWaiter {
    /// Sleeps until the queue has an event or `other` is readable. A queue that was not made for
    /// sleeping is left out. It may return early, so the caller must poll after each call.
    pub fn sleep(
        &mut self,
        queue: &CompletionQueue,
        other: Option<BorrowedFd<'_>>,
        stop: &StopFlags,
    ) -> Result<(), Fault> {
        let Some(fd) = queue.fd() else {
            stop.sleep(other.as_slice());
            return Ok(());
        };
        if !self.armed {
            // Return without sleeping: a completion that came before the arming causes no event.
            self.armed = true;
            return queue.arm();
        }
        if stop.sleep(&[fd, other.unwrap_or(fd)]) && queue.take_event()? {
            queue.arm()?;
        }
        Ok(())
    }
}
