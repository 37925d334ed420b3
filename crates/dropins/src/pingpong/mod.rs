//! rdma-core's pingpong programs, with their flags, lines and wire format. `docs/pingpong.md` is the
//! manual.

mod choice;
mod side_channel;

use std::time::Duration;

use diagnose::{DropInFailure, explain_fault};
use inventory::PortsWatch;
use measure::StopFlags;
use measure::transfer::pingpong::PingpongEndpoint;
pub use measure::transfer::pingpong::PingpongSettings;
use model::{Fault, Finding, Interrupt, Machine, QpType};
pub use protocol::pingpong::PORT;
use protocol::pingpong::Record;
use side_channel::SideChannel;

use crate::Console;

#[derive(Debug, Clone)]
pub struct Options {
    /// The server, if this end is the client.
    pub host: Option<String>,
    pub tcp_port: u16,
    pub device: Option<String>,
    pub device_port: Option<u8>,
    pub gid_index: Option<u8>,
    pub terms: PingpongSettings,
    /// By default a server waits for its client for ever.
    pub client_timeout: Option<Duration>,
}

/// Runs one end. Returns what bears on its figures, or why it failed.
pub fn run(
    options: &Options,
    interrupt: Interrupt,
    console: &dyn Console,
) -> Result<Vec<Finding>, Vec<Finding>> {
    let role = options.terms.role;
    let machine = inventory::read_machine().map_err(|fault| vec![explain_fault(role, fault)])?;
    let mut in_use = None;
    let ended = exchange(options, &machine, interrupt, console, &mut in_use);
    let failure = if in_use.is_some() { DropInFailure::Pingpong } else { DropInFailure::Fault };
    let run = crate::finished_run(role, &machine, &in_use.unwrap_or_default(), false);
    match ended {
        Ok(()) => Ok(run.notes()),
        Err(fault) => Err(run.explain(failure(fault), Vec::new())),
    }
}

fn exchange<'a>(
    options: &Options,
    machine: &'a Machine,
    interrupt: Interrupt,
    console: &dyn Console,
    in_use: &mut Option<PortsWatch<'a>>,
) -> Result<(), Fault> {
    let (terms, watch) = (options.terms, &StopFlags::new(interrupt.clone())?);
    // Ahead of any waiting, so that a wrong device or size is said at once.
    choice::choose(options, machine, None, None)?;
    let (channel, theirs) = match &options.host {
        Some(name) => (SideChannel::dial(name, options, &interrupt)?, None),
        None => SideChannel::accept(options, watch, console)
            .map(|(channel, record)| (channel, Some(record)))?,
    };
    let port = choice::choose(options, machine, Some(channel.local_ip()?), theirs.as_ref())?;
    if options.device.is_none() || options.gid_index.is_none() && port.gid.is_some() {
        let gid = port.gid.as_ref().map(|gid| format!(", {gid}")).unwrap_or_default();
        console.note(&format!("Using {}{gid}.", port.name));
    }
    *in_use = Some(PortsWatch::start(machine.port(&port.name).into_iter()));
    let mut endpoint = PingpongEndpoint::open(terms, port.clone())?;
    let ours = endpoint.record();
    // The stock UD program has a colon here.
    console.line(&address_line(
        "local address: ",
        &ours,
        if terms.qp_type == QpType::Ud { ':' } else { ',' },
    ));
    let theirs = match theirs {
        Some(theirs) => {
            endpoint.connect(&theirs).and_then(|()| channel.answer(&ours, watch))?;
            theirs
        }
        None => {
            let theirs = channel.ask(&ours, watch)?;
            choice::check_partner(&port, &theirs, machine)?;
            endpoint.connect(&theirs)?;
            theirs
        }
    };
    console.line(&address_line("remote address:", &theirs, ','));

    let (iterations, time, ended) = endpoint.run(watch);
    if ended.is_ok() || ended == Err(Fault::Interrupted) && iterations > 0 {
        let (bytes, seconds) =
            (2 * terms.bytes as u128 * u128::from(iterations), time.as_secs_f64());
        let partial = if ended.is_ok() { "" } else { " (partial)" };
        console.line(&format!(
            "{bytes} bytes in {seconds:.2} seconds = {:.2} Mbit/sec{partial}",
            bytes as f64 * 8e-6 / seconds
        ));
        console.line(&format!(
            "{iterations} iters in {seconds:.2} seconds = {:.2} usec/iter{partial}",
            seconds * 1e6 / iterations as f64
        ));
    } else if iterations > 0 {
        console.note(&format!("{iterations} of {} exchanges had been made.", terms.iterations));
    }
    ended
}

fn address_line(whose: &str, record: &Record, mark: char) -> String {
    let Record { lid, qpn, first_psn, gid } = record;
    format!("  {whose} LID {lid:#06x}, QPN {qpn:#08x}, PSN {first_psn:#08x}{mark} GID {gid}")
}
