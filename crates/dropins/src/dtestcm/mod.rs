//! uDAPL's dtestcm, with its flags, lines and wire format, on the connect engine.
//! `docs/dtestcm.md` is the manual.

mod adapter;
mod client;
mod door;
mod lines;
mod run;
mod server;

use std::time::Duration;

use measure::{Progress, StopFlags};
use model::{Fault, Finding, Interrupt, QpType, Role};
use protocol::dtestcm::Terms;
pub use protocol::dtestcm::{MOST_NAME_BYTES, is_sendable};

use self::run::Run;
use crate::Console;

pub const DEFAULT_PROVIDER: &str = "ofa-v2-ib0";
const DEFAULT_SILENCE: Duration = Duration::from_secs(10);
/// Several times what making one endpoint takes.
const TIME_TO_PREPARE_ONE: Duration = Duration::from_millis(5);

#[derive(Debug, Clone)]
pub struct Options {
    /// The server, if this end is the client.
    pub host: Option<String>,
    pub provider: String,
    pub qp_type: QpType,
    pub count: u32,
    pub burst: u32,
    /// The connection qualifier.
    pub port: u32,
    pub many_listeners: bool,
    pub wait: bool,
    /// Between the last connection and closing.
    pub delay: Duration,
    pub verbose: bool,
    /// The longest silence from the other end, and the longest that a server waits for a client.
    pub timeout: Option<Duration>,
}

impl Options {
    /// Refuses what cannot work.
    pub fn validate(&self) -> Result<(), String> {
        let last = u64::from(self.port) + u64::from(self.listeners()) - 1;
        if self.port <= 0xffff && last > 0xffff {
            return Err(format!("-p {} with -m and -b goes past port 65535", self.port));
        }
        Ok(())
    }

    fn role(&self) -> Role {
        if self.host.is_some() { Role::Client } else { Role::Server }
    }

    fn window(&self) -> u32 {
        self.burst.min(self.count)
    }

    fn listeners(&self) -> u32 {
        if self.many_listeners { self.window() } else { 1 }
    }

    fn silence(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_SILENCE)
    }

    /// The other end says nothing while it makes its endpoints.
    fn silence_while_preparing(&self) -> Duration {
        self.silence() + TIME_TO_PREPARE_ONE * self.count
    }

    fn terms(&self, direct: bool) -> Terms {
        Terms {
            qp_type: self.qp_type,
            direct,
            count: self.count,
            first_port: self.port,
            ports: self.listeners(),
            delay_ms: self.delay.as_millis().try_into().unwrap_or(u32::MAX),
        }
    }
}

/// Runs one end of the test. Returns what bears on its figures, or why it failed.
pub fn run(
    options: &Options,
    interrupt: Interrupt,
    progress: &Progress,
    console: &dyn Console,
) -> Result<Vec<Finding>, Vec<Finding>> {
    let alone = |fault: Fault| vec![diagnose::explain_fault(options.role(), fault)];
    let watch = &StopFlags::new(interrupt.clone()).map_err(alone)?;
    let machine = &inventory::read_machine().map_err(alone)?;
    let ports = inventory::PortsWatch::start(machine.active_ports());
    let run = Run { options, machine, ports, used_cm: false.into(), watch, progress, console };
    let measured = match &options.host {
        Some(host) => client::run(&run, host, &interrupt),
        None => server::run(&run),
    };
    run.conclude(measured)
}
