//! The channel on which connection ids report their events.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use abi::rdma::*;
use model::Fault;

use crate::ffi::{created, set_nonblocking};

/// The queue of events for any number of ids. Its descriptor is readable while an event is waiting.
pub struct EventChannel {
    pub(super) cm: &'static Cm,
    pub(super) since_23: Option<&'static CmSince23>,
    pub(super) raw: NonNull<rdma_event_channel>,
}

// SAFETY: librdmacm is thread-safe.
unsafe impl Send for EventChannel {}
// SAFETY: as above.
unsafe impl Sync for EventChannel {}

impl EventChannel {
    /// Makes a channel that never blocks. This loads librdmacm if needed.
    pub fn new() -> Result<Arc<Self>, Fault> {
        let super::CmLibrary { cm, since_23 } = super::library()?;
        // SAFETY: the call has no arguments.
        let raw = created("rdma_create_event_channel", unsafe { cm.rdma_create_event_channel() })?;
        let channel = Self { cm, since_23: since_23.as_ref(), raw };
        set_nonblocking(channel.as_fd())?;
        Ok(Arc::new(channel))
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open until the channel is destroyed.
        unsafe { BorrowedFd::borrow_raw((*self.raw.as_ptr()).fd) }
    }
}

impl Drop for EventChannel {
    fn drop(&mut self) {
        // SAFETY: its ids hold an `Arc` of it, so are gone.
        unsafe { self.cm.rdma_destroy_event_channel(self.raw.as_ptr()) }
    }
}
