//! Profiles that are recorded on Linux.

mod command;
mod running;
pub(crate) mod timed;
mod unsampled;

pub use command::of_command;
use model::Machine;
use model::profile::Part;
pub use profile::linux::default_rate;
use profile::linux::{Access, Options, Sampler, Target, now_ns};
pub use running::{of_machine, of_process};

use super::{Settings, report};
use crate::counters::PortsWatch;

/// A recording of whatever this user may see.
struct Recording<'a> {
    machine: &'a Machine,
    ports: PortsWatch<'a>,
    access: Access,
    sampler: Option<Sampler>,
    missing: Vec<String>,
    rank: Option<u32>,
    start_ns: u64,
}

impl<'a> Recording<'a> {
    fn start(
        target: Target,
        settings: Settings,
        machine: &'a Machine,
        steady_ns: Box<dyn Fn(std::ops::Range<u64>) -> u64 + Send>,
    ) -> Self {
        let (Settings { sample_ns, map, rank, .. }, mut access) =
            (settings, Access::of_this_user());
        let (ports, mut missing) =
            (PortsWatch::start(machine.active_ports()), Vec::from_iter(access.lack()));
        let options = Options { target, access, sample_ns, map, wants_outside: true, steady_ns };
        let sampler =
            (access > Access::Nothing).then(|| Sampler::start(options)).and_then(|started| {
                started
                    .map_err(|error| {
                        (access, missing) = (Access::Nothing, vec![unsampled::why(&error)])
                    })
                    .ok()
            });
        Self { machine, ports, access, sampler, missing, rank, start_ns: now_ns() }
    }

    /// `device` is the one that the program is known to have used.
    fn finish(mut self, subject: String, device: Option<&str>) -> Part {
        let wall_ns = now_ns() - self.start_ns;
        let recorded = self.sampler.map(|sampler| sampler.finish(true)).transpose();
        let mut part = recorded
            .map_err(|error| self.missing.push(unsampled::why(&error)))
            .ok()
            .flatten()
            .unwrap_or_default();
        part.missing.splice(..0, self.missing);
        Part {
            host: self.machine.name.clone(),
            rank: self.rank,
            subject,
            wall_ns,
            counters: self.ports.changes(device),
            ..part
        }
    }
}

/// A profile needs no RDMA device, nor a spare file to find one with.
fn this_machine() -> Machine {
    inventory::read_machine().unwrap_or_default()
}
