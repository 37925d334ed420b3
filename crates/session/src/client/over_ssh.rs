//! A job whose servers ssh starts, and that end with it.

use measure::Progress;
use model::job::Listening;
use model::{Interrupt, Job, Observation, Report, Role};

use super::record::Record;
use super::{Client, KeyPolicy, doctor};
use crate::ssh::{OneTimeKey, Ssh, SshProcess};

pub struct OverSsh<'a> {
    job: Job,
    key: OneTimeKey,
    /// The node of `--from`.
    from: Option<(&'a str, Listening)>,
    /// The host that could not be started, and why.
    failure: Option<(&'a str, Observation)>,
    servers: Vec<SshProcess>,
}

impl<'a> OverSsh<'a> {
    /// Logs in to one host after the other, since each may ask for a password. A failure is kept
    /// for the report.
    pub fn start(ssh: &Ssh, job: &'a Job, from: Option<&'a str>, interrupt: &Interrupt) -> Self {
        let (key, mut servers) = (OneTimeKey::random(), Vec::new());
        let port = job.port.to_string();
        let start = |host: &'a str, flags: &[&str], servers: &mut Vec<SshProcess>| {
            let arguments = [&["serve", "--for-ssh", "--port", &port], flags].concat();
            let mut server = ssh.start(host, &arguments, &key).map_err(|seen| (host, seen))?;
            let listening = server.listening(interrupt).map_err(|seen| (host, seen))?;
            servers.push(server);
            Ok::<_, (&'a str, Observation)>(listening)
        };
        let mut start_both = || {
            let Some(host) = job.host.as_deref() else { return Ok((None, None)) };
            let mut target = start(host, &[], &mut servers)?;
            let Some(node) = from else { return Ok((Some(target), None)) };
            let source = start(node, &[], &mut servers)?;
            // HOST is this machine, and which of its addresses the other node dials is not known.
            let is_local = |it: Listening| it.address.is_some_and(|ip| ip.is_loopback());
            if is_local(target) && !is_local(source) {
                drop(servers.remove(0));
                target = start(host, &["--every-address"], &mut servers)?;
            }
            Ok((Some(target), Some((node, source))))
        };
        let ((listening, from), failure) = match start_both() {
            Ok(both) => (both, None),
            Err(failure) => ((None, None), Some(failure)),
        };
        let job = Job { ssh: listening, ssh_command: Some(ssh.shown()), ..job.clone() };
        Self { job, key, from, failure, servers }
    }

    /// The servers have ended when this returns.
    pub fn run(mut self, interrupt: &Interrupt, progress: &Progress) -> Report {
        let client = Client { keys: KeyPolicy::Demand(self.key.key()), interrupt, progress };
        let report = match (self.failure, self.from) {
            (Some((host, seen)), _) => unstarted(&self.job, host, seen),
            (None, Some((node, listening))) => client.relay(node, Some(listening), &self.job),
            (None, None) => client.run(&self.job),
        };
        self.servers.iter_mut().for_each(SshProcess::hang_up);
        report
    }
}

fn unstarted(job: &Job, host: &str, seen: Observation) -> Report {
    let mut record = Record::new(job, Some(host));
    record.client = inventory::read_machine().ok();
    record.fault(seen.role, seen.fault);
    // What is wrong here is worth knowing even if the server cannot be started.
    if job.is_doctor() {
        doctor::examine(None, &mut record).unwrap_or_else(|it| record.fault(Role::Client, it));
    }
    record.finish()
}
