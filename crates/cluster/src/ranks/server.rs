//! The server that each rank runs for the other nodes' tests.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use model::machine::needs_scope;
use model::{Fault, Interrupt};
use protocol::Key;
use session::serve::{Server, ServerOptions};

/// Listens on a free port of `address`. The server runs until `stop` is set.
pub(super) fn bind(address: IpAddr, key: &Key, stop: &Interrupt) -> Result<Server, Fault> {
    // Other ranks cannot use our scope for a link-local address. They will look up our name
    // instead, so the server must listen on every address.
    let address = Some(address).filter(|&it| !needs_scope(it));
    Server::bind(ServerOptions::for_cluster(address, 0, key.clone()), stop.clone())
}

/// Runs the server on another thread for as long as `work` takes.
pub(super) fn run_during<T>(
    server: &Server,
    stop: &Interrupt,
    work: impl FnOnce() -> Result<T, Fault>,
) -> Result<T, Fault> {
    thread::scope(|scope| {
        let spawned = thread::Builder::new().spawn_scoped(scope, || server.run(&|_| {}));
        spawned.map_err(|error| Fault::call("starting a thread", error))?;
        let done = work();
        stop.store(true, Relaxed);
        done
    })
}
