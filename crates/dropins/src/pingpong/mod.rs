//! A replacement for rdma-core's pingpong programs, which time round trips. Its manual is
//! `docs/pingpong.md`.

mod choice;
mod side_channel;

use std::time::Duration;

use diagnose::{DropInFailure, explain_fault};
use inventory::PortsWatch;
use measure::StopFlags;
use measure::transfer::pingpong::{PingpongEndpoint, PingpongSettings};
use model::{Fault, Finding, Interrupt, Machine, QpType};
use protocol::pingpong::PingpongRecord;
use side_channel::SideChannel;

use crate::Console;

/// The flags of one end.
#[derive(Debug, Clone)]
pub struct PingpongOptions {
    /// The server, if this end is the client.
    pub host: Option<String>,
    /// `-p`: the port of the side channel.
    pub tcp_port: u16,
    /// `-d`: the RDMA device. Without it, one is chosen.
    pub device: Option<String>,
    /// `-i`: the device's port. Without it, one is chosen.
    pub device_port: Option<u8>,
    /// `-g`: the GID to use. Without it, one is chosen where the port needs one.
    pub gid_index: Option<u8>,
    /// The flags that the timed loop needs.
    pub settings: PingpongSettings,
    /// How long a server waits for its client. By default it waits for ever.
    pub client_timeout: Option<Duration>,
}

/// Runs one end. `Ok` has the findings that bear on its figures, and `Err` those that say why it
/// failed.
pub fn run(
    options: &PingpongOptions,
    interrupt: Interrupt,
    console: &dyn Console,
) -> Result<Vec<Finding>, Vec<Finding>> {
    let role = options.settings.role;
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

/// Swaps addresses, runs the round trips and prints the figures. It sets `in_use` once the port is
/// chosen, so that the caller can read its counters after a failure too.
fn exchange<'a>(
    options: &PingpongOptions,
    machine: &'a Machine,
    interrupt: Interrupt,
    console: &dyn Console,
    in_use: &mut Option<PortsWatch<'a>>,
) -> Result<(), Fault> {
    let (settings, stop) = (options.settings, &StopFlags::new(interrupt.clone())?);
    // Try the choice before any waiting, so that a wrong device or size is reported at once.
    choice::choose(options, machine, None, None)?;
    let (channel, theirs) = match &options.host {
        Some(host) => {
            let stream =
                session::control::dial(host, options.tcp_port, settings.timeout, &interrupt)?;
            (SideChannel::new(stream, options)?, None)
        }
        None => SideChannel::accept(options, stop, console)
            .map(|(channel, record)| (channel, Some(record)))?,
    };
    let port = choice::choose(options, machine, Some(channel.local_ip()?), theirs.as_ref())?;
    if options.device.is_none() || options.gid_index.is_none() && port.gid.is_some() {
        let gid = port.gid.as_ref().map(|gid| format!(", {gid}")).unwrap_or_default();
        console.note(&format!("Using {}{gid}.", port.name));
    }
    *in_use = Some(PortsWatch::start(machine.port(&port.name).into_iter()));
    let mut endpoint = PingpongEndpoint::open(settings, port.clone())?;
    let ours = endpoint.record();
    // The stock UD program has a colon here.
    let mark = if settings.qp_type == QpType::Ud { ':' } else { ',' };
    console.line(&address_line("local address: ", &ours, mark));
    let theirs = match theirs {
        Some(theirs) => {
            endpoint.connect(&theirs).and_then(|()| channel.exchange_as_server(&ours, stop))?;
            theirs
        }
        None => {
            let theirs = channel.exchange_as_client(&ours, stop)?;
            choice::check_peer_gid(&port, &theirs, machine)?;
            endpoint.connect(&theirs)?;
            theirs
        }
    };
    console.line(&address_line("remote address:", &theirs, ','));

    let (iterations, time, ended) = endpoint.run(stop);
    if ended.is_ok() || ended == Err(Fault::Interrupted) && iterations > 0 {
        let bytes = 2 * settings.bytes as u128 * u128::from(iterations);
        let seconds = time.as_secs_f64();
        let (rate, each) = (bytes as f64 * 8e-6 / seconds, seconds * 1e6 / iterations as f64);
        let partial = if ended.is_ok() { "" } else { " (partial)" };
        let took = format!("in {seconds:.2} seconds");
        console.line(&format!("{bytes} bytes {took} = {rate:.2} Mbit/sec{partial}"));
        console.line(&format!("{iterations} iters {took} = {each:.2} usec/iter{partial}"));
    } else if iterations > 0 {
        console.note(&format!("{iterations} of {} exchanges had been made.", settings.iterations));
    }
    ended
}

fn address_line(whose: &str, record: &PingpongRecord, mark: char) -> String {
    let PingpongRecord { lid, qpn, first_psn, gid } = record;
    format!("  {whose} LID {lid:#06x}, QPN {qpn:#08x}, PSN {first_psn:#08x}{mark} GID {gid}")
}
