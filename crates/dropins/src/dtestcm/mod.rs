//! A replacement for uDAPL's dtestcm, which times many connections. Its manual is
//! `docs/dtestcm.md`.

mod adapter;
mod client;
mod results;
mod run;
mod server;
mod side_channel;

use std::time::Duration;

use measure::{Progress, StopFlags};
use model::{Fault, Finding, Interrupt, QpType, Role};
use protocol::dtestcm::DtestcmFlags;

use self::run::DtestcmRun;
use crate::Console;

/// The stock program's default for `-P`. Few machines have such an entry, so where it is unusable,
/// a port is chosen without dat.conf.
pub const DEFAULT_PROVIDER: &str = "ofa-v2-ib0";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time that we allow the other end for each endpoint. It is several times what one takes.
const TIME_TO_PREPARE_ONE: Duration = Duration::from_millis(5);

/// The flags of one end.
#[derive(Debug, Clone)]
pub struct DtestcmOptions {
    /// `-h`: the server, if this end is the client.
    pub host: Option<String>,
    /// `-P`: the name of an entry in dat.conf.
    pub provider: String,
    /// UD with `-u`, and otherwise RC.
    pub qp_type: QpType,
    /// `-c`: how many connections to make.
    pub count: u32,
    /// `-b`: how many connections may be under way at once.
    pub burst: u32,
    /// `-p`: the first connection qualifier, which is uDAPL's word for a port.
    pub port: u32,
    /// `-m`: use a qualifier for each connection of a burst.
    pub many_listeners: bool,
    /// `-w`: sleep until an event comes, and do not poll.
    pub wait: bool,
    /// `-d`: how long to keep the connections open once all are made.
    pub delay: Duration,
    /// `-v`: also print each phase, and the times of each step.
    pub verbose: bool,
    /// `--timeout`: how long the other end may be silent, and how long a server waits for a client.
    /// Without it, the first is 10 s and the second has no limit.
    pub timeout: Option<Duration>,
}

impl DtestcmOptions {
    /// Refuses flags that cannot work together. The error is a message for the user.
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

    fn answer_timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// The first answer may take longer, because the other end is silent while it makes its
    /// endpoints.
    fn first_answer_timeout(&self) -> Duration {
        self.answer_timeout() + TIME_TO_PREPARE_ONE * self.count
    }

    fn flags(&self, direct: bool) -> DtestcmFlags {
        DtestcmFlags {
            qp_type: self.qp_type,
            direct,
            count: self.count,
            first_port: self.port,
            ports: self.listeners(),
            delay_ms: self.delay.as_millis().try_into().unwrap_or(u32::MAX),
        }
    }
}

/// Runs one end of the test. `Ok` has the findings that bear on its figures, and `Err` those that
/// say why it failed.
pub fn run(
    options: &DtestcmOptions,
    interrupt: Interrupt,
    progress: &Progress,
    console: &dyn Console,
) -> Result<Vec<Finding>, Vec<Finding>> {
    let explain = |fault: Fault| vec![diagnose::explain_fault(options.role(), fault)];
    let stop = &StopFlags::new(interrupt.clone()).map_err(explain)?;
    let machine = &inventory::read_machine().map_err(explain)?;
    let ports = inventory::PortsWatch::start(machine.active_ports());
    let run =
        DtestcmRun { options, machine, ports, used_cm: false.into(), stop, progress, console };
    let measured = match &options.host {
        Some(host) => client::run(&run, host, &interrupt),
        None => server::run(&run),
    };
    run.finish(measured)
}
