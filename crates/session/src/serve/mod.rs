//! The other end: stays up, and runs whatever its clients plan, within its limits.

mod admission;
mod cluster_node;
mod connection;
mod for_ssh;
mod local;
mod pending_auth;
mod relay;

use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use admission::Admission;
pub use for_ssh::{SshClients, serve_for_ssh};
pub use local::LocalServer;
use measure::{PeerLink, StopFlags};
use model::limits::{Demand, Limits};
use model::serve_flags::ServeFlags;
use model::{Fault, Host, Interrupt, Machine, Observation, Role};
use pending_auth::{Eviction, PendingAuth};
use protocol::{Key, Message};

use crate::control::{ControlLink, greet_client};

/// A real client greets within a round trip.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ServerOptions {
    /// By default every address, IPv4 and IPv6.
    pub bind: Option<IpAddr>,
    pub port: u16,
    /// With none, anyone may come in.
    pub key: Option<Key>,
    pub limits: Limits,
    /// Stop after one client.
    pub once: bool,
    /// We started it, for one run of its owner's.
    pub is_temporary: bool,
}

impl ServerOptions {
    /// Limits protect a server from others. This one's only client is its owner.
    pub fn for_owner(bind: Option<IpAddr>, port: u16, key: Key) -> Self {
        let total = Demand { connections: u64::MAX, memory_bytes: u64::MAX, threads: u64::MAX };
        let limits = Limits { clients: 1, total, time_ns: u64::MAX };
        Self { bind, port, key: Some(key), limits, once: true, is_temporary: true }
    }

    /// The same for a node of the owner's cluster, whose clients are all the other nodes.
    pub fn for_cluster(bind: Option<IpAddr>, port: u16, key: Key) -> Self {
        let owners = Self::for_owner(bind, port, key);
        Self { once: false, limits: Limits { clients: u64::MAX, ..owners.limits }, ..owners }
    }
}

/// Takes one line for each thing worth knowing. The text may hold a peer's words.
pub type Log<'a> = &'a (dyn Fn(&str) + Sync);

pub struct Server {
    listener: TcpListener,
    /// Those of `listen_also`, until `run` takes them up.
    new_listeners: Mutex<Vec<TcpListener>>,
    pub address: SocketAddr,
    /// `None` if it is temporary.
    started_with: Option<ServeFlags>,
    key: Option<Key>,
    once: bool,
    admission: Admission,
    pending: PendingAuth,
    stop: Interrupt,
    any_failed: AtomicBool,
}

impl Server {
    /// Setting `stop` ends the server, and any tests that it is running.
    pub fn bind(options: ServerOptions, stop: Interrupt) -> Result<Self, Fault> {
        let (listener, address) = measure::net::listener(options.bind, options.port)?;
        let clients = if options.once { 1 } else { options.limits.clients };
        let ServerOptions { bind, once, limits, .. } = options;
        let flags =
            ServeFlags { bind, port: address.port(), once, open: options.key.is_none(), limits };
        Ok(Self {
            listener,
            new_listeners: Mutex::default(),
            started_with: (!options.is_temporary).then_some(flags),
            address,
            key: options.key,
            once: options.once,
            admission: Admission::new(Limits { clients, ..options.limits }),
            pending: PendingAuth::default(),
            stop,
            any_failed: false.into(),
        })
    }

    pub fn machine(&self) -> Result<Machine, Fault> {
        inventory::read_machine()
    }

    /// Only a temporary server on loopback does so. Any other keeps to what its user chose.
    fn listen_also(&self, addresses: &[IpAddr]) -> Result<(), Fault> {
        if self.started_with.is_none() && self.address.ip().is_loopback() {
            for &address in addresses.iter().filter(|it| !model::machine::needs_scope(**it)) {
                let (listener, _) = measure::net::listener(Some(address), self.address.port())?;
                self.new_listeners.lock().unwrap().push(listener);
            }
        }
        Ok(())
    }

    /// Serves until stopped. Returns whether every test succeeded.
    pub fn run(&self, log: Log<'_>) -> Result<bool, Fault> {
        let watch = &StopFlags::new(self.stop.clone())?;
        let mut is_tidy = true;
        thread::scope(|scope| {
            while watch.check().is_ok() {
                for listener in self.new_listeners.lock().unwrap().drain(..) {
                    let _ = thread::Builder::new().spawn_scoped(scope, move || {
                        while watch.check().is_ok() {
                            self.accept(&listener, watch, scope, log);
                        }
                    });
                }
                if self.accept(&self.listener, watch, scope, log) {
                    is_tidy = false;
                    continue;
                }
                measure::connect::transport::DaplTransport::free_abandoned();
                if !is_tidy && self.pending.is_empty() && self.admission.is_empty() {
                    inventory::return_free_memory();
                    is_tidy = true;
                }
            }
            self.pending.evict_all();
        });
        Ok(!self.any_failed.load(Relaxed))
    }

    /// Waits a moment for a client, and gives it a thread. Returns whether one came.
    fn accept<'scope>(
        &'scope self,
        listener: &TcpListener,
        watch: &StopFlags,
        scope: &'scope thread::Scope<'scope, '_>,
        log: Log<'scope>,
    ) -> bool {
        if !watch.sleep(&[listener.as_fd()]) {
            return false;
        }
        let started = listener.accept().and_then(|(stream, peer)| {
            let (place, peer) = (self.pending.enter(), peer.ip().to_canonical());
            thread::Builder::new().spawn_scoped(scope, move || {
                let log = |line: &str| log(&format!("{peer}: {line}"));
                if let Err(fault) = self.receive(stream, place, &log) {
                    log(&format!("dropped: {}", with_cause(&fault, None)));
                }
            })
        });
        if started.is_err_and(|error| error.kind() != std::io::ErrorKind::WouldBlock) {
            // Out of files or threads. Those who have proved nothing give way first.
            self.pending.evict_oldest(Eviction::NoResources);
            watch.sleep(&[]);
        }
        true
    }

    /// Serves the other end of a connection that we made, until it hangs up.
    pub fn serve_link(&self, link: &ControlLink) -> Result<(), Fault> {
        connection::ClientConnection { server: self, link, log: &|_| {} }.run()
    }

    fn receive(
        &self,
        stream: TcpStream,
        place: pending_auth::Place<'_>,
        log: Log<'_>,
    ) -> Result<(), Fault> {
        let greeted =
            greet_client(stream, self.key.as_ref(), GREETING_TIMEOUT, &place.waiter.evicted);
        // The greeting takes an eviction for a signal.
        if let (Err(Fault::Interrupted), Some(why)) = (&greeted, place.waiter.why.get()) {
            log(&why.to_string());
            return Ok(());
        }
        let link = ControlLink::new(greeted?, GREETING_TIMEOUT, self.stop.clone())?;
        let served = self.admission.seat().and_then(|_seat| {
            drop(place);
            let served = connection::ClientConnection { server: self, link: &link, log }.run();
            self.stop.fetch_or(self.once, Relaxed);
            served
        });
        if let Err(fault) = &served {
            let _ = link.send(&Message::Refused { fault: fault.clone() });
        }
        served
    }
}

/// For the log, with the name that a report would give it.
fn with_cause(fault: &Fault, machine: Option<&Machine>) -> String {
    let (role, host) = (Role::Server, machine.map(|it| Host::new(Role::Server, it, None, None)));
    let context = diagnose::RunContext { hosts: host.as_slice(), ..Default::default() };
    let cause =
        diagnose::cause_of_fault(&Observation { role, fault: fault.clone(), count: 1 }, &context);
    format!("{fault} [{cause}]")
}
