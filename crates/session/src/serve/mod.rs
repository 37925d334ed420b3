//! The end that waits for clients, and runs whatever tests they ask for within its limits.
//!
//! [`Server`] gives each connection a thread. For `--from` and for `cluster`, that thread also acts as
//! the client of a third node.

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
pub(crate) use local::LocalServer;
use measure::StopFlags;
use model::limits::{Demand, Limits};
use model::machine::needs_scope;
use model::serve_flags::ServeFlags;
use model::{Fault, Host, Interrupt, Machine, Observation, Role};
use pending_auth::{Eviction, PendingAuth};
use protocol::Key;

use crate::control::{ControlLink, greet_client};

/// The time allowed for the handshake. A real client needs only a few round trips.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

/// Where a [`Server`] listens, and whom it serves.
pub struct ServerOptions {
    /// With none, it listens on every address, IPv4 and IPv6.
    pub bind: Option<IpAddr>,
    /// With 0, it takes any free port.
    pub port: u16,
    /// The key that clients must prove. With none, the server is open to anyone.
    pub key: Option<Key>,
    /// The most that clients may ask for.
    pub limits: Limits,
    /// Whether it stops after one client.
    pub once: bool,
    /// Whether rdmalens started it for one run. If not, a user started it by hand.
    pub is_temporary: bool,
}

impl ServerOptions {
    /// A temporary server for one client. It has no limits, since that client is its own user.
    fn for_owner(bind: Option<IpAddr>, port: u16, key: Key) -> Self {
        let total = Demand { connections: u64::MAX, memory_bytes: u64::MAX, threads: u64::MAX };
        let limits = Limits { clients: 1, total, time_ns: u64::MAX };
        Self { bind, port, key: Some(key), limits, once: true, is_temporary: true }
    }

    /// A temporary server for a node of a cluster. It has no limits, and serves all the other nodes.
    pub fn for_cluster(bind: Option<IpAddr>, port: u16, key: Key) -> Self {
        let owners = Self::for_owner(bind, port, key);
        Self { once: false, limits: Limits { clients: u64::MAX, ..owners.limits }, ..owners }
    }
}

/// Is called with each line of the server's log. A line may hold text from a peer, so it must be
/// made safe before it is shown.
pub type ServerLog<'a> = &'a (dyn Fn(&str) + Sync);

/// A listening server. It serves nobody until [`run`](Self::run) is called.
pub struct Server {
    listener: TcpListener,
    /// The listeners that `listen_also` has opened, and that `run` has not given a thread yet.
    new_listeners: Mutex<Vec<TcpListener>>,
    /// Where it listens, with the port that it really got.
    pub address: SocketAddr,
    /// Is sent to clients, for their advice. A temporary server has none.
    started_with: Option<ServeFlags>,
    key: Option<Key>,
    once: bool,
    admission: Admission,
    pending: PendingAuth,
    stop: Interrupt,
    any_failed: AtomicBool,
}

/// A connection whose handshake is done, with the server that serves it and the log for its lines.
struct ClientConnection<'a> {
    server: &'a Server,
    link: &'a ControlLink,
    log: ServerLog<'a>,
}

impl Server {
    /// Starts to listen. Setting `stop` ends the server, and any tests that it is running.
    pub fn bind(options: ServerOptions, stop: Interrupt) -> Result<Self, Fault> {
        let (listener, address) = measure::net::listener(options.bind, options.port)?;
        let clients = if options.once { 1 } else { options.limits.clients };
        let ServerOptions { bind, once, limits, key, .. } = options;
        let flags = ServeFlags { bind, port: address.port(), once, open: key.is_none(), limits };
        Ok(Self {
            listener,
            new_listeners: Mutex::default(),
            started_with: (!options.is_temporary).then_some(flags),
            address,
            key,
            once,
            admission: Admission::new(Limits { clients, ..limits }),
            pending: PendingAuth::default(),
            stop,
            any_failed: false.into(),
        })
    }

    /// Reads the machine as it is now. Each new client gets a fresh description.
    pub fn machine(&self) -> Result<Machine, Fault> {
        inventory::read_machine()
    }

    /// An open server must not act as a client: anyone could then aim its traffic at another machine.
    fn key_for_third_node(&self) -> Result<&Key, Fault> {
        let refusal = || Fault::unsupported("an open server sends no traffic to a third node");
        self.key.as_ref().ok_or_else(refusal)
    }

