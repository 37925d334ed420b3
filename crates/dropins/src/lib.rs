//! Replacements for uDAPL's `dtestcm` and for rdma-core's pingpong programs.
//!
//! Each drop-in takes the flags of the stock program, prints the same lines and uses the same wire
//! format. So scripts keep working, and either end may be the stock program. What the drop-ins add
//! is a choice of port, a deadline on every wait, and a diagnosis when they fail.
//!
//! - [`dtestcm::run`] times connections, as its [`DtestcmOptions`](dtestcm::DtestcmOptions) say.
//! - [`pingpong::run`] times round trips, as its [`PingpongOptions`](pingpong::PingpongOptions) say.
//! - Both print through a [`Console`], and return the findings of [`DropInRun`].
//!
//! The ends swap their addresses over a TCP connection, the side channel, whose bytes are defined
//! in `protocol`. The timed loops are in `measure`. The crate is internal to rdmalens.

#![warn(missing_docs)]

pub mod dtestcm;
pub mod pingpong;

use diagnose::DropInRun;
use inventory::PortsWatch;
use model::{Host, Machine, Role};

/// Where a drop-in prints. Each call gives one line, without its newline. The line must be written
/// at once, because scripts wait for some lines before they start the other end.
pub trait Console {
    /// Prints a line that the stock program has on standard output. It must not be wrapped or
    /// reformatted, because scripts parse it.
    fn line(&self, text: &str);
    /// Prints a line that the stock program does not have, such as a choice made for the user. It
    /// must not go to standard output.
    fn note(&self, text: &str);
}

/// Reads the watched ports again after a run, and gathers what `diagnose` needs.
fn finished_run<'a>(
    role: Role,
    machine: &Machine,
    ports: &PortsWatch<'a>,
    used_cm: bool,
) -> DropInRun<'a> {
    let (host, rises) = (Host::new(role, machine, None, None), ports.changes(None));
    let port_fault = ports.fault(&rises, used_cm);
    DropInRun { host, ports: ports.ports(), rises, port_fault, used_cm }
}
