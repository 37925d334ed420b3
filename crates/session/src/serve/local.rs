//! The server that a run with no HOST starts for itself.

use std::net::Ipv4Addr;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};

use model::{Fault, Interrupt};
use protocol::Key;

use super::{Server, ServerOptions};

/// On loopback only, with a key that never leaves this process. It ends when dropped.
pub struct LocalServer {
    pub port: u16,
    pub key: Key,
    stop: Interrupt,
    thread: Option<JoinHandle<()>>,
}

impl LocalServer {
    pub const ADDRESS: Ipv4Addr = Ipv4Addr::LOCALHOST;

    pub fn start() -> Result<Self, Fault> {
        let (key, stop) = (Key::new(&measure::random::<32>()), Interrupt::default());
        let options = ServerOptions::for_owner(Some(Self::ADDRESS.into()), 0, key.clone());
        let server = Server::bind(options, stop.clone())?;
        let port = server.address.port();
        // Whatever goes wrong reaches the user through the client.
        let thread =
            thread::Builder::new().name("server".into()).spawn(move || _ = server.run(&|_| {}));
        let thread = thread.map_err(|error| Fault::call("starting a thread", error))?;
        Ok(Self { port, key, stop, thread: Some(thread) })
    }
}

impl Drop for LocalServer {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
