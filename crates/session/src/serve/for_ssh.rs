//! The server that ssh starts. It reads the key from standard input, announces where it listens on
//! standard output, and exits when standard input closes.

use std::io::{self, BufRead, Read, Write};
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::{process, thread};

use model::fault::errno::EADDRNOTAVAIL;
use model::job::Listening;
use model::machine::needs_scope;
use model::{Fault, Interrupt};
use protocol::Key;
use protocol::announcement::Announcement;

use super::{Server, ServerOptions};
use crate::ssh::EXIT_GRACE;

const MAX_KEY_BYTES: u64 = 4096;

/// Who will connect to a server that ssh started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SshClients {
    /// The machine that ssh came from, or a third node that reaches us by the same address.
    Owner,
    /// A node on another machine, though ssh came in by loopback. Only then does the server choose
    /// to listen on every address.
    ThirdNode,
    /// A cluster's coordinator, and all the other nodes.
    Cluster,
}

/// Runs `serve --for-ssh`. Returns whether all went well. It prints no errors, since the client is
/// told of each.
pub fn serve_for_ssh(port: u16, clients: SshClients, stop: Interrupt) -> bool {
    // This is the address of this host that ssh came in by.
    let address = std::env::var("SSH_CONNECTION").ok().and_then(|it| server_address(&it));
    let bound = receive_key(&stop).and_then(|key| {
        let options = |ip| match clients {
            SshClients::Cluster => ServerOptions::for_cluster(ip, port, key.clone()),
            _ => ServerOptions::for_owner(ip, port, key.clone()),
        };
        let bind = |ip| Server::bind(options(ip), stop.clone());
        match bind(address.filter(|_| clients != SshClients::ThirdNode)) {
            // Behind a proxy, SSH_CONNECTION may hold the proxy's address and not ours.
            Err(Fault::Call { errno: EADDRNOTAVAIL, .. }) => Ok((bind(None)?, None)),
            bound => Ok((bound?, address)),
        }
    });
    let said = match &bound {
        Ok((server, address)) => {
            Announcement::Listening(Listening { address: *address, port: server.address.port() })
        }
        Err(fault) => Announcement::Failed { fault: fault.clone() },
    };
    // If nobody reads our output, our input has closed too, and we are about to exit.
    let _ = io::stdout().write_all(said.to_line().as_bytes());
    bound.is_ok_and(|(server, _)| server.run(&|_| {}) == Ok(true))
}

/// Reads the key. From then on, the end of standard input sets `stop`, and soon ends the process.
fn receive_key(stop: &Interrupt) -> Result<Key, Fault> {
    let mut line = Vec::new();
    let read = io::stdin().lock().take(MAX_KEY_BYTES).read_until(b'\n', &mut line);
    read.map_err(|error| Fault::call("reading the key", error))?;
    let (key, _) = crate::key::from_text(&line, "ssh's standard input".into())?;
    let stop = stop.clone();
    let exit_with_input = move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        stop.store(true, Relaxed);
        // A test that is stuck in a call would never see `stop`.
        thread::sleep(EXIT_GRACE);
        process::exit(1)
    };
    thread::Builder::new()
        .spawn(exit_with_input)
        .map_err(|error| Fault::call("starting a thread", error))?;
    Ok(key)
}

/// Parses `SSH_CONNECTION`. A link-local address is left out: the client would need a scope to dial
/// it, and only its own name for us has one.
fn server_address(connection: &str) -> Option<IpAddr> {
    let address = connection.split_whitespace().nth(2)?.parse::<IpAddr>().ok()?.to_canonical();
    (!needs_scope(address) && !address.is_unspecified()).then_some(address)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn an_address_that_cannot_be_dialled_is_none() {
        for address in ["fe80::2%eth0", "fe80::2", "UNKNOWN", "0.0.0.0", ""] {
            assert_eq!(server_address(&format!("::1 50000 {address} 22")), None);
        }
        assert_eq!(server_address("fd00::1 50000 fd00::2 22"), "fd00::2".parse().ok());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_third_word_is_the_address(client in "[!-~]{1,20}", ip in 1u32.., mapped in "(::ffff:)?") {
            let ip = std::net::Ipv4Addr::from(ip);
            prop_assert_eq!(server_address(&format!("{client} 1 {mapped}{ip} 22")), Some(ip.into()));
            prop_assert_eq!(server_address(&client), None);
        }
    }
}
