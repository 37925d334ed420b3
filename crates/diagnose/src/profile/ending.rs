//! What a profile lacks because of how its program ended.

use model::text::counted;
use model::{Cause, Finding, Severity};

const MOST_NAMED: usize = 8;

/// `children` are the names and ids of the processes that outlived the command on `host`.
pub fn children_running(host: &str, children: &[(&str, u32)]) -> Option<Finding> {
    let mut named: Vec<_> =
        children.iter().take(MOST_NAMED).map(|(name, pid)| format!("{name} ({pid})")).collect();
    let (_, first_pid) = children.first()?;
    let unnamed = (children.len() - named.len()) as u64;
    named.extend((unnamed > 0).then(|| counted(unnamed, "other")));
    let summary = "The command ended before processes that it started. The profile lacks the rest of their work";
    let finding = Finding::new("TODO", Cause::CHILDREN_RUNNING, summary)
        .severity(Severity::Warning)
        .evidence(format!("still running on {host}: {}", named.join(", ")))
        .next("Keep the command in the foreground; a script can end with `wait`.")
        .next(format!("Or watch one of them, on that host: rdmalens profile --pid {first_pid}"));
    Some(finding)
}
