//! Nodes that the user lists. Their servers are already running, or ssh starts them.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use diagnose::cluster::{Dropout, NodeFacts};
use model::hostlist::split_port;
use model::text::user_and_host;
use model::{Fault, Interrupt, Job};
use session::ssh::{self, OneTimeKey, Ssh, SshProcess};

use crate::join::{JoinedNode, Joiner};

/// Many nodes are dialled at once, because each dead one takes a whole timeout.
const DIALS_AT_ONCE: usize = 256;
/// Fewer logins run at once, because each takes CPU time on this machine.
const LOGINS_AT_ONCE: usize = 32;

/// Calls `join` for each host, on up to `at_once` threads. The nodes are in the order of `hosts`.
fn join_all(
    hosts: &[String],
    at_once: usize,
    join: impl Fn(&str) -> JoinedNode + Sync,
) -> Vec<JoinedNode> {
    let mut nodes: Vec<Option<JoinedNode>> = hosts.iter().map(|_| None).collect();
    let queue = Mutex::new(hosts.iter().zip(&mut nodes));
    let next = || queue.lock().unwrap().next();
    let work = || std::iter::from_fn(next).for_each(|(host, node)| *node = Some(join(host)));
    thread::scope(|scope| {
        // This thread works too, so all hosts are tried even if no other thread can be started.
        (1..at_once.min(hosts.len()))
            .for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, work));
        work();
    });
    nodes.into_iter().flatten().collect()
}

/// Connects to the `rdmalens serve` on each host.
pub(crate) fn join_running(hosts: &[String], joiner: &Joiner<'_>) -> Vec<JoinedNode> {
    join_all(hosts, DIALS_AT_ONCE, |name| {
        let (host, port) = split_port(user_and_host(name).1);
        joiner.dial(NodeFacts::new(name, host, port.unwrap_or(joiner.job.port)))
    })
}

/// The ssh processes of a run. Dropping this ends the servers that they started.
#[derive(Default)]
pub(crate) struct Logins(Mutex<Vec<SshProcess>>);

impl Logins {
    /// Starts a server on each host, with a key that is made for this run, and connects to it.
    pub fn start(
        &self,
        ssh: &Ssh,
        hosts: &[String],
        job: &Job,
        interrupt: &Interrupt,
    ) -> Vec<JoinedNode> {
        let one_time = OneTimeKey::random();
        let joiner =
            Joiner { job, key: (one_time.key().clone(), "this run".to_owned()), interrupt };
        join_all(hosts, LOGINS_AT_ONCE, |name| {
            let (login, port) = split_port(name);
            let port = port.unwrap_or(job.port);
            let facts = NodeFacts::new(name, user_and_host(login).1, port);
            if interrupt.load(Relaxed) {
                return joiner.join(facts, Err(Fault::Interrupted));
            }
            let arguments = ["serve", "--for-ssh", "--for-cluster", "--port", &port.to_string()];
            let started = ssh.start(login, &arguments, &one_time).and_then(|mut process| {
                let listening = process.listening(interrupt)?;
                self.0.lock().unwrap().push(process);
                Ok(listening)
            });
            match started {
                Ok(listening) => {
                    let stream = ssh::dial(login, listening, joiner.timeout(), interrupt);
                    let link = stream.and_then(|it| joiner.greet(it));
                    joiner.join(NodeFacts { port: listening.port, ..facts }, link)
                }
                Err(seen) => JoinedNode::absent(Dropout::NotStarted(login.into(), seen), facts),
            }
        })
    }
}

impl Drop for Logins {
    fn drop(&mut self) {
        self.0.get_mut().unwrap().iter_mut().for_each(SshProcess::hang_up);
    }
}
