//! Runs a job with the user's key. It stands above `client` and `serve`, since a job with no host
//! needs both.

use measure::Progress;
use model::{Interrupt, Job, Report};

use crate::client::Client;
use crate::serve::LocalServer;

/// Runs `job` against its host, or against a server of our own if it has none. With `from`, the
/// server on that node acts as the client. A run that fails has a report too.
pub fn run(job: &Job, from: Option<&str>, interrupt: &Interrupt, progress: &Progress) -> Report {
    let (client, mut local) = (Client { required_key: None, interrupt, progress }, None);
    let start_server = || {
        let server = local.insert(LocalServer::start()?);
        Ok((server.address, server.key.clone()))
    };
    match (from, &job.host) {
        (Some(node), _) => client.run_from(node, None, job),
        (None, Some(host)) => diagnose::report_run(client.run_against(host, job)),
        (None, None) => diagnose::report_run(client.run_alone(job, start_server)),
    }
}
