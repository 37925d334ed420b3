//! Nodes that the user lists: servers that are running, or that ssh starts.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use model::hostlist::split_port;
use model::text::user_and_host;
use model::{Fault, Interrupt, Job};
use protocol::Key;
use session::control::dial;

use super::member::{self, Member};
use session::ssh::{self, OneTimeKey, Ssh, SshProcess};

/// Dead nodes each take a timeout, and logins take CPU here.
const DIALS_AT_ONCE: usize = 256;
const LOGINS_AT_ONCE: usize = 32;

fn each(hosts: &[String], at_once: usize, enlist: impl Fn(&str) -> Member + Sync) -> Vec<Member> {
    let (next, members) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let work = || {
        while let Some(place) = Some(next.fetch_add(1, Relaxed)).filter(|&it| it < hosts.len()) {
            let member = enlist(&hosts[place]);
            members.lock().unwrap().push((place, member));
        }
    };
    thread::scope(|scope| {
        // With no thread to spare, this one does it all.
        (1..at_once.min(hosts.len()))
            .for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, work));
        work();
    });
    let mut members = members.into_inner().unwrap();
    members.sort_by_key(|(place, _)| *place);
    members.into_iter().map(|(_, member)| member).collect()
}

pub(super) fn running(
    hosts: &[String],
    job: &Job,
    interrupt: &Interrupt,
) -> Result<Vec<Member>, Fault> {
    let key = session::key::load()?;
    Ok(each(hosts, DIALS_AT_ONCE, |name| {
        let (host, port) = split_port(user_and_host(name).1);
        let port = port.unwrap_or(job.port);
        let stream = dial(host, port, Duration::from_nanos(job.timeout_ns), interrupt);
        Member::enlist(
            name,
            host,
            port,
            stream.and_then(|it| member::greet(it, &key, job, interrupt)),
            job,
        )
    }))
}

/// The servers end when it is dropped.
#[derive(Default)]
pub(super) struct Logins(Mutex<Vec<SshProcess>>);

impl Logins {
    pub fn start(
        &self,
        ssh: &Ssh,
        hosts: &[String],
        job: &Job,
        interrupt: &Interrupt,
    ) -> Vec<Member> {
        let one_time = OneTimeKey::random();
        let key: (Key, String) = (one_time.key().clone(), "this run".to_owned());
        each(hosts, LOGINS_AT_ONCE, |name| {
            let (login, port) = split_port(name);
            let (host, port) = (user_and_host(login).1, port.unwrap_or(job.port));
            if interrupt.load(Relaxed) {
                return Member::enlist(name, host, port, Err(Fault::Interrupted), job);
            }
            let arguments = ["serve", "--for-ssh", "--for-cluster", "--port", &port.to_string()];
            let started = ssh.start(login, &arguments, &one_time).and_then(|mut remote| {
                let listening = remote.listening(interrupt)?;
                self.0.lock().unwrap().push(remote);
                Ok(listening)
            });
            match started {
                Err(seen) => {
                    let (server, ssh_command) = (Some((login, port)), job.ssh_command.as_deref());
                    let context =
                        diagnose::RunContext { server, ssh_command, ..Default::default() };
                    Member::absent(
                        name,
                        host,
                        diagnose::explain_fault_in(&context, seen.role, seen.fault),
                    )
                }
                Ok(listening) => {
                    let stream = ssh::dial(
                        login,
                        listening,
                        Duration::from_nanos(job.timeout_ns),
                        interrupt,
                    );
                    let link = stream.and_then(|it| member::greet(it, &key, job, interrupt));
                    Member::enlist(name, host, listening.port, link, job)
                }
            }
        })
    }
}

impl Drop for Logins {
    fn drop(&mut self) {
        self.0.get_mut().unwrap().iter_mut().for_each(SshProcess::hang_up);
    }
}
