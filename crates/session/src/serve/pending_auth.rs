//! Connections that have yet to prove the key. When there are too many the oldest is turned out,
//! so that idle ones cannot keep a real client from its turn.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use model::{Cause, Interrupt};

const ROOM: usize = 256;

#[derive(Default)]
pub(super) struct PendingAuth(Mutex<VecDeque<Arc<Waiter>>>);

#[derive(Default)]
pub(super) struct Waiter {
    pub evicted: Interrupt,
    pub why: OnceLock<Eviction>,
}

pub(super) struct Place<'a> {
    pending: &'a PendingAuth,
    pub waiter: Arc<Waiter>,
}

#[derive(Clone, Copy)]
pub(super) enum Eviction {
    LobbyFull,
    NoResources,
    Shutdown,
}

/// The line in the server's log.
impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self {
            Self::LobbyFull => format!("it was the oldest of {ROOM} that had not proved the key"),
            Self::NoResources => {
                "the server is out of files or threads, and it had not proved the key".into()
            }
            Self::Shutdown => return f.write_str("dropped: the server is shutting down"),
        };
        write!(f, "dropped to make room: {why} [{}]", Cause::SERVER_LIMIT)
    }
}

impl Waiter {
    fn evict(&self, why: Eviction) {
        _ = self.why.set(why);
        self.evicted.store(true, Relaxed);
    }
}

impl PendingAuth {
    pub fn enter(&self) -> Place<'_> {
        if self.0.lock().unwrap().len() >= ROOM {
            self.evict_oldest(Eviction::LobbyFull);
        }
        let waiter = Arc::<Waiter>::default();
        self.0.lock().unwrap().push_back(waiter.clone());
        Place { pending: self, waiter }
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().unwrap().is_empty()
    }

    pub fn evict_oldest(&self, why: Eviction) {
        if let Some(oldest) = self.0.lock().unwrap().pop_front() {
            oldest.evict(why);
        }
    }

    pub fn evict_all(&self) {
        self.0.lock().unwrap().drain(..).for_each(|waiter| waiter.evict(Eviction::Shutdown));
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.pending.0.lock().unwrap().retain(|waiter| !Arc::ptr_eq(waiter, &self.waiter));
    }
}
