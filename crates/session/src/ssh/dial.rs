//! Dials a server that ssh started.

use std::net::TcpStream;
use std::time::Duration;

use model::job::Listening;
use model::text::user_and_host;
use model::{Fault, Interrupt};

use crate::control;

/// Tries the address that ssh came in by, since only ssh knows what an alias stands for. If that
/// fails, it tries the host's name, which is what works through NAT.
pub fn dial(
    host: &str,
    Listening { address, port }: Listening,
    timeout: Duration,
    interrupt: &Interrupt,
) -> Result<TcpStream, Fault> {
    let (_, name) = user_and_host(host);
    let dial = |host: &str| control::dial(host, port, timeout, interrupt);
    let Some(address) = address.map(|it| it.to_string()).filter(|it| it != name) else {
        return dial(name);
    };
    match dial(&address) {
        Err(first @ Fault::Dial { .. }) => {
            dial(name).map_err(|second| if second == Fault::Interrupted { second } else { first })
        }
        dialled => dialled,
    }
}
