//! The end of a run whose ranks all exit with rank 0's verdict.
//!
//! torchrun and Kubernetes give each node its own exit status, and a node whose rank succeeds goes on
//! to the job's next step. But they may also end the whole job as soon as one rank fails. So every
//! rank must fail if the run does, and none may do so before rank 0 has delivered the report.

use std::net::TcpListener;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use measure::PeerLink;
use model::Interrupt;
use protocol::Message;
use session::control::{ControlLink, dial};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How often a rank that is out of the run looks whether rank 0 is still there, and for how long.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_PROBING: Duration = Duration::from_secs(3600);

/// The other ranks, which wait until rank 0 has delivered its report. There are none if the nodes
/// are not ranks, or if their launcher needs no verdict from them.
#[derive(Default)]
pub struct WaitingRanks {
    links: Vec<ControlLink>,
    /// Dropping this closes rank 0's port, which the ranks without a link are watching.
    _open_port: Option<OpenPort>,
}

impl WaitingRanks {
    pub(super) fn new(links: Vec<ControlLink>, port: OpenPort) -> Self {
        Self { links, _open_port: Some(port) }
    }

    /// Tells the ranks whether the run succeeded, and lets them exit.
    pub fn release(self, ok: bool) {
        let told = self.links.iter().filter(|link| link.send(&Message::Verdict { ok }).is_ok());
        let (told, start) = (Vec::from_iter(told), Instant::now());
        // Each rank closes its link when it has the verdict. If we closed first, a lost packet might
        // never be sent again, and that rank would fail after a good run.
        for link in told {
            while link.stop_flags().connection_lost().is_none() && start.elapsed() < link.timeout()
            {
                thread::sleep(POLL_INTERVAL);
            }
        }
    }
}

/// Keeps rank 0's port answering after the ranks have met, until this is dropped. Each connection
/// is closed at once.
pub(super) struct OpenPort {
    _keeps_open: Sender<()>,
}

impl OpenPort {
    /// `listener` must not block.
    pub fn new(listener: TcpListener) -> Self {
        let (keeps_open, dropped) = mpsc::channel();
        // If no thread can be started, the port closes, and the ranks that watch it exit early.
        let _ = thread::Builder::new().spawn(move || {
            while dropped.recv_timeout(PROBE_INTERVAL / 4) == Err(RecvTimeoutError::Timeout) {
                while listener.accept().is_ok() {}
            }
        });
        Self { _keeps_open: keeps_open }
    }
}

/// For a rank that will get no verdict, because it has another key or was dropped from the run:
/// waits until rank 0's port has closed.
pub(super) fn wait_for_rank_zero_to_end(
    (host, port): &(String, u16),
    timeout: Duration,
    interrupt: &Interrupt,
) {
    let start = Instant::now();
    while start.elapsed() < LONGEST_PROBING && dial(host, *port, timeout, interrupt).is_ok() {
        thread::sleep(PROBE_INTERVAL);
    }
}
