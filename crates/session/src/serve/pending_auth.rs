//! The connections that have not proved the key yet. When there are too many, the oldest is dropped,
//! so that idle connections cannot keep a real client out.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use model::{Cause, Interrupt};

const MAX_PENDING: usize = 256;

#[derive(Default)]
pub(super) struct PendingAuth(Mutex<VecDeque<Arc<PendingConnection>>>);

#[derive(Default)]
pub(super) struct PendingConnection {
    /// Setting it ends the handshake, as a signal would.
    pub evicted: Interrupt,
    pub why: OnceLock<Eviction>,
}

/// Keeps a connection in the list until it is dropped.
pub(super) struct PendingEntry<'a> {
    pending: &'a PendingAuth,
    pub connection: Arc<PendingConnection>,
}

/// Why a connection was dropped before it had proved the key.
#[derive(Clone, Copy)]
pub(super) enum Eviction {
    TooMany,
    NoResources,
    Shutdown,
}

/// Writes the line for the server's log.
impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self {
            Self::TooMany => {
                format!("it was the oldest of {MAX_PENDING} that had not proved the key")
            }
            Self::NoResources => {
                "the server is out of files or threads, and it had not proved the key".into()
            }
            Self::Shutdown => return f.write_str("dropped: the server is shutting down"),
        };
        write!(f, "dropped to make room: {why} [{}]", Cause::SERVER_LIMIT)
    }
}

impl PendingConnection {
    fn evict(&self, why: Eviction) {
        _ = self.why.set(why);
        self.evicted.store(true, Relaxed);
    }
}

impl PendingAuth {
    pub fn enter(&self) -> PendingEntry<'_> {
        if self.0.lock().unwrap().len() >= MAX_PENDING {
            self.evict_oldest(Eviction::TooMany);
        }
        let connection = Arc::<PendingConnection>::default();
        self.0.lock().unwrap().push_back(connection.clone());
        PendingEntry { pending: self, connection }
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
        self.0.lock().unwrap().drain(..).for_each(|it| it.evict(Eviction::Shutdown));
    }
}

impl Drop for PendingEntry<'_> {
    fn drop(&mut self) {
        self.pending.0.lock().unwrap().retain(|it| !Arc::ptr_eq(it, &self.connection));
    }
}
