//! Runs a job with the user's key.

use measure::Progress;
use model::{Interrupt, Job, Report};

use crate::client::{Client, KeyPolicy};

/// Runs `job` against its host, or against a server of our own if it has none. With `from`, the
/// server on that node is the client. A failure gives a report too.
pub fn run(job: &Job, from: Option<&str>, interrupt: &Interrupt, progress: &Progress) -> Report {
    let client = Client { keys: KeyPolicy::Users, interrupt, progress };
    match from {
        Some(node) => client.run_from(node, job),
        None => client.run(job),
    }
}
