//! The end that drives: reaches the server, chooses the path, runs each test, makes the report.

mod doctor;
mod over_ssh;
mod parts;
mod rail;
mod record;
mod report;
mod retest;
mod rows;
mod sequence;
mod task;
mod testing;

use std::time::Duration;

use measure::{PeerLink, Progress};
use model::job::Listening;
use model::{Fault, Interrupt, Job, Machine, Report, Role};
pub use over_ssh::OverSsh;
use protocol::{Key, Message, out_of_turn};
use record::Record;
pub(crate) use task::StartBarrier;
use testing::Tester;

use crate::control::{ControlLink, dial, greet_server};
use crate::path::{ConnectedMachine, MachinePair};
use crate::serve::LocalServer;

#[derive(Clone, Copy)]
pub enum KeyPolicy<'a> {
    /// The user's key, or none if the server is open.
    Users,
    /// This key, which the server must prove.
    Demand(&'a Key),
}

pub struct Client<'a> {
    pub keys: KeyPolicy<'a>,
    pub interrupt: &'a Interrupt,
    pub progress: &'a Progress,
}

/// A server that has said welcome.
struct Peer {
    link: ControlLink,
    machine: Machine,
    address: std::net::IpAddr,
}

impl Peer {
    fn sites<'a>(&'a self, ours: &'a Machine) -> MachinePair<'a> {
        MachinePair {
            client: ConnectedMachine { machine: ours, control: self.link.local.ip() },
            server: ConnectedMachine { machine: &self.machine, control: self.address },
        }
    }
}

impl Client<'_> {
    /// A failure is a report too.
    pub fn run(&self, job: &Job) -> Report {
        let mut record = Record::new(job, job.host.as_deref());
        if let Err(fault) = self.measure(job, &mut record) {
            record.fault(Role::Client, fault);
        }
        record.finish()
    }

    /// Has the server on `node` run the job, as the client of the job's host.
    pub fn run_from(&self, node: &str, job: &Job) -> Report {
        self.relay(node, None, job)
    }

    /// `started` is where the node's server is, if ssh started it.
    fn relay(&self, node: &str, started: Option<Listening>, job: &Job) -> Report {
        let mut record = Record::new(job, Some(node));
        let relayed = self.meet(node, job.port, started, self.keys, job, &mut record).and_then(
            |Peer { link, .. }| {
                self.progress.begin(format!("running on {node}"), 0);
                link.send(&Message::Relay {
                    job: Box::new(Job { from: Some(node.to_owned()), ..job.clone() }),
                })?;
                let answer = link.receive().or_else(|fault| {
                    link.send(&Message::Stop).map_err(|_| fault)?;
                    link.skip_to(Some)
                });
                match record.unless_refused(answer?)? {
                    Message::Relayed { report } => Ok(report.with_fallback_noted(job.path.via)),
                    _ => Err(out_of_turn()),
                }
            },
        );
        relayed.unwrap_or_else(|fault| {
            record.fault(Role::Client, fault);
            record.finish()
        })
    }

    fn measure(&self, job: &Job, record: &mut Record<'_>) -> Result<(), Fault> {
        let machine = inventory::read_machine()?;
        record.client = Some(machine.clone());
        if job.examine && job.host.is_none() {
            doctor::examine(None, record)?;
            if job.is_doctor() {
                return Ok(());
            }
        }
        let local;
        let peer = match &job.host {
            Some(host) => {
                let met = self.meet(host, job.port, job.ssh, self.keys, job, record);
                // What is wrong here is worth knowing even if the server cannot be reached.
                if job.is_doctor() || (job.examine && met.is_ok()) {
                    self.progress.begin("examining both ends", 0);
                    doctor::examine(met.as_ref().ok().map(|peer| &peer.link), record)?;
                }
                met?
            }
            None => {
                local = LocalServer::start()?;
                self.meet(
                    &LocalServer::ADDRESS.to_string(),
                    local.port,
                    None,
                    KeyPolicy::Demand(&local.key),
                    job,
                    record,
                )?
            }
        };
        let sites = peer.sites(&machine);
        if job.is_doctor() && sites.no_rdma_because().is_some() {
            return Ok(());
        }
        sequence::run(job, &Tester { link: &peer.link, sites, progress: self.progress }, record)
    }

    fn meet(
        &self,
        host: &str,
        port: u16,
        started: Option<Listening>,
        keys: KeyPolicy<'_>,
        job: &Job,
        record: &mut Record<'_>,
    ) -> Result<Peer, Fault> {
        let timeout = Duration::from_nanos(job.timeout_ns);
        self.progress.begin(format!("contacting {host}"), 0);
        let stream = match started {
            Some(listening) => crate::ssh::dial(host, listening, timeout, self.interrupt)?,
            None => dial(host, port, timeout, self.interrupt)?,
        };
        let key = || match keys {
            KeyPolicy::Users => crate::key::load(),
            KeyPolicy::Demand(key) => Ok((key.clone(), "its server".to_owned())),
        };
        let greeted = greet_server(stream, key, timeout, self.interrupt)?;
        match keys {
            KeyPolicy::Demand(_) if greeted.open => {
                let reason = format!(
                    "the server on {host} is open, and a server sends traffic only to one that proves the key"
                );
                return Err(Fault::unsupported(reason));
            }
            _ => record.notes.extend(greeted.open.then(diagnose::open_server)),
        }
        let link = ControlLink::new(greeted, timeout, self.interrupt.clone())?;
        link.send(&Message::Hello { version: model::VERSION.into(), timeout_ns: job.timeout_ns })?;
        let Message::Welcome { machine, address, started_with, .. } =
            record.unless_refused(link.receive()?)?
        else {
            return Err(out_of_turn());
        };
        record.server = Some((*machine).clone());
        record.serve_flags = started_with;
        Ok(Peer { link, machine: *machine, address })
    }
}
