//! Runs a job on servers that ssh starts for it, and that end with it.

use measure::Progress;
use model::job::Listening;
use model::run_record::RunRecord;
use model::{Interrupt, Job, Observation, Report, Role};

use super::{Client, doctor};
use crate::ssh::{OneTimeKey, Ssh, SshProcess};

/// A job with `--ssh`. Starting is apart from running, so that no progress line hides ssh's prompts.
pub struct OverSsh<'a> {
    job: Job,
    host: &'a str,
    key: OneTimeKey,
    /// The node of `--from`, and where its server listens.
    from: Option<(&'a str, Listening)>,
    /// The host on which no server could be started, and why.
    failure: Option<(&'a str, Observation)>,
    servers: Vec<SshProcess>,
}

impl<'a> OverSsh<'a> {
    /// Logs in to one host after the other, since each may ask for a password. A failure is kept
    /// for the report. The job must have a host.
    pub fn start(ssh: &Ssh, job: &'a Job, from: Option<&'a str>, interrupt: &Interrupt) -> Self {
        let (key, mut servers) = (OneTimeKey::random(), Vec::new());
        let (host, port) = (job.host.as_deref().unwrap_or_default(), job.port.to_string());
        let start = |host: &'a str, flags: &[&str], servers: &mut Vec<SshProcess>| {
            let arguments = [&["serve", "--for-ssh", "--port", &port], flags].concat();
            let mut server = ssh.start(host, &arguments, &key).map_err(|seen| (host, seen))?;
            let listening = server.listening(interrupt).map_err(|seen| (host, seen))?;
            servers.push(server);
            Ok::<_, (&'a str, Observation)>(listening)
        };
        let mut start_both = || {
            let mut target = start(host, &[], &mut servers)?;
            let Some(node) = from else { return Ok((Some(target), None)) };
            let source = start(node, &[], &mut servers)?;
            // If HOST is this machine, we cannot know which of its addresses the other node will dial.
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
        Self { job, host, key, from, failure, servers }
    }

    /// Runs the job, or reports why it could not start. The servers have ended when this returns.
    pub fn run(mut self, interrupt: &Interrupt, progress: &Progress) -> Report {
        let client = Client { required_key: Some(self.key.key()), interrupt, progress };
        let report = match (self.failure, self.from) {
            (Some((host, seen)), _) => diagnose::report_run(failed_start(&self.job, host, seen)),
            (None, Some((node, listening))) => client.run_from(node, Some(listening), &self.job),
            (None, None) => diagnose::report_run(client.run_against(self.host, &self.job)),
        };
        self.servers.iter_mut().for_each(SshProcess::hang_up);
        report
    }
}

fn failed_start(job: &Job, host: &str, seen: Observation) -> RunRecord {
    let mut record = RunRecord::new(job, Some(host));
    record.machines[Role::Client as usize] = inventory::read_machine().ok();
    record.fault(seen.role, seen.fault);
    // For `doctor`, what is wrong here is worth knowing even if the server cannot be started.
    if job.is_doctor() {
        doctor::examine(None, &mut record).unwrap_or_else(|it| record.fault(Role::Client, it));
    }
    record
}
