//! Asynchronous events, which are read only once a run has failed.

use std::os::fd::BorrowedFd;
use std::sync::Mutex;

use abi::rdma::*;
use model::Fault;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::DeviceContext;

/// Bounds the reading, because a queue that overflows may post an event for every completion that
/// it loses.
const MOST_EVENTS: usize = 1000;

const ERRORS: [ibv_event_type; 6] = [
    IBV_EVENT_CQ_ERR,
    IBV_EVENT_QP_FATAL,
    IBV_EVENT_QP_REQ_ERR,
    IBV_EVENT_QP_ACCESS_ERR,
    IBV_EVENT_SRQ_ERR,
    IBV_EVENT_DEVICE_FATAL,
];

impl DeviceContext {
    /// Returns the asynchronous error that caused `fault`, or `fault` itself if there is none. A
    /// timeout or a flushed request is often only the result of such an error.
    pub fn underlying_fault(&self, fault: Fault) -> Fault {
        match fault {
            Fault::NoAnswer { .. } | Fault::Completion { status: IBV_WC_WR_FLUSH_ERR, .. } => {
                self.take_async_errors().into_iter().next().unwrap_or(fault)
            }
            _ => fault,
        }
    }

    /// Takes the errors that the device has posted about itself and its queues. Each test opens the
    /// device for itself, so all of them belong to that test.
    pub fn take_async_errors(&self) -> Vec<Fault> {
        // The read blocks, so no other thread may take the event between our poll and our read.
        static READING: Mutex<()> = Mutex::new(());
        let _reading = READING.lock();
        let next = || {
            let context = self.raw.as_ptr();
            // SAFETY: the device is open, and keeps its descriptor open.
            let fd = unsafe { BorrowedFd::borrow_raw((*context).async_fd) };
            let ready = poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&Timespec::default()));
            ready.ok().filter(|&ready| ready > 0)?;
            let mut event = ibv_async_event::default();
            // SAFETY: `event` is writable, and is acknowledged at once, as destroying its object demands.
            unsafe {
                (self.verbs.ibv_get_async_event(context, &mut event) == 0).then_some(())?;
                self.verbs.ibv_ack_async_event(&mut event);
            }
            Some(event)
        };
        let events = std::iter::from_fn(next).take(MOST_EVENTS).map(|event| event.event_type);
        events.filter(|it| ERRORS.contains(it)).map(|event| Fault::AsyncEvent { event }).collect()
    }
}