    /// Adds listeners, but only to a temporary server on loopback. Any other server keeps to the
    /// address that its user chose.
    fn listen_also(&self, addresses: &[IpAddr]) -> Result<(), Fault> {
        if self.started_with.is_none() && self.address.ip().is_loopback() {
            for &address in addresses.iter().filter(|&&it| !needs_scope(it)) {
                let (listener, _) = measure::net::listener(Some(address), self.address.port())?;
                self.new_listeners.lock().unwrap().push(listener);
            }
        }
        Ok(())
    }

    /// Serves until stopped. Returns whether every test succeeded.
    pub fn run(&self, log: ServerLog<'_>) -> Result<bool, Fault> {
        let flags = &StopFlags::new(self.stop.clone())?;
        let mut is_trimmed = true;
        thread::scope(|scope| {
            while flags.check().is_ok() {
                for listener in self.new_listeners.lock().unwrap().drain(..) {
                    let _ = thread::Builder::new().spawn_scoped(scope, move || {
                        while flags.check().is_ok() {
                            self.accept(&listener, flags, scope, log);
                        }
                    });
                }
                if self.accept(&self.listener, flags, scope, log) {
                    is_trimmed = false;
                    continue;
                }
                measure::connect::transport::DaplTransport::free_abandoned();
                if !is_trimmed && self.pending.is_empty() && self.admission.is_empty() {
                    inventory::return_free_memory();
                    is_trimmed = true;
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
        flags: &StopFlags,
        scope: &'scope thread::Scope<'scope, '_>,
        log: ServerLog<'scope>,
    ) -> bool {
        if !flags.sleep(&[listener.as_fd()]) {
            return false;
        }
        let started = listener.accept().and_then(|(stream, peer)| {
            let (entry, peer) = (self.pending.enter(), peer.ip().to_canonical());
            thread::Builder::new().spawn_scoped(scope, move || {
                let log = |line: &str| log(&format!("{peer}: {line}"));
                if let Err(fault) = self.serve_stream(stream, entry, &log) {
                    log(&format!("dropped: {}", with_cause(&fault, None)));
                }
            })
        });
        if started.is_err_and(|error| error.kind() != std::io::ErrorKind::WouldBlock) {
            // We are out of files or threads. Connections that have not proved the key go first.
            self.pending.evict_oldest(Eviction::NoResources);
            flags.sleep(&[]);
        }
        true
    }

    /// Acts as the server on a connection that this end made, until the other end closes it.
    /// Returns whether the run succeeded, if the coordinator said so.
    pub fn serve_link(&self, link: &ControlLink) -> Result<Option<bool>, Fault> {
        ClientConnection { server: self, link, log: &|_| {} }.run()
    }

    /// Serves a connection that has just been accepted.
    fn serve_stream(
        &self,
        stream: TcpStream,
        entry: pending_auth::PendingEntry<'_>,
        log: ServerLog<'_>,
    ) -> Result<(), Fault> {
        let greeted =
            greet_client(stream, self.key.as_ref(), GREETING_TIMEOUT, &entry.connection.evicted);
        // An eviction ends the handshake with the same fault as a signal.
        if let (Err(Fault::Interrupted), Some(why)) = (&greeted, entry.connection.why.get()) {
            log(&why.to_string());
            return Ok(());
        }
        let link = ControlLink::new(greeted?, GREETING_TIMEOUT, self.stop.clone())?;
        let served = self.admission.admit_client().and_then(|_slot| {
            drop(entry);
            let served = ClientConnection { server: self, link: &link, log }.run().map(drop);
            self.stop.fetch_or(self.once, Relaxed);
            served
        });
        if let Err(fault) = &served {
            let _ = link.refuse(fault.clone());
        }
        served
    }
}

/// Describes a fault for the log, with the cause that a report would give it.
fn with_cause(fault: &Fault, machine: Option<&Machine>) -> String {
    let (role, host) = (Role::Server, machine.map(|it| Host::new(Role::Server, it, None, None)));
    let context = diagnose::RunContext { hosts: host.as_slice(), ..Default::default() };
    let cause =
        diagnose::cause_of_fault(&Observation { role, fault: fault.clone(), count: 1 }, &context);
    format!("{fault} [{cause}]")
}
