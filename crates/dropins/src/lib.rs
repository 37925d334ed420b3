//! Replacements for dtestcm and the pingpong programs.

pub mod dtestcm;
pub mod pingpong;

use diagnose::DropInRun;
use inventory::PortsWatch;
use model::{Host, Machine, Role};

/// Where a drop-in's words go, a line at a time and as they come.
pub trait Console {
    /// What the stock program prints to standard output.
    fn line(&self, text: &str);
    /// What it has no line for, such as a choice made for the user.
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
