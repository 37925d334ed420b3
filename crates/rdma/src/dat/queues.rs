//! The event dispatchers that all of a thread's endpoints share.

use std::ptr;
use std::time::Duration;

use abi::dat::*;
use model::{Fault, units};

use super::ProtectionZone;
use super::registry::{DatHandle, call, status};

/// Extra room for connection requests that do not come from the test's client.
const SPARE_REQUESTS: usize = 256;

/// The three event queues of an adapter: for transfers, for changes to connections, and for
/// connection requests.
pub struct EventDispatchers {
    pub(super) transfers: DatHandle,
    pub(super) connections: DatHandle,
    pub(super) requests: DatHandle,
    /// uDAPL's notification object (CNO), which is the only way to sleep on several dispatchers.
    notifier: Option<DatHandle>,
    pub(super) zone: ProtectionZone,
}

impl EventDispatchers {
    /// Makes queues that are deep enough for this many `endpoints`. `messages` says whether they
    /// will carry any messages. `wait` says whether an event should end [`Self::sleep`].
    pub fn new(
        zone: ProtectionZone,
        endpoints: usize,
        messages: bool,
        wait: bool,
    ) -> Result<Self, Fault> {
        let (dat, adapter) = (zone.adapter.dat, zone.adapter.raw);
        let most = usize::try_from(zone.adapter.attributes.max_evd_qlen).unwrap_or(0);
        if endpoints > most {
            // A provider loops for ever if it flushes a request into a full queue.
            let most = units::grouped(most as u64);
            return Err(Fault::unsupported(format!(
                "this uDAPL adapter's event queues hold {most} connections for each thread"
            )));
        }
        let agent = DAT_OS_WAIT_PROXY_AGENT::default();
        // SAFETY: it is dropped after the dispatchers and before the zone.
        let notifier = wait.then(|| unsafe {
            DatHandle::new(dat.dat_cno_free, |made| {
                call!(dat, dat_cno_create(adapter, agent, made))
            })
        });
        let notifier = notifier.transpose()?;
        let dispatcher = |depth: usize, kind| {
            let depth = depth.min(most).max(1) as DAT_COUNT;
            let notifier = notifier.as_ref().map_or(ptr::null_mut(), |notifier| notifier.raw);
            // SAFETY: it is dropped before the notifier, and `Endpoints` frees its users first.
            unsafe {
                DatHandle::new(dat.dat_evd_free, |made| {
                    call!(dat, dat_evd_create(adapter, depth, notifier, kind, made))
                })
            }
        };
        Ok(Self {
            transfers: dispatcher(if messages { 2 * endpoints } else { 1 }, DAT_EVD_DTO_FLAG)?,
            connections: dispatcher(2 * endpoints, DAT_EVD_CONNECTION_FLAG)?,
            requests: dispatcher(endpoints + SPARE_REQUESTS, DAT_EVD_CR_FLAG)?,
            notifier,
            zone,
        })
    }

    pub(super) fn take(&self, from: &DatHandle) -> Result<Option<DAT_EVENT>, Fault> {
        let (dat, mut event) = (self.zone.adapter.dat, DAT_EVENT::default());
        // SAFETY: `from` is one of our dispatchers.
        let code = unsafe { dat.dat_evd_dequeue(from.raw, &mut event) };
        if code & DAT_TYPE_MASK == DAT_QUEUE_EMPTY {
            return Ok(None);
        }
        status(dat, "dat_evd_dequeue", code).map(|()| Some(event))
    }

    /// Sleeps for `most`, or until an event may be ready.
    pub fn sleep(&self, most: Duration) {
        let Some(notifier) = &self.notifier else { return std::thread::sleep(most) };
        let (micros, mut notified) =
            (most.as_micros().min(1 << 30) as DAT_TIMEOUT, ptr::null_mut());
        // SAFETY: the notifier is live. However the wait ends, the caller polls next.
        unsafe { self.zone.adapter.dat.dat_cno_wait(notifier.raw, micros, &mut notified) };
    }

    /// Frees the queues, and returns the zone.
    pub fn free(self) -> ProtectionZone {
        self.zone
    }
}

/// The fault for an event that ends a connection.
pub(super) fn event_fault(number: DAT_EVENT_NUMBER) -> Fault {
    let names = names![
        DAT_CONNECTION_EVENT_PEER_REJECTED,
        DAT_CONNECTION_EVENT_NON_PEER_REJECTED,
        DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR,
        DAT_CONNECTION_EVENT_BROKEN,
        DAT_CONNECTION_EVENT_TIMED_OUT,
        DAT_CONNECTION_EVENT_UNREACHABLE,
        DAT_IB_UD_CONNECTION_REJECT_EVENT,
        DAT_IB_UD_CONNECTION_ERROR_EVENT,
    ];
    named(number, names)
}

pub(super) fn transfer_fault(status: DAT_DTO_COMPLETION_STATUS) -> Fault {
    let names = names![
        DAT_DTO_ERR_FLUSHED,
        DAT_DTO_ERR_LOCAL_LENGTH,
        DAT_DTO_ERR_LOCAL_EP,
        DAT_DTO_ERR_LOCAL_PROTECTION,
        DAT_DTO_ERR_BAD_RESPONSE,
        DAT_DTO_ERR_REMOTE_ACCESS,
        DAT_DTO_ERR_REMOTE_RESPONDER,
        DAT_DTO_ERR_TRANSPORT,
        DAT_DTO_ERR_RECEIVER_NOT_READY,
        DAT_DTO_ERR_PARTIAL_PACKET,
    ];
    named(status, names)
}

macro_rules! names {
    ($($name:ident,)+) => { &[$(($name, stringify!($name))),+] };
}
use names;

fn named(number: u32, names: &[(u32, &str)]) -> Fault {
    let name = names.iter().find(|(known, _)| *known == number);
    let event = name.map_or_else(|| format!("uDAPL event {number:#x}"), |(_, name)| (*name).into());
    Fault::DatEvent { event }
}
