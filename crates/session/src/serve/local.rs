//! The server that a run with no HOST starts for itself.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use model::{Fault, Interrupt};
use protocol::Key;

use super::{Server, ServerOptions};

/// A server on a thread of this process. It listens only on loopback, and its key never leaves the
/// process. Dropping it stops it.
pub(crate) struct LocalServer {
    pub address: SocketAddr,
    pub key: Key,
    stop: Interrupt,
    thread: Option<JoinHandle<()>>,
}

impl LocalServer {
    pub fn start() -> Result<Self, Fault> {
        let (key, stop) = (Key::new(&measure::random::<32>()), Interrupt::default());
        let options = ServerOptions::for_owner(Some(Ipv4Addr::LOCALHOST.into()), 0, key.clone());
        let server = Server::bind(options, stop.clone())?;
        let address = server.address;
        // It needs no log, since the client reports whatever goes wrong.
        let thread =
            thread::Builder::new().name("server".into()).spawn(move || _ = server.run(&|_| {}));
        let thread = thread.map_err(|error| Fault::call("starting a thread", error))?;
        Ok(Self { address, key, stop, thread: Some(thread) })
    }
}

impl Drop for LocalServer {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
