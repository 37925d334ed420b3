//! The end that drives a run. It reaches the server, chooses the path and runs each test, and it
//! writes all that happens into a [`RunRecord`]. It draws no conclusions: `diagnose` does that.

mod doctor;
mod measuring;
mod over_ssh;
mod probe;
mod rows;
mod sequence;
mod side_runs;
mod task;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use log::debug;
use measure::{PeerLink, Progress};
use measuring::{Tester, unless_refused};
use model::job::Listening;
use model::run_record::RunRecord;
use model::{Fault, Interrupt, Job, Machine, Report, Role};
pub use over_ssh::OverSsh;
pub use probe::probe;
use protocol::{Key, Message, out_of_turn};
pub(crate) use task::StartBarrier;

use crate::control::{ControlLink, dial, greet_server};
use crate::path::MachinePair;

#[derive(Clone, Copy)]
pub(crate) struct Client<'a> {
    /// The key that the server must prove. With none, we use the user's key and accept an open server.
    pub required_key: Option<&'a Key>,
    pub interrupt: &'a Interrupt,
    pub progress: &'a Progress,
}

/// A server that has answered our `Hello`.
struct ConnectedServer {
    link: ControlLink,
    machine: Machine,
    /// Its end of the control connection as it sees it, which differs from ours behind NAT.
    address: IpAddr,
}

impl ConnectedServer {
    fn tester<'a>(&'a self, ours: &'a Machine, progress: &'a Progress) -> Tester<'a> {
        let machines =
            MachinePair::new([ours, &self.machine], [self.link.local.ip(), self.address]);
        Tester { link: &self.link, machines, progress }
    }
}

/// Starts a record with our machine in it, lets `run` fill it, and adds the fault that ended `run`.
fn record_run(
    job: &Job,
    machine: Result<&Machine, &Fault>,
    run: impl FnOnce(&Machine, &mut RunRecord) -> Result<(), Fault>,
) -> RunRecord {
    let mut record = RunRecord::new(job, job.host.as_deref());
    record.machines[Role::Client as usize] = machine.ok().cloned();
    if let Err(fault) = machine.map_err(Fault::clone).and_then(|it| run(it, &mut record)) {
        record.fault(Role::Client, fault);
    }
    record
}

impl Client<'_> {
    /// Runs `job` against the server on `host`, which is the job's host.
    pub fn run_against(&self, host: &str, job: &Job) -> RunRecord {
        record_run(job, inventory::read_machine().as_ref(), |machine, record| {
            let server = self.connect(host, job.ssh, record);
            // For `doctor`, what is wrong here is worth knowing even if the server cannot be reached.
            if job.is_doctor() || (job.examine && server.is_ok()) {
                self.progress.begin("examining both ends", 0);
                doctor::examine(server.as_ref().ok().map(|server| &server.link), record)?;
            }
            sequence::run(job, &server?.tester(machine, self.progress), record)
        })
    }

    /// Runs a job that has no host. If it needs a server, `start_server` starts one on this machine
    /// and gives its address and key.
    pub fn run_alone(
        &self,
        job: &Job,
        start_server: impl FnOnce() -> Result<(SocketAddr, Key), Fault>,
    ) -> RunRecord {
        record_run(job, inventory::read_machine().as_ref(), |machine, record| {
            if job.examine {
                doctor::examine(None, record)?;
            }
            if job.is_doctor() {
                return Ok(());
            }
            let (address, key) = start_server()?;
            let (client, port) = (Client { required_key: Some(&key), ..*self }, address.port());
            let at = Some(Listening { address: None, port });
            let server = client.connect(&address.ip().to_string(), at, record)?;
            sequence::run(job, &server.tester(machine, self.progress), record)
        })
    }

    /// Asks the server on `node` to run `job` as its client, and returns that server's report.
    pub fn run_from(&self, node: &str, at: Option<Listening>, job: &Job) -> Report {
        let mut record = RunRecord::new(job, Some(node));
        let relayed = self.connect(node, at, &mut record).and_then(
            |ConnectedServer { link, machine, .. }| {
                machine.can_drive(&job.tests)?;
                self.progress.begin(format!("running on {node}"), 0);
                let relayed = Job { from: Some(node.to_owned()), ..job.clone() };
                link.send(&Message::Relay { job: Box::new(relayed) })?;
                // After a signal, the node still sends a report of what it had measured.
                let answer = link.receive().or_else(|fault| {
                    link.send(&Message::Stop).map_err(|_| fault)?;
                    link.skip_to(Some)
                });
                match unless_refused(answer?, &mut record)? {
                    Message::Relayed { report } => Ok(report.with_fallback_noted(job.path.via)),
                    _ => Err(out_of_turn()),
                }
            },
        );
        relayed.unwrap_or_else(|fault| {
            record.fault(Role::Client, fault);
            diagnose::report_run(record)
        })
    }

    /// Dials `host`, proves the key and says `Hello`. `at` is where a server that was started for
    /// this run listens. Without it, we dial the job's port.
    fn connect(
        &self,
        host: &str,
        at: Option<Listening>,
        record: &mut RunRecord,
    ) -> Result<ConnectedServer, Fault> {
        let timeout_ns = record.job.timeout_ns;
        let timeout = Duration::from_nanos(timeout_ns);
        self.progress.begin(format!("contacting {host}"), 0);
        let stream = match at {
            Some(listening) => crate::ssh::dial(host, listening, timeout, self.interrupt)?,
            None => dial(host, record.job.port, timeout, self.interrupt)?,
        };
        let key = || match self.required_key {
            Some(key) => Ok((key.clone(), "its server".to_owned())),
            None => crate::key::load(),
        };
        let greeted = greet_server(stream, key, timeout, self.interrupt)?;
        if greeted.open && self.required_key.is_some() {
            return Err(Fault::unsupported(format!(
                "the server on {host} is open, and a server sends traffic only to one that proves the key"
            )));
        }
        record.server_is_open = greeted.open;
        let link = ControlLink::new(greeted, timeout, self.interrupt.clone())?;
        link.send(&Message::Hello { version: model::VERSION.into(), timeout_ns })?;
        let answer = unless_refused(link.receive()?, record)?;
        let Message::Welcome { machine, address, started_with, version } = answer else {
            return Err(out_of_turn());
        };
        debug!("the server calls itself {}, and runs rdmalens {version}", machine.name);
        record.machines[Role::Server as usize] = Some((*machine).clone());
        record.serve_flags = started_with;
        Ok(ConnectedServer { link, machine: *machine, address })
    }
}
