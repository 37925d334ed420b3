//! Sleeping on a completion queue without missing a completion.

use std::os::fd::BorrowedFd;

use model::Fault;
use rdma::verbs::CompletionQueue;

use crate::stop::StopFlags;

#[derive(Default)]
pub(crate) struct Sleeper {
    armed: bool,
}

impl Sleeper {
    /// Sleeps on the queue, if it can be slept on, and on `other`. The caller polls after each call.
    pub fn sleep(
        &mut self,
        queue: &CompletionQueue,
        other: Option<BorrowedFd<'_>>,
        watch: &StopFlags,
    ) -> Result<(), Fault> {
        let Some(fd) = queue.fd() else {
            watch.sleep(other.as_slice());
            return Ok(());
        };
        if !self.armed {
            // Not yet asleep: what came before the arming causes no event.
            self.armed = true;
            return queue.arm();
        }
        if watch.sleep(&[fd, other.unwrap_or(fd)]) && queue.take_event()? {
            queue.arm()?;
        }
        Ok(())
    }
}
